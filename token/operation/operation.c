#include "token/operation/operation.h"

#include "common/handles.h"
#include "common/log.h"
#include "common/secret.h"
#include "token/object/object.h"
#include "token/operation/async.h"
#include "token/operation/detached.h"

#include <stdlib.h>
#include <string.h>

/* clang-format off */
const struct function_rule function_rules[FUNCTION_RULES] = {
    [FUNCTION_SIGN]           = { "C_Sign",          CKF_SIGN,           CKA_SIGN,           CKR_DATA_LEN_RANGE,           false },
    [FUNCTION_SIGN_RECOVER]   = { "C_SignRecover",   CKF_SIGN_RECOVER,   CKA_SIGN_RECOVER,   CKR_DATA_LEN_RANGE,           false },
    [FUNCTION_VERIFY]         = { "C_Verify",        CKF_VERIFY,         CKA_VERIFY,         CKR_DATA_LEN_RANGE,           false },
    [FUNCTION_VERIFY_RECOVER] = { "C_VerifyRecover", CKF_VERIFY_RECOVER, CKA_VERIFY_RECOVER, CKR_SIGNATURE_LEN_RANGE,      true },
    [FUNCTION_ENCRYPT]        = { "C_Encrypt",       CKF_ENCRYPT,        CKA_ENCRYPT,        CKR_DATA_LEN_RANGE,           false },
    [FUNCTION_DECRYPT]        = { "C_Decrypt",       CKF_DECRYPT,        CKA_DECRYPT,        CKR_ENCRYPTED_DATA_LEN_RANGE, true },
    [FUNCTION_DIGEST]         = { "C_Digest",        CKF_DIGEST,         0,                  CKR_DATA_LEN_RANGE,           false },
    [FUNCTION_WRAP]           = { "C_WrapKey",       CKF_WRAP,           CKA_WRAP,           CKR_KEY_SIZE_RANGE,           false },
    [FUNCTION_UNWRAP]         = { "C_UnwrapKey",     CKF_UNWRAP,         CKA_UNWRAP,         CKR_WRAPPED_KEY_LEN_RANGE,    true },
    [FUNCTION_DERIVE]         = { "C_DeriveKey",     CKF_DERIVE,         CKA_DERIVE,         CKR_MECHANISM_PARAM_INVALID,  false },
    [FUNCTION_ENCAPSULATE]    = { "C_EncapsulateKey", CKF_ENCAPSULATE,   CKA_ENCAPSULATE,    CKR_ARGUMENTS_BAD,            false },
    [FUNCTION_DECAPSULATE]    = { "C_DecapsulateKey", CKF_DECAPSULATE,   CKA_DECAPSULATE,    CKR_WRAPPED_KEY_LEN_RANGE,    false },
};
/* clang-format on */

CK_RV operation_new_state(struct operation *operation, size_t size)
{
    operation->state = secret_alloc(size);
    operation->state_size = size;
    return operation->state ? CKR_OK : fail(CKR_HOST_MEMORY, "no memory for an operation");
}

static CK_RV copy_state(struct operation *copy, const struct operation *original)
{
    const struct scheme *scheme = original->mechanism->scheme;
    CK_RV rv = operation_new_state(copy, original->state_size);
    if (rv != CKR_OK)
        return rv;
    if (scheme->release)
        return scheme->copy(copy->state, original->state);
    memcpy(copy->state, original->state, original->state_size);
    return CKR_OK;
}

CK_RV operation_copy(struct operation *copy, const struct operation *original)
{
    *copy = *original;
    copy->grant.counted_in = NULL;
    digest_copy(&copy->digest, &original->digest);
    CK_RV rv = original->state ? copy_state(copy, original) : CKR_OK;
    if (rv != CKR_OK)
        operation_reset(copy);
    return rv;
}

static void drop_state(struct operation *operation)
{
    if (operation->state && operation->mechanism->scheme->release)
        operation->mechanism->scheme->release(operation->state);
    secret_free(operation->state);
    operation->state = NULL;
}

