#include "tools/bench/options.h"
#include "tools/bench/plot.h"
#include "tools/bench/worker.h"
#include "tools/command.h"
#include "tools/io/output.h"
#include "tools/io/signals.h"

#include <stdlib.h>
#include <string.h>

struct bench {
    struct bench_options options;
    struct subject subject;
    struct report report;
    struct result results[RESULTS_MAX];
    size_t count;
};

static bool measure_setting(struct bench *bench, const struct workload *workload,
                            const struct setting *setting)
{
    const char *name = bench->options.name != NULL ? bench->options.name : bench->subject.name;

    if (bench->count == RESULTS_MAX) {
        output_error("a run takes at most %d settings", RESULTS_MAX);
        return false;
    }
    struct result *result = &bench->results[bench->count];
    result->setting = *setting;
    snprintf(result->name, sizeof(result->name), "%s",
             setting->interface == INTERFACE_LIBCRYPTO ? "libcrypto" : name);
    if (!measure(&bench->subject, workload, &bench->options.method, result))
        return false;
    bench->count++;
    return report_add(&bench->report, result);
}

static bool sweep_loads(struct bench *bench, const struct workload *workload, struct setting setting)
{
    static const struct list one = { { 1 }, 1 };
    const struct bench_options *options = &bench->options;
    bool batch = setting.interface == INTERFACE_BATCH, async = setting.interface == INTERFACE_ASYNC;
    const struct list *threads = batch || async ? &options->batch_threads : &options->threads;
    const struct list *widths = batch ? &options->batch_sizes : async ? &options->sessions : &one;

    for (size_t i = 0; i < threads->length * widths->length; i++) {
        unsigned long width = widths->values[i % widths->length];

        /* Threads share the asynchronous sessions, and need one each. */
        setting.threads = threads->values[i / widths->length];
        setting.in_flight =
            async ? (width > setting.threads ? width : setting.threads) : width * setting.threads;
        if (!measure_setting(bench, workload, &setting))
            return false;
    }
    return true;
}

static bool sweep_workloads(struct bench *bench, unsigned long bits, const struct key *keys)
{
    const struct bench_options *options = &bench->options;
    bool ok = true;

    for (size_t i = 0; ok && i < options->operations.length * options->keys.length; i++) {
        struct setting setting = { .operation =
                                       (enum operation)options->operations.values[i / options->keys.length],
                                   .bits = bits,
                                   .keys = options->keys.values[i % options->keys.length] };
        struct workload workload;

        ok = workload_make(&workload, &setting, keys);
        for (size_t j = 0; ok && j < options->interfaces.length; j++) {
            setting.interface = (enum interface)options->interfaces.values[j];
            ok = sweep_loads(bench, &workload, setting);
        }
        workload_free(&workload);
    }
    return ok;
}

static bool sweep_sizes(struct bench *bench)
{
    const struct bench_options *options = &bench->options;
    size_t count = list_largest(&options->keys);
    bool with_public =
        list_has(&options->operations, OPERATION_VERIFY) || list_has(&options->operations, OPERATION_ENCRYPT);
    bool ok = true;

    for (size_t i = 0; ok && i < options->bits.length; i++) {
        unsigned long bits = options->bits.values[i];
        struct key *keys = keys_generate(bits, count);

        ok = keys != NULL &&
             (!bench->subject.initialised || subject_add_keys(&bench->subject, keys, count, with_public)) &&
             sweep_workloads(bench, bits, keys);
        subject_drop_keys(&bench->subject);
        keys_free(keys, count);
    }
    return ok;
}

static bool open_subject(struct bench *bench)
{
    struct bench_options *options = &bench->options;
    struct gpuhsm_status status;

    if (options->interfaces.length == 1 && options->interfaces.values[0] == INTERFACE_LIBCRYPTO)
        return true;
    if (!subject_open(&bench->subject, options->module, options->token, options->pin_file))
        return false;
    for (size_t i = 0; i < options->interfaces.length; i++) {
        if (!subject_offers(&bench->subject, (enum interface)options->interfaces.values[i]))
            return false;
    }
    subject_status(&bench->subject, 0, &status);
    bool on_gpu = status.size > 0 && strcmp(status.engine, "cpu") != 0;
    if (options->batch_sizes.length == 0)
        options->batch_sizes = (struct list){ { on_gpu ? GPU_BATCH_SIZE : CPU_BATCH_SIZE }, 1 };
    if (options->sessions.length == 0)
        options->sessions = (struct list){ { on_gpu ? GPU_SESSIONS : CPU_SESSIONS }, 1 };
    return true;
}

/* The first signal lets calls end. Another module's may never do so. */
static bool run_measurements(struct bench *bench)
{
    signals_set_flag(bench->options.module == NULL ? &worker_interrupted : NULL);
    bench->report.lone = bench->options.method.lone;
    bool ok = open_subject(bench) && sweep_sizes(bench);
    subject_close(&bench->subject);
    signals_set_flag(NULL);
    if (worker_interrupted)
        output_error("interrupted");
    return ok && !worker_interrupted;
}

static bool show_saved(struct bench *bench, char **paths)
{
    for (; *paths != NULL; paths++) {
        if (!results_read(*paths, bench->results, &bench->count))
            return false;
    }
    for (size_t i = 0; i < bench->count; i++)
        bench->report.lone |= bench->results[i].lone_p50_ms > 0;
    for (size_t i = 0; i < bench->count; i++) {
        if (!report_add(&bench->report, &bench->results[i]))
            return false;
    }
    return true;
}

static int run_bench(int argc, char **argv)
{
    static struct bench bench;

    if (!bench_parse(argc, argv, &bench.options))
        return EXIT_USAGE;
    bench.report.json = bench.options.json;
    bool ok = optind < argc ? show_saved(&bench, argv + optind) : run_measurements(&bench);
    report_end(&bench.report);
    if (ok && bench.options.svg != NULL)
        ok = plot_write(bench.options.svg, bench.results, bench.count);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command bench_command = {
    .name = "bench",
    .summary = "Measure this module, another one or libcrypto",
    .help = bench_help,
    .run = run_bench,
};
