#include "token/mechanism/table.h"

#include "common/log.h"
#include "token/mechanism/curves/ec.h"
#include "token/mechanism/curves/ecdh.h"
#include "token/mechanism/curves/ecx.h"
#include "token/mechanism/digests.h"
#include "token/mechanism/lattice/keys.h"
#include "token/mechanism/rsa.h"
#include "token/mechanism/secret/keys.h"

#include <string.h>

#define ROW(type, flags, scheme, hash)                                                                       \
    {                                                                                                        \
        type, #type, flags, &(scheme), hash                                                                  \
    }
/* CKF_HW marks what can run on the GPU.
 * pkcs11-tool picks a signing mechanism only among those that have it. */
#define SIGNS (CKF_HW | CKF_SIGN | CKF_VERIFY)
#define RECOVERS (CKF_SIGN_RECOVER | CKF_VERIFY_RECOVER)
#define ENCRYPTS (CKF_HW | CKF_ENCRYPT | CKF_DECRYPT)
#define CPU_SIGNS (CKF_SIGN | CKF_VERIFY)
#define CPU_ENCRYPTS (CKF_ENCRYPT | CKF_DECRYPT)
#define WRAPS (CKF_WRAP | CKF_UNWRAP)
#define PAIRS CKF_GENERATE_KEY_PAIR
#define CURVES (CKF_EC_F_P | CKF_EC_NAMEDCURVE | CKF_EC_UNCOMPRESS | CKF_EC_COMPRESS)

