/* Creating, reading, changing, copying, finding and destroying objects. */
#include "tests/support/reference.h"
#include "tests/support/secrets.h"

#define CKA_UNKNOWN 0x7fff0UL

static struct attrs certificate(void)
{
    return attrs_with(NO_ATTRS,
                      ATTRS(A_ULONG(CKA_CLASS, CKO_CERTIFICATE), A_ULONG(CKA_CERTIFICATE_TYPE, CKC_X_509),
                            A_TEXT(CKA_SUBJECT, "subject"), A_BYTES(CKA_VALUE, bytes_random(900))));
}

TEST(a_bare_data_object_has_the_specifications_defaults)
{
    CK_SESSION_HANDLE session = client_start();
    client_check_attrs(session, client_create(session, ATTRS(A_ULONG(CKA_CLASS, CKO_DATA))),
                       ATTRS(A_FALSE(CKA_TOKEN), A_TRUE(CKA_MODIFIABLE), A_TRUE(CKA_COPYABLE),
                             A_TRUE(CKA_DESTROYABLE), A_TEXT(CKA_LABEL, ""), A_TEXT(CKA_APPLICATION, ""),
                             A_TEXT(CKA_OBJECT_ID, ""), A_TEXT(CKA_VALUE, "")));
}

TEST(token_objects_come_back_byte_for_byte)
{
    static const size_t sizes[] = { 0, 1, 4096, 500000 };
    struct attrs made[2 * TEST_COUNT(sizes)];
    CK_SESSION_HANDLE session = client_start();
    for (size_t i = 0; i < TEST_COUNT(made); i++) {
        made[i] = attrs_of_data(test_format("%zu'; --\"%%s\n\xff", i),
                                ATTRS(A_TRUE(CKA_TOKEN), A_BOOL(CKA_PRIVATE, i % 2 == 1),
                                      A_BYTES(CKA_APPLICATION, bytes_filled(3, 0)),
                                      A_BYTES(CKA_VALUE, bytes_random(sizes[i / 2]))));
        client_create(session, made[i]);
    }
    client_create(session, attrs_of_data("passing", NO_ATTRS));
    session = client_restart();
    CHECK_EQ(client_count(session, NO_ATTRS), TEST_COUNT(made) / 2);
    CHECK_EQ(client_count(client_login(session), NO_ATTRS), TEST_COUNT(made));
    for (size_t i = 0; i < TEST_COUNT(made); i++)
        client_check_attrs(session, client_find(session, made[i]), made[i]);
}

TEST(certificates_are_public_and_keep_their_contents)
{
    struct attrs attrs = attrs_with(certificate(), ATTRS(A_TRUE(CKA_TOKEN)));
    CK_SESSION_HANDLE session = client_start();
    CK_OBJECT_HANDLE object = client_create(session, attrs);
    client_check_attrs(session, object,
                       ATTRS(A_FALSE(CKA_PRIVATE), A_FALSE(CKA_TRUSTED), A_TEXT(CKA_ID, ""),
                             A_TEXT(CKA_ISSUER, ""), A_ULONG(CKA_CERTIFICATE_CATEGORY, 0)));
    struct attrs changes =
        ATTRS(A_TEXT(CKA_ID, "id"), A_TEXT(CKA_ISSUER, "issuer"), A_TEXT(CKA_SERIAL_NUMBER, "\2\1\1"));
    CHECK_OK(client_set(session, object, changes));
    CHECK_EQ(client_set(session, object, ATTRS(A_TEXT(CKA_VALUE, "other"))), CKR_ATTRIBUTE_READ_ONLY);
    CHECK_EQ(client_set(session, object, ATTRS(A_ULONG(CKA_CERTIFICATE_TYPE, CKC_WTLS))),
             CKR_ATTRIBUTE_READ_ONLY);
    session = client_restart();
    client_check_attrs(session, client_find(session, changes), attrs);
}

TEST(only_the_so_makes_a_certificate_trusted)
{
    struct attrs trust = ATTRS(A_TRUE(CKA_TRUSTED));
    CK_SESSION_HANDLE session = client_start();
    CK_OBJECT_HANDLE object = client_create(session, certificate());
    CHECK_EQ(client_try_create(session, attrs_with(certificate(), trust)), CKR_ATTRIBUTE_READ_ONLY);
    CHECK_EQ(client_set(session, object, trust), CKR_ATTRIBUTE_READ_ONLY);
    CHECK_EQ(client_try_copy(session, object, trust), CKR_ATTRIBUTE_READ_ONLY);
    CHECK_OK(p11->C_Logout(session));
    CHECK_OK(p11->C_Login(session, CKU_SO, TEXT_ARGS(SO_PIN)));
    client_check_attrs(session, client_create(session, attrs_with(certificate(), trust)), trust);
}

