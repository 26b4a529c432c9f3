#include "store/login.h"

#include "store/records/pin_attempt.h"

CK_RV store_login(struct store *store, const struct store_token_id *token, enum store_role role,
                  const void *pin, size_t pin_size, struct store_key **key)
{
    struct attempt attempt = { .store = store, .token = token, .role = role };
    CK_RV rv = attempt_run(&attempt, pin, pin_size);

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

    if ((rv = key_wrap(key, token, STORE_USER, pin, pin_size, &record)) != CKR_OK ||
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
    struct attempt attempt = { .store = store, .token = token, .role = role };
    struct pin_record record;
    CK_RV rv = attempt_run(&attempt, old_pin, old_size);

    if (rv != CKR_OK)
        return rv;
    rv = key_wrap(attempt.key, token, role, new_pin, new_size, &record);
    store_key_release(attempt.key);
    if (rv != CKR_OK || (rv = transaction_begin(store, TRANSACTION_WRITE)) != CKR_OK)
        return rv;
    if ((rv = attempt_confirm(&attempt)) == CKR_OK)
        rv = record_put_pin(store, token, role, &record);
    return transaction_end(store, rv);
}
