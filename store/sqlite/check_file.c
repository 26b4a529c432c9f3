/* The part of a check that concerns no one token. Its repairs only rebuild what other rows imply. */
#include "store/check/check.h"

#include "crypto/random.h"
#include "store/check/finding.h"
#include "store/check/keyrings.h"
#include "store/check/saved_rows.h"
#include "store/records/lookup.h"
#include "store/records/record.h"
#include "store/sqlite/schema.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* One row may hold several lines, under a heading that names the database. */
static void add_lines(struct store_check *check, const char *text)
{
    for (size_t length; *text; text += length + (text[length] == '\n')) {
        length = strcspn(text, "\n");
        if (strncmp(text, "*** in database", strlen("*** in database")) != 0)
            finding_add(check, "SQLite reports: %.*s", (int)length, text);
    }
}

static CK_RV check_pages(struct store *store, struct store_check *check)
{
    uint64_t before = check->faults;
    sqlite3_stmt *row;
    CK_RV rv;

    for (rv = sql_query(&store->sql, "PRAGMA integrity_check(20)", SQL_NO_VALUES, &row); row;
         rv = sql_next(&store->sql, &row)) {
        const char *text = (const char *)sqlite3_column_text(row, 0);
        if (!text)
            return CKR_HOST_MEMORY;
        if (strcmp(text, "ok") != 0)
            add_lines(check, text);
    }
    rv = finding_of(store, rv, "a part of the file", "", check);
    if (rv == CKR_OK && check->repair && check->faults > before)
        rv = transaction_change(store, "REINDEX", SQL_NO_VALUES);
    return rv;
}

static CK_RV check_schema(struct store *store, struct store_check *check)
{
    CK_RV rv = CKR_OK;

    for (const struct schema_part *part = schema_parts; rv == CKR_OK && store->sql.db && part->name; part++) {
        sqlite3_stmt *row;

        if (part->format > store->format)
            continue;
        rv = sql_query(&store->sql, "SELECT 1 FROM sqlite_master WHERE name = CAST(? AS TEXT)",
                       SQL_VALUES(SQL_BLOB(part->name, strlen(part->name))), &row);
        if (rv != CKR_OK || row)
            continue;
        finding_add(check, "the table or index %s is missing; a repair makes it anew", part->name);
        if (check->repair)
            rv = transaction_change(store, part->create, SQL_NO_VALUES);
    }
    return check->repair ? rv : finding_of(store, rv, "the list of tables", "", check);
}

static CK_RV check_lookup(struct store *store, struct store_check *check)
{
    int64_t count;
    CK_RV rv = lookup_count_disagreements(store, &count);

    if (rv != CKR_OK || count == 0)
        return finding_of(store, rv, "the index by subject", "", check);
    finding_add(check,
                "the copies of the index by subject disagree on %" PRId64 " of its rows; a repair mends it",
                count);
    return check->repair ? lookup_drop_doubtful(store) : CKR_OK;
}

/* The highest id that the rows show to have been used. One that damage has made absurd is left out. */
static CK_RV get_last_id(struct store *store, uint64_t *id)
{
    sqlite3_stmt *row;
    CK_RV rv = sql_query(&store->sql,
                         "SELECT max(last) FROM (SELECT max(id) AS last FROM objects WHERE id < ?1"
                         " UNION ALL SELECT max(id) FROM catalog WHERE id < ?1"
                         " UNION ALL SELECT max(object) FROM removals WHERE object < ?1) WHERE last > 0",
                         SQL_VALUES(SQL_INT(STORE_MAX_OBJECT_ID / 2)), &row);

    *id = row ? (uint64_t)sqlite3_column_int64(row, 0) : 0;
    return rv;
}

