/* CKM_ML_DSA is a hashing mechanism whose hash is mu, so a message may have any length and is read once. */
#include "token/mechanism/lattice/keys.h"

#include "common/log.h"
#include "crypto/lattice/ml_dsa.h"
#include "token/operation/operation.h"

#include <string.h>

PARAMETER_LAYOUT(context_layout, struct cryptoki_sign_context,
                 PARAMETER_MEMBER(NUMBER, struct cryptoki_sign_context, hedgeVariant),
                 PARAMETER_POINTER(struct cryptoki_sign_context, pContext, ulContextLen, NULL));

PARAMETER_LAYOUT(hash_context_layout, struct cryptoki_hash_sign_context,
                 PARAMETER_MEMBER(NUMBER, struct cryptoki_hash_sign_context, context.hedgeVariant),
                 PARAMETER_POINTER(struct cryptoki_hash_sign_context, context.pContext, context.ulContextLen,
                                   NULL),
                 PARAMETER_MEMBER(NUMBER, struct cryptoki_hash_sign_context, hash));

static CK_RV set_options(struct operation *operation, const struct cryptoki_sign_context *asked,
                         const struct digest_algorithm *prehash, const struct lattice_key *key)
{
    if (operation->function == FUNCTION_SIGN && asked->hedgeVariant > CKH_DETERMINISTIC_REQUIRED)
        return fail(CKR_MECHANISM_PARAM_INVALID, "there is no hedgeVariant %#lx", asked->hedgeVariant);
    if (asked->ulContextLen > ML_DSA_MAX_CONTEXT || (asked->ulContextLen > 0 && !asked->pContext))
        return fail(CKR_MECHANISM_PARAM_INVALID, "the context is missing, or has more than %d bytes",
                    ML_DSA_MAX_CONTEXT);
    CK_RV rv = operation_new_state(operation, sizeof(struct ml_dsa_options));
    if (rv != CKR_OK)
        return rv;
    struct ml_dsa_options *options = operation->state;
    options->prehash = prehash;
    options->deterministic = asked->hedgeVariant == CKH_DETERMINISTIC_REQUIRED;
    options->context_size = (uint8_t)asked->ulContextLen;
    if (asked->ulContextLen > 0)
        memcpy(options->context, asked->pContext, asked->ulContextLen);
    operation->max_output = key->set->output_size;
    return CKR_OK;
}

static CK_RV begin_message(struct operation *operation, const CK_MECHANISM *given,
                           const struct digest_algorithm *prehash, const struct lattice_key *key)
{
    struct cryptoki_sign_context asked = { .hedgeVariant = CKH_HEDGE_PREFERRED };
    CK_RV rv = mechanism_read_parameter(operation->mechanism, given, &asked,
                                        given->ulParameterLen ? sizeof asked : 0);
    return rv == CKR_OK ? set_options(operation, &asked, prehash, key) : rv;
}

static CK_RV begin_pure(struct operation *operation, const CK_MECHANISM *given, const void *material)
{
    CK_RV rv = begin_message(operation, given, NULL, material);
    if (rv == CKR_OK)
        ml_dsa_start_mu(&operation->digest, material, operation->state);
    return rv;
}

static CK_RV begin_hashing(struct operation *operation, const CK_MECHANISM *given, const void *material)
{
    return begin_message(operation, given, operation->mechanism->hash, material);
}

static CK_RV begin_prehashed(struct operation *operation, const CK_MECHANISM *given, const void *material)
{
    struct cryptoki_hash_sign_context asked;
    CK_RV rv = mechanism_read_parameter(operation->mechanism, given, &asked, sizeof asked);
    if (rv != CKR_OK)
        return rv;
    const struct digest_algorithm *hash = digest_by_mechanism(asked.hash);
    if (!hash || hash == &digest_sha1)
        return fail(CKR_MECHANISM_PARAM_INVALID, "hash %#lx is neither SHA-2 nor SHA-3", asked.hash);
    operation->max_input = hash->size;
    return set_options(operation, &asked.context, hash, material);
}

static CK_RV finish_with_mu(const struct scheme_call *call, const uint8_t *mu)
{
    const struct ml_dsa_options *options = call->operation->state;
    size_t size = call->operation->max_output;
    if (call->operation->function == FUNCTION_VERIFY) {
        CK_RV rv = mechanism_check_signature_size(call, size);
        return rv == CKR_OK ? ml_dsa_verify(call->material, mu, call->signature.data) : rv;
    }
    uint8_t signature[ML_DSA_MAX_SIGNATURE]; /* the caller sees none of it before it has been checked */
    CK_RV rv = ml_dsa_sign(call->material, mu, options->deterministic, signature);
    return rv == CKR_OK ? output_put(call->output, signature, size) : rv;
}

static CK_RV finish_pure(const struct scheme_call *call)
{
    return finish_with_mu(call, call->input.data);
}

static CK_RV finish_hashed(const struct scheme_call *call)
{
    const struct ml_dsa_options *options = call->operation->state;
    uint8_t mu[ML_DSA_MU_SIZE];
    struct digest digest;
    if (call->input.size != options->prehash->size)
        return fail(CKR_DATA_LEN_RANGE, "a digest of %s has %zu bytes, not %zu", options->prehash->name,
                    options->prehash->size, call->input.size);
    digest_init(&digest, &digest_shake256);
    ml_dsa_start_mu(&digest, call->material, options);
    digest_update(&digest, call->input.data, call->input.size);
    CK_RV rv = digest_final(&digest, mu);
    return rv == CKR_OK ? finish_with_mu(call, mu) : rv;
}

const struct scheme ml_dsa_scheme = {
    .family = &ml_dsa_family, .parameter = &context_layout, .begin = begin_pure, .finish = finish_pure
};
const struct scheme hash_ml_dsa_scheme = {
    .family = &ml_dsa_family, .parameter = &context_layout, .begin = begin_hashing, .finish = finish_hashed
};
const struct scheme prehashed_ml_dsa_scheme = { .family = &ml_dsa_family,
                                                .parameter = &hash_context_layout,
                                                .begin = begin_prehashed,
                                                .finish = finish_hashed };
