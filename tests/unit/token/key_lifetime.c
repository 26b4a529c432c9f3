/* When prepared keys are made, shared and wiped, also while other threads sign. It looks inside token/. */
#include "common/handles.h"
#include "pkcs11/call.h"
#include "tests/support/harness.h"
#include "token/object/key.h"

#include <time.h>

enum { KEY_BITS = 1024, SIGNERS = 6, ROUNDS = 4 };

static CK_BYTE pin[] = "123456";
static CK_BBOOL yes = CK_TRUE, no = CK_FALSE;
static CK_MECHANISM pkcs1 = { .mechanism = CKM_RSA_PKCS };
static CK_ATTRIBUTE in_session[] = { { CKA_TOKEN, &no, sizeof no } };
static CK_ATTRIBUTE in_token[] = { { CKA_TOKEN, &yes, sizeof yes } };

static CK_SESSION_HANDLE owner;

static CK_SESSION_HANDLE open_session(void)
{
    CK_SESSION_HANDLE session = 0;
    CHECK_EQ(C_OpenSession(0, CKF_SERIAL_SESSION | CKF_RW_SESSION, NULL, NULL, &session), CKR_OK);
    return session;
}

static void log_in(CK_USER_TYPE user)
{
    CHECK_EQ(C_Login(owner, user, pin, sizeof pin), CKR_OK);
}

static void finalize(void *unused)
{
    C_Finalize(unused);
}

/* Makes a token with one key pair, and leaves the user logged in. */
static CK_OBJECT_HANDLE start(CK_BBOOL is_private)
{
    CK_BYTE label[STORE_LABEL_SIZE] = "keys";
    CK_ULONG bits = KEY_BITS;
    CK_ATTRIBUTE public_items[] = { { CKA_MODULUS_BITS, &bits, sizeof bits } };
    CK_ATTRIBUTE private_items[] = { in_token[0], { CKA_PRIVATE, &is_private, sizeof is_private } };
    CK_OBJECT_HANDLE pair[2];
    test_setenv("GPUHSM_STORE", test_scratch_dir());
    test_setenv("GPUHSM_ENGINE", "cpu");
    CHECK_EQ(C_Initialize(NULL), CKR_OK);
    test_defer(finalize, NULL);
    CHECK_EQ(C_InitToken(0, pin, sizeof pin, label), CKR_OK);
    owner = open_session();
    log_in(CKU_SO);
    CHECK_EQ(C_InitPIN(owner, pin, sizeof pin), CKR_OK);
    CHECK_EQ(C_Logout(owner), CKR_OK);
    log_in(CKU_USER);
    CHECK_EQ(C_GenerateKeyPair(owner, &(CK_MECHANISM){ .mechanism = CKM_RSA_PKCS_KEY_PAIR_GEN }, public_items,
                               1, private_items, 2, &pair[0], &pair[1]),
             CKR_OK);
    return pair[1];
}

static size_t prepared_keys(void)
{
    struct call call;
    size_t count = 0;
    CHECK_EQ(call_begin(&call, true), CKR_OK);
    const struct key *key = NULL;
    for (size_t cursor = 0; (key = handles_pin_next(call.application->keys, &cursor)); count++)
        handles_unpin(call.application->keys, key->handle);
    call_end(&call, CKR_OK);
    return count;
}

static CK_RV finish_signing(CK_SESSION_HANDLE session, CK_BYTE signature[KEY_BITS / 8])
{
    CK_BYTE message[] = "message";
    return C_Sign(session, message, sizeof message, signature, &(CK_ULONG){ KEY_BITS / 8 });
}

static void check_logout_wipes(CK_BBOOL is_private, CK_RV afterwards)
{
    CK_BYTE signature[KEY_BITS / 8];
    CK_OBJECT_HANDLE key = start(is_private);
    CHECK_EQ(prepared_keys(), 0);
    CHECK_EQ(C_SignInit(owner, &pkcs1, key), CKR_OK);
    CHECK_EQ(prepared_keys(), 1);
    CHECK_EQ(C_Logout(owner), CKR_OK);
    CHECK_EQ(prepared_keys(), 0);
    CHECK_EQ(finish_signing(owner, signature), CKR_USER_NOT_LOGGED_IN);
    CHECK_EQ(C_SignInit(owner, &pkcs1, key), is_private ? CKR_KEY_HANDLE_INVALID : CKR_USER_NOT_LOGGED_IN);
    log_in(CKU_USER);
    CHECK_EQ(C_SignInit(owner, &pkcs1, key), afterwards);
}

