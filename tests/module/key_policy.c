/* The attributes of keys: defaults, secrecy, and what a key may be used for. */
#include "tests/support/reference.h"

#include <openssl/x509.h>

static const CK_ATTRIBUTE_TYPE secret_parts[] = { CKA_PRIVATE_EXPONENT, CKA_PRIME_1,    CKA_PRIME_2,
                                                  CKA_EXPONENT_1,       CKA_EXPONENT_2, CKA_COEFFICIENT };

static CK_OBJECT_HANDLE import(CK_SESSION_HANDLE session, struct attrs policy)
{
    return client_create(session, ref_private_attrs(ref_usual_key(), policy));
}

static void check_withheld(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE key)
{
    for (size_t i = 0; i < TEST_COUNT(secret_parts); i++) {
        struct bytes room = bytes_filled(512, 0);
        CK_ATTRIBUTE query[] = { A_BYTES(secret_parts[i], room), { CKA_MODULUS, NULL, 0 } };
        CHECK_EQ(p11->C_GetAttributeValue(session, key, query, TEST_COUNT(query)), CKR_ATTRIBUTE_SENSITIVE);
        CHECK_EQ(query[0].ulValueLen, CK_UNAVAILABLE_INFORMATION);
        CHECK_SAME(room, bytes_filled(room.size, 0));
        CHECK_EQ(query[1].ulValueLen, 256);
    }
    /* Nor may a search confirm a guess. */
    CHECK_EQ(client_count(session, ATTRS(A_BYTES(CKA_PRIME_1, ref_bytes(ref_usual_key()->p)))), 0);
}

TEST(imported_keys_default_to_safe_and_usable)
{
    CK_SESSION_HANDLE session = client_start();
    CK_OBJECT_HANDLE key = import(session, NO_ATTRS);
    client_check_attrs(session, key,
                       ATTRS(A_TRUE(CKA_PRIVATE), A_TRUE(CKA_SENSITIVE), A_TRUE(CKA_SIGN),
                             A_TRUE(CKA_DECRYPT), A_FALSE(CKA_TOKEN), A_FALSE(CKA_DERIVE), A_FALSE(CKA_LOCAL),
                             A_FALSE(CKA_ALWAYS_SENSITIVE), A_FALSE(CKA_NEVER_EXTRACTABLE),
                             A_FALSE(CKA_ALWAYS_AUTHENTICATE), A_TEXT(CKA_ID, ""), A_TEXT(CKA_START_DATE, ""),
                             A_ULONG(CKA_KEY_GEN_MECHANISM, CK_UNAVAILABLE_INFORMATION)));
    check_withheld(session, key);
    client_check_attrs(session, client_create(session, ref_public_attrs(ref_usual_key(), NO_ATTRS)),
                       ATTRS(A_FALSE(CKA_PRIVATE), A_TRUE(CKA_VERIFY), A_TRUE(CKA_ENCRYPT),
                             A_FALSE(CKA_LOCAL), A_ULONG(CKA_MODULUS_BITS, 2048)));
}

TEST(public_key_info_is_the_keys_own)
{
    const struct ref_key *key = ref_usual_key();
    struct bytes want = bytes_filled((size_t)i2d_PUBKEY(key->pkey, NULL), 0);
    i2d_PUBKEY(key->pkey, &(CK_BYTE *){ want.data });
    CK_SESSION_HANDLE session = client_start();
    struct key_pair pair = ref_import(session, key);
    CHECK_SAME(client_get(session, pair.public_key, CKA_PUBLIC_KEY_INFO), want);
    CHECK_SAME(client_get(session, pair.private_key, CKA_PUBLIC_KEY_INFO), want);
}

TEST(either_flag_withholds_the_secrets_for_good)
{
    struct attrs open = ATTRS(A_FALSE(CKA_SENSITIVE), A_TRUE(CKA_EXTRACTABLE));
    struct attrs closing[] = { ATTRS(A_TRUE(CKA_SENSITIVE)), ATTRS(A_FALSE(CKA_EXTRACTABLE)) };
    CK_SESSION_HANDLE session = client_start();
    for (size_t i = 0; i < TEST_COUNT(closing); i++) {
        CK_OBJECT_HANDLE key = import(session, open);
        client_check_attrs(session, key, ref_private_attrs(ref_usual_key(), open));
        CHECK_OK(client_set(session, key, closing[i]));
        CHECK_EQ(client_set(session, key, (struct attrs){ &open.items[i], 1 }), CKR_ATTRIBUTE_READ_ONLY);
        CHECK_EQ(client_try_copy(session, key, (struct attrs){ &open.items[i], 1 }), CKR_ATTRIBUTE_READ_ONLY);
        check_withheld(session, key);
        check_withheld(session, client_copy(session, key, NO_ATTRS));
    }
}

