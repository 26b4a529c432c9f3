/* Which key may wrap which, and that no key decrypts a sensitive key that it has wrapped. */
#include "tests/support/reference_curves.h"
#include "tests/support/secrets.h"

#define KWP MECH(CKM_AES_KEY_WRAP_KWP)
#define BOTH_ROLES A_TRUE(CKA_WRAP), A_TRUE(CKA_DECRYPT)
#define RSA_AES mech_rsa_aes(256, mech_oaep(SHA256_HASH, SHA256_HASH, TEXT("")))

static struct made try_aes(CK_SESSION_HANDLE session, struct attrs more)
{
    return secret_generate_with(session, CKM_AES_KEY_GEN,
                                attrs_with(ATTRS(A_ULONG(CKA_VALUE_LEN, 32)), more));
}

static CK_OBJECT_HANDLE aes(CK_SESSION_HANDLE session, struct attrs more)
{
    return key_of(try_aes(session, more));
}

static CK_MECHANISM *cbc(void)
{
    return mech_with(CKM_AES_CBC, bytes_filled(16, 0));
}

static CK_SESSION_HANDLE start_as_so(void)
{
    CK_SESSION_HANDLE session = client_start_public();
    CHECK_OK(p11->C_Login(session, CKU_SO, TEXT_ARGS(SO_PIN)));
    return session;
}

TEST(only_an_extractable_key_is_wrapped_and_only_by_a_wrapping_key)
{
    CK_SESSION_HANDLE session = client_start();
    CK_OBJECT_HANDLE kek = aes(session, ATTRS(A_TRUE(CKA_WRAP), A_FALSE(CKA_UNWRAP)));
    CK_OBJECT_HANDLE key = aes(session, ATTRS(A_TRUE(CKA_EXTRACTABLE)));
    struct key_pair pair = curve_import(session, curve_key_new(P256));
    struct bytes wrapped = client_wrap(session, KWP, kek, key);
    CHECK_EQ(client_unwrap(session, KWP, kek, wrapped, secret_attrs(CKK_AES, NO_ATTRS)).rv,
             CKR_KEY_FUNCTION_NOT_PERMITTED);
    CHECK_EQ(client_try_wrap(session, KWP, aes(session, NO_ATTRS), key), CKR_KEY_FUNCTION_NOT_PERMITTED);
    CHECK_EQ(client_try_wrap(session, KWP, kek, aes(session, NO_ATTRS)), CKR_KEY_UNEXTRACTABLE);
    CHECK_EQ(client_try_wrap(session, KWP, kek, pair.private_key), CKR_KEY_UNEXTRACTABLE);
    CHECK_EQ(client_try_wrap(session, KWP, kek, pair.public_key), CKR_KEY_NOT_WRAPPABLE);
    CHECK_EQ(client_try_wrap(session, KWP, kek, CK_INVALID_HANDLE), CKR_KEY_HANDLE_INVALID);
    CHECK_EQ(client_try_wrap(session, KWP, CK_INVALID_HANDLE, key), CKR_WRAPPING_KEY_HANDLE_INVALID);
    CHECK_EQ(client_try_wrap(session, MECH(CKM_RSA_PKCS), kek, key), CKR_WRAPPING_KEY_TYPE_INCONSISTENT);
    CHECK_OK(client_set(session, key, ATTRS(A_FALSE(CKA_EXTRACTABLE))));
    CHECK_EQ(client_try_wrap(session, KWP, kek, key), CKR_KEY_UNEXTRACTABLE);
}

TEST(a_stored_key_is_not_wrapped_before_a_login)
{
    struct attrs listed = ATTRS(A_TRUE(CKA_TOKEN), A_FALSE(CKA_PRIVATE), A_TRUE(CKA_EXTRACTABLE));
    aes(client_start(), listed);
    CK_SESSION_HANDLE session = client_restart();
    CK_OBJECT_HANDLE kek = aes(session, ATTRS(A_TRUE(CKA_WRAP), A_FALSE(CKA_PRIVATE)));
    CHECK_EQ(client_try_wrap(session, KWP, kek, client_find(session, listed)), CKR_USER_NOT_LOGGED_IN);
}

