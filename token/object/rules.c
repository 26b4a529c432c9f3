#include "token/object/rules.h"

#include "common/log.h"
#include "token/mechanism/curves/ec.h"
#include "token/mechanism/curves/ecx.h"
#include "token/mechanism/lattice/keys.h"
#include "token/mechanism/rsa.h"
#include "token/mechanism/secret/keys.h"
#include "token/object/certificate.h"
#include "token/object/nss.h"
#include "token/object/wrap_roles.h"

enum {
    DATA = 1 << 0,
    X509_CERT = 1 << 1,
    RSA_PUBLIC = 1 << 2,
    RSA_PRIVATE = 1 << 3,
    EC_PUBLIC = 1 << 4, /* Edwards keys too */
    EC_PRIVATE = 1 << 5,
    AES = 1 << 6,
    GENERIC = 1 << 7,
    TRUST = 1 << 8,
    CRL = 1 << 9,
    SMIME = 1 << 10,
    XDH_PUBLIC = 1 << 11,
    XDH_PRIVATE = 1 << 12,
    ML_DSA_PUBLIC = 1 << 13,
    ML_DSA_PRIVATE = 1 << 14,
    ML_KEM_PUBLIC = 1 << 15,
    ML_KEM_PRIVATE = 1 << 16,

    CURVE_PUBLIC = EC_PUBLIC | XDH_PUBLIC,
    CURVE_PRIVATE = EC_PRIVATE | XDH_PRIVATE,
    CURVE_KEYS = CURVE_PUBLIC | CURVE_PRIVATE,
    ML_PUBLIC = ML_DSA_PUBLIC | ML_KEM_PUBLIC,
    ML_PRIVATE = ML_DSA_PRIVATE | ML_KEM_PRIVATE,
    NON_RSA_PUBLIC = CURVE_PUBLIC | ML_PUBLIC,
    NON_RSA_PRIVATE = CURVE_PRIVATE | ML_PRIVATE,
    PUBLIC_KEYS = RSA_PUBLIC | NON_RSA_PUBLIC,
    PRIVATE_KEYS = RSA_PRIVATE | NON_RSA_PRIVATE,
    SECRET_KEYS = AES | GENERIC,
    HIDDEN_KEYS = PRIVATE_KEYS | SECRET_KEYS,
    KEY_HALVES = PUBLIC_KEYS | PRIVATE_KEYS,
    KEYS = KEY_HALVES | SECRET_KEYS,
    TRUSTABLE = PUBLIC_KEYS | SECRET_KEYS,
    NSS_OBJECTS = TRUST | CRL | SMIME,
    OPEN_OBJECTS = X509_CERT | PUBLIC_KEYS | NSS_OBJECTS,
    ALL = DATA | X509_CERT | KEYS | NSS_OBJECTS,
};

