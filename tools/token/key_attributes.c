#include "tools/token/key_attributes.h"

#include "tools/token/curve.h"
#include "tools/token/lattice.h"

#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <stdlib.h>

enum { MAX_PUBLIC_SIZE = 4096, MAX_NAME = 64 };

static bool is_rsa(const EVP_PKEY *key)
{
    return EVP_PKEY_is_a(key, "RSA") || EVP_PKEY_is_a(key, "RSA-PSS");
}

/* Leaves the name of the key's curve or algorithm, known or not. */
static const struct curve *curve_of(const EVP_PKEY *key, char name[MAX_NAME])
{
    if (!EVP_PKEY_is_a(key, "EC"))
        snprintf(name, MAX_NAME, "%s", EVP_PKEY_get0_type_name(key));
    else if (!EVP_PKEY_get_group_name(key, name, MAX_NAME, NULL))
        snprintf(name, MAX_NAME, "unnamed-curve");
    return curve_by_name(name);
}

static const struct lattice *lattice_of(const EVP_PKEY *key)
{
    return lattice_by_name(EVP_PKEY_get0_type_name(key));
}

CK_KEY_TYPE key_attributes_key_type(const EVP_PKEY *key)
{
    char name[MAX_NAME];

    if (lattice_of(key) != NULL)
        return lattice_of(key)->key_type;
    return is_rsa(key) ? CKK_RSA : curve_of(key, name)->key_type;
}

static bool has_number(const EVP_PKEY *key, const char *name)
{
    BIGNUM *number = NULL;
    bool has = EVP_PKEY_get_bn_param(key, name, &number);

    BN_clear_free(number);
    return has;
}

static const struct hash *bound_hash(const EVP_PKEY *key, const char *parameter)
{
    char name[MAX_NAME];

    return hash_find(EVP_PKEY_get_utf8_string_param(key, parameter, name, sizeof(name), NULL) ? name
                                                                                              : "sha1");
}

bool key_attributes_pss_limits(const EVP_PKEY *key, struct pss_limits *limits)
{
    int salt = -1;

    *limits = (struct pss_limits){ .least_salt = CK_UNAVAILABLE_INFORMATION };
    if (key == NULL || !EVP_PKEY_is_a(key, "RSA-PSS"))
        return false;
    /* OpenSSL leaves out a hash that is the default, but gives every bound key's salt. */
    if (EVP_PKEY_get_int_param(key, OSSL_PKEY_PARAM_RSA_PSS_SALTLEN, &salt))
        *limits = (struct pss_limits){ bound_hash(key, OSSL_PKEY_PARAM_RSA_DIGEST),
                                       bound_hash(key, OSSL_PKEY_PARAM_MGF1_DIGEST), (CK_ULONG)salt };
    return true;
}

/* The module checks an RSA key itself, but never sees the two halves of another side by side. */
bool key_attributes_check(const struct keyfile *file)
{
    char name[MAX_NAME];
    struct pss_limits limits;

    if (key_attributes_pss_limits(file->key, &limits) && limits.least_salt != CK_UNAVAILABLE_INFORMATION &&
        (limits.hash == NULL || limits.mask == NULL))
        return keyfile_refuse(file, "the RSA-PSS key is bound to a hash that is not supported");
    if (is_rsa(file->key))
        return !has_number(file->key, OSSL_PKEY_PARAM_RSA_FACTOR3) ||
               keyfile_refuse(file, "RSA keys with more than two primes are not supported");
    if (lattice_of(file->key) == NULL && curve_of(file->key, name) == NULL)
        return keyfile_refuse(file, "%s keys are not supported, only RSA, ML-DSA, ML-KEM, " CURVE_NAMES,
                              name);

    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_pkey(NULL, file->key, NULL);
    bool valid =
        context != NULL && (file->is_private ? EVP_PKEY_check(context) : EVP_PKEY_public_check(context)) == 1;
    EVP_PKEY_CTX_free(context);
    return valid || keyfile_refuse(file, "the key is damaged: its numbers do not fit together");
}

/* Writes a number in `width` bytes, or in as few as it takes if that is 0. Returns their count, or 0. */
static size_t put_number(const EVP_PKEY *key, const char *name, size_t width, uint8_t *out, size_t room)
{
    BIGNUM *number = NULL;
    int size = 0;

    if (EVP_PKEY_get_bn_param(key, name, &number)) {
        width = width > 0 ? width : (size_t)BN_num_bytes(number);
        size = width <= room ? BN_bn2binpad(number, out, (int)width) : 0;
    }
    BN_clear_free(number);
    return size > 0 ? (size_t)size : 0;
}

