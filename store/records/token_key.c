#include "store/records/token_key.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/random.h"
#include "store/sqlite/schema.h"

#include <string.h>

static void derive(const uint8_t *root, const char *purpose, uint8_t *out)
{
    seal_mac(root, purpose, strlen(purpose), out);
}

CK_RV token_key_from_root(const struct store_token_id *token, const uint8_t *root, struct store_key **key)
{
    struct store_key *made = secret_alloc(sizeof *made);
    CK_RV rv = CKR_OK;

    *key = NULL;
    if (!made)
        return fail(CKR_HOST_MEMORY, "no memory for a token's key");
    atomic_init(&made->references, 1);
    memcpy(made->instance, token->instance, sizeof made->instance);
    if (root)
        memcpy(made->root, root, sizeof made->root);
    else
        rv = random_bytes(made->root, sizeof made->root);

    if (rv != CKR_OK) {
        secret_free(made);
        return rv;
    }
    derive(made->root, "gpuhsm sealing key", made->sealing);
    derive(made->root, "gpuhsm tagging key", made->tagging);
    *key = made;
    return CKR_OK;
}

CK_RV token_key_require(const struct store_key *key, const struct store_token_id *token)
{
    if (!key || memcmp(key->instance, token->instance, sizeof key->instance) != 0)
        return fail(CKR_USER_NOT_LOGGED_IN, "sealed data of token %u needs a login", token->slot);
    return CKR_OK;
}

void token_key_verifier(const uint8_t stretched[PIN_KEY_SIZE], uint8_t verifier[SEAL_MAC_SIZE])
{
    derive(stretched, "gpuhsm PIN verifier", verifier);
}

static void derive_wrapping_key(const uint8_t *stretched, uint32_t format, uint8_t out[SEAL_KEY_SIZE])
{
    if (format == 1)
        memcpy(out, stretched, SEAL_KEY_SIZE);
    else
        derive(stretched, "gpuhsm wrapping key", out);
}

CK_RV token_key_wrap_stretched(const struct store_key *key, const struct store_token_id *token,
                               const uint8_t stretched[PIN_KEY_SIZE], struct new_pin *made)
{
    struct pin_record *record = &made->record;
    struct buffer context = { 0 }, wrapped = { 0 };
    uint8_t wrapping[SEAL_KEY_SIZE], plain[SEAL_KEY_SIZE + X25519_SIZE];
    CK_RV rv;

    if ((rv = random_bytes(made->private_key, sizeof made->private_key)) != CKR_OK ||
        (rv = x25519_public_key(made->private_key, made->public_key)) != CKR_OK)
        return rv;
    memcpy(made->stretched, stretched, sizeof made->stretched);
    record->format = SCHEMA_FORMAT;
    token_key_verifier(stretched, record->verifier);
    derive_wrapping_key(stretched, record->format, wrapping);
    memcpy(plain, key->root, SEAL_KEY_SIZE);
    memcpy(plain + SEAL_KEY_SIZE, made->private_key, X25519_SIZE);
    record_pin_context(&context, token, made->role, record);
    if ((rv = seal_encrypt(wrapping, &context, plain, sizeof plain, &wrapped)) == CKR_OK)
        memcpy(record->wrapped_key, wrapped.data, sizeof record->wrapped_key);
    secret_wipe(wrapping, sizeof wrapping);
    secret_wipe(plain, sizeof plain);
    buffer_clear(&context);
    buffer_clear(&wrapped);
    return rv;
}

CK_RV token_key_wrap(const struct store_key *key, const struct store_token_id *token, enum store_role role,
                     const void *pin, size_t pin_size, struct new_pin *made)
{
    uint8_t stretched[PIN_KEY_SIZE];
    CK_RV rv;

    *made = (struct new_pin){ .role = role };
    if ((rv = token_key_require(key, token)) == CKR_OK &&
        (rv = pin_parameters_new(&made->record.parameters)) == CKR_OK &&
        (rv = pin_stretch(&made->record.parameters, pin, pin_size, stretched)) == CKR_OK)
        rv = token_key_wrap_stretched(key, token, stretched, made);
    secret_wipe(stretched, sizeof stretched);
    return rv;
}

void token_key_set_private(struct store_key *key, const uint8_t private_key[X25519_SIZE])
{
    memcpy(key->private_key, private_key, sizeof key->private_key);
    key->has_private_key = true;
    memset(key->last_tried, 0, sizeof key->last_tried);
}

void token_key_keep_stretched(const struct store *store, struct store_key *key,
                              const uint8_t stretched[PIN_KEY_SIZE])
{
    if (store->allows_resumption && key->role == STORE_USER)
        memcpy(key->stretched, stretched, sizeof key->stretched);
}

CK_RV token_key_unwrap(const uint8_t stretched[PIN_KEY_SIZE], const struct store_token_id *token,
                       enum store_role role, const struct pin_record *record, struct store_key **key)
{
    struct buffer context = { 0 }, plain = { 0 };
    uint8_t wrapping[SEAL_KEY_SIZE];

    *key = NULL;
    derive_wrapping_key(stretched, record->format, wrapping);
    record_pin_context(&context, token, role, record);
    CK_RV rv = seal_decrypt(wrapping, &context, record->wrapped_key, record_wrapped_size(record), &plain);
    if (rv == CKR_OK && (rv = token_key_from_root(token, plain.data, key)) == CKR_OK && *key) {
        (*key)->role = role;
        if (plain.size > SEAL_KEY_SIZE)
            token_key_set_private(*key, plain.data + SEAL_KEY_SIZE);
    }
    secret_wipe(wrapping, sizeof wrapping);
    buffer_clear(&context);
    buffer_clear(&plain);
    return rv == CKR_ENCRYPTED_DATA_INVALID ? CKR_PIN_INCORRECT : rv;
}

bool store_key_was_reset(const struct store_key *key, const struct store_token *token)
{
    return key->role == STORE_USER && key->last_reset != token->last_reset;
}

struct store_key *store_key_hold(struct store_key *key)
{
    if (key)
        atomic_fetch_add(&key->references, 1);
    return key;
}

void store_key_release(struct store_key *key)
{
    if (key && atomic_fetch_sub(&key->references, 1) == 1) {
        buffer_clear(&key->ring.epochs);
        secret_free(key);
    }
}
