#include "store/token.h"

#include "crypto/random.h"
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

/* Gives the token a new instance and a new key, which then exists only inside the SO's record. */
static CK_RV new_instance(struct store_token *token, const unsigned char *label, const void *so_pin,
                          size_t pin_size, struct pin_record *record)
{
    struct store_key *key = NULL;
    CK_RV rv;

    memcpy(token->label, label, sizeof token->label);
    token->has_user_pin = false;
    if ((rv = random_bytes(token->id.instance, sizeof token->id.instance)) == CKR_OK &&
        (rv = token_key_generate(&token->id, &key)) == CKR_OK)
        rv = token_key_wrap(key, &token->id, STORE_SO, so_pin, pin_size, record);
    store_key_release(key);
    return rv;
}

static CK_RV put_instance(struct store *store, const struct store_token *token,
                          const struct pin_record *record)
{
    CK_RV rv = record_put_token(store, token);

    return rv == CKR_OK ? record_put_pin(store, &token->id, STORE_SO, record) : rv;
}

static CK_RV create(struct store *store, uint32_t slot, const unsigned char *label, const void *so_pin,
                    size_t pin_size)
{
    struct store_token token = { .id.slot = slot };
    struct counters counters;
    struct pin_record record;
    uint32_t count;
    CK_RV rv;

    if ((rv = store_token_count(store, &count)) != CKR_OK ||
        (rv = record_check_blank_slot(store, slot, count)) != CKR_OK ||
        (rv = random_hex_digits(token.serial, sizeof token.serial)) != CKR_OK ||
        (rv = new_instance(&token, label, so_pin, pin_size, &record)) != CKR_OK ||
        (rv = transaction_begin(store, TRANSACTION_CREATE)) != CKR_OK)
        return rv;
    if ((rv = record_get_counters(store, &counters)) == CKR_OK &&
        (rv = record_check_blank_slot(store, slot, counters.tokens)) == CKR_OK &&
        (rv = put_instance(store, &token, &record)) == CKR_OK) {
        counters.tokens++;
        rv = record_put_counters(store, &counters);
    }
    return transaction_end(store, rv);
}

static CK_RV replace(struct store *store, const struct store_token *old, const unsigned char *label,
                     const void *so_pin, size_t pin_size)
{
    struct pin_attempt attempt = { .store = store, .token = &old->id, .role = STORE_SO };
    struct store_token token = *old;
    struct pin_record record;
    CK_RV rv = pin_attempt_run(&attempt, so_pin, pin_size);

    store_key_release(attempt.key);
    if (rv != CKR_OK || (rv = new_instance(&token, label, so_pin, pin_size, &record)) != CKR_OK ||
        (rv = transaction_begin(store, TRANSACTION_WRITE)) != CKR_OK)
        return rv;
    if ((rv = pin_attempt_confirm(&attempt)) == CKR_OK &&
        (rv = row_delete_all(store, token.id.slot)) == CKR_OK &&
        (rv = record_delete_pin(store, token.id.slot, STORE_USER)) == CKR_OK)
        rv = put_instance(store, &token, &record);
    return transaction_end(store, rv);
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

CK_RV store_login(struct store *store, const struct store_token_id *token, enum store_role role,
                  const void *pin, size_t pin_size, struct store_key **key)
{
    struct pin_attempt attempt = { .store = store, .token = token, .role = role };
    CK_RV rv = pin_attempt_run(&attempt, pin, pin_size);

    if (key)
        *key = attempt.key;
    else
        store_key_release(attempt.key);
    return rv;
}

CK_RV store_pin_init(struct store *store, const struct store_token_id *token, const struct store_key *key,
                     const void *pin, size_t pin_size)
{
    struct store_token current;
    struct pin_record record;
    CK_RV rv;

    if ((rv = token_key_wrap(key, token, STORE_USER, pin, pin_size, &record)) != CKR_OK ||
        (rv = transaction_begin(store, TRANSACTION_WRITE)) != CKR_OK)
        return rv;
    if ((rv = record_get_instance(store, token, &current)) == CKR_OK &&
        (rv = record_put_pin(store, token, STORE_USER, &record)) == CKR_OK) {
        current.has_user_pin = true;
        rv = record_put_token(store, &current);
    }
    return transaction_end(store, rv);
}

CK_RV store_pin_change(struct store *store, const struct store_token_id *token, enum store_role role,
                       const void *old_pin, size_t old_size, const void *new_pin, size_t new_size)
{
    struct pin_attempt attempt = { .store = store, .token = token, .role = role };
    struct pin_record record;
    CK_RV rv = pin_attempt_run(&attempt, old_pin, old_size);

    if (rv != CKR_OK)
        return rv;
    rv = token_key_wrap(attempt.key, token, role, new_pin, new_size, &record);
    store_key_release(attempt.key);
    if (rv != CKR_OK || (rv = transaction_begin(store, TRANSACTION_WRITE)) != CKR_OK)
        return rv;
    if ((rv = pin_attempt_confirm(&attempt)) == CKR_OK)
        rv = record_put_pin(store, token, role, &record);
    return transaction_end(store, rv);
}
