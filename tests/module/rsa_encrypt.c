/* Every encryption mechanism, against OpenSSL, and the answers to bad ciphertexts. */
#include "tests/support/reference.h"

#include <openssl/hmac.h>

#define RAW MECH(CKM_RSA_X_509)
#define PKCS1 MECH(CKM_RSA_PKCS)

static const struct ref_key *key;
static CK_SESSION_HANDLE session;
static struct key_pair pair;

static void start(void)
{
    key = ref_usual_key();
    session = client_start();
    pair = ref_import(session, key);
}

static struct bytes decrypt(CK_MECHANISM *mechanism, struct bytes sealed)
{
    return client_decrypt(session, mechanism, pair.private_key, sealed);
}

static CK_RV try_decrypt(CK_MECHANISM *mechanism, struct bytes sealed)
{
    CHECK_OK(p11->C_DecryptInit(session, mechanism, pair.private_key));
    return client_try_output(p11->C_Decrypt, session, sealed);
}

static CK_RV try_encrypt(CK_MECHANISM *mechanism, struct bytes plain)
{
    CK_RV rv = p11->C_EncryptInit(session, mechanism, pair.public_key);
    return rv != CKR_OK ? rv : client_try_output(p11->C_Encrypt, session, plain);
}

static void check_both_ways(CK_MECHANISM *mechanism, struct bytes plain)
{
    struct bytes sealed = client_encrypt(session, mechanism, pair.public_key, plain);
    CHECK_EQ(sealed.size, key->size);
    CHECK_SAME(ref_decrypt(key, mechanism, sealed), plain);
    CHECK_SAME(decrypt(mechanism, ref_encrypt(key, mechanism, plain)), plain);
    CHECK(!bytes_equal(sealed, client_encrypt(session, mechanism, pair.public_key, plain)));
}

TEST(pkcs1_takes_every_length_that_fits)
{
    start();
    for (size_t size = 0; size <= key->size - 11; size++) {
        test_context("%zu bytes", size);
        check_both_ways(PKCS1, size % 8 ? bytes_random(size) : bytes_filled(size, 0));
    }
    CHECK_EQ(try_encrypt(PKCS1, bytes_random(key->size - 10)), CKR_DATA_LEN_RANGE);
}

TEST(oaep_with_every_hash_mask_and_label)
{
    start();
    FOR_EACH_HASH (hash) {
        size_t longest = key->size - 2 * hash->size - 2;
        FOR_EACH_HASH (mask) {
            test_context("%s, mask %s", hash->name, mask->name);
            check_both_ways(mech_oaep(hash, mask, TEXT("")), bytes_random(longest));
            check_both_ways(mech_oaep(hash, mask, bytes_filled(3, 0)), TEXT(""));
            check_both_ways(mech_oaep(hash, mask, bytes_random(1000)), bytes_widened(TEXT("\1"), 4));
        }
        CHECK_EQ(try_encrypt(mech_oaep(hash, hash, TEXT("")), bytes_random(longest + 1)), CKR_DATA_LEN_RANGE);
    }
}

TEST(oaep_with_sha3_as_hash_or_mask)
{
    start();
    for (const struct hash *hash = &hashes[HASH_SHA3_224]; hash <= &hashes[HASH_SHA3_512]; hash++) {
        check_both_ways(mech_oaep(hash, SHA256_HASH, TEXT("label")), bytes_random(32));
        check_both_ways(mech_oaep(SHA256_HASH, hash, TEXT("")), bytes_random(32));
    }
}

TEST(oaep_keeps_its_own_copy_of_the_parameters)
{
    start();
    struct bytes label = bytes_random(20);
    CK_MECHANISM *oaep = mech_oaep(SHA256_HASH, SHA256_HASH, label);
    struct bytes sealed = ref_encrypt(key, oaep, TEXT("secret"));
    CHECK_OK(p11->C_DecryptInit(session, oaep, pair.private_key));
    memset(label.data, 0, label.size);
    memset(oaep->pParameter, 0, oaep->ulParameterLen);
    CHECK_SAME(client_output(p11->C_Decrypt, session, sealed), TEXT("secret"));
}

