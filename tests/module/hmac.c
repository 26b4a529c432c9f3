/* Generic secrets, and HMAC against OpenSSL. */
#include "tests/support/reference.h"
#include "tests/support/secrets.h"

static const struct {
    CK_MECHANISM_TYPE whole, general;
    CK_KEY_TYPE key_type;
} macs[HASH_COUNT_WITH_SHA3] = {
    { CKM_SHA_1_HMAC, CKM_SHA_1_HMAC_GENERAL, CKK_SHA_1_HMAC },
    { CKM_SHA224_HMAC, CKM_SHA224_HMAC_GENERAL, CKK_SHA224_HMAC },
    { CKM_SHA256_HMAC, CKM_SHA256_HMAC_GENERAL, CKK_SHA256_HMAC },
    { CKM_SHA384_HMAC, CKM_SHA384_HMAC_GENERAL, CKK_SHA384_HMAC },
    { CKM_SHA512_HMAC, CKM_SHA512_HMAC_GENERAL, CKK_SHA512_HMAC },
    { CKM_SHA3_224_HMAC, CKM_SHA3_224_HMAC_GENERAL, CKK_SHA3_224_HMAC },
    { CKM_SHA3_256_HMAC, CKM_SHA3_256_HMAC_GENERAL, CKK_SHA3_256_HMAC },
    { CKM_SHA3_384_HMAC, CKM_SHA3_384_HMAC_GENERAL, CKK_SHA3_384_HMAC },
    { CKM_SHA3_512_HMAC, CKM_SHA3_512_HMAC_GENERAL, CKK_SHA3_512_HMAC },
};

static CK_MECHANISM *general(const struct hash *hash, CK_ULONG size)
{
    return mech_with(macs[hash - hashes].general, bytes_copy(&size, sizeof(size)));
}

static void check_mac(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key,
                      struct bytes data, struct bytes want)
{
    CHECK_SAME(client_sign(session, mechanism, key, data), want);
    CHECK_OK(p11->C_SignInit(session, mechanism, key));
    client_feed(p11->C_SignUpdate, session, data);
    CHECK_EQ(p11->C_SignFinal(session, test_alloc(want.size), &(CK_ULONG){ want.size - 1 }),
             CKR_BUFFER_TOO_SMALL);
    CHECK_SAME(client_final(p11->C_SignFinal, session), want);
    CHECK_OK(p11->C_VerifyInit(session, mechanism, key));
    client_feed(p11->C_VerifyUpdate, session, data);
    CHECK_OK(p11->C_VerifyFinal(session, want.data, want.size));
    CHECK_EQ(client_verify(session, mechanism, key, data, bytes_damaged(want, want.size - 1)),
             CKR_SIGNATURE_INVALID);
    CHECK_EQ(client_verify(session, mechanism, key, data, bytes_copy(want.data, want.size - 1)),
             CKR_SIGNATURE_LEN_RANGE);
}

TEST(macs_agree_with_openssl_for_keys_around_the_block_size)
{
    static const size_t sizes[] = { 1, 32, 64, 65, 72, 73, 128, 129, 144, 145, 1000 };
    CK_SESSION_HANDLE session = client_start();
    FOR_EACH_HASH_WITH_SHA3 (hash) {
        for (size_t i = 0; i < TEST_COUNT(sizes); i++) {
            struct bytes value = bytes_random(sizes[i]), data = bytes_random(test_random_below(1 + 100 * i));
            struct bytes want = ref_mac("HMAC", hash->name, value, data);
            CK_OBJECT_HANDLE key = secret_import(
                session, i % 2 ? macs[hash - hashes].key_type : CKK_GENERIC_SECRET, value, NO_ATTRS);
            size_t cut = 1 + test_random_below(hash->size);
            test_context("%s, key of %zu bytes", hash->name, sizes[i]);
            check_mac(session, MECH(macs[hash - hashes].whole), key, data, want);
            check_mac(session, general(hash, cut), key, data, bytes_copy(want.data, cut));
        }
    }
}

