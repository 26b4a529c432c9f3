#include "store/token.h"

#include "common/secret.h"
#include "crypto/random.h"
#include "store/object.h"
#include "store/records/pin_attempt.h"
#include "store/records/record.h"
#include "store/records/row.h"

#include <string.h>

CK_RV store_token_count(struct store *store, uint32_t *count)
{
    CK_RV rv = transaction_begin(store, TRANSACTION_READ);

    if (rv == CKR_OK)
        rv = transaction_end(store, record_count_tokens(store, count));
    if (rv != CKR_OK)
        *count = 0;
    return rv;
}

/* A damaged PIN shows as locked, which in effect it is, so that the other role can still use the token. */
static CK_RV get_failures(struct store *store, struct store_token *token, enum store_role role)
{
    struct pin_record pin;
    CK_RV rv = record_get_pin(store, &token->id, role, &pin);

    token->failures[role] = rv == CKR_OK ? pin.failures : STORE_PIN_TRIES;
    if (rv == CKR_OK && (!token->format || pin.format < token->format))
        token->format = pin.format;
    return transaction_found_damage(store, rv) ? CKR_OK : rv;
}

CK_RV store_token_read(struct store *store, uint32_t slot, struct store_token *token)
{
    CK_RV rv = transaction_begin(store, TRANSACTION_READ);

    if (rv == CKR_OK) {
        if ((rv = record_get_token(store, slot, token)) == CKR_OK &&
            (rv = get_failures(store, token, STORE_SO)) == CKR_OK && token->has_user_pin)
            rv = get_failures(store, token, STORE_USER);
        rv = transaction_end(store, rv);
    }
    if (rv != CKR_OK)
        *token = (struct store_token){ 0 };
    return rv;
}

/* Stores a PIN, and the keyring that its key pair opens. */
static CK_RV put_pin(struct store *store, struct store_token *token, const struct store_key *key,
                     const struct new_pin *pin)
{
    CK_RV rv = record_replace_pin(store, &token->id, pin->role, &pin->record);

    return rv == CKR_OK ? keyring_advance(store, token, key, pin->role, pin->public_key) : rv;
}

/* A token with a new instance and a new key, before it is stored. */
struct instance {
    struct store_token token;
    struct store_key *key;
    struct new_pin so_pin;
};

/* Set the slot and the serial number first. Pair with instance_clear, whatever this returns. */
static CK_RV instance_make(struct instance *made, const unsigned char *label, const void *so_pin,
                           size_t pin_size)
{
    struct store_token_id *id = &made->token.id;
    CK_RV rv;

    memcpy(made->token.label, label, sizeof made->token.label);
    if ((rv = random_bytes(id->instance, sizeof id->instance)) == CKR_OK &&
        (rv = token_key_from_root(id, NULL, &made->key)) == CKR_OK)
        rv = token_key_wrap(made->key, id, STORE_SO, so_pin, pin_size, &made->so_pin);
    return rv;
}

static void instance_clear(struct instance *made)
{
    store_key_release(made->key);
    secret_wipe(made, sizeof *made);
}

static CK_RV create(struct store *store, uint32_t slot, const unsigned char *label, const void *so_pin,
                    size_t pin_size)
{
    struct instance made = { .token.id.slot = slot };
    struct counters counters;
    uint32_t count;
    CK_RV rv;

    if ((rv = store_token_count(store, &count)) != CKR_OK ||
        (rv = record_check_blank_slot(store, slot, count)) != CKR_OK ||
        (rv = random_hex_digits(made.token.serial, sizeof made.token.serial)) != CKR_OK ||
        (rv = instance_make(&made, label, so_pin, pin_size)) != CKR_OK ||
        (rv = transaction_begin(store, TRANSACTION_CREATE)) != CKR_OK)
        goto out;
    if ((rv = record_get_counters(store, &counters)) == CKR_OK &&
        (rv = record_check_blank_slot(store, slot, counters.tokens)) == CKR_OK &&
        (rv = put_pin(store, &made.token, made.key, &made.so_pin)) == CKR_OK) {
        counters.tokens++;
        rv = record_put_counters(store, &counters);
    }
    rv = transaction_end(store, rv);
out:
    instance_clear(&made);
    return rv;
}

static CK_RV replace(struct store *store, const struct store_token *old, const unsigned char *label,
                     const void *so_pin, size_t pin_size)
{
    struct pin_attempt attempt = { .store = store, .token = &old->id, .role = STORE_SO };
    struct instance made = { .token.id.slot = old->id.slot };
    CK_RV rv = pin_attempt_run(&attempt, so_pin, pin_size);

    store_key_release(attempt.key);
    memcpy(made.token.serial, old->serial, sizeof old->serial);
    if (rv == CKR_OK && (rv = instance_make(&made, label, so_pin, pin_size)) == CKR_OK &&
        (rv = transaction_begin(store, TRANSACTION_WRITE)) == CKR_OK) {
        if ((rv = pin_attempt_confirm(&attempt)) == CKR_OK &&
            (rv = row_delete_all(store, old->id.slot)) == CKR_OK)
            rv = put_pin(store, &made.token, made.key, &made.so_pin);
        rv = transaction_end(store, rv);
    }
    instance_clear(&made);
    return rv;
}