TEST(bad_templates_create_nothing)
{
    struct attrs data = attrs_of_data("bad", ATTRS(A_TRUE(CKA_TOKEN)));
    const struct {
        struct attrs attrs;
        CK_RV want, or_else;
    } rows[] = {
        { NO_ATTRS, CKR_TEMPLATE_INCOMPLETE, CKR_ARGUMENTS_BAD },
        { attrs_without(data, CKA_CLASS), CKR_TEMPLATE_INCOMPLETE, CKR_TEMPLATE_INCOMPLETE },
        { attrs_without(certificate(), CKA_CERTIFICATE_TYPE), CKR_TEMPLATE_INCOMPLETE,
          CKR_TEMPLATE_INCOMPLETE },
        { attrs_without(certificate(), CKA_VALUE), CKR_TEMPLATE_INCOMPLETE, CKR_TEMPLATE_INCOMPLETE },
        { attrs_with(data, ATTRS(A_TEXT(CKA_UNKNOWN, "x"))), CKR_ATTRIBUTE_TYPE_INVALID,
          CKR_ATTRIBUTE_TYPE_INVALID },
        { attrs_with(data, ATTRS(A_TEXT(CKA_MODULUS, "x"))), CKR_TEMPLATE_INCONSISTENT,
          CKR_ATTRIBUTE_TYPE_INVALID },
        { attrs_with(data, ATTRS(A_ULONG(CKA_CLASS, 0x7777))), CKR_ATTRIBUTE_VALUE_INVALID,
          CKR_ATTRIBUTE_VALUE_INVALID },
        { attrs_with(data, ATTRS(A_FALSE(CKA_CLASS))), CKR_ATTRIBUTE_VALUE_INVALID,
          CKR_ATTRIBUTE_VALUE_INVALID },
        { attrs_with(data, ATTRS(A_ULONG(CKA_TOKEN, 1))), CKR_ATTRIBUTE_VALUE_INVALID,
          CKR_ATTRIBUTE_VALUE_INVALID },
        { attrs_with(data, ATTRS({ CKA_TOKEN, NULL, 0 })), CKR_ATTRIBUTE_VALUE_INVALID,
          CKR_ATTRIBUTE_VALUE_INVALID },
        { attrs_with(data, ATTRS({ CKA_VALUE, NULL, 5 })), CKR_ATTRIBUTE_VALUE_INVALID, CKR_ARGUMENTS_BAD },
        { attrs_with(data, ATTRS(A_TEXT(CKA_UNIQUE_ID, "x"))), CKR_ATTRIBUTE_READ_ONLY,
          CKR_ATTRIBUTE_READ_ONLY },
        { attrs_with(certificate(), ATTRS(A_TEXT(CKA_START_DATE, "2026"))), CKR_ATTRIBUTE_VALUE_INVALID,
          CKR_ATTRIBUTE_VALUE_INVALID },
        { ATTRS(A_ULONG(CKA_CLASS, CKO_DATA), A_TRUE(CKA_TOKEN), A_FALSE(CKA_TOKEN)),
          CKR_TEMPLATE_INCONSISTENT, CKR_TEMPLATE_INCONSISTENT },
        { ATTRS(A_ULONG(CKA_CLASS, CKO_DATA), { CKA_VALUE, "x", ~0UL }), CKR_ATTRIBUTE_VALUE_INVALID,
          CKR_DEVICE_MEMORY },
    };
    CK_SESSION_HANDLE session = client_start();
    for (size_t i = 0; i < TEST_COUNT(rows); i++) {
        test_context("row %zu", i);
        CHECK_ONE_OF(client_try_create(session, rows[i].attrs), rows[i].want, rows[i].or_else);
    }
    CHECK_EQ(client_count(session, NO_ATTRS), 0);
    client_create(session, data);
}