TEST(a_key_that_demands_trust_leaves_only_under_a_key_of_the_so)
{
    struct attrs trusted = ATTRS(A_TRUE(CKA_TOKEN), A_FALSE(CKA_PRIVATE), A_TRUE(CKA_TRUSTED),
                                 A_TRUE(CKA_WRAP), A_FALSE(CKA_UNWRAP));
    CK_SESSION_HANDLE session = start_as_so();
    aes(session, trusted);
    CHECK_EQ(try_aes(session, attrs_with(trusted, ATTRS(BOTH_ROLES))).rv, CKR_TEMPLATE_INCONSISTENT);
    session = client_login(client_restart());

    CK_OBJECT_HANDLE kek = client_find(session, trusted), own = aes(session, ATTRS(A_TRUE(CKA_WRAP)));
    CK_OBJECT_HANDLE key = aes(session, ATTRS(A_TRUE(CKA_EXTRACTABLE), A_TRUE(CKA_WRAP_WITH_TRUSTED)));
    CHECK_OK(client_try_wrap(session, KWP, kek, key));
    CHECK_EQ(client_try_wrap(session, KWP, own, key), CKR_KEY_NOT_WRAPPABLE);
    CHECK_EQ(client_try_wrap(session, KWP, own, client_copy(session, key, NO_ATTRS)), CKR_KEY_NOT_WRAPPABLE);
    CHECK_EQ(client_try_copy(session, key, ATTRS(A_FALSE(CKA_WRAP_WITH_TRUSTED))), CKR_ATTRIBUTE_READ_ONLY);
    CHECK_EQ(try_aes(session, trusted).rv, CKR_ATTRIBUTE_READ_ONLY);
    CHECK_EQ(client_set(session, own, ATTRS(A_TRUE(CKA_TRUSTED))), CKR_ATTRIBUTE_READ_ONLY);
    CHECK_EQ(client_set(session, kek, ATTRS(A_TRUE(CKA_UNWRAP))), CKR_ACTION_PROHIBITED);
    CHECK_EQ(client_try_copy(session, kek, ATTRS(A_TRUE(CKA_UNWRAP))), CKR_ACTION_PROHIBITED);
}

TEST(a_trusted_key_that_guards_what_it_unwraps_takes_cbc_only_if_told_to)
{
    struct attrs guard = ATTRS(A_TRUE(CKA_SENSITIVE), A_TRUE(CKA_WRAP_WITH_TRUSTED));
    struct attrs trusted = ATTRS(A_FALSE(CKA_PRIVATE), A_TRUE(CKA_TRUSTED), A_TRUE(CKA_WRAP),
                                 A_NESTED(CKA_UNWRAP_TEMPLATE, guard));
    struct attrs wanted = secret_attrs(CKK_AES, ATTRS(A_FALSE(CKA_PRIVATE)));
    CK_MECHANISM *padded = mech_with(CKM_AES_CBC_PAD, bytes_filled(16, 0));
    CK_SESSION_HANDLE session = start_as_so();
    CK_OBJECT_HANDLE kek = aes(session, trusted),
                     plain = client_copy(session, kek, ATTRS(A_FALSE(CKA_TRUSTED)));
    CK_OBJECT_HANDLE key = aes(session, ATTRS(A_FALSE(CKA_PRIVATE), A_TRUE(CKA_EXTRACTABLE)));
    struct bytes wrapped = client_wrap(session, padded, plain, key);
    CHECK_OK(client_unwrap(session, padded, plain, wrapped, wanted).rv);
    CHECK_EQ(client_unwrap(session, padded, kek, wrapped, wanted).rv, CKR_MECHANISM_INVALID);
    CHECK_EQ(client_unwrap(session, cbc(), kek, wrapped, wanted).rv, CKR_MECHANISM_INVALID);
    CHECK_EQ(client_try_wrap(session, cbc(), kek, key), CKR_MECHANISM_INVALID);
    CHECK_OK(client_unwrap(session, KWP, kek, client_wrap(session, KWP, kek, key), wanted).rv);

    kek = aes(session, attrs_with(trusted, ATTRS(A_ULONG(CKA_ALLOWED_MECHANISMS, CKM_AES_CBC_PAD))));
    CHECK_OK(client_unwrap(session, padded, kek, client_wrap(session, padded, kek, key), wanted).rv);
}

