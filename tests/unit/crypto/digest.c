/* Digests, their saved states and HMAC, against OpenSSL's EVP interface. */
#include "crypto/hmac.h"
#include "tests/support/harness.h"

#include <openssl/evp.h>

static const CK_MECHANISM_TYPE mechanisms[] = { CKM_SHA_1, CKM_SHA224, CKM_SHA256, CKM_SHA384, CKM_SHA512 };

TEST(algorithms_are_found_by_mechanism_and_by_mgf)
{
    CHECK(digest_by_mechanism(CKM_SHA384) == &digest_sha384);
    CHECK(digest_by_mgf(CKG_MGF1_SHA224) == &digest_sha224);
    CHECK(digest_by_mechanism(CKM_MD5) == NULL);
    CHECK(digest_by_mgf(0) == NULL);
}

TEST(a_digest_saved_after_any_byte_resumes)
{
    uint8_t data[300];

    test_random_bytes(data, sizeof(data));
    for (size_t i = 0; i < TEST_COUNT(mechanisms); i++) {
        const struct digest_algorithm *hash = digest_by_mechanism(mechanisms[i]);
        uint8_t expected[DIGEST_MAX_SIZE];
        size_t expected_size;

        CHECK(EVP_Q_digest(NULL, hash->name, NULL, data, sizeof(data), expected, &expected_size));
        for (size_t split = 0; split <= sizeof(data); split++) {
            struct digest first;
            struct digest second;
            uint8_t saved[DIGEST_SAVED_SIZE];
            uint8_t got[DIGEST_MAX_SIZE];

            test_context("%s, after %zu bytes", hash->name, split);
            digest_init(&first, hash);
            digest_update(&first, data, split);
            digest_save(&first, saved);
            CHECK_EQ(digest_restore(&second, saved, sizeof(saved)), CKR_OK);
            digest_update(&second, data + split, sizeof(data) - split);
            digest_final(&second, got);
            CHECK_BYTES(got, hash->size, expected, expected_size);
        }
    }
}

TEST(a_damaged_state_is_refused_and_changes_nothing)
{
    struct digest digest;
    struct digest target;
    uint8_t saved[DIGEST_SAVED_SIZE + 1] = { 0 };

    digest_init(&target, &digest_sha1);
    digest_init(&digest, &digest_sha512);
    digest_update(&digest, "abc", 3);
    digest_save(&digest, saved);
    CHECK_EQ(digest_restore(&target, saved, DIGEST_SAVED_SIZE - 1), CKR_SAVED_STATE_INVALID);
    CHECK_EQ(digest_restore(&target, saved, DIGEST_SAVED_SIZE + 1), CKR_SAVED_STATE_INVALID);
    for (size_t bit = 0; bit < 8 * DIGEST_SAVED_SIZE; bit++) {
        saved[bit / 8] ^= (uint8_t)(1U << bit % 8);
        CHECK_EQ(digest_restore(&target, saved, DIGEST_SAVED_SIZE), CKR_SAVED_STATE_INVALID);
        saved[bit / 8] ^= (uint8_t)(1U << bit % 8);
    }
    CHECK(target.algorithm == &digest_sha1);
}

TEST(hmac_agrees_with_openssl_at_every_key_length)
{
    uint8_t key[2 * DIGEST_MAX_BLOCK_SIZE];
    uint8_t data[200];

    test_random_bytes(key, sizeof(key));
    test_random_bytes(data, sizeof(data));
    for (size_t i = 0; i < TEST_COUNT(mechanisms); i++) {
        const struct digest_algorithm *hash = digest_by_mechanism(mechanisms[i]);

        for (size_t key_size = 0; key_size <= sizeof(key); key_size++) {
            struct hmac hmac;
            uint8_t got[DIGEST_MAX_SIZE];
            uint8_t expected[DIGEST_MAX_SIZE];
            size_t expected_size;

            CHECK(EVP_Q_mac(NULL, "HMAC", NULL, hash->name, NULL, key, key_size, data, sizeof(data), expected,
                            sizeof(expected), &expected_size));
            hmac_init(&hmac, hash, key, key_size);
            hmac_update(&hmac, data, sizeof(data));
            hmac_final(&hmac, got);
            CHECK_BYTES(got, hash->size, expected, expected_size);
        }
    }
}