/* clang-format off */
static const struct object_kind kinds[] = {
    { "data object",         DATA,          CKO_DATA,        CKA_CLASS,            CKO_DATA,           false, NULL,            NULL },
    { "certificate",         X509_CERT,     CKO_CERTIFICATE, CKA_CERTIFICATE_TYPE, CKC_X_509,          false, NULL,            certificate_complete },
    { "public RSA key",      RSA_PUBLIC,    CKO_PUBLIC_KEY,  CKA_KEY_TYPE,         CKK_RSA,            false, &rsa_family,     rsa_complete },
    { "private RSA key",     RSA_PRIVATE,   CKO_PRIVATE_KEY, CKA_KEY_TYPE,         CKK_RSA,            true,  &rsa_family,     rsa_complete },
    { "public EC key",       EC_PUBLIC,     CKO_PUBLIC_KEY,  CKA_KEY_TYPE,         CKK_EC,             false, &ec_family,      ec_complete },
    { "private EC key",      EC_PRIVATE,    CKO_PRIVATE_KEY, CKA_KEY_TYPE,         CKK_EC,             true,  &ec_family,      ec_complete },
    { "public Edwards key",  EC_PUBLIC,     CKO_PUBLIC_KEY,  CKA_KEY_TYPE,         CKK_EC_EDWARDS,     false, &edwards_family, ecx_complete },
    { "private Edwards key", EC_PRIVATE,    CKO_PRIVATE_KEY, CKA_KEY_TYPE,         CKK_EC_EDWARDS,     true,  &edwards_family, ecx_complete },
    { "public Montgomery key",  XDH_PUBLIC,  CKO_PUBLIC_KEY,  CKA_KEY_TYPE,        CKK_EC_MONTGOMERY,  false, &montgomery_family, ecx_complete },
    { "private Montgomery key", XDH_PRIVATE, CKO_PRIVATE_KEY, CKA_KEY_TYPE,        CKK_EC_MONTGOMERY,  true,  &montgomery_family, ecx_complete },
    { "public ML-DSA key",   ML_DSA_PUBLIC,  CKO_PUBLIC_KEY,  CKA_KEY_TYPE,         CKK_ML_DSA,         false, &ml_dsa_family,  lattice_complete },
    { "private ML-DSA key",  ML_DSA_PRIVATE, CKO_PRIVATE_KEY, CKA_KEY_TYPE,         CKK_ML_DSA,         true,  &ml_dsa_family,  lattice_complete },
    { "public ML-KEM key",   ML_KEM_PUBLIC,  CKO_PUBLIC_KEY,  CKA_KEY_TYPE,         CKK_ML_KEM,         false, &ml_kem_family,  lattice_complete },
    { "private ML-KEM key",  ML_KEM_PRIVATE, CKO_PRIVATE_KEY, CKA_KEY_TYPE,         CKK_ML_KEM,         true,  &ml_kem_family,  lattice_complete },
    { "secret AES key",      AES,           CKO_SECRET_KEY,  CKA_KEY_TYPE,         CKK_AES,            true,  &aes_family,     secret_complete },
    { "generic secret",      GENERIC,       CKO_SECRET_KEY,  CKA_KEY_TYPE,         CKK_GENERIC_SECRET, true,  &generic_family, secret_complete },
    { "secret HKDF key",     GENERIC,       CKO_SECRET_KEY,  CKA_KEY_TYPE,         CKK_HKDF,           true,  &generic_family, secret_complete },
    { "secret HMAC key",     GENERIC,       CKO_SECRET_KEY,  CKA_KEY_TYPE,         CKK_SHA_1_HMAC,     true,  &generic_family, secret_complete },
    { "secret HMAC key",     GENERIC,       CKO_SECRET_KEY,  CKA_KEY_TYPE,         CKK_SHA224_HMAC,    true,  &generic_family, secret_complete },
    { "secret HMAC key",     GENERIC,       CKO_SECRET_KEY,  CKA_KEY_TYPE,         CKK_SHA256_HMAC,    true,  &generic_family, secret_complete },
    { "secret HMAC key",     GENERIC,       CKO_SECRET_KEY,  CKA_KEY_TYPE,         CKK_SHA384_HMAC,    true,  &generic_family, secret_complete },
    { "secret HMAC key",     GENERIC,       CKO_SECRET_KEY,  CKA_KEY_TYPE,         CKK_SHA512_HMAC,    true,  &generic_family, secret_complete },
    { "secret HMAC key",     GENERIC,       CKO_SECRET_KEY,  CKA_KEY_TYPE,         CKK_SHA3_224_HMAC,  true,  &generic_family, secret_complete },
    { "secret HMAC key",     GENERIC,       CKO_SECRET_KEY,  CKA_KEY_TYPE,         CKK_SHA3_256_HMAC,  true,  &generic_family, secret_complete },
    { "secret HMAC key",     GENERIC,       CKO_SECRET_KEY,  CKA_KEY_TYPE,         CKK_SHA3_384_HMAC,  true,  &generic_family, secret_complete },
    { "secret HMAC key",     GENERIC,       CKO_SECRET_KEY,  CKA_KEY_TYPE,         CKK_SHA3_512_HMAC,  true,  &generic_family, secret_complete },
    { "trust object",        TRUST,         CKO_NSS_TRUST,   CKA_CLASS,            CKO_NSS_TRUST,      false, NULL,            NULL },
    { "revocation list",     CRL,           CKO_NSS_CRL,     CKA_CLASS,            CKO_NSS_CRL,        false, NULL,            NULL },
    { "mail profile",        SMIME,         CKO_NSS_SMIME,   CKA_CLASS,            CKO_NSS_SMIME,      false, NULL,            NULL },
};