TEST(a_trusted_wrapping_key_runs_its_cipher_for_nothing_else)
{
    struct attrs guard = ATTRS(A_FALSE(CKA_EXTRACTABLE));
    struct attrs roles = ATTRS(A_FALSE(CKA_PRIVATE), A_TRUE(CKA_TRUSTED), A_TRUE(CKA_ENCRYPT),
                               A_TRUE(CKA_SIGN), A_TRUE(CKA_VERIFY), A_TRUE(CKA_DERIVE));
    CK_MECHANISM *ciphers[] = { MECH(CKM_AES_ECB), cbc(), mech_ctr(bytes_filled(16, 0), 32),
                                MECH(CKM_AES_KEY_WRAP), KWP };
    CK_SESSION_HANDLE session = start_as_so();
    CK_OBJECT_HANDLE keks[] = {
        aes(session, attrs_with(roles, ATTRS(A_TRUE(CKA_WRAP)))),
        aes(session, attrs_with(roles, ATTRS(A_TRUE(CKA_DECRYPT), A_NESTED(CKA_UNWRAP_TEMPLATE, guard))))
    };
    CHECK_OK(p11->C_Logout(session));
    client_login(session);
    for (size_t i = 0; i < TEST_COUNT(keks); i++) {
        for (size_t j = 0; j < TEST_COUNT(ciphers); j++) {
            CHECK_EQ(p11->C_EncryptInit(session, ciphers[j], keks[i]), CKR_KEY_FUNCTION_NOT_PERMITTED);
            CHECK_EQ(p11->C_DecryptInit(session, ciphers[j], keks[i]), CKR_KEY_FUNCTION_NOT_PERMITTED);
        }
        CHECK_EQ(p11->C_SignInit(session, MECH(CKM_AES_CMAC), keks[i]), CKR_KEY_FUNCTION_NOT_PERMITTED);
        CHECK_EQ(p11->C_VerifyInit(session, MECH(CKM_AES_CMAC), keks[i]), CKR_KEY_FUNCTION_NOT_PERMITTED);
        CHECK_EQ(client_derive(session, mech_encrypt_data(bytes_random(16)), keks[i], ATTRS(READABLE)).rv,
                 CKR_KEY_FUNCTION_NOT_PERMITTED);
        CHECK_EQ(client_unwrap(session, MECH(CKM_AES_ECB), keks[i], bytes_random(16),
                               secret_attrs(CKK_AES, NO_ATTRS))
                     .rv,
                 CKR_MECHANISM_INVALID);
    }
}

TEST(a_key_that_hides_what_it_unwraps_does_not_decrypt_it)
{
    struct attrs guard = ATTRS(A_TRUE(CKA_SENSITIVE)), guarding = ATTRS(A_NESTED(CKA_UNWRAP_TEMPLATE, guard));
    CK_SESSION_HANDLE session = client_start();
    client_check_attrs(session, aes(session, guarding), ATTRS(A_FALSE(CKA_DECRYPT), A_FALSE(CKA_SIGN)));
    CHECK_EQ(p11->C_DecryptInit(session, KWP, aes(session, attrs_with(guarding, ATTRS(A_TRUE(CKA_DECRYPT))))),
             CKR_KEY_FUNCTION_NOT_PERMITTED);
}

