/* No key, nonce or plaintext passes through the host's default ENGINE or its providers. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include "tests/support/reference_curves.h"
#include "tests/support/secrets.h"

#include <openssl/provider.h>
#include <openssl/rand.h>

#if !defined(OPENSSL_NO_ENGINE) && __has_include(<openssl/engine.h>)
#include <openssl/engine.h>
#define HAVE_ENGINES
#endif

/* Nothing here may use the test's own OpenSSL, which is crippled. */
static CK_OBJECT_HANDLE use_curve(CK_SESSION_HANDLE session, const struct curve *curve)
{
    struct key_pair pair;
    CK_MECHANISM *signing = MECH(curve->type == CKK_EC_EDWARDS ? CKM_EDDSA : CKM_ECDSA_SHA256);
    CHECK_OK(curve_generate(session, curve->generation, ATTRS(A_BYTES(CKA_EC_PARAMS, curve->parameters)),
                            ATTRS(A_TRUE(CKA_TOKEN), A_TRUE(CKA_DERIVE), A_TRUE(CKA_EXTRACTABLE)), &pair));
    if (curve->signing)
        CHECK_OK(client_verify(session, signing, pair.public_key, TEXT("m"),
                               client_sign(session, signing, pair.private_key, TEXT("m"))));
    if (curve->type != CKK_EC_EDWARDS) {
        CK_MECHANISM *ecdh =
            mech_ecdh(CKD_SHA256_KDF, TEXT(""), client_get(session, pair.public_key, CKA_EC_POINT));
        client_sign(session, MECH(CKM_SHA256_HMAC),
                    key_of(client_derive(session, ecdh, pair.private_key, NO_ATTRS)), TEXT("m"));
    }
    return pair.private_key;
}

static void use_all_but_eddsa(CK_SESSION_HANDLE session)
{
    struct bytes block = bytes_random(16);
    CK_MECHANISM *modes[] = { mech_with(CKM_AES_CBC_PAD, block), mech_ctr(block, 64),
                              mech_gcm(block, block, 128) };
    CK_OBJECT_HANDLE key =
        secret_import(session, CKK_AES, block, ATTRS(A_TRUE(CKA_WRAP), A_TRUE(CKA_DECRYPT)));
    for (size_t i = 0; i < TEST_COUNT(modes); i++)
        CHECK_SAME(client_decrypt(session, modes[i], key, client_encrypt(session, modes[i], key, block)),
                   block);
    FOR_EACH_PRIME_CURVE (curve) {
        struct bytes wrapped =
            client_wrap(session, MECH(CKM_AES_KEY_WRAP_KWP), key, use_curve(session, curve));
        CHECK_OK(client_unwrap(session, MECH(CKM_AES_KEY_WRAP_KWP), key, wrapped,
                               ATTRS(A_ULONG(CKA_CLASS, CKO_PRIVATE_KEY), A_ULONG(CKA_KEY_TYPE, CKK_EC)))
                     .rv);
    }
    use_curve(session, X25519);
    use_curve(session, X448);
}

/* OpenSSL's CMAC and HKDF would hand their keys to an ENGINE's AES and SHA-256. */
static void check_cmac_and_hkdf(CK_RV want)
{
    CK_SESSION_HANDLE session = client_open(READ_WRITE);
    struct bytes value = bytes_filled(16, 1);
    CHECK_EQ(p11->C_SignInit(session, MECH(CKM_AES_CMAC), secret_import(session, CKK_AES, value, NO_ATTRS)),
             want);
    CHECK_EQ(client_derive(session, mech_hkdf(CKM_HKDF_DERIVE, value, value),
                           secret_import(session, CKK_HKDF, value, NO_ATTRS), NO_ATTRS)
                 .rv,
             want);
}

static void work_without_providers(void *unused)
{
    (void)unused;
    OSSL_LIB_CTX *barren = OSSL_LIB_CTX_new();
    CHECK(OSSL_PROVIDER_load(barren, "null") && OSSL_LIB_CTX_set0_default(barren));
    CHECK(!EVP_MD_fetch(NULL, "SHA512", NULL));
    CK_SESSION_HANDLE session = client_start_in_child();
    use_all_but_eddsa(session);
    check_cmac_and_hkdf(CKR_OK);
    use_curve(session, ED25519);
    use_curve(session, ED448);
}

TEST(the_hosts_providers_are_not_needed)
{
    client_prepare();
    test_wait(test_fork(work_without_providers, NULL));
}

#ifdef HAVE_ENGINES

static int engine_calls;

static int refuse(void)
{
    engine_calls++;
    return 0;
}

/* OpenSSL's generic curve code draws the masks for its coordinates here. No key or nonce may come of it. */
static int mock_random(unsigned char *out, int size)
{
    memset(out, 1, (size_t)size);
    return 1;
}

static int mock_ciphers(ENGINE *engine, const EVP_CIPHER **cipher, const int **list, int nid)
{
    static const int nids[] = { NID_aes_128_ecb, NID_aes_128_cbc, NID_aes_128_ctr,
                                NID_aes_128_gcm, NID_aes_256_ctr, NID_aes_256_gcm };
    (void)engine, (void)nid;
    if (cipher)
        return refuse();
    *list = nids;
    return TEST_COUNT(nids);
}

