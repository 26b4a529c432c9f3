#include "daemon/network/sockets.h"

#include "common/clock.h"
#include "common/network/address.h"
#include "daemon/server.h"

#include <errno.h>
#include <net/if.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define PAUSE_AFTER_FAILURE (100 * MILLISECONDS)

int sockets_accept(int listener, struct sockaddr_storage *from)
{
    int socket =
        accept4(listener, (struct sockaddr *)from, from ? &(socklen_t){ sizeof *from } : NULL, SOCK_CLOEXEC);
    if (socket < 0 && errno != EAGAIN && errno != ECONNABORTED) {
        log_error("cannot accept a connection: %m");
        clock_sleep(PAUSE_AFTER_FAILURE);
    }
    return socket;
}

const char *sockets_name(const struct sockaddr_storage *address, char name[SOCKETS_NAME_SIZE])
{
    char host[INET6_ADDRSTRLEN + IF_NAMESIZE] = "", port[sizeof "65535"] = "";
    getnameinfo((const struct sockaddr *)address, sizeof *address, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(name, SOCKETS_NAME_SIZE, address->ss_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host, port);
    return name;
}

/* Returns 0 or an errno. */
static int listen_on(struct sockets *sockets, const struct addrinfo *address, const char *protocol)
{
    const int on = 1;
    struct sockaddr_storage bound = { 0 };
    char name[SOCKETS_NAME_SIZE];
    if (sockets->count == SOCKETS_MOST)
        return EMFILE;
    int made = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (made < 0)
        return errno;
    if (setsockopt(made, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        (address->ai_family == AF_INET6 &&
         setsockopt(made, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof on) != 0) ||
        bind(made, address->ai_addr, address->ai_addrlen) != 0 || listen(made, SOMAXCONN) != 0 ||
        getsockname(made, (struct sockaddr *)&bound, &(socklen_t){ sizeof bound }) != 0) {
        int error = errno;
        close(made);
        return error;
    }
    sockets->of[sockets->count++] = made;
    server_say("listening for %s on %s", protocol, sockets_name(&bound, name));
    return 0;
}

/* A hosts file may give an address twice. */
static bool is_repeat(const struct addrinfo *first, const struct addrinfo *address)
{
    while (first->ai_addrlen != address->ai_addrlen ||
           memcmp(first->ai_addr, address->ai_addr, first->ai_addrlen) != 0)
        first = first->ai_next;
    return first != address;
}

/* A name may have addresses that this machine lacks, as localhost has where IPv6 is off. One must work. */
static const char *listen_on_all(struct sockets *sockets, const struct address *address, const char *protocol)
{
    const struct addrinfo wanted = { .ai_flags = AI_PASSIVE | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM };
    struct addrinfo *found = NULL;
    size_t before = sockets->count;
    int error = getaddrinfo(address->host[0] ? address->host : NULL, address->port, &wanted, &found);
    if (error)
        return gai_strerror(error);
    bool harmless = true;
    for (const struct addrinfo *each = found; each && harmless; each = each->ai_next) {
        if (!is_repeat(found, each))
            error = listen_on(sockets, each, protocol);
        harmless = !error || error == EAFNOSUPPORT || error == EADDRNOTAVAIL;
    }
    freeaddrinfo(found);
    return harmless && sockets->count > before ? NULL : strerror(error);
}

bool sockets_listen(struct sockets *sockets, const char *list, const char *protocol)
{
    *sockets = (struct sockets){ 0 };
    for (struct address address; address_next(&list, true, &address);) {
        const char *fault = listen_on_all(sockets, &address, protocol);
        if (fault) {
            server_say("cannot listen for %s on %s: %s", protocol, address.text, fault);
            return false;
        }
    }
    return true;
}

void sockets_close(struct sockets *sockets)
{
    while (sockets->count > 0)
        close(sockets->of[--sockets->count]);
}