/* A private key's PKCS#8 starts with known bytes, so each longer cut of it would give away one more. */
TEST(a_guarded_key_is_not_learnt_from_cuts_of_its_wrapping)
{
    struct attrs guard = ATTRS(A_TRUE(CKA_SENSITIVE), A_TRUE(CKA_WRAP_WITH_TRUSTED));
    struct attrs listed = ATTRS(A_FALSE(CKA_PRIVATE), A_TRUE(CKA_EXTRACTABLE));
    CK_SESSION_HANDLE session = start_as_so();
    CK_OBJECT_HANDLE kek = aes(session, ATTRS(A_FALSE(CKA_PRIVATE), A_TRUE(CKA_TRUSTED), A_TRUE(CKA_WRAP),
                                              A_NESTED(CKA_UNWRAP_TEMPLATE, guard)));
    CHECK_OK(p11->C_Logout(session));
    struct curve_key known = curve_key_new(ED25519);
    CK_OBJECT_HANDLE key =
        client_create(client_login(session), curve_private_attrs(known, attrs_with(listed, guard)));
    struct bytes pkcs8 = bytes_join(bytes_of_hex("302e020100300506032b657004220420"), known.value);
    CK_MECHANISM *mechanisms[] = { KWP, MECH(CKM_AES_KEY_WRAP) };
    for (size_t i = 0; i < TEST_COUNT(mechanisms); i++) {
        struct bytes wrapped = client_wrap(session, mechanisms[i], kek, key);
        for (size_t size = 17; size <= pkcs8.size; size++) {
            struct attrs cut = secret_attrs(CKK_GENERIC_SECRET, ATTRS(A_ULONG(CKA_VALUE_LEN, size)));
            struct bytes guess = client_get(
                session, secret_import(session, CKK_GENERIC_SECRET, bytes_copy(pkcs8.data, size), NO_ATTRS),
                CKA_CHECK_VALUE);
            struct attrs guessing = attrs_with(cut, ATTRS(A_BYTES(CKA_CHECK_VALUE, guess)));
            CK_RV right = client_unwrap(session, mechanisms[i], kek, wrapped, guessing).rv;
            guess.data[0] ^= 1;
            guessing = attrs_with(cut, ATTRS(A_BYTES(CKA_CHECK_VALUE, guess)));
            CK_RV wrong = client_unwrap(session, mechanisms[i], kek, wrapped, guessing).rv;
            test_context("mechanism %zu, %zu bytes", i, size);
            CHECK_EQ(right, size < pkcs8.size ? CKR_WRAPPED_KEY_LEN_RANGE : CKR_OK);
            CHECK_EQ(wrong, size < pkcs8.size ? CKR_WRAPPED_KEY_LEN_RANGE : CKR_WRAPPED_KEY_INVALID);
        }
    }
    CK_OBJECT_HANDLE filled = secret_import(session, CKK_GENERIC_SECRET, bytes_random(20), listed);
    CHECK_OK(client_unwrap(session, mechanisms[1], kek, client_wrap(session, mechanisms[1], kek, filled),
                           secret_attrs(CKK_GENERIC_SECRET, ATTRS(A_ULONG(CKA_VALUE_LEN, 20))))
                 .rv);
}

TEST(the_user_cannot_unwrap_a_trusted_key_with_other_roles)
{
    CK_SESSION_HANDLE session = start_as_so();
    CK_OBJECT_HANDLE kek = aes(session, ATTRS(A_FALSE(CKA_PRIVATE), A_TRUE(CKA_TRUSTED), A_TRUE(CKA_WRAP),
                                              A_TRUE(CKA_EXTRACTABLE), A_TRUE(CKA_WRAP_WITH_TRUSTED)));
    CHECK_OK(client_try_wrap(session, KWP, kek, kek));
    CHECK_OK(p11->C_Logout(session));
    CHECK_EQ(client_try_wrap(client_login(session), KWP, kek, kek), CKR_KEY_NOT_WRAPPABLE);
}

