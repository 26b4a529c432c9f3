/* Keys that are derived from secret keys, and that they stay as hidden as their base demands. */
#include "tests/support/secrets.h"

/* NIST SP 800-38A, F.1.1 and F.2.1. */
#define AES_KEY bytes_of_hex("2b7e151628aed2a6abf7158809cf4f3c")
#define AES_DATA bytes_of_hex("6bc1bee22e409f96e93d7e117393172aae2d8a571e03ac9c9eb76fac45af8e51")
#define AES_IV bytes_of_hex("000102030405060708090a0b0c0d0e0f")
#define ECB_RESULT bytes_of_hex("3ad77bb40d7a3660a89ecaf32466ef97f5d3d58503b9699de785895a96fdbaaf")
#define CBC_RESULT bytes_of_hex("7649abac8119b246cee98e9b12e9197d5086cb9b507219ee95db113a917678b2")

/* RFC 5869, A.1 and A.3. */
#define IKM bytes_filled(22, 0x0b)
#define SALT bytes_of_hex("000102030405060708090a0b0c")
#define INFO bytes_of_hex("f0f1f2f3f4f5f6f7f8f9")
#define PRK bytes_of_hex("077709362c2e32df0ddc3f0dc47bba6390b6c73bb50f9c3122ec844ad7c2b3e5")
#define OKM                                                                                                  \
    bytes_of_hex("3cb25f25faacd57a90434f64d0362f2a2d2d0a90cf1a5a4c5db02d56ecc4c5bf34007208d5b887185865")
#define BARE_OKM                                                                                             \
    bytes_of_hex("8da4e775a563c18f715f802a063c5a31b8a11f5c5ee1879ec3454e5f3c738d2d9d201395faa4b61a96c8")

#define DERIVES A_TRUE(CKA_DERIVE)
#define SIZED(size) A_ULONG(CKA_VALUE_LEN, size)
#define JUNK ((CK_BYTE *)8)

static CK_SESSION_HANDLE session;

static CK_MECHANISM *by_cbc(struct bytes data)
{
    CK_AES_CBC_ENCRYPT_DATA_PARAMS parameter = { .pData = data.data, .length = data.size };
    memcpy(parameter.iv, AES_IV.data, sizeof parameter.iv);
    return mech_with(CKM_AES_CBC_ENCRYPT_DATA, bytes_copy(&parameter, sizeof parameter));
}

static CK_MECHANISM *by_hkdf(void)
{
    return mech_hkdf(CKM_HKDF_DERIVE, SALT, INFO);
}

static struct cryptoki_hkdf_params *parameter_of(const CK_MECHANISM *hkdf)
{
    return hkdf->pParameter;
}

static CK_MECHANISM *salted_by(CK_OBJECT_HANDLE key)
{
    CK_MECHANISM *hkdf = mech_hkdf(CKM_HKDF_DERIVE, (struct bytes){ JUNK, 5 }, INFO);
    parameter_of(hkdf)->ulSaltType = CKF_HKDF_SALT_KEY;
    parameter_of(hkdf)->hSaltKey = key;
    return hkdf;
}

static CK_OBJECT_HANDLE generic(struct bytes value, struct attrs more)
{
    return secret_import(session, CKK_GENERIC_SECRET, value, more);
}

static CK_OBJECT_HANDLE generated_aes(struct attrs more)
{
    return key_of(secret_generate_with(session, CKM_AES_KEY_GEN, attrs_with(ATTRS(SIZED(32)), more)));
}

static CK_RV try_derive(CK_MECHANISM *mechanism, CK_OBJECT_HANDLE base, struct attrs attrs)
{
    return client_derive(session, mechanism, base, attrs).rv;
}

/* A size of 0 leaves it to the mechanism. */
static struct bytes derived(CK_MECHANISM *mechanism, CK_OBJECT_HANDLE base, CK_ULONG size)
{
    return client_get(session, key_of(client_derive(session, mechanism, base, ATTRS(READABLE, SIZED(size)))),
                      CKA_VALUE);
}

