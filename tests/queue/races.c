/*
 * Everything at once, through the module's entry points: threads sign in every way while others replace keys,
 * log out, close their sessions and fork, and other processes write to the store. The module is linked in, so
 * that its GPU is the mock.
 */
#include "common/clock.h"
#include "tests/queue/mock/fixture.h"
#include "tests/support/requests.h"
#include "tests/support/threads.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

enum { KEYS = 3, MESSAGES = 8, SIZE = 128, BATCH = 40, PENDING_AT_ONCE = 6, EXPOSED = 32 };
enum { DISRUPTIONS = 20, FORKS = 6, WRITERS = 2, LEAST_WRITES = 5 };
enum way { SINGLE, BATCHED, ASYNCHRONOUS, WAYS };

static CK_MECHANISM mechanism = { .mechanism = CKM_SHA256_RSA_PKCS };
static CK_BYTE messages[MESSAGES] = { 0, 1, 2, 3, 4, 5, 6, 7 };

/* Signatures are worked out beforehand, so that no thread holds a lock of the test's OpenSSL at a fork. */
static struct {
    struct attrs private_attrs;
    CK_OBJECT_HANDLE public_key;
    _Atomic CK_OBJECT_HANDLE last_found;
    struct bytes signatures[MESSAGES];
} keys[KEYS];

/* The disruptors' own session, which keeps the login, and the signers' sessions, which they close. */
static CK_SESSION_HANDLE main_session;
static _Atomic CK_SESSION_HANDLE exposed[EXPOSED];
static atomic_size_t signed_by[WAYS], refusals;

static struct shared {
    atomic_bool stop;
    atomic_size_t written[WRITERS];
} * shared;

/* ---- Signers. A signature that comes back is right, and a refusal names something that was taken away. */

static bool went_through(CK_RV rv)
{
    CHECK_ONE_OF(rv, CKR_OK, CKR_KEY_HANDLE_INVALID, CKR_USER_NOT_LOGGED_IN, CKR_OPERATION_NOT_INITIALIZED,
                 CKR_SESSION_CLOSED, CKR_SESSION_HANDLE_INVALID);
    refusals += rv != CKR_OK;
    return rv == CKR_OK;
}

static CK_SESSION_HANDLE open_exposed(CK_FLAGS flags)
{
    CK_SESSION_HANDLE session = client_open(flags);

    exposed[test_random_below(EXPOSED)] = session;
    return session;
}

static void close_exposed(CK_SESSION_HANDLE session)
{
    CHECK_ONE_OF(p11->C_CloseSession(session), CKR_OK, CKR_SESSION_HANDLE_INVALID, CKR_SESSION_CLOSED);
}

/* No handle while the key is gone, or the user logged out. */
static CK_OBJECT_HANDLE find_key(CK_SESSION_HANDLE session, size_t key)
{
    CK_ATTRIBUTE id = { CKA_ID, &key, sizeof key };
    CK_OBJECT_HANDLE found = CK_INVALID_HANDLE;

    if (went_through(p11->C_FindObjectsInit(session, &id, 1)) &&
        went_through(p11->C_FindObjects(session, &found, 1, &(CK_ULONG){ 0 })))
        went_through(p11->C_FindObjectsFinal(session));
    return found;
}

/* Like an application, a signer keeps a handle until it stops working, and does not retry at once. */
static CK_OBJECT_HANDLE handle_of(CK_SESSION_HANDLE session, size_t key)
{
    CK_OBJECT_HANDLE handle = keys[key].last_found;

    if (p11->C_GetObjectSize(session, handle, &(CK_ULONG){ 0 }) != CKR_OBJECT_HANDLE_INVALID)
        return handle;
    clock_sleep(10 * MILLISECONDS);
    handle = find_key(session, key);
    keys[key].last_found = handle;
    return handle;
}

static void take(enum way way, size_t key, size_t message, const CK_BYTE *signature, CK_ULONG size)
{
    CHECK_BYTES(signature, size, keys[key].signatures[message].data, SIZE);
    signed_by[way]++;
}

static void sign_singly(void)
{
    CK_SESSION_HANDLE session = open_exposed(READ_ONLY);
    size_t key = test_random_below(KEYS);
    CK_OBJECT_HANDLE handle = handle_of(session, key);

    for (size_t i = 0; i < MESSAGES; i++) {
        CK_BYTE signature[SIZE];
        CK_ULONG size = SIZE;

        if (!went_through(p11->C_SignInit(session, &mechanism, handle)) ||
            !went_through(p11->C_Sign(session, &messages[i], 1, signature, &size)))
            break;
        take(SINGLE, key, i, signature, size);
    }
    close_exposed(session);
}