TEST(a_key_that_demands_trust_leaves_by_rsa_aes_or_in_broken_blocks_only_if_the_so_says_so)
{
    struct attrs trusted = ATTRS(A_FALSE(CKA_PRIVATE), A_TRUE(CKA_TRUSTED), A_TRUE(CKA_WRAP));
    struct attrs guarded =
        ATTRS(A_FALSE(CKA_PRIVATE), A_TRUE(CKA_EXTRACTABLE), A_TRUE(CKA_WRAP_WITH_TRUSTED));
    struct attrs public_key = ref_public_attrs(ref_usual_key(), trusted);
    CK_SESSION_HANDLE session = start_as_so();
    CK_OBJECT_HANDLE kek = aes(session, trusted), whole = aes(session, guarded);
    CK_OBJECT_HANDLE for_cbc =
        aes(session, attrs_with(trusted, ATTRS(A_ULONG(CKA_ALLOWED_MECHANISMS, CKM_AES_CBC))));
    CK_OBJECT_HANDLE for_rsa_aes = client_create(
        session, attrs_with(public_key, ATTRS(A_ULONG(CKA_ALLOWED_MECHANISMS, CKM_RSA_AES_KEY_WRAP))));
    CK_OBJECT_HANDLE keys[] = { secret_import(session, CKK_GENERIC_SECRET, bytes_random(20), guarded),
                                client_create(session, ref_private_attrs(ref_usual_key(), guarded)) };
    CHECK_OK(client_try_wrap(session, cbc(), kek, whole));
    for (size_t i = 0; i < TEST_COUNT(keys); i++) {
        CHECK_EQ(client_try_wrap(session, cbc(), kek, keys[i]), CKR_MECHANISM_INVALID);
        CHECK_EQ(client_try_wrap(session, RSA_AES, client_create(session, public_key), keys[i]),
                 CKR_MECHANISM_INVALID);
        CHECK_OK(client_try_wrap(session, cbc(), for_cbc, keys[i]));
        CHECK_OK(client_try_wrap(session, RSA_AES, for_rsa_aes, keys[i]));
    }
}

TEST(a_stored_keys_templates_bind_what_it_wraps_and_unwraps)
{
    struct attrs outgoing = ATTRS(A_ULONG(CKA_KEY_TYPE, CKK_AES), A_TEXT(CKA_LABEL, "may leave"));
    struct attrs incoming = ATTRS(A_TRUE(CKA_SENSITIVE), A_FALSE(CKA_EXTRACTABLE), A_TEXT(CKA_ID, "came in"));
    aes(client_start(), ATTRS(A_TRUE(CKA_TOKEN), A_TRUE(CKA_WRAP), A_NESTED(CKA_WRAP_TEMPLATE, outgoing),
                              A_NESTED(CKA_UNWRAP_TEMPLATE, incoming)));
    CK_SESSION_HANDLE session = client_login(client_restart());
    CK_OBJECT_HANDLE kek = client_copy(session, client_find(session, ATTRS(A_TRUE(CKA_WRAP))), NO_ATTRS);
    CK_OBJECT_HANDLE key = aes(session, ATTRS(A_TRUE(CKA_EXTRACTABLE)));
    CHECK_EQ(client_try_wrap(session, KWP, kek, key), CKR_KEY_HANDLE_INVALID);
    CHECK_OK(client_set(session, key, LABELLED("may leave")));
    struct bytes wrapped = client_wrap(session, KWP, kek, key);
    client_check_attrs(session,
                       key_of(client_unwrap(session, KWP, kek, wrapped, secret_attrs(CKK_AES, NO_ATTRS))),
                       incoming);
    CHECK_EQ(client_unwrap(session, KWP, kek, wrapped, secret_attrs(CKK_AES, ATTRS(READABLE))).rv,
             CKR_TEMPLATE_INCONSISTENT);
    CHECK_EQ(client_set(session, kek, ATTRS(A_NESTED(CKA_WRAP_TEMPLATE, NO_ATTRS))), CKR_ATTRIBUTE_READ_ONLY);
    CHECK_EQ(client_try_copy(session, kek, ATTRS(A_NESTED(CKA_UNWRAP_TEMPLATE, NO_ATTRS))),
             CKR_ATTRIBUTE_READ_ONLY);
}

