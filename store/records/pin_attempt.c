/*
 * Argon2id runs first, with no lock held, and tells nothing. Then, under one hold of the write lock, the
 * attempt is committed as a failure, the key is unwrapped, and success clears the count. So nobody learns an
 * answer that was not counted, by killing us or by guessing in parallel, and right PINs in parallel never
 * lock each other out.
 *
 * A former PIN is not counted. Recognising one costs an Argon2id for each, which a right PIN should not pay.
 * So it is looked for beforehand only if there are failures already. The first failure is counted, and given
 * back if it proves to be a former PIN. However many servers still give one, they hold one try at most.
 */
#include "store/records/pin_attempt.h"

#include "common/log.h"
#include "common/secret.h"

#include <openssl/crypto.h>
#include <string.h>

enum { MAX_RESTARTS = 5 };

enum former { FORMER_UNKNOWN, FORMER_NO, FORMER_YES };

/* A PIN as given, and what has been worked out about it for the attempt's record. */
struct guess {
    const void *pin;
    size_t size;
    uint8_t stretched[PIN_KEY_SIZE];
    enum former former;
};

static CK_RV refuse(const struct pin_attempt *attempt, CK_RV rv, const char *why)
{
    return fail(rv, "the %s PIN of token %u in %s %s", attempt->role == STORE_USER ? "user's" : "SO",
                attempt->token->slot, attempt->store->file.path, why);
}

static CK_RV get_pin(const struct pin_attempt *attempt, struct store_token *token, struct pin_record *record)
{
    CK_RV rv = record_get_instance(attempt->store, attempt->token, token);

    if (rv != CKR_OK)
        return rv;
    if (attempt->role == STORE_USER && !token->has_user_pin)
        return refuse(attempt, CKR_USER_PIN_NOT_INITIALIZED, "has not been set");
    rv = record_get_pin(attempt->store, attempt->token, attempt->role, record);
    if (rv == CKR_OK && record->failures >= STORE_PIN_TRIES && !attempt->unlock)
        return refuse(attempt, CKR_PIN_LOCKED, "is locked");
    return rv;
}

/* An upgrade keeps the salt, and every change draws a new one. */
static bool same_pin(const struct pin_record *a, const struct pin_record *b)
{
    return memcmp(&a->parameters, &b->parameters, sizeof a->parameters) == 0;
}

/*
 * Commits the count and keeps the lock. A store that cannot be written must still sign, so the count then
 * stays in memory. Either way the SQL transaction is over.
 */
static CK_RV save_failures(struct pin_attempt *attempt, uint32_t failures)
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
    return rv;
}

static CK_RV look_among_former(const struct pin_record *record, struct guess *guess)
{
    uint8_t stretched[PIN_KEY_SIZE], verifier[SEAL_MAC_SIZE];
    CK_RV rv = CKR_OK;

    guess->former = FORMER_NO;
    for (size_t i = 0; i < record->former_count && guess->former == FORMER_NO; i++) {
        if ((rv = pin_stretch(&record->former[i].parameters, guess->pin, guess->size, stretched)) != CKR_OK)
            break;
        token_key_verifier(stretched, verifier);
        if (CRYPTO_memcmp(verifier, record->former[i].verifier, sizeof verifier) == 0)
            guess->former = FORMER_YES;
    }
    secret_wipe(stretched, sizeof stretched);
    secret_wipe(verifier, sizeof verifier);
    return rv;
}

/* Gives the role its key pair. The login stands even if that fails, and the next one tries again. */
static void upgrade(struct pin_attempt *attempt, struct store_token *token, const uint8_t *stretched)
{
    struct store *store = attempt->store;
    struct new_pin made = { .role = attempt->role, .record.parameters = attempt->record.parameters };
    CK_RV rv = sql_begin(&store->sql);

    if (rv == CKR_OK &&
        (rv = token_key_wrap_stretched(attempt->key, &token->id, stretched, &made)) == CKR_OK &&
        (rv = record_replace_pin(store, &token->id, made.role, &made.record)) == CKR_OK)
        rv = keyring_advance(store, token, attempt->key, made.role, made.public_key);
    rv = sql_finish(&store->sql, rv);
    /* If only the commit's last sync failed, the new record is there. */
    if (rv != CKR_OK && sql_begin(&store->sql) == CKR_OK)
        rv = sql_finish(&store->sql, record_get_pin(store, &token->id, made.role, &made.record));
    if (rv == CKR_OK && made.record.format > 1)
        token_key_set_private(attempt->key, made.private_key);
    else
        log_info("token %u of the store %s keeps a PIN of format 1 for now", token->id.slot,
                 store->file.path);
    secret_wipe(&made, sizeof made);
}

