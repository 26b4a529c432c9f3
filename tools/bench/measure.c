#include "tools/bench/measure.h"

#include "common/clock.h"
#include "tools/bench/worker.h"
#include "tools/command.h"
#include "tools/io/output.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

enum { STACK_SIZE = 512 * 1024, MIN_SAMPLES = 4 };

struct thread {
    struct worker worker;
    struct group *group;
    pthread_t id;
    sem_t start;
};

struct group {
    struct thread *threads; /* those that make the load, and then the lone caller if there is one */
    size_t load_threads, size, opened, started;
    uint64_t deadline; /* of the round that is to start; 0 ends the threads */
    sem_t finished;
};

static void wait_for(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0 && errno == EINTR)
        continue;
}

static void *run_thread(void *argument)
{
    struct thread *thread = argument;

    for (wait_for(&thread->start); thread->group->deadline != 0; wait_for(&thread->start)) {
        worker_run(&thread->worker, thread->group->deadline);
        sem_post(&thread->group->finished);
    }
    return NULL;
}

static void start_round(struct group *group, uint64_t deadline)
{
    group->deadline = deadline;
    for (size_t i = 0; i < group->started; i++)
        sem_post(&group->threads[i].start);
}

static void run_round(struct group *group, uint64_t deadline)
{
    start_round(group, deadline);
    for (size_t i = 0; i < group->started; i++)
        wait_for(&group->finished);
}

static bool start_thread(struct group *group, struct thread *thread)
{
    pthread_attr_t attributes;

    group->opened++;
    CK_RV rv = worker_open(&thread->worker);
    if (rv != CKR_OK) {
        output_error("cannot prepare thread %zu: %s", group->opened, module_error(rv));
        return false;
    }
    thread->group = group;
    sem_init(&thread->start, 0, 0);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    int error = pthread_create(&thread->id, &attributes, run_thread, thread);
    pthread_attr_destroy(&attributes);
    if (error != 0)
        output_error("cannot start thread %zu: %s", group->opened, strerror(error));
    group->started += error == 0;
    return error == 0;
}

static bool start_group(struct group *group, const struct subject *subject, const struct workload *workload,
                        const struct method *method, const struct setting *setting)
{
    size_t samples = method->samples / group->size / 2 * 2;

    sem_init(&group->finished, 0, 0);
    if ((group->threads = calloc(group->size, sizeof(*group->threads))) == NULL) {
        output_error("out of memory");
        return false;
    }
    for (size_t i = 0; i < group->size; i++) {
        struct worker *worker = &group->threads[i].worker;
        bool lone = i >= group->load_threads;

        worker->subject = subject;
        worker->workload = workload;
        worker->interface = lone ? INTERFACE_BLOCKING : setting->interface;
        worker->width = lone ? 1 : (setting->in_flight + i) / group->load_threads;
        worker->max_samples = samples > MIN_SAMPLES ? samples : MIN_SAMPLES;
        worker->pause = lone ? MILLISECONDS : 0;
        if (!start_thread(group, &group->threads[i]))
            return false;
    }
    return true;
}

static void end_group(struct group *group)
{
    start_round(group, 0);
    for (size_t i = 0; i < group->started; i++) {
        pthread_join(group->threads[i].id, NULL);
        sem_destroy(&group->threads[i].start);
    }
    for (size_t i = 0; i < group->opened; i++)
        worker_close(&group->threads[i].worker);
    sem_destroy(&group->finished);
    free(group->threads);
}

/* Index i stands for one sample of one thread, or for an unused place in its array. */
static bool check_sample(void *context, size_t index)
{
    const struct group *group = context;
    const struct worker *worker = &group->threads[index % group->size].worker;
    size_t sample = index / group->size;

    return sample >= worker->sample_count ||
           workload_sample_is_correct(worker->workload, &worker->samples[sample]);
}

static bool check_results(struct group *group, const struct result *result)
{
    const char *interface = interface_names[result->setting.interface];
    const char *operation = operation_names[result->setting.operation];
    bool wrong = false;

    for (size_t i = 0; i < group->size; i++) {
        const struct worker *worker = &group->threads[i].worker;

        if (worker->error != CKR_OK) {
            output_error("%s cannot %s (%s): %s", result->name, operation, interface,
                         module_error(worker->error));
            return false;
        }
        wrong |= worker->wrong_result;
    }
    if (wrong ||
        !command_parallel_for(group->size * group->threads[0].worker.max_samples, check_sample, group)) {
        output_error("%s gave a wrong result (%s, %s, %s)", result->name, operation, interface,
                     key_name(result->setting.bits, (char[KEY_NAME_SIZE]){ 0 }));
        return false;
    }
    return !worker_interrupted;
}

