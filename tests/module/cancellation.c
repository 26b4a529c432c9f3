/*
 * No call is a cancellation point. Each case runs in a thread that has been cancelled beforehand, so that it
 * would end at the first such point in the module.
 */
#include "tests/support/requests.h"
#include "tests/support/threads.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BATCH = 8, CHILD_RETURNED = 42 };

static CK_SESSION_HANDLE session;
static CK_OBJECT_HANDLE key;
static struct gpuhsm_request *requests;
static struct bytes signature;
static int descriptor;

static void start(void)
{
    session = requests_start();
    key = client_create(session, ref_private_attrs(ref_usual_key(), ATTRS(A_TRUE(CKA_TOKEN))));
    requests = requests_alike(key, BATCH);
    signature = requests_usual_signature();
}

static void sign_in_every_way(void)
{
    CK_SESSION_HANDLE asynchronous = client_open(READ_ONLY | CKF_ASYNC_SESSION);
    CK_ASYNC_DATA result;

    CHECK_OK(request_call(session, TO_SIGN, &requests[0]));
    CHECK_OK(p11_3_2->C_MessageSignInit(session, (CK_MECHANISM *)requests[1].mechanism, key));
    CHECK_OK(p11_3_2->C_SignMessage(session, NULL, 0, (CK_BYTE *)requests[1].input, requests[1].input_size,
                                    requests[1].output, &requests[1].output_size));
    CHECK_OK(p11_3_2->C_MessageSignFinal(session));
    CK_RV rv = request_call(asynchronous, TO_SIGN, &requests[2]);
    while (rv == CKR_PENDING)
        rv = p11_3_2->C_AsyncComplete(asynchronous, (CK_UTF8CHAR *)"C_Sign", &result);
    CHECK_OK(rv);
    CHECK_OK(vendor->sign_batch(session, &requests[3], BATCH - 3, sizeof *requests, 0));
}

TEST(signing_finishes_first)
{
    start();
    thread_run_cancelled(sign_in_every_way);
    for (size_t i = 0; i < BATCH; i++)
        CHECK_SAME(request_output(&requests[i]), signature);
    CHECK_OK(p11->C_Logout(session));
}

static void live_a_whole_life(void)
{
    struct gpuhsm_status status = { .size = sizeof status };
    CK_BYTE random[16];

    session = client_login(client_restart());
    CHECK_OK(vendor->get_status(GPUHSM_START_GPU, &status));
    CHECK_OK(p11->C_GenerateRandom(session, random, sizeof random));
    client_create(session, attrs_of_data("kept", ATTRS(A_TRUE(CKA_TOKEN))));
    CHECK_OK(p11->C_DestroyObject(session, client_find(session, ATTRS(A_ULONG(CKA_KEY_TYPE, CKK_RSA)))));
    CHECK_OK(p11->C_Finalize(NULL));
}

TEST(so_do_initialising_logging_in_writing_and_finalising)
{
    start();
    thread_run_cancelled(live_a_whole_life);
    client_initialize();
    session = client_login(client_open(READ_ONLY));
    CHECK_EQ(client_count(session, LABELLED("kept")), 1);
    CHECK_EQ(client_count(session, ATTRS(A_ULONG(CKA_KEY_TYPE, CKK_RSA))), 0);
}

static void back_up_and_restore(void)
{
    struct gpuhsm_backup backup = { .size = sizeof backup,
                                    .descriptor = descriptor,
                                    .passphrase = (const CK_UTF8CHAR *)SO_PIN,
                                    .passphrase_size = strlen(SO_PIN) };
    struct gpuhsm_check check = { .size = sizeof check };

    CHECK_OK(p11->C_Logout(session));
    CHECK_OK(p11->C_Login(session, CKU_SO, TEXT_ARGS(SO_PIN)));
    CHECK_OK(vendor->write_backup(session, &backup));
    CHECK_OK(vendor->check_backup(&backup));
    CHECK_OK(p11->C_CloseSession(session));
    CHECK_OK(vendor->restore_backup(0, TEXT_ARGS(SO_PIN), &backup));
    CHECK_OK(vendor->check(0, 0, &check));
    CHECK(check.objects == 1 && check.faults == 0);
}

TEST(so_do_backups)
{
    start();
    descriptor = open(test_format("%s/backup", test_scratch_dir()), O_RDWR | O_CREAT, 0600);
    thread_run_cancelled(back_up_and_restore);
    CHECK_EQ(close(descriptor), 0);
}

static void blunder(void)
{
    CHECK_EQ(p11->C_GetInfo(NULL), CKR_ARGUMENTS_BAD);
    CHECK_EQ(p11->C_GetFunctionList(NULL), CKR_ARGUMENTS_BAD);
    CHECK_EQ(p11->C_CancelFunction(session), CKR_FUNCTION_NOT_PARALLEL);
}

TEST(so_does_logging_a_refusal)
{
    test_setenv("GPUHSM_LOG", "error");
    session = client_start_public();
    thread_run_cancelled(blunder);
}

static pid_t child;

static void fork_and_leave(void)
{
    if ((child = fork()) == 0)
        _exit(CHILD_RETURNED);
}

TEST(so_do_the_fork_handlers)
{
    int status = 0;

    test_need_fork_among_threads();
    client_start_public();
    thread_run_cancelled(fork_and_leave);
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK(WIFEXITED(status) && WEXITSTATUS(status) == CHILD_RETURNED);
}

TEST(a_thread_that_has_disabled_cancellation_keeps_it_so)
{
    int state;

    CHECK_EQ(pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL), 0);
    client_start_public();
    CHECK_EQ(pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, &state), 0);
    CHECK_EQ(state, PTHREAD_CANCEL_DISABLE);
}
