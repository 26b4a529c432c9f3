/* The RSA paddings against OpenSSL's, in both directions, and against damage. */
#include "crypto/rsa/mgf1.h"
#include "crypto/rsa/oaep.h"
#include "crypto/rsa/pkcs1.h"
#include "crypto/rsa/pss.h"
#include "tests/support/harness.h"
#include "tests/unit/crypto/rsa_fixture.h"

#include <openssl/rsa.h>
#include <string.h>

static const struct digest_algorithm *const hashes[] = { &digest_sha1, &digest_sha224, &digest_sha256,
                                                         &digest_sha384, &digest_sha512 };

/* One key, as each side holds it. */
struct pair {
    const struct rsa_key *key;
    EVP_PKEY *evp;
    size_t size;
    size_t bits;
};

static struct pair pair_new(int bits)
{
    struct fixture fixture = fixture_new(bits - 512, 512, fixture_number("10001"));

    return (struct pair){ fixture_import(&fixture, ALL_PARTS), fixture_evp(&fixture), (size_t)(bits + 7) / 8,
                          (size_t)bits };
}

static void free_context(void *ctx)
{
    EVP_PKEY_CTX_free(ctx);
}

static EVP_PKEY_CTX *context_new(const struct pair *pair, int (*init)(EVP_PKEY_CTX *), int padding)
{
    EVP_PKEY_CTX *ctx = EVP_PKEY_CTX_new(pair->evp, NULL);

    test_defer(free_context, ctx);
    CHECK(init(ctx) == 1 && EVP_PKEY_CTX_set_rsa_padding(ctx, padding) == 1);
    return ctx;
}

static const EVP_MD *evp_hash(const struct digest_algorithm *hash)
{
    return EVP_get_digestbyname(hash->name);
}

/* The padded block behind OpenSSL's signature. */
static void openssl_sign(const struct pair *pair, EVP_PKEY_CTX *ctx, const uint8_t *data, size_t size,
                         uint8_t *block)
{
    size_t block_size = pair->size;

    CHECK_EQ(EVP_PKEY_sign(ctx, block, &block_size, data, size), 1);
    CHECK_EQ(rsa_key_public(pair->key, block, block), CKR_OK);
}

static void flip_random_bit(uint8_t *block, size_t size)
{
    block[test_random_below(size)] ^= (uint8_t)(1U << test_random_below(8));
}

TEST(v15_signature_blocks_equal_openssls)
{
    struct pair pair = pair_new(1031);
    uint8_t data[RSA_MAX_BYTES];
    uint8_t ours[RSA_MAX_BYTES];
    uint8_t theirs[RSA_MAX_BYTES];

    test_random_bytes(data, sizeof(data));
    for (size_t i = 0; i <= TEST_COUNT(hashes); i++) {
        const struct digest_algorithm *hash = i < TEST_COUNT(hashes) ? hashes[i] : NULL;
        size_t size = hash != NULL ? hash->size : pair.size - PKCS1_OVERHEAD;
        EVP_PKEY_CTX *ctx = context_new(&pair, EVP_PKEY_sign_init, RSA_PKCS1_PADDING);

        CHECK(hash == NULL || EVP_PKEY_CTX_set_signature_md(ctx, evp_hash(hash)) == 1);
        openssl_sign(&pair, ctx, data, size, theirs);
        CHECK_EQ(pkcs1_signature_pad(hash, data, size, ours, pair.size), CKR_OK);
        CHECK_MEM(ours, theirs, pair.size);
        CHECK_EQ(pkcs1_signature_verify(hash, data, size, theirs, pair.size), CKR_OK);
        CHECK_EQ(pkcs1_signature_pad(hash, data, size + 1, ours, pair.size), CKR_DATA_LEN_RANGE);
        flip_random_bit(theirs, pair.size);
        CHECK_EQ(pkcs1_signature_verify(hash, data, size, theirs, pair.size), CKR_SIGNATURE_INVALID);
    }
}

