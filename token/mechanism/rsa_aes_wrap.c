/* RSA-AES key wrap: a temporary AES key under OAEP, and then the key under that by RFC 5649. */
#include "token/mechanism/rsa.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/key_wrap.h"
#include "crypto/random.h"

enum { UNIT = KEY_WRAP_UNIT, LONGEST_AES_KEY = 32 };

PARAMETER_LAYOUT(layout, struct cryptoki_rsa_aes_params,
                 PARAMETER_MEMBER(NUMBER, struct cryptoki_rsa_aes_params, ulAESKeyBits),
                 PARAMETER_FIELDS(STRUCTURE, struct cryptoki_rsa_aes_params, pOAEPParams,
                                  .inner = &rsa_oaep_layout));

struct rsa_aes {
    struct operation oaep; /* holds nothing to release */
    size_t key_size;
};

static CK_RV begin(struct operation *operation, const CK_MECHANISM *given, const void *material)
{
    struct cryptoki_rsa_aes_params asked;
    CK_RV rv = mechanism_read_parameter(operation->mechanism, given, &asked, sizeof asked);
    if (rv == CKR_OK && (asked.ulAESKeyBits % 8 != 0 || !aes_is_key_size(asked.ulAESKeyBits / 8)))
        rv = fail(CKR_MECHANISM_PARAM_INVALID, "AES has no key of %lu bits", asked.ulAESKeyBits);
    if (rv != CKR_OK || (rv = operation_new_state(operation, sizeof(struct rsa_aes))) != CKR_OK)
        return rv;
    struct rsa_aes *state = operation->state;
    CK_MECHANISM oaep = { CKM_RSA_PKCS_OAEP, asked.pOAEPParams, sizeof *asked.pOAEPParams };
    state->key_size = asked.ulAESKeyBits / 8;
    state->oaep.function = operation->function;
    operation->max_input = SIZE_MAX; /* the callers set the limit, and bring room for any output */
    if ((rv = mechanism_find(oaep.mechanism, 0, &state->oaep.mechanism)) == CKR_OK)
        rv = rsa_oaep_scheme.begin(&state->oaep, &oaep, material);
    if (rv == CKR_OK && state->key_size > state->oaep.max_input)
        rv = fail(CKR_KEY_SIZE_RANGE, "the key is too small for this hash and this size of AES key");
    return rv;
}

static CK_RV run_oaep(const struct scheme_call *call, struct bytes input, struct output output)
{
    const struct rsa_aes *state = call->operation->state;
    return rsa_oaep_scheme.finish(&(struct scheme_call){
        .operation = &state->oaep, .material = call->material, .input = input, .output = output });
}

static CK_RV wrap(const struct scheme_call *call, uint8_t *key)
{
    const struct rsa_aes *state = call->operation->state;
    struct aes_setup setup = {
        .mode = AES_MODE_ECB, .encrypts = true, .key = key, .key_size = state->key_size
    };
    uint8_t *out = call->output.items;
    CK_ULONG head = state->oaep.max_output;
    size_t tail = (call->input.size + 2 * UNIT - 1) / UNIT * UNIT;
    CK_RV rv = output_reserve(call->output, head + tail);
    if (rv == CKR_OK)
        rv = random_bytes(key, setup.key_size);
    if (rv == CKR_OK)
        rv = run_oaep(call, (struct bytes){ key, setup.key_size }, (struct output){ out, &head });
    return rv == CKR_OK ? key_wrap_run(&setup, true, call->input.data, call->input.size, out + head, &tail)
                        : rv;
}

/* The temporary key may have any of AES's sizes: the receiver of a wrapping is often not told which. */
static CK_RV unwrap(const struct scheme_call *call, uint8_t *key)
{
    const struct rsa_aes *state = call->operation->state;
    size_t head = state->oaep.max_input, tail = call->input.size - head;
    if (call->input.size < head + 2 * UNIT || tail % UNIT != 0)
        return fail(CKR_ENCRYPTED_DATA_LEN_RANGE, "no wrapping under this key has %zu bytes",
                    call->input.size);
    CK_ULONG size = LONGEST_AES_KEY;
    CK_RV rv = run_oaep(call, (struct bytes){ call->input.data, head }, (struct output){ key, &size });
    if (rv == CKR_BUFFER_TOO_SMALL || (rv == CKR_OK && !aes_is_key_size(size)))
        return fail(CKR_ENCRYPTED_DATA_INVALID, "the wrapping does not begin with an AES key");
    struct aes_setup setup = { .mode = AES_MODE_ECB, .key = key, .key_size = size };
    if (rv == CKR_OK && (rv = output_reserve(call->output, tail)) == CKR_OK)
        rv = key_wrap_run(&setup, true, call->input.data + head, tail, call->output.items, &tail);
    *call->output.length = tail;
    return rv;
}

static CK_RV finish(const struct scheme_call *call)
{
    uint8_t key[LONGEST_AES_KEY];
    CK_RV rv = (call->operation->function == FUNCTION_ENCRYPT ? wrap : unwrap)(call, key);
    secret_wipe(key, sizeof key);
    return rv;
}

const struct scheme rsa_aes_wrap_scheme = {
    .family = &rsa_family, .parameter = &layout, .begin = begin, .finish = finish
};