static bool batch_ran(CK_RV rv)
{
    return rv == GPUHSM_REQUEST_FAILED || went_through(rv);
}

static void sign_and_verify_batches(void)
{
    CK_SESSION_HANDLE session = open_exposed(READ_ONLY);
    CK_OBJECT_HANDLE handles[KEYS];
    struct gpuhsm_request requests[BATCH];
    CK_BYTE signatures[BATCH][SIZE];

    for (size_t key = 0; key < KEYS; key++)
        handles[key] = handle_of(session, key);
    for (size_t i = 0; i < BATCH; i++)
        requests[i] = (struct gpuhsm_request){ .mechanism = &mechanism,
                                               .key = handles[i % KEYS],
                                               .input = &messages[i % MESSAGES],
                                               .input_size = 1,
                                               .output = signatures[i],
                                               .output_size = SIZE };
    bool ran = batch_ran(vendor->sign_batch(session, requests, BATCH, sizeof *requests, 0));
    for (size_t i = 0; i < BATCH; i++) {
        if (ran && went_through(requests[i].status))
            take(BATCHED, i % KEYS, i % MESSAGES, signatures[i], requests[i].output_size);
        requests[i].key = keys[i % KEYS].public_key;
        requests[i].signature = keys[i % KEYS].signatures[i % MESSAGES].data;
        requests[i].signature_size = SIZE;
    }
    ran = batch_ran(vendor->verify_batch(session, requests, BATCH, sizeof *requests, 0));
    for (size_t i = 0; ran && i < BATCH; i++)
        went_through(requests[i].status);
    close_exposed(session);
}

static void sign_asynchronously(void)
{
    struct {
        CK_SESSION_HANDLE session;
        CK_BYTE signature[SIZE];
        CK_ULONG size;
        CK_RV rv;
    } calls[PENDING_AT_ONCE];

    for (size_t i = 0; i < PENDING_AT_ONCE; i++) {
        CK_SESSION_HANDLE session = calls[i].session = open_exposed(READ_ONLY | CKF_ASYNC_SESSION);

        calls[i].size = SIZE;
        if ((calls[i].rv = p11->C_SignInit(session, &mechanism, handle_of(session, i % KEYS))) == CKR_OK)
            calls[i].rv = p11->C_Sign(session, &messages[i], 1, calls[i].signature, &calls[i].size);
    }
    for (size_t i = 0; i < PENDING_AT_ONCE; i++) {
        CK_ASYNC_DATA result;

        if (calls[i].rv == CKR_PENDING)
            AWAIT((calls[i].rv = C_AsyncComplete(calls[i].session, (CK_UTF8CHAR *)"C_Sign", &result)) !=
                  CKR_PENDING);
        if (went_through(calls[i].rv))
            take(ASYNCHRONOUS, i % KEYS, i, calls[i].signature, calls[i].size);
        close_exposed(calls[i].session);
    }
}

/* ---- Disruptors. Each waits for more signatures first, so that it always hits work in progress. */

static void await_signatures(void)
{
    enum way way = (enum way)test_random_below(WAYS);
    size_t before = signed_by[way];

    AWAIT(signed_by[way] > before || shared->stop);
}

/* Sealed and private keys in turn, of the token and of the session. A logout destroys the session's. */
static void replace_a_key(void)
{
    size_t key = 1 + test_random_below(KEYS - 1);
    struct attrs attrs = attrs_with(keys[key].private_attrs, ATTRS(A_BOOL(CKA_TOKEN, test_random() % 2),
                                                                   A_BOOL(CKA_PRIVATE, test_random() % 2)));

    await_signatures();
    CHECK_ONE_OF(p11->C_DestroyObject(main_session, find_key(main_session, key)), CKR_OK,
                 CKR_OBJECT_HANDLE_INVALID, CKR_USER_NOT_LOGGED_IN);
    CHECK_ONE_OF(client_try_create(main_session, attrs), CKR_OK, CKR_USER_NOT_LOGGED_IN);
}

static void log_out_and_in(void)
{
    await_signatures();
    CHECK_OK(p11->C_Logout(main_session));
    client_login(main_session);
}

static void close_others_sessions(void)
{
    await_signatures();
    for (size_t i = test_random_below(4); i < EXPOSED; i += 4)
        close_exposed(exposed[i]);
}

