/* Every call to the driver in turn fails, hangs or flips a bit, and every request still gets its answer. */
#include "common/log.h"
#include "gpu/cuda/abi.h"
#include "gpu/rsa/wide_layout.h"
#include "tests/queue/mock/fixture.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NAME(name, parameters) #name,
static const char *const functions[] = { CUDA_ABI_FUNCTIONS(NAME) };

/* ---- The log */

static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static char errors[1 << 14];

/* The linker sends the layers' messages here. Only errors are kept. */
__attribute__((format(printf, 2, 3))) void __wrap_log_write(enum log_level level, const char *format, ...);

void __wrap_log_write(enum log_level level, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    pthread_mutex_lock(&log_lock);
    const size_t used = strlen(errors);
    if (level == LOG_LEVEL_ERROR)
        vsnprintf(errors + used, sizeof errors - used, format, arguments);
    pthread_mutex_unlock(&log_lock);
    va_end(arguments);
}

/* What has been logged since the last call. */
static const char *take_log(void)
{
    pthread_mutex_lock(&log_lock);
    const char *text = test_format("%s", errors);
    errors[0] = '\0';
    pthread_mutex_unlock(&log_lock);
    return text;
}

/* ---- One life of a queue */

static const struct rsa_key *keys[2];

static void begin(void)
{
    fixture_begin();
    fixture_set_cores(1);
    keys[0] = fixture_cheap_key();
    keys[1] = fixture_cheap_key();
    take_log();
}

static struct workload *start(enum config_engine engine, enum config_kernel kernel)
{
    struct workload *workload = workload_open(engine, kernel, true);
    struct queue_status status;
    queue_get_status(workload->queue, true, &status);
    workload_add_key(workload, keys[0]);
    workload_add_key(workload, keys[1]);
    return workload;
}

enum { REQUESTS = 4 + 6 + 8 };

static void use_every_interface(struct workload *workload)
{
    workload_run_batch(workload, 4);
    workload_run_polled(workload, 3, 2);
    workload_run_blocking(workload, 4, 2);
}

static bool is_in_use(struct workload *workload)
{
    const char *engine = workload_status(workload).engine;
    return engine && strcmp(engine, "cuda") == 0;
}

static void check_is_retired(struct workload *workload)
{
    const struct queue_status status = workload_status(workload);
    const struct mock_counts before = mock_counts();
    CHECK_STR(status.engine, "cpu");
    CHECK(*status.problem);
    CHECK(!status.gpu_faults || strstr(take_log(), status.problem));
    use_every_interface(workload);
    CHECK_EQ(workload_status(workload).cpu_operations, status.cpu_operations + REQUESTS);
    CHECK_EQ(mock_counts().launches, before.launches);
    CHECK_EQ(mock_counts().uploads, before.uploads);
}

static void finish(struct workload *workload)
{
    workload_close(workload);
    fixture_end_round();
    take_log();
}

/* A flipped bit may do no harm, and a stall shows only when there is work. */
static void check_verdict(struct workload *workload, enum mock_fault_kind kind)
{
    use_every_interface(workload);
    if (kind != MOCK_FLIPS || !is_in_use(workload))
        check_is_retired(workload);
}

/* Returns whether the fault hit. */
static bool try_while_starting(struct mock_fault fault)
{
    mock_inject(fault);
    struct workload *workload = start(CONFIG_ENGINE_AUTO, CONFIG_KERNEL_AUTO);
    mock_inject((struct mock_fault){ .kind = MOCK_NOTHING });
    const struct mock_counts counts = mock_counts();
    if (counts.injected) {
        check_verdict(workload, fault.kind);
        /* A driver that makes no context is an absent GPU, and not a faulty one. */
        CHECK(is_in_use(workload) || !counts.uploads || workload_status(workload).gpu_faults > 0);
    }
    finish(workload);
    return counts.injected;
}

