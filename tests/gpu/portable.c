/*
 * The portable kernel on a real OpenCL driver: a GPU's if there is one, and otherwise PoCL's. Each case runs
 * in a child, so that it meets the driver as a new process does.
 */
#include "crypto/openssl/context.h"
#include "crypto/random.h"
#include "gpu/opencl/driver.h"
#include "tests/gpu/workload.h"
#include "tests/support/reference.h"

#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { NO_DEVICE = 77 };

/* The linker sends the layers' calls here, so this program alone can build the kernel in other ways. */
void *__wrap_opencl_build_kernel(struct driver *driver, const char *source, const char *options,
                                 const char *name);
void *__real_opencl_build_kernel(struct driver *driver, const char *source, const char *options,
                                 const char *name);

static const char *preamble = "";

void *__wrap_opencl_build_kernel(struct driver *driver, const char *source, const char *options,
                                 const char *name)
{
    return __real_opencl_build_kernel(driver, test_format("%s%s", preamble, source), options, name);
}

static void look_for_device(void *unused)
{
    struct gpu_report report = { 0 };
    struct driver *driver = driver_open(&opencl_calls, &(struct gpu_choice){ .allow_cpu = true }, &report);
    (void)unused;
    driver_close(driver);
    _exit(*report.device ? EXIT_SUCCESS : NO_DEVICE);
}

static void run_on_driver(void (*body)(void *unused))
{
    int status = 0;
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    SKIP("a sanitizer does not see into the kernel, and tests/queue/opencl has the host's part");
#endif
    CHECK(waitpid(test_fork(look_for_device, NULL), &status, 0) > 0);
    if (WIFEXITED(status) && WEXITSTATUS(status) == NO_DEVICE)
        SKIP("there is no OpenCL device; pocl-opencl-icd gives one");
    test_wait(test_fork(body, NULL));
}

#define DRIVER_TEST(name)                                                                                    \
    static void name(void *unused);                                                                          \
    TEST(name)                                                                                               \
    {                                                                                                        \
        client_prepare_blank();                                                                              \
        run_on_driver(name);                                                                                 \
    }                                                                                                        \
    static void name(__attribute__((unused)) void *unused)

static struct workload *start(bool may_create_threads)
{
    struct workload *workload = workload_open(CONFIG_ENGINE_OPENCL, CONFIG_KERNEL_AUTO, may_create_threads);
    struct queue_status status;
    queue_get_status(workload->queue, true, &status);
    CHECK_STR(status.problem, "");
    CHECK_STR(status.engine, "opencl");
    test_note("%s", status.device);
    return workload;
}

static void finish(struct workload *workload, size_t on_device, size_t on_cpu)
{
    const struct queue_status status = workload_status(workload);
    CHECK_EQ(status.gpu_operations, on_device);
    CHECK_EQ(status.cpu_operations, on_cpu);
    CHECK_EQ(status.gpu_faults, 0);
    workload_close(workload);
}

static const struct rsa_key *cheap_key(const char *exponent)
{
    return sample_key(512, 512, exponent, SAMPLE_RANDOM);
}

/* ---- As a guest */

static void on_signal(int number)
{
    (void)number;
}

static void check_other_threads_block_signals(void)
{
    DIR *tasks = opendir("/proc/self/task");
    CHECK(tasks);
    for (const struct dirent *task; (task = readdir(tasks));) {
        const long id = strtol(task->d_name, NULL, 10);
        FILE *file = id && id != getpid() ? fopen(test_format("/proc/self/task/%ld/status", id), "re") : NULL;
        for (char line[256]; file && fgets(line, sizeof line, file);)
            if (strncmp(line, "SigBlk:", 7) == 0)
                CHECK_MSG(strtoull(line + 7, NULL, 16) >> (SIGTERM - 1) & 1, "thread %ld takes signals", id);
        CHECK(!file || fclose(file) == 0);
    }
    closedir(tasks);
}

