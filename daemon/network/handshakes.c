#include "daemon/network/handshakes.h"

#include "common/clock.h"
#include "common/threads.h"
#include "daemon/network/names.h"
#include "remote/tls/stream.h"

#include <netinet/in.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    LONGEST_SECONDS = 10,
    CORES_FOR_EACH_THREAD = 4,
    MOST_THREADS = 4,
    ACCEPTS_AT_ONCE = 8, /* in each round, so that those under way end before newcomers could push them out */
};

struct attempt {
    struct transport transport; /* TLS begins with the first byte, so a silent stranger costs little */
    struct sockaddr_storage address;
    size_t siblings; /* other attempts from the same source */
    uint64_t deadline;
};

/* A thread, with attempts of its own. */
struct handshaker {
    struct handshakes *all;
    pthread_t thread;
    size_t count;
    struct attempt *attempts;
    struct pollfd *watched; /* the stop, the listeners, and then each attempt */
};

struct handshakes {
    struct server *server;
    const struct sockets *sockets;
    handshakes_handler *handle;
    void *context;
    int stop;
    size_t room, running; /* for each thread's attempts; threads */
    struct handshaker threads[MOST_THREADS];
};

static struct pollfd *watched_of(const struct handshaker *self, size_t at)
{
    return &self->watched[1 + self->all->sockets->count + at];
}

/* One machine often has a whole /64 of IPv6. */
static bool have_same_source(const struct attempt *first, const struct attempt *second)
{
    bool is_long = first->address.ss_family == AF_INET6;
    size_t start =
        is_long ? offsetof(struct sockaddr_in6, sin6_addr) : offsetof(struct sockaddr_in, sin_addr);
    return first->address.ss_family == second->address.ss_family &&
           memcmp((const char *)&first->address + start, (const char *)&second->address + start,
                  is_long ? 8 : 4) == 0;
}

/* The last attempt takes its place. */
static void forget(struct handshaker *self, size_t at)
{
    for (size_t i = 0; i < self->count; i++)
        self->attempts[i].siblings -= i != at && have_same_source(&self->attempts[i], &self->attempts[at]);
    self->count--;
    self->attempts[at] = self->attempts[self->count];
    *watched_of(self, at) = *watched_of(self, self->count);
}

/* fault is NULL for a peer that has merely gone, as a load balancer's check does. */
static void drop(struct handshaker *self, size_t at, const char *fault)
{
    struct attempt *attempt = &self->attempts[at];
    char name[SOCKETS_NAME_SIZE];
    if (fault) {
        self->all->server->metrics.refused_connections++;
        log_error("%s is refused: %s", sockets_name(&attempt->address, name), fault);
    }
    attempt->transport.close(&attempt->transport);
    forget(self, at);
}

static void finish(struct handshaker *self, size_t at)
{
    struct attempt *attempt = &self->attempts[at];
    char name[SOCKETS_NAME_SIZE];
    struct peer peer;
    if (names_read_peer(tls_peer(&attempt->transport), sockets_name(&attempt->address, name), &peer)) {
        self->all->handle(self->all->context, attempt->transport, &peer);
        forget(self, at);
    } else {
        drop(self, at, "the daemon is out of memory");
    }
    peer_clear(&peer);
}

static void advance(struct handshaker *self, size_t at)
{
    struct transport *transport = &self->attempts[at].transport;
    char reason[CONFIG_PROBLEM_SIZE];
    if (!transport->tls && (watched_of(self, at)->revents & POLLRDHUP)) { /* it has given up waiting */
        drop(self, at, NULL);
        return;
    }
    if (!transport->tls && !tls_begin(transport, self->all->server->certificates, NULL)) {
        drop(self, at, "the daemon is out of memory");
        return;
    }
    enum transport_status status = tls_handshake(transport, &watched_of(self, at)->events);
    if (status == TRANSPORT_READY)
        finish(self, at);
    else if (status == TRANSPORT_BROKEN)
        drop(self, at, tls_explain(transport, reason, sizeof reason) ? reason : NULL);
}

