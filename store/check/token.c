/* The check of one token's PINs, objects and ledger. */
#include "store/check/check.h"

#include "store/check/describe.h"
#include "store/check/finding.h"
#include "store/records/envelope.h"
#include "store/records/ledger.h"
#include "store/records/record.h"
#include "store/records/token_key.h"
#include "store/removals.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

struct token_check {
    const struct store_access *access;
    struct store_check *check;
    struct ledger found;
    bool found_is_exact; /* no damaged object has made its sums doubtful */
    bool unreadable;     /* SQLite failed, so not even the count holds */
    bool ledger_asked;   /* only once, at the first damage, because a repair changes it */
    bool no_rollback;    /* its answer */
};

static CK_RV check_pins(const struct store_access *access, struct store_check *check)
{
    struct store_token token;
    struct pin_record pin;
    CK_RV rv = record_get_instance(access->store, &access->token, &token);

    if (rv == CKR_OK)
        rv = finding_of(access->store, record_get_pin(access->store, &token.id, STORE_SO, &pin),
                        "the record of the SO PIN", "the user can still use the token", check);
    if (rv == CKR_OK && token.has_user_pin)
        rv = finding_of(access->store, record_get_pin(access->store, &token.id, STORE_USER, &pin),
                        "the record of the user's PIN", "the SO can set a new one", check);
    return rv;
}

/* Without the key, a private object counts as read once its checksum is right. */
static CK_RV open_as(const struct store_access *access, const struct head *head, struct attrs *attrs)
{
    struct body body;
    CK_RV rv = row_get_body(access->store, (uint64_t)head->id, &body);

    attrs_clear(attrs);
    if (rv == CKR_OK)
        rv = envelope_open(access, head, &body, attrs);
    return rv == CKR_USER_NOT_LOGGED_IN ? CKR_OK : rv;
}

/*
 * Where only one of the two heads is damaged, the body opens under the other. One that is older than the
 * catalog says may have been put back, with weaker attributes, and is taken only if the ledger agrees with
 * it. *head is NULL if neither fits.
 */
static CK_RV salvage(struct token_check *state, const struct head heads[ROW_TABLES], const struct head **head,
                     struct attrs *attrs)
{
    const struct store_access *access = state->access;
    CK_RV rv;

    if (!state->ledger_asked) {
        state->ledger_asked = true;
        if ((rv = ledger_confirms_objects(access->store, access->token.slot, &state->no_rollback)) != CKR_OK)
            return rv;
    }
    for (*head = heads; *head < heads + ROW_TABLES; ++*head) {
        if ((*head)->slot == ROW_NO_SLOT ||
            ((*head)->revision < heads[ROW_CATALOG].revision && !state->no_rollback))
            continue;
        rv = open_as(access, *head, attrs);
        if (!transaction_found_damage(access->store, rv))
            return rv;
    }
    *head = NULL;
    return CKR_OK;
}

/* Its revision rises, so that every process reads it again. */
static CK_RV rewrite(struct token_check *state, const struct head *head, const struct attrs *attrs)
{
    struct head mended = { .id = head->id, .revision = head->revision + 1 };
    CK_RV rv = row_delete(state->access->store, state->access->token.slot, (uint64_t)head->id);

    ledger_count(&state->found, &mended, 1);
    return rv == CKR_OK ? envelope_put(state->access, (uint64_t)mended.id, (uint64_t)mended.revision, attrs)
                        : rv;
}

static CK_RV discard(const struct store_access *access, uint64_t id)
{
    CK_RV rv = removals_note(access->store, id);

    return rv == CKR_OK ? row_delete(access->store, access->token.slot, id) : rv;
}

static bool may_be_another_tokens(const struct store_access *access, const struct head heads[ROW_TABLES])
{
    return heads[ROW_OBJECTS].slot != ROW_NO_SLOT && heads[ROW_CATALOG].slot != ROW_NO_SLOT &&
           (heads[ROW_OBJECTS].slot != access->token.slot || heads[ROW_CATALOG].slot != access->token.slot);
}