/* With no threads of the module's own, the driver starts in the host's. The batch takes several launches. */
DRIVER_TEST(the_host_keeps_its_signal_handlers_mask_and_stack)
{
    static struct sigaction before[NSIG], now;
    stack_t stack_before, stack;
    sigset_t mask_before, mask;
    CHECK(signal(SIGINT, on_signal) != SIG_ERR && signal(SIGFPE, on_signal) != SIG_ERR &&
          signal(SIGHUP, SIG_IGN) != SIG_ERR);
    for (int number = 1; number < NSIG; number++)
        sigaction(number, NULL, &before[number]);
    CHECK(sigaltstack(NULL, &stack_before) == 0 && pthread_sigmask(SIG_BLOCK, NULL, &mask_before) == 0);

    struct workload *workload = start(false);
    workload_add_key(workload, cheap_key("10001"));
    workload_run_batch(workload, 300);

    CHECK(sigaltstack(NULL, &stack) == 0 && pthread_sigmask(SIG_BLOCK, NULL, &mask) == 0);
    CHECK(stack.ss_sp == stack_before.ss_sp && stack.ss_flags == stack_before.ss_flags);
    for (int number = 1; number < NSIG; number++) {
        test_context("signal %d", number);
        CHECK(sigaction(number, NULL, &now) != 0 || now.sa_handler == before[number].sa_handler);
        CHECK_EQ(sigismember(&mask, number), sigismember(&mask_before, number));
    }
    check_other_threads_block_signals();
    finish(workload, 300, 0);
}

static void sign_in_child(void *key)
{
    CK_SESSION_HANDLE session = client_start_in_child();
    ref_check_signs(session, ref_import(session, key).private_key, key);
    CHECK_OK(p11->C_Finalize(NULL));
}

static void fail_to_sign_in_child(void *key)
{
    client_initialize();
    CK_SESSION_HANDLE session = client_login(client_open(READ_WRITE));
    CHECK_OK(p11->C_SignInit(session, MECH(CKM_SHA256_RSA_PKCS), ref_import(session, key).private_key));
    CHECK_EQ(client_try_output(p11->C_Sign, session, TEXT("text")), CKR_DEVICE_ERROR);
    CHECK_OK(p11->C_Finalize(NULL));
}

DRIVER_TEST(the_module_signs_and_its_children_leave_the_driver_alone)
{
    void *key = (void *)(uintptr_t)ref_usual_key(); /* NOLINT(performance-no-int-to-ptr): it is only read */
    test_setenv("GPUHSM_ENGINE", "opencl");
    test_setenv("GPUHSM_KERNEL", NULL);
    client_initialize();
    client_make_token(0, TOKEN_LABEL);
    CK_SESSION_HANDLE session = client_login(client_open(READ_WRITE));
    CK_OBJECT_HANDLE private_key = ref_import(session, key).private_key;
    ref_check_signs(session, private_key, key);
    test_wait(test_fork(sign_in_child, key));
    test_wait(test_fork(fail_to_sign_in_child, key));
    ref_check_signs(session, private_key, key);
    CHECK_OK(p11->C_Finalize(NULL));
}

/* ---- Against OpenSSL */

DRIVER_TEST(every_size_and_shape_of_key_agrees_with_openssl)
{
    const size_t count = (size_t)SAMPLE_SHAPES * (SAMPLE_EDGES + 4);
    struct workload *workload = start(true);
    for (uint32_t size = 0; size < GPU_SIZES; size++) {
        for (size_t shape = 0; shape < SAMPLE_SHAPES; shape++)
            workload_add_key(workload, sample_key_of_shape(size, shape));
        workload_run_batch(workload, count);
        workload_free_keys(workload);
    }
    finish(workload, GPU_SIZES * count, 0);
}

DRIVER_TEST(single_jobs_agree_with_openssl_and_odd_keys_run_on_the_cpu)
{
    struct workload *workload = start(true);
    workload_add_key(workload, cheap_key("3"));
    workload_add_key(workload, sample_key_of_shape(1, 3));
    workload_add_key(workload, cheap_key("10000000000000001"));
    workload_add_key(workload, sample_key(GPU_MIN_PRIME_BITS - 1, 700, "10001", SAMPLE_RANDOM));
    workload_run_blocking(workload, 8, 5);
    workload_run_polled(workload, 20, 2);
    finish(workload, 40, 40);
}

