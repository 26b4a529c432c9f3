/* The check of one token's PINs, objects and ledger. */
#include "store/check/check.h"

#include "store/check/describe.h"
#include "store/check/finding.h"
#include "store/records/access.h"
#include "store/records/envelope.h"
#include "store/records/ledger.h"
#include "store/records/token_key.h"
#include "store/removals.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

struct job {
    const struct store_access *access;
    struct store_check *check;
    struct ledger found;
    bool found_is_exact; /* no damaged object has made its sums doubtful */
    bool unreadable;     /* SQLite failed, so not even the count holds */
    bool ledger_asked;   /* only once, at the first damage, because a repair changes it */
    bool none_put_back;  /* its answer */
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
 * catalog says may have been put back, with weaker attributes, and is taken only if the ledger sides with it.
 * *head is NULL if neither fits.
 */
static CK_RV salvage(struct job *job, const struct head heads[ROW_TABLES], const struct head **head,
                     struct attrs *attrs)
{
    const struct store_access *access = job->access;
    CK_RV rv;

    if (!job->ledger_asked) {
        job->ledger_asked = true;
        if ((rv = ledger_confirms_objects(access->store, access->token.slot, &job->none_put_back)) != CKR_OK)
            return rv;
    }
    for (*head = heads; *head < heads + ROW_TABLES; ++*head) {
        if ((*head)->slot == ROW_NO_SLOT ||
            ((*head)->revision < heads[ROW_CATALOG].revision && !job->none_put_back))
            continue;
        rv = open_as(access, *head, attrs);
        if (!transaction_found_damage(access->store, rv))
            return rv;
    }
    *head = NULL;
    return CKR_OK;
}

/* Its revision rises, so that every process reads it again. */
static CK_RV mend(struct job *job, const struct head *head, const struct attrs *attrs)
{
    struct head mended = { .id = head->id, .revision = head->revision + 1 };
    CK_RV rv = row_delete(job->access->store, job->access->token.slot, (uint64_t)head->id);

    ledger_count(&job->found, &mended, 1);
    return rv == CKR_OK ? envelope_put(job->access, (uint64_t)mended.id, (uint64_t)mended.revision, attrs)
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

static CK_RV deal_with_damage(struct job *job, uint64_t id, struct attrs *attrs)
{
    const struct store_access *access = job->access;
    const char *fault = access->store->fault;
    struct head heads[ROW_TABLES];
    const struct head *good;
    char name[NAMING_SIZE];
    CK_RV rv;

    if ((rv = row_get_heads(access->store, id, heads)) != CKR_OK ||
        (rv = salvage(job, heads, &good, attrs)) != CKR_OK)
        return rv;
    bool foreign = !good && may_be_another_tokens(access, heads);
    const struct head *listed = good ? good : row_best_head(heads);
    naming_describe(access, listed, name);
    finding_add(job->check, "%s %s; %s", name, fault,
                good      ? "a repair mends it"
                : foreign ? "it may be another token's, so a repair leaves it"
                          : "a repair removes it");
    if (job->check->repair && good)
        return mend(job, good, attrs);
    if (job->check->repair)
        return foreign ? CKR_OK : discard(access, id);
    ledger_count(&job->found, listed, 1);
    job->found_is_exact = false;
    return CKR_OK;
}

static CK_RV check_object(struct job *job, uint64_t id)
{
    const struct store_access *access = job->access;
    struct attrs attrs = { 0 };
    struct head head;
    CK_RV rv = row_get_head(access->store, access->token.slot, id, &head);

    if (rv == CKR_OBJECT_HANDLE_INVALID) /* only an index lists it, which the file's check reports */
        return CKR_OK;
    job->check->objects++;
    if (rv == CKR_OK && (rv = open_as(access, &head, &attrs)) == CKR_OK) {
        ledger_count(&job->found, &head, 1);
        job->check->unopened += head.sealing != SEALING_NONE && !access->key;
    } else if (transaction_found_damage(access->store, rv)) {
        rv = deal_with_damage(job, id, &attrs);
    }
    attrs_clear(&attrs);
    if (rv != CKR_DEVICE_ERROR || job->check->repair)
        return rv;
    char subject[NAMING_SIZE];
    snprintf(subject, sizeof subject, "object %" PRIu64, id);
    job->unreadable = true;
    return finding_of(access->store, rv, subject, "", job->check);
}

/* The ids are gathered first, because a repair changes the tables. */
static CK_RV check_objects(struct job *job)
{
    struct buffer ids = { 0 };
    sqlite3_stmt *row;
    CK_RV rv;

    for (rv = row_list(job->access->store, job->access->token.slot, &row); row;
         rv = sql_next(&job->access->store->sql, &row))
        buffer_put_u64(&ids, (uint64_t)sqlite3_column_int64(row, 0));
    if (ids.failed)
        rv = CKR_HOST_MEMORY;
    job->unreadable = rv != CKR_OK;
    if (!job->check->repair)
        rv = finding_of(job->access->store, rv, "the list of objects", "", job->check);
    for (struct reader next = { .data = ids.data, .size = ids.size }; rv == CKR_OK && next.size > 0;)
        rv = check_object(job, reader_get_u64(&next));
    buffer_clear(&ids);
    return rv;
}

static CK_RV check_ledger(const struct job *job)
{
    struct store *store = job->access->store;
    struct ledger kept;
    CK_RV rv = record_get_ledger(store, job->access->token.slot, &kept);

    if (rv != CKR_OK)
        return finding_of(store, rv, "the ledger", "a repair rebuilds it", job->check);
    int64_t lost = (int64_t)(kept.objects - job->found.objects);
    if (lost > 0)
        finding_add(job->check,
                    "%" PRId64 " object%s gone without trace, unless the ledger is an old one; "
                    "a repair accepts the loss",
                    lost, lost == 1 ? " is" : "s are");
    else if (job->found_is_exact && memcmp(&kept, &job->found, sizeof kept) != 0)
        finding_add(job->check, "an old copy of an object or of the ledger has been put back, or the ledger "
                                "is lost; a repair accepts the objects as they are");
    return CKR_OK;
}

static CK_RV check_token(struct job *job)
{
    const struct store_access *access = job->access;
    CK_RV rv;

    if ((rv = check_pins(access, job->check)) != CKR_OK || (rv = check_objects(job)) != CKR_OK)
        return rv;
    if (job->check->repair)
        return record_put_ledger(access->store, access->token.slot, &job->found);
    return job->unreadable ? CKR_OK : check_ledger(job);
}

CK_RV store_check_token(const struct store_access *access, struct store_check *check)
{
    struct job job = { .access = access, .check = check, .found_is_exact = true };
    CK_RV rv = check->repair || access->key ? key_require(access->key, &access->token) : CKR_OK;

    if (rv == CKR_OK)
        rv = transaction_begin(access->store, check->repair ? TRANSACTION_WRITE : TRANSACTION_READ);
    return rv == CKR_OK ? finding_end(access->store, check_token(&job), check) : rv;
}
