/* Wrapped keys are what OpenSSL makes and reads. The policy is in wrap_policy.c. */
#include "tests/support/reference_curves.h"
#include "tests/support/secrets.h"

#include <openssl/x509.h>

struct kek {
    CK_SESSION_HANDLE session;
    struct bytes value;
    CK_OBJECT_HANDLE key;
};

static struct kek kek_new(CK_SESSION_HANDLE session, size_t size)
{
    struct bytes value = bytes_random(size);
    return (struct kek){ session, value, secret_import(session, CKK_AES, value, ATTRS(A_TRUE(CKA_WRAP))) };
}

static struct made unwrap_secret(struct kek kek, CK_MECHANISM *mechanism, struct bytes wrapped,
                                 struct attrs more)
{
    return client_unwrap(kek.session, mechanism, kek.key, wrapped,
                         attrs_with(secret_attrs(CKK_GENERIC_SECRET, ATTRS(READABLE)), more));
}

static void check_secret(struct kek kek, CK_MECHANISM *mechanism, size_t size)
{
    struct bytes value = bytes_random(size), want = ref_aes(mechanism, kek.value, value);
    CK_OBJECT_HANDLE key =
        secret_import(kek.session, CKK_GENERIC_SECRET, value, ATTRS(A_TRUE(CKA_EXTRACTABLE)));
    CK_ULONG room = want.size - 1;
    test_context("mechanism %#lx, %zu bytes", mechanism->mechanism, size);
    CHECK_SAME(client_wrap(kek.session, mechanism, kek.key, key), want);
    CHECK_EQ(p11->C_WrapKey(kek.session, mechanism, kek.key, key, test_alloc(room), &room),
             CKR_BUFFER_TOO_SMALL);
    CHECK_EQ(room, want.size);
    client_check_attrs(kek.session, key_of(unwrap_secret(kek, mechanism, want, NO_ATTRS)),
                       ATTRS(A_BYTES(CKA_VALUE, value), A_ULONG(CKA_VALUE_LEN, size), A_FALSE(CKA_LOCAL),
                             A_FALSE(CKA_ALWAYS_SENSITIVE), A_FALSE(CKA_NEVER_EXTRACTABLE)));
}

TEST(secrets_under_aes_agree_with_openssl)
{
    CK_SESSION_HANDLE session = client_start();
    FOR_EACH_AES_SIZE (kek_size) {
        struct kek kek = kek_new(session, kek_size);
        for (size_t size = 1; size <= 33; size++) {
            check_secret(kek, MECH(CKM_AES_KEY_WRAP_KWP), size);
            check_secret(kek, MECH(CKM_AES_KEY_WRAP_PAD), size);
            check_secret(kek, MECH(CKM_AES_KEY_WRAP), 8 + 8 * size);
            check_secret(kek, mech_with(CKM_AES_CBC_PAD, bytes_random(16)), size);
            check_secret(kek, mech_with(CKM_AES_CBC, bytes_random(16)), 16 * size);
        }
        check_secret(kek, mech_with(CKM_AES_KEY_WRAP, bytes_random(8)), 32);
        check_secret(kek, mech_with(CKM_AES_KEY_WRAP_KWP, bytes_random(4)), 20);
    }
}

TEST(bare_cbc_fills_with_zeros_and_cuts_to_the_templates_length)
{
    struct kek kek = kek_new(client_start(), 16);
    CK_MECHANISM *mechanism = mech_with(CKM_AES_CBC, bytes_random(16));
    struct bytes value = bytes_random(24);
    struct bytes wrapped = client_wrap(kek.session, mechanism, kek.key,
                                       secret_import(kek.session, CKK_AES, value, ATTRS(READABLE)));
    CHECK_SAME(wrapped, ref_aes(mechanism, kek.value, bytes_join(value, bytes_filled(8, 0))));
    CHECK_SAME(client_get(kek.session,
                          key_of(unwrap_secret(kek, mechanism, wrapped, ATTRS(A_ULONG(CKA_VALUE_LEN, 24)))),
                          CKA_VALUE),
               value);
    CHECK_EQ(unwrap_secret(kek, mechanism, wrapped, ATTRS(A_ULONG(CKA_VALUE_LEN, 16))).rv,
             CKR_WRAPPED_KEY_LEN_RANGE);
}

