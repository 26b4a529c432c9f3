#include "token/object/certificate.h"

#include "common/log.h"
#include "crypto/digest.h"
#include "token/object/template.h"

enum { LAST_CATEGORY = 3 };

static bool is_empty(const struct attrs *attrs, CK_ATTRIBUTE_TYPE type)
{
    const struct attr *attr = attrs_find(attrs, type);
    return !attr || attr->size == 0;
}

/* PKCS#11, 4.6.2: the start of the value's SHA-1 hash. */
static CK_RV set_check_value(struct attrs *attrs)
{
    const struct attr *value = attrs_find(attrs, CKA_VALUE);
    uint8_t hash[DIGEST_MAX_SIZE];
    digest_once(&digest_sha1, value->value, value->size, hash);
    return template_set_check_value(attrs, hash);
}

CK_RV certificate_complete(struct attrs *attrs)
{
    if (is_empty(attrs, CKA_VALUE) && is_empty(attrs, CKA_URL))
        return fail(CKR_TEMPLATE_INCOMPLETE, "a certificate needs CKA_VALUE or CKA_URL");
    if (is_empty(attrs, CKA_VALUE) &&
        (is_empty(attrs, CKA_HASH_OF_SUBJECT_PUBLIC_KEY) || is_empty(attrs, CKA_HASH_OF_ISSUER_PUBLIC_KEY)))
        return fail(CKR_TEMPLATE_INCOMPLETE,
                    "a certificate given by URL needs the hashes of both public keys");
    if (attrs_get_ulong(attrs, CKA_CERTIFICATE_CATEGORY, 0) > LAST_CATEGORY)
        return fail(CKR_ATTRIBUTE_VALUE_INVALID, "CKA_CERTIFICATE_CATEGORY runs from 0 to %d", LAST_CATEGORY);
    return set_check_value(attrs);
}
