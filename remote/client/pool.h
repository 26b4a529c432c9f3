/*
 * An application's connections: one for each call in flight, made on demand and kept.
 *
 * The first creates a client in the daemon, and the others join it with its ticket. When any breaks, all are
 * given up and the generation ends. The next call creates a new client, whose handles differ from those
 * before.
 */
#ifndef REMOTE_CLIENT_POOL_H
#define REMOTE_CLIENT_POOL_H

#include "remote/client/connection.h"

struct pool;

/* NULL if memory runs out. The settings are borrowed. */
struct pool *pool_new(const struct config *config);

/* No connection may be in use. NULL is ignored. */
void pool_free(struct pool *pool);

/* Waits, first come first served, while all the connections allowed are in use. */
MUST_CHECK CK_RV pool_take(struct pool *pool, struct connection **connection);

/* Wipes its frames. */
void pool_return(struct pool *pool, struct connection *connection, bool broken);

#endif
