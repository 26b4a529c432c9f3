/* Which RSA keys the token takes and makes: every valid one, and no inconsistent one. */
#include "tests/support/reference.h"
#include "tests/support/secrets.h"

#include <openssl/core_names.h>
#include <openssl/x509.h>

#define F4 "10001"

static const CK_ATTRIBUTE_TYPE numbers[] = { CKA_MODULUS,    CKA_PUBLIC_EXPONENT, CKA_PRIVATE_EXPONENT,
                                             CKA_PRIME_1,    CKA_PRIME_2,         CKA_EXPONENT_1,
                                             CKA_EXPONENT_2, CKA_COEFFICIENT };
enum { FIRST_PRIME = 3, FIRST_CRT_VALUE = 5 };

/* Needs only the public half of key. */
static void check_works(CK_SESSION_HANDLE session, struct key_pair pair, const struct ref_key *key)
{
    const struct hash *hash = SHA256_HASH;
    size_t pss_size = ((size_t)BN_num_bits(key->n) + 6) / 8;
    CK_MECHANISM *signing[] = { MECH(CKM_SHA256_RSA_PKCS), MECH(CKM_RSA_X_509),
                                mech_pss(hash->pss, hash, hash, pss_size - hash->size - 2) };
    CK_MECHANISM *sealing[] = { MECH(CKM_RSA_PKCS), mech_oaep(hash, hash, TEXT("")) };
    for (size_t i = 0; i < TEST_COUNT(signing); i++) {
        struct bytes data = bytes_random(key->size - 1);
        struct bytes signature = client_sign(session, signing[i], pair.private_key, data);
        CHECK(ref_verify(key, signing[i], data, signature));
        CHECK_OK(client_verify(session, signing[i], pair.public_key, data, signature));
    }
    for (size_t i = 0; i < TEST_COUNT(sealing); i++) {
        struct bytes plain = bytes_random(48);
        CHECK_SAME(client_decrypt(session, sealing[i], pair.private_key, ref_encrypt(key, sealing[i], plain)),
                   plain);
        struct bytes sealed = client_encrypt(session, sealing[i], pair.public_key, plain);
        CHECK_SAME(client_decrypt(session, sealing[i], pair.private_key, sealed), plain);
    }
    client_check_attrs(session, pair.public_key,
                       ATTRS(A_ULONG(CKA_MODULUS_BITS, (CK_ULONG)BN_num_bits(key->n))));
}

static void check_import(CK_SESSION_HANDLE session, const struct ref_key *key)
{
    check_works(session, ref_import(session, key), key);
}

static void check_private_template(CK_SESSION_HANDLE session, struct attrs attrs, const struct ref_key *key)
{
    struct key_pair pair = { client_create(session, ref_public_attrs(key, NO_ATTRS)),
                             client_create(session, attrs) };
    check_works(session, pair, key);
}

static struct attrs without_numbers_from(struct attrs attrs, size_t first)
{
    for (size_t i = first; i < TEST_COUNT(numbers); i++)
        attrs = attrs_without(attrs, numbers[i]);
    return attrs;
}

static struct bytes value_in(struct attrs attrs, CK_ATTRIBUTE_TYPE type)
{
    for (CK_ULONG i = 0; i < attrs.count; i++)
        if (attrs.items[i].type == type)
            return (struct bytes){ attrs.items[i].pValue, attrs.items[i].ulValueLen };
    FAIL("no attribute %#lx", type);
}

TEST(every_size_and_balance_with_the_primes_in_either_order)
{
    static const int shapes[][2] = {
        { 512, 512 },   { 513, 512 },   { 768, 768 },   { 1024, 1023 }, { 1024, 1024 },
        { 1025, 1024 }, { 1028, 1028 }, { 1100, 948 },  { 1536, 512 },  { 1984, 64 },
        { 1536, 1536 }, { 1537, 1536 }, { 2048, 2048 }, { 2049, 2048 },
    };
    CK_SESSION_HANDLE session = client_start();
    for (size_t i = 0; i < TEST_COUNT(shapes); i++) {
        const struct ref_key *key = ref_key_new(shapes[i][0], shapes[i][1], F4, 0);
        test_context("primes of %d and %d bits", shapes[i][0], shapes[i][1]);
        check_import(session, key);
        check_import(session, ref_key_of_primes(key->q, key->p, F4));
    }
}

