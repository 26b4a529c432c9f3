#include "remote/client/sender.h"

#include "common/clock.h"
#include "common/handles.h"
#include "common/log.h"
#include "remote/client/recovery.h"
#include "remote/wire/batch.h"
#include "token/limits.h"

enum { LOGIN_BITS = 40 }; /* of an approval's login; those above them get the generation */

/* A handle that no daemon gives. */
#define NO_SUCH_HANDLE UINT64_MAX

/* One try at a call in a session, whose binding is held. */
struct attempt {
    struct wire_translator translator;
    struct remote_session *session;
    struct objects_scope scope;
    struct known_handle *last;
    struct wire_object found; /* the last that the daemon named */
    CK_OBJECT_HANDLE copy;    /* while that is being made again */
    CK_RV problem;            /* why a handle could not be translated, unless it is simply invalid */
};

/* ---- Handles */

static CK_RV send_aside(struct attempt *attempt, struct wire_call *call)
{
    struct request request = { .call = call };
    call->translator = &attempt->translator;
    CK_RV rv = link_send(attempt->session->link->link, &request);
    attempt->translator.interrupted |= request.delivery != DELIVERY_ANSWERED;
    request_clear(&request);
    return rv;
}

/* Of getting an object back. Returns whether that has worked. */
static bool note_outcome(struct attempt *attempt, CK_OBJECT_HANDLE handle, CK_RV rv)
{
    if (rv == CKR_OBJECT_HANDLE_INVALID && !attempt->translator.interrupted)
        objects_remove(attempt->session->remote->objects, handle);
    else if (rv != CKR_OK)
        attempt->problem = rv;
    return rv == CKR_OK;
}

static bool find_again(struct attempt *attempt, CK_OBJECT_HANDLE handle, struct wire_object *object)
{
    struct buffer name = { 0 };
    struct wire_call call;
    wire_put_object(&name, object);
    wire_call_make(&call, WIRE_find_object, attempt->session->ours, name.data, (CK_ULONG)name.size,
                   &(CK_OBJECT_HANDLE){ 0 });
    CK_RV rv = name.failed ? CKR_HOST_MEMORY : send_aside(attempt, &call);
    buffer_clear(&name);
    *object = attempt->found;
    return note_outcome(attempt, handle, rv);
}

/* In the session that owned the copy, with which it must end. */
static CK_RV send_copy(struct attempt *attempt, CK_OBJECT_HANDLE handle, struct wire_call *call)
{
    struct handles *sessions = attempt->session->remote->sessions;
    struct remote_session *owner = handles_pin(sessions, call->values[0].number);
    uint64_t own = attempt->translator.session;
    if (!owner)
        return CKR_OBJECT_HANDLE_INVALID;
    /* If the owner is being opened again, or is yet to be, the call waits for that and starts afresh. */
    bool locked = pthread_rwlock_tryrdlock(&owner->binding) == 0;
    bool early = !locked || (owner->link && owner->link != attempt->session->link);
    CK_RV rv = early ? CKR_DEVICE_ERROR : owner->refusal;
    uint64_t theirs = early ? 0 : owner->theirs;
    attempt->translator.interrupted |= early;
    if (locked)
        pthread_rwlock_unlock(&owner->binding);
    handles_unpin(sessions, call->values[0].number);
    /* The original first, so that the only object in a reply is then the copy. */
    if (rv == CKR_OK && wire_translate(&attempt->translator, call->values[1].number) == NO_SUCH_HANDLE)
        rv = attempt->problem != CKR_OK ? attempt->problem : CKR_OBJECT_HANDLE_INVALID;
    if (rv != CKR_OK)
        return rv;
    attempt->translator.session = theirs;
    attempt->copy = handle;
    rv = send_aside(attempt, call);
    attempt->copy = CK_INVALID_HANDLE;
    attempt->translator.session = own;
    return rv;
}

static bool copy_again(struct attempt *attempt, CK_OBJECT_HANDLE handle, struct wire_object *object)
{
    struct remote *remote = attempt->session->remote;
    struct saved_call saved = { 0 };
    struct arena arena = { 0 };
    struct wire_call call;
    pthread_mutex_lock(&remote->copying);
    enum objects_state state = objects_get(remote->objects, &attempt->scope, handle, object);
    CK_RV rv = state == OBJECTS_BOUND ? CKR_OK : CKR_OBJECT_HANDLE_INVALID;
    if (state == OBJECTS_TO_COPY) {
        objects_get_copy(remote->objects, handle, &saved.request);
        rv = replay_load(&saved, &arena, &call) ? send_copy(attempt, handle, &call) : CKR_HOST_MEMORY;
        *object = attempt->found;
    }
    pthread_mutex_unlock(&remote->copying);
    buffer_clear(&saved.request);
    arena_clear(&arena);
    return note_outcome(attempt, handle, rv);
}