static bool try_in_service(struct mock_fault fault)
{
    struct workload *workload = start(CONFIG_ENGINE_AUTO, CONFIG_KERNEL_AUTO);
    mock_inject(fault);
    use_every_interface(workload);
    workload_free_keys(workload);
    mock_inject((struct mock_fault){ .kind = MOCK_NOTHING });
    const bool hit = mock_counts().injected;
    if (hit) {
        workload_add_key(workload, keys[0]);
        check_verdict(workload, fault.kind);
        CHECK(is_in_use(workload) || workload_status(workload).gpu_faults > 0);
    }
    finish(workload);
    return hit;
}

/* These are made in the caller's thread, so nothing can be done if they never return. */
static bool is_asynchronous(const char *function)
{
    return strstr(
        "cuLaunchKernelEx cuMemcpyHtoDAsync_v2 cuStreamQuery cuCtxPushCurrent_v2 cuCtxPopCurrent_v2",
        function);
}

/* How often a life without faults calls each function, in its start and in its service. */
static void count_calls(unsigned starting[], unsigned serving[])
{
    struct workload *workload = start(CONFIG_ENGINE_AUTO, CONFIG_KERNEL_AUTO);
    CHECK(is_in_use(workload));
    for (size_t i = 0; i < TEST_COUNT(functions); i++)
        starting[i] = mock_calls_of(functions[i]);
    use_every_interface(workload);
    workload_free_keys(workload);
    for (size_t i = 0; i < TEST_COUNT(functions); i++)
        serving[i] = mock_calls_of(functions[i]) - starting[i];
    CHECK(workload_status(workload).gpu_operations > 0);
    CHECK_EQ(workload_status(workload).gpu_faults, 0);
    finish(workload);
}

/* Puts a fault in a function's first call and one that the seed picks; with $TEST_EVERY_CALL, in each. */
static unsigned try_calls(struct mock_fault fault, unsigned calls, bool (*try)(struct mock_fault))
{
    const unsigned picked = calls > 1 ? 1 + (unsigned)test_random_below(calls - 1) : 0;
    unsigned injected = 0;
    for (; fault.skipped < calls; fault.skipped++) {
        test_context("call %u of %s, %s", fault.skipped, fault.function,
                     try == try_in_service ? "in service" : "while starting");
        if (fault.skipped == 0 || fault.skipped == picked || getenv("TEST_EVERY_CALL"))
            injected += try(fault);
    }
    return injected;
}

static void try_every_function(enum mock_fault_kind kind)
{
    unsigned starting[TEST_COUNT(functions)], serving[TEST_COUNT(functions)], injected = 0;
    begin();
    count_calls(starting, serving);
    for (size_t i = 0; i < TEST_COUNT(functions); i++) {
        const struct mock_fault fault = { .kind = kind, .function = functions[i] };
        unsigned hit = try_calls(fault, starting[i], try_while_starting);
        if (kind != MOCK_BLOCKS || !is_asynchronous(functions[i]))
            hit += try_calls(fault, serving[i], try_in_service);
        CHECK(hit || !starting[i]);
        injected += hit;
    }
    test_note("%u faults", injected);
}

TEST(any_call_may_fail)
{
    try_every_function(MOCK_FAILS);
}

TEST(any_call_may_break_the_context)
{
    try_every_function(MOCK_BREAKS);
}

TEST(the_device_may_hang_from_any_call_on)
{
    try_every_function(MOCK_STALLS);
}

TEST(any_call_that_waits_for_the_device_may_never_return)
{
    try_every_function(MOCK_BLOCKS);
}

TEST(any_call_may_flip_a_bit)
{
    try_every_function(MOCK_FLIPS);
}