TEST(rfc_3394_fills_with_zeros_and_cuts_to_the_templates_length)
{
    struct kek kek = kek_new(client_start(), 32);
    CK_MECHANISM *mechanism = MECH(CKM_AES_KEY_WRAP);
    for (size_t size = 9; size <= 33; size++) {
        struct bytes value = bytes_filled(size, 7);
        struct bytes want = ref_aes(mechanism, kek.value, bytes_join(value, bytes_filled(-size % 8, 0)));
        struct attrs hidden = ATTRS(A_TRUE(CKA_SENSITIVE), A_ULONG(CKA_VALUE_LEN, size));
        test_context("%zu bytes", size);
        CHECK_SAME(client_wrap(kek.session, mechanism, kek.key,
                               secret_import(kek.session, CKK_GENERIC_SECRET, value, ATTRS(READABLE))),
                   want);
        CK_OBJECT_HANDLE key = key_of(unwrap_secret(kek, mechanism, want, hidden));
        client_check_attrs(kek.session, key, hidden);
        CHECK_SAME(client_wrap(kek.session, mechanism, kek.key, key), want);
    }
    struct attrs cut = ATTRS(A_TRUE(CKA_SENSITIVE), A_ULONG(CKA_VALUE_LEN, 12));
    CHECK_EQ(unwrap_secret(kek, mechanism, ref_aes(mechanism, kek.value, bytes_filled(16, 7)), cut).rv,
             CKR_KEY_SIZE_RANGE);
}

TEST(secrets_under_rsa_agree_with_openssl)
{
    const struct ref_key *rsa = ref_usual_key();
    CK_MECHANISM *mechanisms[] = { MECH(CKM_RSA_PKCS), mech_oaep(SHA256_HASH, SHA256_HASH, TEXT("label")) };
    CK_SESSION_HANDLE session = client_start();
    CK_OBJECT_HANDLE public_key = client_create(session, ref_public_attrs(rsa, ATTRS(A_TRUE(CKA_WRAP))));
    struct kek kek = { session,
                       .key = client_create(session, ref_private_attrs(rsa, ATTRS(A_FALSE(CKA_DECRYPT)))) };
    struct bytes value = bytes_random(32);
    CK_OBJECT_HANDLE key = secret_import(session, CKK_AES, value, ATTRS(A_TRUE(CKA_EXTRACTABLE)));
    CK_OBJECT_HANDLE large = secret_import(session, CKK_GENERIC_SECRET, bytes_random(250), ATTRS(READABLE));
    for (size_t i = 0; i < TEST_COUNT(mechanisms); i++) {
        CHECK_SAME(ref_decrypt(rsa, mechanisms[i], client_wrap(session, mechanisms[i], public_key, key)),
                   value);
        CHECK_SAME(client_get(session,
                              key_of(unwrap_secret(kek, mechanisms[i], ref_encrypt(rsa, mechanisms[i], value),
                                                   NO_ATTRS)),
                              CKA_VALUE),
                   value);
        CHECK_EQ(client_try_wrap(session, mechanisms[i], public_key, large), CKR_KEY_SIZE_RANGE);
        CHECK_EQ(unwrap_secret(kek, mechanisms[i], value, NO_ATTRS).rv, CKR_WRAPPED_KEY_LEN_RANGE);
    }
    CHECK_EQ(unwrap_secret(kek, mechanisms[1], bytes_filled(rsa->size, 1), NO_ATTRS).rv,
             CKR_WRAPPED_KEY_INVALID);
}

