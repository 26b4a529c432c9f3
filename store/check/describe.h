/* Inside the store: what can still be told of a damaged object. */
#ifndef STORE_CHECK_DESCRIBE_H
#define STORE_CHECK_DESCRIBE_H

#include "store/object.h"
#include "store/records/row.h"

enum { DESCRIPTION_SIZE = 160, LABEL_SHOWN = 80 };

/* Such as "private key". NULL for a class after CKO_SECRET_KEY. */
const char *describe_class(CK_OBJECT_CLASS class);

/* Such as: object 7 (private key "www"). known has the recovered attributes. Needs a transaction. */
void describe_object(const struct store_access *access, const struct head *head, const struct attrs *known,
                     char name[DESCRIPTION_SIZE]);

#endif
