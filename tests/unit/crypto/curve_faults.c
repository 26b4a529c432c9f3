/* A bit that flips in an EC or Ed25519 key, while it waits in memory, releases nothing. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include "crypto/ec/ecdsa.h"
#include "crypto/ec/ed25519.h"
#include "crypto/openssl/context.h"
#include "tests/support/harness.h"

static const uint8_t message[32] = "what is signed";
static const uint8_t untouched[2 * EC_MAX_BYTES];

TEST(no_flipped_bit_of_a_scalar_signs_or_agrees)
{
    static const uint8_t p256[] = { 6, 8, 0x2a, 0x86, 0x48, 0xce, 0x3d, 3, 1, 7 };
    uint8_t out[sizeof untouched] = { 0 };
    struct ec_key *key = NULL;

    CHECK_EQ(crypto_context_open(), CKR_OK);
    CHECK_EQ(ec_key_generate(ec_curve_by_oid(p256, sizeof p256), &key), CKR_OK);
    BIGNUM *scalar = (BIGNUM *)EC_KEY_get0_private_key(key->openssl);
    for (int bit = 0; bit < 256; bit++) {
        bool was_set = BN_is_bit_set(scalar, bit);

        test_context("bit %d", bit);
        CHECK((was_set ? BN_clear_bit : BN_set_bit)(scalar, bit));
        CHECK_EQ(ecdsa_sign(key, message, sizeof message, out), CKR_FUNCTION_FAILED);
        CHECK_EQ(ec_key_agree(key, key, out), CKR_FUNCTION_FAILED);
        CHECK((was_set ? BN_set_bit : BN_clear_bit)(scalar, bit));
    }
    CHECK_MEM(out, untouched, sizeof out);
    CHECK_EQ(ecdsa_sign(key, message, sizeof message, out), CKR_OK);
    CHECK_EQ(ecdsa_verify(key, message, sizeof message, out), CKR_OK);
    ec_key_free(key);
}

TEST(no_flipped_bit_of_a_seed_or_its_point_signs)
{
    static const uint8_t seed[ED25519_KEY_SIZE] = "any bytes make a seed";
    uint8_t out[ED25519_SIGNATURE_SIZE] = { 0 };
    struct ed25519_key *key = NULL;

    CHECK_EQ(crypto_context_open(), CKR_OK);
    CHECK_EQ(ed25519_from_seed(seed, &key), CKR_OK);
    for (int bit = 0; bit < 2 * 8 * ED25519_KEY_SIZE; bit++) {
        uint8_t *byte = (bit < 8 * ED25519_KEY_SIZE ? key->seed : key->point) + bit / 8 % ED25519_KEY_SIZE;

        test_context("bit %d", bit);
        *byte ^= (uint8_t)(1 << bit % 8);
        CHECK_EQ(ed25519_sign(key, message, sizeof message, out), CKR_FUNCTION_FAILED);
        *byte ^= (uint8_t)(1 << bit % 8);
    }
    CHECK_MEM(out, untouched, sizeof out);
    CHECK_EQ(ed25519_sign(key, message, sizeof message, out), CKR_OK);
    CHECK_EQ(ed25519_verify(key, message, sizeof message, out), CKR_OK);
    ed25519_free(key);
}