static struct bytes pkcs8_of(EVP_PKEY *pkey)
{
    PKCS8_PRIV_KEY_INFO *info = EVP_PKEY2PKCS8(pkey);
    struct bytes der = bytes_filled((size_t)i2d_PKCS8_PRIV_KEY_INFO(info, NULL), 0);
    i2d_PKCS8_PRIV_KEY_INFO(info, &(CK_BYTE *){ der.data });
    PKCS8_PRIV_KEY_INFO_free(info);
    return der;
}

static struct made unwrap_private(struct kek kek, CK_MECHANISM *mechanism, struct bytes der, CK_KEY_TYPE type)
{
    return client_unwrap(
        kek.session, mechanism, kek.key, ref_aes(mechanism, kek.value, der),
        ATTRS(A_ULONG(CKA_CLASS, CKO_PRIVATE_KEY), A_ULONG(CKA_KEY_TYPE, type), A_TRUE(CKA_TOKEN)));
}

/* Brings a key in and takes it out again, in each way. Returns the last one. */
static CK_OBJECT_HANDLE check_private(struct kek kek, EVP_PKEY *pkey, CK_KEY_TYPE type)
{
    CK_MECHANISM *ways[] = { MECH(CKM_AES_KEY_WRAP_KWP), mech_with(CKM_AES_CBC_PAD, bytes_random(16)),
                             MECH(CKM_AES_KEY_WRAP) };
    struct bytes der = pkcs8_of(pkey);
    CK_OBJECT_HANDLE key = CK_INVALID_HANDLE;
    for (size_t i = 0; i < TEST_COUNT(ways); i++) {
        if (ways[i]->mechanism == CKM_AES_KEY_WRAP)
            der = bytes_join(der, bytes_filled((8 - der.size % 8) % 8, 0));
        key = key_of(unwrap_private(kek, ways[i], der, type));
        CHECK_SAME(client_wrap(kek.session, ways[i], kek.key, key), ref_aes(ways[i], kek.value, der));
    }
    return key;
}

TEST(private_keys_travel_as_openssls_pkcs8)
{
    struct kek kek = kek_new(client_start(), 32);
    ref_check_signs(kek.session, check_private(kek, ref_usual_key()->pkey, CKK_RSA), ref_usual_key());
    FOR_EACH_CURVE (curve) {
        struct curve_key key = curve_key_new(curve);
        test_context("%s", curve->name);
        curve_check_works(kek.session, check_private(kek, key.pkey, curve->type), key);
    }
}