/* clang-format off */
const struct mechanism mechanisms[] = {
    ROW(CKM_RSA_PKCS,                SIGNS | RECOVERS | ENCRYPTS | WRAPS, rsa_pkcs1_scheme,          NULL),
    ROW(CKM_SHA1_RSA_PKCS,           SIGNS,                               rsa_pkcs1_scheme,          &digest_sha1),
    ROW(CKM_SHA224_RSA_PKCS,         SIGNS,                               rsa_pkcs1_scheme,          &digest_sha224),
    ROW(CKM_SHA256_RSA_PKCS,         SIGNS,                               rsa_pkcs1_scheme,          &digest_sha256),
    ROW(CKM_SHA384_RSA_PKCS,         SIGNS,                               rsa_pkcs1_scheme,          &digest_sha384),
    ROW(CKM_SHA512_RSA_PKCS,         SIGNS,                               rsa_pkcs1_scheme,          &digest_sha512),
    ROW(CKM_RSA_PKCS_PSS,            SIGNS,                               rsa_pss_scheme,            NULL),
    ROW(CKM_SHA1_RSA_PKCS_PSS,       SIGNS,                               rsa_pss_scheme,            &digest_sha1),
    ROW(CKM_SHA224_RSA_PKCS_PSS,     SIGNS,                               rsa_pss_scheme,            &digest_sha224),
    ROW(CKM_SHA256_RSA_PKCS_PSS,     SIGNS,                               rsa_pss_scheme,            &digest_sha256),
    ROW(CKM_SHA384_RSA_PKCS_PSS,     SIGNS,                               rsa_pss_scheme,            &digest_sha384),
    ROW(CKM_SHA512_RSA_PKCS_PSS,     SIGNS,                               rsa_pss_scheme,            &digest_sha512),
    ROW(CKM_RSA_PKCS_OAEP,           ENCRYPTS | WRAPS,                    rsa_oaep_scheme,           NULL),
    ROW(CKM_RSA_AES_KEY_WRAP,        WRAPS,                               rsa_aes_wrap_scheme,       NULL),
    ROW(CKM_RSA_X_509,               SIGNS | RECOVERS | ENCRYPTS,         rsa_raw_scheme,            NULL),
    ROW(CKM_RSA_PKCS_KEY_PAIR_GEN,   CKF_GENERATE_KEY_PAIR,               rsa_generation_scheme,     NULL),
    ROW(CKM_ECDSA,                   CPU_SIGNS | CURVES,                  ecdsa_scheme,              NULL),
    ROW(CKM_ECDSA_SHA1,              CPU_SIGNS | CURVES,                  ecdsa_scheme,              &digest_sha1),
    ROW(CKM_ECDSA_SHA224,            CPU_SIGNS | CURVES,                  ecdsa_scheme,              &digest_sha224),
    ROW(CKM_ECDSA_SHA256,            CPU_SIGNS | CURVES,                  ecdsa_scheme,              &digest_sha256),
    ROW(CKM_ECDSA_SHA384,            CPU_SIGNS | CURVES,                  ecdsa_scheme,              &digest_sha384),
    ROW(CKM_ECDSA_SHA512,            CPU_SIGNS | CURVES,                  ecdsa_scheme,              &digest_sha512),
    ROW(CKM_EC_KEY_PAIR_GEN,         PAIRS | CURVES,                      ec_generation_scheme,      NULL),
    ROW(CKM_ECDH1_DERIVE,            CKF_DERIVE | CURVES,                 ecdh_scheme,               NULL),
    /* GnuTLS 3.7 generates its keys with the signing mechanism. */
    ROW(CKM_EDDSA,                   CPU_SIGNS | PAIRS,                   eddsa_scheme,              NULL),
    ROW(CKM_EC_EDWARDS_KEY_PAIR_GEN, PAIRS,                               eddsa_scheme,              NULL),
    ROW(CKM_EC_MONTGOMERY_KEY_PAIR_GEN, PAIRS,                            montgomery_generation_scheme, NULL),
    ROW(CKM_AES_KEY_GEN,             CKF_GENERATE,                        aes_generation_scheme,     NULL),
    ROW(CKM_AES_ECB,                 CPU_ENCRYPTS,                        aes_ecb_scheme,            NULL),
    ROW(CKM_AES_CBC,                 CPU_ENCRYPTS | WRAPS,                aes_cbc_scheme,            NULL),
    ROW(CKM_AES_CBC_PAD,             CPU_ENCRYPTS | WRAPS,                aes_cbc_pad_scheme,        NULL),
    ROW(CKM_AES_CTR,                 CPU_ENCRYPTS,                        aes_ctr_scheme,            NULL),
    ROW(CKM_AES_GCM,                 CPU_ENCRYPTS,                        aes_gcm_scheme,            NULL),
    ROW(CKM_AES_KEY_WRAP,            CPU_ENCRYPTS | WRAPS,                aes_wrap_scheme,           NULL),
    ROW(CKM_AES_KEY_WRAP_KWP,        CPU_ENCRYPTS | WRAPS,                aes_wrap_pad_scheme,       NULL),
    /* RFC 5649 too, as in SoftHSM, whose backups must open here. Java, encrypting, means PKCS#7 by it. */
    ROW(CKM_AES_KEY_WRAP_PAD,        WRAPS,                               aes_wrap_pad_scheme,       NULL),
    ROW(CKM_AES_CMAC,                CPU_SIGNS,                           aes_cmac_scheme,           NULL),
    ROW(CKM_AES_CMAC_GENERAL,        CPU_SIGNS,                           aes_cmac_general_scheme,   NULL),
    ROW(CKM_AES_ECB_ENCRYPT_DATA,    CKF_DERIVE,                          aes_ecb_derive_scheme,     NULL),
    ROW(CKM_AES_CBC_ENCRYPT_DATA,    CKF_DERIVE,                          aes_cbc_derive_scheme,     NULL),
    ROW(CKM_HKDF_KEY_GEN,            CKF_GENERATE,                        hkdf_generation_scheme,    NULL),
    ROW(CKM_HKDF_DERIVE,             CKF_DERIVE,                          hkdf_scheme,               NULL),
    ROW(CKM_HKDF_DATA,               CKF_DERIVE,                          hkdf_scheme,               NULL),
    ROW(CKM_GENERIC_SECRET_KEY_GEN,  CKF_GENERATE,                        generic_generation_scheme, NULL),
    ROW(CKM_SHA_1_HMAC,              CPU_SIGNS,                           hmac_scheme,               &digest_sha1),
    ROW(CKM_SHA224_HMAC,             CPU_SIGNS,                           hmac_scheme,               &digest_sha224),
    ROW(CKM_SHA256_HMAC,             CPU_SIGNS,                           hmac_scheme,               &digest_sha256),
    ROW(CKM_SHA384_HMAC,             CPU_SIGNS,                           hmac_scheme,               &digest_sha384),
    ROW(CKM_SHA512_HMAC,             CPU_SIGNS,                           hmac_scheme,               &digest_sha512),
    ROW(CKM_SHA_1_HMAC_GENERAL,      CPU_SIGNS,                           hmac_general_scheme,       &digest_sha1),
    ROW(CKM_SHA224_HMAC_GENERAL,     CPU_SIGNS,                           hmac_general_scheme,       &digest_sha224),
    ROW(CKM_SHA256_HMAC_GENERAL,     CPU_SIGNS,                           hmac_general_scheme,       &digest_sha256),
    ROW(CKM_SHA384_HMAC_GENERAL,     CPU_SIGNS,                           hmac_general_scheme,       &digest_sha384),
    ROW(CKM_SHA512_HMAC_GENERAL,     CPU_SIGNS,                           hmac_general_scheme,       &digest_sha512),
    ROW(CKM_SHA_1,                   CKF_DIGEST,                          digests_scheme,            &digest_sha1),
    ROW(CKM_SHA224,                  CKF_DIGEST,                          digests_scheme,            &digest_sha224),
    ROW(CKM_SHA256,                  CKF_DIGEST,                          digests_scheme,            &digest_sha256),
    ROW(CKM_SHA384,                  CKF_DIGEST,                          digests_scheme,            &digest_sha384),
    ROW(CKM_SHA512,                  CKF_DIGEST,                          digests_scheme,            &digest_sha512),
    ROW(CKM_SHA3_224,                CKF_DIGEST,                          digests_scheme,            &digest_sha3_224),
    ROW(CKM_SHA3_256,                CKF_DIGEST,                          digests_scheme,            &digest_sha3_256),
    ROW(CKM_SHA3_384,                CKF_DIGEST,                          digests_scheme,            &digest_sha3_384),
    ROW(CKM_SHA3_512,                CKF_DIGEST,                          digests_scheme,            &digest_sha3_512),
    ROW(CKM_SHA3_224_RSA_PKCS,       SIGNS,                               rsa_pkcs1_scheme,          &digest_sha3_224),
    ROW(CKM_SHA3_256_RSA_PKCS,       SIGNS,                               rsa_pkcs1_scheme,          &digest_sha3_256),
    ROW(CKM_SHA3_384_RSA_PKCS,       SIGNS,                               rsa_pkcs1_scheme,          &digest_sha3_384),
    ROW(CKM_SHA3_512_RSA_PKCS,       SIGNS,                               rsa_pkcs1_scheme,          &digest_sha3_512),
    ROW(CKM_SHA3_224_RSA_PKCS_PSS,   SIGNS,                               rsa_pss_scheme,            &digest_sha3_224),
    ROW(CKM_SHA3_256_RSA_PKCS_PSS,   SIGNS,                               rsa_pss_scheme,            &digest_sha3_256),
    ROW(CKM_SHA3_384_RSA_PKCS_PSS,   SIGNS,                               rsa_pss_scheme,            &digest_sha3_384),
    ROW(CKM_SHA3_512_RSA_PKCS_PSS,   SIGNS,                               rsa_pss_scheme,            &digest_sha3_512),
    ROW(CKM_ECDSA_SHA3_224,          CPU_SIGNS | CURVES,                  ecdsa_scheme,              &digest_sha3_224),
    ROW(CKM_ECDSA_SHA3_256,          CPU_SIGNS | CURVES,                  ecdsa_scheme,              &digest_sha3_256),
    ROW(CKM_ECDSA_SHA3_384,          CPU_SIGNS | CURVES,                  ecdsa_scheme,              &digest_sha3_384),
    ROW(CKM_ECDSA_SHA3_512,          CPU_SIGNS | CURVES,                  ecdsa_scheme,              &digest_sha3_512),
    ROW(CKM_SHA3_224_HMAC,           CPU_SIGNS,                           hmac_scheme,               &digest_sha3_224),
    ROW(CKM_SHA3_256_HMAC,           CPU_SIGNS,                           hmac_scheme,               &digest_sha3_256),
    ROW(CKM_SHA3_384_HMAC,           CPU_SIGNS,                           hmac_scheme,               &digest_sha3_384),
    ROW(CKM_SHA3_512_HMAC,           CPU_SIGNS,                           hmac_scheme,               &digest_sha3_512),
    ROW(CKM_SHA3_224_HMAC_GENERAL,   CPU_SIGNS,                           hmac_general_scheme,       &digest_sha3_224),
    ROW(CKM_SHA3_256_HMAC_GENERAL,   CPU_SIGNS,                           hmac_general_scheme,       &digest_sha3_256),
    ROW(CKM_SHA3_384_HMAC_GENERAL,   CPU_SIGNS,                           hmac_general_scheme,       &digest_sha3_384),
    ROW(CKM_SHA3_512_HMAC_GENERAL,   CPU_SIGNS,                           hmac_general_scheme,       &digest_sha3_512),
    ROW(CKM_ML_DSA_KEY_PAIR_GEN,     PAIRS,                               ml_dsa_generation_scheme,  NULL),
    ROW(CKM_ML_DSA,                  CPU_SIGNS,                           ml_dsa_scheme,             &digest_shake256),
    ROW(CKM_HASH_ML_DSA,             CPU_SIGNS,                           prehashed_ml_dsa_scheme,   NULL),
    ROW(CKM_HASH_ML_DSA_SHA224,      CPU_SIGNS,                           hash_ml_dsa_scheme,        &digest_sha224),
    ROW(CKM_HASH_ML_DSA_SHA256,      CPU_SIGNS,                           hash_ml_dsa_scheme,        &digest_sha256),
    ROW(CKM_HASH_ML_DSA_SHA384,      CPU_SIGNS,                           hash_ml_dsa_scheme,        &digest_sha384),
    ROW(CKM_HASH_ML_DSA_SHA512,      CPU_SIGNS,                           hash_ml_dsa_scheme,        &digest_sha512),
    ROW(CKM_HASH_ML_DSA_SHA3_224,    CPU_SIGNS,                           hash_ml_dsa_scheme,        &digest_sha3_224),
    ROW(CKM_HASH_ML_DSA_SHA3_256,    CPU_SIGNS,                           hash_ml_dsa_scheme,        &digest_sha3_256),
    ROW(CKM_HASH_ML_DSA_SHA3_384,    CPU_SIGNS,                           hash_ml_dsa_scheme,        &digest_sha3_384),
    ROW(CKM_HASH_ML_DSA_SHA3_512,    CPU_SIGNS,                           hash_ml_dsa_scheme,        &digest_sha3_512),
    ROW(CKM_HASH_ML_DSA_SHAKE128,    CPU_SIGNS,                           hash_ml_dsa_scheme,        &digest_shake128),
    ROW(CKM_HASH_ML_DSA_SHAKE256,    CPU_SIGNS,                           hash_ml_dsa_scheme,        &digest_shake256),
    ROW(CKM_ML_KEM_KEY_PAIR_GEN,     PAIRS,                               ml_kem_generation_scheme,  NULL),
    ROW(CKM_ML_KEM,                  CKF_ENCAPSULATE | CKF_DECAPSULATE,   ml_kem_scheme,             NULL),
};
/* clang-format on */