CK_RV store_token_init(struct store *store, uint32_t slot, bool blank,
                       const unsigned char label[STORE_LABEL_SIZE], const void *so_pin, size_t pin_size)
{
    struct store_token old;
    CK_RV rv = blank ? CKR_TOKEN_NOT_PRESENT : store_token_read(store, slot, &old);

    if (rv == CKR_TOKEN_NOT_PRESENT)
        return create(store, slot, label, so_pin, pin_size);
    return rv == CKR_OK ? replace(store, &old, label, so_pin, pin_size) : rv;
}

static CK_RV log_in(struct pin_attempt attempt, const void *pin, size_t pin_size, struct store_key **key)
{
    CK_RV rv = pin_attempt_run(&attempt, pin, pin_size);

    if (key)
        *key = attempt.key;
    else
        store_key_release(attempt.key);
    return rv;
}

CK_RV store_login(struct store *store, const struct store_token_id *token, enum store_role role,
                  const void *pin, size_t pin_size, struct store_key **key)
{
    return log_in((struct pin_attempt){ .store = store, .token = token, .role = role }, pin, pin_size, key);
}

CK_RV store_login_uncounted(struct store *store, const struct store_token_id *token, const void *pin,
                            size_t pin_size, struct store_key **key)
{
    return log_in(
        (struct pin_attempt){ .store = store, .token = token, .role = STORE_USER, .uncounted = true }, pin,
        pin_size, key);
}

CK_RV store_login_renew(struct store *store, const struct store_token_id *token, struct store_key *login,
                        const void *pin, size_t pin_size, bool counted)
{
    struct pin_attempt attempt = {
        .store = store, .token = token, .role = login->role, .uncounted = !counted
    };
    CK_RV rv = record_begin_access(&(struct store_access){ store, *token, login }, TRANSACTION_READ);

    if (rv != CKR_OK ||
        (rv = transaction_end(store, login->stale ? CKR_OK : CKR_USER_ALREADY_LOGGED_IN)) != CKR_OK ||
        (rv = pin_attempt_run(&attempt, pin, pin_size)) != CKR_OK)
        return rv;
    pthread_mutex_lock(&store->mutex);
    token_key_set_private(login, attempt.key->private_key);
    token_key_keep_stretched(store, login, attempt.key->stretched);
    login->has_private_key = attempt.key->has_private_key;
    pthread_mutex_unlock(&store->mutex);
    store_key_release(attempt.key);
    return CKR_OK;
}

CK_RV store_pin_unlock(struct store *store, const struct store_token_id *token, enum store_role role,
                       const void *pin, size_t pin_size)
{
    struct pin_attempt attempt = { .store = store, .token = token, .role = role, .unlock = true };
    CK_RV rv = pin_attempt_run(&attempt, pin, pin_size);

    store_key_release(attempt.key);
    return rv;
}

CK_RV store_pin_init(struct store *store, const struct store_token_id *token, struct store_key *key,
                     const void *pin, size_t pin_size)
{
    struct store_token current;
    struct new_pin made;
    CK_RV rv;

    if ((rv = token_key_wrap(key, token, STORE_USER, pin, pin_size, &made)) != CKR_OK ||
        (rv = transaction_begin(store, TRANSACTION_WRITE)) != CKR_OK)
        goto out;
    if ((rv = record_get_instance(store, token, &current)) == CKR_OK &&
        (rv = keyring_require_newest(store, &current, key)) == CKR_OK &&
        (rv = random_bytes(&current.last_reset, sizeof current.last_reset)) == CKR_OK) {
        current.has_user_pin = true;
        rv = put_pin(store, &current, key, &made);
    }
    rv = transaction_end(store, rv);
out:
    secret_wipe(&made, sizeof made);
    return rv;
}

CK_RV store_pin_change(struct store *store, const struct store_token_id *token, enum store_role role,
                       struct store_key *login, const void *old_pin, size_t old_size, const void *new_pin,
                       size_t new_size)
{
    struct pin_attempt attempt = { .store = store, .token = token, .role = role };
    struct store_token current;
    struct new_pin made;
    CK_RV rv;

    if ((rv = pin_attempt_run(&attempt, old_pin, old_size)) != CKR_OK ||
        (rv = token_key_wrap(attempt.key, token, role, new_pin, new_size, &made)) != CKR_OK ||
        (rv = transaction_begin(store, TRANSACTION_WRITE)) != CKR_OK)
        goto out;
    if ((rv = pin_attempt_confirm(&attempt)) == CKR_OK &&
        (rv = record_get_instance(store, token, &current)) == CKR_OK &&
        (rv = keyring_require_newest(store, &current, attempt.key)) == CKR_OK &&
        (rv = put_pin(store, &current, attempt.key, &made)) == CKR_OK &&
        (rv = sql_finish(&store->sql, CKR_OK)) == CKR_OK) {
        /* After the commit and under the lock, so that no other thread finds the login stale. */
        if (login) {
            token_key_set_private(login, made.private_key);
            token_key_keep_stretched(store, login, made.stretched);
        }
        rv = sql_begin(&store->sql);
    }
    rv = transaction_end(store, rv);
out:
    store_key_release(attempt.key);
    secret_wipe(&made, sizeof made);
    return rv;
}
