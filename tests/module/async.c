/* Asynchronous sessions. */
#include "tests/support/requests.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#define ASYNC (READ_ONLY | CKF_ASYNC_SESSION)
#define NAME(text) ((CK_UTF8CHAR *)(text))

static CK_SESSION_HANDLE owner;
static CK_OBJECT_HANDLE key;

static CK_SESSION_HANDLE start(void)
{
    owner = requests_start();
    key = ref_import(owner, ref_usual_key()).private_key;
    return client_open(ASYNC);
}

static struct gpuhsm_request *begin_signing(CK_SESSION_HANDLE session)
{
    struct gpuhsm_request *request = requests_alike(key, 1);
    CHECK_EQ(request_call(session, TO_SIGN, request), CKR_PENDING);
    return request;
}

static struct bytes await_output(CK_SESSION_HANDLE session, const char *function)
{
    CK_ASYNC_DATA result;
    CHECK_OK(request_await(session, function, &result));
    CHECK_EQ(result.ulVersion, 0);
    return (struct bytes){ result.pValue, result.ulValueLen };
}

static CK_RV await_code(CK_SESSION_HANDLE session, const char *function)
{
    return request_await(session, function, &(CK_ASYNC_DATA){ 0 });
}

static void check_untouched(const struct gpuhsm_request *request)
{
    CHECK_SAME(request_output(request), bytes_filled(USUAL_SIZE, UNTOUCHED));
}

TEST(only_a_session_that_asks_is_asynchronous)
{
    CK_SESSION_HANDLE session = start();
    CK_SESSION_INFO info;
    CHECK(client_token_info(0).flags & CKF_ASYNC_SESSION_SUPPORTED);
    CHECK_OK(p11->C_GetSessionInfo(session, &info));
    CHECK_EQ(info.flags, ASYNC);
    ref_check_signs(owner, key, ref_usual_key());
    CHECK_EQ(await_code(owner, "C_Sign"), CKR_OPERATION_NOT_INITIALIZED);
}

static void check_against_blocking_calls(enum purpose purpose, const char *function)
{
    enum { COUNT = 500 };
    start();
    CK_SESSION_HANDLE sessions[COUNT];
    struct gpuhsm_request *requests = requests_mixed(owner, purpose, COUNT);
    struct gpuhsm_request *copies = test_alloc(COUNT * sizeof *copies);
    size_t deferred = 0;
    for (size_t i = 0; i < COUNT; i++) {
        copies[i] = request_copy(&requests[i]);
        requests[i].status = request_call(sessions[i] = client_open(ASYNC), purpose, &requests[i]);
    }
    for (size_t i = COUNT; i-- > 0;) {
        test_context("request %zu", i);
        if (requests[i].status == CKR_PENDING) {
            CK_ASYNC_DATA result;
            requests[i].status = request_await(sessions[i], function, &result);
            CHECK(result.pValue == requests[i].output && requests[i].status != CKR_BUFFER_TOO_SMALL);
            if (requests[i].status == CKR_OK)
                requests[i].output_size = result.ulValueLen;
            deferred++;
        }
        request_check(owner, purpose, &requests[i], &copies[i]);
    }
    CHECK(deferred > COUNT / 3);
}

TEST(signing_agrees_with_blocking_calls)
{
    check_against_blocking_calls(TO_SIGN, "C_Sign");
}

TEST(decrypting_agrees_with_blocking_calls)
{
    check_against_blocking_calls(TO_DECRYPT, "C_Decrypt");
}

TEST(a_pending_call_holds_its_operation_and_answers_to_its_name)
{
    CK_SESSION_HANDLE session = start();
    struct gpuhsm_request *request = begin_signing(session);
    CK_ULONG id = 0;
    CHECK_EQ(p11->C_SignInit(session, MECH(CKM_RSA_PKCS), key), CKR_OPERATION_ACTIVE);
    CHECK_EQ(client_try_output(p11->C_Sign, session, TEXT("x")), CKR_OPERATION_ACTIVE);
    CHECK_EQ(p11->C_SignUpdate(session, TEXT_ARGS("x")), CKR_OPERATION_ACTIVE);
    CHECK_EQ(await_code(session, "C_SignFinal"), CKR_OPERATION_NOT_INITIALIZED);
    CHECK_EQ(await_code(session, NULL), CKR_ARGUMENTS_BAD);
    CHECK_EQ(request_await(session, "C_Sign", NULL), CKR_ARGUMENTS_BAD);
    CHECK_EQ(p11_3_2->C_AsyncGetID(session, NAME("C_Sign"), &id), CKR_STATE_UNSAVEABLE);
    CHECK_EQ(p11_3_2->C_AsyncGetID(session, NAME("C_Decrypt"), &id), CKR_OPERATION_NOT_INITIALIZED);
    CHECK_EQ(p11_3_2->C_AsyncJoin(session, NAME("C_Sign"), id, NULL, 0), CKR_SAVED_STATE_INVALID);
    CHECK_OK(p11_3_2->C_SessionCancel(session, CKF_DECRYPT | CKF_MESSAGE_SIGN));
    ref_check_signs(owner, key, ref_usual_key()); /* a GPU has finished the pending job too by now */
    check_untouched(request);
    CHECK_SAME(await_output(session, "C_Sign"), requests_usual_signature());
    CHECK_EQ(await_code(session, "C_Sign"), CKR_OPERATION_NOT_INITIALIZED);
    CHECK_EQ(client_try_output(p11->C_Sign, session, TEXT("x")), CKR_OPERATION_NOT_INITIALIZED);
}