void operation_reset(struct operation *operation)
{
    if (!operation)
        return;
    async_end(operation->pending);
    grant_drop(&operation->grant);
    drop_state(operation);
    if (operation->mechanism && operation->mechanism->hash && operation->mechanism->hash->sponge)
        digest_clear(&operation->digest);
    usage_clear(&operation->usage);
    secret_free(operation->parts.data);
    secret_wipe(operation, sizeof *operation);
}

/* No scheme sees the operation again, since each step first checks the grant. */
void operation_wipe_if_lapsed(struct slot *slot, struct operation *operation)
{
    if (!operation || !grant_end_if_lapsed(slot, &operation->grant))
        return;
    drop_state(operation);
    digest_clear(&operation->digest); /* HMAC's starts from the key */
}

/* Pins the key, if the operation has one. */
static CK_RV pin_key(struct slot *slot, const struct grant *grant, const struct key **key)
{
    *key = grant->key ? handles_pin(slot->application->keys, grant->key) : NULL;
    return *key || !grant->key ? CKR_OK : grant_lost_key(slot, grant);
}

static void unpin_key(struct slot *slot, const struct grant *grant)
{
    if (grant->key)
        handles_unpin(slot->application->keys, grant->key);
}

/* use is what the mechanism and the key must allow: the operation's function, unless it wraps or unwraps. */
static CK_RV set_up(struct session *session, struct operation *operation, enum function use,
                    const CK_MECHANISM *given, CK_OBJECT_HANDLE key)
{
    const struct function_rule *rule = &function_rules[use];
    const struct key *prepared = NULL;
    operation->usage.use = rule->flag;
    CK_RV rv = mechanism_find(given->mechanism, rule->flag, &operation->mechanism);
    if (rv == CKR_OK && rule->permit)
        rv = object_grant(session, key, use, operation->mechanism, &operation->grant);
    if (rv == CKR_OK)
        rv = pin_key(session->slot, &operation->grant, &prepared);
    if (rv != CKR_OK)
        return rv;
    if (operation->mechanism->hash)
        digest_init(&operation->digest, operation->mechanism->hash);
    rv = operation->mechanism->scheme->begin(operation, given, prepared ? prepared->material : NULL);
    unpin_key(session->slot, &operation->grant);
    return rv;
}

CK_RV operation_set_up(struct session *session, struct operation *operation, const CK_MECHANISM *given,
                       CK_OBJECT_HANDLE key)
{
    return set_up(session, operation, operation->function, given, key);
}

CK_RV operation_begin_inlock(struct session *session, enum function function, const CK_MECHANISM *given,
                             CK_OBJECT_HANDLE key)
{
    struct operation *operation = session->operations[function];
    if (!given) {
        bool active = operation && operation->mechanism;
        operation_reset(operation);
        return active
                   ? CKR_OK
                   : fail(CKR_ARGUMENTS_BAD, "%sInit: there is no mechanism", function_rules[function].name);
    }
    if (operation && grant_check(session->slot, &operation->grant) != CKR_OK)
        operation_reset(operation);
    if (!operation && !(operation = session->operations[function] = calloc(1, sizeof *operation)))
        return fail(CKR_HOST_MEMORY, "no memory for an operation");
    if (operation->mechanism)
        return fail(CKR_OPERATION_ACTIVE, "%sInit: the last one has not been finished",
                    function_rules[function].name);
    operation->function = function;
    CK_RV rv = operation_set_up(session, operation, given, key);
    if (rv == CKR_OK)
        grant_keep(session->slot, &operation->grant);
    else
        operation_reset(operation);
    return rv;
}

CK_RV operation_begin(struct session *session, enum function function, const CK_MECHANISM *given,
                      CK_OBJECT_HANDLE key)
{
    pthread_mutex_lock(&session->lock);
    CK_RV rv = operation_begin_inlock(session, function, given, key);
    pthread_mutex_unlock(&session->lock);
    return rv;
}

CK_RV operation_get_inlock(struct session *session, enum function function, struct operation **operation)
{
    *operation = session->operations[function];
    if (!*operation || !(*operation)->mechanism)
        return fail(CKR_OPERATION_NOT_INITIALIZED, "%sInit must come first", function_rules[function].name);
    return CKR_OK;
}

