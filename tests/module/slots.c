/* Slots, making tokens, and what a token says of itself. */
#include "tests/support/client.h"

#include <unistd.h>

/* Checks that the slots count from 0 and that the last alone is blank. */
static void check_slots(CK_ULONG want)
{
    CK_SLOT_ID slots[8];
    CK_ULONG count = 0;
    CHECK_OK(p11->C_GetSlotList(CK_TRUE, NULL, &count));
    CHECK_EQ(count, want);
    CHECK_OK(p11->C_GetSlotList(CK_TRUE, slots, &count));
    for (CK_ULONG i = 0; i < count; i++) {
        CK_SLOT_INFO info;
        CHECK_EQ(slots[i], i);
        CHECK_OK(p11->C_GetSlotInfo(i, &info));
        CHECK(info.flags & CKF_TOKEN_PRESENT);
        CHECK(!memchr(info.slotDescription, 0, sizeof(info.slotDescription)));
        CHECK_EQ(!(client_token_info(i).flags & CKF_TOKEN_INITIALIZED), i == count - 1);
    }
}

static void check_label(CK_SLOT_ID slot, const char *label)
{
    CK_TOKEN_INFO info = client_token_info(slot);
    CHECK_MEM(info.label, test_format("%-32s", label), sizeof(info.label));
}

TEST(store_is_made_at_the_first_write)
{
    client_need_own_store();
    const char *home = client_prepare_blank();
    const char *store = test_format("%s/data/gpuhsm", home);
    test_setenv("GPUHSM_STORE", NULL);
    test_setenv("XDG_DATA_HOME", test_format("%s/data", home));
    client_initialize();
    check_slots(1);
    CHECK(access(store, F_OK) != 0);
    CHECK_OK(client_init_token(0, SO_PIN, "first"));
    CHECK_EQ(access(store, F_OK), 0);
}

TEST(new_tokens_keep_their_slots_and_labels)
{
    static const char *const labels[] = { "zeta", "'); DROP TABLE tokens; --",
                                          "thirty-two bytes, schl\xc3\xbcssel, ok" };
    client_prepare_blank();
    client_initialize();
    for (CK_SLOT_ID slot = 0; slot < TEST_COUNT(labels); slot++) {
        check_slots(slot + 1);
        CHECK_OK(client_init_token(slot, SO_PIN, labels[slot]));
    }
    client_restart();
    check_slots(TEST_COUNT(labels) + 1);
    for (CK_SLOT_ID slot = 0; slot < TEST_COUNT(labels); slot++)
        check_label(slot, labels[slot]);
    CK_TOKEN_INFO first = client_token_info(0), second = client_token_info(1);
    CHECK(memcmp(first.serialNumber, second.serialNumber, sizeof(first.serialNumber)) != 0);
}

TEST(slot_list_follows_the_size_convention)
{
    client_start_public();
    CK_SLOT_ID slots[2] = { 77, 77 };
    CK_ULONG count = 1;
    CHECK_EQ(p11->C_GetSlotList(CK_FALSE, slots, &count), CKR_BUFFER_TOO_SMALL);
    CHECK_EQ(count, 2);
    CHECK_EQ(slots[1], 77);
}

