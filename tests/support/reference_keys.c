/* Test keys, built from their primes so that they can have any shape. */
#include "tests/support/reference.h"

#include <openssl/core_names.h>
#include <openssl/param_build.h>

enum { TRIAL_DIVISION_LIMIT = 2000 };

static void number_free(void *number)
{
    BN_free(number);
}

static void context_free(void *context)
{
    BN_CTX_free(context);
}

static void pkey_free(void *pkey)
{
    EVP_PKEY_free(pkey);
}

EVP_PKEY *ref_keep(EVP_PKEY *pkey)
{
    CHECK(pkey);
    test_defer(pkey_free, pkey);
    return pkey;
}

BIGNUM *ref_number(struct bytes bytes)
{
    BIGNUM *number = BN_bin2bn(bytes.data, (int)bytes.size, NULL);
    CHECK(number);
    test_defer(number_free, number);
    return number;
}

struct bytes ref_bytes(const BIGNUM *number)
{
    struct bytes result = bytes_filled((size_t)BN_num_bytes(number), 0);
    BN_bn2bin(number, result.data);
    return result;
}

static BIGNUM *number_new(void)
{
    return ref_number(TEXT(""));
}

static BIGNUM *number_of_hex(const char *hex)
{
    BIGNUM *number = number_new();
    CHECK(BN_hex2bn(&number, hex));
    return number;
}

static BN_CTX *context_new(void)
{
    BN_CTX *context = BN_CTX_new();
    CHECK(context);
    test_defer(context_free, context);
    return context;
}

static BIGNUM *less_one(const BIGNUM *number)
{
    BIGNUM *result = number_new();
    CHECK(BN_sub(result, number, BN_value_one()));
    return result;
}

/* One Fermat test is enough for numbers that nobody chose, and many times faster than BN_check_prime. */
static bool suits_exponent(const BIGNUM *candidate, const BIGNUM *e, BN_CTX *context)
{
    for (BN_ULONG divisor = 3; divisor < TRIAL_DIVISION_LIMIT; divisor += 2)
        if (BN_mod_word(candidate, divisor) == 0)
            return false;
    BIGNUM *order = less_one(candidate), *result = number_new();
    CHECK(BN_mod_exp_mont_word(result, 2, order, candidate, context, NULL));
    return BN_is_one(result) && BN_gcd(result, order, e, context) && BN_is_one(result);
}

/* The first suitable prime after a point that name fixes. Its two top bits are set. */
static BIGNUM *prime_named(const char *name, int bits, const BIGNUM *e)
{
    struct bytes start = TEXT("");
    while (start.size * 8 <= (size_t)bits)
        start = bytes_join(start, ref_digest(&hashes[HASH_SHA512], bytes_join(start, TEXT(name))));
    BIGNUM *prime = ref_number(start);
    BN_mask_bits(prime, bits);
    CHECK(BN_set_bit(prime, bits - 1) && BN_set_bit(prime, bits - 2) && BN_set_bit(prime, 0));
    for (BN_CTX *context = context_new(); !suits_exponent(prime, e, context);)
        CHECK(BN_add_word(prime, 2));
    return prime;
}

static const struct ref_key *key_finish(struct ref_key *key)
{
    const struct {
        const char *name;
        const BIGNUM *number;
    } parts[] = {
        { OSSL_PKEY_PARAM_RSA_N, key->n },          { OSSL_PKEY_PARAM_RSA_E, key->e },
        { OSSL_PKEY_PARAM_RSA_D, key->d },          { OSSL_PKEY_PARAM_RSA_FACTOR1, key->p },
        { OSSL_PKEY_PARAM_RSA_FACTOR2, key->q },    { OSSL_PKEY_PARAM_RSA_EXPONENT1, key->dp },
        { OSSL_PKEY_PARAM_RSA_EXPONENT2, key->dq }, { OSSL_PKEY_PARAM_RSA_COEFFICIENT1, key->q_inverse },
    };
    OSSL_PARAM_BLD *builder = OSSL_PARAM_BLD_new();
    for (size_t i = 0; i < TEST_COUNT(parts) && parts[i].number; i++)
        CHECK(OSSL_PARAM_BLD_push_BN(builder, parts[i].name, parts[i].number));
    OSSL_PARAM *parameters = OSSL_PARAM_BLD_to_param(builder);
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_name(NULL, "RSA", NULL);
    CHECK(EVP_PKEY_fromdata_init(context) == 1);
    CHECK(EVP_PKEY_fromdata(context, &key->pkey, EVP_PKEY_KEYPAIR, parameters) == 1);
    EVP_PKEY_CTX_free(context);
    OSSL_PARAM_free(parameters);
    OSSL_PARAM_BLD_free(builder);
    ref_keep(key->pkey);
    key->size = (size_t)BN_num_bytes(key->n);
    return key;
}

