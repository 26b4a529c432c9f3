/* Random sequences of calls, checked against a model of the specification's sessions and objects. */
#include "tests/support/client.h"

enum { SESSIONS = 4, OBJECTS = 12, STEPS = 2500 };

static struct model {
    bool logged_in;
    struct model_session {
        bool open, writable;
        CK_SESSION_HANDLE handle; /* kept after closing, to be tried again */
    } sessions[SESSIONS];
    struct model_object {
        bool exists, token, private;
        const struct model_session *owner;
        const char *label;
        CK_OBJECT_HANDLE handle; /* kept after it dies, likewise */
        bool handle_valid;
    } objects[OBJECTS];
} model;

static bool one_in(size_t chances)
{
    return test_random_below(chances) == 0;
}

static bool is_visible(const struct model_object *object)
{
    return object->exists && (!object->private || model.logged_in);
}

static const char *new_label(void)
{
    return test_format("%016jx", (uintmax_t)test_random());
}

static void model_logout(void)
{
    model.logged_in = false;
    for (struct model_object *object = model.objects; object < model.objects + OBJECTS; object++) {
        if (object->private) {
            object->handle_valid = false;
            object->exists &= object->token;
        }
    }
}

static void model_close(struct model_session *session)
{
    bool any_open = false;
    session->open = false;
    for (struct model_object *object = model.objects; object < model.objects + OBJECTS; object++)
        if (!object->token && object->owner == session)
            object->exists = object->handle_valid = false;
    for (size_t i = 0; i < SESSIONS; i++)
        any_open |= model.sessions[i].open;
    if (!any_open)
        model_logout();
}

static void step_close(struct model_session *session)
{
    CHECK_OK(p11->C_CloseSession(session->handle));
    model_close(session);
}

static void step_restart(struct model_session *session)
{
    (void)session;
    CHECK_OK(p11->C_CloseSession(client_restart()));
    /* Handles from before C_Finalize mean nothing, and may be given out again. */
    for (size_t i = 0; i < SESSIONS; i++) {
        model_close(&model.sessions[i]);
        model.sessions[i].handle = CK_INVALID_HANDLE;
    }
    for (size_t i = 0; i < OBJECTS; i++) {
        model.objects[i].handle = CK_INVALID_HANDLE;
        model.objects[i].handle_valid = false;
    }
}

static void step_login(struct model_session *session)
{
    CHECK_EQ(p11->C_Login(session->handle, CKU_USER, TEXT_ARGS(USER_PIN)),
             model.logged_in ? CKR_USER_ALREADY_LOGGED_IN : CKR_OK);
    model.logged_in = true;
}

static void step_logout(struct model_session *session)
{
    CHECK_EQ(p11->C_Logout(session->handle), model.logged_in ? CKR_OK : CKR_USER_NOT_LOGGED_IN);
    model_logout();
}

static struct model_object *any_object(void)
{
    return &model.objects[test_random_below(OBJECTS)];
}

/* Makes a new object, or a copy of one. */
static void step_create(struct model_session *session)
{
    struct model_object *place = any_object(), *source = any_object();
    if (place->exists)
        return;
    bool copy = source->handle_valid && one_in(2);
    struct model_object made = { .exists = true,
                                 .token = one_in(2),
                                 .private = one_in(2) || (copy && source->private),
                                 .owner = session,
                                 .label = new_label(),
                                 .handle_valid = true };
    struct attrs own = ATTRS(A_BOOL(CKA_TOKEN, made.token), A_BOOL(CKA_PRIVATE, made.private),
                             A_TEXT(CKA_LABEL, made.label));
    struct attrs whole = attrs_of_data(made.label, own);
    CK_RV rv = copy ? p11->C_CopyObject(session->handle, source->handle, own.items, own.count, &made.handle)
                    : p11->C_CreateObject(session->handle, whole.items, whole.count, &made.handle);
    bool lacks_writing = made.token && !session->writable, lacks_login = made.private && !model.logged_in;
    if (lacks_writing && lacks_login)
        CHECK_ONE_OF(rv, CKR_SESSION_READ_ONLY, CKR_USER_NOT_LOGGED_IN);
    else
        CHECK_EQ(rv, lacks_writing ? CKR_SESSION_READ_ONLY : lacks_login ? CKR_USER_NOT_LOGGED_IN : CKR_OK);
    if (rv == CKR_OK)
        *place = made;
}