/* Known primes take no time to find, and these begin and end with 64 one bits, which stresses carries. */
static BIGNUM *group_prime(const char *group)
{
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_name(NULL, "DH", NULL);
    EVP_PKEY *parameters = NULL;
    BIGNUM *prime = ref_number(TEXT(""));
    CHECK(EVP_PKEY_paramgen_init(context) > 0 && EVP_PKEY_CTX_set_group_name(context, group) > 0);
    CHECK(EVP_PKEY_paramgen(context, &parameters) > 0);
    CHECK(EVP_PKEY_get_bn_param(parameters, OSSL_PKEY_PARAM_FFC_P, &prime));
    EVP_PKEY_free(parameters);
    EVP_PKEY_CTX_free(context);
    return prime;
}

TEST(the_largest_keys)
{
    CK_SESSION_HANDLE session = client_start();
    for (int bits = 2048; bits <= 4096; bits += 1024) {
        test_context("primes of %d bits", bits);
        check_import(session, ref_key_of_primes(group_prime(test_format("modp_%d", bits)),
                                                group_prime(test_format("ffdhe%d", bits)), F4));
    }
}

TEST(any_public_exponent)
{
    const char *exponents[] = { "3",
                                "11",
                                "ffff",
                                "100000001",
                                "10000000000000001",
                                test_format("8%0255d", 1),
                                test_format("1%0500d", 1) };
    CK_SESSION_HANDLE session = client_start();
    for (size_t i = 0; i < TEST_COUNT(exponents); i++) {
        test_context("e = 0x%.20s", exponents[i]);
        check_import(session, ref_key_new(1024, 1024, exponents[i], 0));
    }
}

TEST(numbers_may_have_leading_zeros)
{
    const struct ref_key *key = ref_usual_key();
    CK_SESSION_HANDLE session = client_start();
    for (size_t zeros = 1; zeros <= 129; zeros += 128) {
        struct attrs attrs = ref_private_attrs(key, NO_ATTRS);
        for (size_t i = 0; i < TEST_COUNT(numbers); i++)
            attrs = attrs_with(attrs, ATTRS(A_BYTES(numbers[i], bytes_join(bytes_filled(zeros, 0),
                                                                           value_in(attrs, numbers[i])))));
        struct attrs public_attrs =
            without_numbers_from(attrs_with(attrs, ATTRS(A_ULONG(CKA_CLASS, CKO_PUBLIC_KEY))), 2);
        check_works(session,
                    (struct key_pair){ client_create(session, public_attrs), client_create(session, attrs) },
                    key);
    }
}

TEST(the_private_exponent_need_not_be_the_smallest)
{
    const struct ref_key *key = ref_key_new(1024, 1024, "3", 0);
    /* For e = 3 the inverse modulo (p - 1)(q - 1) is (2(p - 1)(q - 1) + 1) / 3. */
    BIGNUM *d = ref_number(ref_bytes(key->n));
    CHECK(BN_sub(d, d, key->p) && BN_sub(d, d, key->q) && BN_lshift1(d, d) && BN_add_word(d, 3));
    CHECK_EQ(BN_div_word(d, 3), 0);
    CHECK(BN_cmp(d, key->d) > 0);
    check_private_template(client_start(),
                           ref_private_attrs(key, ATTRS(A_BYTES(CKA_PRIVATE_EXPONENT, ref_bytes(d)))), key);
}

TEST(crt_values_and_primes_are_optional_also_after_a_restart)
{
    const struct ref_key *key = ref_usual_key();
    struct attrs whole = ref_private_attrs(key, ATTRS(A_TRUE(CKA_TOKEN)));
    CK_SESSION_HANDLE session = client_start();
    check_private_template(session,
                           attrs_with(without_numbers_from(whole, FIRST_CRT_VALUE), LABELLED("primes")), key);
    check_private_template(session, attrs_with(without_numbers_from(whole, FIRST_PRIME), LABELLED("bare")),
                           key);
    session = client_login(client_restart());
    ref_check_signs(session, client_find(session, LABELLED("primes")), key);
    ref_check_signs(session, client_find(session, LABELLED("bare")), key);
}

