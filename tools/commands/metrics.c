#include "tools/commands/metrics.h"

#include "common/clock.h"
#include "tools/io/output.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* Then it needs no escaping in any of the formats. */
static void make_plain(char *name, size_t size)
{
    name[size - 1] = '\0';
    for (; *name != '\0'; name++)
        if (*name < ' ' || *name > '~' || *name == '"' || *name == '\\')
            *name = '?';
}

bool metrics_read(const struct module *module, struct metrics *metrics)
{
    metrics->engines.size = sizeof(metrics->engines);
    metrics->daemon.size = sizeof(metrics->daemon);
    CK_RV rv = module->vendor->get_status(0, &metrics->engines);

    if (rv == CKR_OK)
        rv = module->vendor->get_daemon_status(&metrics->daemon);
    for (size_t i = 0; rv == CKR_OK && i < GPUHSM_OPERATION_KINDS; i++) {
        make_plain(metrics->daemon.operation_algorithms[i], GPUHSM_NAME_SIZE);
        make_plain(metrics->daemon.operation_functions[i], GPUHSM_NAME_SIZE);
    }
    make_plain(metrics->engines.engine, sizeof(metrics->engines.engine));
    if (rv == CKR_FUNCTION_NOT_SUPPORTED)
        output_error("only a daemon has metrics; set GPUHSM_SOCKET or GPUHSM_SERVERS");
    else if (rv != CKR_OK)
        output_error("the daemon gives no status (PKCS#11 error %#lx)", rv);
    return rv == CKR_OK;
}

/* ---- Rates */

static double ratio(uint64_t amount, uint64_t count)
{
    return count > 0 ? (double)amount / (double)count : NAN;
}

static double bound_in_ms(size_t bucket)
{
    return (double)(UINT64_C(1) << bucket) / 1000;
}

static double percentile(const uint64_t *counts, uint64_t total, uint64_t percent)
{
    uint64_t seen = 0;

    for (size_t bucket = 0; total > 0 && bucket + 1 < GPUHSM_LATENCY_BUCKETS; bucket++)
        if ((seen += counts[bucket]) * 100 >= total * percent)
            return bound_in_ms(bucket);
    return total > 0 ? INFINITY : NAN;
}

static uint64_t count_errors(const struct gpuhsm_daemon_status *daemon)
{
    uint64_t total = 0;

    for (size_t i = 0; i < GPUHSM_ERROR_CODES; i++)
        total += daemon->errors[i];
    return total;
}

static size_t count_rows(const struct gpuhsm_daemon_status *daemon)
{
    size_t count = 0;

    while (count < GPUHSM_OPERATION_KINDS && daemon->operations[count] > 0)
        count++;
    return count;
}

/* What an earlier reading had for a row of a later one. */
static uint64_t count_before(const struct gpuhsm_daemon_status *first,
                             const struct gpuhsm_daemon_status *last, size_t row)
{
    for (size_t i = 0; i < GPUHSM_OPERATION_KINDS; i++)
        if (strcmp(first->operation_algorithms[i], last->operation_algorithms[row]) == 0 &&
            strcmp(first->operation_functions[i], last->operation_functions[row]) == 0)
            return first->operations[i];
    return 0;
}

bool metrics_measure(const struct module *module, struct rates *rates)
{
    struct metrics first;
    uint64_t latencies[GPUHSM_LATENCY_BUCKETS], timed = 0;

    if (!metrics_read(module, &first))
        return false;
    clock_sleep(SECONDS);
    if (!metrics_read(module, &rates->last))
        return false;
    if (rates->last.daemon.microseconds < first.daemon.microseconds + SECONDS / MICROSECONDS / 2) {
        output_error("the daemon has just been restarted; try again");
        return false;
    }
#define GROWTH(member) (rates->last.member - first.member)
    double seconds = (double)GROWTH(daemon.microseconds) / 1e6;
    uint64_t gpu_public = GROWTH(engines.gpu_public_operations);

    rates->calls = (double)(GROWTH(daemon.calls) - 2) / seconds; /* less this command's own two calls */
    rates->errors = (double)(count_errors(&rates->last.daemon) - count_errors(&first.daemon)) / seconds;
    for (size_t i = 0; i < count_rows(&rates->last.daemon); i++)
        rates->operations[i] =
            (double)(rates->last.daemon.operations[i] - count_before(&first.daemon, &rates->last.daemon, i)) /
            seconds;
    rates->gpu_operations = (double)GROWTH(engines.gpu_operations) / seconds;
    rates->cpu_operations = (double)GROWTH(engines.cpu_operations) / seconds;
    rates->public_operations = (double)(gpu_public + GROWTH(engines.cpu_public_operations)) / seconds;
    rates->flight_size = ratio(GROWTH(engines.gpu_operations) + gpu_public, GROWTH(engines.gpu_batches));
    rates->batch_size = ratio(GROWTH(daemon.batch_requests), GROWTH(daemon.batches));
    for (size_t i = 0; i < GPUHSM_LATENCY_BUCKETS; i++)
        timed += latencies[i] = GROWTH(daemon.latency[i]);
    rates->mean_ms = ratio(GROWTH(daemon.latency_sum), timed) / 1000;
    rates->median_ms = percentile(latencies, timed, 50);
    rates->p99_ms = percentile(latencies, timed, 99);
#undef GROWTH
    return true;
}

