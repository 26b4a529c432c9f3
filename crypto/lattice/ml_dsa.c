#include "crypto/lattice/ml_dsa.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/der.h"
#include "crypto/openssl/context.h"
#include "crypto/random.h"

#include <openssl/params.h>

#define CALL(key, name, ID)                                                                                  \
    OSSL_FUNC_signature_##name(direct_function((key)->set->operations, OSSL_FUNC_SIGNATURE_##ID))

/* FIPS 204, algorithms 2 and 4. */
void ml_dsa_start_mu(struct digest *shake256, const struct lattice_key *key,
                     const struct ml_dsa_options *options)
{
    digest_update(shake256, key->public_hash, sizeof key->public_hash);
    digest_update(shake256, (uint8_t[]){ options->prehash != NULL, options->context_size }, 2);
    digest_update(shake256, options->context, options->context_size);
    if (options->prehash) {
        size_t size = 0;
        const uint8_t *oid = digest_oid(options->prehash, &size);
        digest_update(shake256, (uint8_t[]){ DER_OID, (uint8_t)size }, 2);
        digest_update(shake256, oid, size);
    }
}

/* The hedge is ours, since OpenSSL would ask a host's ENGINE for one. */
static CK_RV sign_unchecked(const struct lattice_key *key, const uint8_t *mu, bool deterministic,
                            uint8_t *signature)
{
    uint8_t hedge[32] = { 0 };
    size_t size = key->set->output_size;
    OSSL_PARAM settings[] = { OSSL_PARAM_int("mu", &(int){ 1 }),
                              OSSL_PARAM_int("deterministic", &(int){ deterministic }),
                              OSSL_PARAM_octet_string("test-entropy", hedge, sizeof hedge), OSSL_PARAM_END };
    CK_RV rv = deterministic ? CKR_OK : random_bytes(hedge, sizeof hedge);
    if (rv != CKR_OK)
        return rv;
    crypto_context_enter();
    void *opened = lattice_key_open(key);
    void *context = opened ? CALL(key, newctx, NEWCTX)(direct_provider_context(), NULL) : NULL;
    if (!context || !CALL(key, digest_sign_init, DIGEST_SIGN_INIT)(context, NULL, opened, settings) ||
        !CALL(key, digest_sign, DIGEST_SIGN)(context, signature, &size, size, mu, ML_DSA_MU_SIZE))
        rv = fail(crypto_context_failure(CKR_FUNCTION_FAILED), "OpenSSL could not sign with %s",
                  key->set->name);
    if (context)
        CALL(key, freectx, FREECTX)(context);
    lattice_key_close(key, opened);
    crypto_context_leave();
    secret_wipe(hedge, sizeof hedge);
    return rv;
}

/* A faulty signature can give the key away. */
CK_RV ml_dsa_sign(const struct lattice_key *key, const uint8_t mu[ML_DSA_MU_SIZE], bool deterministic,
                  uint8_t *signature)
{
    CK_RV rv = lattice_check_hashes(key->set);
    if (rv == CKR_OK)
        rv = sign_unchecked(key, mu, deterministic, signature);
    if (rv == CKR_OK && (rv = ml_dsa_verify(key, mu, signature)) == CKR_SIGNATURE_INVALID)
        rv = fail(CKR_FUNCTION_FAILED, "an %s signature failed its check, and is withheld", key->set->name);
    if (rv != CKR_OK)
        secret_wipe(signature, key->set->output_size);
    return rv;
}

CK_RV ml_dsa_verify(const struct lattice_key *key, const uint8_t mu[ML_DSA_MU_SIZE], const uint8_t *signature)
{
    OSSL_PARAM settings[] = { OSSL_PARAM_int("mu", &(int){ 1 }), OSSL_PARAM_END };
    CK_RV rv = CKR_OK;
    crypto_context_enter();
    void *context = CALL(key, newctx, NEWCTX)(direct_provider_context(), NULL);
    if (!context || !CALL(key, digest_verify_init, DIGEST_VERIFY_INIT)(context, NULL, key->openssl, settings))
        rv = fail(crypto_context_failure(CKR_FUNCTION_FAILED), "OpenSSL could not verify with %s",
                  key->set->name);
    else if (CALL(key, digest_verify, DIGEST_VERIFY)(context, signature, key->set->output_size, mu,
                                                     ML_DSA_MU_SIZE) != 1)
        rv = fail(crypto_context_failure(CKR_SIGNATURE_INVALID), "the signature is not of this data");
    if (context)
        CALL(key, freectx, FREECTX)(context);
    crypto_context_leave();
    return rv;
}