#define ROW(type, kinds, form, flags, fallback) { type, #type, kinds, FORM_##form, flags, fallback }
#define FIXED 0
#define CHANGEABLE RULE_CHANGEABLE
#define TO_TRUE (RULE_CHANGEABLE | RULE_ONLY_TO_TRUE)
#define TO_FALSE (RULE_CHANGEABLE | RULE_ONLY_TO_FALSE)
#define IN_COPY (RULE_CHANGEABLE | RULE_ONLY_IN_COPY)
#define NEEDED (RULE_REQUIRED | RULE_NO_DEFAULT)
#define DERIVED (RULE_NO_DEFAULT | RULE_GENERATED)
#define TRUST_UNKNOWN CKT_NSS_TRUST_UNKNOWN
#define UNAVAILABLE CK_UNAVAILABLE_INFORMATION

/* PKCS#11, chapter 4. Where it leaves a default to the token, keys are usable and secrets stay in. */
const struct attribute_rule attribute_rules[] = {
    ROW(CKA_CLASS,                      ALL,                       ULONG,    NEEDED,                         0),
    ROW(CKA_TOKEN,                      ALL,                       BOOL,     IN_COPY,                        false),
    ROW(CKA_PRIVATE,                    DATA | HIDDEN_KEYS,        BOOL,     IN_COPY,                        true),
    ROW(CKA_PRIVATE,                    OPEN_OBJECTS,              BOOL,     IN_COPY,                        false),
    ROW(CKA_MODIFIABLE,                 ALL,                       BOOL,     IN_COPY,                        true),
    ROW(CKA_DESTROYABLE,                ALL,                       BOOL,     IN_COPY,                        true),
    ROW(CKA_COPYABLE,                   ALL,                       BOOL,     TO_FALSE,                       true),
    ROW(CKA_LABEL,                      ALL,                       BYTES,    CHANGEABLE,                     0),
    ROW(CKA_UNIQUE_ID,                  ALL,                       BYTES,    RULE_READ_ONLY,                 0),

    ROW(CKA_APPLICATION,                DATA,                      BYTES,    CHANGEABLE,                     0),
    ROW(CKA_OBJECT_ID,                  DATA,                      BYTES,    CHANGEABLE,                     0),
    ROW(CKA_VALUE,                      DATA,                      BYTES,    CHANGEABLE,                     0),

    ROW(CKA_ID,                         X509_CERT | KEYS,          BYTES,    CHANGEABLE,                     0),
    ROW(CKA_TRUSTED,                    X509_CERT | TRUSTABLE,     BOOL,     CHANGEABLE | RULE_SO_SETS, false),

    ROW(CKA_CERTIFICATE_TYPE,           X509_CERT,                 ULONG,    NEEDED,                         0),
    ROW(CKA_CERTIFICATE_CATEGORY,       X509_CERT,                 ULONG,    FIXED,                          0),
    ROW(CKA_SUBJECT,                    X509_CERT,                 BYTES,    NEEDED,                         0),
    ROW(CKA_VALUE,                      X509_CERT,                 BYTES,    FIXED,                          0),
    ROW(CKA_CHECK_VALUE,                X509_CERT,                 BYTES,    RULE_NO_DEFAULT,                0),
    ROW(CKA_ISSUER,                     X509_CERT,                 BYTES,    CHANGEABLE,                     0),
    ROW(CKA_SERIAL_NUMBER,              X509_CERT,                 BYTES,    CHANGEABLE,                     0),
    ROW(CKA_START_DATE,                 X509_CERT,                 DATE,     FIXED,                          0),
    ROW(CKA_END_DATE,                   X509_CERT,                 DATE,     FIXED,                          0),
    ROW(CKA_PUBLIC_KEY_INFO,            X509_CERT,                 BYTES,    FIXED,                          0),
    ROW(CKA_URL,                        X509_CERT,                 BYTES,    FIXED,                          0),
    ROW(CKA_HASH_OF_SUBJECT_PUBLIC_KEY, X509_CERT,                 BYTES,    FIXED,                          0),
    ROW(CKA_HASH_OF_ISSUER_PUBLIC_KEY,  X509_CERT,                 BYTES,    FIXED,                          0),
    ROW(CKA_NAME_HASH_ALGORITHM,        X509_CERT,                 ULONG,    FIXED,                          CKM_SHA_1),
    ROW(CKA_JAVA_MIDP_SECURITY_DOMAIN,  X509_CERT,                 ULONG,    FIXED,                          0),

    ROW(CKA_KEY_TYPE,                   KEYS,                      ULONG,    NEEDED,                         0),
    ROW(CKA_SUBJECT,                    KEY_HALVES,                BYTES,    CHANGEABLE,                     0),
    ROW(CKA_START_DATE,                 KEYS,                      DATE,     CHANGEABLE,                     0),
    ROW(CKA_END_DATE,                   KEYS,                      DATE,     CHANGEABLE,                     0),
    ROW(CKA_DERIVE,                     KEYS,                      BOOL,     CHANGEABLE,                     false),
    ROW(CKA_LOCAL,                      KEYS,                      BOOL,     RULE_READ_ONLY,                 false),
    ROW(CKA_KEY_GEN_MECHANISM,          KEYS,                      ULONG,    RULE_READ_ONLY,                 UNAVAILABLE),
    ROW(CKA_ALLOWED_MECHANISMS,         KEYS,                      ULONGS,   FIXED,                          0),
    ROW(CKA_PUBLIC_KEY_INFO,            KEY_HALVES,                BYTES,    DERIVED,                        0),

    ROW(CKA_ENCRYPT,                    RSA_PUBLIC | AES,          BOOL,     CHANGEABLE,                     true),
    ROW(CKA_ENCRYPT,                    NON_RSA_PUBLIC | GENERIC,  BOOL,     CHANGEABLE,                     false),
    ROW(CKA_VERIFY,                     RSA_PUBLIC | EC_PUBLIC | ML_DSA_PUBLIC | SECRET_KEYS, BOOL, CHANGEABLE,              true),
    ROW(CKA_VERIFY,                     XDH_PUBLIC | ML_KEM_PUBLIC, BOOL,     CHANGEABLE,                     false),
    ROW(CKA_VERIFY_RECOVER,             RSA_PUBLIC,                BOOL,     CHANGEABLE,                     true),
    ROW(CKA_VERIFY_RECOVER,             NON_RSA_PUBLIC,            BOOL,     CHANGEABLE,                     false),
    ROW(CKA_WRAP,                       PUBLIC_KEYS | SECRET_KEYS, BOOL,     TO_FALSE,                       false),

    ROW(CKA_DECRYPT,                    RSA_PRIVATE | AES,         BOOL,     TO_FALSE,                       true),
    ROW(CKA_DECRYPT,                    NON_RSA_PRIVATE | GENERIC, BOOL,     CHANGEABLE,                     false),
    ROW(CKA_SIGN,                       RSA_PRIVATE | EC_PRIVATE | ML_DSA_PRIVATE | SECRET_KEYS, BOOL, CHANGEABLE,            true),
    ROW(CKA_SIGN,                       XDH_PRIVATE | ML_KEM_PRIVATE, BOOL,     CHANGEABLE,                     false),
    ROW(CKA_SIGN_RECOVER,               RSA_PRIVATE,               BOOL,     CHANGEABLE,                     true),
    ROW(CKA_SIGN_RECOVER,               NON_RSA_PRIVATE,           BOOL,     CHANGEABLE,                     false),
    ROW(CKA_UNWRAP,                     RSA_PRIVATE | AES,         BOOL,     CHANGEABLE,                     true),
    ROW(CKA_UNWRAP,                     NON_RSA_PRIVATE | GENERIC, BOOL,     CHANGEABLE,                     false),
    ROW(CKA_SENSITIVE,                  HIDDEN_KEYS,               BOOL,     TO_TRUE,                        true),
    ROW(CKA_EXTRACTABLE,                HIDDEN_KEYS,               BOOL,     TO_FALSE,                       false),
    ROW(CKA_ALWAYS_SENSITIVE,           HIDDEN_KEYS,               BOOL,     RULE_READ_ONLY,                 false),
    ROW(CKA_NEVER_EXTRACTABLE,          HIDDEN_KEYS,               BOOL,     RULE_READ_ONLY,                 false),
    ROW(CKA_WRAP_WITH_TRUSTED,          HIDDEN_KEYS,               BOOL,     TO_TRUE,                        false),
    ROW(CKA_ALWAYS_AUTHENTICATE,        PRIVATE_KEYS,              BOOL,     TO_TRUE,                        false),

    ROW(CKA_MODULUS,                    RSA_PUBLIC | RSA_PRIVATE,  INTEGER,  NEEDED | DERIVED,               0),
    ROW(CKA_PUBLIC_EXPONENT,            RSA_PUBLIC,                INTEGER,  NEEDED,                         0),
    ROW(CKA_PUBLIC_EXPONENT,            RSA_PRIVATE,               INTEGER,  RULE_NO_DEFAULT,                0),
    ROW(CKA_MODULUS_BITS,               RSA_PUBLIC,                ULONG,    RULE_NO_DEFAULT,                0),
    ROW(CKA_PRIVATE_EXPONENT,           RSA_PRIVATE,               INTEGER,  NEEDED | DERIVED | RULE_SECRET, 0),
    ROW(CKA_PRIME_1,                    RSA_PRIVATE,               INTEGER,  DERIVED | RULE_SECRET,          0),
    ROW(CKA_PRIME_2,                    RSA_PRIVATE,               INTEGER,  DERIVED | RULE_SECRET,          0),
    ROW(CKA_EXPONENT_1,                 RSA_PRIVATE,               INTEGER,  DERIVED | RULE_SECRET,          0),
    ROW(CKA_EXPONENT_2,                 RSA_PRIVATE,               INTEGER,  DERIVED | RULE_SECRET,          0),
    ROW(CKA_COEFFICIENT,                RSA_PRIVATE,               INTEGER,  DERIVED | RULE_SECRET,          0),

    ROW(CKA_EC_PARAMS,                  CURVE_KEYS,                BYTES,    NEEDED,                         0),
    ROW(CKA_EC_POINT,                   CURVE_PUBLIC,              BYTES,    NEEDED | DERIVED,               0),
    ROW(CKA_EC_POINT,                   CURVE_PRIVATE,             BYTES,    DERIVED,                        0),
    ROW(CKA_VALUE,                      CURVE_PRIVATE,             BYTES,    NEEDED | DERIVED | RULE_SECRET, 0),

    ROW(CKA_PARAMETER_SET,              ML_PUBLIC | ML_PRIVATE,    ULONG,    NEEDED,                         0),
    ROW(CKA_VALUE,                      ML_PUBLIC,                 BYTES,    NEEDED | DERIVED,               0),
    ROW(CKA_VALUE,                      ML_PRIVATE,                BYTES,    DERIVED | RULE_SECRET,          0),
    ROW(CKA_SEED,                       ML_PRIVATE,                BYTES,    RULE_GENERATED | RULE_SECRET,   0),
    ROW(CKA_ENCAPSULATE,                ML_KEM_PUBLIC,             BOOL,     CHANGEABLE,                     true),
    ROW(CKA_ENCAPSULATE,                ML_DSA_PUBLIC,             BOOL,     CHANGEABLE,                     false),
    ROW(CKA_ENCAPSULATE,                RSA_PUBLIC | CURVE_PUBLIC, BOOL,     CHANGEABLE | RULE_NO_DEFAULT,   0),
    ROW(CKA_DECAPSULATE,                ML_KEM_PRIVATE,            BOOL,     CHANGEABLE,                     true),
    ROW(CKA_DECAPSULATE,                ML_DSA_PRIVATE,            BOOL,     CHANGEABLE,                     false),
    ROW(CKA_DECAPSULATE,                RSA_PRIVATE | CURVE_PRIVATE, BOOL,     CHANGEABLE | RULE_NO_DEFAULT,   0),
    ROW(CKA_ENCAPSULATE_TEMPLATE,       ML_KEM_PUBLIC,             TEMPLATE, FIXED,                          0),
    ROW(CKA_DECAPSULATE_TEMPLATE,       ML_KEM_PRIVATE,            TEMPLATE, FIXED,                          0),

    ROW(CKA_VALUE,                      SECRET_KEYS,               BYTES,    NEEDED | DERIVED | RULE_SECRET, 0),
    ROW(CKA_VALUE_LEN,                  SECRET_KEYS,               ULONG,    RULE_NO_DEFAULT,                0),
    ROW(CKA_CHECK_VALUE,                SECRET_KEYS,               BYTES,    RULE_NO_DEFAULT,                0),

    ROW(CKA_WRAP_TEMPLATE,              PUBLIC_KEYS | SECRET_KEYS, TEMPLATE, FIXED,                          0),
    ROW(CKA_UNWRAP_TEMPLATE,            HIDDEN_KEYS,               TEMPLATE, FIXED,                          0),
    ROW(CKA_DERIVE_TEMPLATE,            HIDDEN_KEYS,               TEMPLATE, FIXED,                          0),
    ROW(CKA_GPUHSM_WRAPS_NOTHING_SENSITIVE, RSA_PUBLIC | AES,      BOOL,     RULE_READ_ONLY | RULE_NO_DEFAULT, 0),

    ROW(CKA_ISSUER,                     TRUST,                     BYTES,    CHANGEABLE | NEEDED,            0),
    ROW(CKA_SERIAL_NUMBER,              TRUST,                     BYTES,    CHANGEABLE | NEEDED,            0),
    ROW(CKA_CERT_SHA1_HASH,             TRUST,                     BYTES,    CHANGEABLE,                     0),
    ROW(CKA_CERT_MD5_HASH,              TRUST,                     BYTES,    CHANGEABLE,                     0),
    ROW(CKA_NSS_TRUST_SERVER_AUTH,      TRUST,                     ULONG,    CHANGEABLE,                     TRUST_UNKNOWN),
    ROW(CKA_NSS_TRUST_CLIENT_AUTH,      TRUST,                     ULONG,    CHANGEABLE,                     TRUST_UNKNOWN),
    ROW(CKA_NSS_TRUST_CODE_SIGNING,     TRUST,                     ULONG,    CHANGEABLE,                     TRUST_UNKNOWN),
    ROW(CKA_NSS_TRUST_EMAIL,            TRUST,                     ULONG,    CHANGEABLE,                     TRUST_UNKNOWN),
    ROW(CKA_TRUST_STEP_UP_APPROVED,     TRUST,                     BOOL,     CHANGEABLE,                     false),
    ROW(CKA_SUBJECT,                    CRL | SMIME,               BYTES,    CHANGEABLE | NEEDED,            0),
    ROW(CKA_VALUE,                      CRL | SMIME,               BYTES,    CHANGEABLE,                     0),
    ROW(CKA_NSS_URL,                    CRL,                       BYTES,    CHANGEABLE,                     0),
    ROW(CKA_NSS_KRL,                    CRL,                       BOOL,     CHANGEABLE,                     false),
    ROW(CKA_NSS_EMAIL,                  X509_CERT | SMIME,         BYTES,    CHANGEABLE | RULE_NO_DEFAULT,   0),
    ROW(CKA_NSS_SMIME_TIMESTAMP,        SMIME,                     BYTES,    CHANGEABLE,                     0),
};
/* clang-format on */

