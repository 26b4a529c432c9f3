/* Keys on curves, ECDSA and EdDSA, and what is refused. */
#include "tests/support/reference_curves.h"
#include "tests/support/secrets.h"

#include <openssl/ec.h>
#include <openssl/objects.h>

static const CK_MECHANISM_TYPE hashing[HASH_COUNT] = { CKM_ECDSA_SHA1, CKM_ECDSA_SHA224, CKM_ECDSA_SHA256,
                                                       CKM_ECDSA_SHA384, CKM_ECDSA_SHA512 };

static struct bytes sign_in_parts(CK_SESSION_HANDLE session, CK_MECHANISM_TYPE type, CK_OBJECT_HANDLE key,
                                  struct bytes data)
{
    CHECK_OK(p11->C_SignInit(session, MECH(type), key));
    client_feed(p11->C_SignUpdate, session, data);
    return client_final(p11->C_SignFinal, session);
}

static CK_RV verify_in_parts(CK_SESSION_HANDLE session, CK_MECHANISM_TYPE type, CK_OBJECT_HANDLE key,
                             struct bytes data, struct bytes signature)
{
    CHECK_OK(p11->C_VerifyInit(session, MECH(type), key));
    client_feed(p11->C_VerifyUpdate, session, data);
    return p11->C_VerifyFinal(session, signature.data, signature.size);
}

/* input is what OpenSSL signs for this data. */
static void check_both_ways(CK_SESSION_HANDLE session, CK_MECHANISM_TYPE type, struct curve_key key,
                            struct bytes data, struct bytes input)
{
    struct key_pair pair = curve_import(session, key);
    struct bytes right = curve_sign(key, input), wrong = bytes_damaged(right, right.size - 2);
    CHECK(curve_verifies(key, input, client_sign(session, MECH(type), pair.private_key, data)));
    CHECK(curve_verifies(key, input, sign_in_parts(session, type, pair.private_key, data)));
    CHECK_OK(client_verify(session, MECH(type), pair.public_key, data, right));
    CHECK_OK(verify_in_parts(session, type, pair.public_key, data, right));
    CHECK_EQ(client_verify(session, MECH(type), pair.public_key, data, wrong), CKR_SIGNATURE_INVALID);
    CHECK_EQ(verify_in_parts(session, type, pair.public_key, bytes_join(TEXT("x"), data), right),
             CKR_SIGNATURE_INVALID);
}

TEST(ecdsa_agrees_with_openssl_for_every_hash)
{
    CK_SESSION_HANDLE session = client_start();
    FOR_EACH_PRIME_CURVE (curve) {
        struct curve_key key = curve_key_new(curve);
        FOR_EACH_HASH (hash) {
            struct bytes data = bytes_random(test_random_below(3000));
            test_context("%s with %s", curve->name, hash->name);
            check_both_ways(session, hashing[hash - hashes], key, data, ref_digest(hash, data));
        }
    }
}

TEST(raw_ecdsa_takes_digests_shorter_and_longer_than_the_order)
{
    CK_SESSION_HANDLE session = client_start();
    FOR_EACH_PRIME_CURVE (curve) {
        struct curve_key key = curve_key_new(curve);
        struct bytes digests[] = { bytes_random(1), bytes_random(curve->size - 1),
                                   bytes_random(curve->size + 1), bytes_filled(curve->size, 0),
                                   bytes_join(bytes_filled(curve->size, 0xff), TEXT("more")) };
        for (size_t i = 0; i < TEST_COUNT(digests); i++) {
            test_context("%s, digest %zu", curve->name, i);
            check_both_ways(session, CKM_ECDSA, key, digests[i], digests[i]);
        }
        CHECK_OK(p11->C_SignInit(session, MECH(CKM_ECDSA), curve_import(session, key).private_key));
        CHECK_EQ(client_try_output(p11->C_Sign, session, bytes_random(2000)), CKR_DATA_LEN_RANGE);
    }
}

