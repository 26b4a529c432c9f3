/* Setting and changing PINs, the retry flags and lockout. */
#include "tests/support/reference.h"

#define WRONG_PIN "not-the-pin"
#define NEW_PIN "a new pin"

enum { MOST_TRIES = 30 };

struct role {
    CK_USER_TYPE user;
    const char *pin;
    CK_FLAGS count_low, final_try, locked;
};

static const struct role user = { CKU_USER, USER_PIN, CKF_USER_PIN_COUNT_LOW, CKF_USER_PIN_FINAL_TRY,
                                  CKF_USER_PIN_LOCKED };
static const struct role so = { CKU_SO, SO_PIN, CKF_SO_PIN_COUNT_LOW, CKF_SO_PIN_FINAL_TRY,
                                CKF_SO_PIN_LOCKED };

static CK_FLAGS warnings(const struct role *role)
{
    return client_token_info(0).flags & (role->count_low | role->final_try | role->locked);
}

static CK_RV login(CK_SESSION_HANDLE session, const struct role *role, const char *pin)
{
    return p11->C_Login(session, role->user, TEXT_ARGS(pin));
}

static void use_up_all_tries_but_one(CK_SESSION_HANDLE session, const struct role *role)
{
    for (int tries = 0; !(warnings(role) & role->final_try); tries++) {
        CHECK(tries < MOST_TRIES);
        CHECK_EQ(login(session, role, WRONG_PIN), CKR_PIN_INCORRECT);
        CHECK_EQ(warnings(role) & ~role->final_try, role->count_low);
    }
}

/* Returns a session after a restart. */
static CK_SESSION_HANDLE lock_out(CK_SESSION_HANDLE session, const struct role *role)
{
    use_up_all_tries_but_one(session, role);
    CHECK_ONE_OF(login(session, role, WRONG_PIN), CKR_PIN_INCORRECT, CKR_PIN_LOCKED);
    session = client_restart();
    CHECK_EQ(warnings(role) & ~role->count_low, role->locked);
    CHECK_EQ(login(session, role, role->pin), CKR_PIN_LOCKED);
    CHECK_EQ(client_state(session), CKS_RW_PUBLIC_SESSION);
    return session;
}

static void store_key(CK_SESSION_HANDLE session)
{
    client_create(session,
                  ref_private_attrs(ref_usual_key(), ATTRS(A_TRUE(CKA_TOKEN), A_TEXT(CKA_LABEL, "key"))));
}

static void check_stored_key(CK_SESSION_HANDLE session)
{
    ref_check_signs(session, client_find(session, LABELLED("key")), ref_usual_key());
}

TEST(only_the_exact_pin_of_the_role_logs_in)
{
    static const char *const near_misses[] = { "user-pin-123", "user-pin-12345", "user-pin-1234 ", SO_PIN };
    CK_SESSION_HANDLE session = client_start_public();
    for (size_t i = 0; i < TEST_COUNT(near_misses); i++) {
        CHECK_EQ(login(session, &user, near_misses[i]), CKR_PIN_INCORRECT);
        CHECK_EQ(client_state(session), CKS_RW_PUBLIC_SESSION);
    }
    CHECK_EQ(login(session, &so, USER_PIN), CKR_PIN_INCORRECT);
    client_login(session);
}

TEST(a_wrong_pin_is_remembered_until_the_right_one)
{
    const struct role *roles[] = { &user, &so };
    CK_SESSION_HANDLE session = client_start_public();
    for (size_t i = 0; i < TEST_COUNT(roles); i++) {
        const struct role *role = roles[i], *other = roles[1 - i];
        CHECK_EQ(login(session, role, WRONG_PIN), CKR_PIN_INCORRECT);
        session = client_restart();
        CHECK_EQ(warnings(role), role->count_low);
        CHECK_EQ(warnings(other), 0);
        CHECK_OK(login(session, role, role->pin));
        session = client_restart();
        CHECK_EQ(warnings(role), 0);
    }
}

TEST(the_final_try_counts)
{
    CK_SESSION_HANDLE session = client_start_public();
    use_up_all_tries_but_one(session, &user);
    client_login(session);
    CHECK_EQ(warnings(&user), 0);
}