TEST(encrypting_data_gives_the_start_of_the_published_ciphertext)
{
    session = client_start();
    CK_OBJECT_HANDLE base = secret_import(session, CKK_AES, AES_KEY, ATTRS(DERIVES));
    CHECK_SAME(derived(mech_encrypt_data(AES_DATA), base, 0), ECB_RESULT);
    CHECK_SAME(derived(by_cbc(AES_DATA), base, 0), CBC_RESULT);
    CHECK_SAME(derived(by_cbc(AES_DATA), base, 24), bytes_copy(CBC_RESULT.data, 24));
    CK_OBJECT_HANDLE key =
        key_of(client_derive(session, by_cbc(AES_DATA), base, secret_attrs(CKK_AES, NO_ATTRS)));
    CHECK_SAME(client_encrypt(session, MECH(CKM_AES_ECB), key, AES_DATA),
               ref_aes(MECH(CKM_AES_ECB), CBC_RESULT, AES_DATA));

    struct bytes bad[] = {
        TEXT(""), bytes_random(31), bytes_random(16), { NULL, 32 }, bytes_filled(65552, 0)
    };
    for (size_t i = 0; i < TEST_COUNT(bad); i++) {
        CHECK_EQ(try_derive(mech_encrypt_data(bad[i]), base, ATTRS(SIZED(24))), CKR_MECHANISM_PARAM_INVALID);
        CHECK_EQ(try_derive(by_cbc(bad[i]), base, ATTRS(SIZED(24))), CKR_MECHANISM_PARAM_INVALID);
    }
    CHECK_EQ(try_derive(by_cbc(AES_DATA), key, NO_ATTRS), CKR_KEY_FUNCTION_NOT_PERMITTED);
    CHECK_EQ(try_derive(by_cbc(AES_DATA), generic(AES_KEY, ATTRS(DERIVES)), NO_ATTRS),
             CKR_KEY_TYPE_INCONSISTENT);
}

TEST(hkdf_gives_the_published_values_whole_and_step_by_step)
{
    session = client_start();
    CK_OBJECT_HANDLE base = secret_import(session, CKK_HKDF, IKM, NO_ATTRS);
    CHECK_SAME(derived(by_hkdf(), base, 42), OKM);
    CHECK_SAME(derived(by_hkdf(), base, 0), bytes_copy(OKM.data, 32));
    CHECK_SAME(derived(salted_by(generic(SALT, ATTRS(DERIVES))), base, 42), OKM);
    CHECK_SAME(
        derived(by_hkdf(), client_create(session, attrs_of_data("ikm", ATTRS(A_BYTES(CKA_VALUE, IKM)))), 42),
        OKM);

    CK_MECHANISM *bare = mech_hkdf(CKM_HKDF_DERIVE, (struct bytes){ JUNK, 5 }, (struct bytes){ 0 });
    parameter_of(bare)->ulSaltType = CKF_HKDF_SALT_NULL;
    parameter_of(bare)->prfHashMechanism = CKM_SHA256_HMAC;
    CHECK_SAME(derived(bare, base, 42), BARE_OKM);

    CK_MECHANISM *extract = mech_hkdf(CKM_HKDF_DERIVE, SALT, (struct bytes){ JUNK, 5 });
    CK_MECHANISM *expand = salted_by(CK_INVALID_HANDLE);
    parameter_of(extract)->bExpand = parameter_of(expand)->bExtract = CK_FALSE;
    CHECK_SAME(derived(extract, base, 0), PRK);
    CHECK_SAME(derived(expand, key_of(client_derive(session, extract, base, ATTRS(DERIVES))), 42), OKM);
    CHECK_EQ(try_derive(extract, base, ATTRS(SIZED(33))), CKR_KEY_SIZE_RANGE);
}

TEST(hkdf_takes_every_hash_up_to_its_longest_output)
{
    session = client_start();
    CK_OBJECT_HANDLE base = generic(IKM, ATTRS(DERIVES));
    CK_MECHANISM *hkdf = mech_hkdf(CKM_HKDF_DERIVE, SALT, bytes_random(1024));
    FOR_EACH_HASH (hash) {
        struct bytes info = { parameter_of(hkdf)->pInfo, 1024 }, first = bytes_join(info, TEXT("\1"));
        parameter_of(hkdf)->prfHashMechanism = hash->digest;
        CHECK_SAME(bytes_copy(derived(hkdf, base, 255 * hash->size).data, hash->size),
                   ref_mac("HMAC", hash->name, ref_mac("HMAC", hash->name, SALT, IKM), first));
        CHECK_EQ(try_derive(hkdf, base, ATTRS(SIZED(255 * hash->size + 1))), CKR_KEY_SIZE_RANGE);
    }
}