TEST(oaep_gives_one_answer_to_every_fault)
{
    const struct hash *hash = SHA256_HASH, *other = &hashes[HASH_SHA1];
    CK_MECHANISM *oaep = mech_oaep(hash, hash, TEXT("label"));
    start();
    struct bytes sealed = ref_encrypt(key, oaep, TEXT("secret")), encoding = ref_decrypt(key, RAW, sealed);
    CHECK_EQ(try_decrypt(mech_oaep(hash, hash, TEXT("")), sealed), CKR_ENCRYPTED_DATA_INVALID);
    CHECK_EQ(try_decrypt(mech_oaep(hash, other, TEXT("label")), sealed), CKR_ENCRYPTED_DATA_INVALID);
    CHECK_EQ(try_decrypt(mech_oaep(other, hash, TEXT("label")), sealed), CKR_ENCRYPTED_DATA_INVALID);
    for (size_t at = 0; at < key->size; at++) {
        test_context("byte %zu", at);
        CHECK_EQ(try_decrypt(oaep, ref_encrypt(key, RAW, bytes_damaged(encoding, at))),
                 CKR_ENCRYPTED_DATA_INVALID);
    }
    CHECK_SAME(decrypt(oaep, sealed), TEXT("secret"));
}

TEST(bad_oaep_parameters_are_refused)
{
    CK_RSA_PKCS_OAEP_PARAMS bad[] = {
        { CKM_RSA_PKCS, CKG_MGF1_SHA256, CKZ_DATA_SPECIFIED, NULL, 0 },
        { CKM_SHA256, 99, CKZ_DATA_SPECIFIED, NULL, 0 },
        { CKM_SHA256, CKG_MGF1_SHA256, 99, "label", 5 },
        { CKM_SHA256, CKG_MGF1_SHA256, CKZ_DATA_SPECIFIED, NULL, 5 },
        { CKM_SHA256, CKG_MGF1_SHA256, CKZ_DATA_SPECIFIED, "label", ~0UL },
    };
    start();
    for (size_t i = 0; i < TEST_COUNT(bad); i++) {
        CK_MECHANISM oaep = { CKM_RSA_PKCS_OAEP, &bad[i], sizeof(bad[i]) };
        test_context("row %zu", i);
        CHECK_EQ(p11->C_EncryptInit(session, &oaep, pair.public_key), CKR_MECHANISM_PARAM_INVALID);
        CHECK_EQ(p11->C_DecryptInit(session, &oaep, pair.private_key), CKR_MECHANISM_PARAM_INVALID);
    }
    CHECK_EQ(try_encrypt(MECH(CKM_RSA_PKCS_OAEP), TEXT("")), CKR_MECHANISM_PARAM_INVALID);

    /* Two SHA-512 digests do not fit in 1024 bits. */
    pair = ref_import(session, ref_key_new(512, 512, "10001", 0));
    CHECK_ONE_OF(try_encrypt(mech_oaep(&hashes[HASH_SHA512], SHA256_HASH, TEXT("")), TEXT("")),
                 CKR_KEY_SIZE_RANGE, CKR_MECHANISM_PARAM_INVALID, CKR_DATA_LEN_RANGE);
}

TEST(raw_keeps_leading_zeros)
{
    start();
    for (size_t size = 0; size < key->size; size += 17) {
        struct bytes number = bytes_random(size), whole = bytes_widened(number, key->size);
        CHECK_SAME(client_encrypt(session, RAW, pair.public_key, number), ref_encrypt(key, RAW, whole));
        CHECK_SAME(decrypt(RAW, ref_encrypt(key, RAW, whole)), whole);
        CHECK_SAME(decrypt(RAW, whole), ref_decrypt(key, RAW, whole));
    }
    CHECK_EQ(try_encrypt(RAW, ref_bytes(key->n)), CKR_DATA_INVALID);
    CHECK_EQ(try_encrypt(RAW, bytes_filled(key->size + 1, 1)), CKR_DATA_LEN_RANGE);
}

