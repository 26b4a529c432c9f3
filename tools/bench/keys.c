#include "tools/bench/keys.h"

#include "tools/command.h"
#include "tools/io/output.h"
#include "tools/token/curve.h"
#include "tools/token/hash.h"

#include <openssl/core_names.h>
#include <openssl/ec.h>
#include <openssl/param_build.h>
#include <openssl/rand.h>
#include <openssl/rsa.h>
#include <stdlib.h>

enum { PART_N, PART_E, PART_D, PART_P, PART_Q, PART_DP, PART_DQ, PART_QINV, KEY_PARTS };

const char *const curve_names[] = { "Ed25519", "P-256", "P-384", NULL };
const unsigned long curve_bits[] = { ED25519_BITS, P256_BITS, P384_BITS };

const char *key_name(unsigned long bits, char name[KEY_NAME_SIZE])
{
    snprintf(name, KEY_NAME_SIZE, "RSA-%lu", bits);
    for (size_t i = 0; curve_names[i] != NULL; i++) {
        if (curve_bits[i] == bits)
            snprintf(name, KEY_NAME_SIZE, "%s", curve_names[i]);
    }
    return name;
}

struct pool {
    int prime_bits;
    size_t size;
    BIGNUM **primes;
    struct key *keys;
};

/* OpenSSL sets a prime's top two bits, so the product of any two has the full size. */
static bool make_prime(void *context, size_t index)
{
    const struct pool *pool = context;
    BIGNUM *prime = pool->primes[index] = BN_new();

    while (prime != NULL && BN_generate_prime_ex(prime, pool->prime_bits, 0, NULL, NULL, NULL)) {
        if (BN_mod_word(prime, RSA_F4) != 1)
            return true;
    }
    return false;
}

static bool derive_parts(BIGNUM *const parts[KEY_PARTS], const BIGNUM *p, const BIGNUM *q)
{
    BN_CTX *scratch = BN_CTX_new();
    BIGNUM *p_less_1 = BN_dup(p), *q_less_1 = BN_dup(q), *order = BN_new();
    bool ok = scratch != NULL && p_less_1 != NULL && q_less_1 != NULL && order != NULL &&
              BN_sub_word(p_less_1, 1) && BN_sub_word(q_less_1, 1) &&
              BN_mul(order, p_less_1, q_less_1, scratch) && BN_copy(parts[PART_P], p) &&
              BN_copy(parts[PART_Q], q) && BN_set_word(parts[PART_E], RSA_F4) &&
              BN_mul(parts[PART_N], p, q, scratch) &&
              BN_mod_inverse(parts[PART_D], parts[PART_E], order, scratch) &&
              BN_mod(parts[PART_DP], parts[PART_D], p_less_1, scratch) &&
              BN_mod(parts[PART_DQ], parts[PART_D], q_less_1, scratch) &&
              BN_mod_inverse(parts[PART_QINV], q, p, scratch);

    BN_free(order);
    BN_free(q_less_1);
    BN_free(p_less_1);
    BN_CTX_free(scratch);
    return ok;
}

static bool make_pair(struct key *key, BIGNUM *const parts[KEY_PARTS])
{
    static const char *const names[KEY_PARTS] = {
        OSSL_PKEY_PARAM_RSA_N,         OSSL_PKEY_PARAM_RSA_E,
        OSSL_PKEY_PARAM_RSA_D,         OSSL_PKEY_PARAM_RSA_FACTOR1,
        OSSL_PKEY_PARAM_RSA_FACTOR2,   OSSL_PKEY_PARAM_RSA_EXPONENT1,
        OSSL_PKEY_PARAM_RSA_EXPONENT2, OSSL_PKEY_PARAM_RSA_COEFFICIENT1,
    };
    OSSL_PARAM_BLD *builder = OSSL_PARAM_BLD_new();
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_name(NULL, "RSA", NULL);
    OSSL_PARAM *parameters = NULL;
    bool ok = builder != NULL && context != NULL;

    for (size_t part = 0; ok && part < KEY_PARTS; part++)
        ok = OSSL_PARAM_BLD_push_BN(builder, names[part], parts[part]);
    ok = ok && (parameters = OSSL_PARAM_BLD_to_param(builder)) != NULL &&
         EVP_PKEY_fromdata_init(context) > 0 &&
         EVP_PKEY_fromdata(context, &key->pair, EVP_PKEY_KEYPAIR, parameters) > 0;
    OSSL_PARAM_free(parameters);
    EVP_PKEY_CTX_free(context);
    OSSL_PARAM_BLD_free(builder);
    return ok;
}