/* Key 0 stays on the token throughout. */
static void sign_in_child(void *unused)
{
    (void)unused;
    CK_SESSION_HANDLE session = client_start_in_child();
    CHECK_SAME(client_sign(session, &mechanism, find_key(session, 0), (struct bytes){ messages, 1 }),
               keys[0].signatures[0]);
    client_create(session, attrs_of_data("child", ATTRS(A_TRUE(CKA_TOKEN))));
}

static size_t fork_children(void)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    const size_t count = 0; /* their allocators are not safe in the child of a threaded process */
#else
    const size_t count = FORKS;
#endif
    for (size_t i = 0; i != count; i++) {
        await_signatures();
        test_wait(test_fork(sign_in_child, NULL));
    }
    return count;
}

static void keep_writing(void *counter)
{
    atomic_size_t *written = counter;
    CK_SESSION_HANDLE session = client_start_in_child();

    while (!shared->stop || *written < LEAST_WRITES) {
        CK_OBJECT_HANDLE object =
            client_create(session, attrs_of_data("passing", ATTRS(A_TRUE(CKA_TOKEN), A_TRUE(CKA_PRIVATE))));

        client_copy(session, object, LABELLED("written"));
        CHECK_OK(p11->C_DestroyObject(session, object));
        ++*written;
        clock_sleep(50 * MILLISECONDS);
    }
}

/* ---- The stress test */

static void finalize(void *unused)
{
    (void)unused;
    shared->stop = true;
    CHECK_ONE_OF(p11->C_Finalize(NULL), CKR_OK, CKR_CRYPTOKI_NOT_INITIALIZED);
    munmap(shared, sizeof *shared);
}

static void prepare(const char *engine)
{
    CK_INTERFACE *interface = NULL;

    fixture_begin();
    fixture_set_cores(2);
    test_setenv("GPUHSM_STORE", test_scratch_dir());
    test_setenv("GPUHSM_CONF", NULL);
    test_setenv("GPUHSM_SOCKET", NULL);
    test_setenv("GPUHSM_KERNEL", NULL);
    test_setenv("GPUHSM_ENGINE", engine);
    CHECK_OK(C_GetFunctionList(&p11));
    CHECK_OK(C_GetInterface((CK_UTF8CHAR *)GPUHSM_INTERFACE_NAME, NULL, &interface, 0));
    vendor = interface->pFunctionList;
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(shared != MAP_FAILED);
    test_defer(finalize, NULL);
    refusals = 0;
    for (size_t i = 0; i < EXPOSED; i++)
        exposed[i] = CK_INVALID_HANDLE;

    client_initialize();
    client_make_token(0, TOKEN_LABEL);
    CHECK_OK(p11->C_Finalize(NULL));
}

static void add_keys(void)
{
    for (size_t key = 0; key < KEYS; key++) {
        const struct ref_key *reference = ref_key_new(SIZE * 4, SIZE * 4, "10001", (unsigned)key);

        keys[key].private_attrs =
            ref_private_attrs(reference, ATTRS(A_ULONG(CKA_ID, key), A_TRUE(CKA_TOKEN)));
        keys[key].last_found = client_create(main_session, keys[key].private_attrs);
        keys[key].public_key = client_create(main_session, ref_public_attrs(reference, NO_ATTRS));
        for (size_t i = 0; i < MESSAGES; i++)
            keys[key].signatures[i] = ref_sign(reference, &mechanism, (struct bytes){ &messages[i], 1 });
    }
}

static struct gpuhsm_status status_after(CK_FLAGS flags)
{
    struct gpuhsm_status status = { .size = sizeof status };

    CHECK_OK(vendor->get_status(flags, &status));
    return status;
}

static void check_store(size_t children)
{
    char report[1024];
    struct gpuhsm_check check = { .size = sizeof check, .report = report, .report_size = sizeof report };
    size_t written = 0;

    for (size_t i = 0; i < WRITERS; i++)
        written += shared->written[i];
    CHECK_EQ(client_count(main_session, LABELLED("written")), written);
    CHECK_EQ(client_count(main_session, LABELLED("passing")), 0);
    CHECK_EQ(client_count(main_session, LABELLED("child")), children);
    CHECK_OK(vendor->check(0, 0, &check));
    CHECK_MSG(check.faults == 0, "%s", report);
}

static struct gpuhsm_status stress(const char *engine, CK_FLAGS flags)
{
    pid_t writers[WRITERS];

    prepare(engine);
    for (size_t i = 0; i < WRITERS; i++)
        writers[i] = test_fork(keep_writing, &shared->written[i]);
    CHECK_OK(p11->C_Initialize(&(CK_C_INITIALIZE_ARGS){ .flags = CKF_OS_LOCKING_OK | flags }));
    main_session = client_login(client_open(READ_WRITE));
    add_keys();
    status_after(GPUHSM_START_GPU);