const struct ref_key *ref_key_of_primes(const BIGNUM *p, const BIGNUM *q, const char *e)
{
    struct ref_key *key = test_alloc(sizeof(*key));
    *key = (struct ref_key){ .n = number_new(),
                             .e = number_of_hex(e),
                             .d = number_new(),
                             .p = ref_number(ref_bytes(p)),
                             .q = ref_number(ref_bytes(q)),
                             .dp = number_new(),
                             .dq = number_new(),
                             .q_inverse = number_new() };
    BN_CTX *context = context_new();
    BIGNUM *p_order = less_one(p), *q_order = less_one(q), *common = number_new(), *order = number_new();
    CHECK(BN_mul(key->n, p, q, context) && BN_gcd(common, p_order, q_order, context));
    CHECK(BN_mul(order, p_order, q_order, context) && BN_div(order, NULL, order, common, context));
    CHECK(BN_mod_inverse(key->d, key->e, order, context) && BN_mod_inverse(key->q_inverse, q, p, context));
    CHECK(BN_mod(key->dp, key->d, p_order, context) && BN_mod(key->dq, key->d, q_order, context));
    return key_finish(key);
}

const struct ref_key *ref_key_new(int p_bits, int q_bits, const char *e, unsigned variant)
{
    return ref_key_of_primes(prime_named(test_format("p %d %u", p_bits, variant), p_bits, number_of_hex(e)),
                             prime_named(test_format("q %d %u", q_bits, variant), q_bits, number_of_hex(e)),
                             e);
}

const struct ref_key *ref_usual_key(void)
{
    static BIGNUM *p, *q;
    if (!p) {
        const struct ref_key *key = ref_key_new(1024, 1024, "10001", 0);
        p = BN_dup(key->p);
        q = BN_dup(key->q);
    }
    return ref_key_of_primes(p, q, "10001");
}

const struct ref_key *ref_key_of_object(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE object)
{
    struct ref_key *key = test_alloc(sizeof(*key));
    key->n = ref_number(client_get(session, object, CKA_MODULUS));
    key->e = ref_number(client_get(session, object, CKA_PUBLIC_EXPONENT));
    return key_finish(key);
}

struct attrs ref_public_attrs(const struct ref_key *key, struct attrs more)
{
    return attrs_with(ATTRS(A_ULONG(CKA_CLASS, CKO_PUBLIC_KEY), A_ULONG(CKA_KEY_TYPE, CKK_RSA),
                            A_BYTES(CKA_MODULUS, ref_bytes(key->n)),
                            A_BYTES(CKA_PUBLIC_EXPONENT, ref_bytes(key->e))),
                      more);
}

struct attrs ref_private_attrs(const struct ref_key *key, struct attrs more)
{
    struct attrs secrets =
        ATTRS(A_ULONG(CKA_CLASS, CKO_PRIVATE_KEY), A_BYTES(CKA_PRIVATE_EXPONENT, ref_bytes(key->d)),
              A_BYTES(CKA_PRIME_1, ref_bytes(key->p)), A_BYTES(CKA_PRIME_2, ref_bytes(key->q)),
              A_BYTES(CKA_EXPONENT_1, ref_bytes(key->dp)), A_BYTES(CKA_EXPONENT_2, ref_bytes(key->dq)),
              A_BYTES(CKA_COEFFICIENT, ref_bytes(key->q_inverse)));
    return attrs_with(ref_public_attrs(key, secrets), more);
}

struct key_pair ref_import(CK_SESSION_HANDLE session, const struct ref_key *key)
{
    return (struct key_pair){
        client_create(session, ref_public_attrs(key, ATTRS(A_TRUE(CKA_VERIFY), A_TRUE(CKA_ENCRYPT)))),
        client_create(session, ref_private_attrs(key, ATTRS(A_TRUE(CKA_SIGN), A_TRUE(CKA_DECRYPT)))),
    };
}
