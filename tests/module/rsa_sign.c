/* Every signature mechanism, against OpenSSL. */
#include "tests/support/reference.h"

static const struct ref_key *key;
static CK_SESSION_HANDLE session;
static struct key_pair pair;

static void start(void)
{
    key = ref_usual_key();
    session = client_start();
    pair = ref_import(session, key);
}

static CK_RV verify(CK_MECHANISM *mechanism, struct bytes data, struct bytes signature)
{
    return client_verify(session, mechanism, pair.public_key, data, signature);
}

/* Each side accepts the other's signature. For all but PSS, only one signature is acceptable. */
static void check_one_part(CK_MECHANISM *mechanism, struct bytes data)
{
    CHECK(ref_verify(key, mechanism, data, client_sign(session, mechanism, pair.private_key, data)));
    struct bytes signature = ref_sign(key, mechanism, data);
    CHECK_OK(verify(mechanism, data, signature));
    CHECK_EQ(verify(mechanism, data, bytes_damaged(signature, test_random_below(key->size))),
             CKR_SIGNATURE_INVALID);
    if (data.size > 0)
        CHECK_EQ(verify(mechanism, bytes_damaged(data, data.size - 1), signature), CKR_SIGNATURE_INVALID);
}

static CK_RV verify_in_parts(CK_MECHANISM *mechanism, struct bytes data, struct bytes signature)
{
    CHECK_OK(p11->C_VerifyInit(session, mechanism, pair.public_key));
    client_feed(p11->C_VerifyUpdate, session, data);
    return p11->C_VerifyFinal(session, signature.data, signature.size);
}

static void check_many_parts(CK_MECHANISM *mechanism, struct bytes data)
{
    CHECK_OK(p11->C_SignInit(session, mechanism, pair.private_key));
    client_feed(p11->C_SignUpdate, session, data);
    struct bytes signature = client_final(p11->C_SignFinal, session);
    CHECK(ref_verify(key, mechanism, data, signature));
    CHECK_OK(verify_in_parts(mechanism, data, signature));
    CHECK_EQ(verify_in_parts(mechanism, bytes_join(data, TEXT("x")), signature), CKR_SIGNATURE_INVALID);
}

static CK_RV try_sign(CK_MECHANISM *mechanism, struct bytes data)
{
    CK_RV rv = p11->C_SignInit(session, mechanism, pair.private_key);
    return rv != CKR_OK ? rv : client_try_output(p11->C_Sign, session, data);
}

TEST(hashing_mechanisms_in_one_part_and_many)
{
    static const size_t sizes[] = { 0, 1, 64, 257, 100000 };
    start();
    FOR_EACH_HASH_WITH_SHA3 (hash) {
        for (size_t i = 0; i < TEST_COUNT(sizes); i++) {
            CK_MECHANISM *pss = mech_pss(hash->pss, hash, hash, hash->size);
            test_context("%s of %zu bytes", hash->name, sizes[i]);
            check_one_part(MECH(hash->pkcs1), bytes_random(sizes[i]));
            check_many_parts(MECH(hash->pkcs1), bytes_random(sizes[i]));
            check_one_part(pss, bytes_random(sizes[i]));
            check_many_parts(pss, bytes_random(sizes[i]));
        }
    }
}

TEST(pkcs1_takes_every_length_that_fits)
{
    start();
    for (size_t size = 1; size <= key->size - 11; size++) {
        test_context("%zu bytes", size);
        check_one_part(MECH(CKM_RSA_PKCS), bytes_random(size));
    }
    CHECK_OK(verify(MECH(CKM_RSA_PKCS), TEXT(""),
                    client_sign(session, MECH(CKM_RSA_PKCS), pair.private_key, TEXT(""))));
    CHECK_EQ(try_sign(MECH(CKM_RSA_PKCS), bytes_random(key->size - 10)), CKR_DATA_LEN_RANGE);
}

TEST(raw_takes_every_number_below_the_modulus)
{
    start();
    struct bytes modulus = ref_bytes(key->n), last = ref_bytes(key->n);
    last.data[last.size - 1]--;
    const struct bytes edges[] = {
        TEXT(""), bytes_filled(key->size, 0), TEXT("\1"),        TEXT("\2"),
        last,     ref_bytes(key->p),          ref_bytes(key->q), bytes_filled(key->size - 1, 0xff)
    };
    for (size_t i = 0; i < TEST_COUNT(edges); i++) {
        test_context("edge %zu", i);
        check_one_part(MECH(CKM_RSA_X_509), edges[i]);
    }
    CHECK_EQ(try_sign(MECH(CKM_RSA_X_509), modulus), CKR_DATA_INVALID);
    CHECK_EQ(try_sign(MECH(CKM_RSA_X_509), bytes_filled(key->size + 1, 1)), CKR_DATA_LEN_RANGE);
}

TEST(pss_with_every_hash_mask_and_edge_of_salt)
{
    start();
    FOR_EACH_HASH (hash) {
        FOR_EACH_HASH (mask) {
            const size_t salts[] = { 0, 1, hash->size, key->size - hash->size - 2 };
            for (size_t i = 0; i < TEST_COUNT(salts); i++) {
                test_context("%s, mask %s, salt %zu", hash->name, mask->name, salts[i]);
                check_one_part(mech_pss(CKM_RSA_PKCS_PSS, hash, mask, salts[i]), bytes_random(hash->size));
                check_one_part(mech_pss(hash->pss, hash, mask, salts[i]), bytes_random(100));
            }
        }
    }
}