static bool check_write(CK_RV rv, const struct model_session *session, const struct model_object *object)
{
    if (!object->handle_valid)
        CHECK_EQ(rv, CKR_OBJECT_HANDLE_INVALID);
    else
        CHECK_EQ(rv, object->token && !session->writable ? CKR_SESSION_READ_ONLY : CKR_OK);
    return rv == CKR_OK;
}

static void step_destroy(struct model_session *session)
{
    struct model_object *object = any_object();
    if (check_write(p11->C_DestroyObject(session->handle, object->handle), session, object))
        object->exists = object->handle_valid = false;
}

static void step_rename(struct model_session *session)
{
    struct model_object *object = any_object();
    const char *label = new_label();
    if (check_write(client_set(session->handle, object->handle, LABELLED(label)), session, object))
        object->label = label;
}

static void step_find(struct model_session *session)
{
    struct model_object *object = any_object();
    if (!is_visible(object)) {
        CHECK_EQ(client_count(session->handle, LABELLED(object->label ? object->label : "none")), 0);
        return;
    }
    CK_OBJECT_HANDLE found = client_find(session->handle, LABELLED(object->label));
    CHECK(!object->handle_valid || found == object->handle);
    object->handle = found;
    object->handle_valid = true;
}

static void check_everything(const struct model_session *session)
{
    static const CK_STATE states[2][2] = { { CKS_RO_PUBLIC_SESSION, CKS_RO_USER_FUNCTIONS },
                                           { CKS_RW_PUBLIC_SESSION, CKS_RW_USER_FUNCTIONS } };
    size_t visible = 0;
    CHECK_EQ(client_state(session->handle), states[session->writable][model.logged_in]);
    for (struct model_object *object = model.objects; object < model.objects + OBJECTS; object++) {
        visible += is_visible(object);
        if (object->handle_valid)
            client_check_attrs(session->handle, object->handle, LABELLED(object->label));
        else
            CHECK_EQ(client_try_get(session->handle, object->handle, CKA_LABEL), CKR_OBJECT_HANDLE_INVALID);
    }
    CHECK_EQ(client_count(session->handle, NO_ATTRS), visible);
}

/* Logins are slow, so what ends one is rare. */
static const struct step {
    const char *name;
    void (*take)(struct model_session *);
    size_t weight;
} steps[] = {
    { "create", step_create, 120 }, { "find", step_find, 80 },      { "destroy", step_destroy, 60 },
    { "rename", step_rename, 50 },  { "close", step_close, 20 },    { "login", step_login, 10 },
    { "logout", step_logout, 3 },   { "restart", step_restart, 1 },
};

static const struct step *any_step(void)
{
    size_t total = 0;
    for (size_t i = 0; i < TEST_COUNT(steps); i++)
        total += steps[i].weight;
    const struct step *step = steps;
    for (size_t lot = test_random_below(total); lot >= step->weight; step++)
        lot -= step->weight;
    return step;
}

TEST(sessions_and_objects_follow_the_model)
{
    client_prepare();
    client_initialize();
    for (int count = 0; count < STEPS; count++) {
        struct model_session *session = &model.sessions[test_random_below(SESSIONS)];
        const struct step *step = any_step();
        test_context("step %d, %s", count, step->name);
        if (!session->open) {
            CHECK_EQ(p11->C_Logout(session->handle), CKR_SESSION_HANDLE_INVALID);
            session->writable = !one_in(3);
            session->handle = client_open(session->writable ? READ_WRITE : READ_ONLY);
            session->open = true;
        }
        step->take(session);
        if (session->open)
            check_everything(session);
    }
}
