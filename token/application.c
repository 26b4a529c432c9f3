#include "token/application.h"

#include "common/handles.h"
#include "common/log.h"
#include "token/limits.h"
#include "token/object/key.h"
#include "token/object/object.h"
#include "token/session.h"
#include "token/slot.h"

#include <stdlib.h>

_Static_assert((long)LIMIT_SESSIONS <= HANDLES_MAX_CAPACITY &&
                   (long)LIMIT_OBJECT_HANDLES <= HANDLES_MAX_CAPACITY,
               "a handle has no room for a larger index");

CK_RV application_new(struct backend *backend, const struct application_limits *limits,
                      struct application **application)
{
    struct application *made = calloc(1, sizeof *made);
    *application = NULL;
    if (made) {
        made->backend = backend;
        made->limits = limits ? *limits : (struct application_limits){ .sessions = LIMIT_SESSIONS };
        made->async_steps = (struct async_list){ .lock = PTHREAD_MUTEX_INITIALIZER };
        made->sessions = handles_new(made->limits.sessions, session_destroy);
        made->objects = handles_new(LIMIT_OBJECT_HANDLES, object_destroy);
        made->keys = handles_new(LIMIT_OBJECT_HANDLES, key_destroy);
        if (made->sessions && made->objects && made->keys) {
            *application = made;
            return CKR_OK;
        }
        application_free(made);
    }
    return fail(CKR_HOST_MEMORY, "no memory for an application");
}

void application_refresh(struct application *application)
{
    for (size_t id = 0; id < STORE_MAX_TOKENS; id++) {
        struct slot *slot = application->slots[id];
        if (slot && slot->sessions > 0 && slot_refresh(slot) != CKR_OK)
            log_info("slot %zu will be read again at its next use", id);
    }
    session_wipe_if_due(application, NULL);
}

void application_free(struct application *application)
{
    for (size_t id = 0; id < STORE_MAX_TOKENS; id++)
        slot_free(application->slots[id]);
    handles_free(application->sessions);
    handles_free(application->objects);
    handles_free(application->keys);
    pthread_mutex_destroy(&application->async_steps.lock);
    free(application);
}