const size_t mechanism_count = sizeof mechanisms / sizeof mechanisms[0];

bool mechanism_is_offered(const struct mechanism *mechanism)
{
    const struct key_family *family = mechanism->scheme->family;
    return !family || !family->is_offered || family->is_offered(family->type);
}

CK_RV mechanism_find(CK_MECHANISM_TYPE type, CK_FLAGS flags, const struct mechanism **mechanism)
{
    for (size_t i = 0; i < mechanism_count; i++) {
        if (mechanisms[i].type != type)
            continue;
        if (!mechanism_is_offered(&mechanisms[i]))
            return fail(CKR_MECHANISM_INVALID, "%s needs OpenSSL 3.5 or later", mechanisms[i].name);
        if ((mechanisms[i].flags & flags) != flags)
            return fail(CKR_MECHANISM_INVALID, "%s is not for this function", mechanisms[i].name);
        *mechanism = &mechanisms[i];
        return CKR_OK;
    }
    return fail(CKR_MECHANISM_INVALID, "the token has no mechanism %#lx", type);
}

bool mechanism_takes(const struct mechanism *mechanism, const struct key_family *family)
{
    const struct scheme *scheme = mechanism->scheme;
    return family == scheme->family || family == scheme->other_families[0] ||
           family == scheme->other_families[1];
}

