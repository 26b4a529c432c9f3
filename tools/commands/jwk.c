#include "tools/commands/jwk.h"

#include "tools/io/encoding.h"

#include <openssl/core_names.h>
#include <openssl/sha.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_VALUE = 2048, MAX_NAME = 64 };

/* RFC 7518, 8037 and 8812. An RSA key has no "alg", since it serves several. */
static const struct kind {
    const char *openssl_name, *type, *curve, *use, *algorithm;
} kinds[] = {
    { "RSA", "RSA", NULL, "sig", NULL },
    { "RSA-PSS", "RSA", NULL, "sig", NULL },
    { "prime256v1", "EC", "P-256", "sig", "ES256" },
    { "secp384r1", "EC", "P-384", "sig", "ES384" },
    { "secp521r1", "EC", "P-521", "sig", "ES512" },
    { "secp256k1", "EC", "secp256k1", "sig", "ES256K" },
    { "ED25519", "OKP", "Ed25519", "sig", "EdDSA" },
    { "ED448", "OKP", "Ed448", "sig", "EdDSA" },
    { "X25519", "OKP", "X25519", "enc", NULL },
    { "X448", "OKP", "X448", "enc", NULL },
    { 0 },
};

static bool set_bytes(json_t *jwk, const char *member, const uint8_t *bytes, size_t size)
{
    char text[ENCODED_SIZE(MAX_VALUE)];

    *encoding_put(text, ENCODING_BASE64, bytes, size) = '\0';
    text[strcspn(text, "=")] = '\0';
    for (char *at = text; (at = strpbrk(at, "+/")) != NULL;)
        *at = *at == '+' ? '-' : '_';
    return json_object_set_new(jwk, member, json_string(text)) == 0;
}

/* In `width` bytes, or in as few as it takes if that is 0. */
static bool set_number(json_t *jwk, const char *member, const EVP_PKEY *key, const char *name, int width)
{
    uint8_t bytes[MAX_VALUE];
    BIGNUM *number = NULL;
    bool ok = EVP_PKEY_get_bn_param(key, name, &number) &&
              (width = width > 0 ? width : BN_num_bytes(number)) <= MAX_VALUE &&
              BN_bn2binpad(number, bytes, width) == width && set_bytes(jwk, member, bytes, (size_t)width);

    BN_free(number);
    return ok;
}

static bool set_values(json_t *jwk, const EVP_PKEY *key, const struct kind *kind)
{
    uint8_t point[MAX_VALUE];
    size_t size = sizeof(point);
    int width = (EVP_PKEY_get_bits(key) + 7) / 8;

    if (kind->curve == NULL)
        return set_number(jwk, "n", key, OSSL_PKEY_PARAM_RSA_N, 0) &&
               set_number(jwk, "e", key, OSSL_PKEY_PARAM_RSA_E, 0);
    if (strcmp(kind->type, "EC") == 0)
        return set_number(jwk, "x", key, OSSL_PKEY_PARAM_EC_PUB_X, width) &&
               set_number(jwk, "y", key, OSSL_PKEY_PARAM_EC_PUB_Y, width);
    return EVP_PKEY_get_raw_public_key(key, point, &size) && set_bytes(jwk, "x", point, size);
}

/* A key for PSS alone must say so, or verifiers take it for RS256. Its limits may name the hash. */
static const char *pss_algorithm(const EVP_PKEY *key)
{
    char hash[MAX_NAME] = "";

    (void)EVP_PKEY_get_utf8_string_param(key, OSSL_PKEY_PARAM_RSA_DIGEST, hash, sizeof(hash), NULL);
    return strstr(hash, "384") != NULL ? "PS384" : strstr(hash, "512") != NULL ? "PS512" : "PS256";
}

json_t *jwk_of_key(const EVP_PKEY *key)
{
    const struct kind *kind = kinds;
    char curve[MAX_NAME] = "", *required = NULL;
    uint8_t thumbprint[SHA256_DIGEST_LENGTH];

    if (EVP_PKEY_is_a(key, "EC"))
        (void)EVP_PKEY_get_group_name(key, curve, sizeof(curve), NULL);
    while (kind->type != NULL && !EVP_PKEY_is_a(key, kind->openssl_name) &&
           strcmp(curve, kind->openssl_name) != 0)
        kind++;
    if (kind->type == NULL)
        return NULL;

    json_t *jwk = json_pack("{ss ss*}", "kty", kind->type, "crv", kind->curve);
    const char *algorithm = EVP_PKEY_is_a(key, "RSA-PSS") ? pss_algorithm(key) : kind->algorithm;
    bool ok = jwk != NULL && set_values(jwk, key, kind) &&
              (required = json_dumps(jwk, JSON_COMPACT | JSON_SORT_KEYS)) != NULL &&
              EVP_Digest(required, strlen(required), thumbprint, NULL, EVP_sha256(), NULL) &&
              set_bytes(jwk, "kid", thumbprint, sizeof(thumbprint)) &&
              json_object_set_new(jwk, "use", json_string(kind->use)) == 0 &&
              (algorithm == NULL || json_object_set_new(jwk, "alg", json_string(algorithm)) == 0);

    free(required);
    if (ok)
        return jwk;
    json_decref(jwk);
    return NULL;
}