static size_t field_size(const EVP_PKEY *key)
{
    return ((size_t)EVP_PKEY_get_bits(key) + 7) / 8;
}

/* The modulus, or the point uncompressed however the file had it. Returns its size, or 0. */
static size_t put_public_value(const EVP_PKEY *key, uint8_t out[MAX_PUBLIC_SIZE])
{
    size_t size = MAX_PUBLIC_SIZE, width = field_size(key), half = (MAX_PUBLIC_SIZE - 1) / 2;

    if (is_rsa(key))
        return put_number(key, OSSL_PKEY_PARAM_RSA_N, 0, out, size);
    if (!EVP_PKEY_is_a(key, "EC"))
        return EVP_PKEY_get_raw_public_key(key, out, &size) ? size : 0;
    out[0] = POINT_CONVERSION_UNCOMPRESSED;
    bool ok = put_number(key, OSSL_PKEY_PARAM_EC_PUB_X, width, out + 1, half) > 0 &&
              put_number(key, OSSL_PKEY_PARAM_EC_PUB_Y, width, out + 1 + width, half) > 0;
    return ok ? 1 + 2 * width : 0;
}

bool key_attributes_key_id(const EVP_PKEY *key, uint8_t id[SHA_DIGEST_LENGTH])
{
    uint8_t value[MAX_PUBLIC_SIZE];
    size_t size = key != NULL ? put_public_value(key, value) : 0;

    return size > 0 && EVP_Digest(value, size, id, NULL, EVP_sha1(), NULL);
}

static void add_der(struct template *template, CK_ATTRIBUTE_TYPE type, const ASN1_ITEM *item,
                    const void *value)
{
    uint8_t *der = NULL;
    int size = ASN1_item_i2d(value, &der, item);

    if (size > 0)
        template_add(template, type, der, (size_t)size);
    template->failed |= size <= 0;
    OPENSSL_free(der);
}

/* The module takes the key's limits from its algorithm. */
static void add_pss_limits(struct template *template, const EVP_PKEY *key, bool is_private)
{
    X509_PUBKEY *info = NULL;

    if (X509_PUBKEY_set(&info, (EVP_PKEY *)key))
        add_der(template, CKA_PUBLIC_KEY_INFO, ASN1_ITEM_rptr(X509_PUBKEY), info);
    else
        template->failed = true;
    X509_PUBKEY_free(info);
    template_add_bool(template, is_private ? CKA_DECRYPT : CKA_ENCRYPT, false);
    template_add_bool(template, is_private ? CKA_SIGN_RECOVER : CKA_VERIFY_RECOVER, false);
    template_add_bool(template, is_private ? CKA_UNWRAP : CKA_WRAP, false);
}

static void add_rsa(struct template *template, const EVP_PKEY *key, bool is_private)
{
    static const struct {
        CK_ATTRIBUTE_TYPE type;
        const char *name;
    } parts[] = {
        { CKA_MODULUS, OSSL_PKEY_PARAM_RSA_N },
        { CKA_PUBLIC_EXPONENT, OSSL_PKEY_PARAM_RSA_E },
        { CKA_PRIVATE_EXPONENT, OSSL_PKEY_PARAM_RSA_D },
        { CKA_PRIME_1, OSSL_PKEY_PARAM_RSA_FACTOR1 },
        { CKA_PRIME_2, OSSL_PKEY_PARAM_RSA_FACTOR2 },
        { CKA_EXPONENT_1, OSSL_PKEY_PARAM_RSA_EXPONENT1 },
        { CKA_EXPONENT_2, OSSL_PKEY_PARAM_RSA_EXPONENT2 },
        { CKA_COEFFICIENT, OSSL_PKEY_PARAM_RSA_COEFFICIENT1 },
    };
    enum { PUBLIC_PARTS = 2, PARTS = sizeof(parts) / sizeof(*parts) };

    template_add_number(template, CKA_KEY_TYPE, CKK_RSA);
    if (EVP_PKEY_is_a(key, "RSA-PSS"))
        add_pss_limits(template, key, is_private);
    for (size_t i = 0; i < (is_private ? PARTS : PUBLIC_PARTS); i++) {
        BIGNUM *number = NULL;
        /* Some programs write zeros for the primes of a key that has none, and the module finds them. */
        if (EVP_PKEY_get_bn_param(key, parts[i].name, &number) && !BN_is_zero(number)) {
            uint8_t *value = template_reserve(template, parts[i].type, (size_t)BN_num_bytes(number));
            if (value != NULL)
                BN_bn2bin(number, value);
        }
        BN_clear_free(number);
    }
}

