#include "store/records/tag.h"

#include "common/log.h"
#include "crypto/digest.h"
#include "store/records/encoding.h"
#include "store/records/token_key.h"

const CK_ATTRIBUTE_TYPE tag_attributes[TAG_COLUMNS] = { CKA_CLASS, CKA_ID, CKA_LABEL };

CK_RV tag_compute(const struct store_key *key, enum tag_column column, const void *value, size_t size,
                  int64_t *tag)
{
    uint8_t hash[SHA256_DIGEST_LENGTH] = { 0 };
    struct buffer input = { 0 };
    CK_RV rv = CKR_OK;

    buffer_put_u64(&input, tag_attributes[column]);
    if (column == TAG_CLASS)
        encoding_put_ulongs(&input, value, size);
    else
        buffer_put(&input, value, size);

    if (input.failed)
        rv = fail(CKR_HOST_MEMORY, "no memory to hash attribute %#lx", tag_attributes[column]);
    else if (key)
        seal_mac(key->tagging, input.data, input.size, hash);
    else
        digest_once(&digest_sha256, input.data, input.size, hash);
    buffer_clear(&input);

    /* 63 bits, because SQLite's integers are signed. A collision only adds a candidate. */
    *tag = (int64_t)(reader_get_u64(&(struct reader){ .data = hash, .size = sizeof hash }) >> 1);
    return rv;
}
