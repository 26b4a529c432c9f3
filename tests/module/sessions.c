/* Sessions, and the login that they share. */
#include "tests/support/reference.h"

TEST(session_info_reports_how_it_was_opened)
{
    CK_SESSION_INFO info;
    CK_SESSION_HANDLE session = client_start_public();
    CHECK_OK(p11->C_GetSessionInfo(session, &info));
    CHECK(info.slotID == 0 && info.state == CKS_RW_PUBLIC_SESSION && info.flags == READ_WRITE);
    CHECK_OK(p11->C_GetSessionInfo(client_open(READ_ONLY), &info));
    CHECK(info.slotID == 0 && info.state == CKS_RO_PUBLIC_SESSION && info.flags == READ_ONLY);
    CHECK_EQ(p11->C_OpenSession(0, CKF_RW_SESSION, NULL, NULL, &(CK_SESSION_HANDLE){ 0 }),
             CKR_SESSION_PARALLEL_NOT_SUPPORTED);
}

TEST(one_login_covers_all_sessions)
{
    CK_SESSION_HANDLE writer = client_start_public();
    CK_SESSION_HANDLE reader = client_login(client_open(READ_ONLY));
    CHECK_EQ(client_state(writer), CKS_RW_USER_FUNCTIONS);
    CHECK_EQ(client_state(client_open(READ_ONLY)), CKS_RO_USER_FUNCTIONS);
    CHECK_EQ(p11->C_Login(writer, CKU_USER, TEXT_ARGS(USER_PIN)), CKR_USER_ALREADY_LOGGED_IN);
    CHECK_OK(p11->C_Logout(writer));
    CHECK_EQ(client_state(reader), CKS_RO_PUBLIC_SESSION);
    CHECK_EQ(p11->C_Logout(reader), CKR_USER_NOT_LOGGED_IN);
}

TEST(the_login_ends_with_the_last_session)
{
    CK_SESSION_HANDLE first = client_start();
    CK_SESSION_HANDLE second = client_open(READ_ONLY);
    CHECK_OK(p11->C_CloseSession(first));
    CHECK_EQ(client_state(second), CKS_RO_USER_FUNCTIONS);
    CHECK_OK(p11->C_CloseSession(second));
    CK_SESSION_HANDLE third = client_login(client_open(READ_ONLY));
    CHECK_OK(p11->C_CloseAllSessions(0));
    CHECK_EQ(p11->C_CloseSession(third), CKR_SESSION_HANDLE_INVALID);
    client_login(client_open(READ_ONLY));
    CHECK_EQ(client_state(client_restart()), CKS_RW_PUBLIC_SESSION);
}

TEST(the_so_excludes_readers_and_the_user)
{
    CK_SESSION_HANDLE session = client_start();
    client_create(session, attrs_of_data("private", ATTRS(A_TRUE(CKA_TOKEN), A_TRUE(CKA_PRIVATE))));
    CHECK_EQ(p11->C_Login(session, CKU_SO, TEXT_ARGS(SO_PIN)), CKR_USER_ANOTHER_ALREADY_LOGGED_IN);
    CHECK_OK(p11->C_Logout(session));
    CK_SESSION_HANDLE reader = client_open(READ_ONLY);
    CHECK_EQ(p11->C_Login(session, CKU_SO, TEXT_ARGS(SO_PIN)), CKR_SESSION_READ_ONLY_EXISTS);
    CHECK_OK(p11->C_CloseSession(reader));

    CHECK_OK(p11->C_Login(session, CKU_SO, TEXT_ARGS(SO_PIN)));
    CHECK_EQ(client_state(client_open(READ_WRITE)), CKS_RW_SO_FUNCTIONS);
    CHECK_EQ(p11->C_OpenSession(0, READ_ONLY, NULL, NULL, &reader), CKR_SESSION_READ_WRITE_SO_EXISTS);
    CHECK_EQ(p11->C_Login(session, CKU_USER, TEXT_ARGS(USER_PIN)), CKR_USER_ANOTHER_ALREADY_LOGGED_IN);
    CHECK_EQ(client_count(session, NO_ATTRS), 0);
    CHECK_EQ(client_try_create(session, attrs_of_data("more", ATTRS(A_TRUE(CKA_PRIVATE)))),
             CKR_USER_NOT_LOGGED_IN);
    client_create(session, attrs_of_data("public", ATTRS(A_TRUE(CKA_TOKEN))));
}