TEST(each_function_can_be_pending_at_once_and_keeps_no_input)
{
    CK_SESSION_HANDLE session = start();
    CK_MECHANISM *mechanism = MECH(CKM_RSA_PKCS);
    struct bytes damaged = bytes_damaged(ref_encrypt(ref_usual_key(), mechanism, TEXT("secret")), 9);
    struct bytes substitute = client_decrypt(owner, mechanism, key, damaged);
    CK_BYTE outputs[3][USUAL_SIZE];
    CK_ULONG size = USUAL_SIZE;
    CHECK_OK(p11_3_2->C_MessageSignInit(session, mechanism, key));
    for (size_t round = 0; round < 2; round++) {
        struct bytes input = bytes_copy(damaged.data, damaged.size);
        size = USUAL_SIZE;
        CHECK_OK(p11->C_SignInit(session, mechanism, key));
        CHECK_OK(p11->C_SignUpdate(session, TEXT_ARGS("one")));
        CHECK_EQ(p11->C_SignFinal(session, outputs[0], &size), CKR_PENDING);
        CHECK_OK(p11->C_DecryptInit(session, mechanism, key));
        CHECK_EQ(p11->C_Decrypt(session, input.data, input.size, outputs[1], &size), CKR_PENDING);
        CHECK_EQ(p11_3_2->C_SignMessage(session, NULL, 0, TEXT_ARGS("two"), outputs[2], &size), CKR_PENDING);
        CHECK_EQ(p11_3_2->C_SignMessageBegin(session, NULL, 0), CKR_OPERATION_ACTIVE);
        CHECK_EQ(p11_3_2->C_MessageSignFinal(session), CKR_OPERATION_ACTIVE);
        memset(input.data, 0, input.size);
        size = 0;
        CHECK_SAME(await_output(session, "C_SignMessage"), ref_sign(ref_usual_key(), mechanism, TEXT("two")));
        CHECK_SAME(await_output(session, "C_Decrypt"), substitute);
        CHECK_SAME(await_output(session, "C_SignFinal"), ref_sign(ref_usual_key(), mechanism, TEXT("one")));
        CHECK_EQ(size, 0);
    }
}

TEST(a_session_goes_from_a_small_key_to_a_larger_one)
{
    CK_SESSION_HANDLE session = start();
    struct gpuhsm_request *request =
        requests_alike(ref_import(owner, ref_key_new(512, 512, "10001", 0)).private_key, 1);
    CHECK_EQ(request_call(session, TO_SIGN, request), CKR_PENDING);
    CHECK_EQ(await_output(session, "C_Sign").size, 128);
    begin_signing(session);
    CHECK_SAME(await_output(session, "C_Sign"), requests_usual_signature());
}

TEST(a_call_goes_on_while_nobody_polls)
{
    struct gpuhsm_status status = { .size = sizeof status };
    CK_SESSION_HANDLE session = start();
    CHECK_OK(vendor->get_status(0, &status));
    const uint64_t before = status.cpu_operations + status.gpu_operations;
    struct gpuhsm_request *request = begin_signing(session);
    while (status.cpu_operations + status.gpu_operations == before) {
        usleep(1000);
        CHECK_OK(vendor->get_status(0, &status));
    }
    check_untouched(request);
    CHECK_SAME(await_output(session, "C_Sign"), requests_usual_signature());
}

TEST(cancelling_closing_and_finalizing_write_nothing)
{
    CK_SESSION_HANDLE session = start();
    struct gpuhsm_request *dropped[4];
    dropped[0] = begin_signing(session);
    CHECK_OK(p11_3_2->C_SessionCancel(session, CKF_SIGN));
    CHECK_EQ(await_code(session, "C_Sign"), CKR_OPERATION_NOT_INITIALIZED);
    dropped[1] = begin_signing(session);
    CHECK_OK(p11->C_SignInit(session, NULL, CK_INVALID_HANDLE));
    begin_signing(session);
    CHECK_SAME(await_output(session, "C_Sign"), requests_usual_signature());
    dropped[2] = begin_signing(session);
    CHECK_OK(p11->C_CloseSession(session));
    CHECK_EQ(await_code(session, "C_Sign"), CKR_SESSION_HANDLE_INVALID);
    dropped[3] = begin_signing(client_open(ASYNC));
    CHECK_OK(p11->C_Finalize(NULL));
    for (size_t i = 0; i < TEST_COUNT(dropped); i++)
        check_untouched(dropped[i]);
}

