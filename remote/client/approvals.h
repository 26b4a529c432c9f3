/*
 * The Inits that the daemon has lately found in order, for all of an application's sessions.
 *
 * An approval grants nothing, since the daemon runs the Init again with its step. It only decides which of
 * the two calls reports a failure. So threads share it without a lock, and a wrong answer does no harm.
 */
#ifndef REMOTE_CLIENT_APPROVALS_H
#define REMOTE_CLIENT_APPROVALS_H

#include "remote/wire/message.h"

#include <stdatomic.h>

enum { APPROVALS = 1024 };

/* Start from { 0 }. */
struct approvals {
    _Atomic uint64_t revocations;
    struct approval {
        _Atomic uint64_t fingerprint; /* with the room in its low bits */
        _Atomic uint64_t login, until;
    } items[APPROVALS];
};

/* After a call with WIRE_REVOKES, and for a new daemon: ends all approvals. */
void approvals_revoke(struct approvals *approvals);

/* Stands for the Init until the next approvals_revoke. */
uint64_t approvals_fingerprint(const struct approvals *approvals, CK_SLOT_ID slot, CK_FLAGS operation,
                               const struct wire_init *init);

bool approvals_find(const struct approvals *approvals, uint64_t fingerprint, struct wire_approval *approval);
void approvals_add(struct approvals *approvals, uint64_t fingerprint, const struct wire_approval *approval);
void approvals_remove(struct approvals *approvals, uint64_t fingerprint);

#endif