TEST(hkdf_makes_data_from_the_templates_that_clients_give)
{
    session = client_start();
    CK_OBJECT_HANDLE base = generic(IKM, ATTRS(DERIVES));
    CK_MECHANISM *hkdf = mech_hkdf(CKM_HKDF_DATA, SALT, INFO);
    struct attrs asked = ATTRS(A_ULONG(CKA_CLASS, CKO_DATA), A_ULONG(CKA_KEY_TYPE, CKK_GENERIC_SECRET),
                               SIZED(12), READABLE, A_TEXT(CKA_LABEL, "iv"));
    client_check_attrs(session, key_of(client_derive(session, hkdf, base, asked)),
                       ATTRS(A_ULONG(CKA_CLASS, CKO_DATA), A_BYTES(CKA_VALUE, bytes_copy(OKM.data, 12)),
                             A_TEXT(CKA_LABEL, "iv")));
    CHECK_EQ(try_derive(hkdf, base, ATTRS(A_TRUE(CKA_SENSITIVE))), CKR_ATTRIBUTE_TYPE_INVALID);
    CHECK_EQ(try_derive(hkdf, base, ATTRS(A_TEXT(CKA_VALUE, "mine"))), CKR_TEMPLATE_INCONSISTENT);
    CHECK_EQ(try_derive(hkdf, base, ATTRS(A_ULONG(CKA_CLASS, CKO_SECRET_KEY))), CKR_TEMPLATE_INCONSISTENT);
    CHECK_EQ(try_derive(hkdf, base, ATTRS(SIZED(~0UL))), CKR_KEY_SIZE_RANGE);
}

TEST(hkdf_refuses_bad_parameters_and_makes_nothing)
{
    session = client_start();
    CK_OBJECT_HANDLE base = generic(IKM, ATTRS(DERIVES));
    CK_MECHANISM *bad[] = { by_hkdf(),
                            by_hkdf(),
                            by_hkdf(),
                            MECH(CKM_HKDF_DERIVE),
                            mech_hkdf(CKM_HKDF_DERIVE, (struct bytes){ NULL, 1 }, INFO),
                            mech_hkdf(CKM_HKDF_DERIVE, SALT, (struct bytes){ NULL, 1 }),
                            mech_hkdf(CKM_HKDF_DERIVE, SALT, bytes_random(1025)) };
    parameter_of(bad[0])->bExtract = parameter_of(bad[0])->bExpand = CK_FALSE;
    parameter_of(bad[1])->prfHashMechanism = CKM_MD5;
    parameter_of(bad[2])->ulSaltType = 3;
    for (size_t i = 0; i < TEST_COUNT(bad); i++)
        CHECK_EQ(try_derive(bad[i], base, NO_ATTRS), CKR_MECHANISM_PARAM_INVALID);
    CHECK_EQ(try_derive(by_hkdf(), CK_INVALID_HANDLE, NO_ATTRS), CKR_KEY_HANDLE_INVALID);
    CHECK_EQ(try_derive(salted_by(CK_INVALID_HANDLE), base, NO_ATTRS), CKR_KEY_HANDLE_INVALID);
    CHECK_EQ(client_count(session, NO_ATTRS), 1);
}

