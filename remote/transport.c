#include "remote/transport.h"

#include "common/clock.h"
#include "common/secret.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <string.h>
#include <sys/socket.h>

/* Most frames arrive whole in the first read. With the allocator's header, this just fills a block. */
enum { FIRST_READ = 2048 - 16, SKIPPED_AT_ONCE = 16384 };

bool transport_address(const char *path, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){ .sun_family = AF_UNIX };
    if (strlen(path) >= sizeof address->sun_path) {
        errno = ENAMETOOLONG;
        return false;
    }
    memcpy(address->sun_path, path, strlen(path));
    return true;
}

bool transport_connect(int socket, const char *path, uint64_t timeout)
{
    struct timeval limit = { (time_t)(timeout / SECONDS), (suseconds_t)(timeout % SECONDS / MICROSECONDS) };
    struct sockaddr_un address;
    if (!transport_address(path, &address) ||
        setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) != 0)
        return false;
    uint64_t deadline = clock_now() + timeout;
    while (connect(socket, (struct sockaddr *)&address, sizeof address) != 0)
        if (errno != EINTR || clock_now() > deadline)
            return false;
    return true;
}

/* Not a blocking recv: Linux also wakes that whenever the peer reads, which would double the wake-ups. */
static enum transport_status await(int socket, short event, uint64_t deadline)
{
    for (uint64_t now; (now = clock_now()) < deadline;) {
        int ready = poll(&(struct pollfd){ socket, event, 0 }, 1, (int)((deadline - now) / MILLISECONDS + 1));
        if (ready > 0)
            return TRANSPORT_DONE;
        if (ready < 0 && errno != EINTR)
            return TRANSPORT_BROKEN;
    }
    return TRANSPORT_TIMED_OUT;
}

void transport_spin(int socket, uint64_t deadline)
{
    while (poll(&(struct pollfd){ socket, POLLIN, 0 }, 1, 0) == 0 && clock_now() < deadline)
        sched_yield(); /* the peer may have been woken on this core */
}

static bool would_block(void)
{
    return errno == EAGAIN || errno == EINTR;
}

enum transport_status transport_send(int socket, const struct buffer *bytes, size_t *sent, uint64_t deadline)
{
    enum transport_status status = TRANSPORT_DONE;
    while (status == TRANSPORT_DONE && *sent < bytes->size) {
        ssize_t count = send(socket, bytes->data + *sent, bytes->size - *sent, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (count >= 0)
            *sent += (size_t)count;
        else
            status = would_block() ? await(socket, POLLOUT, deadline) : TRANSPORT_BROKEN;
    }
    return status;
}

static enum transport_status read_some(int socket, void *out, size_t room, size_t *got, uint64_t deadline)
{
    enum transport_status status = await(socket, POLLIN, deadline);
    if (status != TRANSPORT_DONE)
        return status;
    ssize_t count = recv(socket, out, room, MSG_DONTWAIT);
    if (count > 0)
        *got += (size_t)count;
    return count > 0 || (count < 0 && would_block()) ? TRANSPORT_DONE : TRANSPORT_BROKEN;
}

enum transport_status transport_receive(int socket, struct buffer *bytes, size_t wanted, uint64_t deadline)
{
    enum transport_status status = TRANSPORT_DONE;
    if (bytes->size < wanted &&
        !buffer_reserve(bytes, (wanted > FIRST_READ ? wanted : FIRST_READ) - bytes->size))
        return TRANSPORT_BROKEN;
    while (status == TRANSPORT_DONE && bytes->size < wanted)
        status = read_some(socket, bytes->data + bytes->size, bytes->capacity - bytes->size, &bytes->size,
                           deadline);
    return status;
}

enum transport_status transport_skip(int socket, size_t size, uint64_t deadline)
{
    uint8_t scrap[SKIPPED_AT_ONCE];
    enum transport_status status = TRANSPORT_DONE;
    for (size_t got = 0; status == TRANSPORT_DONE && got < size;)
        status =
            read_some(socket, scrap, size - got < sizeof scrap ? size - got : sizeof scrap, &got, deadline);
    secret_wipe(scrap, sizeof scrap);
    return status;
}
