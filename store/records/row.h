/*
 * An object's two rows. Its head stands both in `objects`, with the body, and in `catalog`. Searches ask both
 * tables and reads compare them, so no single damaged row or page can hide an object. Calls need a
 * transaction.
 */
#ifndef STORE_RECORDS_ROW_H
#define STORE_RECORDS_ROW_H

#include "store/sqlite/transaction.h"
#include "store/token.h"

/* Tags are the short hashes by which objects are indexed. Those of private objects are keyed. */
enum tag_column { TAG_CLASS, TAG_ID, TAG_LABEL, TAG_COLUMNS };

extern const CK_ATTRIBUTE_TYPE row_tag_attributes[TAG_COLUMNS];

/* value is as PKCS#11 passes it. key is NULL for an object that is not private. */
MUST_CHECK CK_RV row_compute_tag(const struct store_key *key, enum tag_column column, const void *value,
                                 size_t size, int64_t *tag);

/* The tag of any bytes. Clears them. */
MUST_CHECK CK_RV row_hash_tag(const struct store_key *key, struct buffer *input, int64_t *tag);

enum sealing { SEALING_NONE = 0, SEALING_SECRETS = 1, SEALING_WHOLE = 2 };

/* The slot in the head of a row that is missing. */
enum { ROW_NO_SLOT = -1 };

/* The columns as SQLite holds them. No padding, so heads compare with memcmp. */
struct head {
    int64_t id;
    int64_t slot;
    int64_t revision;
    int64_t sealing;
    int64_t tags[TAG_COLUMNS];
};

/* Views of bytes that belong to someone else. */
struct body {
    uint32_t format; /* in 2, `sealed` starts with the id of an epoch */
    struct reader checksum;
    struct reader clear;
    struct reader sealed;
};

enum row_table { ROW_OBJECTS, ROW_CATALOG, ROW_TABLES };

/* Both heads as they are stored, unchecked. */
MUST_CHECK CK_RV row_get_heads(struct store *store, uint64_t id, struct head heads[ROW_TABLES]);

/* The catalog's, unless that is missing. */
static inline const struct head *row_best_head(const struct head heads[ROW_TABLES])
{
    return &heads[heads[ROW_CATALOG].slot != ROW_NO_SLOT ? ROW_CATALOG : ROW_OBJECTS];
}

/* The ids that either table has in a slot, in rising order, as rows for sql_next. */
MUST_CHECK CK_RV row_list(struct store *store, uint32_t slot, sqlite3_stmt **row);

/*
 * CKR_OBJECT_HANDLE_INVALID if neither table has the object in that slot, and CKR_DEVICE_ERROR if they
 * disagree. In both cases head is what `objects` holds.
 */
MUST_CHECK CK_RV row_get_head(struct store *store, uint32_t slot, uint64_t id, struct head *head);

/* The body lasts until the next change or the end of the transaction. */
MUST_CHECK CK_RV row_get_body(struct store *store, uint64_t id, struct body *body);

/* These keep the token's ledger. They are told the slot, since a damaged row may name another. */
MUST_CHECK CK_RV row_insert(struct store *store, const struct head *head, const struct body *body);
MUST_CHECK CK_RV row_delete(struct store *store, uint32_t slot, uint64_t id);
MUST_CHECK CK_RV row_delete_all(struct store *store, uint32_t slot);

#endif