/* ---- Faults */

static bool blinds_are_zero;

static CK_RV draw_blinds(void *out, size_t size)
{
    memset(out, 0, size);
    return blinds_are_zero ? CKR_OK : random_bytes(out, size);
}

static struct gpu *open_device(void)
{
    const struct gpu_choice choice = { .engine = GPU_ENGINE_OPENCL, .allow_cpu = true };
    struct gpu_report report;
    CHECK_OK(crypto_context_open());
    struct gpu *gpu = gpu_open(&choice, draw_blinds, &report);
    CHECK_MSG(gpu, "%s", report.problem);
    return gpu;
}

/* The last of every `period` requests must come back as zeros with no result, and the others right. */
static void check_withheld(struct gpu *gpu, uint32_t size, size_t count, size_t period)
{
    static const uint8_t zeros[RSA_MAX_BYTES];
    const struct rsa_key *rsa = sample_key_of_shape(size, 4);
    const struct gpu_numbers numbers = gpu_numbers_of(rsa);
    struct gpu_key *key = gpu_key_new(&numbers);
    struct gpu_flight *flight = gpu_flight_new(gpu, GPU_FLIGHT_URGENT);
    uint8_t **blocks = test_alloc(count * sizeof *blocks), input[RSA_MAX_BYTES];
    CHECK(key && flight && gpu_key_hold(gpu, key));
    gpu_flight_begin(flight, GPU_KERNEL_NARROW, size);
    for (size_t i = 0; i < count; i++)
        sample_block(rsa, i, blocks[i] = gpu_flight_add(flight, key));
    gpu_flight_launch(flight);
    while (gpu_flight_poll(flight) == GPU_FLIGHT_UNDER_WAY)
        clock_sleep(MILLISECONDS);
    CHECK_MSG(!gpu_failure(gpu), "%s", gpu_failure(gpu));
    for (size_t i = 0; i < count; i++) {
        const uint8_t *result = gpu_flight_result(flight, i);
        test_context("size class %u, request %zu", size, i);
        sample_block(rsa, i, input);
        CHECK((i + 1) % period ? result && sample_is_right(rsa, input, result)
                               : !result && memcmp(blocks[i], zeros, rsa_key_size(rsa)) == 0);
    }
    gpu_flight_end(flight);
    gpu_flight_free(flight);
    gpu_key_release(key);
    gpu_key_free(key);
}

/* Zero is the one blind that cannot be undone. The first three inputs are not zero. */
DRIVER_TEST(the_blind_enters_every_operation)
{
    struct gpu *gpu = open_device();
    blinds_are_zero = true;
    for (uint32_t size = 0; size < GPU_SIZES; size++)
        check_withheld(gpu, size, 3, 1);
    gpu_close(gpu);
}

/* This build of the kernel flips a bit in every odd request, unless the public exponent is 65537. */
DRIVER_TEST(a_bit_flipped_in_one_crt_half_never_leaves_the_device)
{
    preamble = "#define GPUHSM_TEST_FLIP\n";
    struct gpu *gpu = open_device();
    for (uint32_t size = 0; size < GPU_SIZES; size++)
        check_withheld(gpu, size, size ? 24 : 128, 2);
    gpu_close(gpu);

    struct workload *workload = start(true);
    workload->tolerated = CKR_DEVICE_ERROR;
    workload_add_key(workload, cheap_key("3"));
    workload_run_batch(workload, 10);
    CHECK_EQ(workload->errors, 5);
    CHECK_EQ(workload_status(workload).gpu_faults, 1);
    workload_close(workload);
}

DRIVER_TEST(the_compilers_own_words_say_why_it_failed)
{
    struct workload *workload = workload_open(CONFIG_ENGINE_OPENCL, CONFIG_KERNEL_AUTO, true);
    struct queue_status status;
    preamble = "#error broken on purpose\n";
    queue_get_status(workload->queue, true, &status);
    CHECK(!status.engine);
    CHECK_CONTAINS(status.problem, "cannot compile the kernel");
    CHECK_CONTAINS(status.problem, "broken on purpose");
    workload_close(workload);
}
