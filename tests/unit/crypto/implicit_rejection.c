/* Implicit rejection of bad v1.5 padding. */
#include "crypto/rsa/pkcs1.h"
#include "tests/support/harness.h"
#include "tests/unit/crypto/rsa_fixture.h"

#include <string.h>

enum { CIPHERTEXTS = 64 };

/*
 * Throw-away keys, and the answers of `openssl pkeyutl -decrypt` from OpenSSL 3.2 or later. Ciphertext i,
 * from 1 to 64, is a zero byte and then the byte i over and over. The answer is SHA-256 of all their
 * messages, each after its length in two bytes. At 1104 bits the mask for candidate lengths has just gained a
 * bit.
 */
static const struct {
    const char *n;
    const char *d;
    const char *answer;
} known[] = {
    { "563d06f8b5bed6760b71babb549bc91c0deb5d0bc32f525741c91bd0bd7b2af5cfaf4689a3a9545a7eb21b87f28a28fc"
      "2a7a89e50bef566474f8f0803e9e92d9de923c8315c55bb4a5cc5652e57d88f0aaafd91db5507e594dfc261e8c50d2b6"
      "575769090b55f3fb383869e3c5d96b244301eb90d290375900cab5b85e6e5f93d",
      "26b733200907e9e408f33fefc5e6427d33ca8c75316557441126a6342a3cd7668f9c92c04c1742e575a7a4307e34847d"
      "e0dc2e7803c9a931644a363e7cde57f310bf384b551015aca8bcbb72e594300c1daf5508ad912cbb41c5119d5ab5917d"
      "5959e046f8ef791929cc4b77cf2d2f5e7f6e3d8b965a2fc666e13b1c2d360c089",
      "8dddf481efe5c1aac2bf6f4bccee282ee09470640cdd31c99d247d19d3eecea9" },
    { "bf513f3dcac7d90f2a19bcfc592cd2d1f2602d01ca7dcffcde5c10d616587669021a1c61589054010a958ff6b81d4899"
      "f70c6fca51de5716590709f5a40f32927e81792a0bbf58dbbb3a1d98f2b0d951f00194e121b6e8d0b89b1c114b4dbbca"
      "5d2690c5b3d403107da82c9bb9adeb36ef1369ee00afea147c5dcedd1f792751433cba7c94360be8d097",
      "6f466c481e779a922d6486fd2748e0dde7e1748c0420a526689697dc4d66ea882d06ced6f7d20a6a08a3f0f609244f23"
      "ee0337ca2f4fe8cb40c0cd54283606ae1a12684cc142814785b68b23f419af5104ea5a521cc28f57ab5c688edf7f1829"
      "0d87b5555ab83086c61726d2c697c58b5b23d905e10785c077b4b1de9add08b3a718d059ef25350ed9e1",
      "aec0ce80370a660047295baa10db1eb42c677ddf61ee14e49ed1c7e2fd47f9cc" },
    { "97d882348e116af749315286f638cb38e2c264d423ebd451a370e1b239bdfe3f18c27f2d9a6f11a4e3c6fa92a9430929"
      "945084db28f7500538119757c139156bb1d21e60f087dffd62723ec79c76818f976402e1fa53a9cbde6f673f9ad676d4"
      "b4a660f61f3a86045c6d91a41f84421391ccdf19ab8ba5e73b599a5fa9f3699305af48a761d26843c547c31fdddafffc"
      "cdd20d4d4c2b3b62bd939a20e18825a0e920996b6c7a67a8736af0dabc338793da6a800f28ba893f6e22e68fe58b72ce"
      "de24effc8c9ee5a5e554a532a288c71a676540ea20bbe894b42b3281fb317818df4ee43741039aa2539aace29ffee5ec"
      "fa0371a52d79bd2b49d21dc81fc289d1",
      "3b3eb7a0fc0d5447fe76c6e7cac0abc0d1a68299cbf34c2f6078084e3f46fb20ba13cd98f693ed2301d7b5835a705437"
      "6bbff5a883c35637b31417b6559464bbc2836464a9bda3207c3424c5f89abb1b76ca9a279f1d25807eddc63fa8910063"
      "26a203ee4cd7cb0011bdb79333f8cd5850c3ee9a7c48b974a12ca027f7b2d1492f524d68054b0cf420eafd544bb6e187"
      "63a567c7ba8e70019728a4046232b14c95ec3e6a88e77922f13d39f1232ca9f1e58e20fdf7131847e4820340876193a9"
      "dafb5255af54ff6241960215ef6d179fa7ea7584f8141a3040bf89a552fd07475bac71469fafa04e7561772fee468c9d"
      "7a204702fddc3995de4a103380aa41",
      "2e1c52f22362c4003ba9e72afbb0ae3c745aca8639d204939d47a7139573f61c" },
};

