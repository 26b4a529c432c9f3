/*
 * What all the daemon's connections share. From the outside in, the daemon is:
 *
 *   listener    the socket
 *   workers     threads, which exist only while there is work
 *   connection  one socket's frames, from its greeting on
 *   client      one application, which its connections share
 *   dispatch    a request's calls, made through the module's own entry points within the client's limits
 */
#ifndef DAEMON_SERVER_H
#define DAEMON_SERVER_H

#include "daemon/access.h"
#include "daemon/metrics.h"
#include "token/backend.h"

#include <pthread.h>
#include <semaphore.h>
#include <sys/queue.h>

struct server {
    struct backend *backend;
    const struct config *config;
    struct access access;
    struct audit_log *audit_log;
    struct audit_keys *audit_keys;
    struct metrics metrics;
    sem_t stretching; /* limits runs of Argon2id, which takes a core and much memory */
    uint32_t cores;
    _Atomic uint32_t active;     /* connections that have a thread */
    _Atomic uint64_t leases_end; /* of every Init that a client has sent ahead */
    _Atomic uint64_t stopped_at; /* 0 until the daemon is told to stop */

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
 * is true, both ends of a connection stay awake for a moment instead of sleeping at once.
 */
bool server_has_cores_to_spare(const struct server *server);

/* One line on standard error, whatever the log's level. */
void server_say(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
