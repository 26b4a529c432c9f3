/*
 * The application's object handles, which outlast the daemon's. A record is bound to the handle that the
 * present daemon gave. After a reconnection a token object is bound again by its unique id, when it is next
 * used or found. Only the daemon says whether a bound handle is still valid.
 */
#ifndef REMOTE_CLIENT_OBJECTS_H
#define REMOTE_CLIENT_OBJECTS_H

#include "remote/wire/objects.h"

struct objects;

/* What a call knew when it began. */
struct objects_scope {
    CK_SLOT_ID slot;
    uint32_t generation; /* counts the client's links to a daemon, from 1 */
    uint64_t logouts;    /* on that slot; each ends the handles of private objects */
};

struct objects *objects_new(void);

/* NULL is ignored. */
void objects_free(struct objects *objects);

enum objects_state { OBJECTS_UNKNOWN, OBJECTS_BOUND, OBJECTS_UNBOUND };

/* For a bound record this sets only object->handle, and takes no lock. */
enum objects_state objects_get(struct objects *objects, const struct objects_scope *scope,
                               CK_OBJECT_HANDLE handle, struct wire_object *object);

/* The application's handle for an object that the daemon has named, or 0 if memory runs out. */
CK_OBJECT_HANDLE objects_add(struct objects *objects, const struct objects_scope *scope,
                             const struct wire_object *object);

void objects_remove(struct objects *objects, CK_OBJECT_HANDLE handle);
void objects_remove_slot(struct objects *objects, CK_SLOT_ID slot);

/* For a new link: ends the session objects, and unbinds the others. */
void objects_unbind(struct objects *objects, uint32_t generation);

#endif