TEST(closing_ends_whatever_the_driver_does)
{
    begin();
    for (enum mock_fault_kind kind = MOCK_FAILS; kind <= MOCK_FLIPS; kind++) {
        struct workload *workload = start(CONFIG_ENGINE_AUTO, CONFIG_KERNEL_AUTO);
        use_every_interface(workload);
        AWAIT(!mock_counts().unfinished);
        mock_inject((struct mock_fault){ .kind = kind, .function = "cuCtxDestroy_v2" });
        workload_close(workload);
        CHECK_EQ(mock_counts().injected, 1);
        finish(workload);
    }
}

/* ---- Wrong results */

static void flip_in_launches(enum mock_site site, unsigned skipped, unsigned repeats)
{
    mock_inject((struct mock_fault){ MOCK_FLIPS, "cuLaunchKernelEx", skipped, repeats, .site = site });
}

TEST(a_bit_that_flips_anywhere_in_a_flight_costs_one_result)
{
    begin();
    for (unsigned i = 0; i < 2 * MOCK_BEHIND_THE_CHECK; i++) {
        const bool wide = i % 2;
        test_context("site %u, wide: %d", i / 2, wide);
        struct workload *workload = start(CONFIG_ENGINE_AUTO, wide ? CONFIG_KERNEL_WIDE : CONFIG_KERNEL_AUTO);
        const size_t count = wide ? 2 * WIDE_GROUP_REQUESTS : 10;
        flip_in_launches(i / 2, wide ? 3 : 0, 0); /* the flight's last launch */
        workload_run_batch(workload, count);
        workload_run_polled(workload, 1, 1);
        const struct queue_status status = workload_status(workload);
        CHECK_EQ(status.gpu_faults, 1);
        CHECK_EQ(status.cpu_operations, 1);
        CHECK_EQ(status.gpu_operations, count);
        CHECK_CONTAINS(take_log(), test_format("1 of %zu results were missing or wrong", count));
        finish(workload);
    }
}

TEST(a_gpu_that_keeps_giving_wrong_results_is_retired)
{
    begin();
    struct workload *workload = start(CONFIG_ENGINE_AUTO, CONFIG_KERNEL_AUTO);
    flip_in_launches(MOCK_RESULT, 0, 100);
    workload_run_polled(workload, 1, 2);
    CHECK(is_in_use(workload));
    workload_run_polled(workload, 1, 5);
    CHECK_EQ(workload_status(workload).gpu_faults, 3);
    CHECK_EQ(workload_status(workload).gpu_operations, 0);
    check_is_retired(workload);
}

TEST(a_wrong_known_answer_from_any_launch_keeps_the_gpu_out)
{
    begin();
    for (unsigned launch = 0;; launch++) {
        test_context("launch %u", launch);
        flip_in_launches(MOCK_BEHIND_THE_CHECK, launch, 0);
        struct workload *workload = start(CONFIG_ENGINE_AUTO, CONFIG_KERNEL_AUTO);
        if (!mock_counts().injected) {
            CHECK(launch >= GPU_SIZES);
            break;
        }
        CHECK_CONTAINS(workload_status(workload).problem, "known-answer");
        CHECK_EQ(workload_status(workload).gpu_faults, 1);
        CHECK_EQ(mock_counts().contexts, 0);
        check_is_retired(workload);
        finish(workload);
    }
}

TEST(a_named_engine_gives_errors_and_never_the_cpu)
{
    begin();
    for (enum mock_fault_kind kind = MOCK_FAILS; kind <= MOCK_STALLS; kind++) {
        struct workload *workload = start(CONFIG_ENGINE_CUDA, CONFIG_KERNEL_AUTO);
        workload->tolerated = CKR_DEVICE_ERROR;
        flip_in_launches(MOCK_ARITHMETIC, 0, 0);
        use_every_interface(workload);
        CHECK_EQ(workload->errors, 1);

        mock_inject((struct mock_fault){ .kind = kind, .function = "cuLaunchKernelEx" });
        use_every_interface(workload);
        CHECK_EQ(workload->errors, 1 + REQUESTS);
        CHECK(!workload_status(workload).engine);
        CHECK_EQ(workload_status(workload).cpu_operations, 0);
        finish(workload);
    }
}