TEST(unknown_slots_are_refused)
{
    static const CK_SLOT_ID unknown[] = { 2, 1000, (CK_SLOT_ID)INT32_MAX * 2 + 2, ~0UL };
    client_start_public();
    for (size_t i = 0; i < TEST_COUNT(unknown); i++) {
        CK_SLOT_ID slot = unknown[i];
        CK_ULONG number = 0;
        CK_SLOT_INFO slot_info;
        CK_TOKEN_INFO token_info;
        test_context("slot %#lx", slot);
        CHECK_EQ(p11->C_GetSlotInfo(slot, &slot_info), CKR_SLOT_ID_INVALID);
        CHECK_EQ(p11->C_GetTokenInfo(slot, &token_info), CKR_SLOT_ID_INVALID);
        CHECK_EQ(p11->C_GetMechanismList(slot, NULL, &number), CKR_SLOT_ID_INVALID);
        CHECK_EQ(p11->C_GetMechanismInfo(slot, CKM_RSA_PKCS, &(CK_MECHANISM_INFO){ 0 }), CKR_SLOT_ID_INVALID);
        CHECK_EQ(p11->C_OpenSession(slot, READ_ONLY, NULL, NULL, &number), CKR_SLOT_ID_INVALID);
        CHECK_EQ(p11->C_CloseAllSessions(slot), CKR_SLOT_ID_INVALID);
        CHECK_EQ(client_init_token(slot, SO_PIN, "nowhere"), CKR_SLOT_ID_INVALID);
    }
}

TEST(token_info_describes_a_ready_token)
{
    const CK_FLAGS ready = CKF_RNG | CKF_LOGIN_REQUIRED | CKF_USER_PIN_INITIALIZED | CKF_TOKEN_INITIALIZED;
    client_start_public();
    client_open(READ_ONLY);
    CK_TOKEN_INFO info = client_token_info(0);
    CHECK_EQ(info.flags & (ready | CKF_WRITE_PROTECTED | CKF_PROTECTED_AUTHENTICATION_PATH), ready);
    CHECK_EQ(info.ulSessionCount, 2);
    CHECK_EQ(info.ulRwSessionCount, 1);
    CHECK(info.ulMinPinLen >= 1 && info.ulMinPinLen <= 4 && info.ulMaxPinLen >= 64);
    CHECK(!memchr(info.manufacturerID, 0, sizeof(info.manufacturerID)));
    CHECK(!memchr(info.model, 0, sizeof(info.model)));
    CHECK(!memchr(info.serialNumber, 0, sizeof(info.serialNumber)));
}

TEST(reinitialising_needs_the_so_pin_and_erases_the_token)
{
    CK_SESSION_HANDLE session = client_start();
    client_create(session, attrs_of_data("old", ATTRS(A_TRUE(CKA_TOKEN))));
    client_create(session, attrs_of_data("old", ATTRS(A_TRUE(CKA_TOKEN), A_TRUE(CKA_PRIVATE))));
    CHECK_EQ(client_init_token(0, SO_PIN, "again"), CKR_SESSION_EXISTS);
    CHECK_OK(p11->C_CloseSession(session));
    CHECK_EQ(client_init_token(0, USER_PIN, "again"), CKR_PIN_INCORRECT);
    check_label(0, TOKEN_LABEL);
    CHECK_EQ(client_count(client_open(READ_ONLY), NO_ATTRS), 1);
    CHECK_OK(p11->C_CloseAllSessions(0));

    CHECK_OK(client_init_token(0, SO_PIN, "again"));
    check_label(0, "again");
    check_slots(2);
    CHECK(!(client_token_info(0).flags & CKF_USER_PIN_INITIALIZED));
    session = client_open(READ_WRITE);
    CHECK_EQ(p11->C_Login(session, CKU_USER, TEXT_ARGS(USER_PIN)), CKR_USER_PIN_NOT_INITIALIZED);
    CHECK_OK(p11->C_Login(session, CKU_SO, TEXT_ARGS(SO_PIN)));
    CHECK_OK(p11->C_InitPIN(session, TEXT_ARGS(USER_PIN)));
    CHECK_EQ(client_count(client_login(client_restart()), NO_ATTRS), 0);
}

TEST(a_refused_initialisation_leaves_the_token_blank)
{
    client_prepare_blank();
    client_initialize();
    CHECK_ONE_OF(client_init_token(0, "", "short"), CKR_PIN_LEN_RANGE, CKR_PIN_INCORRECT);
    CHECK_EQ(p11->C_InitToken(0, TEXT_ARGS(SO_PIN), NULL), CKR_ARGUMENTS_BAD);
    CHECK_EQ(p11->C_InitToken(0, NULL, 8, bytes_filled(32, ' ').data), CKR_ARGUMENTS_BAD);
    check_slots(1);
}