static CK_RV check_input_size(const struct operation *operation, size_t size)
{
    if (!operation->mechanism->hash && size > operation->max_input - operation->parts.size)
        return fail(function_rules[operation->function].wrong_length, "%s takes at most %zu bytes here",
                    operation->mechanism->name, operation->max_input);
    return CKR_OK;
}

/* Hands a step to the scheme, with this input in place of the step's own. */
static CK_RV call_scheme(struct session *session, struct operation *operation, const struct step *step,
                         struct bytes input)
{
    const struct scheme *scheme = operation->mechanism->scheme;
    struct scheme_call call = {
        .operation = operation, .input = input, .signature = step->signature, .output = step->output
    };
    if (input.size == 0)
        call.input.data = (const uint8_t *)""; /* schemes need not expect a null pointer */
    const struct key *key = NULL;
    CK_RV rv = pin_key(session->slot, &operation->grant, &key);
    if (rv != CKR_OK)
        return rv;
    call.material = key ? key->material : NULL;
    /* A cipher gives results before its last step, which need never come. */
    bool gives_result = step->output.length ? step->output.items != NULL : step->type != STEP_UPDATE;
    if (gives_result)
        rv = usage_log(session->slot, key, operation->mechanism, &operation->usage, step->input);
    if (rv != CKR_OK) {
        unpin_key(session->slot, &operation->grant);
        return rv;
    }
    if (step->type == STEP_UPDATE)
        rv = scheme->update(&call);
    else if (step->detached && detached_can_take(step->detached, &call))
        rv = detached_begin(step->detached, session, &call);
    else if (step->defer_as && session->asynchronous && async_can_take(&call))
        rv = async_begin(session, step->defer_as, &call, &operation->pending);
    else
        rv = scheme->finish(&call);
    bool held_back = gives_result && step->type == STEP_UPDATE && rv == CKR_OK && *step->output.length == 0;
    if (gives_result && !held_back && (rv != CKR_PENDING || operation->pending))
        usage_note_result(key, &operation->usage, rv);
    unpin_key(session->slot, &operation->grant);
    return rv;
}

static CK_RV run_update(struct session *session, struct operation *operation, const struct step *step)
{
    struct bytes input = step->input;
    bool asks_size = step->output.length && !step->output.items;

    if (operation->mechanism->scheme->update) {
        CK_RV rv = call_scheme(session, operation, step, input);
        operation->in_parts |= rv == CKR_OK && !asks_size;
        return rv;
    }

    /* C_EncryptUpdate and C_DecryptUpdate give nothing before the end, but can still be asked how much. */
    if (step->output.length)
        *step->output.length = 0;
    if (asks_size)
        return CKR_OK;

    CK_RV rv = check_input_size(operation, input.size);
    operation->in_parts = true;
    if (rv != CKR_OK || input.size == 0)
        return rv;
    if (operation->mechanism->hash) {
        digest_update(&operation->digest, input.data, input.size);
        return CKR_OK;
    }
    buffer_put(&operation->parts, input.data, input.size);
    return operation->parts.failed ? fail(CKR_HOST_MEMORY, "no memory for the parts of the input") : CKR_OK;
}

static CK_RV run_last_step(struct session *session, struct operation *operation, const struct step *step)
{
    const struct function_rule *rule = &function_rules[operation->function];
    const struct digest_algorithm *hash = operation->mechanism->hash;
    struct bytes input = step->input;
    uint8_t digest[DIGEST_MAX_SIZE];

    if (step->type == STEP_WHOLE && operation->in_parts)
        return fail(CKR_OPERATION_ACTIVE, "%s cannot end an operation that began in parts", rule->name);
    if (operation->mechanism->scheme->update)
        return call_scheme(session, operation, step, input);

    CK_RV rv = check_input_size(operation, input.size);
    if (rv != CKR_OK)
        return rv;

    /* Sizes are settled before the input is consumed. No function whose output varies hashes its input. */
    if (step->output.length &&
        (!step->output.items || (!rule->output_varies && *step->output.length < operation->max_output)))
        return output_reserve(step->output, operation->max_output);
    if (operation->grant.needs_pin)
        return fail(CKR_USER_NOT_LOGGED_IN, "each use of this key needs a login as CKU_CONTEXT_SPECIFIC");

    if (hash) {
        if (input.size > 0)
            digest_update(&operation->digest, input.data, input.size);
        if ((rv = digest_final(&operation->digest, digest)) != CKR_OK)
            return rv;
        input = (struct bytes){ digest, hash->size };
    } else if (operation->parts.data) {
        input = (struct bytes){ operation->parts.data, operation->parts.size };
    }
    return call_scheme(session, operation, step, input);
}

