/* AES key wrap, of keys and of data. It needs its whole input, so parts are held until the last step. */
#include "token/mechanism/secret/keys.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/key_wrap.h"
#include "token/limits.h"
#include "token/operation/operation.h"

enum { UNIT = KEY_WRAP_UNIT };

PARAMETER_SINGLE(iv_layout, BYTES, uint8_t[UNIT]);
PARAMETER_SINGLE(padded_iv_layout, BYTES, uint8_t[KEY_WRAP_PADDED_IV_SIZE]);

struct wrap {
    uint8_t iv[UNIT];
    size_t iv_size; /* 0 for the usual one */
    struct buffer held;
};

bool aes_is_key_wrap(const struct mechanism *mechanism)
{
    return mechanism->scheme == &aes_wrap_scheme || mechanism->scheme == &aes_wrap_pad_scheme;
}

static CK_RV begin(struct operation *operation, const CK_MECHANISM *given, const void *material)
{
    (void)material;
    CK_RV rv = operation_new_state(operation, sizeof(struct wrap));
    if (rv != CKR_OK || given->ulParameterLen == 0)
        return rv;
    struct wrap *wrap = operation->state;
    wrap->iv_size = operation->mechanism->scheme->parameter->size;
    return mechanism_read_parameter(operation->mechanism, given, wrap->iv, wrap->iv_size);
}

static void release(void *state)
{
    buffer_clear(&((struct wrap *)state)->held);
}

static CK_RV check_limit(const struct scheme_call *call)
{
    const struct operation *operation = call->operation;
    size_t limit = LIMIT_KEY_WRAP_DATA + (operation->function == FUNCTION_DECRYPT ? UNIT : 0);
    if (call->input.size > limit - ((const struct wrap *)operation->state)->held.size)
        return fail(function_rules[operation->function].wrong_length, "%s takes at most %zu bytes here",
                    operation->mechanism->name, limit);
    return CKR_OK;
}

static CK_RV update(const struct scheme_call *call)
{
    struct wrap *wrap = call->operation->state;
    CK_RV rv = check_limit(call);
    if (rv != CKR_OK || (rv = output_reserve(call->output, 0)) != CKR_OK || !call->output.items)
        return rv;
    buffer_put(&wrap->held, call->input.data, call->input.size);
    return wrap->held.failed ? fail(CKR_HOST_MEMORY, "no memory for the parts of the input") : CKR_OK;
}

static CK_RV finish(const struct scheme_call *call)
{
    const struct operation *operation = call->operation;
    const struct wrap *wrap = operation->state;
    CK_RV rv = check_limit(call);
    if (rv != CKR_OK)
        return rv;
    bool pads = operation->mechanism->scheme == &aes_wrap_pad_scheme;
    struct bytes iv = { wrap->iv_size ? wrap->iv : NULL, wrap->iv_size };
    struct aes_setup setup = secret_aes_setup(operation, call->material, AES_MODE_ECB, iv);
    struct bytes in = wrap->held.size > 0 ? (struct bytes){ wrap->held.data, wrap->held.size } : call->input;
    size_t units = (in.size + UNIT - 1) / UNIT;
    size_t least_units = (pads ? 1U : 2U) + !setup.encrypts;
    if (units < least_units || (in.size % UNIT != 0 && !(setup.encrypts && pads)))
        return fail(function_rules[operation->function].wrong_length, "%s cannot take %zu bytes",
                    operation->mechanism->name, in.size);
    if (!call->output.items)
        return output_reserve(call->output, (setup.encrypts ? units + 1 : units - 1) * UNIT);

    size_t size = 0;
    uint8_t *out = secret_alloc((units + 1) * UNIT);
    rv = out ? key_wrap_run(&setup, pads, in.data, in.size, out, &size)
             : fail(CKR_HOST_MEMORY, "no memory for a wrapped key");
    if (rv == CKR_OK)
        rv = output_put(call->output, out, size);
    secret_free(out);
    return rv;
}

#define STEPS .begin = begin, .update = update, .finish = finish, .release = release

const struct scheme aes_wrap_scheme = {
    .family = &aes_family, .parameter = &iv_layout, .wrap_unit = UNIT, STEPS
};
const struct scheme aes_wrap_pad_scheme = { .family = &aes_family, .parameter = &padded_iv_layout, STEPS };
