/* A daemon with two GPUs, against the mock.
 * It runs in this process, and the loaded module is its client. */
#include "daemon/acceptor.h"
#include "daemon/listener.h"
#include "tests/daemon/support.h"
#include "tests/queue/mock/fixture.h"

static struct listener listener;

static void free_server(void *server)
{
    server_free(server);
}

static void stop_acceptor(void *acceptor)
{
    acceptor_stop(acceptor);
    listener_close(&listener);
}

static void serve_here(const char *store)
{
    struct config *config = test_alloc(sizeof *config);
    char problem[CONFIG_PROBLEM_SIZE];
    test_setenv("GPUHSM_SOCKET", test_format("%s/socket", store));
    CHECK_MSG(config_read(config, problem), "%s", problem);
    struct server *server = server_new(config, problem);
    CHECK_MSG(server, "%s", problem);
    test_defer(free_server, server);
    CHECK(listener_open(&listener, config->socket, false));
    struct acceptor *acceptor = acceptor_start(server, listener.socket);
    CHECK(acceptor);
    test_defer(stop_acceptor, acceptor);
}

static struct gpuhsm_status sign_batches(CK_SESSION_HANDLE session)
{
    enum { COUNT = 8 };
    struct gpuhsm_status status = { .size = sizeof status };
    for (int round = 0; round < 4; round++) {
        struct gpuhsm_request *requests = requests_alike(the_key(session), COUNT);
        CHECK_OK(vendor->sign_batch(session, requests, COUNT, sizeof *requests, 0));
        for (size_t i = 0; i < COUNT; i++)
            CHECK_SAME(request_output(&requests[i]), requests_usual_signature());
    }
    CHECK_OK(vendor->get_status(0, &status));
    return status;
}

TEST(it_uses_every_gpu_and_carries_on_without_one_that_fails)
{
    struct gpuhsm_status status = { .size = sizeof status };
    fixture_begin();
    test_setenv("TEST_MOCK_GPUS", "90 90");
    test_setenv("GPUHSM_ENGINE", "auto");
    test_setenv("GPUHSM_KERNEL", NULL);
    test_setenv("GPUHSM_GPUS", NULL);
    serve_here(prepare_token());
    client_initialize();
    CHECK_OK(vendor->get_status(GPUHSM_START_GPU, &status));
    CK_SESSION_HANDLE session = user_session();
    struct mock_counts before = mock_counts();
    status = sign_batches(session);
    CHECK(status.gpus_running == 2 && status.cpu_operations == 0);
    for (size_t device = 0; device < 2; device++)
        CHECK(mock_counts().launches_on[device] > before.launches_on[device]);

    mock_break_device(0);
    status = sign_batches(session);
    CHECK(status.gpus_running == 1 && status.gpus_failed == 1);
    struct gpuhsm_status later = sign_batches(session);
    CHECK(later.cpu_operations == status.cpu_operations && later.gpu_operations > status.gpu_operations);
}