TEST(one_bad_entry_does_not_spoil_a_read)
{
    char label[16] = "", small[4] = "###";
    CK_ATTRIBUTE query[] = { { CKA_MODULUS, small, 3 },
                             { CKA_VALUE, small, 3 },
                             { CKA_LABEL, label, sizeof(label) },
                             { CKA_VALUE, NULL, 99 } };
    CK_SESSION_HANDLE session = client_start_public();
    CK_OBJECT_HANDLE object = client_create(session, attrs_of_data("mixed", NO_ATTRS));
    CHECK_ONE_OF(p11->C_GetAttributeValue(session, object, query, TEST_COUNT(query)),
                 CKR_ATTRIBUTE_TYPE_INVALID, CKR_BUFFER_TOO_SMALL);
    CHECK_EQ(query[0].ulValueLen, CK_UNAVAILABLE_INFORMATION);
    CHECK_EQ(query[1].ulValueLen, CK_UNAVAILABLE_INFORMATION);
    CHECK_BYTES(label, query[2].ulValueLen, "mixed", 5);
    CHECK_EQ(query[3].ulValueLen, 5);
    CHECK_STR(small, "###");
    CHECK_EQ(p11->C_GetAttributeValue(session, object, &(CK_ATTRIBUTE){ CKA_VALUE, small, 3 }, 1),
             CKR_BUFFER_TOO_SMALL);
    CHECK_EQ(client_try_get(session, object, CKA_UNKNOWN), CKR_ATTRIBUTE_TYPE_INVALID);
    CHECK_OK(p11->C_GetObjectSize(session, object, &(CK_ULONG){ 0 }));
}

TEST(a_change_is_whole_or_not_at_all)
{
    CK_ATTRIBUTE fixed[] = { A_ULONG(CKA_CLASS, CKO_CERTIFICATE), A_FALSE(CKA_TOKEN), A_TRUE(CKA_PRIVATE),
                             A_TEXT(CKA_UNIQUE_ID, "x") };
    CK_SESSION_HANDLE session = client_start();
    CK_OBJECT_HANDLE object = client_create(session, attrs_of_data("before", ATTRS(A_TRUE(CKA_TOKEN))));
    for (size_t i = 0; i < TEST_COUNT(fixed); i++) {
        test_context("attribute %#lx", fixed[i].type);
        CHECK_EQ(client_set(session, object, ATTRS(A_TEXT(CKA_LABEL, "after"), fixed[i])),
                 CKR_ATTRIBUTE_READ_ONLY);
        client_check_attrs(session, object, LABELLED("before"));
    }
    CHECK_OK(client_set(session, object, LABELLED("after")));
    session = client_restart();
    client_check_attrs(session, client_find(session, LABELLED("after")), ATTRS(A_TEXT(CKA_VALUE, "before")));
}

TEST(a_copy_is_its_own_object)
{
    CK_SESSION_HANDLE session = client_start();
    CK_OBJECT_HANDLE original = client_create(session, attrs_of_data("original", NO_ATTRS));
    CK_OBJECT_HANDLE twin = client_copy(session, original, NO_ATTRS);
    client_copy(session, twin, ATTRS(A_TRUE(CKA_TOKEN), A_TRUE(CKA_PRIVATE), A_TEXT(CKA_LABEL, "kept")));
    CHECK(
        !bytes_equal(client_get(session, original, CKA_UNIQUE_ID), client_get(session, twin, CKA_UNIQUE_ID)));
    CHECK_OK(client_set(session, original, LABELLED("renamed")));
    CHECK_OK(p11->C_DestroyObject(session, original));
    client_check_attrs(session, twin, attrs_of_data("original", NO_ATTRS));
    CHECK_ONE_OF(client_try_copy(session, twin, ATTRS(A_ULONG(CKA_CLASS, CKO_CERTIFICATE))),
                 CKR_ATTRIBUTE_READ_ONLY, CKR_TEMPLATE_INCONSISTENT);
    session = client_restart();
    CHECK_EQ(client_count(session, NO_ATTRS), 0);
    client_check_attrs(session, client_find(client_login(session), LABELLED("kept")),
                       ATTRS(A_TEXT(CKA_VALUE, "original")));
}