TEST(a_missing_public_exponent_is_found_up_to_65537)
{
    static const char *const exponents[] = { "3", "101", F4 };
    CK_SESSION_HANDLE session = client_start();
    for (size_t i = 0; i < TEST_COUNT(exponents); i++) {
        const struct ref_key *key = ref_key_new(512, 512, exponents[i], 0);
        struct attrs attrs = attrs_without(ref_private_attrs(key, NO_ATTRS), CKA_PUBLIC_EXPONENT);
        struct attrs bare = without_numbers_from(attrs, FIRST_PRIME);
        test_context("e = 0x%s", exponents[i]);
        check_private_template(session, attrs, key);
        check_private_template(session, bare, key);
        CHECK_SAME(client_get(session, client_create(session, bare), CKA_PUBLIC_EXPONENT), ref_bytes(key->e));
    }
    struct attrs beyond = ref_private_attrs(ref_key_new(512, 512, "10003", 0), NO_ATTRS);
    CHECK_EQ(client_try_create(session, attrs_without(beyond, CKA_PUBLIC_EXPONENT)), CKR_TEMPLATE_INCOMPLETE);
}

static void check_refused(CK_SESSION_HANDLE session, struct attrs attrs)
{
    CHECK_ONE_OF(client_try_create(session, attrs), CKR_ATTRIBUTE_VALUE_INVALID, CKR_TEMPLATE_INCONSISTENT,
                 CKR_KEY_SIZE_RANGE);
    CHECK_EQ(client_count(session, NO_ATTRS), 0);
}

TEST(a_key_with_any_wrong_number_is_refused)
{
    struct attrs whole = ref_private_attrs(ref_usual_key(), ATTRS(A_TRUE(CKA_TOKEN)));
    struct attrs other = ref_private_attrs(ref_key_new(1024, 1024, "11", 1), NO_ATTRS);
    CK_SESSION_HANDLE session = client_start();
    for (size_t i = 0; i < TEST_COUNT(numbers); i++) {
        struct bytes right = value_in(whole, numbers[i]);
        const struct bytes wrong[] = { bytes_damaged(right, right.size - 1),
                                       bytes_damaged(right, 0),
                                       value_in(other, numbers[i]),
                                       bytes_filled(1, 0),
                                       TEXT("\1"),
                                       bytes_filled(100000, 0xff) };
        for (size_t kind = 0; kind < TEST_COUNT(wrong); kind++) {
            struct attrs attrs = attrs_with(whole, ATTRS(A_BYTES(numbers[i], wrong[kind])));
            test_context("attribute %#lx, fault %zu", numbers[i], kind);
            check_refused(session, attrs);
            if (i < FIRST_PRIME)
                check_refused(session, without_numbers_from(attrs, FIRST_PRIME));
        }
    }
}

TEST(factors_must_be_distinct_primes_in_their_own_places)
{
    const struct ref_key *key = ref_usual_key();
    CK_SESSION_HANDLE session = client_start();
    check_refused(session, ref_private_attrs(key, ATTRS(A_BYTES(CKA_PRIME_1, ref_bytes(key->q)),
                                                        A_BYTES(CKA_PRIME_2, ref_bytes(key->p)))));
    check_refused(session, ref_private_attrs(key, ATTRS(A_TEXT(CKA_PRIME_1, "\1"),
                                                        A_BYTES(CKA_PRIME_2, ref_bytes(key->n)))));
    /* Every equation between the numbers holds, but the first factor is composite. */
    check_refused(
        session, ref_private_attrs(ref_key_of_primes(ref_key_new(512, 512, F4, 0)->n, key->q, F4), NO_ATTRS));
}

TEST(a_short_public_key_verifies_and_hides_nothing)
{
    const struct ref_key *key = ref_key_new(256, 256, F4, 0);
    CK_MECHANISM *mechanism = MECH(CKM_SHA256_RSA_PKCS);
    CK_SESSION_HANDLE session = client_start();
    CK_OBJECT_HANDLE object = client_create(session, ref_public_attrs(key, NO_ATTRS));
    struct bytes signature = ref_sign(key, mechanism, TEXT("old"));
    CHECK_OK(client_verify(session, mechanism, object, TEXT("old"), signature));
    CHECK_EQ(client_verify(session, mechanism, object, TEXT("new"), signature), CKR_SIGNATURE_INVALID);
    CHECK_OK(p11->C_EncryptInit(session, MECH(CKM_RSA_PKCS), object));
    CHECK_EQ(client_try_output(p11->C_Encrypt, session, TEXT("secret")), CKR_KEY_SIZE_RANGE);
}

