#include "store/records/token_key.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/random.h"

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

CK_RV token_key_generate(const struct store_token_id *token, struct store_key **key)
{
    return token_key_from_root(token, NULL, key);
}

CK_RV token_key_require(const struct store_key *key, const struct store_token_id *token)
{
    if (!key || memcmp(key->instance, token->instance, sizeof key->instance) != 0)
        return fail(CKR_USER_NOT_LOGGED_IN, "sealed data of token %u needs a login", token->slot);
    return CKR_OK;
}

CK_RV token_key_wrap(const struct store_key *key, const struct store_token_id *token, enum store_role role,
                     const void *pin, size_t pin_size, struct pin_record *record)
{
    struct buffer context = { 0 }, wrapped = { 0 };
    uint8_t stretched[PIN_KEY_SIZE];
    CK_RV rv;

    *record = (struct pin_record){ 0 };
    if ((rv = token_key_require(key, token)) != CKR_OK ||
        (rv = pin_parameters_new(&record->parameters)) != CKR_OK ||
        (rv = pin_stretch(&record->parameters, pin, pin_size, stretched)) != CKR_OK)
        goto out;
    record_pin_context(&context, token, role, &record->parameters);
    if ((rv = seal_encrypt(stretched, &context, key->root, sizeof key->root, &wrapped)) == CKR_OK)
        memcpy(record->wrapped_key, wrapped.data, sizeof record->wrapped_key);
out:
    secret_wipe(stretched, sizeof stretched);
    buffer_clear(&context);
    buffer_clear(&wrapped);
    return rv;
}

CK_RV token_key_unwrap(const uint8_t stretched[PIN_KEY_SIZE], const struct store_token_id *token,
                       enum store_role role, const struct pin_record *record, struct store_key **key)
{
    struct buffer context = { 0 }, root = { 0 };

    *key = NULL;
    record_pin_context(&context, token, role, &record->parameters);
    CK_RV rv = seal_decrypt(stretched, &context, record->wrapped_key, sizeof record->wrapped_key, &root);
    if (rv == CKR_OK)
        rv = token_key_from_root(token, root.data, key);
    buffer_clear(&context);
    buffer_clear(&root);
    return rv == CKR_ENCRYPTED_DATA_INVALID ? CKR_PIN_INCORRECT : rv;
}

struct store_key *store_key_hold(struct store_key *key)
{
    if (key)
        atomic_fetch_add(&key->references, 1);
    return key;
}

void store_key_release(struct store_key *key)
{
    if (key && atomic_fetch_sub(&key->references, 1) == 1)
        secret_free(key);
}