static const struct rsa_key *known_key(size_t row)
{
    struct fixture fixture = { .parts = { fixture_number(known[row].n), fixture_number("10001"),
                                          fixture_number(known[row].d) } };

    return fixture_import(&fixture, PUBLIC_PARTS | PART(RSA_D));
}

TEST(substitute_messages_equal_openssls)
{
    for (size_t row = 0; row < TEST_COUNT(known); row++) {
        const struct rsa_key *key = known_key(row);
        struct digest transcript;
        uint8_t got[SHA256_DIGEST_LENGTH];
        uint8_t expected[SHA256_DIGEST_LENGTH];

        test_context("%zu bits", rsa_key_bits(key));
        digest_init(&transcript, &digest_sha256);
        for (int i = 1; i <= CIPHERTEXTS; i++) {
            uint8_t ciphertext[RSA_MAX_BYTES] = { 0 };
            uint8_t block[RSA_MAX_BYTES];
            uint8_t message[RSA_MAX_BYTES];

            memset(ciphertext + 1, i, rsa_key_size(key) - 1);
            CHECK_EQ(rsa_key_private(key, ciphertext, block), CKR_OK);
            size_t size = pkcs1_encryption_unpad(key, ciphertext, block, message);
            digest_update(&transcript, (uint8_t[]){ (uint8_t)(size >> 8), (uint8_t)size }, 2);
            digest_update(&transcript, message, size);
        }
        digest_final(&transcript, got);
        CHECK(BN_bn2binpad(fixture_number(known[row].answer), expected, sizeof(expected)) > 0);
        CHECK_MEM(got, expected, sizeof(got));
    }
}

TEST(every_kind_of_bad_padding_gives_the_same_substitute)
{
    enum { SEPARATOR = 100 };
    static const struct {
        size_t at;
        uint8_t byte;
    } faults[] = { { 0, 1 }, { 1, 0 }, { 1, 1 }, { 1, 3 }, { 2, 0 }, { 9, 0 }, { SEPARATOR, 0xaa } };
    const struct rsa_key *key = known_key(0);
    const uint8_t ciphertext[RSA_MAX_BYTES] = { 0, 1 };
    uint8_t block[RSA_MAX_BYTES] = { 0 };
    uint8_t substitute[RSA_MAX_BYTES];
    uint8_t message[RSA_MAX_BYTES];
    size_t substitute_size = pkcs1_encryption_unpad(key, ciphertext, block, substitute);

    for (size_t i = 0; i < TEST_COUNT(faults); i++) {
        test_context("byte %zu is %u", faults[i].at, faults[i].byte);
        memset(block, 0xaa, sizeof(block));
        block[0] = block[SEPARATOR] = 0;
        block[1] = 2;
        CHECK_BYTES(message, pkcs1_encryption_unpad(key, ciphertext, block, message), block + SEPARATOR + 1,
                    rsa_key_size(key) - SEPARATOR - 1);
        block[faults[i].at] = faults[i].byte;
        CHECK_BYTES(message, pkcs1_encryption_unpad(key, ciphertext, block, message), substitute,
                    substitute_size);
    }
}
