/* Between an object's attributes and its rows: what is sealed, and what the seal and the checksum cover. */
#ifndef STORE_RECORDS_ENVELOPE_H
#define STORE_RECORDS_ENVELOPE_H

#include "store/object.h"
#include "store/records/row.h"

/* Seals the attributes and inserts their rows, in the caller's transaction. */
MUST_CHECK CK_RV envelope_put(const struct store_access *access, uint64_t id, uint64_t revision,
                              const struct attrs *attrs);

/* Checks and opens an untrusted body. Fills attrs, which the caller clears on failure too. */
MUST_CHECK CK_RV envelope_open(const struct store_access *access, const struct head *head,
                               const struct body *body, struct attrs *attrs);

#endif