TEST(the_so_unlocks_the_user_and_no_key_is_lost)
{
    store_key(client_start());
    CK_SESSION_HANDLE session = lock_out(client_restart(), &user);
    CHECK_EQ(p11->C_SetPIN(session, TEXT_ARGS(USER_PIN), TEXT_ARGS(NEW_PIN)), CKR_PIN_LOCKED);
    CHECK_OK(login(session, &so, SO_PIN));
    CHECK_OK(p11->C_InitPIN(session, TEXT_ARGS(NEW_PIN)));
    CHECK_EQ(warnings(&user), 0);
    session = client_restart();
    CHECK_EQ(login(session, &user, USER_PIN), CKR_PIN_INCORRECT);
    CHECK_OK(login(session, &user, NEW_PIN));
    check_stored_key(session);
}

TEST(a_locked_so_leaves_the_user_alone)
{
    CK_SESSION_HANDLE session = lock_out(client_start_public(), &so);
    CHECK_OK(p11->C_CloseSession(client_login(session)));
    CHECK_EQ(client_init_token(0, SO_PIN, "again"), CKR_PIN_LOCKED);
}

TEST(every_call_that_takes_a_pin_counts_a_wrong_one)
{
    CK_SESSION_HANDLE session = client_start_public();
    CHECK_EQ(p11->C_SetPIN(session, TEXT_ARGS(WRONG_PIN), TEXT_ARGS(NEW_PIN)), CKR_PIN_INCORRECT);
    CHECK_EQ(warnings(&user), user.count_low);
    CHECK_OK(p11->C_CloseSession(session));
    CHECK_EQ(client_init_token(0, WRONG_PIN, "again"), CKR_PIN_INCORRECT);
    CHECK_EQ(warnings(&so), so.count_low);
}

TEST(the_user_changes_the_pin_logged_in_or_not)
{
    CK_SESSION_HANDLE session = client_start();
    store_key(session);
    CHECK_OK(p11->C_SetPIN(session, TEXT_ARGS(USER_PIN), TEXT_ARGS("in between")));
    check_stored_key(session);
    session = client_restart();
    CHECK_OK(p11->C_SetPIN(session, TEXT_ARGS("in between"), TEXT_ARGS(NEW_PIN)));
    CHECK_EQ(client_state(session), CKS_RW_PUBLIC_SESSION);
    CHECK_EQ(login(session, &user, USER_PIN), CKR_PIN_INCORRECT);
    CHECK_OK(login(session, &user, NEW_PIN));
    check_stored_key(session);
}

TEST(the_so_changes_only_the_so_pin)
{
    CK_SESSION_HANDLE session = client_start_public();
    CHECK_OK(login(session, &so, SO_PIN));
    CHECK_OK(p11->C_SetPIN(session, TEXT_ARGS(SO_PIN), TEXT_ARGS(NEW_PIN)));
    session = client_restart();
    CHECK_EQ(login(session, &so, SO_PIN), CKR_PIN_INCORRECT);
    CHECK_OK(login(session, &so, NEW_PIN));
    CHECK_OK(p11->C_Logout(session));
    client_login(session);
}

TEST(pins_are_any_bytes_within_the_stated_lengths)
{
    CK_SESSION_HANDLE session = client_start_public();
    CK_TOKEN_INFO info = client_token_info(0);
    struct bytes pin = bytes_random(info.ulMaxPinLen + 1);
    pin.data[1] = 0;
    CHECK_EQ(p11->C_SetPIN(session, TEXT_ARGS(USER_PIN), pin.data, info.ulMinPinLen - 1), CKR_PIN_LEN_RANGE);
    CHECK_EQ(p11->C_SetPIN(session, TEXT_ARGS(USER_PIN), pin.data, info.ulMaxPinLen + 1), CKR_PIN_LEN_RANGE);
    CHECK_OK(p11->C_SetPIN(session, TEXT_ARGS(USER_PIN), pin.data, info.ulMinPinLen));
    CHECK_OK(p11->C_SetPIN(session, pin.data, info.ulMinPinLen, pin.data, info.ulMaxPinLen));
    struct bytes wrong = bytes_damaged(pin, info.ulMaxPinLen - 1);
    CHECK_EQ(p11->C_Login(session, CKU_USER, wrong.data, info.ulMaxPinLen), CKR_PIN_INCORRECT);
    CHECK_EQ(p11->C_Login(session, CKU_USER, pin.data, info.ulMaxPinLen + 1), CKR_PIN_INCORRECT);
    CHECK_OK(p11->C_Login(session, CKU_USER, pin.data, info.ulMaxPinLen));
}