/* Among this many, some have a leading zero in r or s. */
TEST(ecdsa_never_repeats_a_nonce_and_keeps_its_width)
{
    enum { COUNT = 600 };
    CK_SESSION_HANDLE session = client_start();
    struct curve_key key = curve_key_new(P256);
    CK_OBJECT_HANDLE object = curve_import(session, key).private_key;
    struct bytes digest = bytes_random(32), made[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        made[i] = client_sign(session, MECH(CKM_ECDSA), object, digest);
        CHECK(curve_verifies(key, digest, made[i]));
        for (size_t earlier = 0; earlier < i; earlier++)
            CHECK(memcmp(made[i].data, made[earlier].data, 32) != 0);
    }
}

TEST(eddsa_signs_exactly_as_openssl_does)
{
    static const size_t sizes[] = { 0, 1, 64, 1025, 1 << 20 };
    CK_SESSION_HANDLE session = client_start();
    for (size_t i = 0; i < 2 * TEST_COUNT(sizes); i++) {
        struct curve_key key = curve_key_new(i % 2 ? ED448 : ED25519);
        struct bytes data = bytes_random(sizes[i / 2]);
        test_context("%s, %zu bytes", key.curve->name, data.size);
        check_both_ways(session, CKM_EDDSA, key, data, data);
        CHECK_SAME(client_sign(session, MECH(CKM_EDDSA), curve_import(session, key).private_key, data),
                   curve_sign(key, data));
    }
}

TEST(a_signature_may_overwrite_its_input_and_survives_a_short_buffer)
{
    CK_SESSION_HANDLE session = client_start();
    FOR_EACH_SIGNING_CURVE (curve) {
        struct curve_key key = curve_key_new(curve);
        struct bytes input = bytes_random(2 * curve->size), buffer = bytes_copy(input.data, input.size);
        CK_ULONG size = buffer.size - 1;
        CHECK_OK(p11->C_SignInit(session, MECH(curve->signing), curve_import(session, key).private_key));
        CHECK_EQ(p11->C_Sign(session, buffer.data, buffer.size, buffer.data, &size), CKR_BUFFER_TOO_SMALL);
        CHECK_EQ(size, buffer.size);
        CHECK_OK(p11->C_Sign(session, buffer.data, buffer.size, buffer.data, &size));
        CHECK(curve_verifies(key, input, buffer));
    }
}

TEST(malformed_signatures_are_refused)
{
    CK_SESSION_HANDLE session = client_start();
    FOR_EACH_SIGNING_CURVE (curve) {
        CK_OBJECT_HANDLE key = curve_import(session, curve_key_new(curve)).public_key;
        CK_MECHANISM *mechanism = MECH(curve->signing);
        struct bytes input = bytes_random(32);
        size_t size = 2 * curve->size;
        CHECK_EQ(client_verify(session, mechanism, key, input, bytes_filled(size, 0)), CKR_SIGNATURE_INVALID);
        CHECK_EQ(client_verify(session, mechanism, key, input, bytes_filled(size, 0xff)),
                 CKR_SIGNATURE_INVALID);
        CHECK_EQ(client_verify(session, mechanism, key, input, bytes_random(size - 1)),
                 CKR_SIGNATURE_LEN_RANGE);
        CHECK_EQ(client_verify(session, mechanism, key, input, bytes_random(size + 2)),
                 CKR_SIGNATURE_LEN_RANGE);
    }
}