TEST(rsa_aes_is_oaep_and_then_rfc_5649)
{
    const struct ref_key *rsa = ref_usual_key();
    CK_SESSION_HANDLE session = client_start();
    CK_OBJECT_HANDLE public_key = client_create(session, ref_public_attrs(rsa, ATTRS(A_TRUE(CKA_WRAP))));
    struct kek kek = { session, .key = ref_import(session, rsa).private_key };
    CK_MECHANISM *oaep = mech_oaep(SHA256_HASH, &hashes[HASH_SHA1], TEXT("label"));
    struct attrs wanted = ATTRS(A_ULONG(CKA_CLASS, CKO_PRIVATE_KEY), A_ULONG(CKA_KEY_TYPE, CKK_RSA));
    CK_OBJECT_HANDLE key = client_create(session, ref_private_attrs(rsa, ATTRS(A_TRUE(CKA_EXTRACTABLE))));
    FOR_EACH_AES_SIZE (size) {
        CK_MECHANISM *mechanism = mech_rsa_aes(8 * size, oaep);
        struct bytes wrapped = client_wrap(session, mechanism, public_key, key);
        struct bytes temporary = ref_decrypt(rsa, oaep, bytes_copy(wrapped.data, rsa->size));
        struct bytes again = client_wrap(session, mechanism, public_key, key);
        CHECK_EQ(temporary.size, size);
        CHECK(!bytes_equal(ref_decrypt(rsa, oaep, bytes_copy(again.data, rsa->size)), temporary));
        CHECK_SAME(bytes_copy(wrapped.data + rsa->size, wrapped.size - rsa->size),
                   ref_aes(MECH(CKM_AES_KEY_WRAP_KWP), temporary, pkcs8_of(rsa->pkey)));
        ref_check_signs(session, key_of(client_unwrap(session, mechanism, kek.key, wrapped, wanted)), rsa);
    }

    /* The key and the wrapping of RFC 5649, 6. */
    struct bytes head =
        ref_encrypt(rsa, oaep, bytes_of_hex("5840df6e29b02af1ab493b705bf16ea1ae8338f4dcc176a8"));
    struct bytes tail = bytes_of_hex("afbeb0f07dfbf5419200f2ccb50bb24f"), wrapped = bytes_join(head, tail);
    CK_MECHANISM *mechanism = mech_rsa_aes(192, oaep);
    CHECK_SAME(client_get(session, key_of(unwrap_secret(kek, mechanism, wrapped, NO_ATTRS)), CKA_VALUE),
               TEXT("ForPasi"));
    struct bytes bad[] = { bytes_damaged(wrapped, 100), bytes_damaged(wrapped, rsa->size),
                           bytes_join(ref_encrypt(rsa, oaep, bytes_random(20)), tail),
                           bytes_join(ref_encrypt(rsa, oaep, bytes_random(40)), tail) };
    for (size_t i = 0; i < TEST_COUNT(bad); i++)
        CHECK_EQ(unwrap_secret(kek, mechanism, bad[i], NO_ATTRS).rv, CKR_WRAPPED_KEY_INVALID);
    CHECK_EQ(unwrap_secret(kek, mechanism, tail, NO_ATTRS).rv, CKR_WRAPPED_KEY_LEN_RANGE);
    CHECK_EQ(unwrap_secret(kek, mechanism, bytes_join(wrapped, TEXT("x")), NO_ATTRS).rv,
             CKR_WRAPPED_KEY_LEN_RANGE);
    CHECK_EQ(client_try_wrap(session, mech_rsa_aes(129, oaep), public_key, key), CKR_MECHANISM_PARAM_INVALID);
    CHECK_EQ(client_try_wrap(session, mech_rsa_aes(128, MECH(CKM_RSA_PKCS_OAEP)), public_key, key),
             CKR_MECHANISM_PARAM_INVALID);
}

TEST(a_wrapped_key_cannot_be_moved_to_another_curve)
{
    struct kek kek = kek_new(client_start(), 16);
    CK_MECHANISM *mechanism = MECH(CKM_AES_KEY_WRAP_KWP);
    const struct {
        const struct curve *curve;
        const char *name;
        CK_KEY_TYPE type;
        CK_RV rv;
    } cases[] = { { P256, "\x13\5P-256", CKK_EC, CKR_OK },
                  { P256, "\x13\11secp256k1", CKK_EC, CKR_TEMPLATE_INCONSISTENT },
                  { X25519, "\x13\12curve25519", CKK_EC_EDWARDS, CKR_OK },
                  { X25519, "\x13\14edwards25519", CKK_EC_EDWARDS, CKR_WRAPPED_KEY_INVALID },
                  { ED25519, "\x13\12curve25519", CKK_EC_MONTGOMERY, CKR_WRAPPED_KEY_INVALID } };
    for (size_t i = 0; i < TEST_COUNT(cases); i++) {
        struct bytes wrapped = ref_aes(mechanism, kek.value, pkcs8_of(curve_key_new(cases[i].curve).pkey));
        struct attrs attrs = ATTRS(A_ULONG(CKA_CLASS, CKO_PRIVATE_KEY), A_ULONG(CKA_KEY_TYPE, cases[i].type),
                                   A_TEXT(CKA_EC_PARAMS, cases[i].name));
        test_context("case %zu", i);
        CHECK_EQ(client_unwrap(kek.session, mechanism, kek.key, wrapped, attrs).rv, cases[i].rv);
    }
}

