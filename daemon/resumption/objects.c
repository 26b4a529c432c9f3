#include "daemon/resumption/objects.h"

#include "common/handles.h"
#include "common/log.h"
#include "token/object/object.h"
#include "token/object/search.h"

#include <string.h>

_Static_assert((int)WIRE_UNIQUE_ID_SIZE == (int)OBJECT_UNIQUE_ID_SIZE, "it travels whole");
_Static_assert(WIRE_PLACE(~0U) == (1U << HANDLES_INDEX_BITS) - 1, "a place is an entry of the table");

static void describe(struct wire_translator *translator, struct wire_object *described)
{
    const struct application *application = ((struct object_describer *)translator)->application;
    struct object *object = handles_pin(application->objects, (CK_OBJECT_HANDLE)described->handle);
    if (!object)
        return;
    described->id = object->unique_id[0] ? object->id : 0;
    const struct object_kind *kind = object->kind;
    described->is_private = object->is_private;
    described->is_session_key = !object->id && kind && kind->family;
    memcpy(described->unique_id, object->unique_id, sizeof described->unique_id);
    object_unpin(object);
}

struct object_describer resumption_describer(struct application *application)
{
    return (struct object_describer){ { .describe = describe }, application };
}

CK_RV resumption_find_object(struct session *session, struct bytes name, CK_OBJECT_HANDLE *found)
{
    struct reader in = { .data = name.data, .size = name.data ? name.size : 0 };
    struct wire_object object;
    wire_get_object(&in, &object);
    if (!reader_done(&in) || !found || object.id == 0 || object.id > STORE_MAX_OBJECT_ID)
        return fail(CKR_ARGUMENTS_BAD, "find_object: the object's name is malformed");
    uint64_t login = session->slot->login;
    bool hidden = object.is_private && role_of(login) != ROLE_USER;
    CK_RV rv = hidden ? CKR_OK : search_unique(session->slot, object.id, object.unique_id, found);
    if (rv != CKR_OK || (!hidden && *found != CK_INVALID_HANDLE))
        return rv;
    if (hidden || session->slot->login != login)
        return fail(CKR_USER_NOT_LOGGED_IN, "the login has not outlived the daemon; log in again");
    return fail(CKR_OBJECT_HANDLE_INVALID, "the object with the unique id %.*s is no longer in the token",
                (int)sizeof object.unique_id, (const char *)object.unique_id);
}