static void sum_up(const struct group *group, uint64_t began, struct result *result)
{
    struct histogram latency = { 0 };
    uint64_t ended = began;

    for (size_t i = 0; i < group->load_threads; i++) {
        const struct worker *worker = &group->threads[i].worker;

        histogram_merge(&latency, &worker->latency);
        result->operations += worker->operations;
        result->checked += worker->workload->examples != NULL ? worker->operations : worker->sample_count;
        ended = worker->ended > ended ? worker->ended : ended;
    }
    result->seconds = (double)(ended - began) / SECONDS;
    result->per_second = (double)result->operations / result->seconds;
    result->p50_ms = histogram_percentile(&latency, 50);
    result->p99_ms = histogram_percentile(&latency, 99);
    if (group->size > group->load_threads) {
        result->lone_p50_ms = histogram_percentile(&group->threads[group->load_threads].worker.latency, 50);
        result->lone_p99_ms = histogram_percentile(&group->threads[group->load_threads].worker.latency, 99);
    }
}

/* The module counts the wide and latency tiles. The engine and the settings say what does the rest. */
static const char *usual_kernel(const struct subject *subject, const struct gpuhsm_status *status)
{
    if (strcmp(status->engine, "opencl") == 0)
        return "portable";
    return subject->module.config.kernel == CONFIG_KERNEL_SDPF ? "sdpf" : "narrow";
}

static void name_engine(const struct subject *subject, const struct gpuhsm_status *before,
                        const struct gpuhsm_status *after, struct result *result)
{
    uint64_t cpu = after->cpu_operations - before->cpu_operations + after->cpu_public_operations -
                   before->cpu_public_operations;
    uint64_t public = after->gpu_public_operations - before->gpu_public_operations;
    uint64_t gpu = after->gpu_operations - before->gpu_operations + public;
    uint64_t wide = after->wide_operations - before->wide_operations;
    uint64_t latency = after->latency_operations - before->latency_operations;
    uint64_t faults = after->gpu_faults - before->gpu_faults;
    const uint64_t counts[] = { wide, latency, gpu - wide - latency - public, public, cpu };
    const char *const names[] = { "wide", "latency", usual_kernel(subject, after), "public", "cpu" };
    char *at = result->engine, *end = at + sizeof(result->engine);

    at += snprintf(at, (size_t)(end - at), "%s", gpu > 0 ? after->engine : "cpu");
    if (gpu == 0 && faults == 0)
        return;
    for (size_t i = 0; i < sizeof(counts) / sizeof(*counts); i++) {
        if (counts[i] > 0)
            at += snprintf(at, (size_t)(end - at), ", %.1f%% %s",
                           100 * (double)counts[i] / (double)(cpu + gpu), names[i]);
    }
    if (faults > 0)
        snprintf(at, (size_t)(end - at), ", %llu GPU faults", (unsigned long long)faults);
    snprintf(result->device, sizeof(result->device), "%.*s", RESULT_TEXT_SIZE - 1, after->device);
}

static double processor_seconds(void)
{
    struct timespec used;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (double)used.tv_sec + (double)used.tv_nsec / SECONDS;
}

/* See clear_refs in proc(5). Where that cannot be written, the peak is that of all measurements so far. */
static void reset_peak_memory(void)
{
    FILE *file = fopen("/proc/self/clear_refs", "we");

    if (file != NULL) {
        fputs("5", file);
        fclose(file);
    }
}

static double peak_mib(void)
{
    struct rusage usage;

    return getrusage(RUSAGE_SELF, &usage) == 0 ? (double)usage.ru_maxrss / 1024 : 0;
}

static void time_round(struct group *group, const struct subject *subject, uint64_t duration,
                       struct result *result)
{
    struct gpuhsm_status before, after;

    subject_status(subject, 0, &before);
    double processor = processor_seconds();
    uint64_t began = clock_now();
    run_round(group, began + duration);
    result->cores = (processor_seconds() - processor) * SECONDS / (double)(clock_now() - began);
    result->peak_mib = peak_mib();
    subject_status(subject, 0, &after);

    sum_up(group, began, result);
    if (after.size > 0 && result->setting.interface != INTERFACE_LIBCRYPTO)
        name_engine(subject, &before, &after, result);
}

bool measure(const struct subject *subject, const struct workload *workload, const struct method *method,
             struct result *result)
{
    const struct setting *setting = &result->setting;
    bool lone = method->lone && setting->interface != INTERFACE_LIBCRYPTO;
    struct group group = { .load_threads = setting->threads, .size = setting->threads + lone };

    reset_peak_memory();
    bool ok = start_group(&group, subject, workload, method, setting);
    if (ok) {
        run_round(&group, clock_now() + method->warm_up);
        time_round(&group, subject, method->duration, result);
        ok = check_results(&group, result);
    }
    end_group(&group);
    return ok;
}
