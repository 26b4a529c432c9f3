/* AES key wrap. These mechanisms do not encrypt or decrypt data, so C_Decrypt cannot open what they wrap. */
#include "token/mechanism/secret/keys.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/key_wrap.h"
#include "token/operation/operation.h"

enum { UNIT = KEY_WRAP_UNIT };

PARAMETER_SINGLE(iv_layout, BYTES, uint8_t[UNIT]);
PARAMETER_SINGLE(padded_iv_layout, BYTES, uint8_t[KEY_WRAP_PADDED_IV_SIZE]);

struct wrap {
    uint8_t iv[UNIT];
    size_t iv_size; /* 0 for the usual one */
};

static bool pads(const struct operation *operation)
{
    return operation->mechanism->scheme->wrap_unit == 0;
}

static CK_RV begin(struct operation *operation, const CK_MECHANISM *given, const void *material)
{
    (void)material;
    operation->max_input = SIZE_MAX; /* the callers set the limit, and bring room for any output */
    CK_RV rv = operation_new_state(operation, sizeof(struct wrap));
    if (rv != CKR_OK || given->ulParameterLen == 0)
        return rv;
    struct wrap *wrap = operation->state;
    wrap->iv_size = operation->mechanism->scheme->parameter->size;
    return mechanism_read_parameter(operation->mechanism, given, wrap->iv, wrap->iv_size);
}

static CK_RV finish(const struct scheme_call *call)
{
    const struct operation *operation = call->operation;
    const struct wrap *wrap = operation->state;
    struct bytes iv = { wrap->iv_size ? wrap->iv : NULL, wrap->iv_size };
    struct aes_setup setup = secret_aes_setup(operation, call->material, AES_MODE_ECB, iv);
    size_t size = call->input.size;
    size_t units = (size + UNIT - 1) / UNIT;
    size_t least_units = (pads(operation) ? 1U : 2U) + !setup.encrypts;
    if (units < least_units || (size % UNIT != 0 && !(setup.encrypts && pads(operation))))
        return fail(function_rules[operation->function].wrong_length, "%s cannot take %zu bytes",
                    operation->mechanism->name, size);

    size_t room = (units + 1) * UNIT;
    uint8_t *out = secret_alloc(room);
    CK_RV rv = out ? key_wrap_run(&setup, pads(operation), call->input.data, size, out, &size)
                   : fail(CKR_HOST_MEMORY, "no memory for a wrapped key");
    if (rv == CKR_OK)
        rv = output_put(call->output, out, size);
    secret_free(out);
    return rv;
}

const struct scheme aes_wrap_scheme = {
    .family = &aes_family, .parameter = &iv_layout, .begin = begin, .finish = finish, .wrap_unit = UNIT
};
const struct scheme aes_wrap_pad_scheme = {
    .family = &aes_family, .parameter = &padded_iv_layout, .begin = begin, .finish = finish
};
