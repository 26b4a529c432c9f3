/* The batch interface. */
#include "tests/support/requests.h"

#include <pthread.h>
#include <time.h>
#include <unistd.h>

static CK_RV sign_batch(CK_SESSION_HANDLE session, struct gpuhsm_request *requests, size_t count)
{
    return vendor->sign_batch(session, requests, count, sizeof *requests, 0);
}

static uint64_t count_operations(void)
{
    struct gpuhsm_status status = { .size = sizeof status };
    CHECK_OK(vendor->get_status(0, &status));
    return status.cpu_operations + status.gpu_operations;
}

static CK_OBJECT_HANDLE import_usual(CK_SESSION_HANDLE session)
{
    return ref_import(session, ref_usual_key()).private_key;
}

static void check_all_signed(const struct gpuhsm_request *requests, size_t count)
{
    struct bytes want = requests_usual_signature();
    for (size_t i = 0; i < count; i++) {
        CHECK_OK(requests[i].status);
        CHECK_SAME(request_output(&requests[i]), want);
    }
}

static void check_against_single_calls(enum purpose purpose)
{
    enum { COUNT = 800 };
    CK_SESSION_HANDLE session = requests_start();
    gpuhsm_batch_function *run[] = { vendor->sign_batch, vendor->verify_batch, vendor->encrypt_batch,
                                     vendor->decrypt_batch };
    struct gpuhsm_request *requests = requests_mixed(session, purpose, COUNT);
    struct gpuhsm_request *copies = test_alloc(COUNT * sizeof *copies);
    size_t good = 0;
    for (size_t i = 0; i < COUNT; i++)
        copies[i] = request_copy(&requests[i]);
    CHECK_EQ(run[purpose](session, requests, COUNT, sizeof *requests, 0), GPUHSM_REQUEST_FAILED);
    for (size_t i = 0; i < COUNT; i++) {
        test_context("request %zu", i);
        request_check(session, purpose, &requests[i], &copies[i]);
        good += requests[i].status == CKR_OK;
    }
    CHECK(good > COUNT / 3 && good < COUNT - COUNT / 6);
}

TEST(signing_agrees_with_single_calls)
{
    check_against_single_calls(TO_SIGN);
}

TEST(verifying_agrees_with_single_calls)
{
    check_against_single_calls(TO_VERIFY);
}

TEST(encrypting_agrees_with_single_calls)
{
    check_against_single_calls(TO_ENCRYPT);
}

TEST(decrypting_agrees_with_single_calls)
{
    check_against_single_calls(TO_DECRYPT);
}

TEST(verifying_takes_short_and_long_messages_and_is_counted_apart)
{
    static const size_t sizes[] = { 1, 8192, 8193, 100000 };
    enum { COUNT = 2 * TEST_COUNT(sizes) };
    CK_SESSION_HANDLE session = requests_start();
    struct gpuhsm_request *requests = requests_alike(ref_import(session, ref_usual_key()).public_key, COUNT);
    struct gpuhsm_status status = { .size = sizeof status };
    const CK_MECHANISM *mechanism = MECH(CKM_SHA256_RSA_PKCS);
    for (size_t i = 0; i < COUNT; i++) {
        struct bytes message = bytes_random(requests[i].input_size = sizes[i / 2]);
        requests[i].mechanism = mechanism;
        requests[i].signature = ref_sign(ref_usual_key(), mechanism, message).data;
        requests[i].signature_size = USUAL_SIZE;
        message.data[sizes[i / 2] - 1] ^= i % 2;
        requests[i].input = message.data;
    }
    CHECK_EQ(vendor->verify_batch(session, requests, COUNT, sizeof *requests, 0), GPUHSM_REQUEST_FAILED);
    for (size_t i = 0; i < COUNT; i++)
        CHECK_EQ(requests[i].status, i % 2 ? CKR_SIGNATURE_INVALID : CKR_OK);
    CHECK_OK(vendor->get_status(0, &status));
    CHECK_EQ(status.cpu_public_operations + status.gpu_public_operations, COUNT);
    CHECK_EQ(count_operations(), 0);
}

