/*
 * Argon2id runs first, with no lock held, and tells nothing. Then, under one hold of the write lock, the
 * attempt is committed as a failure, the key is unwrapped, and success clears the count. So nobody learns an
 * answer that was not counted, by killing us or by guessing in parallel, and right PINs in parallel never
 * lock each other out.
 */
#include "store/records/pin_attempt.h"

#include "common/log.h"
#include "common/secret.h"

#include <string.h>

enum { MAX_RESTARTS = 4 };

static CK_RV refuse(const struct pin_attempt *attempt, CK_RV rv, const char *why)
{
    return fail(rv, "the %s PIN of token %u in %s %s", attempt->role == STORE_USER ? "user's" : "SO",
                attempt->token->slot, attempt->store->file.path, why);
}

static CK_RV get_pin(const struct pin_attempt *attempt, struct pin_record *record)
{
    struct store_token token;
    CK_RV rv = record_get_instance(attempt->store, attempt->token, &token);

    if (rv != CKR_OK)
        return rv;
    if (attempt->role == STORE_USER && !token.has_user_pin)
        return refuse(attempt, CKR_USER_PIN_NOT_INITIALIZED, "has not been set");
    rv = record_get_pin(attempt->store, attempt->token, attempt->role, record);
    if (rv == CKR_OK && record->failures >= STORE_PIN_TRIES)
        return refuse(attempt, CKR_PIN_LOCKED, "is locked");
    return rv;
}

static bool same_pin(const struct pin_record *a, const struct pin_record *b)
{
    return memcmp(a->wrapped_key, b->wrapped_key, sizeof a->wrapped_key) == 0;
}

/*
 * Commits the count and keeps the lock. A store that cannot be written must still sign, so the count then
 * stays in memory. Either way the SQL transaction is over.
 */
static void save_failures(struct pin_attempt *attempt, uint32_t failures)
{
    struct store *store = attempt->store;
    struct unsaved_failures *unsaved = &store->unsaved[attempt->token->slot][attempt->role];
    CK_RV rv = CKR_TOKEN_WRITE_PROTECTED;

    attempt->record.failures = failures;
    if (store->file.writable)
        rv = record_put_pin(store, attempt->token, attempt->role, &attempt->record);
    rv = sql_finish(&store->sql, rv);
    if (rv != CKR_OK && failures)
        log_info("the store %s cannot be written, so wrong PINs are counted in memory", store->file.path);
    memcpy(unsaved->salt, attempt->record.parameters.salt, sizeof unsaved->salt);
    unsaved->count = rv == CKR_OK ? 0 : (uint8_t)failures;
}

static CK_RV count_and_check(struct pin_attempt *attempt, const uint8_t *stretched, uint32_t failures)
{
    struct sql *sql = &attempt->store->sql;

    save_failures(attempt, failures + 1);
    CK_RV rv = token_key_unwrap(stretched, attempt->token, attempt->role, &attempt->record, &attempt->key);
    if (rv == CKR_PIN_INCORRECT)
        return refuse(attempt, rv, "is wrong");

    /* After any other error nothing was learnt, and the attempt is given back. */
    CK_RV begun = sql_begin(sql);
    if (begun != CKR_OK)
        return begun;
    save_failures(attempt, rv == CKR_OK ? 0 : failures);
    return rv == CKR_OK ? sql_begin(sql) : rv;
}

/* Sets *changed, and counts nothing, if the PIN was changed while Argon2id ran. */
static CK_RV run_once(struct pin_attempt *attempt, const void *pin, size_t pin_size, bool *changed)
{
    struct store *store = attempt->store;
    uint8_t stretched[PIN_KEY_SIZE];
    struct pin_record current;
    CK_RV rv;

    *changed = false;
    if ((rv = transaction_begin(store, TRANSACTION_READ)) != CKR_OK ||
        (rv = transaction_end(store, get_pin(attempt, &attempt->record))) != CKR_OK ||
        (rv = pin_stretch(&attempt->record.parameters, pin, pin_size, stretched)) != CKR_OK ||
        (rv = transaction_begin(store, TRANSACTION_WRITE)) != CKR_OK)
        goto out;
    if ((rv = get_pin(attempt, &current)) == CKR_OK) {
        *changed = !same_pin(&current, &attempt->record);
        if (!*changed)
            rv = count_and_check(attempt, stretched, current.failures);
    }
    rv = transaction_end(store, rv);
out:
    secret_wipe(stretched, sizeof stretched);
    return rv;
}

CK_RV pin_attempt_run(struct pin_attempt *attempt, const void *pin, size_t pin_size)
{
    attempt->key = NULL;
    for (int i = 0; i < MAX_RESTARTS; i++) {
        bool changed;
        CK_RV rv = run_once(attempt, pin, pin_size, &changed);
        if (rv != CKR_OK) {
            store_key_release(attempt->key);
            attempt->key = NULL;
        }
        if (rv != CKR_OK || !changed)
            return rv;
    }
    return refuse(attempt, CKR_FUNCTION_FAILED, "keeps being changed");
}

CK_RV pin_attempt_confirm(const struct pin_attempt *attempt)
{
    struct pin_record current;
    CK_RV rv = get_pin(attempt, &current);

    if (rv == CKR_OK && !same_pin(&current, &attempt->record))
        return refuse(attempt, CKR_PIN_INCORRECT, "has just been changed");
    return rv;
}
