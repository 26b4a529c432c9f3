/* Inside the store: what can still be told of a damaged object. */
#ifndef STORE_CHECK_DESCRIBE_H
#define STORE_CHECK_DESCRIBE_H

#include "store/object.h"
#include "store/records/row.h"

enum { DESCRIPTION_SIZE = 160 };

/* Such as: object 7 (private key "www"). Needs a transaction. */
void describe_object(const struct store_access *access, const struct head *head, char name[DESCRIPTION_SIZE]);

#endif
