/*
 * Each token's running totals. They show what neither table of objects can: that an object has lost both its
 * rows, or that an older pair of them has been put back. Calls need a transaction.
 */
#ifndef STORE_RECORDS_LEDGER_H
#define STORE_RECORDS_LEDGER_H

#include "store/records/record.h"
#include "store/records/row.h"

/* sign is 1 for an object that is added, and -1 for one that is deleted. */
void ledger_count(struct ledger *ledger, const struct head *head, int sign);

/* The same in the store. A damaged ledger is left as it is, and stops no write. */
MUST_CHECK CK_RV ledger_update(struct store *store, uint32_t slot, const struct head *head, int sign);

/* Whether the ledger is intact, and has the number and the revisions that `objects` has. */
MUST_CHECK CK_RV ledger_confirms_objects(struct store *store, uint32_t slot, bool *confirms);

/* CKR_DEVICE_ERROR if both tables have too few objects. A large token is counted only until it has passed
 * once. */
MUST_CHECK CK_RV ledger_check_none_lost(struct store *store, uint32_t slot);

#endif
