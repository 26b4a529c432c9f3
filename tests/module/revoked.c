/* An operation that has begun does not finish once its key, or its use, is gone. */
#include "tests/support/requests.h"
#include "tests/support/secrets.h"

#include <sys/mman.h>
#include <unistd.h>

#define STORED A_TRUE(CKA_TOKEN), A_TEXT(CKA_LABEL, "key")
#define HASHING MECH(CKM_SHA256_RSA_PKCS)
#define HMAC MECH(CKM_SHA256_HMAC)

enum { RSA_KEY, CURVE_KEY, AES_KEY, HMAC_KEY, KEYS };
enum revocation { DESTROY, FORBID, DEMAND_PIN, INITIALISE };

static CK_SESSION_HANDLE owner;
static CK_OBJECT_HANDLE keys[KEYS];

static void start(struct attrs attrs)
{
    owner = requests_start();
    keys[RSA_KEY] = client_create(owner, ref_private_attrs(ref_usual_key(), attrs));
    keys[CURVE_KEY] = client_copy(owner, requests_ec_pair(owner).private_key, attrs);
    keys[AES_KEY] = secret_import(owner, CKK_AES, bytes_random(16), attrs);
    keys[HMAC_KEY] = secret_import(owner, CKK_GENERIC_SECRET, bytes_random(32), attrs);
}

static void revoke_key(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE key, enum revocation how)
{
    if (how == DESTROY)
        CHECK_OK(p11->C_DestroyObject(session, key));
    else if (how == FORBID)
        CHECK_OK(client_set(session, key, ATTRS(A_FALSE(CKA_SIGN), A_FALSE(CKA_DECRYPT))));
    else if (client_try_get(session, key, CKA_ALWAYS_AUTHENTICATE) == CKR_OK)
        CHECK_OK(client_set(session, key, ATTRS(A_TRUE(CKA_ALWAYS_AUTHENTICATE))));
}

static void revoke_in_child(void *argument)
{
    static const CK_KEY_TYPE types[] = { CKK_RSA, CKK_EC, CKK_AES, CKK_GENERIC_SECRET };
    enum revocation how = *(enum revocation *)argument;
    CK_SESSION_HANDLE session = client_start_in_child();
    if (how == INITIALISE) {
        CHECK_OK(p11->C_CloseSession(session));
        CHECK_OK(client_init_token(0, SO_PIN, TOKEN_LABEL));
    }
    for (size_t i = 0; how != INITIALISE && i < KEYS; i++)
        revoke_key(session, client_find(session, ATTRS(STORED, A_ULONG(CKA_KEY_TYPE, types[i]))), how);
}

static CK_SESSION_HANDLE begun(CK_C_SignInit init, CK_MECHANISM *mechanism, size_t key, CK_FLAGS flags)
{
    CK_SESSION_HANDLE session = client_open(READ_ONLY | flags);
    CHECK_OK(init(session, mechanism, keys[key]));
    return session;
}

static void check_nothing_finishes(enum revocation how, bool elsewhere, CK_RV want)
{
    struct bytes block = bytes_filled(16, 1), room = bytes_filled(USUAL_SIZE, UNTOUCHED);
    CK_SESSION_HANDLE whole = begun(p11->C_SignInit, HASHING, RSA_KEY, 0),
                      parts = begun(p11->C_SignInit, HASHING, RSA_KEY, 0),
                      decrypting = begun(p11->C_DecryptInit, MECH(CKM_RSA_X_509), RSA_KEY, 0),
                      curve = begun(p11->C_SignInit, MECH(CKM_ECDSA), CURVE_KEY, 0),
                      messages = begun(p11_3_2->C_MessageSignInit, HASHING, RSA_KEY, 0),
                      pending = begun(p11->C_SignInit, HASHING, RSA_KEY, CKF_ASYNC_SESSION),
                      cipher = begun(p11->C_DecryptInit, mech_with(CKM_AES_CBC, block), AES_KEY, 0),
                      mac = begun(p11->C_SignInit, HMAC, HMAC_KEY, 0);
    client_feed(p11->C_SignUpdate, parts, block);
    CHECK_EQ(p11->C_Sign(pending, block.data, block.size, room.data, &room.size), CKR_PENDING);

    if (elsewhere)
        test_wait(test_fork(revoke_in_child, &how));
    for (size_t i = 0; !elsewhere && i < KEYS; i++)
        revoke_key(owner, keys[i], how);
    usleep(20000); /* a client of the daemon may learn of it a little late */

    CHECK_EQ(request_await(pending, "C_Sign", &(CK_ASYNC_DATA){ 0 }), want);
    CHECK_SAME(room, bytes_filled(USUAL_SIZE, UNTOUCHED));
    CHECK_EQ(client_try_output(p11->C_Sign, whole, block), want);
    CHECK_EQ(client_try_output(p11->C_Sign, whole, block), CKR_OPERATION_NOT_INITIALIZED);
    CHECK_EQ(client_try_final(p11->C_SignFinal, parts), want);
    CHECK_EQ(client_try_output(p11->C_Decrypt, decrypting, bytes_filled(USUAL_SIZE, 1)), want);
    CHECK_EQ(client_try_output(p11->C_Sign, curve, block), want);
    CHECK_EQ(p11_3_2->C_SignMessage(messages, NULL, 0, block.data, block.size, room.data, &room.size), want);
    want = how == DEMAND_PIN ? CKR_OK : want; /* secret keys have no such attribute */
    CHECK_EQ(client_try_output(p11->C_DecryptUpdate, cipher, block), want);
    CHECK_EQ(client_try_output(p11->C_Sign, mac, block), want);
}