TEST(keys_out_of_range_or_incomplete_are_refused)
{
    const struct ref_key *key = ref_usual_key(), *small = ref_key_new(512, 511, F4, 0);
    CK_ATTRIBUTE wrong[] = {
        A_BYTES(CKA_MODULUS, bytes_filled(64, 0x7f)),
        A_BYTES(CKA_MODULUS, bytes_join(TEXT("\1"), bytes_filled(1024, 0xff))),
        A_BYTES(CKA_MODULUS, bytes_filled(256, 0xfe)),
        A_TEXT(CKA_PUBLIC_EXPONENT, "\1"),
        A_TEXT(CKA_PUBLIC_EXPONENT, "\4"),
        A_BYTES(CKA_PUBLIC_EXPONENT, bytes_filled(257, 0xff)),
    };
    CK_SESSION_HANDLE session = client_start();
    check_refused(session, ref_private_attrs(small, NO_ATTRS));
    for (size_t i = 0; i < TEST_COUNT(wrong); i++) {
        test_context("row %zu", i);
        check_refused(session, ref_public_attrs(key, ATTRS(wrong[i])));
    }
    CHECK_EQ(client_try_create(session, attrs_without(ref_public_attrs(key, NO_ATTRS), CKA_PUBLIC_EXPONENT)),
             CKR_TEMPLATE_INCOMPLETE);
    CHECK_EQ(client_try_create(session, attrs_without(ref_private_attrs(key, NO_ATTRS), CKA_KEY_TYPE)),
             CKR_TEMPLATE_INCOMPLETE);
    CHECK_EQ(client_try_create(session, attrs_without(ref_private_attrs(key, NO_ATTRS), CKA_MODULUS)),
             CKR_TEMPLATE_INCOMPLETE);
    CHECK_EQ(client_try_create(session, without_numbers_from(ref_private_attrs(key, NO_ATTRS), 2)),
             CKR_TEMPLATE_INCOMPLETE);
}

TEST(generated_keys_have_the_size_and_exponent_asked_for)
{
    const struct {
        CK_ULONG bits;
        struct bytes e;
    } rows[] = { { 1024, TEXT("\3") },
                 { 1537, TEXT("\1\1") },
                 { 2048, TEXT("") },
                 { 2049, TEXT("") },
                 { 3072, bytes_filled(5, 1) } };
    CK_SESSION_HANDLE session = client_start();
    for (size_t i = 0; i < TEST_COUNT(rows); i++) {
        struct attrs wish =
            ATTRS(A_ULONG(CKA_MODULUS_BITS, rows[i].bits), A_BYTES(CKA_PUBLIC_EXPONENT, rows[i].e));
        struct key_pair pair;
        test_context("%lu bits", rows[i].bits);
        CHECK_OK(client_generate(session, rows[i].e.size ? wish : attrs_without(wish, CKA_PUBLIC_EXPONENT),
                                 NO_ATTRS, &pair));
        const struct ref_key *key = ref_key_of_object(session, pair.private_key);
        CHECK_EQ(BN_num_bits(key->n), rows[i].bits);
        CHECK_SAME(ref_bytes(key->e), rows[i].e.size ? rows[i].e : bytes_copy("\1\0\1", 3));
        check_works(session, pair, key);
        CHECK_EQ(client_try_get(session, pair.private_key, CKA_PRIME_1), CKR_ATTRIBUTE_SENSITIVE);
    }
}

TEST(a_refused_generation_leaves_neither_half)
{
    static const CK_ULONG bad_sizes[] = { 0, 1023, 8193, (CK_ULONG)UINT32_MAX + 2049, ~0UL };
    struct attrs stored = ATTRS(A_TRUE(CKA_TOKEN)),
                 good = attrs_with(stored, ATTRS(A_ULONG(CKA_MODULUS_BITS, 1024)));
    struct key_pair pair;
    CK_SESSION_HANDLE session = client_start_public();
    CHECK_EQ(client_generate(session, good, stored, &pair), CKR_USER_NOT_LOGGED_IN);
    CHECK_EQ(client_generate(client_login(client_open(READ_ONLY)), good, stored, &pair),
             CKR_SESSION_READ_ONLY);
    CHECK_EQ(client_generate(session, stored, stored, &pair), CKR_TEMPLATE_INCOMPLETE);
    for (size_t i = 0; i < TEST_COUNT(bad_sizes); i++)
        CHECK_ONE_OF(client_generate(session,
                                     attrs_with(good, ATTRS(A_ULONG(CKA_MODULUS_BITS, bad_sizes[i]))), stored,
                                     &pair),
                     CKR_KEY_SIZE_RANGE, CKR_ATTRIBUTE_VALUE_INVALID);
    CHECK_EQ(
        client_generate(session, attrs_with(good, ATTRS(A_TEXT(CKA_PUBLIC_EXPONENT, "\4"))), stored, &pair),
        CKR_ATTRIBUTE_VALUE_INVALID);
    CHECK_EQ(client_generate(session, good, ATTRS(A_ULONG(CKA_KEY_TYPE, CKK_EC)), &pair),
             CKR_TEMPLATE_INCONSISTENT);
    CHECK_EQ(client_generate(session, good, ATTRS(A_ULONG(CKA_CLASS, CKO_PUBLIC_KEY)), &pair),
             CKR_TEMPLATE_INCONSISTENT);
    CHECK_ONE_OF(client_generate(session, good, ATTRS(A_TEXT(CKA_PRIME_1, "\7")), &pair),
                 CKR_TEMPLATE_INCONSISTENT, CKR_ATTRIBUTE_READ_ONLY);
    CHECK_EQ(client_count(session, NO_ATTRS), 0);
}