const struct parameter_layout *mechanism_layout(CK_MECHANISM_TYPE type)
{
    for (size_t i = 0; i < mechanism_count; i++)
        if (mechanisms[i].type == type)
            return mechanisms[i].scheme->parameter;
    return NULL;
}

CK_RV mechanism_read_parameter(const struct mechanism *mechanism, const CK_MECHANISM *given, void *parameter,
                               size_t size)
{
    const struct parameter_layout *layout = mechanism->scheme->parameter;
    if (size > 0 && (!layout || layout->size != size)) /* it would fail through the daemon alone */
        return fail(CKR_GENERAL_ERROR, "the scheme of %s does not describe its parameter", mechanism->name);
    if (given->ulParameterLen != size || (size > 0 && !given->pParameter))
        return fail(CKR_MECHANISM_PARAM_INVALID, "%s takes a parameter of %zu bytes, and got %lu%s",
                    mechanism->name, size, given->ulParameterLen, given->pParameter ? "" : " with no data");
    if (size > 0)
        memcpy(parameter, given->pParameter, size);
    return CKR_OK;
}

CK_RV mechanism_check_signature_size(const struct scheme_call *call, size_t size)
{
    if (call->signature.size != size)
        return fail(CKR_SIGNATURE_LEN_RANGE, "the signature has %zu bytes, not %zu", call->signature.size,
                    size);
    return CKR_OK;
}
