/*
 * The threads. Each call in flight has one, and blocks in the queue as an application's thread would, so
 * calls from all clients share flights. Idle connections wait in epoll. A thread that takes one from there
 * ensures that another is left waiting, and spare threads end. An idle daemon so has one, asleep with no
 * timer.
 */
#ifndef DAEMON_WORKERS_H
#define DAEMON_WORKERS_H

#include "daemon/server.h"

struct workers;

/* Serves a listening socket that does not block, which stays the caller's. On failure errno says why. */
struct workers *workers_start(struct server *server, int listener);

/* Finishes the calls in flight, refuses others meanwhile, and closes every connection. */
void workers_stop(struct workers *workers);

#endif