TEST(a_key_that_can_be_derived_again_and_read_claims_no_history_and_is_never_cut_short)
{
    session = client_start();
    CK_OBJECT_HANDLE made =
        key_of(secret_generate_with(session, CKM_HKDF_KEY_GEN, ATTRS(SIZED(32), A_TRUE(CKA_TOKEN))));
    struct attrs always =
        ATTRS(A_TRUE(CKA_ALWAYS_SENSITIVE), A_TRUE(CKA_NEVER_EXTRACTABLE), A_FALSE(CKA_LOCAL));
    struct attrs never = ATTRS(A_FALSE(CKA_ALWAYS_SENSITIVE), A_FALSE(CKA_NEVER_EXTRACTABLE));
    client_check_attrs(session, made, ATTRS(A_ULONG(CKA_KEY_TYPE, CKK_HKDF), DERIVES, A_FALSE(CKA_SIGN)));
    client_check_attrs(session, key_of(client_derive(session, by_hkdf(), made, NO_ATTRS)), never);
    client_check_attrs(session, key_of(client_derive(session, by_hkdf(), made, ATTRS(READABLE))), never);
    client_check_attrs(
        session, key_of(client_derive(session, by_hkdf(), generic(IKM, ATTRS(DERIVES)), NO_ATTRS)), never);
    client_check_attrs(
        session,
        key_of(client_derive(session, salted_by(made),
                             client_create(session, attrs_of_data("known", NO_ATTRS)), NO_ATTRS)),
        never);

    CK_MECHANISM *cbc = by_cbc(AES_DATA);
    CK_OBJECT_HANDLE encrypting = generated_aes(ATTRS(DERIVES, A_TRUE(CKA_ENCRYPT)));
    CK_OBJECT_HANDLE child = key_of(
        client_derive(session, cbc, generated_aes(ATTRS(DERIVES)), secret_attrs(CKK_AES, ATTRS(DERIVES))));
    client_check_attrs(session, key_of(client_derive(session, cbc, encrypting, NO_ATTRS)), never);
    client_check_attrs(session, child, always);
    /* The child can be derived again as a key that encrypts. */
    client_check_attrs(session, key_of(client_derive(session, cbc, child, NO_ATTRS)), never);
    CHECK_EQ(try_derive(by_hkdf(), made, ATTRS(SIZED(15))), CKR_KEY_SIZE_RANGE);
    CHECK_EQ(try_derive(cbc, encrypting, ATTRS(SIZED(1))), CKR_KEY_SIZE_RANGE);
}

TEST(a_salt_key_must_allow_hkdf)
{
    session = client_start();
    CK_OBJECT_HANDLE base = generic(IKM, ATTRS(DERIVES));
    CHECK_EQ(try_derive(salted_by(generic(SALT, NO_ATTRS)), base, NO_ATTRS), CKR_KEY_FUNCTION_NOT_PERMITTED);
    CHECK_EQ(try_derive(salted_by(generated_aes(ATTRS(DERIVES))), base, NO_ATTRS), CKR_KEY_TYPE_INCONSISTENT);
    CHECK_EQ(
        try_derive(salted_by(generic(SALT, ATTRS(DERIVES, A_ULONG(CKA_ALLOWED_MECHANISMS, CKM_SHA512_HMAC)))),
                   base, NO_ATTRS),
        CKR_MECHANISM_INVALID);
}

TEST(an_aes_key_that_only_derives_gives_away_nothing_that_it_derives)
{
    session = client_start();
    struct attrs every_role = ATTRS(A_TRUE(CKA_ENCRYPT), A_TRUE(CKA_SIGN), A_TRUE(CKA_UNWRAP));
    CK_MECHANISM *mechanism = mech_encrypt_data(AES_DATA), *cbc = mech_with(CKM_AES_CBC, AES_IV);
    CK_OBJECT_HANDLE stored = generated_aes(ATTRS(DERIVES, A_TRUE(CKA_TOKEN)));
    client_check_attrs(session, stored, ATTRS(A_FALSE(CKA_ENCRYPT), A_FALSE(CKA_DECRYPT), A_FALSE(CKA_SIGN)));
    session = client_login(client_restart());
    stored = client_find(session, ATTRS(DERIVES));
    CK_OBJECT_HANDLE bases[] = {
        stored, client_copy(session, stored, ATTRS(A_FALSE(CKA_TOKEN))),
        secret_import(session, CKK_AES, AES_KEY, ATTRS(DERIVES, A_FALSE(CKA_ENCRYPT))),
        key_of(client_derive(session, mechanism, stored, secret_attrs(CKK_AES, ATTRS(DERIVES))))
    };
    for (size_t i = 0; i < TEST_COUNT(bases); i++) {
        test_context("base %zu", i);
        CHECK_OK(try_derive(mechanism, bases[i], NO_ATTRS));
        CHECK_EQ(try_derive(mechanism, bases[i], ATTRS(A_FALSE(CKA_SENSITIVE))), CKR_TEMPLATE_INCONSISTENT);
        CHECK_EQ(try_derive(mechanism, bases[i], ATTRS(A_TRUE(CKA_EXTRACTABLE))), CKR_TEMPLATE_INCONSISTENT);
        CHECK_EQ(try_derive(mechanism, bases[i], ATTRS(SIZED(17))), CKR_KEY_SIZE_RANGE);
        CHECK_OK(client_set(session, bases[i], every_role));
        CHECK_EQ(p11->C_EncryptInit(session, MECH(CKM_AES_ECB), bases[i]), CKR_KEY_FUNCTION_NOT_PERMITTED);
        CHECK_EQ(p11->C_SignInit(session, MECH(CKM_AES_CMAC), bases[i]), CKR_KEY_FUNCTION_NOT_PERMITTED);
        CHECK_EQ(client_unwrap(session, cbc, bases[i], AES_DATA, secret_attrs(CKK_AES, ATTRS(READABLE))).rv,
                 CKR_KEY_FUNCTION_NOT_PERMITTED);
    }
    CK_OBJECT_HANDLE leaves =
        generated_aes(ATTRS(DERIVES, A_TRUE(CKA_EXTRACTABLE), A_TRUE(CKA_WRAP_WITH_TRUSTED)));
    client_check_attrs(session,
                       key_of(client_derive(session, mechanism, leaves, ATTRS(A_TRUE(CKA_EXTRACTABLE)))),
                       ATTRS(A_TRUE(CKA_SENSITIVE), A_TRUE(CKA_WRAP_WITH_TRUSTED)));
    CHECK_OK(try_derive(mechanism, generated_aes(ATTRS(DERIVES, A_NESTED(CKA_DERIVE_TEMPLATE, NO_ATTRS))),
                        ATTRS(READABLE)));
}

