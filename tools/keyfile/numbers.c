/* Keys from their numbers, for the formats that OpenSSL has no decoder for. */
#include "tools/keyfile/internal.h"

#include <openssl/core_names.h>
#include <openssl/ec.h>
#include <openssl/param_build.h>
#include <string.h>

enum { MAX_NUMBER_SIZE = 4096 };

/* A secure number makes the parameters that hold it secure too, and so they are wiped. */
static BIGNUM *to_number(const struct buffer *bytes)
{
    BIGNUM *number = bytes->size <= MAX_NUMBER_SIZE ? BN_secure_new() : NULL;

    if (number != NULL && BN_bin2bn(bytes->data, (int)bytes->size, number) != NULL)
        return number;
    BN_clear_free(number);
    return NULL;
}

static EVP_PKEY *build(const char *type, OSSL_PARAM_BLD *builder)
{
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_name(NULL, type, NULL);
    OSSL_PARAM *parameters = OSSL_PARAM_BLD_to_param(builder);
    EVP_PKEY *key = NULL;

    if (context != NULL && parameters != NULL && EVP_PKEY_fromdata_init(context) > 0)
        (void)EVP_PKEY_fromdata(context, &key, EVP_PKEY_KEYPAIR, parameters);
    OSSL_PARAM_free(parameters);
    EVP_PKEY_CTX_free(context);
    return key;
}

bool keyfile_add_rsa(struct keyfile *file, const struct keyfile_numbers *numbers)
{
    static const char *const names[NUMBERS] = {
        OSSL_PKEY_PARAM_RSA_N,         OSSL_PKEY_PARAM_RSA_E,
        OSSL_PKEY_PARAM_RSA_D,         OSSL_PKEY_PARAM_RSA_FACTOR1,
        OSSL_PKEY_PARAM_RSA_FACTOR2,   OSSL_PKEY_PARAM_RSA_EXPONENT1,
        OSSL_PKEY_PARAM_RSA_EXPONENT2, OSSL_PKEY_PARAM_RSA_COEFFICIENT1,
    };
    OSSL_PARAM_BLD *builder = OSSL_PARAM_BLD_new();
    BIGNUM *values[NUMBERS] = { 0 };
    size_t count = 0;

    while (count < NUMBERS && numbers->part[count].size > 0)
        count++;
    /* OpenSSL takes the primes only with all that follows from them. Without them, the module finds them. */
    if (count > RSA_P && count < NUMBERS)
        count = RSA_P;
    bool ok = builder != NULL && count > (numbers->part[RSA_P].size > 0 ? RSA_D : RSA_E);
    for (size_t i = 0; ok && i < count; i++) {
        ok = (values[i] = to_number(&numbers->part[i])) != NULL &&
             OSSL_PARAM_BLD_push_BN(builder, names[i], values[i]);
    }
    ok = keyfile_add_key(file, ok ? build("RSA", builder) : NULL, count > RSA_D);
    for (size_t i = 0; i < count; i++)
        BN_clear_free(values[i]);
    OSSL_PARAM_BLD_free(builder);
    return ok;
}

static size_t compute_point(const EC_GROUP *group, const BIGNUM *scalar, uint8_t **encoded)
{
    EC_POINT *point = EC_POINT_new(group);
    size_t size = point != NULL && EC_POINT_mul(group, point, scalar, NULL, NULL, NULL)
                      ? EC_POINT_point2buf(group, point, POINT_CONVERSION_UNCOMPRESSED, encoded, NULL)
                      : 0;

    EC_POINT_free(point);
    return size;
}

static EVP_PKEY *build_ec(const EC_GROUP *group, const struct buffer *point, const struct buffer *secret)
{
    const char *name = OBJ_nid2sn(EC_GROUP_get_curve_name(group));
    OSSL_PARAM_BLD *builder = OSSL_PARAM_BLD_new();
    BIGNUM *scalar = secret->size > 0 ? to_number(secret) : NULL;
    uint8_t *computed = NULL;
    size_t size = point->size == 0 && scalar != NULL ? compute_point(group, scalar, &computed) : point->size;
    bool ok = builder != NULL && size > 0 &&
              OSSL_PARAM_BLD_push_utf8_string(builder, OSSL_PKEY_PARAM_GROUP_NAME, name, 0) &&
              OSSL_PARAM_BLD_push_octet_string(builder, OSSL_PKEY_PARAM_PUB_KEY,
                                               computed != NULL ? computed : point->data, size) &&
              (secret->size == 0 ||
               (scalar != NULL && OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_PRIV_KEY, scalar)));
    EVP_PKEY *key = ok ? build("EC", builder) : NULL;

    OPENSSL_free(computed);
    BN_clear_free(scalar);
    OSSL_PARAM_BLD_free(builder);
    return key;
}

bool keyfile_add_on_curve(struct keyfile *file, const char *curve, const struct keyfile_numbers *numbers)
{
    const struct buffer *point = &numbers->part[CURVE_POINT], *secret = &numbers->part[CURVE_SECRET];
    int nid = EC_curve_nist2nid(curve);
    EC_GROUP *group = EC_GROUP_new_by_curve_name(nid != NID_undef ? nid : OBJ_sn2nid(curve));
    EVP_PKEY *key;

    if (group != NULL) {
        key = build_ec(group, point, secret);
        EC_GROUP_free(group);
    } else if (strcmp(curve, "Ed25519") != 0 && strcmp(curve, "Ed448") != 0 && strcmp(curve, "X25519") != 0 &&
               strcmp(curve, "X448") != 0) {
        return keyfile_refuse(file, "the curve \"%s\" is unknown", curve);
    } else if (secret->size == 0) {
        key = EVP_PKEY_new_raw_public_key_ex(NULL, curve, NULL, point->data, point->size);
    } else {
        key = EVP_PKEY_new_raw_private_key_ex(NULL, curve, NULL, secret->data, secret->size);
        key = point->size > 0 ? keyfile_check_raw_half(key, point->data, point->size) : key;
    }
    return keyfile_add_key(file, key, secret->size > 0);
}

EVP_PKEY *keyfile_check_raw_half(EVP_PKEY *key, const uint8_t *half, size_t size)
{
    uint8_t own[MAX_NUMBER_SIZE];
    size_t own_size = sizeof(own);

    if (key == NULL || EVP_PKEY_is_a(key, "EC") || !EVP_PKEY_get_raw_public_key(key, own, &own_size) ||
        (own_size == size && memcmp(own, half, size) == 0))
        return key;
    EVP_PKEY_free(key);
    return NULL;
}

void keyfile_numbers_clear(struct keyfile_numbers *numbers)
{
    for (size_t i = 0; i < NUMBERS; i++)
        buffer_clear(&numbers->part[i]);
}