static int mock_digests(ENGINE *engine, const EVP_MD **digest, const int **list, int nid)
{
    static const int nids[] = { NID_sha1, NID_sha256, NID_sha512, NID_shake256 };
    (void)engine, (void)nid;
    if (digest)
        return refuse();
    *list = nids;
    return TEST_COUNT(nids);
}

static int mock_set_private(EC_KEY *key, const BIGNUM *value)
{
    (void)key, (void)value;
    return refuse();
}

static void check_keys_and_nonces_vary(CK_SESSION_HANDLE session)
{
    FOR_EACH_PRIME_CURVE (curve) {
        CK_OBJECT_HANDLE one = use_curve(session, curve), other = use_curve(session, curve);
        CHECK(!bytes_equal(client_get(session, one, CKA_EC_POINT), client_get(session, other, CKA_EC_POINT)));
        CHECK(!bytes_equal(client_sign(session, MECH(CKM_ECDSA), one, TEXT("m")),
                           client_sign(session, MECH(CKM_ECDSA), one, TEXT("m"))));
    }
}

/* The mock's random bytes would make the hedges alike. Where libcrypto has no ML-DSA, there is none to check.
 */
static void check_ml_dsa(CK_SESSION_HANDLE session, CK_RV want)
{
    struct key_pair pair;
    if (p11->C_GetMechanismInfo(client_slot, CKM_ML_DSA, &(CK_MECHANISM_INFO){ 0 }) != CKR_OK)
        want = CKR_MECHANISM_INVALID;
    CHECK_EQ(curve_generate(session, CKM_ML_DSA_KEY_PAIR_GEN,
                            ATTRS(A_ULONG(CKA_PARAMETER_SET, CKP_ML_DSA_44)), NO_ATTRS, &pair),
             want);
    if (want == CKR_OK)
        CHECK(!bytes_equal(client_sign(session, MECH(CKM_ML_DSA), pair.private_key, TEXT("m")),
                           client_sign(session, MECH(CKM_ML_DSA), pair.private_key, TEXT("m"))));
}

static void work_under_an_engine(void *unused)
{
    static const RAND_METHOD random_method = { .bytes = mock_random, .pseudorand = mock_random };
    EC_KEY_METHOD *ec_method = EC_KEY_METHOD_new(NULL); /* it can neither sign, verify nor derive */
    ENGINE *engine = ENGINE_new();
    struct key_pair pair;
    (void)unused;
    EC_KEY_METHOD_set_init(ec_method, NULL, NULL, NULL, NULL, mock_set_private, NULL);
    CHECK(ENGINE_set_EC(engine, ec_method) && ENGINE_set_RAND(engine, &random_method) &&
          ENGINE_set_ciphers(engine, mock_ciphers));
    CHECK(ENGINE_set_default(engine, ENGINE_METHOD_ALL) && RAND_set_rand_engine(engine));
    CK_SESSION_HANDLE session = client_start_in_child();
    CK_OBJECT_HANDLE edwards[] = { use_curve(session, ED25519), use_curve(session, ED448) };
    check_ml_dsa(session, CKR_OK);

    /* OpenSSL's EdDSA would hand the key to this ENGINE's SHA-512 or SHAKE256. */
    CHECK(ENGINE_set_digests(engine, mock_digests) && ENGINE_set_default_digests(engine));
    use_all_but_eddsa(session);
    check_keys_and_nonces_vary(session);
    for (size_t i = 0; i < TEST_COUNT(edwards); i++) {
        CHECK_OK(p11->C_SignInit(session, MECH(CKM_EDDSA), edwards[i]));
        CHECK_EQ(client_try_output(p11->C_Sign, session, TEXT("m")), CKR_FUNCTION_FAILED);
        CHECK_EQ(curve_generate(session, CKM_EDDSA, ATTRS(A_BYTES(CKA_EC_PARAMS, ED25519[i].parameters)),
                                NO_ATTRS, &pair),
                 CKR_FUNCTION_FAILED);
    }
    check_cmac_and_hkdf(CKR_FUNCTION_FAILED);
    check_ml_dsa(session, CKR_FUNCTION_FAILED);
    CHECK_EQ(engine_calls, 0);

    /* The mock is live. */
    CK_BYTE bytes[EVP_MAX_MD_SIZE];
    CHECK(RAND_bytes(bytes, 4) == 1 && memcmp(bytes, "\1\1\1\1", 4) == 0);
    CHECK(!EVP_Q_digest(NULL, "SHA512", NULL, "", 0, bytes, NULL));
    CHECK(!EVP_EncryptInit(EVP_CIPHER_CTX_new(), EVP_aes_128_gcm(), NULL, NULL));
    CHECK(!EC_KEY_set_private_key(EC_KEY_new_by_curve_name(NID_secp384r1), BN_value_one()));
    CHECK_EQ(engine_calls, 3);
}

TEST(a_default_engine_neither_sees_nor_makes_a_secret)
{
    client_need_own_store();
    client_prepare();
    test_wait(test_fork(work_under_an_engine, NULL));
}

#endif