/* Enough for a GPU's wide tile, with requests left over that fill no tile. */
TEST(a_large_batch_on_interleaved_keys_is_right_but_for_its_one_bad_request)
{
    enum { COUNT = 5003, KEYS = 3, BAD = 2500 };
    CK_SESSION_HANDLE session = requests_start();
    struct gpuhsm_request *requests = requests_alike(CK_INVALID_HANDLE, COUNT);
    const struct ref_key *keys[KEYS];
    CK_OBJECT_HANDLE objects[KEYS];
    for (unsigned i = 0; i < KEYS; i++)
        objects[i] = ref_import(session, keys[i] = ref_key_new(1024, 1024, "10001", i)).private_key;
    for (size_t i = 0; i < COUNT; i++) {
        requests[i].key = objects[i % KEYS];
        requests[i].input = bytes_random(requests[i].input_size = USUAL_SIZE).data;
    }
    requests[BAD].mechanism = MECH(CKM_RSA_X_509);
    requests[BAD].input = bytes_filled(USUAL_SIZE, 0xff).data;
    CHECK_EQ(sign_batch(session, requests, COUNT), GPUHSM_REQUEST_FAILED);
    CHECK_EQ(count_operations(), COUNT - 1);
    for (size_t i = 0; i < COUNT; i++) {
        test_context("request %zu", i);
        CHECK_EQ(requests[i].status, i == BAD ? CKR_DATA_INVALID : CKR_OK);
        CHECK(i == BAD ||
              ref_verify(keys[i % KEYS], requests[i].mechanism, bytes_copy(requests[i].input, USUAL_SIZE),
                         request_output(&requests[i])));
    }
}

TEST(a_refused_batch_is_not_touched)
{
    CK_SESSION_HANDLE session = requests_start();
    struct gpuhsm_request *request = requests_alike(import_usual(session), 1);
    const size_t size = sizeof *request;
    CHECK_EQ(vendor->sign_batch(session, request, GPUHSM_MAX_BATCH + 1, size, 0), CKR_ARGUMENTS_BAD);
    CHECK_EQ(vendor->sign_batch(session, request, ~0UL, size, 0), CKR_ARGUMENTS_BAD);
    CHECK_EQ(vendor->sign_batch(session, request, 1, size - sizeof(CK_RV), 0), CKR_ARGUMENTS_BAD);
    CHECK_EQ(vendor->sign_batch(session, request, 1, size + 1, 0), CKR_ARGUMENTS_BAD);
    CHECK_EQ(vendor->sign_batch(session, request, 1, 1 << 20, 0), CKR_ARGUMENTS_BAD);
    CHECK_EQ(vendor->sign_batch(session, request, 1, size, 1), CKR_ARGUMENTS_BAD);
    CHECK_EQ(sign_batch(session, NULL, 1), CKR_ARGUMENTS_BAD);
    CHECK_OK(sign_batch(session, NULL, 0));
    CHECK_EQ(sign_batch(CK_INVALID_HANDLE, request, 1), CKR_SESSION_HANDLE_INVALID);
    CHECK_OK(p11->C_Finalize(NULL));
    CHECK_EQ(sign_batch(session, request, 1), CKR_CRYPTOKI_NOT_INITIALIZED);
    CHECK_EQ(request->status, CKR_CANCEL);
    CHECK_SAME(request_output(request), bytes_filled(USUAL_SIZE, UNTOUCHED));
}

TEST(the_largest_batch_is_taken_and_size_queries_do_no_rsa)
{
    CK_SESSION_HANDLE session = requests_start();
    struct gpuhsm_request *last = requests_alike(import_usual(session), 1);
    struct gpuhsm_request *requests = test_alloc(GPUHSM_MAX_BATCH * sizeof *requests);
    for (size_t i = 0; i < GPUHSM_MAX_BATCH - 1; i++)
        requests[i] = (struct gpuhsm_request){ .mechanism = last->mechanism, .key = last->key };
    requests[GPUHSM_MAX_BATCH - 1] = *last;
    CHECK_OK(sign_batch(session, requests, GPUHSM_MAX_BATCH));
    for (size_t i = 0; i < GPUHSM_MAX_BATCH; i++)
        CHECK_EQ(requests[i].output_size, USUAL_SIZE);
    check_all_signed(&requests[GPUHSM_MAX_BATCH - 1], 1);
    CHECK_EQ(count_operations(), 1);
}

TEST(a_batch_may_have_more_distinct_keys_than_are_held_at_once)
{
    enum { COUNT = 40000, EVERY = 500 };
    CK_SESSION_HANDLE session = requests_start();
    struct gpuhsm_request *requests = requests_alike(import_usual(session), COUNT);
    for (size_t i = 0; i < COUNT; i++)
        if (i % EVERY)
            requests[i].key = ~i;
    CHECK_EQ(sign_batch(session, requests, COUNT), GPUHSM_REQUEST_FAILED);
    for (size_t i = 0; i < COUNT; i++)
        if (i % EVERY)
            CHECK_EQ(requests[i].status, CKR_KEY_HANDLE_INVALID);
        else
            check_all_signed(&requests[i], 1);
}