TEST(faults_that_anyone_can_see_are_errors)
{
    CK_MECHANISM *mechanisms[] = { RAW, PKCS1, mech_oaep(SHA256_HASH, SHA256_HASH, TEXT("")) };
    start();
    for (size_t i = 0; i < TEST_COUNT(mechanisms); i++) {
        test_context("mechanism %#lx", mechanisms[i]->mechanism);
        CHECK_EQ(try_decrypt(mechanisms[i], ref_bytes(key->n)), CKR_ENCRYPTED_DATA_INVALID);
        CHECK_EQ(try_decrypt(mechanisms[i], bytes_filled(key->size + 1, 0)), CKR_ENCRYPTED_DATA_LEN_RANGE);
        CHECK_EQ(try_decrypt(mechanisms[i], bytes_filled(key->size - 1, 1)), CKR_ENCRYPTED_DATA_LEN_RANGE);
        CHECK_EQ(try_decrypt(mechanisms[i], TEXT("")), CKR_ENCRYPTED_DATA_LEN_RANGE);
    }
}

static struct bytes hmac(struct bytes secret, struct bytes data)
{
    struct bytes out = bytes_filled(SHA256_HASH->size, 0);
    CHECK(HMAC(EVP_sha256(), secret.data, (int)secret.size, data.data, data.size, out.data, NULL));
    return out;
}

static struct bytes two_bytes(size_t number)
{
    return bytes_copy((CK_BYTE[]){ (CK_BYTE)(number >> 8), (CK_BYTE)number }, 2);
}

static struct bytes expand(struct bytes secret, const char *label, size_t size)
{
    struct bytes out = TEXT("");
    for (size_t block = 0; out.size < size; block++)
        out = bytes_join(
            out, hmac(secret, bytes_join(bytes_join(two_bytes(block), TEXT(label)), two_bytes(8 * size))));
    return (struct bytes){ out.data, size };
}

/* The substitute message of draft-irtf-cfrg-rsa-guidance. OpenSSL has it only from 3.2 on. */
static struct bytes substitute(struct bytes sealed)
{
    struct bytes secret = hmac(ref_digest(SHA256_HASH, bytes_widened(ref_bytes(key->d), key->size)), sealed);
    struct bytes candidates = expand(secret, "length", 256);
    size_t longest = key->size - 11, mask = 1, size = 0;
    while (mask <= longest)
        mask = 2 * mask + 1;
    for (size_t i = 0; i < candidates.size; i += 2) {
        size_t candidate = (size_t)(candidates.data[i] << 8 | candidates.data[i + 1]) & mask;
        if (candidate <= longest)
            size = candidate;
    }
    return (struct bytes){ expand(secret, "message", key->size).data + key->size - size, size };
}

TEST(bad_pkcs1_padding_yields_the_standard_substitute)
{
    /* Each changes one byte of a good encoding: its first, its type, the padding's minimum, the separator. */
    enum { SEPARATOR = 100 };
    static const struct {
        size_t at;
        CK_BYTE byte;
    } faults[] = { { 0, 1 }, { 1, 0 }, { 1, 1 }, { 2, 0 }, { 9, 0 }, { SEPARATOR, 0x55 } };
    static const int prime_bits[] = { 512, 1024, 1028 };
    session = client_start();
    for (size_t size = 0; size < TEST_COUNT(prime_bits); size++) {
        key = ref_key_new(prime_bits[size], prime_bits[size], "10001", 0);
        pair = ref_import(session, key);
        for (size_t i = 0; i < TEST_COUNT(faults); i++) {
            struct bytes encoding = bytes_filled(key->size, (CK_BYTE)(1 + test_random_below(255)));
            encoding.data[0] = encoding.data[SEPARATOR] = 0;
            encoding.data[1] = 2;
            test_context("%zu-byte key, fault %zu", key->size, i);
            CHECK_EQ(decrypt(PKCS1, ref_encrypt(key, RAW, encoding)).size, key->size - SEPARATOR - 1);
            encoding.data[faults[i].at] = faults[i].byte;
            struct bytes sealed = ref_encrypt(key, RAW, encoding);
            CHECK_SAME(decrypt(PKCS1, sealed), substitute(sealed));
        }
    }
}
