/* The short hashes by which objects are indexed. Those of private objects are keyed. */
#ifndef STORE_RECORDS_TAG_H
#define STORE_RECORDS_TAG_H

#include "store/login.h"

enum tag_column { TAG_CLASS, TAG_ID, TAG_LABEL, TAG_COLUMNS };

extern const CK_ATTRIBUTE_TYPE tag_attributes[TAG_COLUMNS];

/* value is as PKCS#11 passes it. key is NULL for an object that is not private. */
MUST_CHECK CK_RV tag_compute(const struct store_key *key, enum tag_column column, const void *value,
                             size_t size, int64_t *tag);

#endif