TEST(requests_from_a_newer_header_work_unless_they_use_what_is_new)
{
    CK_SESSION_HANDLE session = requests_start();
    struct gpuhsm_request *requests = requests_alike(import_usual(session), 3);
    struct {
        struct gpuhsm_request request;
        CK_ULONG later_member;
    } newer[] = { { requests[0], 0 }, { requests[1], 1 }, { requests[2], 0 } };
    CHECK_EQ(vendor->sign_batch(session, &newer[0].request, 3, sizeof newer[0], 0), GPUHSM_REQUEST_FAILED);
    check_all_signed(&newer[0].request, 1);
    CHECK_EQ(newer[1].request.status, CKR_ARGUMENTS_BAD);
    check_all_signed(&newer[2].request, 1);
}

TEST(an_output_may_replace_its_input)
{
    CK_SESSION_HANDLE session = requests_start();
    struct gpuhsm_request *requests = requests_alike(import_usual(session), 2);
    CK_MECHANISM *mechanism = MECH(CKM_RSA_PKCS);
    struct bytes sealed = ref_encrypt(ref_usual_key(), mechanism, TEXT("secret"));
    struct bytes inputs[] = { sealed, bytes_damaged(sealed, 100) };
    for (size_t i = 0; i < 2; i++) {
        requests[i].mechanism = mechanism;
        requests[i].input = memcpy(requests[i].output, inputs[i].data, requests[i].input_size = USUAL_SIZE);
    }
    CHECK_OK(vendor->decrypt_batch(session, requests, 2, sizeof *requests, 0));
    CHECK_SAME(request_output(&requests[0]), TEXT("secret"));
    CHECK_SAME(request_output(&requests[1]), client_decrypt(session, mechanism, requests->key, inputs[1]));
}

TEST(a_batch_leaves_the_operations_of_its_session_and_their_pin_alone)
{
    CK_SESSION_HANDLE session = requests_start();
    struct gpuhsm_request *requests = requests_alike(import_usual(session), 2);
    requests[1].key =
        client_create(session, ref_private_attrs(ref_usual_key(), ATTRS(A_TRUE(CKA_ALWAYS_AUTHENTICATE))));
    CHECK_OK(p11->C_SignInit(session, MECH(CKM_RSA_PKCS), requests[1].key));
    CHECK_OK(p11->C_Login(session, CKU_CONTEXT_SPECIFIC, TEXT_ARGS(USER_PIN)));
    CHECK_EQ(sign_batch(session, requests, 2), GPUHSM_REQUEST_FAILED);
    check_all_signed(requests, 1);
    CHECK_EQ(requests[1].status, CKR_USER_NOT_LOGGED_IN);
    CHECK_SAME(client_output(p11->C_Sign, session, TEXT("x")),
               ref_sign(ref_usual_key(), MECH(CKM_RSA_PKCS), TEXT("x")));
}

