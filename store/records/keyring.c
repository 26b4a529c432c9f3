#include "store/records/keyring.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/hmac.h"
#include "crypto/random.h"
#include "store/records/token_key.h"

#include <string.h>

enum { EPOCH_ID_SIZE = sizeof(uint64_t), EPOCH_SIZE = EPOCH_ID_SIZE + SEAL_KEY_SIZE, MAX_EPOCHS = 100000 };

static const uint8_t zeroes[X25519_SIZE];
_Static_assert(sizeof zeroes == STORE_COMMITMENT_SIZE, "one array serves for both");

static bool is_set(const uint8_t value[sizeof zeroes])
{
    return memcmp(value, zeroes, sizeof zeroes) != 0;
}

bool keyring_is_stored(const struct store_token *token)
{
    return is_set(token->commitment);
}

static uint64_t id_of(const uint8_t *epoch)
{
    return reader_get_u64(&(struct reader){ .data = epoch, .size = EPOCH_ID_SIZE });
}

uint64_t keyring_newest_epoch(const struct store_key *key)
{
    const struct buffer *epochs = &key->ring.epochs;

    return epochs->size ? id_of(epochs->data + epochs->size - EPOCH_SIZE) : KEYRING_FIRST_EPOCH;
}

const uint8_t *keyring_sealing_key(const struct store_key *key, uint64_t epoch)
{
    const struct buffer *epochs = &key->ring.epochs;

    if (epoch == KEYRING_FIRST_EPOCH)
        return key->sealing;
    for (size_t at = 0; at < epochs->size; at += EPOCH_SIZE)
        if (id_of(epochs->data + at) == epoch)
            return epochs->data + at + EPOCH_ID_SIZE;
    return NULL;
}

void keyring_encode(struct buffer *out, const struct keyring *ring)
{
    buffer_put_u64(out, ring->last_reset);
    buffer_put(out, ring->public_keys, sizeof ring->public_keys);
    buffer_put(out, ring->epochs.data, ring->epochs.size);
}

static void begin_mac(struct hmac *hmac, const struct store_key *key, const char *purpose)
{
    hmac_init(hmac, &digest_sha256, key->root, sizeof key->root);
    hmac_update(hmac, purpose, strlen(purpose));
}

static void commit(const struct store_key *key, struct reader plain,
                   uint8_t commitment[STORE_COMMITMENT_SIZE])
{
    struct hmac hmac;

    begin_mac(&hmac, key, "gpuhsm commitment");
    hmac_update(&hmac, plain.data, plain.size);
    hmac_final(&hmac, commitment);
}

CK_RV keyring_decode(struct store_key *key, struct reader plain, const uint8_t *commitment)
{
    struct keyring ring = { 0 };

    if (plain.failed)
        return CKR_DATA_INVALID;
    commit(key, plain, ring.commitment);
    ring.last_reset = reader_get_u64(&plain);
    reader_copy(&plain, ring.public_keys, sizeof ring.public_keys);
    if (plain.failed || plain.size % EPOCH_SIZE != 0 || plain.size / EPOCH_SIZE > MAX_EPOCHS ||
        (commitment && memcmp(commitment, ring.commitment, sizeof ring.commitment) != 0))
        return CKR_DATA_INVALID;
    buffer_put(&ring.epochs, plain.data, plain.size);
    if (ring.epochs.failed)
        return fail(CKR_HOST_MEMORY, "no memory for a token's keyring");
    buffer_clear(&key->ring.epochs);
    key->ring = ring;
    return CKR_OK;
}

/* The token key goes in, so that only someone who has had a PIN can make a copy that opens. */
static CK_RV derive_copy_key(const struct store_key *key, const uint8_t *private_key, const uint8_t *peer,
                             uint8_t out[SEAL_KEY_SIZE])
{
    uint8_t shared[X25519_SIZE] = { 0 };
    struct hmac hmac;
    CK_RV rv = private_key ? x25519_agree(private_key, peer, shared) : CKR_OK;

    begin_mac(&hmac, key, "gpuhsm keyring");
    hmac_update(&hmac, shared, sizeof shared);
    hmac_final(&hmac, out);
    secret_wipe(shared, sizeof shared);
    return rv;
}

/* CKR_ENCRYPTED_DATA_INVALID, not logged, unless the role's copy opens and is what the token commits to. */
static CK_RV open_copy(struct store *store, const struct store_token *token, struct store_key *key)
{
    struct buffer context = { 0 }, plain = { 0 };
    struct keyring_record record;
    uint8_t copy_key[SEAL_KEY_SIZE];
    CK_RV rv = record_get_keyring(store, &token->id, key->role, &record);

    if (rv != CKR_OK)
        return rv;
    record_keyring_context(&context, &token->id, key->role, &record);
    if ((rv = derive_copy_key(key, key->has_private_key ? key->private_key : NULL, record.ephemeral_key,
                              copy_key)) == CKR_OK &&
        (rv = seal_decrypt(copy_key, &context, record.sealed.data, record.sealed.size, &plain)) == CKR_OK)
        rv =
            keyring_decode(key, (struct reader){ .data = plain.data, .size = plain.size }, token->commitment);
    secret_wipe(copy_key, sizeof copy_key);
    buffer_clear(&context);
    buffer_clear(&plain);
    return rv == CKR_DATA_INVALID ? CKR_ENCRYPTED_DATA_INVALID : rv;
}

CK_RV keyring_open(struct store *store, const struct store_token *token, struct store_key *key)
{
    bool exists = true;
    CK_RV rv = CKR_OK;

    /* An old record that was put back must not pass for a token of format 1, whose upgrade starts afresh. */
    if (!key->has_private_key && !keyring_is_stored(token))
        rv = record_has_keyring(store, token->id.slot, &exists);
    if (rv == CKR_OK && exists)
        rv = open_copy(store, token, key);
    key->last_reset = token->last_reset;
    if (rv == CKR_ENCRYPTED_DATA_INVALID)
        return transaction_damage(store, "the keyring of token", token->id.slot,
                                  "does not fit the PIN's record or the token's");
    return rv;
}

