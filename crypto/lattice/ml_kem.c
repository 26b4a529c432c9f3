#include "crypto/lattice/ml_kem.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/openssl/context.h"
#include "crypto/random.h"

#include <openssl/params.h>

#define CALL(key, name, ID) OSSL_FUNC_kem_##name(direct_function((key)->set->operations, OSSL_FUNC_KEM_##ID))

/* The secret follows from the random message. That is ours, since OpenSSL would ask a host's ENGINE for one.
 */
CK_RV ml_kem_encapsulate(const struct lattice_key *key, uint8_t *ciphertext,
                         uint8_t secret[ML_KEM_SECRET_SIZE])
{
    uint8_t message[32];
    size_t size = key->set->output_size, secret_size = ML_KEM_SECRET_SIZE;
    OSSL_PARAM settings[] = { OSSL_PARAM_octet_string("ikme", message, sizeof message), OSSL_PARAM_END };
    CK_RV rv = lattice_check_hashes(key->set);
    if (rv != CKR_OK || (rv = random_bytes(message, sizeof message)) != CKR_OK)
        return rv;
    crypto_context_enter();
    void *context = CALL(key, newctx, NEWCTX)(direct_provider_context());
    if (!context || CALL(key, encapsulate_init, ENCAPSULATE_INIT)(context, key->openssl, settings) != 1 ||
        CALL(key, encapsulate, ENCAPSULATE)(context, ciphertext, &size, secret, &secret_size) != 1)
        rv = fail(crypto_context_failure(CKR_FUNCTION_FAILED), "OpenSSL could not encapsulate with %s",
                  key->set->name);
    if (context)
        CALL(key, freectx, FREECTX)(context);
    crypto_context_leave();
    secret_wipe(message, sizeof message);
    secret_wipe_stack(SECRET_STACK_DEEP);
    return rv;
}

CK_RV ml_kem_decapsulate(const struct lattice_key *key, const uint8_t *ciphertext,
                         uint8_t secret[ML_KEM_SECRET_SIZE])
{
    size_t secret_size = ML_KEM_SECRET_SIZE;
    CK_RV rv = lattice_check_hashes(key->set);
    if (rv != CKR_OK)
        return rv;
    crypto_context_enter();
    void *opened = lattice_key_open(key);
    void *context = opened ? CALL(key, newctx, NEWCTX)(direct_provider_context()) : NULL;
    if (!context || CALL(key, decapsulate_init, DECAPSULATE_INIT)(context, opened, NULL) != 1 ||
        CALL(key, decapsulate, DECAPSULATE)(context, secret, &secret_size, ciphertext,
                                            key->set->output_size) != 1)
        rv = fail(crypto_context_failure(CKR_FUNCTION_FAILED), "OpenSSL could not decapsulate with %s",
                  key->set->name);
    if (context)
        CALL(key, freectx, FREECTX)(context);
    lattice_key_close(key, opened);
    crypto_context_leave();
    return rv;
}