TEST(v15_signed_data_is_recovered_only_from_whole_padding)
{
    uint8_t data[128 - PKCS1_OVERHEAD];
    uint8_t block[128];
    const uint8_t *recovered;
    size_t recovered_size;

    test_random_bytes(data, sizeof(data));
    for (size_t size = 0; size <= sizeof(data); size++) {
        CHECK_EQ(pkcs1_signature_pad(NULL, data, size, block, sizeof(block)), CKR_OK);
        CHECK_EQ(pkcs1_signature_recover(block, sizeof(block), &recovered, &recovered_size), CKR_OK);
        CHECK_BYTES(recovered, recovered_size, data, size);
        flip_random_bit(block, sizeof(block) - size);
        CHECK_EQ(pkcs1_signature_recover(block, sizeof(block), &recovered, &recovered_size),
                 CKR_SIGNATURE_INVALID);
    }
    CHECK_EQ(pkcs1_signature_pad(NULL, NULL, 0, block, sizeof(block)), CKR_OK);
    block[9] = 0;
    CHECK_EQ(pkcs1_signature_recover(block, sizeof(block), &recovered, &recovered_size),
             CKR_SIGNATURE_INVALID);
}

static EVP_PKEY_CTX *pss_context(const struct pair *pair, int (*init)(EVP_PKEY_CTX *),
                                 struct pss_params params)
{
    EVP_PKEY_CTX *ctx = context_new(pair, init, RSA_PKCS1_PSS_PADDING);

    CHECK_EQ(EVP_PKEY_CTX_set_signature_md(ctx, evp_hash(params.hash)), 1);
    CHECK_EQ(EVP_PKEY_CTX_set_rsa_mgf1_md(ctx, evp_hash(params.mgf_hash)), 1);
    CHECK_EQ(EVP_PKEY_CTX_set_rsa_pss_saltlen(ctx, (int)params.salt_size), 1);
    return ctx;
}

static void check_pss(const struct pair *pair, struct pss_params params)
{
    size_t size = params.hash->size;
    uint8_t digest[DIGEST_MAX_SIZE];
    uint8_t block[RSA_MAX_BYTES];

    test_context("%zu bits, %s, MGF1 with %s, salt of %zu", pair->bits, params.hash->name,
                 params.mgf_hash->name, params.salt_size);
    test_random_bytes(digest, size);
    CHECK_EQ(pss_pad(&params, digest, size - 1, block, pair->bits), CKR_DATA_LEN_RANGE);
    CHECK_EQ(pss_pad(&params, digest, size, block, pair->bits), CKR_OK);
    CHECK_EQ(rsa_key_private(pair->key, block, block), CKR_OK);
    CHECK_EQ(
        EVP_PKEY_verify(pss_context(pair, EVP_PKEY_verify_init, params), block, pair->size, digest, size), 1);

    openssl_sign(pair, pss_context(pair, EVP_PKEY_sign_init, params), digest, size, block);
    CHECK_EQ(pss_verify(&params, digest, size, block, pair->bits), CKR_OK);
    for (size_t bit = 0; bit < 8 * pair->size; bit += bit < 16 ? 1 : 7) {
        block[bit / 8] ^= (uint8_t)(1U << bit % 8);
        CHECK_EQ(pss_verify(&params, digest, size, block, pair->bits), CKR_SIGNATURE_INVALID);
        block[bit / 8] ^= (uint8_t)(1U << bit % 8);
    }
    params.salt_size = params.salt_size == 0 ? 1 : params.salt_size - 1;
    CHECK_EQ(pss_verify(&params, digest, size, block, pair->bits), CKR_SIGNATURE_INVALID);
}