TEST(a_template_reads_back_and_holds_no_secret_or_other_template)
{
    struct attrs inner = LABELLED("inner"), secret = ATTRS(A_TEXT(CKA_VALUE, "guess"));
    struct attrs deep = ATTRS(A_NESTED(CKA_WRAP_TEMPLATE, inner));
    CK_SESSION_HANDLE session = client_start();
    CK_OBJECT_HANDLE key = aes(session, deep);
    CK_ATTRIBUTE item = { 0 }, query = { CKA_WRAP_TEMPLATE, &item, sizeof(item) };
    CHECK_OK(p11->C_GetAttributeValue(session, key, &query, 1));
    CHECK_EQ(item.type, CKA_LABEL);
    item.pValue = test_alloc(item.ulValueLen + 1);
    CHECK_OK(p11->C_GetAttributeValue(session, key, &query, 1));
    CHECK_STR(item.pValue, "inner");
    CHECK_EQ(try_aes(session, ATTRS(A_NESTED(CKA_WRAP_TEMPLATE, secret))).rv, CKR_ATTRIBUTE_VALUE_INVALID);
    CHECK_EQ(try_aes(session, ATTRS(A_NESTED(CKA_WRAP_TEMPLATE, deep))).rv, CKR_ATTRIBUTE_VALUE_INVALID);
    CHECK_EQ(try_aes(session, ATTRS({ CKA_WRAP_TEMPLATE, inner.items, 5 })).rv, CKR_ATTRIBUTE_VALUE_INVALID);
}

/* The key has just this one of the two roles, and neither a change nor a copy gives it the other. */
static void check_only_role(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE key, CK_ATTRIBUTE_TYPE role)
{
    CK_ATTRIBUTE_TYPE other = role == CKA_WRAP ? CKA_DECRYPT : CKA_WRAP;
    client_check_attrs(session, key, ATTRS(A_TRUE(role), A_FALSE(other)));
    CHECK_EQ(role == CKA_WRAP ? p11->C_DecryptInit(session, cbc(), key)
                              : client_try_wrap(session, KWP, key, aes(session, ATTRS(READABLE))),
             CKR_KEY_FUNCTION_NOT_PERMITTED);
    CHECK_EQ(client_try_copy(session, key, ATTRS(A_FALSE(role), A_TRUE(other))), CKR_ATTRIBUTE_READ_ONLY);
    CHECK_OK(client_set(session, key, ATTRS(A_FALSE(role))));
    CHECK_EQ(client_set(session, key, ATTRS(A_TRUE(other))), CKR_ATTRIBUTE_READ_ONLY);
}

