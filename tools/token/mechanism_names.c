#include "tools/token/mechanism_names.h"

#include <stddef.h>

/* clang-format off */
#define ROW(name) { CKM_##name, "CKM_" #name }
#define WITH_HASH(hash) ROW(hash), ROW(hash##_HMAC), ROW(hash##_HMAC_GENERAL), ROW(hash##_RSA_PKCS), \
    ROW(hash##_RSA_PKCS_PSS), ROW(ECDSA_##hash), ROW(HASH_ML_DSA_##hash)

static const struct {
    CK_MECHANISM_TYPE type;
    const char *name;
} rows[] = {
    ROW(RSA_PKCS_KEY_PAIR_GEN), ROW(RSA_PKCS), ROW(RSA_PKCS_PSS), ROW(RSA_PKCS_OAEP), ROW(RSA_X_509),
    ROW(RSA_AES_KEY_WRAP),
    ROW(EC_KEY_PAIR_GEN), ROW(EC_EDWARDS_KEY_PAIR_GEN), ROW(EC_MONTGOMERY_KEY_PAIR_GEN), ROW(ECDSA), ROW(EDDSA),
    ROW(ECDH1_DERIVE),
    ROW(ML_DSA_KEY_PAIR_GEN), ROW(ML_DSA), ROW(HASH_ML_DSA), ROW(HASH_ML_DSA_SHAKE128), ROW(HASH_ML_DSA_SHAKE256),
    ROW(ML_KEM_KEY_PAIR_GEN), ROW(ML_KEM),
    ROW(AES_KEY_GEN), ROW(AES_ECB), ROW(AES_CBC), ROW(AES_CBC_PAD), ROW(AES_CTR), ROW(AES_GCM), ROW(AES_CMAC),
    ROW(AES_CMAC_GENERAL), ROW(AES_KEY_WRAP), ROW(AES_KEY_WRAP_PAD), ROW(AES_KEY_WRAP_KWP),
    ROW(AES_ECB_ENCRYPT_DATA), ROW(AES_CBC_ENCRYPT_DATA),
    ROW(GENERIC_SECRET_KEY_GEN), ROW(HKDF_KEY_GEN), ROW(HKDF_DERIVE), ROW(HKDF_DATA),
    ROW(SHA_1), ROW(SHA_1_HMAC), ROW(SHA_1_HMAC_GENERAL), ROW(SHA1_RSA_PKCS), ROW(SHA1_RSA_PKCS_PSS),
    ROW(ECDSA_SHA1),
    WITH_HASH(SHA224), WITH_HASH(SHA256), WITH_HASH(SHA384), WITH_HASH(SHA512),
    WITH_HASH(SHA3_224), WITH_HASH(SHA3_256), WITH_HASH(SHA3_384), WITH_HASH(SHA3_512),
};
/* clang-format on */

const char *mechanism_name(CK_MECHANISM_TYPE type)
{
    for (size_t i = 0; i < sizeof(rows) / sizeof(*rows); i++) {
        if (rows[i].type == type)
            return rows[i].name;
    }
    return NULL;
}