static uint64_t to_daemon(struct wire_translator *translator, CK_OBJECT_HANDLE handle)
{
    struct attempt *attempt = (struct attempt *)translator;
    struct wire_object object;
    if (handle == attempt->last->ours)
        return attempt->last->theirs;
    enum objects_state state =
        objects_get(attempt->session->remote->objects, &attempt->scope, handle, &object);
    if (state == OBJECTS_UNKNOWN || translator->interrupted ||
        (state == OBJECTS_TO_FIND && !find_again(attempt, handle, &object)) ||
        (state == OBJECTS_TO_COPY && !copy_again(attempt, handle, &object)))
        return NO_SUCH_HANDLE;
    *attempt->last = (struct known_handle){ handle, object.handle };
    return object.handle;
}

static CK_OBJECT_HANDLE to_application(struct wire_translator *translator, const struct wire_object *object)
{
    struct attempt *attempt = (struct attempt *)translator;
    struct objects *objects = attempt->session->remote->objects;
    CK_OBJECT_HANDLE handle = attempt->copy;
    if (handle == CK_INVALID_HANDLE)
        handle = objects_add(objects, &attempt->scope, object);
    else if (!objects_bind_copy(objects, &attempt->scope, handle, object))
        handle = CK_INVALID_HANDLE;
    attempt->found = *object;
    if (handle == CK_INVALID_HANDLE)
        attempt->problem = fail(CKR_HOST_MEMORY, "no memory for the handle of an object");
    return handle;
}

static bool blames_a_handle(CK_RV rv)
{
    return rv == CKR_OBJECT_HANDLE_INVALID || rv == CKR_KEY_HANDLE_INVALID ||
           rv == CKR_WRAPPING_KEY_HANDLE_INVALID || rv == CKR_UNWRAPPING_KEY_HANDLE_INVALID;
}

/* Where the daemon was given NO_SUCH_HANDLE, the application gets the reason for that. */
static CK_RV explain(const struct attempt *attempt, const struct wire_batch *batch, size_t done, CK_RV rv)
{
    for (size_t i = 0; batch && i < done; i++) {
        struct gpuhsm_request *request = batch_request_at(&batch->requests, i);
        if (blames_a_handle(request->status))
            request->status = attempt->problem;
    }
    return blames_a_handle(rv) || (rv == CKR_OK && attempt->problem == CKR_HOST_MEMORY) ? attempt->problem
                                                                                        : rv;
}

/* ---- What may be repeated */

static bool is_for_token(const struct wire_value *template, bool otherwise)
{
    const CK_ATTRIBUTE *items = template->data;
    for (CK_ULONG i = 0; items && i < wire_at_most(template->number, LIMIT_TEMPLATE_LENGTH); i++)
        if (items[i].type == CKA_TOKEN && items[i].pValue && items[i].ulValueLen == sizeof(CK_BBOOL))
            return *(const CK_BBOOL *)items[i].pValue;
    return otherwise;
}

static bool makes_objects(struct wire_call *call)
{
    return wire_call_find(call, &wire_kind_NEW_OBJECT) || wire_call_find(call, &wire_kind_NEW_OBJECTS);
}

/* What is made from another object may get CKA_TOKEN from that, as by its CKA_UNWRAP_TEMPLATE. */
static bool may_make_token_objects(struct wire_call *call)
{
    bool has_parent = wire_call_find(call, &wire_kind_OBJECT) != NULL;
    for (const struct wire_value *value = call->values; value < call->values + call->count; value++)
        if (value->kind == &wire_kind_TEMPLATE && is_for_token(value, has_parent))
            return makes_objects(call);
    return call->id == WIRE_create_objects;
}

/* Whatever the call did to operations or session objects has gone with the daemon. */
static bool may_repeat(struct wire_call *call, unsigned repeats)
{
    return repeats < OPERATIONS_MOST_REPEATS && ((call->row->traits & (WIRE_READS | WIRE_TOUCHES)) ||
                                                 (makes_objects(call) && !may_make_token_objects(call)));
}