TEST(pss_agrees_with_openssl_at_every_size_modulo_eight)
{
    for (int bits = 1024; bits < 1032; bits++) {
        struct pair pair = pair_new(bits);

        for (size_t i = 0; i < TEST_COUNT(hashes); i++) {
            const struct digest_algorithm *other = hashes[test_random_below(TEST_COUNT(hashes))];
            size_t longest = (pair.bits + 6) / 8 - hashes[i]->size - 2;

            check_pss(&pair, (struct pss_params){ hashes[i], hashes[i], longest });
            check_pss(&pair, (struct pss_params){ hashes[i], other, 0 });
            check_pss(&pair, (struct pss_params){ hashes[i], other, test_random_below(longest) });
            CHECK(!pss_fits(&(struct pss_params){ hashes[i], other, longest + 1 }, pair.bits));
            CHECK(!pss_fits(&(struct pss_params){ hashes[i], other, SIZE_MAX }, pair.bits));
        }
    }
}

/* Has OpenSSL decrypt our block, then replaces the block by one that OpenSSL padded. */
static void exchange_blocks(const struct pair *pair, EVP_PKEY_CTX *decryptor, EVP_PKEY_CTX *encryptor,
                            const uint8_t *message, size_t size, uint8_t *ciphertext, uint8_t *block)
{
    size_t got = pair->size;

    CHECK_EQ(rsa_key_public(pair->key, block, ciphertext), CKR_OK);
    CHECK_EQ(EVP_PKEY_decrypt(decryptor, block, &got, ciphertext, pair->size), 1);
    CHECK_BYTES(block, got, message, size);
    got = pair->size;
    CHECK_EQ(EVP_PKEY_encrypt(encryptor, ciphertext, &got, message, size), 1);
    CHECK_EQ(rsa_key_private(pair->key, ciphertext, block), CKR_OK);
}

TEST(v15_encryption_agrees_with_openssl_at_every_length)
{
    struct pair pair = pair_new(1025);
    EVP_PKEY_CTX *decryptor = context_new(&pair, EVP_PKEY_decrypt_init, RSA_PKCS1_PADDING);
    EVP_PKEY_CTX *encryptor = context_new(&pair, EVP_PKEY_encrypt_init, RSA_PKCS1_PADDING);
    size_t room = pair.size - PKCS1_OVERHEAD;
    uint8_t *out = test_alloc(room);
    uint8_t message[RSA_MAX_BYTES];
    uint8_t ciphertext[RSA_MAX_BYTES];
    uint8_t block[RSA_MAX_BYTES];

    for (size_t size = 0; size <= room; size++) {
        test_context("%zu bytes", size);
        test_random_bytes(message, size);
        message[0] &= size % 2 ? 0 : 0xff;
        CHECK_EQ(pkcs1_encryption_pad(message, size, block, pair.size), CKR_OK);
        exchange_blocks(&pair, decryptor, encryptor, message, size, ciphertext, block);
        CHECK_BYTES(out, pkcs1_encryption_unpad(pair.key, ciphertext, block, out), message, size);
    }
    CHECK_EQ(pkcs1_encryption_pad(message, room + 1, block, pair.size), CKR_DATA_LEN_RANGE);
}

static EVP_PKEY_CTX *oaep_context(const struct pair *pair, int (*init)(EVP_PKEY_CTX *),
                                  const struct oaep_params *params, const uint8_t *label, size_t label_size)
{
    EVP_PKEY_CTX *ctx = context_new(pair, init, RSA_PKCS1_OAEP_PADDING);

    CHECK_EQ(EVP_PKEY_CTX_set_rsa_oaep_md(ctx, evp_hash(params->hash)), 1);
    CHECK_EQ(EVP_PKEY_CTX_set_rsa_mgf1_md(ctx, evp_hash(params->mgf_hash)), 1);
    if (label_size != 0)
        CHECK_EQ(EVP_PKEY_CTX_set0_rsa_oaep_label(ctx, OPENSSL_memdup(label, label_size), (int)label_size),
                 1);
    return ctx;
}

