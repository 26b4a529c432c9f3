#include "store/token.h"

#include "crypto/random.h"
#include "store/records/blank.h"
#include "store/records/pin_attempt.h"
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

/* Gives the token a new instance and a new key, which then exists only inside the officer's record. */
static CK_RV begin_life(struct store_token *token, const unsigned char *label, const void *so_pin,
                        size_t pin_size, struct pin_record *record)
{
    struct store_key *key = NULL;
    CK_RV rv;

    memcpy(token->label, label, sizeof token->label);
    token->has_user_pin = false;
    if ((rv = random_bytes(token->id.instance, sizeof token->id.instance)) == CKR_OK &&
        (rv = key_generate(&token->id, &key)) == CKR_OK)
        rv = key_wrap(key, &token->id, STORE_SO, so_pin, pin_size, record);
    store_key_release(key);
    return rv;
}

static CK_RV put_life(struct store *store, const struct store_token *token, const struct pin_record *record)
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
        (rv = blank_check(store, slot, count)) != CKR_OK ||
        (rv = blank_draw_serial(token.serial)) != CKR_OK ||
        (rv = begin_life(&token, label, so_pin, pin_size, &record)) != CKR_OK ||
        (rv = transaction_begin(store, TRANSACTION_CREATE)) != CKR_OK)
        return rv;
    if ((rv = record_get_counters(store, &counters)) == CKR_OK &&
        (rv = blank_check(store, slot, counters.tokens)) == CKR_OK &&
        (rv = put_life(store, &token, &record)) == CKR_OK) {
        counters.tokens++;
        rv = record_put_counters(store, &counters);
    }
    return transaction_end(store, rv);
}

static CK_RV replace(struct store *store, const struct store_token *old, const unsigned char *label,
                     const void *so_pin, size_t pin_size)
{
    struct attempt attempt = { .store = store, .token = &old->id, .role = STORE_SO };
    struct store_token token = *old;
    struct pin_record record;
    CK_RV rv = attempt_run(&attempt, so_pin, pin_size);

    store_key_release(attempt.key);
    if (rv != CKR_OK || (rv = begin_life(&token, label, so_pin, pin_size, &record)) != CKR_OK ||
        (rv = transaction_begin(store, TRANSACTION_WRITE)) != CKR_OK)
        return rv;
    if ((rv = attempt_confirm(&attempt)) == CKR_OK && (rv = row_delete_all(store, token.id.slot)) == CKR_OK &&
        (rv = record_delete_pin(store, token.id.slot, STORE_USER)) == CKR_OK)
        rv = put_life(store, &token, &record);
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