TEST(logout_wipes_a_private_key_under_an_idle_operation)
{
    check_logout_wipes(CK_TRUE, CKR_KEY_HANDLE_INVALID);
}

TEST(logout_wipes_a_stored_key_that_is_not_private_but_keeps_its_handle)
{
    check_logout_wipes(CK_FALSE, CKR_OK);
}

TEST(copies_share_a_key_until_the_last_one_goes)
{
    CK_BYTE signature[KEY_BITS / 8];
    CK_OBJECT_HANDLE key = start(CK_TRUE);
    CK_OBJECT_HANDLE copy = 0;
    CK_SESSION_HANDLE other = open_session();
    CHECK_EQ(C_CopyObject(other, key, in_session, 1, &copy), CKR_OK);
    CHECK_EQ(C_CopyObject(other, copy, NULL, 0, &copy), CKR_OK);
    CHECK_EQ(C_SignInit(other, &pkcs1, key), CKR_OK);
    CHECK_EQ(C_SignInit(owner, &pkcs1, copy), CKR_OK);
    CHECK_EQ(prepared_keys(), 1);
    CHECK_EQ(C_DestroyObject(owner, key), CKR_OK);
    CHECK_EQ(prepared_keys(), 1);
    CHECK_EQ(C_CloseSession(other), CKR_OK);
    CHECK_EQ(prepared_keys(), 0);
    CHECK_EQ(finish_signing(owner, signature), CKR_KEY_HANDLE_INVALID);
}

static bool destroying_searches_sessions(CK_OBJECT_HANDLE key)
{
    struct call call;
    CHECK_EQ(call_begin(&call, true), CKR_OK);
    uint64_t before = call.application->wipes_due;
    CHECK_EQ(C_DestroyObject(owner, key), CKR_OK);
    bool searched = call.application->wipes_due != before;
    call_end(&call, CKR_OK);
    return searched;
}

TEST(only_a_secret_key_with_an_open_operation_costs_a_search_of_the_sessions)
{
    CK_BYTE mac[KEY_BITS / 8];
    CK_ULONG size = 16;
    CK_MECHANISM hmac = { .mechanism = CKM_SHA256_HMAC };
    CK_OBJECT_HANDLE keys[3];
    start(CK_TRUE);
    for (size_t i = 0; i < TEST_COUNT(keys); i++)
        CHECK_EQ(C_GenerateKey(owner, &(CK_MECHANISM){ .mechanism = CKM_GENERIC_SECRET_KEY_GEN },
                               &(CK_ATTRIBUTE){ CKA_VALUE_LEN, &size, sizeof size }, 1, &keys[i]),
                 CKR_OK);
    CHECK_EQ(C_SignInit(owner, &hmac, keys[0]), CKR_OK);
    CHECK_EQ(finish_signing(owner, mac), CKR_OK);
    CHECK(!destroying_searches_sessions(keys[0]));

    CHECK_EQ(C_SignInit(open_session(), &hmac, keys[1]), CKR_OK);
    CHECK(destroying_searches_sessions(keys[1]));

    CHECK_EQ(C_MessageSignInit(owner, &hmac, keys[2]), CKR_OK);
    CHECK_EQ(C_SignMessage(owner, NULL, 0, pin, sizeof pin, mac, &(CK_ULONG){ sizeof mac }), CKR_OK);
    CHECK(destroying_searches_sessions(keys[2]));
}

static CK_BYTE right_signature[KEY_BITS / 8];
static atomic_long signatures;
static atomic_bool stop;

static CK_RV find_key(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE *key)
{
    CK_ATTRIBUTE signs = { CKA_SIGN, &yes, sizeof yes };
    CK_ULONG found = 0;
    CK_RV rv = C_FindObjectsInit(session, &signs, 1);
    if (rv == CKR_OK)
        rv = C_FindObjects(session, key, 1, &found);
    return rv == CKR_OK ? C_FindObjectsFinal(session) : rv;
}