/* One from the source that has the most. Of those, a silent one before any other, and then the oldest. */
static bool goes_before(const struct attempt *first, const struct attempt *second)
{
    if (first->siblings != second->siblings)
        return first->siblings > second->siblings;
    if (!first->transport.tls != !second->transport.tls)
        return !first->transport.tls;
    return first->deadline < second->deadline;
}

/* A newcomer is never the one to go, or strangers could keep all the places. */
static void make_room(struct handshaker *self)
{
    size_t worst = 0;
    for (size_t i = 1; i < self->count; i++)
        if (goes_before(&self->attempts[i], &self->attempts[worst]))
            worst = i;
    drop(self, worst, "too many handshakes are under way");
}

static bool accept_one(struct handshaker *self, int listener)
{
    unsigned long timeout = self->all->server->config->timeout;
    struct attempt made = { .deadline = clock_now() +
                                        (timeout < LONGEST_SECONDS ? timeout : LONGEST_SECONDS) * SECONDS };
    int socket = sockets_accept(listener, &made.address);
    if (socket < 0)
        return false;
    if (self->count == self->all->room)
        make_room(self);
    made.transport = transport_tcp(socket);
    for (size_t i = 0; i < self->count; i++) {
        bool same = have_same_source(&self->attempts[i], &made);
        self->attempts[i].siblings += same;
        made.siblings += same;
    }
    *watched_of(self, self->count) = (struct pollfd){ socket, POLLIN | POLLRDHUP, 0 };
    self->attempts[self->count++] = made;
    return true;
}

static void *run(void *argument)
{
    struct handshaker *self = argument;
    const size_t listeners = self->all->sockets->count;
    while (!self->watched[0].revents) {
        if (poll(self->watched, 1 + listeners + self->count, self->count ? 1000 : -1) < 0)
            continue;
        uint64_t now = clock_now();
        for (size_t at = self->count; at-- > 0;) {
            if (now > self->attempts[at].deadline)
                drop(self, at, "its handshake takes too long");
            else if (watched_of(self, at)->revents)
                advance(self, at);
        }
        for (const struct pollfd *each = self->watched + 1; each <= self->watched + listeners; each++)
            for (int left = ACCEPTS_AT_ONCE; each->revents && left > 0 && accept_one(self, each->fd); left--)
                continue;
    }
    while (self->count > 0)
        drop(self, 0, NULL);
    return NULL;
}

static bool start_thread(struct handshakes *all, struct handshaker *self)
{
    *self =
        (struct handshaker){ .all = all,
                             .attempts = calloc(all->room, sizeof *self->attempts),
                             .watched = calloc(1 + all->sockets->count + all->room, sizeof *self->watched) };
    if (!self->attempts || !self->watched)
        return false;
    for (size_t i = 0; i <= all->sockets->count; i++)
        self->watched[i] = (struct pollfd){ i == 0 ? all->stop : all->sockets->of[i - 1], POLLIN, 0 };
    return threads_create(&self->thread, run, self);
}

struct handshakes *handshakes_start(struct server *server, const struct sockets *sockets, size_t most,
                                    handshakes_handler *handle, void *context)
{
    size_t threads = (server->cores - 1) / CORES_FOR_EACH_THREAD + 1;
    threads = threads < MOST_THREADS ? threads : MOST_THREADS;
    struct handshakes *all = malloc(sizeof *all);
    if (!all)
        return NULL;
    *all = (struct handshakes){ server,
                                sockets,
                                handle,
                                context,
                                .stop = eventfd(0, EFD_CLOEXEC),
                                .room = (most + threads - 1) / threads };
    while (all->stop >= 0 && all->running < threads && start_thread(all, &all->threads[all->running]))
        all->running++;
    if (all->running == threads)
        return all;
    handshakes_stop(all);
    return NULL;
}

void handshakes_stop(struct handshakes *handshakes)
{
    if (!handshakes)
        return;
    eventfd_write(handshakes->stop, 1);
    for (size_t i = 0; i < MOST_THREADS; i++) {
        if (i < handshakes->running)
            pthread_join(handshakes->threads[i].thread, NULL);
        free(handshakes->threads[i].attempts);
        free(handshakes->threads[i].watched);
    }
    close(handshakes->stop);
    free(handshakes);
}
