#include "tools/bench/curves.h"

#include "tools/io/output.h"

#include <openssl/core_names.h>
#include <openssl/ec.h>
#include <stdio.h>
#include <stdlib.h>

enum { NUMBER_SIZE = CURVE_SIGNATURE_SIZE / 2 };

const char *const curve_names[] = { "Ed25519", "P-256", NULL };

const char *key_name(unsigned long bits, char name[KEY_NAME_SIZE])
{
    if (is_curve(bits))
        snprintf(name, KEY_NAME_SIZE, "%s", curve_names[bits - ED25519_BITS]);
    else
        snprintf(name, KEY_NAME_SIZE, "RSA-%lu", bits);
    return name;
}

struct key *curve_keys_generate(unsigned long bits, size_t count)
{
    struct key *keys = calloc(count, sizeof(*keys));
    bool ok = keys != NULL;

    for (size_t i = 0; ok && i < count; i++) {
        keys[i].pair = bits == P256_BITS ? EVP_EC_gen("P-256") : EVP_PKEY_Q_keygen(NULL, NULL, "ED25519");
        ok = keys[i].pair != NULL;
    }
    if (ok)
        return keys;
    output_error("OpenSSL cannot make %s keys", curve_names[bits - ED25519_BITS]);
    keys_free(keys, count);
    return NULL;
}

static bool is_edwards(const struct key *key)
{
    return EVP_PKEY_get_id(key->pair) == EVP_PKEY_ED25519;
}

static bool read_secret(const struct key *key, uint8_t secret[NUMBER_SIZE])
{
    if (is_edwards(key))
        return EVP_PKEY_get_raw_private_key(key->pair, secret, &(size_t){ NUMBER_SIZE });
    BIGNUM *scalar = NULL;
    bool ok = EVP_PKEY_get_bn_param(key->pair, OSSL_PKEY_PARAM_PRIV_KEY, &scalar) &&
              BN_bn2binpad(scalar, secret, NUMBER_SIZE) == NUMBER_SIZE;

    BN_free(scalar);
    return ok;
}

CK_RV curve_key_create(const CK_FUNCTION_LIST *p11, CK_SESSION_HANDLE session, struct key *key)
{
    uint8_t ed25519_oid[] = { 0x06, 0x03, 0x2b, 0x65, 0x70 };
    uint8_t p256_oid[] = { 0x06, 0x08, 0x2a, 0x86, 0x48, 0xce, 0x3d, 0x03, 0x01, 0x07 };
    uint8_t secret[NUMBER_SIZE];
    bool edwards = is_edwards(key);
    CK_ATTRIBUTE template[] = {
        { CKA_CLASS, &(CK_OBJECT_CLASS){ CKO_PRIVATE_KEY }, sizeof(CK_OBJECT_CLASS) },
        { CKA_KEY_TYPE, &(CK_KEY_TYPE){ edwards ? CKK_EC_EDWARDS : CKK_EC }, sizeof(CK_KEY_TYPE) },
        { CKA_SIGN, &(CK_BBOOL){ CK_TRUE }, sizeof(CK_BBOOL) },
        { CKA_EC_PARAMS, edwards ? ed25519_oid : p256_oid, edwards ? sizeof(ed25519_oid) : sizeof(p256_oid) },
        { CKA_VALUE, secret, sizeof(secret) },
    };

    if (!read_secret(key, secret))
        return CKR_HOST_MEMORY;
    return p11->C_CreateObject(session, template, sizeof(template) / sizeof(*template), &key->private_key);
}

static bool ed25519_verifies(EVP_PKEY *pair, const uint8_t *message, const uint8_t *signature)
{
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool right = context != NULL && EVP_DigestVerifyInit(context, NULL, NULL, NULL, pair) == 1 &&
                 EVP_DigestVerify(context, signature, CURVE_SIGNATURE_SIZE, message, MESSAGE_SIZE) == 1;

    EVP_MD_CTX_free(context);
    return right;
}

/* Returns the size, or 0. */
static size_t ecdsa_to_der(const uint8_t *signature, uint8_t **der)
{
    ECDSA_SIG *numbers = ECDSA_SIG_new();
    BIGNUM *r = BN_bin2bn(signature, NUMBER_SIZE, NULL);
    BIGNUM *s = BN_bin2bn(signature + NUMBER_SIZE, NUMBER_SIZE, NULL);
    int size = 0;

    if (numbers != NULL && ECDSA_SIG_set0(numbers, r, s)) {
        size = i2d_ECDSA_SIG(numbers, der);
    } else {
        BN_free(r);
        BN_free(s);
    }
    ECDSA_SIG_free(numbers);
    return size > 0 ? (size_t)size : 0;
}

bool curve_key_verifies(const struct key *key, const uint8_t message[MESSAGE_SIZE], const uint8_t *signature)
{
    if (is_edwards(key))
        return ed25519_verifies(key->pair, message, signature);
    uint8_t *der = NULL;
    size_t size = ecdsa_to_der(signature, &der);
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_pkey(NULL, key->pair, NULL);
    bool right = size > 0 && context != NULL && EVP_PKEY_verify_init(context) == 1 &&
                 EVP_PKEY_verify(context, der, size, message, MESSAGE_SIZE) == 1;

    EVP_PKEY_CTX_free(context);
    OPENSSL_free(der);
    return right;
}