static void add_point(struct template *template, const EVP_PKEY *key)
{
    uint8_t point[MAX_PUBLIC_SIZE];
    size_t size = put_public_value(key, point);
    ASN1_OCTET_STRING *string = ASN1_OCTET_STRING_new();

    if (size > 0 && string != NULL && ASN1_OCTET_STRING_set(string, point, (int)size))
        add_der(template, CKA_EC_POINT, ASN1_ITEM_rptr(ASN1_OCTET_STRING), string);
    else
        template->failed = true;
    ASN1_OCTET_STRING_free(string);
}

static void add_scalar(struct template *template, const EVP_PKEY *key, const struct curve *curve)
{
    size_t size = curve_value_size(curve);
    uint8_t *value = template_reserve(template, CKA_VALUE, size);

    if (value != NULL && curve->key_type == CKK_EC)
        template->failed |= put_number(key, OSSL_PKEY_PARAM_PRIV_KEY, size, value, size) == 0;
    else if (value != NULL)
        template->failed |= !EVP_PKEY_get_raw_private_key(key, value, &size);
}

/* False if the key lacks that part. */
static bool add_octets(struct template *template, CK_ATTRIBUTE_TYPE type, const EVP_PKEY *key,
                       const char *name)
{
    size_t size = 0;

    if (!EVP_PKEY_get_octet_string_param(key, name, NULL, 0, &size) || size == 0)
        return false;
    uint8_t *value = template_reserve(template, type, size);
    template->failed |= value == NULL || !EVP_PKEY_get_octet_string_param(key, name, value, size, NULL);
    return true;
}

static void add_lattice(struct template *template, const EVP_PKEY *key, bool is_private)
{
    template_add_number(template, CKA_KEY_TYPE, lattice_of(key)->key_type);
    template_add_number(template, CKA_PARAMETER_SET, lattice_of(key)->parameter_set);
    if (is_private)
        add_octets(template, CKA_SEED, key, "seed");
    template->failed |= !add_octets(template, CKA_VALUE, key,
                                    is_private ? OSSL_PKEY_PARAM_PRIV_KEY : OSSL_PKEY_PARAM_PUB_KEY);
}

void key_attributes_add_key(struct template *template, const EVP_PKEY *key, bool is_private)
{
    char name[MAX_NAME];
    const struct curve *curve = curve_of(key, name);

    if (curve == NULL) {
        (is_rsa(key) ? add_rsa : add_lattice)(template, key, is_private);
        return;
    }
    template_add_number(template, CKA_KEY_TYPE, curve->key_type);
    template_add(template, CKA_EC_PARAMS, curve->oid, curve->oid_size);
    if (is_private)
        add_scalar(template, key, curve);
    else
        add_point(template, key);
}

void key_attributes_add_subject(struct template *template, const X509 *certificate)
{
    add_der(template, CKA_SUBJECT, ASN1_ITEM_rptr(X509_NAME), X509_get_subject_name(certificate));
}

void key_attributes_add_certificate(struct template *template, const X509 *certificate)
{
    template_add_number(template, CKA_CERTIFICATE_TYPE, CKC_X_509);
    key_attributes_add_subject(template, certificate);
    add_der(template, CKA_ISSUER, ASN1_ITEM_rptr(X509_NAME), X509_get_issuer_name(certificate));
    add_der(template, CKA_SERIAL_NUMBER, ASN1_ITEM_rptr(ASN1_INTEGER), X509_get0_serialNumber(certificate));
    add_der(template, CKA_VALUE, ASN1_ITEM_rptr(X509), certificate);
}

X509 *key_attributes_read_certificate(const struct target *target, CK_OBJECT_HANDLE object)
{
    size_t size;
    uint8_t *der = target_attribute(target, object, CKA_VALUE, &size);
    X509 *certificate = der != NULL ? d2i_X509(NULL, &(const uint8_t *){ der }, (long)size) : NULL;

    free(der);
    return certificate;
}

EVP_PKEY *key_attributes_read_public_key(const struct target *target, CK_OBJECT_HANDLE object)
{
    EVP_PKEY *key = NULL;

    if (target_number(target, object, CKA_CLASS) == CKO_CERTIFICATE) {
        X509 *certificate = key_attributes_read_certificate(target, object);
        key = certificate != NULL ? X509_get_pubkey(certificate) : NULL;
        X509_free(certificate);
    } else {
        size_t size;
        uint8_t *der = target_attribute(target, object, CKA_PUBLIC_KEY_INFO, &size);
        key = der != NULL ? d2i_PUBKEY(NULL, &(const uint8_t *){ der }, (long)size) : NULL;
        free(der);
    }
    return key;
}
