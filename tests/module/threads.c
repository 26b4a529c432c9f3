/* Many threads in the module at once. */
#include "tests/support/threads.h"
#include "tests/support/reference.h"

#include <unistd.h>

enum { KEYS = 4, MOST_THREADS = 64 };

static const struct ref_key *keys[KEYS];
static CK_OBJECT_HANDLE objects[KEYS];

static CK_SESSION_HANDLE start(void)
{
    static const int prime_bits[KEYS] = { 1024, 1024, 512, 1536 };
    CK_SESSION_HANDLE session = client_start();
    for (unsigned i = 0; i < KEYS; i++) {
        keys[i] = ref_key_new(prime_bits[i], prime_bits[i], "10001", i);
        objects[i] = client_create(
            session, ref_private_attrs(
                         keys[i], ATTRS(A_TRUE(CKA_TOKEN), A_BYTES(CKA_ID, bytes_filled(1, (CK_BYTE)i)))));
    }
    return session;
}

static void use_any_key(void)
{
    size_t which = test_random_below(KEYS);
    CK_MECHANISM *pss = mech_pss(CKM_SHA256_RSA_PKCS_PSS, SHA256_HASH, SHA256_HASH, 32);
    CK_MECHANISM *oaep = mech_oaep(SHA256_HASH, SHA256_HASH, TEXT(""));
    struct bytes data = bytes_random(32);
    CK_SESSION_HANDLE session = client_open(READ_ONLY);
    ref_check_signs(session, objects[which], keys[which]);
    CHECK_OK(p11->C_SignInit(session, pss, objects[which]));
    client_feed(p11->C_SignUpdate, session, data);
    CHECK(ref_verify(keys[which], pss, data, client_final(p11->C_SignFinal, session)));
    CHECK_SAME(client_decrypt(session, oaep, objects[which], ref_encrypt(keys[which], oaep, data)), data);
    CHECK_OK(p11->C_CloseSession(session));
}

TEST(every_thread_gets_its_own_result)
{
    start();
    CHECK_EQ(thread_group_join(thread_group_start(MOST_THREADS, 12, use_any_key)), MOST_THREADS * 12);
}

static void keep_one_object_of_two(void)
{
    CK_SESSION_HANDLE session = client_open(READ_WRITE);
    const char *label = test_format("%jx", (uintmax_t)test_random());
    CK_OBJECT_HANDLE first = client_create(session, attrs_of_data(label, ATTRS(A_TRUE(CKA_PRIVATE))));
    CHECK_EQ(client_find(session, LABELLED(label)), first);
    CK_OBJECT_HANDLE kept = client_copy(session, first, ATTRS(A_TRUE(CKA_TOKEN)));
    CHECK_OK(client_set(session, kept, LABELLED("kept")));
    CHECK_OK(p11->C_CloseSession(session));
}

TEST(threads_store_and_search_at_once)
{
    CK_SESSION_HANDLE session = client_start();
    thread_group_join(thread_group_start(8, 8, keep_one_object_of_two));
    CHECK_EQ(client_count(session, NO_ATTRS), 64);
    CHECK_EQ(client_count(client_login(client_restart()), LABELLED("kept")), 64);
}

/* Whatever happens to the key, the login or the session meanwhile, a signature that comes back is right. */
static void sign_if_possible(void)
{
    CK_SESSION_HANDLE session = CK_INVALID_HANDLE;
    CK_MECHANISM *mechanism = MECH(CKM_SHA256_RSA_PKCS);
    struct bytes data = bytes_random(32), signature = bytes_filled(keys[0]->size, 0);
    CK_RV rv = p11->C_OpenSession(0, READ_ONLY, NULL, NULL, &session);
    if (rv == CKR_OK)
        rv = p11->C_SignInit(session, mechanism, objects[0]);
    if (rv == CKR_OK)
        rv = p11->C_Sign(session, data.data, data.size, signature.data, &signature.size);
    if (rv == CKR_OK) {
        CHECK(ref_verify(keys[0], mechanism, data, signature));
    } else {
        CHECK_ONE_OF(rv, CKR_KEY_HANDLE_INVALID, CKR_USER_NOT_LOGGED_IN, CKR_OPERATION_NOT_INITIALIZED,
                     CKR_SESSION_CLOSED, CKR_SESSION_HANDLE_INVALID);
        usleep(1000);
    }
    CHECK_ONE_OF(p11->C_CloseSession(session), CKR_OK, CKR_SESSION_HANDLE_INVALID, CKR_SESSION_CLOSED);
}

TEST(keys_logins_and_sessions_may_end_under_signers)
{
    enum { LOG_OUT, CLOSE_ALL, DESTROY };
    CK_SESSION_HANDLE session = start();
    for (int ending = LOG_OUT; ending <= DESTROY; ending++) {
        struct thread_group *signers = thread_group_start(16, SIZE_MAX, sign_if_possible);
        thread_group_await(signers, 50);
        if (ending == DESTROY)
            CHECK_OK(p11->C_DestroyObject(session, objects[0]));
        else
            CHECK_OK(ending == LOG_OUT ? p11->C_Logout(session) : p11->C_CloseAllSessions(0));
        thread_group_await(signers, 50);
        thread_group_stop(signers);
        session = client_open(READ_WRITE);
        CHECK_EQ(p11->C_SignInit(session, MECH(CKM_RSA_PKCS), objects[0]), CKR_KEY_HANDLE_INVALID);
        if (ending != DESTROY)
            objects[0] = client_find(client_login(session), ATTRS(A_BYTES(CKA_ID, bytes_filled(1, 0))));
    }
}

/* No OpenSSL of the test's own here or in the child: a lock that it held at the fork would stay locked. */
static void sign_unchecked(void)
{
    CK_SESSION_HANDLE session = client_open(READ_ONLY);
    CK_OBJECT_HANDLE key = client_find(session, ATTRS(A_BYTES(CKA_ID, bytes_filled(1, 0))));
    client_sign(session, MECH(CKM_SHA256_RSA_PKCS), key, TEXT("busy"));
    CHECK_OK(p11->C_CloseSession(session));
}

static void sign_in_child(void *want)
{
    CK_SESSION_HANDLE session = client_start_in_child();
    CK_OBJECT_HANDLE key = client_find(session, ATTRS(A_BYTES(CKA_ID, bytes_filled(1, 0))));
    CHECK_SAME(client_sign(session, MECH(CKM_SHA256_RSA_PKCS), key, TEXT("child")), *(struct bytes *)want);
}

TEST(a_child_forked_among_busy_threads_can_sign)
{
    test_need_fork_among_threads();
    start();
    struct bytes want = ref_sign(keys[0], MECH(CKM_SHA256_RSA_PKCS), TEXT("child"));
    struct thread_group *signers = thread_group_start(2, SIZE_MAX, sign_unchecked);
    for (int i = 0; i < 8; i++) {
        thread_group_await(signers, 5);
        test_wait(test_fork(sign_in_child, &want));
    }
}