TEST(a_generated_key_records_its_history)
{
    struct attrs size = ATTRS(A_ULONG(CKA_MODULUS_BITS, 1024));
    struct attrs local = ATTRS(A_TRUE(CKA_LOCAL), A_ULONG(CKA_KEY_GEN_MECHANISM, CKM_RSA_PKCS_KEY_PAIR_GEN));
    struct attrs closed = ATTRS(A_TRUE(CKA_SENSITIVE), A_FALSE(CKA_EXTRACTABLE));
    struct key_pair pair;
    CK_SESSION_HANDLE session = client_start();
    CHECK_OK(client_generate(session, size, closed, &pair));
    client_check_attrs(session, pair.public_key, local);
    client_check_attrs(session, client_copy(session, pair.private_key, ATTRS(A_TRUE(CKA_TOKEN))),
                       attrs_with(local, ATTRS(A_TRUE(CKA_ALWAYS_SENSITIVE), A_TRUE(CKA_NEVER_EXTRACTABLE))));

    CHECK_OK(client_generate(session, size, ATTRS(A_FALSE(CKA_SENSITIVE), A_TRUE(CKA_EXTRACTABLE)), &pair));
    CHECK_OK(client_set(session, pair.private_key, closed));
    client_check_attrs(session, pair.private_key,
                       ATTRS(A_FALSE(CKA_ALWAYS_SENSITIVE), A_FALSE(CKA_NEVER_EXTRACTABLE)));
}

TEST(history_and_numbers_cannot_be_written)
{
    CK_ATTRIBUTE history[] = { A_TRUE(CKA_LOCAL), A_TRUE(CKA_ALWAYS_SENSITIVE), A_TRUE(CKA_NEVER_EXTRACTABLE),
                               A_ULONG(CKA_KEY_GEN_MECHANISM, CKM_RSA_PKCS_KEY_PAIR_GEN) };
    struct attrs other = attrs_without(
        ref_private_attrs(ref_key_new(512, 512, "3", 0), ATTRS(A_ULONG(CKA_KEY_TYPE, CKK_EC))), CKA_CLASS);
    struct attrs fixed = attrs_with(other, (struct attrs){ history, TEST_COUNT(history) });
    CK_SESSION_HANDLE session = client_start();
    CK_OBJECT_HANDLE key = import(session, NO_ATTRS);
    for (size_t i = 0; i < fixed.count; i++) {
        test_context("attribute %#lx", fixed.items[i].type);
        CHECK_EQ(client_set(session, key, ATTRS(fixed.items[i])), CKR_ATTRIBUTE_READ_ONLY);
        CHECK_ONE_OF(client_try_copy(session, key, ATTRS(fixed.items[i])), CKR_ATTRIBUTE_READ_ONLY,
                     CKR_TEMPLATE_INCONSISTENT);
    }
    for (size_t i = 0; i < TEST_COUNT(history); i++)
        CHECK_EQ(client_try_create(session, ref_private_attrs(ref_usual_key(), ATTRS(history[i]))),
                 CKR_ATTRIBUTE_READ_ONLY);
    CHECK_OK(client_set(
        session, key,
        ATTRS(A_TEXT(CKA_ID, "id"), A_TEXT(CKA_SUBJECT, "name"), A_TEXT(CKA_END_DATE, "20991231"))));
    ref_check_signs(session, key, ref_usual_key());
}

TEST(each_use_has_its_own_permission)
{
    CK_SESSION_HANDLE session = client_start();
    struct key_pair pair = ref_import(session, ref_usual_key());
    const struct {
        CK_ATTRIBUTE_TYPE permission;
        CK_C_SignInit init;
        CK_OBJECT_HANDLE key, other_half;
    } uses[] = {
        { CKA_SIGN, p11->C_SignInit, pair.private_key, pair.public_key },
        { CKA_DECRYPT, p11->C_DecryptInit, pair.private_key, pair.public_key },
        { CKA_VERIFY, p11->C_VerifyInit, pair.public_key, pair.private_key },
        { CKA_ENCRYPT, p11->C_EncryptInit, pair.public_key, pair.private_key },
    };
    for (size_t i = 0; i < TEST_COUNT(uses); i++) {
        test_context("permission %#lx", uses[i].permission);
        CHECK_OK(uses[i].init(client_open(READ_ONLY), MECH(CKM_RSA_PKCS), uses[i].key));
        CHECK_OK(client_set(session, uses[i].key, ATTRS(A_FALSE(uses[i].permission))));
        CHECK_EQ(uses[i].init(session, MECH(CKM_RSA_PKCS), uses[i].key), CKR_KEY_FUNCTION_NOT_PERMITTED);
        CHECK_ONE_OF(uses[i].init(session, MECH(CKM_RSA_PKCS), uses[i].other_half), CKR_KEY_TYPE_INCONSISTENT,
                     CKR_KEY_FUNCTION_NOT_PERMITTED);
    }
}

