/* Tells the supervisor, if there is one, about each use of a key. Every path that uses a key comes here. */
#ifndef TOKEN_OPERATION_USAGE_H
#define TOKEN_OPERATION_USAGE_H

#include "token/mechanism/table.h"

struct slot;

/* An operation's part in this. It starts zeroed but for the first member. */
struct usage_state {
    CK_FLAGS use; /* such as CKF_SIGN */
    bool counted;
    bool missed_input;      /* some earlier parts are not in the hash */
    struct digest *earlier; /* of the parts so far, if the token logs each operation */
    _Atomic uint64_t *mark; /* NULL, or where a batch gathers the lines that it will confirm; starts at 0 */
};

/*
 * Comes before any step that gives a result. If the token logs each operation, this waits until the line is
 * written, and on failure the step must not run. key may be NULL.
 */
MUST_CHECK CK_RV usage_log(struct slot *slot, const struct key *key, const struct mechanism *mechanism,
                           const struct usage_state *state, struct bytes input);

/* For a batch, before its results leave. */
MUST_CHECK CK_RV usage_confirm(struct slot *slot, uint64_t mark);

/* Takes no lock, and writes only to memory of this CPU's own. key may be NULL. */
void usage_count(const struct key *key, CK_FLAGS use, size_t done, size_t failed);

/* Counts an operation by the code of the first of its steps that gives a result or fails. */
void usage_note_result(const struct key *key, struct usage_state *state, CK_RV rv);

/* After a part has been taken. */
void usage_add_input(struct slot *slot, struct usage_state *state, struct bytes input);
void usage_clear(struct usage_state *state);

#endif
