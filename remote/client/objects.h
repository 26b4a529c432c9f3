/*
 * The application's object handles, which outlast the daemon's. A record is bound to the handle that the
 * present daemon gave. After a reconnection a token object is bound again by its unique id, when it is next
 * used or found, and a session's copy of a token's key is made again. Only the daemon says whether a bound
 * handle is still valid.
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

enum objects_state { OBJECTS_UNKNOWN, OBJECTS_BOUND, OBJECTS_TO_FIND, OBJECTS_TO_COPY };

/* For a bound record this sets only object->handle, and takes no lock. */
enum objects_state objects_get(struct objects *objects, const struct objects_scope *scope,
                               CK_OBJECT_HANDLE handle, struct wire_object *object);

/* The application's handle for an object that the daemon has named, or 0 if memory runs out. */
CK_OBJECT_HANDLE objects_add(struct objects *objects, const struct objects_scope *scope,
                             const struct wire_object *object);

/*
 * If a C_CopyObject of a token object has made a session key, keeps the request, which it takes over. Some
 * applications, such as pkcs11-provider, use only such copies.
 */
void objects_note_copy(struct objects *objects, CK_OBJECT_HANDLE original, CK_OBJECT_HANDLE copy,
                       struct buffer *request);

/* For an object that has been changed, so that the request no longer describes it. */
void objects_drop_copy(struct objects *objects, CK_OBJECT_HANDLE handle);

/* For OBJECTS_TO_COPY: gives the request, and then takes what it has made. False if memory runs out. */
void objects_get_copy(struct objects *objects, CK_OBJECT_HANDLE handle, struct buffer *request);
MUST_CHECK bool objects_bind_copy(struct objects *objects, const struct objects_scope *scope,
                                  CK_OBJECT_HANDLE handle, const struct wire_object *object);

void objects_remove(struct objects *objects, CK_OBJECT_HANDLE handle);
void objects_remove_slot(struct objects *objects, CK_SLOT_ID slot);

/* For a new link: unbinds the objects that can be had again, and ends the others. */
void objects_unbind(struct objects *objects, uint32_t generation);

#endif
