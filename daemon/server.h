/*
 * What all the daemon's connections share. From the outside in, the daemon is:
 *
 *   listener    the socket
 *   network     TCP sockets, TLS's handshakes, and HTTP
 *   acceptor    all the connections
 *   workers     threads, which exist only while there is work
 *   connection  one socket's bytes, from its greeting on
 *   requests    those that a connection has under way, within its client's limits
 *   dispatch    one request's call, made through the module's own entry points
 *   client      one application, which its connections share
 */
#ifndef DAEMON_SERVER_H
#define DAEMON_SERVER_H

#include "daemon/access.h"
#include "daemon/metrics.h"
#include "token/backend.h"

#include <pthread.h>
#include <sys/queue.h>

struct server {
    struct backend *backend;
    const struct config *config;
    struct access access;
    struct certificates *certificates; /* NULL unless it serves TLS */
    struct audit_log *audit_log;
    struct audit_keys *audit_keys;
    struct metrics metrics;
    uint32_t cores;
    _Atomic uint64_t version_report_due;
    _Atomic uint64_t stopped_at;         /* 0 until the daemon is told to stop */
    alignas(64) _Atomic uint32_t active; /* calls that have arrived and have no answer yet */

    alignas(64)
        pthread_mutex_t refresh_lock; /* guards the next two, and is held while all clients are refreshed */
    uint64_t removals_seen;
    struct store_token tokens_seen[STORE_MAX_TOKENS];

    pthread_mutex_t clients_lock; /* guards the rest, and each client's counts of connections and holders */
    LIST_HEAD(, client) clients;
    uint64_t clients_created;
};

/* NULL on failure, with the problem. */
struct server *server_new(const struct config *config, char problem[CONFIG_PROBLEM_SIZE]);

/* It must have no client left. */
void server_free(struct server *server);

/*
 * Waking a core that has gone idle takes longer than all else that the daemon adds to a call. So while this
 * is true, a client stays awake for a moment instead of sleeping at once.
 */
bool server_has_cores_to_spare(const struct server *server);

/* One line on standard error, whatever the log's level. */
void server_say(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