/* Of a login. The token counts a try before it checks the PIN, and a repeat would count another. */
static bool may_have_counted(struct remote_session *session, const struct wire_call *login)
{
    CK_FLAGS counted = login->values[1].number == CKU_SO ? CKF_SO_PIN_COUNT_LOW : CKF_USER_PIN_COUNT_LOW;
    CK_TOKEN_INFO info = { 0 };
    struct wire_call call;
    wire_call_make(&call, WIRE_C_GetTokenInfo, session->token->slot, &info);
    return sender_call(session->remote, NULL, &call) != CKR_OK || (info.flags & counted);
}

/* ---- One try */

static CK_RV replay(struct attempt *attempt, struct saved_call *saved)
{
    struct arena arena = { 0 };
    struct wire_call call;
    CK_RV rv = replay_load(saved, &arena, &call)
                   ? send_aside(attempt, &call)
                   : fail(CKR_HOST_MEMORY, "no memory to begin an operation again");
    arena_clear(&arena);
    if (rv == CKR_OK)
        saved->generation = attempt->scope.generation;
    else if (!attempt->translator.interrupted)
        replay_drop(saved);
    return rv;
}

static struct saved_call *find_due(struct remote_session *session, const struct wire_call *call)
{
    uint32_t generation = session->link->generation;
    struct saved_call *search = &session->search.init;
    if (call->id == WIRE_C_FindObjects)
        return search->operation && search->generation != generation ? search : NULL;
    return call->row->traits & WIRE_TOUCHES ? replay_find_due(&session->inits, call, generation) : NULL;
}

/* A daemon knows only its own logins, so an Init that an earlier one approved is tied to none. */
static CK_RV send_translated(struct attempt *attempt, struct request *request)
{
    struct wire_call *call = request->call;
    uint64_t generation = (uint64_t)attempt->scope.generation << LOGIN_BITS, login = call->init.login;
    call->init.login = (login ^ generation) >> LOGIN_BITS ? 0 : login ^ generation;
    call->translator = &attempt->translator;
    CK_RV rv = link_send(attempt->session->link->link, request);
    call->translator = NULL;
    call->init.login = login;
    struct wire_approval *approval = call->id == WIRE_check_init ? call->values[2].data : NULL;
    if (rv == CKR_OK && approval && approval->login)
        approval->login |= generation;
    return rv;
}

static CK_RV send_bound(struct remote_session *session, struct request *request)
{
    struct wire_call *call = request->call;
    const struct wire_value *value = call->id == WIRE_batch ? wire_call_find(call, &wire_kind_BATCH) : NULL;
    const struct wire_batch *batch = value ? value->data : NULL;
    const struct wire_batch before = batch ? *batch : (struct wire_batch){ 0 };
    struct known_handle last = { 0 };
    struct attempt attempt = {
        .translator = { .session = session->theirs,
                        .to_daemon = to_daemon,
                        .to_application = to_application },
        .session = session,
        .scope = { session->token->slot, session->link->generation, session->token->logouts },
        .last = call->row->traits & WIRE_TOUCHES ? &session->last_key : &last,
    };
    CK_RV rv = CKR_OK;
    request->delivery = DELIVERY_ANSWERED;
    if (session->reopened && (session->flags & GPUHSM_CHECKED_SESSION) && may_make_token_objects(call))
        return fail(GPUHSM_NAME_TAKEN, "the daemon has restarted since this session checked the names");
    for (struct saved_call *saved = NULL; rv == CKR_OK && (saved = find_due(session, call));)
        rv = replay(&attempt, saved);
    if (attempt.translator.interrupted)
        request->delivery = DELIVERY_NOT_RUN;
    else if (rv == CKR_OK)
        rv = send_translated(&attempt, request);
    if (attempt.problem != CKR_OK)
        rv = explain(&attempt, batch ? &before : NULL,
                     batch ? before.requests.count - batch->requests.count : 0, rv);
    return rv;
}

/* Sets *generation if there was a link. */
static CK_RV try_in_session(struct remote_session *session, struct request *request, uint32_t *generation)
{
    CK_RV rv = CKR_DEVICE_ERROR;
    request->delivery = DELIVERY_NOT_RUN;
    pthread_rwlock_rdlock(&session->binding);
    if (session->link && !link_is_broken(session->link->link)) {
        *generation = session->link->generation;
        rv = send_bound(session, request);
    }
    pthread_rwlock_unlock(&session->binding);
    return rv;
}