TEST(generated_keys_are_hidden_and_outlive_a_restart)
{
    CK_SESSION_HANDLE session = client_start();
    FOR_EACH_CURVE (curve) {
        struct attrs named = ATTRS(A_TRUE(CKA_TOKEN), A_TEXT(CKA_LABEL, curve->name));
        struct attrs parameters = ATTRS(A_BYTES(CKA_EC_PARAMS, curve->parameters));
        struct key_pair pair;
        CHECK_OK(curve_generate(session, curve->generation, parameters, named, &pair));
        struct curve_key key = curve_key_of_object(curve, session, pair.public_key);
        client_check_attrs(session, pair.public_key, curve_public_attrs(key, ATTRS(A_TRUE(CKA_LOCAL))));
        session = client_login(client_restart());
        CK_OBJECT_HANDLE stored = client_find(session, named);
        client_check_attrs(session, stored,
                           attrs_with(parameters, ATTRS(A_TRUE(CKA_NEVER_EXTRACTABLE), A_FALSE(CKA_DERIVE))));
        CHECK_EQ(client_try_get(session, stored, CKA_VALUE), CKR_ATTRIBUTE_SENSITIVE);
        client_check_attrs(session, stored, ATTRS(A_BOOL(CKA_SIGN, curve->signing != 0)));
        curve_check_works(session, stored, key);
    }
}

TEST(the_rarer_curves_sign_and_agree)
{
    static const char *const names[] = { "prime192v1",      "brainpoolP224r1", "brainpoolP224t1",
                                         "brainpoolP256t1", "brainpoolP320r1", "brainpoolP320t1",
                                         "brainpoolP384r1", "brainpoolP384t1", "brainpoolP512r1",
                                         "brainpoolP512t1" };
    CK_SESSION_HANDLE session = client_start();
    for (size_t i = 0; i < TEST_COUNT(names); i++) {
        const struct curve *curve = curve_named(names[i]);
        struct key_pair pair;
        test_context("%s", names[i]);
        CHECK_OK(curve_generate(session, CKM_EC_KEY_PAIR_GEN,
                                ATTRS(A_BYTES(CKA_EC_PARAMS, curve->parameters)), NO_ATTRS, &pair));
        struct curve_key key = curve_key_of_object(curve, session, pair.public_key);
        curve_check_signs(session, pair.private_key, key);
        curve_check_agrees(session, pair.private_key, key);
    }
}

static void check_generates(CK_SESSION_HANDLE session, CK_MECHANISM_TYPE type, struct bytes parameters,
                            const struct curve *curve)
{
    struct key_pair pair;
    CHECK_OK(curve_generate(session, type, ATTRS(A_BYTES(CKA_EC_PARAMS, parameters)), NO_ATTRS, &pair));
    struct bytes info = client_get(session, pair.private_key, CKA_PUBLIC_KEY_INFO);
    CHECK(memmem(info.data, info.size, curve->parameters.data, curve->parameters.size));
    CHECK_SAME(client_get(session, pair.private_key, CKA_EC_PARAMS), parameters);
    curve_check_works(session, pair.private_key, curve_key_of_object(curve, session, pair.public_key));
}

/* GnuTLS generates with CKM_EDDSA, and SoftHSM's users make X25519 keys as Edwards keys. */
TEST(a_curve_may_be_given_by_name)
{
    const struct {
        CK_MECHANISM_TYPE type;
        const char *name;
        const struct curve *curve;
    } cases[] = { { CKM_EC_KEY_PAIR_GEN, "P-256", P256 },
                  { CKM_EC_KEY_PAIR_GEN, "secp256k1", curve_named("secp256k1") },
                  { CKM_EDDSA, "edwards25519", ED25519 },
                  { CKM_EC_EDWARDS_KEY_PAIR_GEN, "edwards448", ED448 },
                  { CKM_EC_EDWARDS_KEY_PAIR_GEN, "Ed448", ED448 },
                  { CKM_EC_EDWARDS_KEY_PAIR_GEN, "curve25519", X25519 },
                  { CKM_EC_MONTGOMERY_KEY_PAIR_GEN, "curve25519", X25519 },
                  { CKM_EC_MONTGOMERY_KEY_PAIR_GEN, "curve448", X448 } };
    CK_SESSION_HANDLE session = client_start();
    for (size_t i = 0; i < TEST_COUNT(cases); i++) {
        const char *name = cases[i].name;
        char *string = test_format("\x13%c%s", (int)strlen(name), name);
        test_context("case %zu", i);
        check_generates(session, cases[i].type, TEXT(string), cases[i].curve);
    }
}