    struct thread_group *signers[] = { thread_group_start(10, SIZE_MAX, sign_singly),
                                       thread_group_start(2, SIZE_MAX, sign_and_verify_batches),
                                       thread_group_start(2, SIZE_MAX, sign_asynchronously) };
    struct thread_group *disruptors[] = { thread_group_start(1, DISRUPTIONS, replace_a_key),
                                          thread_group_start(1, DISRUPTIONS, log_out_and_in),
                                          thread_group_start(1, DISRUPTIONS, close_others_sessions) };
    size_t children = fork_children();
    for (size_t i = 0; i < TEST_COUNT(disruptors); i++)
        CHECK_EQ(thread_group_join(disruptors[i]), DISRUPTIONS);
    for (size_t i = 0; i < TEST_COUNT(signers); i++)
        CHECK(thread_group_stop(signers[i]) > 0);
    shared->stop = true;
    for (size_t i = 0; i < WRITERS; i++)
        test_wait(writers[i]);

    struct gpuhsm_status status = status_after(0);
    test_note("%ju on the CPU, %ju on the GPU, %zu refusals", (uintmax_t)status.cpu_operations,
              (uintmax_t)status.gpu_operations, (size_t)refusals);
    CHECK(refusals > 0);
    CHECK_EQ(status.gpu_faults, 0);
    CHECK_EQ(client_token_info(0).ulSessionCount, 1);
    check_store(children);
    CHECK_OK(p11->C_Finalize(NULL));
    CHECK_EQ(mock_counts().contexts, 0);
    return status;
}

TEST(on_the_cpu)
{
    CHECK_EQ(stress("cpu", 0).gpu_operations, 0);
}

TEST(on_the_gpu)
{
    CHECK_EQ(stress("cuda", 0).cpu_operations, 0);
}

TEST(on_the_gpu_with_no_threads_of_the_module)
{
    CHECK_EQ(stress("cuda", CKF_LIBRARY_CANT_CREATE_OS_THREADS).cpu_operations, 0);
}

TEST(on_both)
{
    CHECK(stress("auto", 0).gpu_operations > 0);
}

/* ---- Threads that the host cancels */

/* AddressSanitizer does not see a cancellation unwind, so no array may be on the stack then. */
__attribute__((noinline)) static void sign_and_wait(void)
{
    sign_singly();
    sign_and_verify_batches();
}

static void *sign_until_cancelled(void *unused)
{
    for (;;) {
        sign_and_wait();
        pthread_testcancel();
    }
    return unused;
}

static void cancel_signers(CK_FLAGS flags)
{
    enum { ROUNDS = 4, SIGNERS = 6 };
    pthread_t signers[SIGNERS];

    prepare("cuda");
    CHECK_OK(p11->C_Initialize(&(CK_C_INITIALIZE_ARGS){ .flags = CKF_OS_LOCKING_OK | flags }));
    main_session = client_login(client_open(READ_WRITE));
    add_keys();
    for (size_t round = 0; round < ROUNDS; round++) {
        size_t launches = mock_counts().launches;

        /* They wait for a GPU that does nothing, long enough to fall asleep. In round 0 they start it. */
        mock_pause(round > 0);
        for (size_t i = 0; i < SIGNERS; i++)
            CHECK_EQ(pthread_create(&signers[i], NULL, sign_until_cancelled, NULL), 0);
        AWAIT(mock_counts().launches > launches);
        for (size_t i = 0; i < SIGNERS; i++)
            CHECK_EQ(pthread_cancel(signers[i]), 0);
        clock_sleep(20 * MILLISECONDS);
        mock_pause(false);
        for (size_t i = 0; i < SIGNERS; i++)
            CHECK_EQ(pthread_join(signers[i], NULL), 0);
        CHECK_EQ(client_token_info(0).ulSessionCount, 1); /* each has closed its own */
    }
    CHECK_EQ(refusals, 0);
    CHECK_EQ(status_after(0).cpu_operations, 0);
    CHECK_OK(p11->C_Finalize(NULL));
    CHECK_EQ(mock_counts().contexts, 0);
}

TEST(threads_that_are_cancelled_while_they_wait_for_the_gpu_finish_their_calls)
{
    cancel_signers(0);
}

TEST(so_do_those_that_drive_the_gpu_themselves)
{
    cancel_signers(CKF_LIBRARY_CANT_CREATE_OS_THREADS);
}