TEST(a_cut_damaged_or_mislabelled_private_key_is_refused)
{
    struct kek kek = kek_new(client_start(), 16);
    CK_MECHANISM *mechanism = MECH(CKM_AES_KEY_WRAP_KWP);
    const CK_KEY_TYPE types[] = { CKK_RSA, CKK_EC, CKK_EC_EDWARDS };
    struct bytes keys[] = { pkcs8_of(ref_usual_key()->pkey), pkcs8_of(curve_key_new(P256).pkey),
                            pkcs8_of(curve_key_new(ED25519).pkey) };
    for (size_t i = 0; i < TEST_COUNT(keys); i++) {
        for (size_t size = 1; size < keys[i].size; size++)
            CHECK_EQ(unwrap_private(kek, mechanism, bytes_copy(keys[i].data, size), types[i]).rv,
                     CKR_WRAPPED_KEY_INVALID);
        CHECK_EQ(unwrap_private(kek, mechanism, keys[i], types[(i + 1) % 3]).rv, CKR_WRAPPED_KEY_INVALID);
        CHECK_EQ(unwrap_private(kek, mechanism, keys[i], types[(i + 2) % 3]).rv, CKR_WRAPPED_KEY_INVALID);
    }
    CHECK_ONE_OF(unwrap_private(kek, mechanism, bytes_damaged(keys[0], keys[0].size - 1), CKK_RSA).rv,
                 CKR_WRAPPED_KEY_INVALID, CKR_TEMPLATE_INCONSISTENT);
    CHECK_EQ(client_count(kek.session, NO_ATTRS), 1);
}

static CK_RV try_unwrap(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key)
{
    return unwrap_secret((struct kek){ session, .key = key }, mechanism, bytes_random(32), NO_ATTRS).rv;
}

TEST(damaged_wrappings_and_bad_parameters_make_no_key)
{
    struct kek kek = kek_new(client_start(), 16);
    CK_MECHANISM *ways[] = { mech_with(CKM_AES_KEY_WRAP, bytes_random(8)),
                             mech_with(CKM_AES_KEY_WRAP_KWP, bytes_random(4)) };
    for (size_t i = 0; i < TEST_COUNT(ways); i++) {
        struct bytes wrapped = ref_aes(ways[i], kek.value, bytes_random(40));
        for (size_t at = 0; at < wrapped.size; at++) {
            CHECK_EQ(unwrap_secret(kek, ways[i], bytes_damaged(wrapped, at), NO_ATTRS).rv,
                     CKR_WRAPPED_KEY_INVALID);
            CHECK_ONE_OF(unwrap_secret(kek, ways[i], bytes_copy(wrapped.data, at), NO_ATTRS).rv,
                         CKR_WRAPPED_KEY_INVALID, CKR_WRAPPED_KEY_LEN_RANGE);
        }
        CHECK_EQ(unwrap_secret(kek, ways[i], bytes_random(1 << 20), NO_ATTRS).rv, CKR_WRAPPED_KEY_LEN_RANGE);
        CHECK_EQ(unwrap_secret(kek, ways[i], wrapped, secret_attrs(CKK_AES, NO_ATTRS)).rv,
                 CKR_WRAPPED_KEY_INVALID);
        CHECK_EQ(unwrap_secret(kek, ways[i], wrapped, ATTRS(A_TEXT(CKA_VALUE, "mine"))).rv,
                 CKR_TEMPLATE_INCONSISTENT);
        check_parameter_sizes(kek.session, try_unwrap, ways[i], kek.key);
    }
    CHECK_EQ(client_count(kek.session, NO_ATTRS), 1);
    CK_OBJECT_HANDLE tiny = secret_import(kek.session, CKK_GENERIC_SECRET, bytes_random(8), ATTRS(READABLE));
    CHECK_EQ(client_try_wrap(kek.session, ways[0], kek.key, tiny), CKR_KEY_SIZE_RANGE);
}
