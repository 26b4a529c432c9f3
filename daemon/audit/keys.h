/* Counts of each client's operations on each key, which go to the audit log every few seconds. */
#ifndef DAEMON_AUDIT_KEYS_H
#define DAEMON_AUDIT_KEYS_H

#include "daemon/audit/log.h"
#include "token/supervisor.h"

struct client;
struct audit_keys;

/* NULL on failure. */
struct audit_keys *audit_keys_start(struct audit_log *log, uint32_t cores);

/* No client may be left. NULL is ignored. */
void audit_keys_stop(struct audit_keys *keys);

/* After its application is freed: logs the last counts, and its end. It never waits. */
void audit_client_end(struct client *client);

/* These are the supervisor's, with a client for the context. */
struct usage *audit_keys_open(void *context, const struct store_token *token, const struct object_kind *kind,
                              const struct attrs *attrs);
void audit_keys_rename(struct usage *usage, const struct object_kind *kind, const struct attrs *attrs);
void audit_keys_count(struct usage *usage, enum function use, size_t done, size_t failed);
void audit_keys_close(struct usage *usage);
uint64_t audit_keys_log(struct usage *usage, enum function use, const char *mechanism, const uint8_t *sha256);

#endif
