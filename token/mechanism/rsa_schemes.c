/* Each scheme is a padding. The steps around it, and the raw operations, are the same for all. */
#include "token/mechanism/rsa.h"

#include "common/secret.h"
#include "crypto/rsa/pkcs1.h"
#include "crypto/rsa/pss_key.h"
#include "queue/queue.h"
#include "token/limits.h"
#include "token/operation/operation.h"

#include <string.h>

struct rsa_padding {
    /* Fills the block from the call's input, for a signature or for encryption. */
    CK_RV (*pad)(const struct scheme_call *call, uint8_t *block);
    /* Compares the block with the call's input. */
    CK_RV (*verify)(const struct scheme_call *call, const uint8_t *block);
    /* Writes out what the block holds. */
    CK_RV (*unpad)(const struct scheme_call *call, const uint8_t *block);
};

static const struct rsa_key *key_of(const void *material)
{
    return ((const struct rsa_material *)material)->key;
}

static size_t block_size(const struct scheme_call *call)
{
    return rsa_key_size(key_of(call->material));
}

/* The block may be secret, so every byte is read: the borrow of block - modulus is the answer. */
static bool is_below_modulus(const struct scheme_call *call, const uint8_t *block)
{
    const uint8_t *modulus = rsa_key_modulus(key_of(call->material));
    unsigned borrow = 0;
    for (size_t i = block_size(call); i-- > 0;)
        borrow = ((unsigned)block[i] - modulus[i] - borrow) >> 8 & 1;
    return borrow;
}

/* Takes a signature or a ciphertext that the application gave. Neither is secret. */
static CK_RV take_block(const struct scheme_call *call, struct bytes given, uint8_t *block)
{
    bool decrypts = call->operation->function == FUNCTION_DECRYPT;
    const char *what = decrypts ? "ciphertext" : "signature";
    if (given.size != block_size(call))
        return fail(decrypts ? CKR_ENCRYPTED_DATA_LEN_RANGE : CKR_SIGNATURE_LEN_RANGE,
                    "the %s has %zu bytes, and the modulus %zu", what, given.size, block_size(call));
    if (memcmp(given.data, rsa_key_modulus(key_of(call->material)), given.size) >= 0)
        return fail(decrypts ? CKR_ENCRYPTED_DATA_INVALID : CKR_SIGNATURE_INVALID,
                    "the %s is not below the modulus", what);
    memcpy(block, given.data, given.size);
    return CKR_OK;
}

bool rsa_is_public(enum function function)
{
    return function == FUNCTION_VERIFY || function == FUNCTION_VERIFY_RECOVER || function == FUNCTION_ENCRYPT;
}

CK_RV rsa_fill_block(const struct scheme_call *call, uint8_t *block)
{
    enum function function = call->operation->function;
    if (function == FUNCTION_VERIFY)
        return take_block(call, call->signature, block);
    if (function_rules[function].output_varies)
        return take_block(call, call->input, block);
    if (function == FUNCTION_ENCRYPT && rsa_key_bits(key_of(call->material)) < RSA_MIN_BITS)
        return fail(CKR_KEY_SIZE_RANGE, "a key of fewer than %d bits only verifies", RSA_MIN_BITS);
    return call->operation->mechanism->scheme->padding->pad(call, block);
}

CK_RV rsa_finish_block(const struct scheme_call *call, const uint8_t *block)
{
    const struct rsa_padding *padding = call->operation->mechanism->scheme->padding;
    enum function function = call->operation->function;
    if (function == FUNCTION_VERIFY)
        return padding->verify(call, block);
    if (function_rules[function].output_varies)
        return padding->unpad(call, block);
    return output_put(call->output, block, block_size(call));
}

struct queue_key *rsa_queued(const struct rsa_material *rsa, enum function function)
{
    return rsa_is_public(function) ? rsa->queued_public : rsa->queued_private;
}