static double read_clock(clockid_t clock)
{
    struct timespec now;
    CHECK_EQ(clock_gettime(clock, &now), 0);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

TEST(without_permission_to_create_threads_the_caller_does_all_the_work)
{
    enum { COUNT = 5000 };
    requests_start();
    CHECK_OK(p11->C_Finalize(NULL));
    CHECK_OK(p11->C_Initialize(&(CK_C_INITIALIZE_ARGS){ .flags = CKF_LIBRARY_CANT_CREATE_OS_THREADS }));
    CK_SESSION_HANDLE session = client_login(client_open(READ_ONLY));
    struct gpuhsm_request *requests = requests_alike(ref_import(session, ref_usual_key()).public_key, COUNT);
    struct bytes signature = requests_usual_signature();
    for (size_t i = 0; i < COUNT; i++) {
        requests[i].signature = signature.data;
        requests[i].signature_size = signature.size;
    }
    double own = read_clock(CLOCK_THREAD_CPUTIME_ID), all = read_clock(CLOCK_PROCESS_CPUTIME_ID);
    CHECK_OK(vendor->verify_batch(session, requests, COUNT, sizeof *requests, 0));
    CHECK(read_clock(CLOCK_THREAD_CPUTIME_ID) - own >= 0.8 * (read_clock(CLOCK_PROCESS_CPUTIME_ID) - all));
}

TEST(other_kinds_of_key_share_a_batch_with_rsa)
{
    enum { COUNT = 200 };
    CK_SESSION_HANDLE session = requests_start();
    struct key_pair pairs[] = { ref_import(session, ref_usual_key()), requests_ec_pair(session) };
    CK_MECHANISM *mechanisms[] = { MECH(CKM_SHA256_RSA_PKCS), MECH(CKM_ECDSA_SHA256) };
    struct gpuhsm_request *requests = requests_alike(CK_INVALID_HANDLE, COUNT);
    for (size_t i = 0; i < COUNT; i++) {
        requests[i].key = pairs[i % 2].private_key;
        requests[i].mechanism = mechanisms[i % 2];
        requests[i].input = bytes_random(requests[i].input_size).data;
    }
    CHECK_OK(sign_batch(session, requests, COUNT));
    for (size_t i = 0; i < COUNT; i++) {
        requests[i].key = pairs[i % 2].public_key;
        requests[i].signature = requests[i].output;
        requests[i].signature_size = requests[i].output_size;
        CHECK_OK(request_call(session, TO_VERIFY, &requests[i]));
    }
    CHECK_OK(vendor->verify_batch(session, requests, COUNT, sizeof *requests, 0));
}

/* ---- Threads. Each repeats its batch for as long as that succeeds, up to a number of rounds. */

enum { THREADS = 3, EACH = 200 };

static struct runner {
    pthread_t thread;
    CK_SESSION_HANDLE session;
    struct gpuhsm_request *requests;
    size_t rounds;
    CK_RV rv;
} runners[THREADS];
static size_t running;

static void *run_rounds(void *argument)
{
    struct runner *runner = argument;
    for (size_t round = 0; round < runner->rounds && runner->rv == CKR_OK; round++)
        runner->rv = sign_batch(runner->session, runner->requests, EACH);
    return NULL;
}

static void join_runners(void)
{
    while (running > 0)
        pthread_join(runners[--running].thread, NULL);
}

static void start_runners(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE key, size_t rounds)
{
    test_before_cleanup(join_runners);
    for (; running < THREADS; running++) {
        runners[running] =
            (struct runner){ .session = session, .requests = requests_alike(key, EACH), .rounds = rounds };
        CHECK_EQ(pthread_create(&runners[running].thread, NULL, run_rounds, &runners[running]), 0);
    }
}

TEST(threads_run_batches_on_one_session_beside_single_calls)
{
    CK_SESSION_HANDLE session = requests_start();
    CK_OBJECT_HANDLE key = import_usual(session);
    start_runners(session, key, 2);
    for (size_t i = 0; i < 20; i++)
        ref_check_signs(session, key, ref_usual_key());
    join_runners();
    for (size_t i = 0; i < THREADS; i++) {
        CHECK_OK(runners[i].rv);
        check_all_signed(runners[i].requests, EACH);
    }
}

enum interruption { DESTROY, LOG_OUT, CLOSE, FINALIZE };

static void check_interruption(enum interruption interruption, CK_RV of_batch, CK_RV of_request)
{
    CK_SESSION_HANDLE session = requests_start(), used = client_open(READ_ONLY);
    CK_OBJECT_HANDLE key = import_usual(session);
    start_runners(used, key, 10000);
    for (int waited = 0; count_operations() < 20 && waited < 60000; waited++)
        usleep(1000);
    CHECK_OK(interruption == DESTROY   ? p11->C_DestroyObject(session, key)
             : interruption == LOG_OUT ? p11->C_Logout(session)
             : interruption == CLOSE   ? p11->C_CloseSession(used)
                                       : p11->C_Finalize(NULL));
    join_runners();
    struct bytes want = requests_usual_signature();
    for (struct runner *runner = runners; runner < runners + THREADS; runner++) {
        CHECK_ONE_OF(runner->rv, GPUHSM_REQUEST_FAILED, of_batch);
        for (size_t i = 0; runner->rv == GPUHSM_REQUEST_FAILED && i < EACH; i++)
            if (runner->requests[i].status == CKR_OK)
                CHECK_SAME(request_output(&runner->requests[i]), want);
            else
                CHECK_ONE_OF(runner->requests[i].status, of_request, CKR_KEY_HANDLE_INVALID);
    }
}

TEST(destroying_the_key_ends_its_requests)
{
    check_interruption(DESTROY, GPUHSM_REQUEST_FAILED, CKR_KEY_HANDLE_INVALID);
}

TEST(logging_out_ends_the_requests)
{
    check_interruption(LOG_OUT, GPUHSM_REQUEST_FAILED, CKR_USER_NOT_LOGGED_IN);
}

TEST(closing_the_session_ends_the_requests)
{
    check_interruption(CLOSE, CKR_SESSION_HANDLE_INVALID, CKR_SESSION_CLOSED);
}

TEST(finalizing_waits_for_batches)
{
    check_interruption(FINALIZE, CKR_CRYPTOKI_NOT_INITIALIZED, CKR_OK);
}