TEST(a_pending_call_fails_with_its_own_key_or_its_login)
{
    CK_SESSION_HANDLE session = start(), spared = client_open(ASYNC), last = client_open(ASYNC);
    CK_OBJECT_HANDLE doomed = key;
    struct gpuhsm_request *request = begin_signing(session);
    CK_ASYNC_DATA result;
    key = ref_import(owner, ref_usual_key()).private_key;
    begin_signing(spared);
    begin_signing(last);
    CHECK_OK(p11->C_DestroyObject(owner, doomed));
    CHECK_EQ(request_await(session, "C_Sign", &result), CKR_KEY_HANDLE_INVALID);
    CHECK(result.pValue == request->output);
    check_untouched(request);
    CHECK_SAME(await_output(spared, "C_Sign"), requests_usual_signature());
    CHECK_OK(p11->C_Logout(owner));
    client_login(owner);
    CHECK_EQ(await_code(last, "C_Sign"), CKR_USER_NOT_LOGGED_IN);
}

/* ---- Threads that poll many sessions each, while the main one takes their keys and sessions away */

enum { THREADS = 3, SESSIONS_EACH = 40, ALL_SESSIONS = THREADS * SESSIONS_EACH, TIMEOUT_MS = 60000 };

static pthread_t pollers[THREADS];
static size_t running;
static _Atomic CK_SESSION_HANDLE shared_sessions[ALL_SESSIONS];
static _Atomic CK_OBJECT_HANDLE shared_key;
static atomic_size_t signatures;
static atomic_bool stop;
static struct bytes right_signature;

/* Each signature gets a buffer of its own, so that a sanitizer sees a late write. */
static void move_on(CK_SESSION_HANDLE session, struct gpuhsm_request *request)
{
    CK_ASYNC_DATA result;
    CK_RV rv = CKR_OK;
    if (request->output) {
        rv = p11_3_2->C_AsyncComplete(session, NAME("C_Sign"), &result);
    } else {
        request->output = malloc(USUAL_SIZE);
        request->key = shared_key;
        rv = request_call(session, TO_SIGN, request);
    }
    if (rv == CKR_PENDING)
        return;
    bool right = rv == CKR_OK && bytes_equal(request_output(request), right_signature);
    free(request->output);
    request->output = NULL;
    signatures += right;
    if (!right)
        CHECK_ONE_OF(rv, CKR_KEY_HANDLE_INVALID, CKR_USER_NOT_LOGGED_IN, CKR_SESSION_HANDLE_INVALID,
                     CKR_OPERATION_NOT_INITIALIZED, CKR_CRYPTOKI_NOT_INITIALIZED);
}

static void *keep_polling(void *argument)
{
    _Atomic CK_SESSION_HANDLE *sessions = argument;
    struct gpuhsm_request *requests = requests_alike(CK_INVALID_HANDLE, SESSIONS_EACH);
    for (size_t i = 0; i < SESSIONS_EACH; i++)
        requests[i].output = NULL;
    for (size_t i = 0; !stop; i = (i + 1) % SESSIONS_EACH)
        move_on(sessions[i], &requests[i]);
    for (size_t i = 0; i < SESSIONS_EACH; i++)
        free(requests[i].output);
    return NULL;
}

static void stop_pollers(void)
{
    for (stop = true; running > 0;)
        pthread_join(pollers[--running], NULL);
}

static void await_signatures(void)
{
    size_t goal = signatures + 20;
    for (int waited = 0; signatures < goal; waited++) {
        CHECK(waited < TIMEOUT_MS);
        usleep(1000);
    }
}

TEST(threads_poll_while_keys_logins_and_sessions_come_and_go)
{
    start();
    right_signature = requests_usual_signature();
    shared_key = key;
    for (size_t i = 0; i < ALL_SESSIONS; i++)
        shared_sessions[i] = client_open(ASYNC);
    test_before_cleanup(stop_pollers);
    for (; running < THREADS; running++)
        CHECK_EQ(
            pthread_create(&pollers[running], NULL, keep_polling, &shared_sessions[running * SESSIONS_EACH]),
            0);
    for (size_t round = 1; round <= 30; round++) {
        await_signatures();
        CHECK_OK(p11_3_2->C_SessionCancel(shared_sessions[test_random_below(ALL_SESSIONS)], CKF_SIGN));
        CHECK_OK(p11->C_CloseSession(
            atomic_exchange(&shared_sessions[test_random_below(ALL_SESSIONS)], client_open(ASYNC))));
        CHECK_OK(round % 15 ? p11->C_DestroyObject(owner, shared_key) : p11->C_Logout(owner));
        shared_key = ref_import(round % 15 ? owner : client_login(owner), ref_usual_key()).private_key;
    }
    await_signatures();
    CHECK_OK(p11->C_Finalize(NULL));
}