TEST(no_use_of_a_key_gets_round_its_derive_template)
{
    session = client_start();
    struct attrs hidden = ATTRS(A_FALSE(CKA_EXTRACTABLE));
    struct attrs confined = ATTRS(DERIVES, A_NESTED(CKA_DERIVE_TEMPLATE, hidden), A_TRUE(CKA_SIGN));
    CK_OBJECT_HANDLE base = generic(IKM, confined);
    CK_MECHANISM *extract = by_hkdf();
    parameter_of(extract)->bExpand = CK_FALSE;
    client_check_attrs(session, key_of(client_derive(session, by_hkdf(), base, NO_ATTRS)), hidden);
    CHECK_EQ(try_derive(by_hkdf(), base, ATTRS(READABLE)), CKR_TEMPLATE_INCONSISTENT);
    CHECK_EQ(try_derive(mech_hkdf(CKM_HKDF_DATA, SALT, INFO), base, NO_ATTRS),
             CKR_KEY_FUNCTION_NOT_PERMITTED);
    CHECK_EQ(try_derive(extract, base, ATTRS(DERIVES)), CKR_MECHANISM_PARAM_INVALID);
    CHECK_EQ(try_derive(salted_by(base), generic(INFO, ATTRS(DERIVES)), ATTRS(READABLE)),
             CKR_KEY_FUNCTION_NOT_PERMITTED);
    CHECK_EQ(p11->C_SignInit(session, MECH(CKM_SHA256_HMAC), base), CKR_KEY_FUNCTION_NOT_PERMITTED);

    base = generated_aes(attrs_with(confined, ATTRS(A_TRUE(CKA_WRAP), A_TRUE(CKA_DECRYPT))));
    CHECK_EQ(p11->C_DecryptInit(session, mech_ctr(AES_IV, 32), base), CKR_KEY_FUNCTION_NOT_PERMITTED);
    CHECK_EQ(
        client_try_wrap(session, mech_with(CKM_AES_CBC, AES_IV), base, generic(AES_DATA, ATTRS(READABLE))),
        CKR_KEY_FUNCTION_NOT_PERMITTED);
}

TEST(not_even_the_so_derives_a_trusted_key)
{
    session = client_start_public();
    CHECK_OK(p11->C_Login(session, CKU_SO, TEXT_ARGS(SO_PIN)));
    CK_OBJECT_HANDLE base = generic(IKM, ATTRS(DERIVES, A_FALSE(CKA_PRIVATE)));
    struct attrs wanted = secret_attrs(CKK_AES, ATTRS(A_FALSE(CKA_PRIVATE), A_TRUE(CKA_WRAP)));
    CHECK_OK(try_derive(by_hkdf(), base, wanted));
    CHECK_EQ(try_derive(by_hkdf(), base, attrs_with(wanted, ATTRS(A_TRUE(CKA_TRUSTED)))),
             CKR_TEMPLATE_INCONSISTENT);
}