static CK_RV finish(const struct scheme_call *call)
{
    const struct rsa_material *rsa = call->material;
    uint8_t block[RSA_MAX_BYTES];
    CK_RV rv = rsa_fill_block(call, block);
    struct queue_key *queued = rsa_queued(rsa, call->operation->function);
    if (rv == CKR_OK)
        rv = queued ? queue_run(queued, block, block) : rsa_key_public(rsa->key, block, block);
    if (rv == CKR_OK)
        rv = rsa_finish_block(call, block);
    secret_wipe(block, block_size(call));
    return rv;
}

/* For every padding but PSS. */
static CK_RV set_limits(struct operation *operation, const void *material, size_t overhead)
{
    if (((const struct rsa_material *)material)->pss_only)
        return fail(CKR_MECHANISM_INVALID, "an RSA-PSS key does not take %s", operation->mechanism->name);
    size_t size = rsa_key_size(key_of(material));
    bool unpads = function_rules[operation->function].output_varies;
    operation->max_input = unpads ? size : size - overhead;
    operation->max_output = unpads ? size - overhead : size;
    return CKR_OK;
}

static CK_RV find_hashes(CK_MECHANISM_TYPE hash_type, CK_RSA_PKCS_MGF_TYPE mgf_type,
                         const struct digest_algorithm **hash, const struct digest_algorithm **mgf_hash)
{
    if (!(*hash = digest_by_mechanism(hash_type)))
        return fail(CKR_MECHANISM_PARAM_INVALID, "hashAlg %#lx is not SHA-1, SHA-2 or SHA-3", hash_type);
    if (!(*mgf_hash = digest_by_mgf(mgf_type)))
        return fail(CKR_MECHANISM_PARAM_INVALID, "mgf %#lx is not MGF1 with SHA-1, SHA-2 or SHA-3", mgf_type);
    return CKR_OK;
}

/* PKCS#1 v1.5 */

static CK_RV begin_pkcs1(struct operation *operation, const CK_MECHANISM *given, const void *material)
{
    CK_RV rv = mechanism_read_parameter(operation->mechanism, given, NULL, 0);
    return rv == CKR_OK ? set_limits(operation, material, PKCS1_OVERHEAD) : rv;
}

static CK_RV pad_pkcs1(const struct scheme_call *call, uint8_t *block)
{
    if (call->operation->function == FUNCTION_ENCRYPT)
        return pkcs1_encryption_pad(call->input.data, call->input.size, block, block_size(call));
    return pkcs1_signature_pad(call->operation->mechanism->hash, call->input.data, call->input.size, block,
                               block_size(call));
}

static CK_RV verify_pkcs1(const struct scheme_call *call, const uint8_t *block)
{
    return pkcs1_signature_verify(call->operation->mechanism->hash, call->input.data, call->input.size, block,
                                  block_size(call));
}

static CK_RV unpad_pkcs1(const struct scheme_call *call, const uint8_t *block)
{
    if (call->operation->function == FUNCTION_VERIFY_RECOVER) {
        struct bytes data = { 0 };
        CK_RV rv = pkcs1_signature_recover(block, block_size(call), &data.data, &data.size);
        return rv == CKR_OK ? output_put(call->output, data.data, data.size) : rv;
    }
    uint8_t message[RSA_MAX_BYTES];
    size_t size = pkcs1_encryption_unpad(key_of(call->material), call->input.data, block, message);
    CK_RV rv = output_put(call->output, message, size);
    secret_wipe(message, sizeof message);
    return rv;
}

static const struct rsa_padding pkcs1_padding = { .pad = pad_pkcs1,
                                                  .verify = verify_pkcs1,
                                                  .unpad = unpad_pkcs1 };

const struct scheme rsa_pkcs1_scheme = {
    .family = &rsa_family, .begin = begin_pkcs1, .finish = finish, .padding = &pkcs1_padding
};

/* PSS */

