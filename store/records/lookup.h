/*
 * The index by subject, and by issuer and serial number. Each of the two tables of objects has a table of
 * these tags beside it, and a search asks both. They are derived from the attributes, and can always be made
 * again. Calls need a transaction, except lookup_fill.
 */
#ifndef STORE_RECORDS_LOOKUP_H
#define STORE_RECORDS_LOOKUP_H

#include "store/object.h"
#include "store/records/row.h"

/* The first format of the store that has the tables. */
enum { LOOKUP_FORMAT = 2 };

enum lookup_column { LOOKUP_SUBJECT, LOOKUP_SERIAL, LOOKUP_COLUMNS };

/* In place of a tag: the value is absent or empty, or the object has not been read yet and may match. */
enum { LOOKUP_NONE = -1, LOOKUP_PENDING = -2, LOOKUP_PENDING_PRIVATE = -3 };

struct lookup_values {
    struct reader subject, issuer, serial;
};

/* key is NULL for an object that is not private. */
MUST_CHECK CK_RV lookup_compute_tags(const struct store_key *key, const struct lookup_values *values,
                                     int64_t tags[LOOKUP_COLUMNS]);

MUST_CHECK CK_RV lookup_put(const struct store_access *access, const struct head *head,
                            const struct attrs *attrs);
MUST_CHECK CK_RV lookup_delete(struct store *store, uint64_t id);
MUST_CHECK CK_RV lookup_delete_all(struct store *store, uint32_t slot);

/* Whether every object has a row, so that a search may rely on the index. */
MUST_CHECK CK_RV lookup_is_complete(struct store *store, bool *complete);

/* Whether the token has an object that is pending, and that this login might read. */
MUST_CHECK CK_RV lookup_has_pending(const struct store_access *access, bool *pending);

/* Indexes the objects that a store of format 1 brought, or that have lost their rows, as far as it can. */
MUST_CHECK CK_RV lookup_fill(const struct store_access *access);

/* For a check: the number of objects of which the two tables disagree. */
MUST_CHECK CK_RV lookup_count_disagreements(struct store *store, int64_t *count);

/* For a repair: deletes those rows, and any whose object is gone. */
MUST_CHECK CK_RV lookup_drop_doubtful(struct store *store);

/* For a check: whether both tables would hide this object from a search. */
MUST_CHECK CK_RV lookup_hides(const struct store_access *access, const struct head *head,
                              const struct attrs *attrs, bool *hides);

#endif