CK_RV operation_run_step(struct session *session, struct operation *operation, const struct step *step)
{
    if (operation->pending)
        return fail(CKR_OPERATION_ACTIVE, "the operation is waiting for C_AsyncComplete");
    CK_RV rv = grant_check(session->slot, &operation->grant);
    if (rv == CKR_OK)
        rv = (step->type == STEP_UPDATE ? run_update : run_last_step)(session, operation, step);
    bool asks_size = step->output.length && !step->output.items;
    bool goes_on = step->type == STEP_UPDATE || asks_size;
    if (rv == CKR_OK && step->type == STEP_UPDATE && !asks_size)
        usage_add_input(session->slot, &operation->usage, step->input);
    if (rv != CKR_BUFFER_TOO_SMALL && !operation->pending && !(rv == CKR_OK && goes_on))
        operation_reset(operation);
    return rv;
}

CK_RV operation_step(struct session *session, enum function function, const struct step *step)
{
    struct operation *operation = NULL;
    pthread_mutex_lock(&session->lock);
    CK_RV rv = operation_get_inlock(session, function, &operation);
    if (rv == CKR_OK)
        rv = operation_run_step(session, operation, step);
    pthread_mutex_unlock(&session->lock);
    return rv;
}

CK_RV operation_run_once(struct session *session, enum function use, const CK_MECHANISM *given,
                         CK_OBJECT_HANDLE key, struct bytes input, struct output output)
{
    enum function function = use == FUNCTION_WRAP     ? FUNCTION_ENCRYPT
                             : use == FUNCTION_UNWRAP ? FUNCTION_DECRYPT
                                                      : use;
    struct operation operation = { .function = function };
    struct step step = { .type = STEP_WHOLE, .input = input, .output = output };
    CK_RV rv = set_up(session, &operation, use, given, key);
    if (rv == CKR_OK)
        rv = run_last_step(session, &operation, &step);
    operation_reset(&operation);
    return rv == function_rules[function].wrong_length ? function_rules[use].wrong_length : rv;
}

CK_RV operation_derive(struct session *session, const CK_MECHANISM *given, CK_OBJECT_HANDLE key, size_t size,
                       struct buffer *secret)
{
    const struct mechanism *mechanism = NULL;
    const struct key *base = NULL;
    struct grant grant = { 0 };
    CK_RV rv = mechanism_find(given->mechanism, CKF_DERIVE, &mechanism);
    if (rv == CKR_OK)
        rv = object_grant(session, key, FUNCTION_DERIVE, mechanism, &grant);
    if (rv == CKR_OK && grant.needs_pin)
        rv = fail(CKR_USER_NOT_LOGGED_IN, "a key that needs the PIN for each use cannot derive");
    if (rv == CKR_OK)
        rv = pin_key(session->slot, &grant, &base);
    if (rv != CKR_OK)
        return rv;
    rv = usage_log(session->slot, base, mechanism, &(struct usage_state){ .use = CKF_DERIVE },
                   (struct bytes){ 0 });
    if (rv == CKR_OK && base) {
        rv = mechanism->scheme->derive(mechanism, given, base->material, size, secret);
        usage_count(base, CKF_DERIVE, rv == CKR_OK, rv != CKR_OK);
    }
    unpin_key(session->slot, &grant);
    return rv;
}