/* NIST's first example of HMAC-SHA3-256. Each message starts from a copy of the keyed state. */
TEST(sha3_gives_the_published_mac_for_message_after_message)
{
    CK_SESSION_HANDLE session = client_start();
    CK_FUNCTION_LIST_3_0 *p11_3_0 = client_functions_3_0();
    struct bytes value = bytes_filled(32, 0), mac = bytes_filled(32, 0);
    for (size_t i = 0; i < value.size; i++)
        value.data[i] = (CK_BYTE)i;
    CHECK_OK(p11_3_0->C_MessageSignInit(session, MECH(CKM_SHA3_256_HMAC),
                                        secret_import(session, CKK_GENERIC_SECRET, value, NO_ATTRS)));
    for (int round = 0; round < 3; round++) {
        CHECK_OK(p11_3_0->C_SignMessage(session, NULL, 0, TEXT_ARGS("Sample message for keylen<blocklen"),
                                        mac.data, &mac.size));
        CHECK_MEM(mac.data, "\x4f\xe8\xe2\x02\xc4\xf0\x58\xe8\xdd\xdc\x23\xd8\xc3\x4e\x46\x73", 16);
    }
    CHECK_OK(p11_3_0->C_MessageSignFinal(session));
}

TEST(bad_parameters_and_keys_are_refused)
{
    CK_SESSION_HANDLE session = client_start();
    CK_OBJECT_HANDLE key = secret_import(session, CKK_GENERIC_SECRET, bytes_random(32), NO_ATTRS);
    CK_OBJECT_HANDLE aes = secret_import(session, CKK_AES, bytes_random(32), ATTRS(A_TRUE(CKA_SIGN)));
    check_parameter_sizes(session, p11->C_SignInit, MECH(CKM_SHA256_HMAC), key);
    check_parameter_sizes(session, p11->C_SignInit, general(SHA256_HASH, 16), key);
    CHECK_EQ(p11->C_SignInit(session, general(SHA256_HASH, 0), key), CKR_MECHANISM_PARAM_INVALID);
    CHECK_EQ(p11->C_SignInit(session, general(SHA256_HASH, 33), key), CKR_MECHANISM_PARAM_INVALID);
    CHECK_EQ(p11->C_SignInit(session, MECH(CKM_SHA256_HMAC), aes), CKR_KEY_TYPE_INCONSISTENT);
    CHECK_EQ(client_try_create(session, secret_attrs(CKK_GENERIC_SECRET, ATTRS(A_TEXT(CKA_VALUE, "")))),
             CKR_ATTRIBUTE_VALUE_INVALID);
    CHECK_EQ(
        secret_generate_with(session, CKM_GENERIC_SECRET_KEY_GEN, ATTRS(A_ULONG(CKA_VALUE_LEN, 65537))).rv,
        CKR_KEY_SIZE_RANGE);
}

TEST(generated_secrets_differ)
{
    CK_SESSION_HANDLE session = client_start();
    struct bytes values[2];
    for (size_t i = 0; i < TEST_COUNT(values); i++) {
        CK_OBJECT_HANDLE key = key_of(secret_generate_with(session, CKM_GENERIC_SECRET_KEY_GEN,
                                                           ATTRS(READABLE, A_ULONG(CKA_VALUE_LEN, 47))));
        values[i] = client_get(session, key, CKA_VALUE);
        CHECK_EQ(values[i].size, 47);
        CHECK_SAME(client_sign(session, MECH(CKM_SHA256_HMAC), key, TEXT("m")),
                   ref_mac("HMAC", SHA256_HASH->name, values[i], TEXT("m")));
    }
    CHECK(!bytes_equal(values[0], values[1]));
}

TEST(a_hidden_secret_leaves_by_neither_a_digest_nor_a_saved_state)
{
    struct bytes value = bytes_random(32);
    CK_SESSION_HANDLE session = client_start();
    CK_OBJECT_HANDLE hidden = secret_import(session, CKK_GENERIC_SECRET, value, NO_ATTRS);
    CHECK_OK(p11->C_DigestInit(session, MECH(CKM_SHA256)));
    CHECK_OK(p11->C_DigestKey(session, secret_import(session, CKK_GENERIC_SECRET, value, ATTRS(READABLE))));
    CHECK_SAME(client_final(p11->C_DigestFinal, session), ref_digest(SHA256_HASH, value));
    CHECK_OK(p11->C_DigestInit(session, MECH(CKM_SHA256)));
    CHECK_EQ(p11->C_DigestKey(session, hidden), CKR_KEY_INDIGESTIBLE);
    CHECK_OK(p11->C_SignInit(session, MECH(CKM_SHA256_HMAC), hidden));
    CHECK_EQ(client_try_final(p11->C_GetOperationState, session), CKR_STATE_UNSAVEABLE);
}