TEST(an_object_can_forbid_change_copy_and_destruction)
{
    CK_SESSION_HANDLE session = client_start_public();
    CK_OBJECT_HANDLE fixed = client_create(session, attrs_of_data("a", ATTRS(A_FALSE(CKA_MODIFIABLE))));
    CK_OBJECT_HANDLE single = client_create(session, attrs_of_data("b", ATTRS(A_FALSE(CKA_COPYABLE))));
    CK_OBJECT_HANDLE lasting = client_create(session, attrs_of_data("c", ATTRS(A_FALSE(CKA_DESTROYABLE))));
    CHECK_EQ(client_set(session, fixed, LABELLED("other")), CKR_ACTION_PROHIBITED);
    CHECK_EQ(client_try_copy(session, single, NO_ATTRS), CKR_ACTION_PROHIBITED);
    CHECK_EQ(client_set(session, single, ATTRS(A_TRUE(CKA_COPYABLE))), CKR_ATTRIBUTE_READ_ONLY);
    CHECK_EQ(p11->C_DestroyObject(session, lasting), CKR_ACTION_PROHIBITED);
    CHECK_EQ(client_count(session, NO_ATTRS), 3);
}

TEST(a_read_only_session_writes_only_session_objects)
{
    CK_OBJECT_HANDLE stored =
        client_create(client_start_public(), attrs_of_data("stored", ATTRS(A_TRUE(CKA_TOKEN))));
    CK_SESSION_HANDLE reader = client_open(READ_ONLY);
    CHECK_EQ(client_set(reader, stored, LABELLED("other")), CKR_SESSION_READ_ONLY);
    CHECK_EQ(client_try_copy(reader, stored, NO_ATTRS), CKR_SESSION_READ_ONLY);
    CHECK_EQ(p11->C_DestroyObject(reader, stored), CKR_SESSION_READ_ONLY);
    CK_OBJECT_HANDLE passing = client_copy(reader, stored, ATTRS(A_FALSE(CKA_TOKEN)));
    CHECK_EQ(client_try_copy(reader, passing, ATTRS(A_TRUE(CKA_PRIVATE))), CKR_USER_NOT_LOGGED_IN);
    CHECK_OK(p11->C_DestroyObject(reader, passing));
}

TEST(without_a_login_only_data_and_session_objects_change)
{
    struct attrs stored = ATTRS(A_TRUE(CKA_TOKEN), A_FALSE(CKA_PRIVATE), A_TEXT(CKA_LABEL, "stored"));
    struct attrs kinds[] = {
        certificate(),
        ref_public_attrs(ref_usual_key(), NO_ATTRS),
        ref_private_attrs(ref_usual_key(), NO_ATTRS),
        secret_attrs(CKK_AES, ATTRS(A_BYTES(CKA_VALUE, bytes_random(16)))),
        ATTRS(A_ULONG(CKA_CLASS, 0xce534353), A_TEXT(CKA_ISSUER, "trust"), A_TEXT(CKA_SERIAL_NUMBER, "1")),
        ATTRS(A_ULONG(CKA_CLASS, 0xce534351), A_TEXT(CKA_SUBJECT, "revocation list")),
    };
    CK_SESSION_HANDLE session = client_start_public();
    for (size_t i = 0; i < TEST_COUNT(kinds); i++) {
        struct attrs attrs = attrs_with(kinds[i], stored);
        test_context("kind %zu", i);
        CHECK_EQ(client_try_create(session, attrs), CKR_USER_NOT_LOGGED_IN);
        CK_OBJECT_HANDLE own = client_create(session, attrs_without(attrs, CKA_TOKEN));
        CHECK_OK(client_set(session, own, LABELLED("own")));
        CHECK_EQ(client_try_copy(session, own, stored), CKR_USER_NOT_LOGGED_IN);
        CHECK_OK(p11->C_DestroyObject(session, own));

        CK_OBJECT_HANDLE object = client_create(client_login(session), attrs);
        CHECK_OK(p11->C_Logout(session));
        CHECK_EQ(client_set(session, object, LABELLED("changed")), CKR_USER_NOT_LOGGED_IN);
        CHECK_EQ(client_try_copy(session, object, NO_ATTRS), CKR_USER_NOT_LOGGED_IN);
        CHECK_EQ(p11->C_DestroyObject(session, object), CKR_USER_NOT_LOGGED_IN);
        CHECK_EQ(client_find(session, stored), object);
        CHECK_OK(p11->C_Login(session, CKU_SO, TEXT_ARGS(SO_PIN)));
        CHECK_OK(p11->C_DestroyObject(session, object));
        CHECK_OK(p11->C_Logout(session));
    }
    CHECK_EQ(client_generate(session, attrs_with(stored, ATTRS(A_ULONG(CKA_MODULUS_BITS, 1024))),
                             ATTRS(A_FALSE(CKA_PRIVATE)), &(struct key_pair){ 0 }),
             CKR_USER_NOT_LOGGED_IN);
    CK_OBJECT_HANDLE data = client_create(session, attrs_of_data("data", stored));
    CHECK_OK(client_set(session, data, LABELLED("changed")));
    CHECK_OK(p11->C_DestroyObject(session, data));
}