/* ---- Faults under load */

TEST(callers_in_polling_mode_outlive_their_gpu)
{
    begin();
    for (enum mock_fault_kind kind = MOCK_FAILS; kind <= MOCK_STALLS; kind++) {
        struct workload *workload = start(CONFIG_ENGINE_AUTO, CONFIG_KERNEL_AUTO);
        mock_inject((struct mock_fault){ .kind = kind, .function = "cuLaunchKernelEx", .skipped = 3 });
        while (!mock_counts().injected) {
            workload_run_blocking(workload, 100, 5);
            workload_run_polled(workload, 10, 2);
        }
        check_verdict(workload, kind);
        finish(workload);
    }
}

TEST(the_cpu_serves_while_the_start_hangs)
{
    begin();
    fixture_set_cores(4);
    mock_inject((struct mock_fault){ .kind = MOCK_BLOCKS, .function = "cuInit" });
    struct workload *workload = workload_open(CONFIG_ENGINE_AUTO, CONFIG_KERNEL_AUTO, true);
    workload_add_key(workload, keys[0]);
    workload_run_batch(workload, 2100);
    AWAIT(*workload_status(workload).problem);
    CHECK_CONTAINS(workload_status(workload).problem, "hangs");
    check_is_retired(workload);
}

/* ---- Keys on a GPU that has failed */

static bool holds_key(void)
{
    uint8_t dp[64];
    CHECK(BN_bn2lebinpad(rsa_key_part(keys[0], RSA_DP), dp, sizeof dp) > 0);
    return mock_holds(dp + 4, 32);
}

TEST(keys_are_wiped_from_a_gpu_that_has_failed)
{
    static const struct {
        const char *function;
        bool while_loading;
    } rows[] = { { "cuMemHostAlloc", false }, { "cuMemcpyHtoDAsync_v2", false }, { "cuStreamQuery", true } };
    begin();
    for (size_t i = 0; i < TEST_COUNT(rows); i++) {
        test_context("%s", rows[i].function);
        const struct mock_fault fault = { .kind = MOCK_FAILS, .function = rows[i].function };
        struct workload *workload = start(CONFIG_ENGINE_AUTO, CONFIG_KERNEL_AUTO);
        if (!rows[i].while_loading) {
            workload_run_batch(workload, 2);
            CHECK(holds_key());
        }
        mock_inject(fault);
        workload_run_polled(workload, 1, 1);
        workload_free_keys(workload);
        CHECK_EQ(mock_counts().injected, 1);
        AWAIT(!mock_counts().unfinished);
        CHECK(!holds_key());
        finish(workload);
    }
}

TEST(a_wide_flight_whose_launches_stop_halfway_leaves_no_numbers_behind)
{
    begin();
    for (unsigned launched = 1; launched < 4; launched++) {
        test_context("after %u launches", launched);
        struct workload *workload = start(CONFIG_ENGINE_AUTO, CONFIG_KERNEL_WIDE);
        mock_inject((struct mock_fault){ MOCK_FAILS, "cuLaunchKernelEx", .skipped = launched });
        workload_run_batch(workload, 1);
        CHECK_EQ(mock_counts().injected, 1);
        AWAIT(!mock_counts().unfinished);
        CHECK(!mock_holds(MOCK_BLINDED_NUMBERS, sizeof MOCK_BLINDED_NUMBERS));
        finish(workload);
    }
}

TEST(the_log_tells_of_a_key_that_cannot_be_wiped)
{
    begin();
    struct workload *workload = start(CONFIG_ENGINE_AUTO, CONFIG_KERNEL_AUTO);
    workload_run_batch(workload, 2);
    mock_inject((struct mock_fault){ .kind = MOCK_STALLS });
    workload_free_keys(workload);
    CHECK_CONTAINS(take_log(), "could not be wiped");
}