void metrics_print_text(const struct rates *rates)
{
    const struct gpuhsm_daemon_status *daemon = &rates->last.daemon;
    const struct gpuhsm_status *engines = &rates->last.engines;

    printf("Clients: %" PRIu64 " on %" PRIu64 " connections, up for %" PRIu64 " s\n", daemon->clients,
           daemon->connections, daemon->microseconds / 1000000);
    printf("Rates:   %.0f calls/s; RSA private %.0f/s on the GPU and %.0f/s on the CPU, public %.0f/s\n",
           rates->calls, rates->gpu_operations, rates->cpu_operations, rates->public_operations);
    for (size_t i = 0; i < count_rows(daemon); i++)
        printf("%-9s%s %s %.0f/s, %" PRIu64 " in all\n", i == 0 ? "Uses:" : "",
               daemon->operation_algorithms[i], daemon->operation_functions[i], rates->operations[i],
               daemon->operations[i]);
    printf("Errors:  %.0f/s, %" PRIu64 " in all", rates->errors, count_errors(daemon));
    for (size_t i = 0; i < GPUHSM_ERROR_CODES && daemon->error_codes[i] != CKR_OK; i++)
        printf("%s %" PRIu64 " of %#" PRIx64, i == 0 ? ":" : ",", daemon->errors[i], daemon->error_codes[i]);
    putchar('\n');
    if (!isnan(rates->flight_size))
        printf("Flights: %.1f requests each, on %" PRIu64 " GPU%s\n", rates->flight_size,
               engines->gpus_running, engines->gpus_running == 1 ? "" : "s");
    if (!isnan(rates->batch_size))
        printf("Batches: %.1f requests each\n", rates->batch_size);
    if (!isnan(rates->mean_ms))
        printf("Latency: mean %.3f ms, half within %.3f ms, 99%% within %.3f ms\n", rates->mean_ms,
               rates->median_ms, rates->p99_ms);
    printf("Faults:  %" PRIu64 " GPU results, %" PRIu64 " GPUs, %" PRIu64 " wrong PINs, %" PRIu64
           " audit records lost\n",
           engines->gpu_faults, engines->gpus_failed, daemon->wrong_pins, daemon->lost_audit_records);
    printf("Locked:  %" PRIu64 " user PINs, %" PRIu64 " SO PINs, %" PRIu64 " use-only peers\n",
           daemon->locked_user_pins, daemon->locked_so_pins, daemon->locked_out_peers);
    printf("Peers:   %" PRIu64 " refused, %" PRIu64 " dropped\n", daemon->refused_connections,
           daemon->dropped_connections);
    if (daemon->reload_failed)
        puts("Reload:  the last one failed, so the old rules still hold; the daemon's log says why");
}

static json_t *rounded(double value)
{
    return output_json_number(round(value * 1000) / 1000);
}

static json_t *errors_json(const struct gpuhsm_daemon_status *daemon)
{
    json_t *errors = json_object();
    char code[sizeof "0x" + 16];

    for (size_t i = 0; i < GPUHSM_ERROR_CODES && daemon->error_codes[i] != CKR_OK; i++) {
        snprintf(code, sizeof(code), "%#" PRIx64, daemon->error_codes[i]);
        json_object_set_new(errors, code, json_integer((json_int_t)daemon->errors[i]));
    }
    return errors;
}

static json_t *operations_json(const struct rates *rates)
{
    const struct gpuhsm_daemon_status *daemon = &rates->last.daemon;
    json_t *rows = json_array();

    for (size_t i = 0; i < count_rows(daemon); i++)
        json_array_append_new(rows, json_pack("{ss ss so sI}", "algorithm", daemon->operation_algorithms[i],
                                              "function", daemon->operation_functions[i], "per_s",
                                              rounded(rates->operations[i]), "total",
                                              (json_int_t)daemon->operations[i]));
    return rows;
}

json_t *metrics_json(const struct rates *rates)
{
    const struct gpuhsm_daemon_status *daemon = &rates->last.daemon;
    const struct gpuhsm_status *engines = &rates->last.engines;

    /* clang-format off */
    return json_pack("{so sI sI so so so so so so so so so sI sI sI sI sI sI sI so so so sI sI sI sI sI sI sb}",
        "uptime_s", rounded((double)daemon->microseconds / 1e6),
        "clients", (json_int_t)daemon->clients,
        "connections", (json_int_t)daemon->connections,
        "calls_per_s", rounded(rates->calls),
        "gpu_private_per_s", rounded(rates->gpu_operations),
        "cpu_private_per_s", rounded(rates->cpu_operations),
        "public_per_s", rounded(rates->public_operations),
        "mean_flight_size", rounded(rates->flight_size),
        "mean_batch_size", rounded(rates->batch_size),
        "mean_latency_ms", rounded(rates->mean_ms),
        "p50_within_ms", rounded(rates->median_ms),
        "p99_within_ms", rounded(rates->p99_ms),
        "gpus_running", (json_int_t)engines->gpus_running,
        "gpus_failed", (json_int_t)engines->gpus_failed,
        "gpu_faults", (json_int_t)engines->gpu_faults,
        "wrong_pins", (json_int_t)daemon->wrong_pins,
        "lost_audit_records", (json_int_t)daemon->lost_audit_records,
        "refused_connections", (json_int_t)daemon->refused_connections,
        "dropped_connections", (json_int_t)daemon->dropped_connections,
        "operations", operations_json(rates),
        "errors_per_s", rounded(rates->errors),
        "errors", errors_json(daemon),
        "batches", (json_int_t)daemon->batches,
        "batch_requests", (json_int_t)daemon->batch_requests,
        "failed_batch_requests", (json_int_t)daemon->failed_batch_requests,
        "locked_user_pins", (json_int_t)daemon->locked_user_pins,
        "locked_so_pins", (json_int_t)daemon->locked_so_pins,
        "locked_out_peers", (json_int_t)daemon->locked_out_peers,
        "reload_failed", daemon->reload_failed != 0);
    /* clang-format on */
}
