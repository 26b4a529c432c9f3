/* AES-CMAC. The state is as good as the key. */
#include "token/mechanism/secret/keys.h"

#include "common/secret.h"
#include "crypto/cmac.h"
#include "token/operation/operation.h"

PARAMETER_SINGLE(size_layout, NUMBER, CK_ULONG);

struct cmac_state {
    EVP_MAC_CTX *cmac;
};

static CK_RV begin(struct operation *operation, const CK_MECHANISM *given, const void *material)
{
    const struct secret_material *key = material;
    CK_RV rv = secret_read_mac_size(operation, given, AES_BLOCK_BYTES);
    if (rv != CKR_OK || (rv = operation_new_state(operation, sizeof(struct cmac_state))) != CKR_OK)
        return rv;
    return cmac_new(key->value, key->size, &((struct cmac_state *)operation->state)->cmac);
}

static CK_RV copy(void *state, const void *original)
{
    return cmac_copy(((const struct cmac_state *)original)->cmac, &((struct cmac_state *)state)->cmac);
}

static void release(void *state)
{
    cmac_free(((struct cmac_state *)state)->cmac);
}

static CK_RV update(const struct scheme_call *call)
{
    const struct cmac_state *state = call->operation->state;
    return cmac_update(state->cmac, call->input.data, call->input.size);
}

static CK_RV finish(const struct scheme_call *call)
{
    const struct cmac_state *state = call->operation->state;
    uint8_t mac[AES_BLOCK_BYTES];
    CK_RV rv = CKR_OK;
    if (call->operation->function == FUNCTION_SIGN &&
        ((rv = output_reserve(call->output, call->operation->max_output)) != CKR_OK || !call->output.items))
        return rv;
    if ((rv = update(call)) == CKR_OK && (rv = cmac_final(state->cmac, mac)) == CKR_OK)
        rv = secret_finish_mac(call, mac);
    secret_wipe(mac, sizeof mac);
    return rv;
}

#define STEPS .begin = begin, .update = update, .finish = finish, .release = release, .copy = copy

const struct scheme aes_cmac_scheme = { .family = &aes_family, STEPS };
const struct scheme aes_cmac_general_scheme = { .family = &aes_family, .parameter = &size_layout, STEPS };
