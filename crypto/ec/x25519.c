/* The provider is called directly, and hashes nothing here, so a host's default ENGINE sees no key. */
#include "crypto/ec/x25519.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/openssl/context.h"
#include "crypto/openssl/direct.h"

#include <openssl/core_names.h>
#include <openssl/params.h>
#include <stdbool.h>

static struct direct_algorithm keys = { .operation = OSSL_OP_KEYMGMT, .name = "X25519" };
static struct direct_algorithm exchanges = { .operation = OSSL_OP_KEYEXCH, .name = "X25519" };

#define KEYS(name, ID) OSSL_FUNC_keymgmt_##name(direct_function(&keys, OSSL_FUNC_KEYMGMT_##ID))
#define EXCHANGES(name, ID) OSSL_FUNC_keyexch_##name(direct_function(&exchanges, OSSL_FUNC_KEYEXCH_##ID))

static void key_free(void *key)
{
    if (key)
        KEYS(free, FREE)(key);
}

static void *key_new(const uint8_t *value, bool is_private)
{
    const char *name = is_private ? OSSL_PKEY_PARAM_PRIV_KEY : OSSL_PKEY_PARAM_PUB_KEY;
    OSSL_PARAM given[] = { OSSL_PARAM_octet_string(name, (void *)value, X25519_SIZE), OSSL_PARAM_END };
    int selection = is_private ? OSSL_KEYMGMT_SELECT_KEYPAIR : OSSL_KEYMGMT_SELECT_PUBLIC_KEY;
    void *key =
        KEYS(new, NEW) && EXCHANGES(newctx, NEWCTX) ? KEYS(new, NEW)(direct_provider_context()) : NULL;

    if (key && KEYS(import, IMPORT)(key, selection, given))
        return key;
    key_free(key);
    return NULL;
}

static CK_RV failure(void)
{
    return fail(crypto_context_failure(CKR_FUNCTION_FAILED), "OpenSSL could not make an X25519 key");
}

CK_RV x25519_public_key(const uint8_t private_key[X25519_SIZE], uint8_t public_key[X25519_SIZE])
{
    OSSL_PARAM wanted[] = { OSSL_PARAM_octet_string(OSSL_PKEY_PARAM_PUB_KEY, public_key, X25519_SIZE),
                            OSSL_PARAM_END };

    crypto_context_enter();
    void *key = key_new(private_key, true);
    bool done = key && KEYS(get_params, GET_PARAMS)(key, wanted) && wanted->return_size == X25519_SIZE;
    key_free(key);
    secret_wipe_stack(SECRET_STACK_DEEP);
    crypto_context_leave();
    return done ? CKR_OK : failure();
}

CK_RV x25519_agree(const uint8_t private_key[X25519_SIZE], const uint8_t peer[X25519_SIZE],
                   uint8_t shared[X25519_SIZE])
{
    size_t size = 0;

    crypto_context_enter();
    void *own = key_new(private_key, true);
    void *other = own ? key_new(peer, false) : NULL;
    void *context = other ? EXCHANGES(newctx, NEWCTX)(direct_provider_context()) : NULL;
    bool ready =
        context && EXCHANGES(init, INIT)(context, own, NULL) && EXCHANGES(set_peer, SET_PEER)(context, other);
    bool done = ready && EXCHANGES(derive, DERIVE)(context, shared, &size, X25519_SIZE);
    if (context)
        EXCHANGES(freectx, FREECTX)(context);
    key_free(own);
    key_free(other);
    secret_wipe_stack(SECRET_STACK_DEEP);
    crypto_context_leave();
    if (!ready)
        return failure();
    return done ? CKR_OK : CKR_ENCRYPTED_DATA_INVALID;
}