TEST(a_search_matches_whole_values_of_every_attribute)
{
    CK_SESSION_HANDLE session = client_start_public();
    for (int i = 0; i < 30; i++)
        client_create(session, attrs_of_data(i % 3 ? "key" : "key2", ATTRS(A_BOOL(CKA_TOKEN, i % 2 == 0))));
    client_create(session, certificate());
    CHECK_EQ(client_count(session, NO_ATTRS), 31);
    CHECK_EQ(client_count(session, LABELLED("key")), 20);
    CHECK_EQ(client_count(session, ATTRS(A_TEXT(CKA_LABEL, "key2"), A_TRUE(CKA_TOKEN))), 5);
    CHECK_EQ(client_count(session, ATTRS(A_TEXT(CKA_LABEL, "key2"), A_TEXT(CKA_VALUE, "key"))), 0);
    CHECK_EQ(client_count(session, LABELLED("KEY")) + client_count(session, LABELLED("k%")), 0);
    CHECK_EQ(client_count(session, ATTRS(A_TEXT(CKA_SUBJECT, "subject"), { CKA_LABEL, NULL, 0 })), 1);
    CHECK_EQ(client_count(session, ATTRS(A_TEXT(CKA_UNKNOWN, "x"))), 0);
    CHECK_EQ(client_count(session, ATTRS(A_ULONG(CKA_CLASS, CKO_VENDOR_DEFINED + 1))), 0);
}

TEST(a_search_has_a_beginning_and_an_end)
{
    CK_OBJECT_HANDLE found = CK_INVALID_HANDLE;
    CK_ULONG count = 9;
    CK_SESSION_HANDLE session = client_start_public();
    CK_OBJECT_HANDLE object = client_create(session, attrs_of_data("one", ATTRS(A_TRUE(CKA_TOKEN))));
    CHECK_EQ(p11->C_FindObjects(session, &found, 1, &count), CKR_OPERATION_NOT_INITIALIZED);
    CHECK_OK(p11->C_FindObjectsInit(session, &A_TEXT(CKA_LABEL, "one"), 1));
    CHECK_EQ(p11->C_FindObjectsInit(session, NULL, 0), CKR_OPERATION_ACTIVE);
    CHECK_OK(p11->C_FindObjects(session, &found, 0, &count));
    CHECK_EQ(count, 0);
    CHECK_OK(p11->C_FindObjects(session, &found, 1, &count));
    CHECK(count == 1 && found == object);
    CHECK_OK(p11->C_FindObjectsFinal(session));
    CHECK_EQ(p11->C_FindObjectsFinal(session), CKR_OPERATION_NOT_INITIALIZED);
}

TEST(a_destroyed_objects_handle_stays_dead)
{
    CK_SESSION_HANDLE session = client_start_public();
    for (CK_BBOOL token = CK_FALSE; token <= CK_TRUE; token++) {
        CK_OBJECT_HANDLE dead =
            client_create(session, attrs_of_data("dead", ATTRS(A_BOOL(CKA_TOKEN, token))));
        CHECK_OK(p11->C_DestroyObject(session, dead));
        client_create(session, attrs_of_data("heir", ATTRS(A_BOOL(CKA_TOKEN, token))));
        CHECK_EQ(client_try_get(session, dead, CKA_LABEL), CKR_OBJECT_HANDLE_INVALID);
        CHECK_EQ(client_set(session, dead, LABELLED("other")), CKR_OBJECT_HANDLE_INVALID);
        CHECK_EQ(client_try_copy(session, dead, NO_ATTRS), CKR_OBJECT_HANDLE_INVALID);
        CHECK_EQ(p11->C_GetObjectSize(session, dead, &(CK_ULONG){ 0 }), CKR_OBJECT_HANDLE_INVALID);
        CHECK_EQ(p11->C_DestroyObject(session, dead), CKR_OBJECT_HANDLE_INVALID);
    }
    CHECK_EQ(client_count(client_restart(), LABELLED("dead")), 0);
}

