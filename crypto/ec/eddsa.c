#include "crypto/ec/eddsa.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/openssl/context.h"

#include <openssl/crypto.h>
#include <openssl/params.h>
#include <stdlib.h>
#include <string.h>

#define SIGNATURES(curve, name, ID)                                                                          \
    OSSL_FUNC_signature_##name(direct_function((curve)->operations, OSSL_FUNC_SIGNATURE_##ID))

/* Headers before OpenSSL 3.2 lack these names, and the module may meet a newer library than it was built for.
 */
#define PARAM_INSTANCE "instance"
#define PARAM_CONTEXT "context-string"

enum { VARIANT_PARAMS = 3 };

static const char *instance_of(const struct ecx_curve *curve, const struct eddsa_variant *variant)
{
    if (curve == &ecx_curves[ECX_ED448])
        return variant->prehash ? "Ed448ph" : "Ed448";
    return variant->prehash ? "Ed25519ph" : "Ed25519ctx";
}

/* A provider ignores the parameters that it does not know, and would sign in the plain variant. So ask it. */
static CK_RV describe_variant(const struct ecx_curve *curve, const struct eddsa_variant *variant,
                              OSSL_PARAM params[VARIANT_PARAMS])
{
    params[0] = params[1] = params[2] = OSSL_PARAM_construct_end();
    if (!variant->prehash && variant->context_size == 0)
        return CKR_OK;

    OSSL_FUNC_signature_settable_ctx_params_fn *ask =
        SIGNATURES(curve, settable_ctx_params, SETTABLE_CTX_PARAMS);
    const OSSL_PARAM *known = ask ? ask(NULL, direct_provider_context()) : NULL;
    if (!OSSL_PARAM_locate_const(known, PARAM_INSTANCE) || !OSSL_PARAM_locate_const(known, PARAM_CONTEXT))
        return fail(CKR_MECHANISM_PARAM_INVALID,
                    "%s with a prehash or a context needs OpenSSL 3.2 or later, and this is %s", curve->name,
                    OpenSSL_version(OPENSSL_VERSION_STRING));
    params[0] = OSSL_PARAM_construct_utf8_string(PARAM_INSTANCE, (char *)instance_of(curve, variant), 0);
    params[1] =
        OSSL_PARAM_construct_octet_string(PARAM_CONTEXT, (void *)variant->context, variant->context_size);
    return CKR_OK;
}

CK_RV eddsa_check_variant(const struct ecx_curve *curve, const struct eddsa_variant *variant)
{
    OSSL_PARAM params[VARIANT_PARAMS];
    return describe_variant(curve, variant, params);
}

static void *context_new(const struct ecx_curve *curve)
{
    OSSL_FUNC_signature_newctx_fn *make = SIGNATURES(curve, newctx, NEWCTX);
    return make ? make(direct_provider_context(), NULL) : NULL;
}

static CK_RV sign_once(const struct ecx_key *key, const OSSL_PARAM *params, const uint8_t *message,
                       size_t size, uint8_t *signature)
{
    const struct ecx_curve *curve = key->curve;
    size_t written = 0;
    CK_RV rv = CKR_OK;
    crypto_context_enter();
    void *pair = ecx_open_private(key);
    void *context = pair ? context_new(curve) : NULL;
    if (!context || !SIGNATURES(curve, digest_sign_init, DIGEST_SIGN_INIT)(context, NULL, pair, params) ||
        !SIGNATURES(curve, digest_sign, DIGEST_SIGN)(context, signature, &written, 2 * curve->size, message,
                                                     size))
        rv = fail(crypto_context_failure(CKR_FUNCTION_FAILED), "OpenSSL could not sign with %s", curve->name);
    if (context)
        SIGNATURES(curve, freectx, FREECTX)(context);
    ecx_close_private(key, pair);
    crypto_context_leave();
    return rv;
}

/*
 * The nonce follows from the message, so a wrong signature and the right one together give the key away. A
 * fault makes such a signature, and so does a message that changes between its two hashes. Verifying would
 * miss the second, and is slower than signing again. The key is checked last, to cover both computations.
 */
CK_RV eddsa_sign(const struct ecx_key *key, const struct eddsa_variant *variant, const uint8_t *message,
                 size_t size, uint8_t *signature)
{
    const struct ecx_curve *curve = key->curve;
    OSSL_PARAM params[VARIANT_PARAMS];
    uint8_t results[2][2 * ECX_MAX_BYTES];
    CK_RV rv = direct_check_hash(curve->hash_nid, curve->name);
    if (rv != CKR_OK || (rv = describe_variant(curve, variant, params)) != CKR_OK)
        return rv;
    uint8_t *copy = malloc(size + 1);
    if (!copy)
        return fail(CKR_HOST_MEMORY, "no memory for a copy of the message");
    memcpy(copy, message, size);

    for (size_t i = 0; rv == CKR_OK && i < 2; i++)
        rv = sign_once(key, params, copy, size, results[i]);
    if (rv == CKR_OK)
        rv = ecx_check_intact(key);
    if (rv == CKR_OK && CRYPTO_memcmp(results[0], results[1], 2 * curve->size) != 0)
        rv = fail(CKR_FUNCTION_FAILED, "two computations of an %s signature differ, so neither is released",
                  curve->name);
    if (rv == CKR_OK)
        memcpy(signature, results[0], 2 * curve->size);
    secret_wipe(results, sizeof results);
    secret_wipe(copy, size);
    free(copy);
    return rv;
}

CK_RV eddsa_verify(const struct ecx_key *key, const struct eddsa_variant *variant, const uint8_t *message,
                   size_t size, const uint8_t *signature)
{
    const struct ecx_curve *curve = key->curve;
    OSSL_PARAM params[VARIANT_PARAMS];
    CK_RV rv = describe_variant(curve, variant, params);
    if (rv != CKR_OK)
        return rv;
    crypto_context_enter();
    void *context = context_new(curve);
    if (!context ||
        !SIGNATURES(curve, digest_verify_init, DIGEST_VERIFY_INIT)(context, NULL, key->openssl, params))
        rv = fail(crypto_context_failure(CKR_FUNCTION_FAILED), "OpenSSL could not verify with %s",
                  curve->name);
    else if (SIGNATURES(curve, digest_verify, DIGEST_VERIFY)(context, signature, 2 * curve->size, message,
                                                             size) != 1)
        rv = fail(crypto_context_failure(CKR_SIGNATURE_INVALID), "the signature is not of this data");
    if (context)
        SIGNATURES(curve, freectx, FREECTX)(context);
    crypto_context_leave();
    return rv;
}