CK_RV keyring_follow(struct store *store, const struct store_token *token, struct store_key *key)
{
    if (memcmp(key->ring.commitment, token->commitment, sizeof token->commitment) == 0) {
        key->stale = false;
        return CKR_OK;
    }
    if (key->stale && memcmp(key->last_tried, token->commitment, sizeof token->commitment) == 0)
        return CKR_OK;

    CK_RV rv = keyring_is_stored(token) ? open_copy(store, token, key) : CKR_ENCRYPTED_DATA_INVALID;
    key->stale = rv != CKR_OK;
    /* After any other failure it is worth trying again. Damage must not stop a login's older keys. */
    memcpy(key->last_tried, rv == CKR_ENCRYPTED_DATA_INVALID ? token->commitment : zeroes, sizeof zeroes);
    return rv == CKR_ENCRYPTED_DATA_INVALID || transaction_found_damage(store, rv) ? CKR_OK : rv;
}

CK_RV keyring_require_newest(struct store *store, const struct store_token *token, struct store_key *key)
{
    CK_RV rv = token_key_require(key, &token->id);

    if (rv == CKR_OK && (rv = keyring_follow(store, token, key)) == CKR_OK && key->stale)
        return fail(CKR_USER_NOT_LOGGED_IN, "the PIN of token %u has changed since this login; log in again",
                    token->id.slot);
    return rv;
}

static CK_RV put_copy(struct store *store, const struct store_token_id *token, const struct store_key *key,
                      const struct keyring *ring, enum store_role role)
{
    struct buffer context = { 0 }, plain = { 0 }, sealed = { 0 };
    struct keyring_record record = { .last_reset = ring->last_reset };
    uint8_t ephemeral[X25519_SIZE], copy_key[SEAL_KEY_SIZE];
    const uint8_t *public_key = ring->public_keys[role];
    CK_RV rv;

    keyring_encode(&plain, ring);
    if (plain.failed) {
        rv = fail(CKR_HOST_MEMORY, "no memory for a token's keyring");
        goto out;
    }
    if (is_set(public_key) && ((rv = random_bytes(ephemeral, sizeof ephemeral)) != CKR_OK ||
                               (rv = x25519_public_key(ephemeral, record.ephemeral_key)) != CKR_OK))
        goto out;
    memcpy(record.commitment, ring->commitment, sizeof record.commitment);
    record_keyring_context(&context, token, role, &record);
    if ((rv = derive_copy_key(key, is_set(public_key) ? ephemeral : NULL, public_key, copy_key)) != CKR_OK ||
        (rv = seal_encrypt(copy_key, &context, plain.data, plain.size, &sealed)) != CKR_OK)
        goto out;
    record.sealed = (struct reader){ .data = sealed.data, .size = sealed.size };
    rv = record_put_keyring(store, token, role, &record);
out:
    secret_wipe(ephemeral, sizeof ephemeral);
    secret_wipe(copy_key, sizeof copy_key);
    buffer_clear(&context);
    buffer_clear(&plain);
    buffer_clear(&sealed);
    return rv;
}

CK_RV keyring_mend(struct store *store, const struct store_token_id *token, const struct store_key *key,
                   enum store_role role)
{
    return put_copy(store, token, key, &key->ring, role);
}

static CK_RV start_epoch(struct keyring *ring, uint32_t slot)
{
    if (ring->epochs.size / EPOCH_SIZE == MAX_EPOCHS)
        return fail(CKR_DEVICE_MEMORY, "token %u has had its limit of %d changes of PIN", slot, MAX_EPOCHS);
    uint8_t *epoch = buffer_extend(&ring->epochs, EPOCH_SIZE);
    return epoch ? random_bytes(epoch, EPOCH_SIZE) : fail(CKR_HOST_MEMORY, "no memory for an epoch's key");
}

CK_RV keyring_advance(struct store *store, struct store_token *token, const struct store_key *key,
                      enum store_role role, const uint8_t *new_public_key)
{
    struct keyring ring = { .last_reset = token->last_reset };
    struct buffer plain = { 0 };
    CK_RV rv = CKR_OK;

    memcpy(ring.public_keys, key->ring.public_keys, sizeof ring.public_keys);
    if (new_public_key)
        memcpy(ring.public_keys[role], new_public_key, X25519_SIZE);
    buffer_put(&ring.epochs, key->ring.epochs.data, key->ring.epochs.size);
    if (is_set(ring.public_keys[STORE_SO]) && (is_set(ring.public_keys[STORE_USER]) || !token->has_user_pin))
        rv = start_epoch(&ring, token->id.slot);
    keyring_encode(&plain, &ring);
    if (rv == CKR_OK && (ring.epochs.failed || plain.failed))
        rv = fail(CKR_HOST_MEMORY, "no memory for a token's keyring");
    if (rv != CKR_OK)
        goto out;

    commit(key, (struct reader){ .data = plain.data, .size = plain.size }, ring.commitment);
    memcpy(token->commitment, ring.commitment, sizeof token->commitment);
    if ((rv = record_put_token(store, token)) == CKR_OK &&
        (rv = put_copy(store, &token->id, key, &ring, STORE_SO)) == CKR_OK)
        rv = token->has_user_pin ? put_copy(store, &token->id, key, &ring, STORE_USER)
                                 : record_delete_role(store, token->id.slot, STORE_USER);
out:
    buffer_clear(&ring.epochs);
    buffer_clear(&plain);
    return rv;
}