TEST(nss_trust_is_stored_and_can_change)
{
    const CK_ULONG trust_class = 0xce534353, server_auth = 0xce536358, trusted = 0xce534352,
                   distrusted = 0xce53435a;
    struct attrs name = ATTRS(A_ULONG(CKA_CLASS, trust_class), A_TRUE(CKA_TOKEN),
                              A_TEXT(CKA_ISSUER, "issuer"), A_TEXT(CKA_SERIAL_NUMBER, "\2\1\7"));
    CK_SESSION_HANDLE session = client_start();
    CHECK_EQ(client_try_create(session, attrs_without(name, CKA_ISSUER)), CKR_TEMPLATE_INCOMPLETE);
    CK_OBJECT_HANDLE object = client_create(session, attrs_with(name, ATTRS(A_ULONG(server_auth, trusted))));
    CHECK_OK(client_set(session, object, ATTRS(A_ULONG(server_auth, distrusted))));
    session = client_restart();
    client_check_attrs(session, client_find(session, name), ATTRS(A_ULONG(server_auth, distrusted)));
}

TEST(profiles_are_found_only_by_their_class_and_never_change)
{
    CK_SESSION_HANDLE session = client_start_public();
    CK_ATTRIBUTE class = A_ULONG(CKA_CLASS, CKO_PROFILE);
    struct attrs baseline = ATTRS(class, A_TRUE(CKA_TOKEN), A_ULONG(CKA_PROFILE_ID, CKP_BASELINE_PROVIDER));
    CK_OBJECT_HANDLE profile = client_find(session, baseline);
    client_find(session, ATTRS(class, A_ULONG(CKA_PROFILE_ID, CKP_EXTENDED_PROVIDER)));
    client_find(session, ATTRS(class, A_ULONG(CKA_PROFILE_ID, CKP_AUTHENTICATION_TOKEN)));
    client_find(session, ATTRS(class, A_ULONG(CKA_PROFILE_ID, CKP_PUBLIC_CERTIFICATES_TOKEN)));
    CHECK_EQ(client_count(session, ATTRS(class)), 4);
    CHECK_EQ(client_count(session, NO_ATTRS), 0);
    CHECK_EQ(client_count(session, attrs_without(baseline, CKA_CLASS)), 0);

    client_login(session);
    CHECK_EQ(p11->C_DestroyObject(session, profile), CKR_ACTION_PROHIBITED);
    CHECK_EQ(client_set(session, profile, LABELLED("mine")), CKR_ACTION_PROHIBITED);
    CHECK_EQ(client_try_copy(session, profile, NO_ATTRS), CKR_ACTION_PROHIBITED);
    CHECK_EQ(client_try_create(session, baseline), CKR_ATTRIBUTE_VALUE_INVALID);
    CHECK_EQ(p11->C_SignInit(session, MECH(CKM_RSA_PKCS), profile), CKR_KEY_HANDLE_INVALID);
    CHECK_OK(p11->C_CloseSession(session));
    CHECK_EQ(client_find(session = client_open(READ_WRITE), baseline), profile);

    CHECK_OK(p11->C_CloseSession(session));
    client_make_token(client_slot, "again");
    CHECK_EQ(client_count(client_open(READ_WRITE), ATTRS(class)), 4);
}

TEST(certificates_are_called_public_only_while_each_has_its_public_key)
{
    CK_SESSION_HANDLE session = client_start();
    struct attrs profile =
        ATTRS(A_ULONG(CKA_CLASS, CKO_PROFILE), A_ULONG(CKA_PROFILE_ID, CKP_PUBLIC_CERTIFICATES_TOKEN));
    struct attrs stored = ATTRS(A_TRUE(CKA_TOKEN), A_TEXT(CKA_ID, "www"));
    client_create(session, attrs_with(certificate(), ATTRS(A_TRUE(CKA_TOKEN))));
    CHECK_EQ(client_count(session, profile), 1);

    struct key_pair pair = ref_import(session, ref_usual_key());
    client_copy(session, pair.private_key, stored);
    client_create(session, attrs_with(certificate(), stored));
    client_copy(session, pair.public_key, attrs_with(stored, ATTRS(A_TRUE(CKA_PRIVATE))));
    CHECK_EQ(client_count(session, profile), 0);
    CHECK_EQ(client_count(session, ATTRS(A_ULONG(CKA_CLASS, CKO_PROFILE))), 3);

    client_copy(session, pair.public_key, stored);
    CHECK_EQ(client_count(session, profile), 1);
}