/* A former PIN may have been set again, so it too is tried. */
static CK_RV count_and_check(struct pin_attempt *attempt, struct store_token *token,
                             const struct guess *guess)
{
    struct store *store = attempt->store;
    uint32_t failures = attempt->record.failures;
    CK_RV rv;

    if (attempt->unlock && !store->file.writable)
        return refuse(attempt, CKR_TOKEN_WRITE_PROTECTED, "can be unlocked only by who may write the store");
    if (!attempt->uncounted && guess->former != FORMER_YES && failures < STORE_PIN_TRIES) {
        (void)save_failures(attempt, failures + 1);
        if ((rv = sql_begin(&store->sql)) != CKR_OK)
            return rv;
    }
    rv = token_key_unwrap(guess->stretched, attempt->token, attempt->role, &attempt->record, &attempt->key);
    if (rv == CKR_PIN_INCORRECT)
        return rv;

    /* After any other error nothing was learnt, and the attempt is given back. */
    bool right = rv == CKR_OK;
    if (right)
        rv = keyring_open(store, token, attempt->key);
    CK_RV saved =
        attempt->uncounted ? sql_finish(&store->sql, CKR_OK) : save_failures(attempt, right ? 0 : failures);
    if (rv == CKR_OK && attempt->unlock)
        rv = saved;
    if (rv == CKR_OK && saved == CKR_OK && store->file.writable && attempt->record.format == 1)
        upgrade(attempt, token, guess->stretched);
    return rv == CKR_OK ? sql_begin(&store->sql) : rv;
}

static CK_RV give_back(struct pin_attempt *attempt)
{
    struct store_token token;
    struct pin_record current;
    CK_RV rv = transaction_begin(attempt->store, TRANSACTION_WRITE);

    if (rv != CKR_OK)
        return rv;
    if ((rv = record_get_instance(attempt->store, attempt->token, &token)) == CKR_OK &&
        (rv = record_get_pin(attempt->store, attempt->token, attempt->role, &current)) == CKR_OK &&
        same_pin(&current, &attempt->record) && current.failures > 0) {
        attempt->record = current;
        (void)save_failures(attempt, current.failures - 1);
        rv = sql_begin(&attempt->store->sql);
    }
    return transaction_end(attempt->store, rv);
}

/* Counts nothing and sets *again if the record has changed so that Argon2id has more to do. */
static CK_RV check(struct pin_attempt *attempt, const struct guess *guess, struct pin_record *current,
                   bool *again)
{
    struct store_token token;
    CK_RV rv = transaction_begin(attempt->store, TRANSACTION_WRITE);

    *again = false;
    if (rv != CKR_OK)
        return rv;
    if ((rv = get_pin(attempt, &token, current)) == CKR_OK) {
        *again = !same_pin(current, &attempt->record) ||
                 (current->failures > 0 && current->former_count > 0 && guess->former == FORMER_UNKNOWN);
        if (!*again) {
            attempt->record = *current;
            rv = count_and_check(attempt, &token, guess);
        }
    }
    return transaction_end(attempt->store, rv);
}

static CK_RV run(struct pin_attempt *attempt, struct guess *guess)
{
    struct store_token token;
    struct pin_record current;
    bool again = true;
    CK_RV rv;

    if ((rv = transaction_begin(attempt->store, TRANSACTION_READ)) != CKR_OK ||
        (rv = transaction_end(attempt->store, get_pin(attempt, &token, &current))) != CKR_OK)
        return rv;
    for (int i = 0; rv == CKR_OK && again; i++) {
        if (i == MAX_RESTARTS)
            return refuse(attempt, CKR_FUNCTION_FAILED, "keeps being changed");
        if (i > 0 && same_pin(&current, &attempt->record)) {
            rv = look_among_former(&current, guess);
        } else {
            attempt->record = current;
            guess->former = FORMER_UNKNOWN;
            rv = pin_stretch(&current.parameters, guess->pin, guess->size, guess->stretched);
        }
        if (rv == CKR_OK)
            rv = check(attempt, guess, &current, &again);
    }
    if (rv != CKR_PIN_INCORRECT)
        return rv;
    if (guess->former == FORMER_UNKNOWN && look_among_former(&attempt->record, guess) == CKR_OK &&
        guess->former == FORMER_YES && !attempt->uncounted && (rv = give_back(attempt)) != CKR_OK)
        return rv;
    return guess->former == FORMER_YES
               ? refuse(attempt, STORE_FORMER_PIN, "has been changed from the one given")
               : refuse(attempt, CKR_PIN_INCORRECT, "is wrong");
}

CK_RV pin_attempt_run(struct pin_attempt *attempt, const void *pin, size_t pin_size)
{
    struct guess guess = { .pin = pin, .size = pin_size };

    attempt->key = NULL;
    CK_RV rv = run(attempt, &guess);
    if (rv == CKR_OK && attempt->key)
        token_key_keep_stretched(attempt->store, attempt->key, guess.stretched);
    secret_wipe(&guess, sizeof guess);
    if (rv != CKR_OK) {
        store_key_release(attempt->key);
        attempt->key = NULL;
    }
    return rv;
}

CK_RV pin_attempt_confirm(const struct pin_attempt *attempt)
{
    struct store_token token;
    struct pin_record current;
    CK_RV rv = get_pin(attempt, &token, &current);

    if (rv == CKR_OK && !same_pin(&current, &attempt->record))
        return refuse(attempt, STORE_FORMER_PIN, "has just been changed");
    return rv;
}
