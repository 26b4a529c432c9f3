/* The start of every transaction on a token's objects. */
#ifndef STORE_RECORDS_ACCESS_H
#define STORE_RECORDS_ACCESS_H

#include "store/object.h"
#include "store/records/record.h"

/* transaction_begin, and the check that the token is still the caller's instance. */
MUST_CHECK static inline CK_RV access_begin(const struct store_access *access, enum transaction_mode mode)
{
    struct store_token token;
    CK_RV rv = transaction_begin(access->store, mode);

    if (rv == CKR_OK && (rv = record_get_instance(access->store, &access->token, &token)) != CKR_OK)
        return transaction_end(access->store, rv);
    return rv;
}

#endif