/* With the primes in a ring, keys pair neighbours, then those two apart, and so on up to half the ring. */
static bool make_key(void *context, size_t index)
{
    const struct pool *pool = context;
    const BIGNUM *one = pool->primes[index % pool->size];
    const BIGNUM *other = pool->primes[(index + 1 + index / pool->size) % pool->size];
    bool descending = BN_cmp(one, other) > 0, ok = true;
    BIGNUM *parts[KEY_PARTS];

    for (size_t part = 0; part < KEY_PARTS; part++)
        ok &= (parts[part] = BN_new()) != NULL;
    ok = ok && derive_parts(parts, descending ? one : other, descending ? other : one) &&
         make_pair(&pool->keys[index], parts);
    for (size_t part = 0; part < KEY_PARTS; part++)
        BN_free(parts[part]);
    return ok;
}

static bool make_rsa_keys(struct key *keys, unsigned long bits, size_t count)
{
    struct pool pool = { .prime_bits = (int)(bits / 2), .size = 2, .keys = keys };

    while (count > 1 && pool.size * ((pool.size - 1) / 2) < count)
        pool.size++;
    if ((pool.primes = calloc(pool.size, sizeof(BIGNUM *))) == NULL)
        return false;
    bool ok =
        command_parallel_for(pool.size, make_prime, &pool) && command_parallel_for(count, make_key, &pool);
    for (size_t i = 0; i < pool.size; i++)
        BN_free(pool.primes[i]);
    free(pool.primes);
    return ok;
}

struct key *keys_generate(unsigned long bits, size_t count)
{
    struct key *keys = calloc(count, sizeof(*keys));
    bool ok = keys != NULL && (is_curve(bits) || make_rsa_keys(keys, bits, count));

    for (size_t i = 0; ok && is_curve(bits) && i < count; i++) {
        keys[i].pair = bits == ED25519_BITS
                           ? EVP_PKEY_Q_keygen(NULL, NULL, "ED25519")
                           : EVP_PKEY_Q_keygen(NULL, NULL, "EC", key_name(bits, (char[KEY_NAME_SIZE]){ 0 }));
        ok = keys[i].pair != NULL;
    }
    if (ok)
        return keys;
    output_error("OpenSSL cannot make %s keys", key_name(bits, (char[KEY_NAME_SIZE]){ 0 }));
    keys_free(keys, count);
    return NULL;
}

void keys_free(struct key *keys, size_t count)
{
    for (size_t i = 0; keys != NULL && i < count; i++)
        EVP_PKEY_free(keys[i].pair);
    free(keys);
}

static EVP_PKEY_CTX *begin(const struct key *key, int (*init)(EVP_PKEY_CTX *), int padding)
{
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_pkey(NULL, key->pair, NULL);

    if (context != NULL && init(context) > 0 && EVP_PKEY_CTX_set_rsa_padding(context, padding) > 0)
        return context;
    EVP_PKEY_CTX_free(context);
    return NULL;
}

EVP_PKEY_CTX *key_begin(const struct key *key, enum operation operation)
{
    if (operation == OPERATION_ENCRYPT)
        return begin(key, EVP_PKEY_encrypt_init, RSA_PKCS1_OAEP_PADDING);
    if (operation == OPERATION_DECRYPT)
        return begin(key, EVP_PKEY_decrypt_init, RSA_PKCS1_OAEP_PADDING);
    return begin(key, operation == OPERATION_SIGN ? EVP_PKEY_sign_init : EVP_PKEY_verify_init,
                 RSA_PKCS1_PADDING);
}

static bool ed25519_verifies(EVP_PKEY *pair, const uint8_t *message, const uint8_t *signature)
{
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool right =
        context != NULL && EVP_DigestVerifyInit(context, NULL, NULL, NULL, pair) == 1 &&
        EVP_DigestVerify(context, signature, curve_signature_size(ED25519_BITS), message, MESSAGE_SIZE) == 1;

    EVP_MD_CTX_free(context);
    return right;
}

bool key_verifies_on_curve(const struct key *key, const uint8_t message[MESSAGE_SIZE],
                           const uint8_t *signature)
{
    if (EVP_PKEY_get_id(key->pair) == EVP_PKEY_ED25519)
        return ed25519_verifies(key->pair, message, signature);
    uint8_t *der = NULL;
    size_t size = curve_signature_to_der(
        signature, curve_signature_size((unsigned long)EVP_PKEY_get_bits(key->pair)), &der);
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_pkey(NULL, key->pair, NULL);
    bool right = size > 0 && context != NULL && EVP_PKEY_verify_init(context) == 1 &&
                 EVP_PKEY_verify(context, der, size, message, MESSAGE_SIZE) == 1;

    EVP_PKEY_CTX_free(context);
    OPENSSL_free(der);
    return right;
}

bool message_make(uint8_t message[MESSAGE_SIZE])
{
    const struct hash *hash = hash_find("sha256");

    hash_put_prefix(hash, message);
    return RAND_bytes(message + MESSAGE_SIZE - hash->size, (int)hash->size) == 1;
}
