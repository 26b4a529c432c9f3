/* Inside the store: the lines of a check's report. */
#ifndef STORE_CHECK_FINDING_H
#define STORE_CHECK_FINDING_H

#include "store/check/check.h"

void finding_add(struct store_check *check, const char *format, ...) __attribute__((format(printf, 2, 3)));

/*
 * Turns CKR_DEVICE_ERROR from the last step into a line about subject and CKR_OK. remedy is added if the
 * fault is in a record of ours, and not in what SQLite could read. Any other code is returned as it is.
 */
MUST_CHECK CK_RV finding_of(struct store *store, CK_RV rv, const char *subject, const char *remedy,
                            struct store_check *check);

/* Ends a check's transaction. Only a repair commits, once its copy of the rows is durable. */
MUST_CHECK CK_RV finding_end(struct store *store, CK_RV rv, struct store_check *check);

#endif