/* ---- Keys that are only for PSS */

/* The AlgorithmIdentifiers of RFC 4055: free, with every default, and with SHA-256 and 32 bytes of salt. */
#define ID_PSS "06092a864886f70d01010a"
#define ID_SHA256 "300d06096086480165030402010500"
#define PSS_FREE "300b" ID_PSS
#define PSS_DEFAULTS "300d" ID_PSS "3000"
#define PSS_SHA256 "3041" ID_PSS "3034a00f" ID_SHA256 "a11c301a06092a864886f70d010108" ID_SHA256 "a203020120"

/* An RSA-2048 key's SubjectPublicKeyInfo or PrivateKeyInfo, with another algorithm at this offset. */
static struct bytes with_algorithm(struct bytes der, size_t offset, const char *algorithm)
{
    enum { RSA_ENCRYPTION_SIZE = 15 };
    struct bytes rest = { der.data + offset + RSA_ENCRYPTION_SIZE, der.size - offset - RSA_ENCRYPTION_SIZE };
    struct bytes changed =
        bytes_join(bytes_join(bytes_copy(der.data, offset), bytes_of_hex(algorithm)), rest);
    changed.data[2] = (CK_BYTE)((changed.size - 4) >> 8);
    changed.data[3] = (CK_BYTE)(changed.size - 4);
    return changed;
}

static CK_ATTRIBUTE pss_key_info(const char *algorithm)
{
    struct bytes der = bytes_filled(1000, 0);
    der.size = (CK_ULONG)i2d_PUBKEY(ref_usual_key()->pkey, &(CK_BYTE *){ der.data });
    return A_BYTES(CKA_PUBLIC_KEY_INFO, with_algorithm(der, 4, algorithm));
}

static void check_bound_to_sha256(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE key)
{
    const struct hash *sha256 = SHA256_HASH, *sha1 = &hashes[HASH_SHA1];
    CK_MECHANISM *pss = mech_pss(sha256->pss, sha256, sha256, 33);
    CHECK(ref_verify(ref_usual_key(), pss, TEXT("m"), client_sign(session, pss, key, TEXT("m"))));
    CHECK_EQ(p11->C_SignInit(session, mech_pss(CKM_RSA_PKCS_PSS, sha256, sha256, 31), key),
             CKR_MECHANISM_PARAM_INVALID);
    CHECK_EQ(p11->C_SignInit(session, mech_pss(CKM_RSA_PKCS_PSS, sha1, sha256, 32), key),
             CKR_MECHANISM_PARAM_INVALID);
    CHECK_EQ(p11->C_SignInit(session, mech_pss(CKM_RSA_PKCS_PSS, sha256, sha1, 32), key),
             CKR_MECHANISM_PARAM_INVALID);
    CHECK_EQ(p11->C_SignInit(session, MECH(CKM_RSA_PKCS), key), CKR_MECHANISM_INVALID);
    CHECK_EQ(p11->C_SignInit(session, MECH(CKM_RSA_X_509), key), CKR_MECHANISM_INVALID);
    CHECK_EQ(p11->C_DecryptInit(session, mech_oaep(sha1, sha1, TEXT("")), key), CKR_MECHANISM_INVALID);
}