TEST(logins_name_a_known_user)
{
    CK_SESSION_HANDLE session = client_start_public();
    CHECK_EQ(p11->C_Login(session, 42, TEXT_ARGS(USER_PIN)), CKR_USER_TYPE_INVALID);
    CHECK_OK(client_functions_3_0()->C_LoginUser(session, CKU_USER, TEXT_ARGS(USER_PIN), TEXT_ARGS("")));
    CHECK_EQ(client_state(session), CKS_RW_USER_FUNCTIONS);
}

TEST(a_closed_handle_is_not_soon_given_out_again)
{
    CK_SESSION_HANDLE closed = client_start_public();
    CHECK_OK(p11->C_CloseSession(closed));
    for (int i = 0; i < 1000; i++) {
        CK_SESSION_HANDLE session = client_open(READ_ONLY);
        CHECK_EQ(p11->C_CloseSession(closed), CKR_SESSION_HANDLE_INVALID);
        CHECK_OK(p11->C_CloseSession(session));
    }
}

TEST(ten_thousand_sessions_are_open_at_once)
{
    enum { SESSIONS = 10000 };
    CK_SESSION_HANDLE *sessions = test_alloc(SESSIONS * sizeof(*sessions));
    sessions[0] = client_start_public();
    for (size_t i = 1; i < SESSIONS; i++)
        sessions[i] = client_open(READ_ONLY);
    CHECK_EQ(client_token_info(0).ulSessionCount, SESSIONS);
    for (size_t i = 0; i < SESSIONS; i++)
        CHECK_OK(p11->C_CloseSession(sessions[i]));
    CHECK_EQ(client_token_info(0).ulSessionCount, 0);
}

TEST(logout_takes_private_objects_away)
{
    const struct ref_key *key = ref_usual_key();
    CK_SESSION_HANDLE session = client_start();
    CK_OBJECT_HANDLE stored = client_create(session, ref_private_attrs(key, ATTRS(A_TRUE(CKA_TOKEN))));
    client_create(session, attrs_of_data("passing", ATTRS(A_TRUE(CKA_PRIVATE))));
    CHECK_OK(p11->C_SignInit(session, MECH(CKM_SHA256_RSA_PKCS), stored));
    CHECK_OK(p11->C_Logout(session));
    CHECK_ONE_OF(client_try_output(p11->C_Sign, session, TEXT("late")), CKR_USER_NOT_LOGGED_IN,
                 CKR_OPERATION_NOT_INITIALIZED, CKR_KEY_HANDLE_INVALID);
    CHECK_EQ(client_count(session, NO_ATTRS), 0);
    CHECK_EQ(client_try_get(session, stored, CKA_CLASS), CKR_OBJECT_HANDLE_INVALID);

    /* The description of C_Logout: handles stay invalid after a new login, and session objects are gone. */
    client_login(session);
    CHECK_EQ(client_try_get(session, stored, CKA_CLASS), CKR_OBJECT_HANDLE_INVALID);
    CHECK_EQ(client_count(session, NO_ATTRS), 1);
    ref_check_signs(session, client_find(session, ATTRS(A_ULONG(CKA_CLASS, CKO_PRIVATE_KEY))), key);
}

TEST(cancelling_ends_only_the_named_operations)
{
    CK_SESSION_HANDLE session = client_start();
    CK_OBJECT_HANDLE key = ref_import(session, ref_usual_key()).private_key;
    CHECK_OK(p11->C_SignInit(session, MECH(CKM_RSA_PKCS), key));
    CHECK_OK(client_functions_3_0()->C_SessionCancel(session, CKF_DIGEST));
    CHECK_EQ(p11->C_SignInit(session, MECH(CKM_RSA_PKCS), key), CKR_OPERATION_ACTIVE);
    CHECK_OK(client_functions_3_0()->C_SessionCancel(session, CKF_SIGN));
    CHECK_EQ(client_try_output(p11->C_Sign, session, TEXT("late")), CKR_OPERATION_NOT_INITIALIZED);

    /* From 3.0 on, starting with no mechanism cancels too. */
    CHECK_OK(p11->C_SignInit(session, MECH(CKM_RSA_PKCS), key));
    CHECK_OK(client_functions_3_0()->C_SignInit(session, NULL, key));
    CHECK_EQ(client_try_output(p11->C_Sign, session, TEXT("late")), CKR_OPERATION_NOT_INITIALIZED);
}