TEST(pin_changes_need_the_right_session)
{
    CK_SESSION_HANDLE session = client_start_public();
    CHECK_EQ(p11->C_SetPIN(client_open(READ_ONLY), TEXT_ARGS(USER_PIN), TEXT_ARGS(NEW_PIN)),
             CKR_SESSION_READ_ONLY);
    CHECK_EQ(p11->C_InitPIN(session, TEXT_ARGS(NEW_PIN)), CKR_USER_NOT_LOGGED_IN);
    CHECK_EQ(p11->C_InitPIN(client_login(session), TEXT_ARGS(NEW_PIN)), CKR_USER_NOT_LOGGED_IN);
    session = client_restart();
    CHECK_OK(login(session, &so, SO_PIN));
    CHECK_EQ(p11->C_InitPIN(session, TEXT_ARGS("")), CKR_PIN_LEN_RANGE);
    client_login(client_restart());
}

static void change_pin_and_make_a_key(void *unused)
{
    CK_SESSION_HANDLE session = client_start_in_child();
    (void)unused;
    CHECK_OK(p11->C_SetPIN(session, TEXT_ARGS(USER_PIN), TEXT_ARGS(NEW_PIN)));
    CHECK_OK(client_set(session, client_find(session, LABELLED("key")), ATTRS(A_TEXT(CKA_ID, "renamed"))));
    client_create(session,
                  ref_private_attrs(ref_usual_key(), ATTRS(A_TRUE(CKA_TOKEN), A_TEXT(CKA_LABEL, "later"))));
    client_create(session, ref_private_attrs(ref_usual_key(), ATTRS(A_TRUE(CKA_TOKEN), A_FALSE(CKA_PRIVATE),
                                                                    A_TEXT(CKA_LABEL, "visible"))));
}

TEST(a_server_signs_on_through_a_change_and_logs_in_again_for_later_keys)
{
    CK_SESSION_HANDLE session = client_start();
    store_key(session);
    CK_OBJECT_HANDLE key = client_find(session, LABELLED("key"));
    test_wait(test_fork(change_pin_and_make_a_key, NULL));

    ref_check_signs(session, key, ref_usual_key());
    CHECK_EQ(client_count(session, ATTRS(A_TRUE(CKA_TOKEN))), 2);
    CK_ATTRIBUTE later = { CKA_LABEL, "later", strlen("later") };
    CHECK_EQ(p11->C_FindObjectsInit(session, &later, 1), CKR_USER_NOT_LOGGED_IN);
    CK_OBJECT_HANDLE visible = client_find(session, LABELLED("visible"));
    CHECK_EQ(p11->C_SignInit(session, &(CK_MECHANISM){ CKM_RSA_PKCS, NULL, 0 }, visible),
             CKR_USER_NOT_LOGGED_IN);
    CHECK_EQ(p11->C_DestroyObject(session, key), CKR_USER_NOT_LOGGED_IN);
    CHECK_EQ(login(session, &user, USER_PIN), CKR_USER_ALREADY_LOGGED_IN);
    CHECK_EQ(warnings(&user), 0);

    CHECK_OK(login(session, &user, NEW_PIN));
    CHECK_EQ(login(session, &user, NEW_PIN), CKR_USER_ALREADY_LOGGED_IN);
    ref_check_signs(session, visible, ref_usual_key());
    ref_check_signs(session, client_find(session, LABELLED("later")), ref_usual_key());
    CHECK_OK(p11->C_DestroyObject(session, key));
}

static void reset_pin(void *unused)
{
    CK_SESSION_HANDLE session = client_start_in_child();
    (void)unused;
    CHECK_OK(p11->C_Logout(session));
    CHECK_OK(login(session, &so, SO_PIN));
    CHECK_OK(p11->C_InitPIN(session, TEXT_ARGS(NEW_PIN)));
}

TEST(a_reset_ends_the_user_s_logins_elsewhere)
{
    CK_SESSION_HANDLE session = client_start();
    store_key(session);
    CK_OBJECT_HANDLE key = client_find(session, LABELLED("key"));
    ref_check_signs(session, key, ref_usual_key());
    test_wait(test_fork(reset_pin, NULL));
    CHECK_EQ(p11->C_SignInit(session, &(CK_MECHANISM){ CKM_RSA_PKCS, NULL, 0 }, key), CKR_KEY_HANDLE_INVALID);
    CHECK_EQ(client_state(session), CKS_RW_PUBLIC_SESSION);
    CHECK_EQ(login(session, &user, USER_PIN), CKR_PIN_INCORRECT);
    CHECK_EQ(warnings(&user), 0);
    CHECK_OK(login(session, &user, NEW_PIN));
    check_stored_key(session);
}