TEST(a_key_that_is_made_with_one_role_never_gets_the_other)
{
    struct attrs asked[] = { ATTRS(A_TRUE(CKA_WRAP)), NO_ATTRS };
    CK_SESSION_HANDLE session = client_start();
    CK_OBJECT_HANDLE kek = aes(session, ATTRS(A_TRUE(CKA_WRAP)));
    struct bytes wrapped = client_wrap(session, KWP, kek, aes(session, ATTRS(READABLE)));
    struct curve_key ec = curve_key_new(P256);
    for (size_t i = 0; i < TEST_COUNT(asked); i++) {
        CK_ATTRIBUTE_TYPE role = i == 0 ? CKA_WRAP : CKA_DECRYPT;
        struct attrs attrs = secret_attrs(CKK_AES, asked[i]);
        test_context("template %zu", i);
        check_only_role(session, aes(session, attrs), role);
        check_only_role(session, key_of(client_unwrap(session, KWP, kek, wrapped, attrs)), role);
        check_only_role(session,
                        key_of(client_derive(session, mech_ecdh(CKD_NULL, TEXT(""), ec.point),
                                             curve_import(session, ec).private_key, attrs)),
                        role);
    }
    check_only_role(session, secret_import(session, CKK_AES, bytes_random(16), asked[0]), CKA_WRAP);
    check_only_role(session, secret_import(session, CKK_AES, bytes_random(16), asked[1]), CKA_DECRYPT);
}

static void check_wraps_nothing_sensitive(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism,
                                          CK_OBJECT_HANDLE kek)
{
    CHECK_OK(client_try_wrap(session, mechanism, kek, aes(session, ATTRS(READABLE))));
    CHECK_EQ(client_try_wrap(session, mechanism, kek, aes(session, ATTRS(A_TRUE(CKA_EXTRACTABLE)))),
             CKR_KEY_NOT_WRAPPABLE);
}

TEST(a_key_that_is_made_with_both_roles_has_them_and_never_wraps_a_sensitive_key)
{
    struct attrs attrs = secret_attrs(CKK_AES, ATTRS(BOTH_ROLES));
    struct attrs stored = ATTRS(A_TRUE(CKA_TOKEN), A_FALSE(CKA_DECRYPT));
    CK_SESSION_HANDLE session = client_start();
    CK_OBJECT_HANDLE kek = aes(session, ATTRS(A_TRUE(CKA_WRAP)));
    struct curve_key ec = curve_key_new(P256);
    CK_OBJECT_HANDLE made[] = {
        aes(session, attrs),
        key_of(client_unwrap(session, KWP, kek, client_wrap(session, KWP, kek, aes(session, ATTRS(READABLE))),
                             attrs)),
        key_of(client_derive(session, mech_ecdh(CKD_NULL, TEXT(""), ec.point),
                             curve_import(session, ec).private_key, attrs)),
    };
    for (size_t i = 0; i < TEST_COUNT(made); i++) {
        test_context("key %zu", i);
        client_check_attrs(session, made[i], attrs);
        check_wraps_nothing_sensitive(session, KWP, made[i]);
        CHECK_EQ(
            client_decrypt(session, KWP, made[i], client_encrypt(session, KWP, made[i], TEXT("data"))).size,
            4);
        check_wraps_nothing_sensitive(session, cbc(), made[i]);
        check_wraps_nothing_sensitive(session, cbc(),
                                      client_copy(session, made[i], ATTRS(A_FALSE(CKA_DECRYPT))));
        CHECK_OK(client_set(session, made[i], ATTRS(A_FALSE(CKA_DECRYPT))));
        check_wraps_nothing_sensitive(session, cbc(), made[i]);
    }
    CHECK_EQ(client_try_copy(session, made[0], ATTRS(A_FALSE(CKA_VENDOR_DEFINED | 0x47480001))),
             CKR_ATTRIBUTE_READ_ONLY);
    client_copy(session, made[0], stored);
    session = client_login(client_restart());
    check_wraps_nothing_sensitive(session, cbc(), client_find(session, stored));
}

