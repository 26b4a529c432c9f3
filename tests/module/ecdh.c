/* ECDH, and the keys that it derives. */
#include "tests/support/reference_curves.h"
#include "tests/support/secrets.h"

#include <openssl/core_names.h>
#include <openssl/kdf.h>

static CK_MECHANISM *plain_ecdh(struct bytes point)
{
    return mech_ecdh(CKD_NULL, TEXT(""), point);
}

static struct bytes derived_value(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE base,
                                  struct attrs more)
{
    return client_get(session,
                      key_of(client_derive(session, mechanism, base, attrs_with(ATTRS(READABLE), more))),
                      CKA_VALUE);
}

TEST(secrets_agree_with_openssl_whole_or_cut)
{
    CK_SESSION_HANDLE session = client_start();
    FOR_EACH_CURVE (curve) {
        if (curve->type == CKK_EC_EDWARDS)
            continue;
        struct curve_key key = curve_key_new(curve), peer = curve_key_new(curve);
        CK_OBJECT_HANDLE base = curve_import(session, key).private_key;
        CK_MECHANISM *mechanism = plain_ecdh(peer.point);
        struct bytes want = curve_agree(peer, key);
        CHECK_SAME(derived_value(session, mechanism, base, NO_ATTRS), want);
        CHECK_SAME(derived_value(session, plain_ecdh(der_octets(peer.point)), base, NO_ATTRS), want);
        CHECK_SAME(
            derived_value(session, mechanism, base, secret_attrs(CKK_AES, ATTRS(A_ULONG(CKA_VALUE_LEN, 16)))),
            bytes_copy(want.data + want.size - 16, 16));
        if (want.size >= 32)
            CHECK_SAME(derived_value(session, mechanism, base, secret_attrs(CKK_AES, NO_ATTRS)),
                       bytes_copy(want.data + want.size - 32, 32));
        CHECK_EQ(client_derive(session, mechanism, base, ATTRS(A_ULONG(CKA_VALUE_LEN, want.size + 1))).rv,
                 CKR_TEMPLATE_INCONSISTENT);
    }
}

static struct bytes x963(const struct hash *hash, struct bytes secret, struct bytes shared, size_t size)
{
    struct bytes out = bytes_filled(size, 0);
    OSSL_PARAM given[] = { OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, (char *)hash->name, 0),
                           OSSL_PARAM_octet_string(OSSL_KDF_PARAM_KEY, secret.data, secret.size),
                           OSSL_PARAM_octet_string(OSSL_KDF_PARAM_INFO, shared.data, shared.size),
                           OSSL_PARAM_END };
    EVP_KDF *kdf = EVP_KDF_fetch(NULL, "X963KDF", NULL);
    EVP_KDF_CTX *context = EVP_KDF_CTX_new(kdf);
    CHECK_EQ(EVP_KDF_derive(context, out.data, size, given), 1);
    EVP_KDF_CTX_free(context);
    EVP_KDF_free(kdf);
    return out;
}

TEST(every_kdf_agrees_with_openssl)
{
    static const CK_ULONG kdfs[HASH_COUNT] = { CKD_SHA1_KDF, CKD_SHA224_KDF, CKD_SHA256_KDF, CKD_SHA384_KDF,
                                               CKD_SHA512_KDF };
    CK_SESSION_HANDLE session = client_start();
    struct curve_key key = curve_key_new(P256), peer = curve_key_new(P256);
    CK_OBJECT_HANDLE base = curve_import(session, key).private_key;
    FOR_EACH_HASH (hash) {
        struct bytes shared = bytes_random(1 + test_random_below(200));
        size_t size = 65 + test_random_below(100);
        CHECK_SAME(derived_value(session, mech_ecdh(kdfs[hash - hashes], shared, peer.point), base,
                                 ATTRS(A_ULONG(CKA_VALUE_LEN, size))),
                   x963(hash, curve_agree(peer, key), shared, size));
    }
}

static CK_RV try_derive(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE base)
{
    return client_derive(session, mechanism, base, NO_ATTRS).rv;
}

TEST(bad_points_and_parameters_make_no_key)
{
    CK_SESSION_HANDLE session = client_start();
    FOR_EACH_PRIME_CURVE (curve) {
        CK_OBJECT_HANDLE base = curve_import(session, curve_key_new(curve)).private_key;
        struct bytes point = curve_key_new(curve).point;
        CK_MECHANISM *bad[] = { plain_ecdh(bytes_damaged(point, point.size - 1)),
                                plain_ecdh(bytes_filled(1, 0)),
                                plain_ecdh(bytes_join(TEXT("\4"), bytes_filled(2 * curve->size, 0))),
                                plain_ecdh(bytes_copy(point.data, point.size - 1)),
                                plain_ecdh(curve_key_new(curve == P256 ? curve + 1 : P256).point),
                                plain_ecdh((struct bytes){ NULL, point.size }),
                                mech_ecdh(CKD_NULL, TEXT("shared"), point),
                                mech_ecdh(CKD_SHA256_KDF, (struct bytes){ NULL, 4 }, point),
                                mech_ecdh(0x777, TEXT(""), point),
                                MECH(CKM_ECDH1_DERIVE) };
        for (size_t i = 0; i < TEST_COUNT(bad); i++) {
            test_context("%s, mechanism %zu", curve->name, i);
            CHECK_EQ(try_derive(session, bad[i], base), CKR_MECHANISM_PARAM_INVALID);
        }
        check_parameter_sizes(session, try_derive, plain_ecdh(point), base);
    }
    CHECK_EQ(client_count(session, ATTRS(A_ULONG(CKA_CLASS, CKO_SECRET_KEY))), 0);
}