const size_t attribute_rule_count = sizeof attribute_rules / sizeof attribute_rules[0];

enum { KIND_COUNT = sizeof kinds / sizeof kinds[0] };

const struct attribute_rule *rules_find(const struct object_kind *kind, CK_ATTRIBUTE_TYPE type)
{
    for (size_t i = 0; i < attribute_rule_count; i++)
        if (attribute_rules[i].type == type && (!kind || (attribute_rules[i].kinds & kind->bit)))
            return &attribute_rules[i];
    return NULL;
}

const char *rules_name(CK_ATTRIBUTE_TYPE type)
{
    const struct attribute_rule *rule = rules_find(NULL, type);
    return rule ? rule->name : "an unknown attribute";
}

const struct object_kind *rules_kind_in_class(CK_OBJECT_CLASS class)
{
    for (size_t i = 0; i < KIND_COUNT; i++)
        if (kinds[i].class == class)
            return &kinds[i];
    return NULL;
}

const struct object_kind *rules_kind(CK_OBJECT_CLASS class, CK_ULONG subtype)
{
    for (size_t i = 0; i < KIND_COUNT; i++)
        if (kinds[i].class == class && kinds[i].subtype == subtype)
            return &kinds[i];
    return NULL;
}

const struct object_kind *rules_kind_of(const struct attrs *attrs)
{
    const struct object_kind *any = rules_kind_in_class(attrs_get_ulong(attrs, CKA_CLASS, UNAVAILABLE));
    return any ? rules_kind(any->class, attrs_get_ulong(attrs, any->subtype_attribute, UNAVAILABLE)) : NULL;
}

