#include "store/resumption.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/hmac.h"
#include "store/records/token_key.h"

#include <openssl/crypto.h>
#include <string.h>

_Static_assert(STORE_RESUMPTION_SIZE == PIN_KEY_SIZE + SEAL_MAC_SIZE, "the stretched PIN, then the tag");

void store_allow_resumption(struct store *store)
{
    store->allows_resumption = true;
}

/* The tag covers the stretched PIN, so that an old tag cannot be used to try guesses at a new PIN. */
static void make_tag(const struct store_key *key, const struct store_token *token, struct reader claims,
                     uint8_t tag[SEAL_MAC_SIZE])
{
    static const char purpose[] = "gpuhsm resumption";
    struct hmac hmac;

    hmac_init(&hmac, &digest_sha256, key->root, sizeof key->root);
    hmac_update(&hmac, purpose, strlen(purpose));
    hmac_update(&hmac, key->stretched, sizeof key->stretched);
    hmac_update(&hmac, token->id.instance, sizeof token->id.instance);
    hmac_update(&hmac, token->serial, sizeof token->serial);
    hmac_update(&hmac, claims.data, claims.size);
    hmac_final(&hmac, tag);
}

CK_RV store_resumption_make(const struct store_access *access, struct reader claims,
                            uint8_t secret[STORE_RESUMPTION_SIZE])
{
    const struct store_key *key = access->key;
    struct store_token token;
    CK_RV rv;

    if (!key || key->role != STORE_USER || !access->store->allows_resumption)
        return CKR_USER_NOT_LOGGED_IN;
    if ((rv = transaction_begin(access->store, TRANSACTION_READ)) != CKR_OK)
        return rv;
    if ((rv = record_get_instance(access->store, &access->token, &token)) == CKR_OK) {
        memcpy(secret, key->stretched, PIN_KEY_SIZE);
        make_tag(key, &token, claims, secret + PIN_KEY_SIZE);
    }
    return transaction_end(access->store, rv);
}

static CK_RV open_secret(struct store *store, const struct store_token *token, struct reader claims,
                         const uint8_t *secret, struct store_key **key)
{
    struct pin_record pin;
    uint8_t tag[SEAL_MAC_SIZE];
    CK_RV rv;

    if (!token->has_user_pin)
        return CKR_PIN_INCORRECT;
    if ((rv = record_get_pin(store, &token->id, STORE_USER, &pin)) != CKR_OK ||
        (rv = token_key_unwrap(secret, &token->id, STORE_USER, &pin, key)) != CKR_OK)
        return rv;
    token_key_keep_stretched(store, *key, secret);
    make_tag(*key, token, claims, tag);
    bool fits = CRYPTO_memcmp(tag, secret + PIN_KEY_SIZE, sizeof tag) == 0;
    secret_wipe(tag, sizeof tag);
    return fits ? keyring_open(store, token, *key) : CKR_PIN_INCORRECT;
}

CK_RV store_resumption_open(struct store *store, uint32_t slot, struct reader claims,
                            const uint8_t secret[STORE_RESUMPTION_SIZE], struct store_token *token,
                            struct store_key **key)
{
    CK_RV rv = transaction_begin(store, TRANSACTION_READ);

    *key = NULL;
    if (rv != CKR_OK)
        return rv;
    if ((rv = record_get_token(store, slot, token)) == CKR_OK)
        rv = open_secret(store, token, claims, secret, key);
    if ((rv = transaction_end(store, rv)) != CKR_OK) {
        store_key_release(*key);
        *key = NULL;
    }
    if (rv == CKR_PIN_INCORRECT || rv == CKR_TOKEN_NOT_PRESENT)
        return fail(CKR_USER_NOT_LOGGED_IN, "the PIN of token %u has changed since this login; log in again",
                    slot);
    return rv;
}

bool store_login_is_stale(const struct store_access *access)
{
    if (!access->key || access->key->role != STORE_USER ||
        record_begin_access(access, TRANSACTION_READ) != CKR_OK)
        return false;
    bool stale = access->key->stale;
    return transaction_end(access->store, CKR_OK) == CKR_OK && stale;
}
