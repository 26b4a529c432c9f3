/* AES-GCM. Encryption gives output as it goes. Decryption holds everything until the tag has been checked. */
#include "token/mechanism/secret/keys.h"

#include "common/log.h"
#include "token/limits.h"
#include "token/operation/operation.h"

#include <string.h>

/* NIST SP 800-38D, 5.2.1.1. */
#define MAX_PLAINTEXT ((UINT64_C(1) << 36) - 32)

struct gcm {
    struct aes aes;
    size_t tag_size;
    uint64_t size;      /* of the input so far */
    struct buffer held; /* the same, when decrypting */
};

/* Clients leave ulIvBits unset, and PKCS#11 says not to use it. */
PARAMETER_LAYOUT(layout, CK_GCM_PARAMS, PARAMETER_POINTER(CK_GCM_PARAMS, pIv, ulIvLen, NULL),
                 PARAMETER_POINTER(CK_GCM_PARAMS, pAAD, ulAADLen, NULL),
                 PARAMETER_MEMBER(NUMBER, CK_GCM_PARAMS, ulTagBits));

static CK_RV check_parameters(const CK_GCM_PARAMS *asked)
{
    CK_ULONG bits = asked->ulTagBits;
    if (!asked->pIv || asked->ulIvLen == 0 || asked->ulIvLen > AES_GCM_MAX_IV_SIZE)
        return fail(CKR_MECHANISM_PARAM_INVALID, "GCM needs an IV of 1 to %d bytes", AES_GCM_MAX_IV_SIZE);
    if (asked->ulAADLen > GPUHSM_MAX_MESSAGE_SIZE || (asked->ulAADLen > 0 && !asked->pAAD))
        return fail(CKR_MECHANISM_PARAM_INVALID, "the associated data is missing, or has more than %d bytes",
                    GPUHSM_MAX_MESSAGE_SIZE);
    if (bits != 32 && bits != 64 && (bits < 96 || bits > 128 || bits % 8 != 0)) /* SP 800-38D, 5.2.1.2 */
        return fail(CKR_MECHANISM_PARAM_INVALID, "GCM has no tag of %lu bits", bits);
    return CKR_OK;
}

static CK_RV begin(struct operation *operation, const CK_MECHANISM *given, const void *material)
{
    CK_GCM_PARAMS asked;
    CK_RV rv = mechanism_read_parameter(operation->mechanism, given, &asked, sizeof asked);
    if (rv == CKR_OK)
        rv = check_parameters(&asked);
    if (rv != CKR_OK || (rv = operation_new_state(operation, sizeof(struct gcm))) != CKR_OK)
        return rv;
    struct gcm *gcm = operation->state;
    struct aes_setup setup =
        secret_aes_setup(operation, material, AES_MODE_GCM, (struct bytes){ asked.pIv, asked.ulIvLen });
    gcm->tag_size = asked.ulTagBits / 8;
    rv = aes_begin(&gcm->aes, &setup);
    return rv == CKR_OK ? aes_gcm_associate(&gcm->aes, asked.pAAD, asked.ulAADLen) : rv;
}

static void release(void *state)
{
    struct gcm *gcm = state;
    aes_end(&gcm->aes);
    buffer_clear(&gcm->held);
}

static bool encrypts(const struct scheme_call *call)
{
    return call->operation->function == FUNCTION_ENCRYPT;
}

/* Takes the input if there is a buffer for this much output. */
static CK_RV take(const struct scheme_call *call, size_t output_size)
{
    struct gcm *gcm = call->operation->state;
    uint64_t limit = encrypts(call) ? MAX_PLAINTEXT : GPUHSM_MAX_MESSAGE_SIZE + gcm->tag_size;
    if (call->input.size > limit - gcm->size)
        return fail(function_rules[call->operation->function].wrong_length,
                    "GCM takes at most %ju bytes here", (uintmax_t)limit);
    CK_RV rv = output_reserve(call->output, output_size);
    if (rv != CKR_OK || !call->output.items)
        return rv;
    gcm->size += call->input.size;
    if (encrypts(call))
        return aes_run(&gcm->aes, call->input.data, call->input.size, call->output.items);
    buffer_put(&gcm->held, call->input.data, call->input.size);
    return gcm->held.failed ? fail(CKR_HOST_MEMORY, "no memory to hold the ciphertext") : CKR_OK;
}

static CK_RV update(const struct scheme_call *call)
{
    return take(call, encrypts(call) ? call->input.size : 0);
}

static CK_RV finish_encrypting(const struct scheme_call *call, const struct gcm *gcm)
{
    CK_RV rv = take(call, call->input.size + gcm->tag_size);
    if (rv != CKR_OK || !call->output.items)
        return rv;
    return aes_gcm_make_tag(&gcm->aes, (uint8_t *)call->output.items + call->input.size, gcm->tag_size);
}

static CK_RV finish_decrypting(const struct scheme_call *call, const struct gcm *gcm)
{
    size_t size = gcm->held.size + call->input.size;
    if (size < gcm->tag_size)
        return fail(CKR_ENCRYPTED_DATA_LEN_RANGE, "the ciphertext is shorter than its tag");
    size -= gcm->tag_size;
    CK_RV rv = take(call, size);
    if (rv != CKR_OK || !call->output.items)
        return rv;
    if ((rv = aes_run(&gcm->aes, gcm->held.data, size, gcm->held.data)) == CKR_OK)
        rv = aes_gcm_check_tag(&gcm->aes, gcm->held.data + size, gcm->tag_size);
    if (rv == CKR_OK)
        memcpy(call->output.items, gcm->held.data, size);
    return rv == CKR_ENCRYPTED_DATA_INVALID ? fail(rv, "the tag is wrong") : rv;
}

static CK_RV finish(const struct scheme_call *call)
{
    const struct gcm *gcm = call->operation->state;
    return encrypts(call) ? finish_encrypting(call, gcm) : finish_decrypting(call, gcm);
}

const struct scheme aes_gcm_scheme = { .family = &aes_family,
                                       .parameter = &layout,
                                       .begin = begin,
                                       .update = update,
                                       .finish = finish,
                                       .release = release };