/* The points of small order are 0, 1 and p - 1, and on curve25519 two more. p and p + 1 stand for 0 and 1. */
TEST(montgomery_points_of_small_order_or_the_wrong_size_make_no_key)
{
    CK_SESSION_HANDLE session = client_start();
    struct bytes ones = bytes_filled(27, 0xff), top = bytes_join(bytes_filled(30, 0xff), TEXT("\x7f"));
    const struct {
        const struct curve *curve;
        struct bytes point;
    } cases[] = {
        { X25519, bytes_filled(32, 0) },
        { X25519, bytes_join(TEXT("\1"), bytes_filled(31, 0)) },
        { X25519, bytes_join(TEXT("\xec"), top) },
        { X25519, bytes_join(TEXT("\xed"), top) },
        { X25519, bytes_join(TEXT("\xee"), top) },
        { X25519, bytes_of_hex("e0eb7a7c3b41b8ae1656e3faf19fc46ada098deb9c32b1fd866205165f49b800") },
        { X25519, bytes_of_hex("5f9c95bca3508c24b1d0b1559c83ef5b04445cc4581c8e86d8224eddd09f1157") },
        { X25519, bytes_filled(31, 9) },
        { X25519, curve_key_new(X448).point },
        { X25519, { NULL, 32 } },
        { X448, bytes_filled(56, 0) },
        { X448, bytes_join(TEXT("\1"), bytes_filled(55, 0)) },
        { X448, bytes_join(bytes_join(TEXT("\xfe"), ones), bytes_join(TEXT("\xfe"), ones)) },
        { X448, curve_key_new(ED448).point },
    };
    for (size_t i = 0; i < TEST_COUNT(cases); i++) {
        CK_OBJECT_HANDLE base = curve_import(session, curve_key_new(cases[i].curve)).private_key;
        test_context("case %zu", i);
        CHECK_EQ(try_derive(session, plain_ecdh(cases[i].point), base), CKR_MECHANISM_PARAM_INVALID);
    }
    CHECK_EQ(client_count(session, ATTRS(A_ULONG(CKA_CLASS, CKO_SECRET_KEY))), 0);
}

TEST(a_derived_key_follows_its_bases_policy_and_history)
{
    CK_SESSION_HANDLE session = client_start();
    CK_MECHANISM *mechanism = plain_ecdh(curve_key_new(P256).point);
    CK_ATTRIBUTE imposed[] = { A_TRUE(CKA_SENSITIVE) };
    struct key_pair pair;
    CHECK_OK(curve_generate(session, CKM_EC_KEY_PAIR_GEN, ATTRS(A_BYTES(CKA_EC_PARAMS, P256->parameters)),
                            ATTRS({ CKA_DERIVE_TEMPLATE, imposed, sizeof(imposed) }), &pair));
    CHECK_EQ(try_derive(session, mechanism, pair.private_key), CKR_KEY_FUNCTION_NOT_PERMITTED);
    CHECK_OK(client_set(session, pair.private_key, ATTRS(A_TRUE(CKA_DERIVE))));
    CHECK_EQ(client_derive(session, mechanism, pair.private_key, ATTRS(READABLE)).rv,
             CKR_TEMPLATE_INCONSISTENT);
    CHECK_EQ(client_derive(session, mechanism, pair.private_key, ATTRS(A_ULONG(CKA_VALUE_LEN, 1))).rv,
             CKR_KEY_SIZE_RANGE);
    client_check_attrs(
        session, key_of(client_derive(session, mechanism, pair.private_key, NO_ATTRS)),
        ATTRS(A_FALSE(CKA_LOCAL), A_TRUE(CKA_ALWAYS_SENSITIVE), A_TRUE(CKA_NEVER_EXTRACTABLE)));

    CK_OBJECT_HANDLE imported = curve_import(session, curve_key_new(P256)).private_key;
    client_check_attrs(
        session, key_of(client_derive(session, mechanism, imported, NO_ATTRS)),
        ATTRS(A_TRUE(CKA_SENSITIVE), A_FALSE(CKA_ALWAYS_SENSITIVE), A_FALSE(CKA_NEVER_EXTRACTABLE)));
}

TEST(a_public_key_derives_nothing)
{
    CK_SESSION_HANDLE session = client_start();
    struct curve_key key = curve_key_new(P256);
    CK_OBJECT_HANDLE base = client_create(session, curve_public_attrs(key, ATTRS(A_TRUE(CKA_DERIVE))));
    CHECK_EQ(try_derive(session, plain_ecdh(key.point), base), CKR_KEY_TYPE_INCONSISTENT);
}