TEST(a_pss_key_keeps_its_limits_through_unwrapping_wrapping_and_the_store)
{
    CK_SESSION_HANDLE session = client_start();
    CK_MECHANISM *kwp = MECH(CKM_AES_KEY_WRAP_KWP);
    struct bytes secret = bytes_random(32), der = bytes_filled(2000, 0);
    CK_OBJECT_HANDLE kek = secret_import(session, CKK_AES, secret, ATTRS(A_TRUE(CKA_WRAP)));
    PKCS8_PRIV_KEY_INFO *info = EVP_PKEY2PKCS8(ref_usual_key()->pkey);
    der.size = (CK_ULONG)i2d_PKCS8_PRIV_KEY_INFO(info, &(CK_BYTE *){ der.data });
    PKCS8_PRIV_KEY_INFO_free(info);
    der = with_algorithm(der, 7, PSS_SHA256);
    CHECK(EVP_PKEY_is_a(ref_keep(d2i_AutoPrivateKey(NULL, &(const CK_BYTE *){ der.data }, (long)der.size)),
                        "RSA-PSS"));

    struct bytes wrapped = ref_aes(kwp, secret, der);
    struct attrs attrs = ATTRS(A_ULONG(CKA_CLASS, CKO_PRIVATE_KEY), A_ULONG(CKA_KEY_TYPE, CKK_RSA),
                               A_TRUE(CKA_TOKEN), A_TEXT(CKA_LABEL, "pss"));
    CHECK_EQ(client_unwrap(session, kwp, kek, wrapped, attrs_with(attrs, ATTRS(pss_key_info(PSS_FREE)))).rv,
             CKR_TEMPLATE_INCONSISTENT);
    CK_OBJECT_HANDLE key = key_of(client_unwrap(session, kwp, kek, wrapped, attrs));
    CK_MECHANISM_TYPE allowed[] = { CKM_RSA_PKCS_PSS, CKM_SHA256_RSA_PKCS_PSS };
    client_check_attrs(session, key,
                       ATTRS(pss_key_info(PSS_SHA256), { CKA_ALLOWED_MECHANISMS, allowed, sizeof allowed }));
    CHECK_SAME(client_wrap(session, kwp, kek, key), wrapped);
    session = client_login(client_restart());
    check_bound_to_sha256(session, client_find(session, LABELLED("pss")));
}

TEST(a_pss_key_is_bound_as_its_algorithm_says_whatever_its_list_allows)
{
    CK_SESSION_HANDLE session = client_start();
    const struct ref_key *usual = ref_usual_key();
    const struct hash *sha1 = &hashes[HASH_SHA1], *sha3 = &hashes[HASH_SHA3_256];
    CK_MECHANISM_TYPE all[] = { CKM_RSA_PKCS_PSS, CKM_SHA256_RSA_PKCS_PSS, CKM_RSA_PKCS, CKM_RSA_X_509,
                                CKM_RSA_PKCS_OAEP };
    check_bound_to_sha256(
        session,
        client_create(session, ref_private_attrs(usual, ATTRS(pss_key_info(PSS_SHA256),
                                                              { CKA_ALLOWED_MECHANISMS, all, sizeof all }))));

    CK_OBJECT_HANDLE key = client_create(session, ref_private_attrs(usual, ATTRS(pss_key_info(PSS_FREE))));
    CHECK_EQ(p11->C_SignInit(session, MECH(CKM_SHA256_RSA_PKCS), key), CKR_MECHANISM_INVALID);
    CHECK_OK(p11->C_SignInit(session, mech_pss(sha3->pss, sha3, sha1, 0), key));
    key = client_create(session, ref_public_attrs(usual, ATTRS(pss_key_info(PSS_DEFAULTS))));
    CHECK_EQ(p11->C_VerifyInit(session, mech_pss(sha1->pss, sha1, sha1, 19), key),
             CKR_MECHANISM_PARAM_INVALID);
    CHECK_OK(p11->C_VerifyInit(session, mech_pss(sha1->pss, sha1, sha1, 20), key));

    /* MD5, a negative salt, a salt that does not fit, another trailer, and NULL. */
    static const char *const bad[] = { "301d" ID_PSS "3010a00e300c06082a864886f70d02050500",
                                       "3012" ID_PSS "3005a2030201ff", "3013" ID_PSS "3006a20402020100",
                                       "3012" ID_PSS "3005a303020102", "300d" ID_PSS "0500" };
    for (size_t i = 0; i < TEST_COUNT(bad); i++)
        CHECK_EQ(client_try_create(session, ref_public_attrs(usual, ATTRS(pss_key_info(bad[i])))),
                 CKR_ATTRIBUTE_VALUE_INVALID);
}