PARAMETER_LAYOUT(pss_layout, CK_RSA_PKCS_PSS_PARAMS,
                 PARAMETER_MEMBER(NUMBER, CK_RSA_PKCS_PSS_PARAMS, hashAlg),
                 PARAMETER_MEMBER(NUMBER, CK_RSA_PKCS_PSS_PARAMS, mgf),
                 PARAMETER_MEMBER(NUMBER, CK_RSA_PKCS_PSS_PARAMS, sLen));

static CK_RV begin_pss(struct operation *operation, const CK_MECHANISM *given, const void *material)
{
    const struct mechanism *mechanism = operation->mechanism;
    struct pss_params *pss = &operation->parameters.pss;
    CK_RSA_PKCS_PSS_PARAMS asked;
    CK_RV rv = mechanism_read_parameter(mechanism, given, &asked, sizeof asked);
    if (rv == CKR_OK)
        rv = find_hashes(asked.hashAlg, asked.mgf, &pss->hash, &pss->mgf_hash);
    if (rv != CKR_OK)
        return rv;
    pss->salt_size = asked.sLen;
    if (mechanism->hash && mechanism->hash != pss->hash)
        return fail(CKR_MECHANISM_PARAM_INVALID, "hashAlg is %s, which is not the hash of %s",
                    pss->hash->name, mechanism->name);
    if (!pss_fits(pss, rsa_key_bits(key_of(material))))
        return fail(CKR_MECHANISM_PARAM_INVALID, "%s and a salt of %lu bytes do not fit the key",
                    pss->hash->name, asked.sLen);
    operation->max_input = pss->hash->size;
    operation->max_output = rsa_key_size(key_of(material));
    return pss_key_check(&((const struct rsa_material *)material)->pss_limits, pss);
}

static CK_RV pad_pss(const struct scheme_call *call, uint8_t *block)
{
    return pss_pad(&call->operation->parameters.pss, call->input.data, call->input.size, block,
                   rsa_key_bits(key_of(call->material)));
}

static CK_RV verify_pss(const struct scheme_call *call, const uint8_t *block)
{
    return pss_verify(&call->operation->parameters.pss, call->input.data, call->input.size, block,
                      rsa_key_bits(key_of(call->material)));
}

static const struct rsa_padding pss_padding = { .pad = pad_pss, .verify = verify_pss };

const struct scheme rsa_pss_scheme = { .family = &rsa_family,
                                       .parameter = &pss_layout,
                                       .begin = begin_pss,
                                       .finish = finish,
                                       .padding = &pss_padding };

/* OAEP */

static bool has_label(const void *parameter)
{
    return ((const CK_RSA_PKCS_OAEP_PARAMS *)parameter)->source == CKZ_DATA_SPECIFIED;
}

PARAMETER_SHARED_LAYOUT(rsa_oaep_layout, CK_RSA_PKCS_OAEP_PARAMS,
                        PARAMETER_MEMBER(NUMBER, CK_RSA_PKCS_OAEP_PARAMS, hashAlg),
                        PARAMETER_MEMBER(NUMBER, CK_RSA_PKCS_OAEP_PARAMS, mgf),
                        PARAMETER_MEMBER(NUMBER, CK_RSA_PKCS_OAEP_PARAMS, source),
                        PARAMETER_POINTER(CK_RSA_PKCS_OAEP_PARAMS, pSourceData, ulSourceDataLen, has_label));

static CK_RV check_label(const CK_RSA_PKCS_OAEP_PARAMS *asked)
{
    /* Many applications leave the source zero when they have no label. */
    if (asked->source != CKZ_DATA_SPECIFIED && (asked->source != 0 || asked->ulSourceDataLen > 0))
        return fail(CKR_MECHANISM_PARAM_INVALID, "the source of an OAEP label must be CKZ_DATA_SPECIFIED");
    if (asked->ulSourceDataLen > LIMIT_ATTRIBUTE_SIZE || (asked->ulSourceDataLen > 0 && !asked->pSourceData))
        return fail(CKR_MECHANISM_PARAM_INVALID, "the OAEP label is missing, or has more than %d bytes",
                    LIMIT_ATTRIBUTE_SIZE);
    return CKR_OK;
}

