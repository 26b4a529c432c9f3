#include "token/session.h"

#include "common/handles.h"
#include "common/log.h"
#include "include/gpuhsm.h"
#include "token/object/registry.h"
#include "token/object/search.h"

#include <stdlib.h>

CK_RV session_open(struct application *application, CK_SLOT_ID id, CK_FLAGS flags, CK_SESSION_HANDLE *handle)
{
    struct slot *slot = NULL;
    CK_RV rv = slot_get_to_use(application, id, &slot);
    if (rv != CKR_OK)
        return rv;
    if (!(flags & CKF_SERIAL_SESSION))
        return fail(CKR_SESSION_PARALLEL_NOT_SUPPORTED, "a session needs CKF_SERIAL_SESSION");
    uint64_t first_unseen = 0;
    if ((flags & GPUHSM_CHECKED_SESSION) && (rv = store_object_next_id(slot->store, &first_unseen)) != CKR_OK)
        return rv;

    struct session *session = malloc(sizeof *session);
    if (!session)
        return fail(CKR_HOST_MEMORY, "no memory for a session");
    bool read_only = !(flags & CKF_RW_SESSION);
    *session = (struct session){ .slot = slot,
                                 .read_only = read_only,
                                 .asynchronous = flags & CKF_ASYNC_SESSION,
                                 .wipes_done = application->wipes_due,
                                 .first_unseen = first_unseen,
                                 .lock = PTHREAD_MUTEX_INITIALIZER };
    rv = slot_add_session(slot, read_only);
    if (rv == CKR_OK) {
        rv = handles_add(application->sessions, session, CKR_SESSION_COUNT, &session->handle);
        if (rv == CKR_OK) {
            *handle = session->handle;
            session_unpin(session);
            return CKR_OK;
        }
        slot_remove_session(slot, read_only);
    }
    session_destroy(session);
    return rv;
}

static bool close_once(struct session *session)
{
    if (!handles_remove(session->slot->application->sessions, session->handle))
        return false;
    /* A thread that adds an object sets made_objects and then reads closed, so one of the two cleans up. */
    session->closed = true;
    if (session->made_objects)
        registry_forget_owned(session);
    slot_remove_session(session->slot, session->read_only);
    return true;
}

static CK_RV closed_meanwhile(const struct session *session)
{
    return fail(CKR_SESSION_CLOSED, "another thread has closed session %#lx", session->handle);
}

CK_RV session_close(struct session *session)
{
    return close_once(session) ? CKR_OK : closed_meanwhile(session);
}

CK_RV session_close_all(struct application *application, CK_SLOT_ID id)
{
    struct slot *slot = NULL;
    CK_RV rv = slot_get_to_use(application, id, &slot);
    if (rv != CKR_OK)
        return rv;
    struct session *session = NULL;
    for (size_t cursor = 0; (session = handles_pin_next(application->sessions, &cursor));) {
        if (session->slot == slot)
            close_once(session);
        session_unpin(session);
    }
    return CKR_OK;
}

static void wipe_one(struct session *session)
{
    struct slot *slot = session->slot;
    uint64_t due = 0;
    while ((due = slot->application->wipes_due) != session->wipes_done &&
           pthread_mutex_trylock(&session->lock) == 0) {
        for (size_t place = 0; place < PLACES; place++)
            operation_wipe_if_lapsed(slot, session->operations[place]);
        session->wipes_done = due;
        pthread_mutex_unlock(&session->lock);
    }
}

static void wipe_all(struct application *application)
{
    struct session *session = NULL;
    application->wipes_begun = application->wipes_due;
    for (size_t cursor = 0; (session = handles_pin_next(application->sessions, &cursor));) {
        wipe_one(session);
        session_unpin(session);
    }
}

void session_wipe_lapsed(struct slot *slot)
{
    wipe_all(slot->application);
}

void session_wipe_if_due(struct application *application, struct session *session)
{
    if (application->wipes_begun != application->wipes_due)
        wipe_all(application);
    else if (session)
        wipe_one(session);
}

struct session *session_pin(struct application *application, CK_SESSION_HANDLE handle)
{
    return handles_pin(application->sessions, handle);
}

void session_unpin(struct session *session)
{
    handles_unpin(session->slot->application->sessions, session->handle);
}

void session_destroy(void *item)
{
    struct session *session = item;
    for (size_t place = 0; place < PLACES; place++) {
        operation_reset(session->operations[place]);
        free(session->operations[place]);
    }
    async_free(session->spare_step);
    search_free(session->search);
    pthread_mutex_destroy(&session->lock);
    free(session);
}

CK_RV session_get_info(struct session *session, CK_SESSION_INFO *info)
{
    static const CK_STATE states[ROLES][2] = {
        [ROLE_PUBLIC] = { CKS_RW_PUBLIC_SESSION, CKS_RO_PUBLIC_SESSION },
        [ROLE_USER] = { CKS_RW_USER_FUNCTIONS, CKS_RO_USER_FUNCTIONS },
        [ROLE_SO] = { CKS_RW_SO_FUNCTIONS, CKS_RO_PUBLIC_SESSION },
    };
    CK_RV rv = slot_refresh(session->slot);
    if (rv != CKR_OK)
        return rv;
    *info = (CK_SESSION_INFO){ .slotID = session->slot->id,
                               .state = states[role_of(session->slot->login)][session->read_only],
                               .flags = CKF_SERIAL_SESSION | (session->read_only ? 0 : CKF_RW_SESSION) |
                                        (session->asynchronous ? CKF_ASYNC_SESSION : 0) };
    return CKR_OK;
}

static CK_FLAGS flag_of(size_t place)
{
    if (place < FUNCTIONS)
        return function_rules[place].flag;
    return place < PLACE_VERIFY_MESSAGE ? CKF_MESSAGE_SIGN : CKF_MESSAGE_VERIFY;
}

void session_cancel(struct session *session, CK_FLAGS flags)
{
    pthread_mutex_lock(&session->lock);
    for (size_t place = 0; place < PLACES; place++)
        if (flags & flag_of(place))
            operation_reset(session->operations[place]);
    if (flags & CKF_FIND_OBJECTS) {
        search_free(session->search);
        session->search = NULL;
    }
    pthread_mutex_unlock(&session->lock);
}

CK_RV session_check_open(struct session *session)
{
    return session->closed ? closed_meanwhile(session) : CKR_OK;
}

CK_RV session_check_writable(const struct session *session)
{
    CK_RV rv = slot_check_permission(session->slot);
    if (rv == CKR_OK && session->read_only)
        return fail(CKR_SESSION_READ_ONLY, "the token cannot be changed in a read-only session");
    return rv;
}