TEST(pkcs11_tools_miscounted_name_of_curve25519_is_corrected)
{
    CK_SESSION_HANDLE session = client_start();
    struct key_pair pair;
    CHECK_OK(curve_generate(session, CKM_EC_MONTGOMERY_KEY_PAIR_GEN,
                            ATTRS(A_TEXT(CKA_EC_PARAMS, "\023\013curve25519")), NO_ATTRS, &pair));
    CHECK_SAME(client_get(session, pair.public_key, CKA_EC_PARAMS), TEXT("\023\012curve25519"));
    curve_check_agrees(session, pair.private_key, curve_key_of_object(X25519, session, pair.public_key));
}

/* With another generator, whoever chose it could sign for any public key. */
static struct bytes numbers_of(const struct curve *curve, bool other_generator)
{
    struct bytes der = bytes_filled(1024, 0);
    EC_GROUP *group = EC_GROUP_new_by_curve_name(OBJ_sn2nid(curve->name));
    EC_GROUP_set_asn1_flag(group, OPENSSL_EC_EXPLICIT_CURVE);
    der.size = (CK_ULONG)i2d_ECPKParameters(group, &(CK_BYTE *){ der.data });
    if (other_generator) {
        struct bytes point = curve_key_new(curve).point, generator = bytes_copy(point.data, point.size);
        CHECK(EC_POINT_point2oct(group, EC_GROUP_get0_generator(group), POINT_CONVERSION_UNCOMPRESSED,
                                 generator.data, generator.size, NULL));
        CK_BYTE *place = memmem(der.data, der.size, generator.data, generator.size);
        CHECK(place);
        memcpy(place, point.data, point.size);
    }
    EC_GROUP_free(group);
    return der;
}

TEST(a_curve_may_be_given_by_its_exact_numbers)
{
    CK_SESSION_HANDLE session = client_start();
    FOR_EACH_PRIME_CURVE (curve) {
        struct attrs altered = ATTRS(A_BYTES(CKA_EC_PARAMS, numbers_of(curve, true)));
        test_context("%s", curve->name);
        check_generates(session, CKM_EC_KEY_PAIR_GEN, numbers_of(curve, false), curve);
        CHECK_EQ(client_try_create(session, curve_public_attrs(curve_key_new(curve), altered)),
                 CKR_CURVE_NOT_SUPPORTED);
    }
}

static struct bytes compressed(struct curve_key key)
{
    struct bytes point = bytes_copy(key.point.data, 1 + key.curve->size);
    point.data[0] = 2 + (key.point.data[key.point.size - 1] & 1);
    return point;
}

TEST(a_point_may_be_bare_or_compressed_and_reads_back_in_one_form)
{
    CK_SESSION_HANDLE session = client_start();
    FOR_EACH_CURVE (curve) {
        struct curve_key key = curve_key_new(curve);
        struct bytes forms[] = { key.point, curve->type == CKK_EC ? compressed(key) : key.point };
        for (size_t i = 0; i < 2 * TEST_COUNT(forms); i++) {
            struct bytes form = i % 2 ? der_octets(forms[i / 2]) : forms[i / 2];
            CK_OBJECT_HANDLE object =
                client_create(session, curve_public_attrs(key, ATTRS(A_BYTES(CKA_EC_POINT, form))));
            CHECK_SAME(client_get(session, object, CKA_EC_POINT), der_octets(key.point));
        }
    }
}

static CK_RV try_point(CK_SESSION_HANDLE session, struct curve_key key, struct bytes point)
{
    key.point = point;
    return client_try_create(session, curve_public_attrs(key, NO_ATTRS));
}

