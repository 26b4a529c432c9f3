#include "tools/token/hash.h"

#include <openssl/asn1.h>
#include <openssl/evp.h>
#include <string.h>

#define NIST_HASHES "\x60\x86\x48\x01\x65\x03\x04\x02"

static const struct hash hashes[] = {
    { "sha1", 20, CKM_SHA_1, CKG_MGF1_SHA1, "\x2b\x0e\x03\x02\x1a" },
    { "sha224", 28, CKM_SHA224, CKG_MGF1_SHA224, NIST_HASHES "\x04" },
    { "sha256", 32, CKM_SHA256, CKG_MGF1_SHA256, NIST_HASHES "\x01" },
    { "sha384", 48, CKM_SHA384, CKG_MGF1_SHA384, NIST_HASHES "\x02" },
    { "sha512", 64, CKM_SHA512, CKG_MGF1_SHA512, NIST_HASHES "\x03" },
    { "sha3-224", 28, CKM_SHA3_224, CKG_MGF1_SHA3_224, NIST_HASHES "\x07" },
    { "sha3-256", 32, CKM_SHA3_256, CKG_MGF1_SHA3_256, NIST_HASHES "\x08" },
    { "sha3-384", 48, CKM_SHA3_384, CKG_MGF1_SHA3_384, NIST_HASHES "\x09" },
    { "sha3-512", 64, CKM_SHA3_512, CKG_MGF1_SHA3_512, NIST_HASHES "\x0a" },
    { 0 },
};

const struct hash *hash_find(const char *name)
{
    EVP_MD *named = EVP_MD_fetch(NULL, name, NULL);
    const struct hash *found = NULL;

    for (const struct hash *hash = hashes; named != NULL && found == NULL && hash->name != NULL; hash++) {
        if (EVP_MD_is_a(named, hash->name))
            found = hash;
    }
    EVP_MD_free(named);
    return found;
}

const struct hash *hash_of_size(size_t size)
{
    for (const struct hash *hash = hashes; hash->name != NULL; hash++) {
        if (hash->size == size)
            return hash;
    }
    return NULL;
}

size_t hash_put_prefix(const struct hash *hash, uint8_t *out)
{
    int oid_size = (int)strlen(hash->oid);
    int algorithm_size = 2 + oid_size + 2;
    uint8_t *at = out;

    ASN1_put_object(&at, 1, 2 + algorithm_size + 2 + (int)hash->size, V_ASN1_SEQUENCE, V_ASN1_UNIVERSAL);
    ASN1_put_object(&at, 1, algorithm_size, V_ASN1_SEQUENCE, V_ASN1_UNIVERSAL);
    ASN1_put_object(&at, 0, oid_size, V_ASN1_OBJECT, V_ASN1_UNIVERSAL);
    at = mempcpy(at, hash->oid, (size_t)oid_size);
    ASN1_put_object(&at, 0, 0, V_ASN1_NULL, V_ASN1_UNIVERSAL);
    ASN1_put_object(&at, 0, (int)hash->size, V_ASN1_OCTET_STRING, V_ASN1_UNIVERSAL);
    return (size_t)(at - out);
}