static CK_RV begin_oaep(struct operation *operation, const CK_MECHANISM *given, const void *material)
{
    struct oaep_params *oaep = &operation->parameters.oaep;
    const struct digest_algorithm *hash = NULL;
    const struct digest_algorithm *mgf_hash = NULL;
    CK_RSA_PKCS_OAEP_PARAMS asked;
    CK_RV rv = mechanism_read_parameter(operation->mechanism, given, &asked, sizeof asked);
    if (rv == CKR_OK)
        rv = find_hashes(asked.hashAlg, asked.mgf, &hash, &mgf_hash);
    if (rv == CKR_OK)
        rv = check_label(&asked);
    if (rv == CKR_OK)
        rv = oaep_params_init(oaep, hash, mgf_hash, asked.pSourceData, asked.ulSourceDataLen);
    if (rv != CKR_OK)
        return rv;
    if (oaep_overhead(oaep) > rsa_key_size(key_of(material)))
        return fail(CKR_KEY_SIZE_RANGE, "the key is too small for OAEP with %s", hash->name);
    return set_limits(operation, material, oaep_overhead(oaep));
}

static CK_RV pad_oaep(const struct scheme_call *call, uint8_t *block)
{
    return oaep_pad(&call->operation->parameters.oaep, call->input.data, call->input.size, block,
                    block_size(call));
}

static CK_RV unpad_oaep(const struct scheme_call *call, const uint8_t *block)
{
    uint8_t message[RSA_MAX_BYTES];
    size_t size = 0;
    CK_RV rv = oaep_unpad(&call->operation->parameters.oaep, block, block_size(call), message, &size);
    if (rv == CKR_OK)
        rv = output_put(call->output, message, size);
    secret_wipe(message, sizeof message);
    return rv;
}

static const struct rsa_padding oaep_padding = { .pad = pad_oaep, .unpad = unpad_oaep };

const struct scheme rsa_oaep_scheme = { .family = &rsa_family,
                                        .parameter = &rsa_oaep_layout,
                                        .begin = begin_oaep,
                                        .finish = finish,
                                        .padding = &oaep_padding };

/* Raw RSA: the input is a number, and gets zeros in front. */

static CK_RV begin_raw(struct operation *operation, const CK_MECHANISM *given, const void *material)
{
    CK_RV rv = mechanism_read_parameter(operation->mechanism, given, NULL, 0);
    return rv == CKR_OK ? set_limits(operation, material, 0) : rv;
}

static void widen(const struct scheme_call *call, uint8_t *block)
{
    size_t zeros = block_size(call) - call->input.size;
    memset(block, 0, zeros);
    memcpy(block + zeros, call->input.data, call->input.size);
}

static CK_RV pad_raw(const struct scheme_call *call, uint8_t *block)
{
    widen(call, block);
    return is_below_modulus(call, block) ? CKR_OK
                                         : fail(CKR_DATA_INVALID, "the input is not below the modulus");
}

static CK_RV verify_raw(const struct scheme_call *call, const uint8_t *block)
{
    uint8_t expected[RSA_MAX_BYTES];
    widen(call, expected);
    if (memcmp(expected, block, block_size(call)) != 0)
        return fail(CKR_SIGNATURE_INVALID, "the signature is not of this data");
    return CKR_OK;
}

static CK_RV unpad_raw(const struct scheme_call *call, const uint8_t *block)
{
    return output_put(call->output, block, block_size(call));
}

static const struct rsa_padding raw_padding = { .pad = pad_raw, .verify = verify_raw, .unpad = unpad_raw };

const struct scheme rsa_raw_scheme = {
    .family = &rsa_family, .begin = begin_raw, .finish = finish, .padding = &raw_padding
};
