#include "tests/support/values.h"

#include <openssl/crypto.h>

const struct hash hashes[HASH_COUNT_WITH_SHA3] = {
    { "SHA1", 20, CKM_SHA_1, CKM_SHA1_RSA_PKCS, CKM_SHA1_RSA_PKCS_PSS, CKG_MGF1_SHA1 },
    { "SHA224", 28, CKM_SHA224, CKM_SHA224_RSA_PKCS, CKM_SHA224_RSA_PKCS_PSS, CKG_MGF1_SHA224 },
    { "SHA256", 32, CKM_SHA256, CKM_SHA256_RSA_PKCS, CKM_SHA256_RSA_PKCS_PSS, CKG_MGF1_SHA256 },
    { "SHA384", 48, CKM_SHA384, CKM_SHA384_RSA_PKCS, CKM_SHA384_RSA_PKCS_PSS, CKG_MGF1_SHA384 },
    { "SHA512", 64, CKM_SHA512, CKM_SHA512_RSA_PKCS, CKM_SHA512_RSA_PKCS_PSS, CKG_MGF1_SHA512 },
    { "SHA3-224", 28, CKM_SHA3_224, CKM_SHA3_224_RSA_PKCS, CKM_SHA3_224_RSA_PKCS_PSS, CKG_MGF1_SHA3_224 },
    { "SHA3-256", 32, CKM_SHA3_256, CKM_SHA3_256_RSA_PKCS, CKM_SHA3_256_RSA_PKCS_PSS, CKG_MGF1_SHA3_256 },
    { "SHA3-384", 48, CKM_SHA3_384, CKM_SHA3_384_RSA_PKCS, CKM_SHA3_384_RSA_PKCS_PSS, CKG_MGF1_SHA3_384 },
    { "SHA3-512", 64, CKM_SHA3_512, CKM_SHA3_512_RSA_PKCS, CKM_SHA3_512_RSA_PKCS_PSS, CKG_MGF1_SHA3_512 },
};

struct bytes bytes_filled(size_t size, CK_BYTE byte)
{
    return (struct bytes){ memset(test_alloc(size), byte, size), size };
}

struct bytes bytes_random(size_t size)
{
    struct bytes result = bytes_filled(size, 0);
    test_random_bytes(result.data, size);
    return result;
}

struct bytes bytes_copy(const void *data, size_t size)
{
    struct bytes result = bytes_filled(size, 0);
    if (size > 0)
        memcpy(result.data, data, size);
    return result;
}

struct bytes bytes_of_hex(const char *hex)
{
    struct bytes bytes = bytes_filled(strlen(hex) / 2, 0);
    CHECK(OPENSSL_hexstr2buf_ex(bytes.data, bytes.size, NULL, hex, '\0'));
    return bytes;
}

struct bytes bytes_join(struct bytes first, struct bytes second)
{
    struct bytes result = bytes_filled(first.size + second.size, 0);
    memcpy(mempcpy(result.data, first.data, first.size), second.data, second.size);
    return result;
}

struct bytes bytes_widened(struct bytes bytes, size_t size)
{
    CHECK(bytes.size <= size);
    return bytes_join(bytes_filled(size - bytes.size, 0), bytes);
}

struct bytes bytes_damaged(struct bytes bytes, size_t index)
{
    CHECK(index < bytes.size);
    struct bytes result = bytes_copy(bytes.data, bytes.size);
    result.data[index] ^= 2; /* An odd number stays odd. */
    return result;
}

bool bytes_equal(struct bytes first, struct bytes second)
{
    return first.size == second.size && (first.size == 0 || memcmp(first.data, second.data, first.size) == 0);
}

void bytes_check_same(const char *file, int line, const char *what, struct bytes got, struct bytes want)
{
    test_check_bytes(file, line, what, got.data, got.size, want.data, want.size);
}

CK_ATTRIBUTE attribute_of(CK_ATTRIBUTE_TYPE type, struct bytes value)
{
    return (CK_ATTRIBUTE){ type, value.data, value.size };
}

static void attrs_put(struct attrs *attrs, CK_ATTRIBUTE attribute)
{
    CK_ULONG at = 0;
    while (at < attrs->count && attrs->items[at].type != attribute.type)
        at++;
    if (attribute.pValue)
        attribute.pValue = bytes_copy(attribute.pValue, attribute.ulValueLen).data;
    attrs->items[at] = attribute;
    if (at == attrs->count)
        attrs->count++;
}

struct attrs attrs_with(struct attrs base, struct attrs more)
{
    struct attrs result = { test_alloc((base.count + more.count) * sizeof(CK_ATTRIBUTE)), 0 };
    for (CK_ULONG i = 0; i < base.count; i++)
        attrs_put(&result, base.items[i]);
    for (CK_ULONG i = 0; i < more.count; i++)
        attrs_put(&result, more.items[i]);
    return result;
}

struct attrs attrs_without(struct attrs base, CK_ATTRIBUTE_TYPE type)
{
    struct attrs result = { test_alloc(base.count * sizeof(CK_ATTRIBUTE)), 0 };
    for (CK_ULONG i = 0; i < base.count; i++)
        if (base.items[i].type != type)
            attrs_put(&result, base.items[i]);
    return result;
}

struct attrs attrs_of_data(const char *label, struct attrs more)
{
    return attrs_with(ATTRS(A_ULONG(CKA_CLASS, CKO_DATA), A_FALSE(CKA_TOKEN), A_FALSE(CKA_PRIVATE),
                            A_TEXT(CKA_LABEL, label), A_TEXT(CKA_VALUE, label)),
                      more);
}

CK_MECHANISM *mech_with(CK_MECHANISM_TYPE type, struct bytes parameter)
{
    CK_MECHANISM *mechanism = test_alloc(sizeof(*mechanism));
    *mechanism = (CK_MECHANISM){ type, parameter.data, parameter.size };
    return mechanism;
}

CK_MECHANISM *mech_pss(CK_MECHANISM_TYPE type, const struct hash *hash, const struct hash *mask, size_t salt)
{
    CK_RSA_PKCS_PSS_PARAMS parameters = { hash->digest, mask->mgf, salt };
    return mech_with(type, bytes_copy(&parameters, sizeof(parameters)));
}

CK_MECHANISM *mech_oaep(const struct hash *hash, const struct hash *mask, struct bytes label)
{
    CK_RSA_PKCS_OAEP_PARAMS parameters = { hash->digest, mask->mgf, CKZ_DATA_SPECIFIED,
                                           label.size ? label.data : NULL, label.size };
    return mech_with(CKM_RSA_PKCS_OAEP, bytes_copy(&parameters, sizeof(parameters)));
}
