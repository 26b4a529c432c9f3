#include "token/mechanism/digests.h"

#include "common/log.h"
#include "common/secret.h"
#include "token/object/object.h"

static CK_RV begin(struct operation *operation, const CK_MECHANISM *given, const void *material)
{
    (void)material;
    operation->max_output = operation->mechanism->hash->size;
    return mechanism_read_parameter(operation->mechanism, given, NULL, 0);
}

static CK_RV finish(const struct scheme_call *call)
{
    return output_put(call->output, call->input.data, call->input.size);
}

const struct scheme digests_scheme = { .begin = begin, .finish = finish };

/* A saved state is the digest's, followed by one byte: whether it has had a part. */
enum { STATE_SIZE = DIGEST_SAVED_SIZE + 1 };

static CK_RV save_inlock(struct session *session, struct output state)
{
    for (size_t place = 0; place < PLACES; place++)
        if (place != FUNCTION_DIGEST && session->operations[place] && session->operations[place]->mechanism)
            return fail(CKR_STATE_UNSAVEABLE, "the state of %s cannot be saved",
                        function_rules[session->operations[place]->function].name);
    struct operation *operation = NULL;
    CK_RV rv = operation_get_inlock(session, FUNCTION_DIGEST, &operation);
    if (rv == CKR_OK && operation->mechanism->hash->sponge)
        return fail(CKR_STATE_UNSAVEABLE, "OpenSSL does not give out the state of %s",
                    operation->mechanism->hash->name);
    if (rv == CKR_OK)
        rv = output_reserve(state, STATE_SIZE);
    if (rv == CKR_OK && state.items) {
        digest_save(&operation->digest, state.items);
        ((uint8_t *)state.items)[DIGEST_SAVED_SIZE] = operation->in_parts;
    }
    return rv;
}

CK_RV digests_save_state(struct session *session, struct output state)
{
    pthread_mutex_lock(&session->lock);
    CK_RV rv = save_inlock(session, state);
    pthread_mutex_unlock(&session->lock);
    return rv;
}

/* The restored digest replaces whatever the session was doing (PKCS#11, 5.6). */
static CK_RV restore_inlock(struct session *session, const struct digest *digest, bool in_parts)
{
    operation_reset(session->operations[FUNCTION_DIGEST]);
    CK_MECHANISM mechanism = { .mechanism = digest->algorithm->mechanism };
    CK_RV rv = operation_begin_inlock(session, FUNCTION_DIGEST, &mechanism, CK_INVALID_HANDLE);
    if (rv != CKR_OK)
        return rv;
    session->operations[FUNCTION_DIGEST]->digest = *digest;
    session->operations[FUNCTION_DIGEST]->in_parts = in_parts;
    for (size_t place = 0; place < PLACES; place++)
        if (place != FUNCTION_DIGEST)
            operation_reset(session->operations[place]);
    return CKR_OK;
}

CK_RV digests_restore_state(struct session *session, struct bytes state, bool keys_given)
{
    if (state.size != STATE_SIZE || state.data[DIGEST_SAVED_SIZE] > 1)
        return fail(CKR_SAVED_STATE_INVALID, "these %zu bytes are not a saved state", state.size);
    struct digest digest;
    CK_RV rv = digest_restore(&digest, state.data, DIGEST_SAVED_SIZE);
    if (rv == CKR_OK && keys_given)
        rv = fail(CKR_KEY_NOT_NEEDED, "the saved state of a digest takes no key");
    if (rv == CKR_OK) {
        pthread_mutex_lock(&session->lock);
        rv = restore_inlock(session, &digest, state.data[DIGEST_SAVED_SIZE]);
        pthread_mutex_unlock(&session->lock);
    }
    secret_wipe(&digest, sizeof digest);
    return rv;
}

/* Only a key that can be read: a saved state holds the last bytes that a digest has had. */
static CK_RV add_key_inlock(struct session *session, struct operation *operation, CK_OBJECT_HANDLE key)
{
    struct object *object = NULL;
    CK_RV rv = object_open(session, key, &object);
    if (rv != CKR_OK)
        return rv == CKR_OBJECT_HANDLE_INVALID ? CKR_KEY_HANDLE_INVALID : rv;
    const struct attr *value = attrs_find(&object->attrs, CKA_VALUE);
    if (object->kind->class == CKO_SECRET_KEY && rules_reveal(&object->attrs, value)) {
        digest_update(&operation->digest, value->value, value->size);
        operation->in_parts = true;
    } else {
        rv = fail(CKR_KEY_INDIGESTIBLE, "object %#lx is not a secret key that can be read", key);
    }
    object_close(object);
    return rv;
}

CK_RV digests_add_key(struct session *session, CK_OBJECT_HANDLE key)
{
    struct operation *operation = NULL;
    pthread_mutex_lock(&session->lock);
    CK_RV rv = operation_get_inlock(session, FUNCTION_DIGEST, &operation);
    if (rv == CKR_OK && (rv = add_key_inlock(session, operation, key)) != CKR_OK)
        operation_reset(operation);
    pthread_mutex_unlock(&session->lock);
    return rv;
}
