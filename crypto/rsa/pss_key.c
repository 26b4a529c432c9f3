#include "crypto/rsa/pss_key.h"

#include "common/log.h"
#include "crypto/der.h"

#include <string.h>

enum { ARC_MGF1 = 8, ARC_PSS = 10, FIRST_FIELD = 0xa0, DEFAULT_SALT_SIZE = 20 };

/* Takes an object identifier, and tells whether it is this one of PKCS#1's. */
static bool take_pkcs1_oid(struct reader *in, uint8_t arc)
{
    const uint8_t wanted[] = { 0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 0x01, 0x01, arc };
    struct reader oid = der_get(in, DER_OID);
    return oid.size == sizeof wanted && memcmp(oid.data, wanted, sizeof wanted) == 0;
}

bool pss_key_is(struct reader algorithm)
{
    return take_pkcs1_oid(&algorithm, ARC_PSS);
}

/* False if the field is left out for its default. */
static bool take_field(struct reader *in, unsigned number, struct reader *field)
{
    bool present = !in->failed && in->size > 0 && in->data[0] == FIRST_FIELD + number;
    if (present)
        *field = der_get(in, (enum der_tag)in->data[0]);
    return present;
}

/* NULL for an unknown one. */
static const struct digest_algorithm *read_hash(struct reader field)
{
    struct reader algorithm = der_get(&field, DER_SEQUENCE);
    struct reader oid = der_get(&algorithm, DER_OID);
    return digest_by_oid(oid.data, oid.size);
}

static const struct digest_algorithm *read_mask(struct reader field)
{
    struct reader algorithm = der_get(&field, DER_SEQUENCE);
    return take_pkcs1_oid(&algorithm, ARC_MGF1) ? read_hash(algorithm) : NULL;
}

/* SIZE_MAX unless it is from 0 to 32,767. */
static size_t read_number(struct reader field)
{
    struct reader digits = der_get(&field, DER_INTEGER);
    if (digits.size == 0 || digits.size > 2 || digits.data[0] >> 7)
        return SIZE_MAX;
    return digits.size == 1 ? digits.data[0] : (size_t)digits.data[0] << 8 | digits.data[1];
}

CK_RV pss_key_read_limits(struct reader algorithm, struct pss_params *limits)
{
    *limits = (struct pss_params){ 0 };
    der_get(&algorithm, DER_OID);
    if (reader_done(&algorithm))
        return CKR_OK;

    struct reader fields = der_get(&algorithm, DER_SEQUENCE), field;
    limits->hash = take_field(&fields, 0, &field) ? read_hash(field) : &digest_sha1;
    limits->mgf_hash = take_field(&fields, 1, &field) ? read_mask(field) : &digest_sha1;
    limits->salt_size = take_field(&fields, 2, &field) ? read_number(field) : DEFAULT_SALT_SIZE;
    size_t trailer = take_field(&fields, 3, &field) ? read_number(field) : 1;
    if (!reader_done(&fields) || !reader_done(&algorithm) || limits->salt_size == SIZE_MAX || trailer != 1)
        return fail(CKR_ATTRIBUTE_VALUE_INVALID, "the parameters of the RSA-PSS key are malformed");
    if (!limits->hash || !limits->mgf_hash)
        return fail(CKR_ATTRIBUTE_VALUE_INVALID,
                    "the RSA-PSS key is bound to a hash or a mask that the token lacks");
    return CKR_OK;
}

CK_RV pss_key_check(const struct pss_params *limits, const struct pss_params *asked)
{
    if (limits->hash && (asked->hash != limits->hash || asked->mgf_hash != limits->mgf_hash ||
                         asked->salt_size < limits->salt_size))
        return fail(CKR_MECHANISM_PARAM_INVALID,
                    "the key is only for PSS with %s, MGF1 with %s, and a salt of %zu bytes or more",
                    limits->hash->name, limits->mgf_hash->name, limits->salt_size);
    return CKR_OK;
}