TEST(tokens_share_nothing)
{
    CK_SESSION_HANDLE first = client_start();
    CK_OBJECT_HANDLE stored = client_create(first, attrs_of_data("mine", ATTRS(A_TRUE(CKA_TOKEN))));
    CK_OBJECT_HANDLE passing = client_create(first, attrs_of_data("mine", NO_ATTRS));
    check_slots(2);
    client_make_token(1, "second");
    client_slot = 1;
    CK_SESSION_HANDLE second = client_open(READ_WRITE);
    CHECK_EQ(client_state(second), CKS_RW_PUBLIC_SESSION);
    CHECK_EQ(client_count(second, NO_ATTRS), 0);
    CHECK_EQ(p11->C_DestroyObject(second, stored), CKR_OBJECT_HANDLE_INVALID);
    CHECK_EQ(p11->C_DestroyObject(second, passing), CKR_OBJECT_HANDLE_INVALID);
    CHECK_OK(p11->C_CloseAllSessions(1));
    CHECK_EQ(client_state(first), CKS_RW_USER_FUNCTIONS);
    CHECK_EQ(client_count(first, NO_ATTRS), 2);
}

static void check_rsa_mechanism(CK_MECHANISM_TYPE type, CK_FLAGS uses)
{
    const CK_FLAGS all =
        CKF_SIGN | CKF_VERIFY | CKF_ENCRYPT | CKF_DECRYPT | CKF_DIGEST | CKF_GENERATE_KEY_PAIR;
    CK_MECHANISM_INFO info;
    test_context("mechanism %#lx", type);
    CHECK_OK(p11->C_GetMechanismInfo(0, type, &info));
    CHECK_EQ(info.flags & all, uses);
    CHECK_EQ(info.ulMinKeySize, 1024);
    CHECK_EQ(info.ulMaxKeySize, 8192);
}

TEST(mechanisms_are_listed_with_their_uses)
{
    const CK_FLAGS signs = CKF_SIGN | CKF_VERIFY, encrypts = CKF_ENCRYPT | CKF_DECRYPT;
    CK_MECHANISM_INFO info;
    client_start_public();
    check_rsa_mechanism(CKM_RSA_PKCS_KEY_PAIR_GEN, CKF_GENERATE_KEY_PAIR);
    check_rsa_mechanism(CKM_RSA_PKCS, signs | encrypts);
    check_rsa_mechanism(CKM_RSA_X_509, signs | encrypts);
    check_rsa_mechanism(CKM_RSA_PKCS_OAEP, encrypts);
    check_rsa_mechanism(CKM_RSA_PKCS_PSS, signs);
    FOR_EACH_HASH (hash) {
        check_rsa_mechanism(hash->pkcs1, signs);
        check_rsa_mechanism(hash->pss, signs);
        CHECK_OK(p11->C_GetMechanismInfo(0, hash->digest, &info));
        CHECK(info.flags & CKF_DIGEST);
    }
    CHECK_EQ(p11->C_GetMechanismInfo(0, CKM_SKIPJACK_ECB64, &info), CKR_MECHANISM_INVALID);

    CK_MECHANISM_TYPE listed[256];
    CK_ULONG count = 1;
    CHECK_EQ(p11->C_GetMechanismList(0, listed, &count), CKR_BUFFER_TOO_SMALL);
    CHECK(count >= 5 + 3 * HASH_COUNT && count <= TEST_COUNT(listed));
    CHECK_OK(p11->C_GetMechanismList(0, listed, &count));
    for (CK_ULONG i = 0; i < count; i++) {
        CHECK_OK(p11->C_GetMechanismInfo(0, listed[i], &info));
        for (CK_ULONG earlier = 0; earlier < i; earlier++)
            CHECK(listed[earlier] != listed[i]);
    }
}