static void check_oaep(const struct pair *pair, const struct digest_algorithm *hash,
                       const struct digest_algorithm *mgf_hash, size_t size, size_t label_size)
{
    struct oaep_params params;
    uint8_t label[300];
    uint8_t message[RSA_MAX_BYTES];
    uint8_t ciphertext[RSA_MAX_BYTES];
    uint8_t block[RSA_MAX_BYTES];
    size_t got;

    test_context("%s, MGF1 with %s, %zu bytes, label of %zu", hash->name, mgf_hash->name, size, label_size);
    test_random_bytes(label, sizeof(label));
    test_random_bytes(message, size);
    message[0] = size % 2;
    oaep_params_init(&params, hash, mgf_hash, label, label_size);
    size_t room = pair->size - oaep_overhead(&params);
    uint8_t *out = test_alloc(room);

    CHECK_EQ(oaep_pad(&params, message, room + 1, block, pair->size), CKR_DATA_LEN_RANGE);
    CHECK_EQ(oaep_pad(&params, message, size, block, pair->size), CKR_OK);
    exchange_blocks(pair, oaep_context(pair, EVP_PKEY_decrypt_init, &params, label, label_size),
                    oaep_context(pair, EVP_PKEY_encrypt_init, &params, label, label_size), message, size,
                    ciphertext, block);
    CHECK_EQ(oaep_unpad(&params, block, pair->size, out, &got), CKR_OK);
    CHECK_BYTES(out, got, message, size);

    for (size_t i = 0; i < pair->size; i++) {
        block[i] ^= 1;
        CHECK_EQ(oaep_unpad(&params, block, pair->size, out, &got), CKR_ENCRYPTED_DATA_INVALID);
        CHECK(got == 0 && out[0] == 0 && memcmp(out, out + 1, room - 1) == 0);
        block[i] ^= 1;
    }
    oaep_params_init(&params, hash, mgf_hash, label, label_size + 1);
    CHECK_EQ(oaep_unpad(&params, block, pair->size, out, &got), CKR_ENCRYPTED_DATA_INVALID);
}

TEST(oaep_agrees_with_openssl_for_every_pair_of_hashes)
{
    struct pair pair = pair_new(1281);

    for (size_t i = 0; i < TEST_COUNT(hashes); i++) {
        size_t room = pair.size - 2 * hashes[i]->size - 2;

        for (size_t j = 0; j < TEST_COUNT(hashes); j++) {
            check_oaep(&pair, hashes[i], hashes[j], 0, 1);
            check_oaep(&pair, hashes[i], hashes[j], room, 0);
            check_oaep(&pair, hashes[i], hashes[j], test_random_below(room), test_random_below(299));
        }
    }
}

TEST(oaep_needs_its_marker_straight_after_the_zeros)
{
    enum { SIZE = 128, SEED = 1, DATA = SEED + 20, DATA_SIZE = SIZE - DATA };
    struct oaep_params params;
    uint8_t out[SIZE];
    size_t got;

    oaep_params_init(&params, &digest_sha1, &digest_sha1, NULL, 0);
    for (unsigned endings = 0; endings < 9; endings++) {
        uint8_t block[SIZE] = { [SIZE - 2] = (uint8_t)(endings / 3), [SIZE - 1] = (uint8_t)(endings % 3) };
        bool good = endings == 1 || endings / 3 == 1;

        memcpy(block + DATA, params.label_digest, digest_sha1.size);
        mgf1_apply(&digest_sha1, block + SEED, DATA - SEED, block + DATA, DATA_SIZE);
        mgf1_apply(&digest_sha1, block + DATA, DATA_SIZE, block + SEED, DATA - SEED);
        CHECK_EQ(oaep_unpad(&params, block, SIZE, out, &got), good ? CKR_OK : CKR_ENCRYPTED_DATA_INVALID);
    }
}

TEST(oaep_with_sha512_does_not_fit_1024_bits)
{
    struct oaep_params params;
    uint8_t block[128] = { 0 };
    size_t size;

    oaep_params_init(&params, &digest_sha512, &digest_sha512, NULL, 0);
    CHECK_EQ(oaep_pad(&params, NULL, 0, block, sizeof(block)), CKR_KEY_SIZE_RANGE);
    CHECK_EQ(oaep_unpad(&params, block, sizeof(block), NULL, &size), CKR_KEY_SIZE_RANGE);
}