TEST(a_pair_whose_private_half_can_decrypt_keeps_its_template_and_wraps_nothing_sensitive)
{
    struct attrs asked[] = { ATTRS(A_TRUE(CKA_DECRYPT)), ATTRS(A_TEXT(CKA_ALLOWED_MECHANISMS, "")),
                             ATTRS(A_ULONG(CKA_ALLOWED_MECHANISMS, CKM_RSA_X_509)) };
    CK_SESSION_HANDLE session = client_start();
    for (size_t i = 0; i < TEST_COUNT(asked); i++) {
        struct key_pair pair;
        test_context("template %zu", i);
        CHECK_OK(client_generate(session, ATTRS(A_ULONG(CKA_MODULUS_BITS, 1024), A_TRUE(CKA_WRAP)), asked[i],
                                 &pair));
        client_check_attrs(session, pair.private_key, asked[i]);
        check_wraps_nothing_sensitive(session, MECH(CKM_RSA_PKCS), pair.public_key);
        check_wraps_nothing_sensitive(session, RSA_AES, pair.public_key);
        check_wraps_nothing_sensitive(session, MECH(CKM_RSA_PKCS),
                                      client_copy(session, pair.public_key, NO_ATTRS));
    }
}

TEST(an_imported_key_with_both_roles_has_no_mechanism_for_both)
{
    CK_SESSION_HANDLE session = client_start();
    CK_OBJECT_HANDLE kek = secret_import(session, CKK_AES, bytes_random(16), ATTRS(BOTH_ROLES));
    CK_OBJECT_HANDLE key = aes(session, ATTRS(A_TRUE(CKA_EXTRACTABLE)));
    CHECK_OK(client_try_wrap(session, KWP, kek, key));
    CHECK_EQ(p11->C_DecryptInit(session, KWP, kek), CKR_KEY_FUNCTION_NOT_PERMITTED);
    CHECK_EQ(client_try_wrap(session, cbc(), kek, key), CKR_KEY_FUNCTION_NOT_PERMITTED);
    CHECK_EQ(client_try_copy(session, kek, ATTRS(A_FALSE(CKA_DECRYPT))), CKR_TEMPLATE_INCONSISTENT);
}

TEST(the_other_half_of_a_wrapping_key_does_not_decrypt_by_default)
{
    struct attrs size = ATTRS(A_ULONG(CKA_MODULUS_BITS, 1024));
    struct key_pair pair;
    CK_SESSION_HANDLE session = client_start();
    CK_OBJECT_HANDLE key = aes(session, ATTRS(A_TRUE(CKA_EXTRACTABLE)));
    CHECK_OK(client_generate(session, attrs_with(size, ATTRS(A_TRUE(CKA_WRAP))), NO_ATTRS, &pair));
    CHECK_OK(client_try_wrap(session, MECH(CKM_RSA_PKCS), pair.public_key, key));
    CHECK_OK(client_unwrap(session, RSA_AES, pair.private_key,
                           client_wrap(session, RSA_AES, pair.public_key, key),
                           secret_attrs(CKK_AES, NO_ATTRS))
                 .rv);
    CHECK_EQ(p11->C_DecryptInit(session, MECH(CKM_RSA_PKCS), pair.private_key),
             CKR_KEY_FUNCTION_NOT_PERMITTED);
    CHECK_EQ(client_try_copy(session, pair.private_key, ATTRS(A_TRUE(CKA_DECRYPT))), CKR_ATTRIBUTE_READ_ONLY);
    CHECK_EQ(p11->C_SignRecoverInit(session, MECH(CKM_RSA_X_509), pair.private_key), CKR_MECHANISM_INVALID);
    CHECK_EQ(p11->C_SignInit(session, MECH(CKM_RSA_X_509), pair.private_key), CKR_MECHANISM_INVALID);
    CHECK_OK(p11->C_SignInit(session, MECH(CKM_SHA256_RSA_PKCS), pair.private_key));

    CHECK_OK(client_generate(session, size, NO_ATTRS, &pair));
    CHECK_EQ(client_try_wrap(session, MECH(CKM_RSA_PKCS), pair.public_key, key),
             CKR_KEY_FUNCTION_NOT_PERMITTED);
    CHECK_EQ(client_set(session, pair.public_key, ATTRS(A_TRUE(CKA_WRAP))), CKR_ATTRIBUTE_READ_ONLY);
}