CK_RV rules_check_stored(const struct object_kind *kind, const struct attrs *attrs)
{
    for (size_t i = 0; i < attribute_rule_count; i++) {
        const struct attribute_rule *rule = &attribute_rules[i];
        const struct attr *attr = attrs_find(attrs, rule->type);
        bool own = rule->kinds & kind->bit;
        if (own && (rule->flags & RULE_SECRET) && !(attr && attr->secret))
            return fail(CKR_DEVICE_ERROR, "a stored %s has no sealed %s", kind->name, rule->name);
        if (attr && (attr->kind == ATTR_TEMPLATE) != (rule->form == FORM_TEMPLATE))
            return fail(CKR_DEVICE_ERROR, "a stored %s has %s in the wrong form", kind->name, rule->name);
        if (!own && attr && kind->family && !rules_find(kind, rule->type))
            return fail(CKR_DEVICE_ERROR, "a stored %s cannot have %s", kind->name, rule->name);
    }
    return CKR_OK;
}

bool rules_allow_mechanism(const struct attrs *attrs, CK_MECHANISM_TYPE type)
{
    struct bytes list = attr_bytes(attrs, CKA_ALLOWED_MECHANISMS);
    bool allowed = list.size == 0;
    for (size_t i = 0; i < list.size / sizeof type; i++)
        allowed |= ((const CK_MECHANISM_TYPE *)(const void *)list.data)[i] == type;
    return allowed;
}

bool rules_reveal(const struct attrs *attrs, const struct attr *attr)
{
    return !attr->secret || (!attr->withheld && !attrs_get_bool(attrs, CKA_SENSITIVE, true) &&
                             attrs_get_bool(attrs, CKA_EXTRACTABLE, false));
}