static CK_RV use_key(CK_SESSION_HANDLE session, bool through_copy)
{
    CK_BYTE signature[KEY_BITS / 8];
    CK_OBJECT_HANDLE key = 0;
    CK_RV rv = find_key(session, &key);
    if (rv == CKR_OK && through_copy)
        rv = C_CopyObject(session, key, in_session, 1, &key);
    if (rv == CKR_OK)
        rv =
            C_GetAttributeValue(session, key, &(CK_ATTRIBUTE){ CKA_MODULUS, signature, sizeof signature }, 1);
    if (rv == CKR_OK)
        rv = C_SignInit(session, &pkcs1, key);
    if (rv == CKR_OK && (rv = finish_signing(session, signature)) == CKR_OK) {
        CHECK_MEM(signature, right_signature, sizeof signature);
        signatures++;
    }
    return rv;
}

static void pause_briefly(void)
{
    nanosleep(&(struct timespec){ .tv_nsec = 200000 }, NULL);
}

static void *keep_signing(void *unused)
{
    while (!stop) {
        CK_SESSION_HANDLE session = 0;
        CK_RV rv = C_OpenSession(0, CKF_SERIAL_SESSION, NULL, NULL, &session);
        if (rv == CKR_OK)
            rv = use_key(session, test_random_below(2));
        C_CloseSession(session);
        CHECK_MSG(rv == CKR_OK || rv == CKR_OBJECT_HANDLE_INVALID || rv == CKR_KEY_HANDLE_INVALID ||
                      rv == CKR_USER_NOT_LOGGED_IN || rv == CKR_SESSION_HANDLE_INVALID ||
                      rv == CKR_SESSION_CLOSED || rv == CKR_CRYPTOKI_NOT_INITIALIZED,
                  "a signer got %#lx", rv);
        if (rv != CKR_OK)
            pause_briefly();
    }
    return unused;
}

static void await_signatures(void)
{
    long goal = signatures + 2 * SIGNERS;
    for (time_t deadline = time(NULL) + 60; signatures < goal; pause_briefly())
        CHECK_MSG(time(NULL) < deadline, "the signers have stopped");
}

static pthread_t signers[SIGNERS];
static size_t running;

static void stop_signers(void *unused)
{
    (void)unused;
    for (stop = true; running > 0;)
        pthread_join(signers[--running], NULL);
}

static void race(CK_BBOOL is_private)
{
    CK_OBJECT_HANDLE key = start(is_private);
    CK_OBJECT_HANDLE successor = 0;
    CHECK_EQ(C_SignInit(owner, &pkcs1, key), CKR_OK);
    CHECK_EQ(finish_signing(owner, right_signature), CKR_OK);
    test_defer(stop_signers, NULL);
    for (stop = false; running < SIGNERS; running++)
        CHECK_EQ(pthread_create(&signers[running], NULL, keep_signing, NULL), 0);

    CK_ATTRIBUTE stored_signer[] = { in_token[0], { CKA_SIGN, &yes, sizeof yes } };
    for (CK_ULONG round = 0; round < ROUNDS; round++) {
        await_signatures();
        CHECK_EQ(C_SetAttributeValue(owner, key, &(CK_ATTRIBUTE){ CKA_ID, &round, sizeof round }, 1), CKR_OK);
        CHECK_EQ(C_CopyObject(owner, key, in_token, 1, &successor), CKR_OK);
        CHECK_EQ(C_DestroyObject(owner, key), CKR_OK);
        await_signatures();
        CHECK_EQ(round % 2 ? C_Logout(owner) : C_CloseAllSessions(0), CKR_OK);
        owner = open_session();
        CK_RV rv = C_Login(owner, CKU_USER, pin, sizeof pin);
        CHECK(rv == CKR_OK ||
              (round % 2 == 0 && rv == CKR_USER_ALREADY_LOGGED_IN)); /* a signer's new session */
        CHECK_EQ(C_FindObjectsInit(owner, stored_signer, 2), CKR_OK);
        CHECK_EQ(C_FindObjects(owner, &key, 1, &(CK_ULONG){ 0 }), CKR_OK);
        CHECK_EQ(C_FindObjectsFinal(owner), CKR_OK);
    }
    await_signatures();
    CHECK_EQ(C_Finalize(NULL), CKR_OK);
}

TEST(threads_sign_while_a_private_key_and_its_login_come_and_go)
{
    race(CK_TRUE);
}

TEST(threads_sign_while_a_key_that_is_not_private_is_sealed_and_unsealed)
{
    race(CK_FALSE);
}