TEST(pss_salt_is_fresh_and_its_parameters_bind)
{
    const struct hash *hash = SHA256_HASH;
    CK_MECHANISM *pss = mech_pss(hash->pss, hash, hash, 32);
    start();
    struct bytes signature = client_sign(session, pss, pair.private_key, TEXT("m"));
    CHECK(!bytes_equal(signature, client_sign(session, pss, pair.private_key, TEXT("m"))));
    CHECK_EQ(verify(mech_pss(hash->pss, hash, hash, 31), TEXT("m"), signature), CKR_SIGNATURE_INVALID);
    CHECK_EQ(verify(mech_pss(hash->pss, hash, &hashes[HASH_SHA1], 32), TEXT("m"), signature),
             CKR_SIGNATURE_INVALID);
    CHECK_EQ(verify(MECH(hash->pkcs1), TEXT("m"), signature), CKR_SIGNATURE_INVALID);
}

TEST(bad_pss_parameters_are_refused)
{
    const struct hash *hash = SHA256_HASH;
    CK_RSA_PKCS_PSS_PARAMS good = { CKM_SHA256, CKG_MGF1_SHA256, 32 };
    CK_MECHANISM *bad[] = {
        MECH(hash->pss),
        &(CK_MECHANISM){ hash->pss, NULL, sizeof(good) },
        &(CK_MECHANISM){ hash->pss, &good, sizeof(good) - 1 },
        &(CK_MECHANISM){ hash->pkcs1, &good, sizeof(good) },
        mech_pss(hash->pss, &hashes[HASH_SHA384], hash, 32),
        mech_pss(CKM_RSA_PKCS_PSS, &(struct hash){ .digest = CKM_RSA_PKCS }, hash, 32),
        mech_pss(hash->pss, hash, &(struct hash){ .mgf = 99 }, 32),
        mech_pss(hash->pss, hash, hash, 256 - 32 - 1),
        mech_pss(hash->pss, hash, hash, SIZE_MAX),
    };
    start();
    for (size_t i = 0; i < TEST_COUNT(bad); i++) {
        test_context("row %zu", i);
        CHECK_EQ(try_sign(bad[i], bytes_random(32)), CKR_MECHANISM_PARAM_INVALID);
    }
    CHECK_EQ(try_sign(mech_pss(CKM_RSA_PKCS_PSS, hash, hash, 32), bytes_random(31)), CKR_DATA_LEN_RANGE);
    CHECK_EQ(try_sign(mech_pss(CKM_RSA_PKCS_PSS, hash, hash, 32), bytes_random(33)), CKR_DATA_LEN_RANGE);
}

TEST(a_signature_has_exactly_the_length_of_the_modulus)
{
    CK_MECHANISM *raw = MECH(CKM_RSA_X_509);
    start();
    struct bytes signature = bytes_widened(bytes_random(key->size - 2), key->size);
    struct bytes data = ref_encrypt(key, raw, signature);
    CHECK_SAME(client_sign(session, raw, pair.private_key, data), signature);
    CHECK_EQ(verify(raw, data, (struct bytes){ signature.data + 1, key->size - 1 }), CKR_SIGNATURE_LEN_RANGE);
    CHECK_EQ(verify(raw, data, bytes_widened(signature, key->size + 1)), CKR_SIGNATURE_LEN_RANGE);
    /* The same residue, but not below the modulus. */
    BIGNUM *alias = ref_number(signature);
    CHECK(BN_add(alias, alias, key->n));
    CHECK_EQ(verify(raw, data, ref_bytes(alias)), CKR_SIGNATURE_INVALID);
}

TEST(verification_checks_every_byte_of_the_encoding)
{
    CK_MECHANISM *raw = MECH(CKM_RSA_X_509);
    CK_MECHANISM *mechanisms[] = { MECH(CKM_SHA256_RSA_PKCS),
                                   mech_pss(CKM_SHA256_RSA_PKCS_PSS, SHA256_HASH, SHA256_HASH, 32) };
    start();
    for (size_t i = 0; i < TEST_COUNT(mechanisms); i++) {
        struct bytes encoding = ref_encrypt(key, raw, ref_sign(key, mechanisms[i], TEXT("m")));
        for (size_t at = 0; at < key->size; at++) {
            test_context("mechanism %#lx, byte %zu", mechanisms[i]->mechanism, at);
            CHECK_EQ(verify(mechanisms[i], TEXT("m"), ref_sign(key, raw, bytes_damaged(encoding, at))),
                     CKR_SIGNATURE_INVALID);
        }
    }
}

TEST(a_signature_may_overwrite_its_input)
{
    start();
    struct bytes buffer = bytes_random(key->size);
    struct bytes want = ref_sign(key, MECH(CKM_RSA_PKCS), (struct bytes){ buffer.data, 51 });
    CHECK_OK(p11->C_SignInit(session, MECH(CKM_RSA_PKCS), pair.private_key));
    CHECK_OK(p11->C_Sign(session, buffer.data, 51, buffer.data, &buffer.size));
    CHECK_SAME(buffer, want);
}
