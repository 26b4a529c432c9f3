/* Finding an OpenCL driver, and surviving a bad one. The system's loader has the mock as its only driver. */
#include "common/log.h"
#include "crypto/openssl/context.h"
#include "crypto/random.h"
#include "gpu/device.h"
#include "gpu/opencl/vendors.h"
#include "tests/gpu/workload.h"
#include "tests/queue/mock/icd.h"
#include "tests/support/harness.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOADER "libOpenCL.so.1"

/* The linker sends the layers' calls here. They never find CUDA, and find the loader unless it is hidden. */
void *__wrap_dlopen(const char *name, int flags);
void *__real_dlopen(const char *name, int flags);

static bool loader_is_missing;
static const char *vendors, *log_path;

void *__wrap_dlopen(const char *name, int flags)
{
    const bool hidden = strstr(name, "libcuda") || (loader_is_missing && strcmp(name, LOADER) == 0);
    return __real_dlopen(hidden ? test_format("/nowhere/%s", name) : name, flags);
}

static void register_driver(const char *name, const char *text)
{
    FILE *file = fopen(test_format("%s/%s", vendors, name), "we");
    CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static void prepare(void)
{
    Dl_info mock;
    CHECK(dladdr(__extension__(void *) icd.holds, &mock));
    vendors = test_scratch_dir();
    log_path = test_format("%s/log", vendors);
    register_driver("mock.icd", test_format("%s\n", mock.dli_fname));
    test_setenv("OCL_ICD_VENDORS", vendors);
    test_setenv("OCL_ICD_FILENAMES", NULL);
}

static void run_logged(void *body)
{
    CHECK(dup2(creat(log_path, S_IRUSR | S_IWUSR), STDERR_FILENO) >= 0);
    log_set_level(LOG_LEVEL_INFO);
    (*(void (**)(void))body)();
    CHECK_EQ(icd.live_objects, 0);
    CHECK_EQ(icd.unwiped_releases, 0);
}

/* The loader reads its registry once, so each case needs a process of its own. */
#define CHILD_TEST(name)                                                                                     \
    static void name(void);                                                                                  \
    TEST(name)                                                                                               \
    {                                                                                                        \
        prepare();                                                                                           \
        test_wait(test_fork(run_logged, &(void (*)(void)){ name }));                                         \
    }                                                                                                        \
    static void name(void)

static const char *log_so_far(void)
{
    static char text[1 << 16];
    const int descriptor = open(log_path, O_RDONLY);
    CHECK(read(descriptor, text, sizeof text - 1) >= 0 && close(descriptor) == 0);
    return text;
}

static const struct rsa_key *the_key(void)
{
    static const struct rsa_key *key;
    return key ? key : (key = sample_key(512, 512, "10001", SAMPLE_RANDOM));
}

static struct workload *start(enum config_engine engine, struct queue_status *status)
{
    struct workload *workload = workload_open(engine, CONFIG_KERNEL_AUTO, true);
    queue_get_status(workload->queue, true, status);
    workload_add_key(workload, the_key());
    return workload;
}

static void check_used(enum config_engine engine)
{
    struct queue_status status;
    icd.is_large = engine == CONFIG_ENGINE_AUTO;
    struct workload *workload = start(engine, &status);
    CHECK_STR(status.problem, "");
    CHECK_STR(status.engine, "opencl");
    CHECK_STR(status.device, ICD_DEVICE_NAME " (OpenCL 1.2)");
    workload_run_batch(workload, 3000);
    status = workload_status(workload);
    CHECK(status.gpu_operations > 0 && status.gpu_operations + status.cpu_operations == 3000);
    CHECK_EQ(status.gpu_faults, 0);
    workload_close(workload);
}

static void check_refused_by(enum config_engine engine, const char *why)
{
    const bool named = engine == CONFIG_ENGINE_OPENCL;
    struct queue_status status;
    struct workload *workload = start(engine, &status);
    CHECK_CONTAINS(status.problem, why);
    CHECK(named ? !status.engine : strcmp(status.engine, "cpu") == 0);

    const size_t calls = icd.calls;
    workload->tolerated = named ? CKR_DEVICE_ERROR : CKR_OK;
    workload_run_batch(workload, 1000);
    CHECK_EQ(workload->errors, named ? 1000 : 0);
    CHECK_EQ(icd.calls, calls);
    CHECK_CONTAINS(log_so_far(), why);
    workload_close(workload);
}

static void check_refused(const char *why)
{
    check_refused_by(CONFIG_ENGINE_AUTO, why);
    check_refused_by(CONFIG_ENGINE_OPENCL, why);
}

/* ---- The choice of a device */

CHILD_TEST(auto_uses_an_opencl_gpu_where_cuda_cannot_run)
{
    check_used(CONFIG_ENGINE_AUTO);
    CHECK_CONTAINS(log_so_far(), "not using CUDA: the NVIDIA driver is missing");
}

CHILD_TEST(auto_leaves_a_gpu_alone_that_is_slower_than_a_core)
{
    struct queue_status status;
    struct workload *workload = start(CONFIG_ENGINE_AUTO, &status);
    CHECK_STR(status.engine, "opencl");
    workload_run_batch(workload, 100);
    CHECK_EQ(workload_status(workload).cpu_operations, 100);
    workload_close(workload);
}

CHILD_TEST(a_cpu_device_is_used_only_when_opencl_is_named)
{
    icd.is_cpu = true;
    check_refused_by(CONFIG_ENGINE_AUTO, "no usable OpenCL GPU");
    check_used(CONFIG_ENGINE_OPENCL);
}

CHILD_TEST(auto_reaches_a_gpu_without_loading_a_cpu_driver)
{
    register_driver("pocl.icd", "libpocl.so.2\n");
    register_driver("gone.icd", "/nowhere/libgone.so\n");
    check_used(CONFIG_ENGINE_AUTO);
    CHECK(!__real_dlopen(LOADER, RTLD_NOW | RTLD_NOLOAD) &&
          !__real_dlopen("libpocl.so.2", RTLD_NOW | RTLD_NOLOAD));
}

CHILD_TEST(asking_for_all_gpus_finds_the_one_once)
{
    const struct config config = { .engine = CONFIG_ENGINE_OPENCL, .gpus = CONFIG_MOST_GPUS };
    struct queue_status status;
    struct queue *queue;
    CHECK_EQ(crypto_context_open(), CKR_OK);
    CHECK_EQ(queue_open(&config, true, &queue), CKR_OK);
    queue_get_status(queue, true, &status);
    CHECK(status.gpus_running == 1 && status.gpus_failed == 0);
    CHECK(!strstr(log_so_far(), "not using"));
    queue_close(queue);
}

CHILD_TEST(naming_a_cuda_kernel_rules_out_opencl)
{
    struct queue_status status;
    queue_get_status(workload_open(CONFIG_ENGINE_AUTO, CONFIG_KERNEL_NARROW, true)->queue, true, &status);
    CHECK_STR(status.engine, "cpu");
    queue_get_status(workload_open(CONFIG_ENGINE_OPENCL, CONFIG_KERNEL_SDPF, true)->queue, true, &status);
    CHECK(!status.engine && strstr(status.problem, "GPUHSM_KERNEL"));
    CHECK_EQ(icd.calls, 0);
}

CHILD_TEST(a_small_intel_gpu_gets_time_by_its_cores_and_not_its_execution_units)
{
    struct gpu_report report;
    icd.is_intel = true;
    struct gpu *gpu = gpu_open(&(struct gpu_choice){ .engine = GPU_ENGINE_OPENCL }, random_bytes, &report);
    CHECK(gpu);
    CHECK_EQ(gpu->driver->timeout / SECONDS, 213);
    gpu_close(gpu);
}

TEST(the_registry_is_read_as_the_loaders_read_it)
{
    static struct opencl_vendors found;
    prepare();
    register_driver("a.icd", "libfirst.so\r\n");
    register_driver("b.icd", "");
    register_driver("c.icd.disabled", "libdisabled.so\n");
    register_driver("d.icd", "/opt/libintelocl.so");
    test_setenv("OCL_ICD_FILENAMES", "libone.so::libtwo.so");
    opencl_vendors_read(&found);
    CHECK(found.has_cpu_driver);
    CHECK_EQ(found.count, 4);
    CHECK_STR(found.libraries[1], "libtwo.so");
    CHECK_STR(found.libraries[2], "libfirst.so");

    test_setenv("OCL_ICD_FILENAMES", NULL);
    test_setenv("OPENCL_VENDOR_PATH", vendors);
    const char *const ways[] = { "a.icd", test_format("%s/a.icd", vendors), "libfirst.so" };
    for (size_t i = 0; i < TEST_COUNT(ways); i++) {
        test_setenv("OCL_ICD_VENDORS", ways[i]);
        opencl_vendors_read(&found);
        CHECK(!found.has_cpu_driver && found.count == 1);
        CHECK_STR(found.libraries[0], "libfirst.so");
    }
}

/* ---- Drivers that are never used */

CHILD_TEST(a_missing_loader_is_named)
{
    loader_is_missing = true;
    check_refused("the OpenCL driver is missing: /nowhere/" LOADER);
}

CHILD_TEST(a_missing_driver_is_named)
{
    register_driver("mock.icd", "/nowhere/libgone.so\n");
    check_refused("the OpenCL driver is missing");
}

CHILD_TEST(a_missing_driver_is_named_beside_a_cpu_driver_too)
{
    register_driver("mock.icd", "/nowhere/libgone.so\n");
    register_driver("pocl.icd", "libpocl.so.2\n");
    check_refused_by(CONFIG_ENGINE_AUTO, "the OpenCL driver is missing: /nowhere/libgone.so");
}

CHILD_TEST(a_device_before_opencl_1_2_is_named)
{
    icd.is_too_old = true;
    check_refused("needs OpenCL 1.2");
}

CHILD_TEST(a_driver_that_cannot_compile_is_named)
{
    icd.cannot_compile = true;
    check_refused("cannot compile the kernel: error: out of registers");
    CHECK_CONTAINS(log_so_far(), "not using the GPU " ICD_DEVICE_NAME);
}

CHILD_TEST(a_driver_that_answers_wrongly_is_named)
{
    icd.answers_wrongly = true;
    check_refused("known-answer test");
    CHECK_CONTAINS(log_so_far(), "not using the GPU " ICD_DEVICE_NAME);
}

/* ---- Drivers that fail later */

static bool device_holds_key(void)
{
    uint8_t prime[64];
    CHECK(BN_bn2lebinpad(rsa_key_part(the_key(), RSA_P), prime, sizeof prime) > 0);
    return icd.holds(prime, sizeof prime);
}

CHILD_TEST(results_are_wiped_at_once_and_a_key_when_it_is_freed)
{
    struct queue_status status;
    struct workload *workload = start(CONFIG_ENGINE_OPENCL, &status);
    uint8_t block[128];
    sample_block(the_key(), SAMPLE_EDGES, block);
    CHECK_EQ(queue_run(workload->keys[0], block, block), CKR_OK);
    CHECK(!icd.holds(block, sizeof block) && device_holds_key());
    workload_free_keys(workload);
    CHECK(!device_holds_key());
    workload_close(workload);
}

CHILD_TEST(a_command_that_fails_on_the_device_ends_its_use)
{
    struct queue_status status;
    struct workload *workload = start(CONFIG_ENGINE_OPENCL, &status);
    workload_run_batch(workload, 5);
    icd.commands_fail = true;
    workload->tolerated = CKR_DEVICE_ERROR;
    workload_run_batch(workload, 5);
    CHECK_EQ(workload->errors, 5);
    CHECK_CONTAINS(workload_status(workload).problem, "a command on the device: OpenCL error -5");
    workload_free_keys(workload);
    CHECK(!device_holds_key());
    workload_close(workload);
}

CHILD_TEST(each_call_fails_in_turn_and_leaves_no_wrong_result_and_no_key)
{
    size_t failing_call = 0;
    for (bool failed = true; failed;) {
        struct queue_status status;
        test_context("call %zu", ++failing_call);
        icd.calls = 0;
        icd.failing_call = failing_call;
        struct workload *workload = start(CONFIG_ENGINE_OPENCL, &status);
        workload->tolerated = CKR_DEVICE_ERROR;
        workload_run_batch(workload, 70);
        workload_run_blocking(workload, 1, 1);
        failed = icd.calls >= failing_call;
        CHECK_EQ(workload->errors > 0, failed);
        icd.failing_call = 0;
        workload_free_keys(workload);
        CHECK(!device_holds_key());
        workload_close(workload);
        CHECK_EQ(icd.live_objects, 0);
    }
    CHECK(failing_call > 100);
}
