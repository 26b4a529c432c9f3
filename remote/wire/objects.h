/* Object handles. The application's are not the daemon's, so each is translated as it is written or read. */
#ifndef REMOTE_WIRE_OBJECTS_H
#define REMOTE_WIRE_OBJECTS_H

#include "common/buffer.h"
#include "common/cryptoki.h"

enum { WIRE_UNIQUE_ID_SIZE = 32 };

/*
 * The low bits of a daemon's handle are its place. A place holds one object at a time, and each later one
 * has a greater handle. So a client learns that it can drop its record of the one before.
 */
#define WIRE_PLACE(handle) ((handle) & ((1U << 21) - 1))

/* An object as the daemon names it. */
struct wire_object {
    uint64_t handle;
    bool is_private;
    bool is_session_key;
    uint64_t id; /* in the store; 0 for a session object, which has no unique id here */
    uint8_t unique_id[WIRE_UNIQUE_ID_SIZE];
};

void wire_put_object(struct buffer *out, const struct wire_object *object);
void wire_get_object(struct reader *in, struct wire_object *object);

/* Where there is none, handles pass as they are. */
struct wire_translator {
    /* In the client. to_daemon may itself call the daemon, and if that is not answered, nothing is sent. */
    uint64_t session;
    bool interrupted;
    uint64_t (*to_daemon)(struct wire_translator *self, CK_OBJECT_HANDLE handle);
    CK_OBJECT_HANDLE (*to_application)(struct wire_translator *self, const struct wire_object *object);
    /* In the daemon: given the handle, fills in the rest. */
    void (*describe)(struct wire_translator *self, struct wire_object *object);
};

static inline uint64_t wire_translate(struct wire_translator *translator, CK_OBJECT_HANDLE handle)
{
    return translator && handle != CK_INVALID_HANDLE ? translator->to_daemon(translator, handle) : handle;
}

#endif
