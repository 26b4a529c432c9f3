#include "token/mechanism/lattice/keys.h"

#include "common/log.h"
#include "crypto/lattice/ml_kem.h"
#include "token/operation/operation.h"

static CK_RV begin(struct operation *operation, const CK_MECHANISM *given, const void *material)
{
    size_t size = ((const struct lattice_key *)material)->set->output_size;
    bool encapsulates = operation->function == FUNCTION_ENCAPSULATE;
    operation->max_input = encapsulates ? 0 : size;
    operation->max_output = ML_KEM_SECRET_SIZE + (encapsulates ? size : 0);
    return mechanism_read_parameter(operation->mechanism, given, NULL, 0);
}

/* The output is the secret, and then the ciphertext if one is made. */
static CK_RV finish(const struct scheme_call *call)
{
    const struct operation *operation = call->operation;
    uint8_t *secret = call->output.items;
    *call->output.length = operation->max_output;
    if (operation->function == FUNCTION_ENCAPSULATE)
        return ml_kem_encapsulate(call->material, secret + ML_KEM_SECRET_SIZE, secret);
    if (call->input.size != operation->max_input)
        return fail(CKR_WRAPPED_KEY_LEN_RANGE, "the ciphertext has %zu bytes, not %zu", call->input.size,
                    operation->max_input);
    return ml_kem_decapsulate(call->material, call->input.data, secret);
}

const struct scheme ml_kem_scheme = { .family = &ml_kem_family, .begin = begin, .finish = finish };