static CK_RV handle_damage(struct token_check *state, uint64_t id, struct attrs *attrs)
{
    const struct store_access *access = state->access;
    const char *fault = access->store->fault;
    struct head heads[ROW_TABLES];
    const struct head *good;
    char name[DESCRIPTION_SIZE];
    CK_RV rv;

    if ((rv = row_get_heads(access->store, id, heads)) != CKR_OK ||
        (rv = salvage(state, heads, &good, attrs)) != CKR_OK)
        return rv;
    bool foreign = !good && may_be_another_tokens(access, heads);
    const struct head *listed = good ? good : row_best_head(heads);
    describe_object(access, listed, name);
    finding_add(state->check, "%s %s; %s", name, fault,
                good      ? "a repair mends it"
                : foreign ? "it may be another token's, so a repair leaves it"
                          : "a repair removes it");
    if (state->check->repair && good)
        return rewrite(state, good, attrs);
    if (state->check->repair)
        return foreign ? CKR_OK : discard(access, id);
    ledger_count(&state->found, listed, 1);
    state->found_is_exact = false;
    return CKR_OK;
}

static CK_RV check_object(struct token_check *state, uint64_t id)
{
    const struct store_access *access = state->access;
    struct attrs attrs = { 0 };
    struct head head;
    CK_RV rv = row_get_head(access->store, access->token.slot, id, &head);

    if (rv == CKR_OBJECT_HANDLE_INVALID) /* only an index lists it, which the file's check reports */
        return CKR_OK;
    state->check->objects++;
    if (rv == CKR_OK && (rv = open_as(access, &head, &attrs)) == CKR_OK) {
        ledger_count(&state->found, &head, 1);
        state->check->unopened += head.sealing != SEALING_NONE && !access->key;
    } else if (transaction_found_damage(access->store, rv)) {
        rv = handle_damage(state, id, &attrs);
    }
    attrs_clear(&attrs);
    if (rv != CKR_DEVICE_ERROR || state->check->repair)
        return rv;
    char subject[DESCRIPTION_SIZE];
    snprintf(subject, sizeof subject, "object %" PRIu64, id);
    state->unreadable = true;
    return finding_of(access->store, rv, subject, "", state->check);
}

/* The ids are gathered first, because a repair changes the tables. */
static CK_RV check_objects(struct token_check *state)
{
    struct buffer ids = { 0 };
    sqlite3_stmt *row;
    CK_RV rv;

    for (rv = row_list(state->access->store, state->access->token.slot, &row); row;
         rv = sql_next(&state->access->store->sql, &row))
        buffer_put_u64(&ids, (uint64_t)sqlite3_column_int64(row, 0));
    if (ids.failed)
        rv = CKR_HOST_MEMORY;
    state->unreadable = rv != CKR_OK;
    if (!state->check->repair)
        rv = finding_of(state->access->store, rv, "the list of objects", "", state->check);
    for (struct reader next = { .data = ids.data, .size = ids.size }; rv == CKR_OK && next.size > 0;)
        rv = check_object(state, reader_get_u64(&next));
    buffer_clear(&ids);
    return rv;
}

static CK_RV check_ledger(const struct token_check *state)
{
    struct store *store = state->access->store;
    struct ledger kept;
    CK_RV rv = record_get_ledger(store, state->access->token.slot, &kept);

    if (rv != CKR_OK)
        return finding_of(store, rv, "the ledger", "a repair rebuilds it", state->check);
    int64_t lost = (int64_t)(kept.objects - state->found.objects);
    if (lost > 0)
        finding_add(state->check,
                    "%" PRId64 " object%s gone without trace, unless the ledger is an old one; "
                    "a repair accepts the loss",
                    lost, lost == 1 ? " is" : "s are");
    else if (state->found_is_exact && memcmp(&kept, &state->found, sizeof kept) != 0)
        finding_add(state->check,
                    "an old copy of an object or of the ledger has been put back, or the ledger "
                    "is lost; a repair accepts the objects as they are");
    return CKR_OK;
}

static CK_RV check_token(struct token_check *state)
{
    const struct store_access *access = state->access;
    CK_RV rv;

    if ((rv = check_pins(access, state->check)) != CKR_OK || (rv = check_objects(state)) != CKR_OK)
        return rv;
    if (state->check->repair)
        return record_put_ledger(access->store, access->token.slot, &state->found);
    return state->unreadable ? CKR_OK : check_ledger(state);
}

CK_RV store_check_token(const struct store_access *access, struct store_check *check)
{
    struct token_check state = { .access = access, .check = check, .found_is_exact = true };
    CK_RV rv = check->repair || access->key ? token_key_require(access->key, &access->token) : CKR_OK;

    if (rv == CKR_OK)
        rv = record_begin_access(access, check->repair ? TRANSACTION_WRITE : TRANSACTION_READ);
    return rv == CKR_OK ? finding_end(access->store, check_token(&state), check) : rv;
}
