/* The daemon against the mock's GPUs. It runs in this process, and the loaded module is its client. */
#include "daemon/acceptor.h"
#include "daemon/listener.h"
#include "tests/daemon/support.h"
#include "tests/queue/mock/fixture.h"

static struct listener listener;
static struct server *server;
static struct acceptor *acceptor;

static void start_acceptor(void)
{
    CHECK(listener_open(&listener, server->config->socket, false));
    CHECK(acceptor = acceptor_start(server, listener.socket));
}

static void *stop_acceptor(void *unused)
{
    acceptor_stop(acceptor);
    listener_close(&listener);
    acceptor = NULL;
    return unused;
}

static void stop_serving(void *unused)
{
    if (acceptor)
        stop_acceptor(unused);
    server_free(server);
}

static void serve_here(const char *store)
{
    struct config *config = test_alloc(sizeof *config);
    char problem[CONFIG_PROBLEM_SIZE];
    test_setenv("GPUHSM_SOCKET", test_format("%s/socket", store));
    test_setenv("GPUHSM_AUDIT", test_format("%s/audit", store));
    CHECK_MSG(config_read(config, problem), "%s", problem);
    server = server_new(config, problem);
    CHECK_MSG(server, "%s", problem);
    test_defer(stop_serving, NULL);
    start_acceptor();
}

static struct gpuhsm_status queue_status(CK_FLAGS flags)
{
    struct gpuhsm_status status = { .size = sizeof status };
    CHECK_OK(vendor->get_status(flags, &status));
    return status;
}

static CK_SESSION_HANDLE start(const char *gpus)
{
    fixture_begin();
    test_setenv("TEST_MOCK_GPUS", gpus);
    test_setenv("GPUHSM_ENGINE", "auto");
    test_setenv("GPUHSM_KERNEL", NULL);
    test_setenv("GPUHSM_GPUS", NULL);
    serve_here(prepare_token());
    client_initialize();
    queue_status(GPUHSM_START_GPU);
    return user_session();
}

static struct gpuhsm_status sign_batches(CK_SESSION_HANDLE session)
{
    enum { COUNT = 8 };
    for (int round = 0; round < 4; round++) {
        struct gpuhsm_request *requests = requests_alike(the_key(session), COUNT);
        CHECK_OK(vendor->sign_batch(session, requests, COUNT, sizeof *requests, 0));
        for (size_t i = 0; i < COUNT; i++)
            CHECK_SAME(request_output(&requests[i]), requests_usual_signature());
    }
    return queue_status(0);
}

TEST(it_uses_every_gpu_and_carries_on_without_one_that_fails)
{
    CK_SESSION_HANDLE session = start("90 90");
    struct mock_counts before = mock_counts();
    struct gpuhsm_status status = sign_batches(session);
    CHECK(status.gpus_running == 2 && status.cpu_operations == 0);
    for (size_t device = 0; device < 2; device++)
        CHECK(mock_counts().launches_on[device] > before.launches_on[device]);

    mock_break_device(0);
    status = sign_batches(session);
    CHECK(status.gpus_running == 1 && status.gpus_failed == 1);
    struct gpuhsm_status later = sign_batches(session);
    CHECK(later.cpu_operations == status.cpu_operations && later.gpu_operations > status.gpu_operations);
}

/* ---- Single calls. The first few have threads, the next are jobs in the queue, and the rest wait for room.
 */

enum { STEPS = 64, WITH_THREADS = FIXTURE_CORES };

static CK_SESSION_HANDLE sessions[STEPS];
static struct gpuhsm_request *steps;

static void resume_gpu(void)
{
    mock_pause(false);
}

static void begin_steps_on_a_paused_gpu(CK_OBJECT_HANDLE key)
{
    steps = requests_alike(key, STEPS);
    for (size_t i = 0; i < STEPS; i++)
        sessions[i] = client_open(READ_ONLY | CKF_ASYNC_SESSION);
    test_before_cleanup(resume_gpu);
    mock_pause(true);
    for (size_t i = 0; i < STEPS; i++)
        CHECK_EQ(request_call(sessions[i], TO_SIGN, &steps[i]), CKR_PENDING);
    for (size_t i = 0; i < STEPS; i++)
        CHECK_EQ(p11_3_2->C_AsyncComplete(sessions[i], (CK_UTF8CHAR *)"C_Sign", &(CK_ASYNC_DATA){ 0 }),
                 CKR_PENDING);
    AWAIT(server->active == STEPS && mock_counts().unfinished > 0);
}

static void check_steps_sign(void)
{
    struct bytes right = requests_usual_signature();
    resume_gpu();
    for (size_t i = 0; i < STEPS; i++) {
        CHECK_OK(request_await(sessions[i], "C_Sign", &(CK_ASYNC_DATA){ 0 }));
        CHECK_SAME(request_output(&steps[i]), right);
    }
}

TEST(steps_come_back_from_the_gpu_and_from_the_cpu_once_that_fails)
{
    CK_OBJECT_HANDLE key = the_key(start("90"));
    begin_steps_on_a_paused_gpu(key);
    check_steps_sign();
    CHECK(queue_status(0).gpu_operations == STEPS && queue_status(0).cpu_operations == 0);

    begin_steps_on_a_paused_gpu(key);
    mock_break_device(0);
    check_steps_sign();
    CHECK(queue_status(0).gpus_failed == 1 && queue_status(0).cpu_operations == STEPS);
}

static uint64_t signatures_given(void)
{
    struct gpuhsm_daemon_status status;
    metrics_read(server, &status);
    return status.operations[0];
}

TEST(a_stop_waits_for_the_steps_that_it_has_taken)
{
    pthread_t stopper;
    begin_steps_on_a_paused_gpu(the_key(start("90")));
    CHECK_EQ(pthread_create(&stopper, NULL, stop_acceptor, NULL), 0);
    AWAIT(server->stopped_at);
    resume_gpu();
    pthread_join(stopper, NULL);
    CHECK_EQ(signatures_given(), STEPS);

    server->stopped_at = 0; /* a poll asks whether its key is still there */
    start_acceptor();
    check_steps_sign();
    CHECK_EQ(signatures_given(), STEPS);
}

TEST(no_step_that_waited_signs_with_a_key_that_is_destroyed_meanwhile)
{
    CK_SESSION_HANDLE session = start("90");
    CK_OBJECT_HANDLE key = the_key(session);
    begin_steps_on_a_paused_gpu(key);
    CHECK_OK(p11->C_DestroyObject(session, key));
    resume_gpu();
    AWAIT(server->active == 0);
    CHECK(signatures_given() <= WITH_THREADS && signatures_made() < STEPS);
    CHECK_EQ(request_await(sessions[STEPS - 1], "C_Sign", &(CK_ASYNC_DATA){ 0 }), CKR_KEY_HANDLE_INVALID);
}

TEST(a_client_may_end_while_its_steps_are_on_the_gpu)
{
    begin_steps_on_a_paused_gpu(the_key(start("90")));
    CHECK_OK(p11->C_Finalize(NULL));
    AWAIT(server->active < STEPS);
    resume_gpu();
    AWAIT(server->metrics.clients == 0);
    CHECK(server->active == 0 && signatures_given() < STEPS);
}