TEST(points_off_the_curve_are_refused)
{
    CK_SESSION_HANDLE session = client_start();
    FOR_EACH_PRIME_CURVE (curve) {
        struct curve_key key = curve_key_new(curve);
        struct bytes bad[] = { bytes_damaged(key.point, key.point.size - 1),
                               bytes_filled(1, 0),
                               bytes_join(TEXT("\4"), bytes_filled(2 * curve->size, 0)),
                               bytes_join(TEXT("\2"), bytes_filled(curve->size, 0xff)),
                               bytes_copy(key.point.data, key.point.size - 1),
                               bytes_join(key.point, TEXT("x")),
                               curve_key_new(curve == P256 ? curve + 1 : P256).point };
        for (size_t i = 0; i < TEST_COUNT(bad); i++) {
            test_context("%s, point %zu", curve->name, i);
            CHECK_EQ(try_point(session, key, bad[i]), CKR_ATTRIBUTE_VALUE_INVALID);
        }
    }
    /* On both curves, y = 2 has no x, and y = 1 has only the even one. */
    for (const struct curve *curve = ED25519; curve <= ED448; curve++) {
        struct curve_key key = curve_key_new(curve);
        struct bytes zeros = bytes_filled(curve->size - 2, 0);
        struct bytes bad[] = { bytes_join(TEXT("\2"), bytes_filled(curve->size - 1, 0)),
                               bytes_join(TEXT("\1"), bytes_join(zeros, TEXT("\x80"))),
                               bytes_filled(curve->size, 0xff), bytes_copy(key.point.data, curve->size - 1) };
        for (size_t i = 0; i < TEST_COUNT(bad); i++) {
            test_context("%s, point %zu", curve->name, i);
            CHECK_EQ(try_point(session, key, bad[i]), CKR_ATTRIBUTE_VALUE_INVALID);
        }
    }
    CHECK_EQ(client_count(session, NO_ATTRS), 0);
}

static CK_RV try_private(CK_SESSION_HANDLE session, struct curve_key key, CK_ATTRIBUTE change)
{
    return client_try_create(session, curve_private_attrs(key, ATTRS(change)));
}

TEST(a_private_value_must_be_in_range_and_fit_its_point)
{
    CK_SESSION_HANDLE session = client_start();
    FOR_EACH_CURVE (curve) {
        struct curve_key key = curve_key_new(curve);
        CHECK_OK(try_private(session, key, A_BYTES(CKA_EC_POINT, der_octets(key.point))));
        CHECK_EQ(try_private(session, key, A_BYTES(CKA_EC_POINT, der_octets(curve_key_new(curve).point))),
                 CKR_TEMPLATE_INCONSISTENT);
        CHECK_EQ(try_private(session, key, A_TEXT(CKA_VALUE, "")), CKR_ATTRIBUTE_VALUE_INVALID);
        CHECK_EQ(try_private(session, key, A_BYTES(CKA_VALUE, bytes_filled(curve->size + 1, 1))),
                 CKR_ATTRIBUTE_VALUE_INVALID);
    }
    FOR_EACH_PRIME_CURVE (curve) {
        struct curve_key key = curve_key_new(curve);
        EC_GROUP *group = EC_GROUP_new_by_curve_name(OBJ_sn2nid(curve->name));
        struct bytes order = ref_bytes(EC_GROUP_get0_order(group));
        EC_GROUP_free(group);
        CHECK_EQ(try_private(session, key, A_BYTES(CKA_VALUE, order)), CKR_ATTRIBUTE_VALUE_INVALID);
        CHECK_EQ(try_private(session, key, A_BYTES(CKA_VALUE, bytes_filled(curve->size, 0))),
                 CKR_ATTRIBUTE_VALUE_INVALID);
        struct attrs signed_form =
            ATTRS(READABLE, A_BYTES(CKA_VALUE, bytes_widened(key.value, curve->size + 1)));
        CHECK_SAME(
            client_get(session, client_create(session, curve_private_attrs(key, signed_form)), CKA_VALUE),
            key.value);
    }
}

