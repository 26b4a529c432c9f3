/* New keys, after FIPS 186-5, A.1.3, but of any size and with any odd public exponent. */
#include "common/log.h"
#include "crypto/openssl/bignum.h"
#include "crypto/rsa/internal.h"

#include <string.h>

enum { DEFAULT_EXPONENT = 65537, SHARED_TOP_BITS = 100 };

struct request {
    int bits;
    struct rsa_integer exponent;
};

static CK_RV set_exponent(struct rsa_key *key, const struct request *request)
{
    BIGNUM *e = key->parts[RSA_E];

    if (request->exponent.data == NULL || request->exponent.size == 0)
        return BN_set_word(e, DEFAULT_EXPONENT) ? CKR_OK : bignum_failure();

    CK_RV rv = rsa_key_read_part(key, RSA_E, request->exponent, RSA_MAX_BYTES);
    if (rv == CKR_OK && (!BN_is_odd(e) || BN_is_one(e) || BN_num_bits(e) >= request->bits))
        return fail(CKR_ATTRIBUTE_VALUE_INVALID,
                    "the RSA public exponent must be odd, at least 3 and shorter than the modulus");
    return rv;
}

/* With their top two bits set, the primes have a product of exactly as many bits as both together. */
static CK_RV draw_primes(struct rsa_key *key, int bits, BN_CTX *ctx)
{
    BIGNUM *p = key->parts[RSA_P];
    BIGNUM *q = key->parts[RSA_Q];
    BIGNUM *distance = BN_CTX_get(ctx);
    CK_RV rv;

    do {
        if ((rv = bignum_generate_prime(p, (bits + 1) / 2, key->parts[RSA_E], ctx)) != CKR_OK ||
            (rv = bignum_generate_prime(q, bits / 2, key->parts[RSA_E], ctx)) != CKR_OK)
            return rv;
        if (distance == NULL || !BN_sub(distance, p, q))
            return bignum_failure();
    } while (BN_num_bits(distance) <= bits / 2 - SHARED_TOP_BITS + 1);

    if (BN_is_negative(distance))
        BN_swap(p, q);
    return BN_mul(key->parts[RSA_N], p, q, ctx) ? CKR_OK : bignum_failure();
}

static CK_RV fill_by_generation(struct rsa_key *key, const void *source, BN_CTX *ctx)
{
    const struct request *request = source;
    CK_RV rv = set_exponent(key, request);

    /* A short private exponent can be found from the public key. One comes up about once in 2^(bits/2). */
    while (rv == CKR_OK && BN_num_bits(key->parts[RSA_D]) <= request->bits / 2 + 1) {
        for (int part = RSA_D; part < RSA_PARTS; part++)
            BN_clear(key->parts[part]);
        if ((rv = draw_primes(key, request->bits, ctx)) == CKR_OK)
            rv = rsa_key_derive(key, ctx);
    }
    return rv;
}

/* The private operation checks its own result, so one run of it shows that the halves belong together. */
static CK_RV test_pair(const struct rsa_key *key)
{
    uint8_t block[RSA_MAX_BYTES];

    memset(block, 0x5a, key->size);
    block[0] = 0;
    return rsa_key_private(key, block, block);
}

CK_RV rsa_key_generate(size_t bits, struct rsa_integer exponent, struct rsa_key **key)
{
    *key = NULL;
    if (bits < RSA_MIN_BITS || bits > RSA_MAX_BITS)
        return fail(CKR_KEY_SIZE_RANGE, "an RSA modulus has %d to %d bits, not %zu", RSA_MIN_BITS,
                    RSA_MAX_BITS, bits);

    CK_RV rv = rsa_key_build(fill_by_generation, &(struct request){ (int)bits, exponent }, key);
    if (rv == CKR_OK && (rv = test_pair(*key)) != CKR_OK) {
        rsa_key_free(*key);
        *key = NULL;
    }
    return rv;
}