/* The answer may depend on the sessions, so those come first. Leaves the link that answered. */
static CK_RV try_alone(struct remote *remote, struct request *request, struct shared_link **link)
{
    recovery_release_link(*link);
    *link = recovery_hold_link(remote);
    request->delivery = DELIVERY_NOT_RUN;
    return *link && (*link)->generation == remote->rebuilt ? link_send((*link)->link, request)
                                                           : CKR_DEVICE_ERROR;
}

/* ---- Calls */

/* The tries of one call. */
struct tries {
    uint64_t deadline; /* 0 until one has failed */
    unsigned repeats;
};

/* After a try that was not answered. CKR_OK calls for another. */
static CK_RV prepare_next(struct remote *remote, struct remote_session *session, struct request *request,
                          struct tries *tries)
{
    const char *name = request->call->row->name;
    request->refused = false;
    bool is_login = session && (request->call->id == WIRE_C_Login || request->call->id == WIRE_C_LoginUser);
    if (request->delivery == DELIVERY_UNKNOWN && (!may_repeat(request->call, tries->repeats++) ||
                                                  (is_login && may_have_counted(session, request->call))))
        return fail(CKR_DEVICE_ERROR,
                    "%s: the daemon went or stopped answering during the call, which may have taken effect",
                    name);
    uint64_t now = clock_now();
    if (!tries->deadline)
        tries->deadline = now + remote->config.timeout * SECONDS;
    if (now >= tries->deadline)
        return fail(CKR_DEVICE_ERROR, "%s: the daemon keeps going away", name);
    return recovery_run(remote, session, tries->deadline);
}

CK_RV sender_send_in_session(void *context, struct request *request)
{
    struct remote_session *session = context;
    struct wire_call *call = request->call;
    struct tries tries = { 0 };
    uint32_t generation = 0;
    CK_RV rv;
    do
        rv = try_in_session(session, request, &generation);
    while (request->delivery != DELIVERY_ANSWERED &&
           (rv = prepare_next(session->remote, session, request, &tries)) == CKR_OK);

    if (call->row->traits & WIRE_TOUCHES)
        replay_note(&session->inits, call, rv, generation);
    if (call->row->traits & WIRE_TRIES_PIN)
        session->pin_tried_in = generation;
    if (call->id == WIRE_C_FindObjectsInit && rv == CKR_OK) {
        replay_end_search(&session->search);
        replay_save(&session->search.init, call, CKF_FIND_OBJECTS, generation);
    }
    if (rv == CKR_SLOT_ID_INVALID) /* the rule for this token has gone */
        recovery_end_login(session->remote, session->token);
    return rv;
}

CK_RV sender_call_on(struct remote *remote, struct wire_call *call, struct shared_link **link)
{
    struct request request = { .call = call };
    struct tries tries = { 0 };
    CK_RV rv;
    *link = NULL;
    do
        rv = try_alone(remote, &request, link);
    while (request.delivery != DELIVERY_ANSWERED &&
           (rv = prepare_next(remote, NULL, &request, &tries)) == CKR_OK);
    request_clear(&request);
    if (rv != CKR_OK) {
        recovery_release_link(*link);
        *link = NULL;
    }
    return rv;
}

CK_RV sender_call(struct remote *remote, struct remote_session *session, struct wire_call *call)
{
    struct request request = { .call = call };
    struct shared_link *link = NULL;
    CK_RV rv = session ? sender_send_in_session(session, &request) : sender_call_on(remote, call, &link);
    request_clear(&request);
    recovery_release_link(link);
    return rv;
}

/*
 * A rebuilding that is under way may still give the new daemon what is to end, so each try waits for it. One
 * that begins later does not.
 */
CK_RV sender_call_to_end(struct remote *remote, struct remote_session *session, struct wire_call *call)
{
    struct wire_translator translator = { 0 };
    struct request request = { .call = call, .delivery = DELIVERY_NOT_RUN };
    CK_RV rv = CKR_OK;
    call->translator = &translator;
    for (bool connected = true; connected && request.delivery != DELIVERY_ANSWERED;) {
        pthread_mutex_lock(&remote->rebuilding);
        struct shared_link *link = recovery_hold_link(remote);
        connected = link && (!session || session->link == link);
        translator.session = session ? session->theirs : 0;
        /* Other sessions may have the login, though this one was refused. */
        rv = link && session && !session->link && call->id == WIRE_C_Logout ? session->refusal : CKR_OK;
        pthread_mutex_unlock(&remote->rebuilding);
        if (connected)
            rv = link_send(link->link, &request);
        recovery_release_link(link);
    }
    call->translator = NULL;
    request_clear(&request);
    return rv;
}