TEST(other_curves_are_refused)
{
    CK_ATTRIBUTE weak = A_BYTES(CKA_EC_PARAMS, curve_named("secp160r1")->parameters);
    CK_SESSION_HANDLE session = client_start();
    struct key_pair pair;
    FOR_EACH_CURVE (curve) {
        struct bytes cut = { curve->parameters.data, curve->parameters.size - 1 };
        CHECK_EQ(curve_generate(session, curve->generation, ATTRS(weak), NO_ATTRS, &pair),
                 CKR_CURVE_NOT_SUPPORTED);
        CHECK_EQ(
            curve_generate(session, curve->generation, ATTRS(A_BYTES(CKA_EC_PARAMS, cut)), NO_ATTRS, &pair),
            CKR_DOMAIN_PARAMS_INVALID);
        CHECK_EQ(curve_generate(session, curve->generation, NO_ATTRS, NO_ATTRS, &pair),
                 CKR_TEMPLATE_INCOMPLETE);
        CHECK_EQ(try_private(session, curve_key_new(curve), weak), CKR_CURVE_NOT_SUPPORTED);
        struct bytes of_another_type = (curve->type == CKK_EC_EDWARDS ? P256 : ED25519)->parameters;
        CHECK_EQ(try_private(session, curve_key_new(curve), A_BYTES(CKA_EC_PARAMS, of_another_type)),
                 CKR_CURVE_NOT_SUPPORTED);
    }
    CHECK_EQ(client_count(session, NO_ATTRS), 0);
}

TEST(parameters_and_keys_must_suit_the_mechanism)
{
    CK_SESSION_HANDLE session = client_start();
    CK_OBJECT_HANDLE ec = curve_import(session, curve_key_new(P256)).private_key;
    CK_OBJECT_HANDLE edwards = curve_import(session, curve_key_new(ED25519)).private_key;
    struct cryptoki_eddsa_params variant = { 0 };
    CK_MECHANISM eddsa = { CKM_EDDSA, &variant, sizeof(variant) };
    check_parameter_sizes(session, p11->C_SignInit, MECH(CKM_ECDSA), ec);
    check_parameter_sizes(session, p11->C_SignInit, &eddsa, edwards);
    CHECK_EQ(p11->C_SignInit(session, MECH(CKM_ECDSA), edwards), CKR_KEY_TYPE_INCONSISTENT);
    CHECK_EQ(p11->C_SignInit(session, MECH(CKM_EDDSA), ec), CKR_KEY_TYPE_INCONSISTENT);
    CHECK_SAME(client_sign(session, &eddsa, edwards, TEXT("m")),
               client_sign(session, MECH(CKM_EDDSA), edwards, TEXT("m")));
    variant.ulContextDataLen = 1;
    CHECK_EQ(p11->C_SignInit(session, &eddsa, edwards), CKR_MECHANISM_PARAM_INVALID);
    variant = (struct cryptoki_eddsa_params){ CK_FALSE, 256, test_alloc(256) };
    CHECK_EQ(p11->C_SignInit(session, &eddsa, edwards), CKR_MECHANISM_PARAM_INVALID);

    for (CK_KEY_TYPE type = CKK_EC_EDWARDS; type <= CKK_EC_MONTGOMERY; type++) {
        struct attrs attrs = ATTRS(A_ULONG(CKA_KEY_TYPE, type), A_TRUE(CKA_SIGN));
        CK_OBJECT_HANDLE key = client_create(session, curve_private_attrs(curve_key_new(X25519), attrs));
        CHECK_EQ(p11->C_SignInit(session, MECH(CKM_EDDSA), key), CKR_KEY_TYPE_INCONSISTENT);
    }
    CHECK_EQ(
        client_derive(session, mech_ecdh(CKD_NULL, TEXT(""), curve_key_new(X25519).point), edwards, NO_ATTRS)
            .rv,
        CKR_KEY_TYPE_INCONSISTENT);
}