TEST(after_another_process_destroys_the_key)
{
    start(ATTRS(STORED));
    check_nothing_finishes(DESTROY, true, CKR_KEY_HANDLE_INVALID);
}

TEST(after_another_process_takes_the_use_away)
{
    start(ATTRS(STORED));
    check_nothing_finishes(FORBID, true, CKR_KEY_FUNCTION_NOT_PERMITTED);
}

TEST(after_another_process_demands_the_pin_for_each_use)
{
    start(ATTRS(STORED));
    check_nothing_finishes(DEMAND_PIN, true, CKR_USER_NOT_LOGGED_IN);
}

TEST(after_another_process_initialises_the_token_not_even_with_session_keys)
{
    start(NO_ATTRS);
    check_nothing_finishes(INITIALISE, true, CKR_USER_NOT_LOGGED_IN);
}

TEST(after_another_session_takes_the_use_away)
{
    start(NO_ATTRS);
    check_nothing_finishes(FORBID, false, CKR_KEY_FUNCTION_NOT_PERMITTED);
}

TEST(after_another_session_destroys_a_key_whose_copy_lives_on)
{
    start(NO_ATTRS);
    CK_OBJECT_HANDLE copy = client_copy(owner, keys[RSA_KEY], NO_ATTRS);
    check_nothing_finishes(DESTROY, false, CKR_KEY_HANDLE_INVALID);
    ref_check_signs(owner, copy, ref_usual_key());
}

TEST(a_mac_whose_state_was_wiped_does_not_finish_when_the_use_comes_back)
{
    start(NO_ATTRS);
    struct bytes want = client_sign(owner, HMAC, keys[HMAC_KEY], TEXT("m"));
    CK_SESSION_HANDLE session = begun(p11->C_SignInit, HMAC, HMAC_KEY, 0),
                      again = begun(p11->C_SignInit, HMAC, HMAC_KEY, 0);
    client_feed(p11->C_SignUpdate, session, TEXT("m"));
    client_feed(p11->C_SignUpdate, again, TEXT("m"));
    CHECK_OK(client_set(owner, keys[HMAC_KEY], ATTRS(A_FALSE(CKA_SIGN))));
    CHECK_OK(client_set(owner, keys[HMAC_KEY], ATTRS(A_TRUE(CKA_SIGN))));
    CHECK_EQ(client_try_final(p11->C_SignFinal, session), CKR_KEY_FUNCTION_NOT_PERMITTED);
    CHECK_SAME(client_sign(again, HMAC, keys[HMAC_KEY], TEXT("m")), want);
}

static void change_other_things(void *unused)
{
    (void)unused;
    CK_SESSION_HANDLE session = client_start_in_child();
    CHECK_OK(client_set(session, client_find(session, ATTRS(A_ULONG(CKA_KEY_TYPE, CKK_RSA))),
                        ATTRS(A_TEXT(CKA_LABEL, "renamed"), A_FALSE(CKA_DECRYPT))));
    CHECK_OK(p11->C_DestroyObject(session, client_find(session, ATTRS(A_ULONG(CKA_KEY_TYPE, CKK_AES)))));
}

TEST(other_changes_end_no_operation)
{
    start(ATTRS(STORED));
    struct bytes want = client_sign(owner, HMAC, keys[HMAC_KEY], TEXT("m"));
    CK_SESSION_HANDLE rsa = begun(p11->C_SignInit, HASHING, RSA_KEY, 0),
                      mac = begun(p11->C_SignInit, HMAC, HMAC_KEY, 0);
    client_sign(owner, MECH(CKM_ECDSA), keys[CURVE_KEY], TEXT("m"));
    test_wait(test_fork(change_other_things, NULL));
    CHECK_SAME(client_output(p11->C_Sign, rsa, TEXT("m")), ref_sign(ref_usual_key(), HASHING, TEXT("m")));
    CHECK_SAME(client_output(p11->C_Sign, mac, TEXT("m")), want);
}

static void forbid_once_signing(void *first_output)
{
    CK_SESSION_HANDLE session = client_start_in_child();
    CK_OBJECT_HANDLE key = client_find(session, ATTRS(A_ULONG(CKA_KEY_TYPE, CKK_RSA)));
    while (*(volatile uint64_t *)first_output == 0)
        usleep(1000);
    revoke_key(session, key, FORBID);
}

TEST(a_batch_stops_when_another_process_takes_the_use_away)
{
    enum { COUNT = 50000 };
    client_need_own_store();
    test_setenv("GPUHSM_ENGINE", "cpu");
    start(ATTRS(STORED));
    struct gpuhsm_request *requests = requests_alike(keys[RSA_KEY], COUNT);
    requests[0].output = mmap(NULL, USUAL_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(requests[0].output != MAP_FAILED);
    pid_t child = test_fork(forbid_once_signing, requests[0].output);
    CHECK_EQ(vendor->sign_batch(owner, requests, COUNT, sizeof *requests, 0), GPUHSM_REQUEST_FAILED);
    test_wait(child);
    CHECK_SAME(request_output(&requests[0]), requests_usual_signature());
    CHECK_EQ(requests[COUNT - 1].status, CKR_KEY_FUNCTION_NOT_PERMITTED);
    munmap(requests[0].output, USUAL_SIZE);
}
