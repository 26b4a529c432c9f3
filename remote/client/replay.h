/*
 * Copies of the Inits whose operations are in the daemon and have had no input yet, and of the search. A
 * later daemon is given them just before the next step. An operation that has had input is not kept, so its
 * next step finds none.
 */
#ifndef REMOTE_CLIENT_REPLAY_H
#define REMOTE_CLIENT_REPLAY_H

#include "remote/client/request.h"

#include <pthread.h>

struct saved_call {
    CK_FLAGS operation; /* 0 if there is none */
    uint32_t generation;
    struct buffer request; /* with the application's handles */
};

enum { REPLAY_INITS = 10 }; /* more than there are kinds of operation */

struct saved_inits {
    CK_FLAGS operations; /* at least those of the items, which most calls then need not read */
    struct saved_call items[REPLAY_INITS];
};

struct saved_search {
    pthread_mutex_t lock; /* guards the rest, and is held across the calls */
    struct saved_call init;
    void *returned; /* a tsearch tree of the handles that the application has had */
};

/* Notes what the call has done to the session's operations, whether or not it was answered. */
void replay_note(struct saved_inits *inits, struct wire_call *call, CK_RV rv, uint32_t generation);

/* An Init that the daemon of this generation must get before the call, or NULL. */
struct saved_call *replay_find_due(struct saved_inits *inits, const struct wire_call *call,
                                   uint32_t generation);

void replay_save(struct saved_call *saved, const struct wire_call *call, CK_FLAGS operation,
                 uint32_t generation);
MUST_CHECK bool replay_load(const struct saved_call *saved, struct arena *arena, struct wire_call *call);
void replay_drop(struct saved_call *saved);

/* Removes the handles that the search has returned before, and remembers the others. False without memory. */
MUST_CHECK bool replay_filter_found(struct saved_search *search, CK_OBJECT_HANDLE *found, CK_ULONG *count);
void replay_end_search(struct saved_search *search);

void replay_clear(struct saved_inits *inits, struct saved_search *search);

#endif