static CK_RV check_counters(struct store *store, uint32_t tokens, struct store_check *check)
{
    struct counters counters, implied = { .tokens = tokens };
    CK_RV rv = get_last_id(store, &implied.last_object);

    if (rv != CKR_OK)
        return finding_of(store, rv, "the highest id of an object", "", check);
    if ((rv = record_get_counters(store, &counters)) == CKR_OK && counters.last_object < implied.last_object)
        rv = transaction_damage(store, "counter record", 0, "is out of date");
    bool repair = check->repair && transaction_found_damage(store, rv);
    rv = finding_of(store, rv, "the record of counters", "a repair rebuilds it", check);
    if (repair && (rv = saved_rows_add(store, check, SAVED_COUNTERS, 0)) == CKR_OK)
        rv = record_put_counters(store, &implied);
    return rv;
}

/* Each PIN's record holds the instance, which is all that the objects need of their token's. */
static CK_RV rebuild_token(struct store *store, uint32_t slot)
{
    struct store_token token = { .id.slot = slot };
    char label[STORE_LABEL_SIZE + 1];
    CK_RV rv = record_get_pin_instance(store, STORE_USER, &token.id);

    token.has_user_pin = rv == CKR_OK;
    if (transaction_found_damage(store, rv))
        rv = record_get_pin_instance(store, STORE_SO, &token.id);
    if (rv != CKR_OK)
        return transaction_found_damage(store, rv) ? CKR_OK : rv;
    memset(token.label, ' ', sizeof token.label);
    memcpy(token.label, label, (size_t)snprintf(label, sizeof label, "recovered-%u", slot));
    if ((rv = keyrings_take_commitment(store, &token, &(bool){ false })) == CKR_OK)
        rv = random_hex_digits(token.serial, sizeof token.serial);
    return rv == CKR_OK ? record_put_token(store, &token) : rv;
}

static CK_RV check_commitment(struct store *store, struct store_token *token, const char *subject,
                              struct store_check *check)
{
    bool changed;
    CK_RV rv = keyrings_take_commitment(store, token, &changed);

    if (rv != CKR_OK || !changed)
        return check->repair ? rv : finding_of(store, rv, "a keyring", "", check);
    finding_add(check, "%s does not fit its keyrings; a repair mends it", subject);
    if (check->repair && (rv = saved_rows_add(store, check, SAVED_TOKENS, token->id.slot)) == CKR_OK)
        rv = record_put_token(store, token);
    return rv;
}

static CK_RV check_token_record(struct store *store, uint32_t slot, struct store_check *check)
{
    struct store_token token;
    char subject[64];
    CK_RV rv = record_get_token(store, slot, &token);
    bool repair = check->repair && transaction_found_damage(store, rv);

    snprintf(subject, sizeof subject, "the record of the token in slot %u", slot);
    if (rv == CKR_OK)
        return check_commitment(store, &token, subject, check);
    rv = finding_of(store, rv, subject, "a repair rebuilds it from a PIN's, under a new label", check);
    if (repair && (rv = saved_rows_add(store, check, SAVED_TOKENS, slot)) == CKR_OK)
        rv = rebuild_token(store, slot);
    return rv;
}

static CK_RV check_file(struct store *store, struct store_check *check)
{
    uint32_t tokens = 0;
    CK_RV rv = check_pages(store, check);

    if (rv != CKR_OK || (rv = check_schema(store, check)) != CKR_OK ||
        (rv = check_lookup(store, check)) != CKR_OK)
        return rv;
    if ((rv = record_count_tokens(store, &tokens)) != CKR_OK)
        return finding_of(store, rv, "the record of counters", "no token's is left either", check);
    rv = check_counters(store, tokens, check);
    for (uint32_t slot = 0; rv == CKR_OK && slot < tokens; slot++)
        rv = check_token_record(store, slot, check);
    return rv;
}

CK_RV store_check_file(struct store *store, struct store_check *check)
{
    CK_RV rv = transaction_begin(store, check->repair ? TRANSACTION_WRITE : TRANSACTION_READ);

    check->saved[0] = '\0';
    return rv == CKR_OK ? finding_end(store, check_file(store, check), check) : rv;
}