TEST(allowed_mechanisms_bind_a_stored_key)
{
    CK_MECHANISM_TYPE allowed[] = { CKM_RSA_PKCS_OAEP, CKM_SHA256_RSA_PKCS };
    struct attrs policy = ATTRS({ CKA_ALLOWED_MECHANISMS, allowed, sizeof(allowed) }, A_TRUE(CKA_TOKEN));
    import(client_start(), policy);
    CK_SESSION_HANDLE session = client_login(client_restart());
    CK_OBJECT_HANDLE key = client_find(session, policy);
    ref_check_signs(session, key, ref_usual_key());
    CHECK_EQ(p11->C_SignInit(session, MECH(CKM_RSA_X_509), key), CKR_MECHANISM_INVALID);
    CHECK_EQ(p11->C_DecryptInit(session, MECH(CKM_RSA_PKCS), key), CKR_MECHANISM_INVALID);
    CHECK_EQ(p11->C_SignInit(session, MECH(CKM_RSA_X_509), client_copy(session, key, NO_ATTRS)),
             CKR_MECHANISM_INVALID);
    CHECK_EQ(client_set(session, key, ATTRS(A_ULONG(CKA_ALLOWED_MECHANISMS, CKM_RSA_X_509))),
             CKR_ATTRIBUTE_READ_ONLY);
    CHECK_EQ(client_try_create(
                 session, ref_private_attrs(ref_usual_key(), ATTRS({ CKA_ALLOWED_MECHANISMS, allowed, 3 }))),
             CKR_ATTRIBUTE_VALUE_INVALID);
}

static CK_RV confirm(CK_SESSION_HANDLE session, const char *pin)
{
    return p11->C_Login(session, CKU_CONTEXT_SPECIFIC, TEXT_ARGS(pin));
}

TEST(always_authenticate_takes_the_pin_once_for_each_use)
{
    const struct ref_key *key = ref_usual_key();
    CK_MECHANISM *mechanism = MECH(CKM_RSA_PKCS);
    struct bytes message = TEXT("message"), sealed = ref_encrypt(key, mechanism, message);
    CK_SESSION_HANDLE session = client_start();
    CK_OBJECT_HANDLE object = import(session, ATTRS(A_TRUE(CKA_ALWAYS_AUTHENTICATE)));
    CHECK_EQ(confirm(session, USER_PIN), CKR_OPERATION_NOT_INITIALIZED);

    CHECK_OK(p11->C_SignInit(session, mechanism, object));
    CHECK_OK(confirm(session, USER_PIN));
    CHECK_SAME(client_output(p11->C_Sign, session, message), ref_sign(key, mechanism, message));
    CHECK_OK(p11->C_SignInit(session, mechanism, object));
    CHECK_EQ(client_try_output(p11->C_Sign, session, message), CKR_USER_NOT_LOGGED_IN);

    CHECK_OK(p11->C_DecryptInit(session, mechanism, object));
    CHECK_OK(confirm(session, USER_PIN));
    CHECK_SAME(client_output(p11->C_Decrypt, session, sealed), message);
    CHECK_OK(p11->C_DecryptInit(session, mechanism, object));
    CHECK_EQ(client_try_output(p11->C_Decrypt, session, sealed), CKR_USER_NOT_LOGGED_IN);
}

TEST(always_authenticate_has_no_way_round)
{
    CK_MECHANISM *mechanism = MECH(CKM_SHA256_RSA_PKCS);
    CK_SESSION_HANDLE session = client_start();
    CK_SESSION_HANDLE other = client_open(READ_ONLY);
    CK_OBJECT_HANDLE key = import(session, ATTRS(A_TRUE(CKA_ALWAYS_AUTHENTICATE)));
    CHECK_OK(p11->C_SignInit(session, mechanism, key));
    CHECK_OK(p11->C_SignInit(other, mechanism, key));
    CHECK_OK(confirm(other, USER_PIN));
    CHECK_EQ(confirm(session, "not-the-pin"), CKR_PIN_INCORRECT);
    CHECK(client_token_info(0).flags & CKF_USER_PIN_COUNT_LOW);
    CHECK_EQ(client_try_final(p11->C_SignFinal, session), CKR_USER_NOT_LOGGED_IN);
    CHECK_EQ(client_state(session), CKS_RW_USER_FUNCTIONS);
    CHECK_EQ(client_set(session, key, ATTRS(A_FALSE(CKA_ALWAYS_AUTHENTICATE))), CKR_ATTRIBUTE_READ_ONLY);
    CHECK_EQ(client_try_copy(session, key, ATTRS(A_FALSE(CKA_ALWAYS_AUTHENTICATE))), CKR_ATTRIBUTE_READ_ONLY);
}
