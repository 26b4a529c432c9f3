#include "common/network/prometheus.h"

#include <inttypes.h>
#include <math.h>

static void print_head(FILE *out, const char *name, const char *type, const char *help)
{
    fprintf(out, "# HELP gpuhsm_%s %s\n# TYPE gpuhsm_%s %s\n", name, help, name, type);
}

static void print_metric(FILE *out, const char *name, const char *type, const char *help, uint64_t value)
{
    print_head(out, name, type, help);
    fprintf(out, "gpuhsm_%s %" PRIu64 "\n", name, value);
}

/* The bound of bucket i is first * factor^i, and the last has none. */
static void print_histogram(FILE *out, const char *name, const char *help, const uint64_t *counts,
                            size_t buckets, double first, double factor, double sum)
{
    uint64_t total = 0;

    print_head(out, name, "histogram", help);
    for (size_t i = 0; i + 1 < buckets; i++)
        fprintf(out, "gpuhsm_%s_bucket{le=\"%.9g\"} %" PRIu64 "\n", name, first * pow(factor, (double)i),
                total += counts[i]);
    total += counts[buckets - 1];
    fprintf(out, "gpuhsm_%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", name, total);
    fprintf(out, "gpuhsm_%s_sum %.15g\ngpuhsm_%s_count %" PRIu64 "\n", name, sum, name, total);
}

static void print_operations(FILE *out, const char *key, const char *device, uint64_t count)
{
    fprintf(out, "gpuhsm_rsa_operations_total{key=\"%s\",device=\"%s\"} %" PRIu64 "\n", key, device, count);
}

void prometheus_write(FILE *out, const struct gpuhsm_status *engines,
                      const struct gpuhsm_daemon_status *daemon)
{
    print_head(out, "engine_info", "gauge", "The engine that runs under load, or none.");
    fprintf(out, "gpuhsm_engine_info{engine=\"%s\"} 1\n",
            engines->engine[0] != '\0' ? engines->engine : "none");
    print_metric(out, "uptime_seconds", "gauge", "Since the daemon started.", daemon->microseconds / 1000000);
    print_metric(out, "clients", "gauge", "Applications that are connected.", daemon->clients);
    print_metric(out, "connections", "gauge", "Their connections.", daemon->connections);
    print_metric(out, "keys_exposed", "gauge", "1 if keys in use can reach core dumps and swap.",
                 engines->keys_exposed);
    print_metric(out, "gpus_running", "gauge", "GPUs in use.", engines->gpus_running);
    print_metric(out, "gpus_failed", "gauge", "GPUs taken out of use after faults.", engines->gpus_failed);
    print_metric(out, "gpu_faults_total", "counter", "Results that failed their check.", engines->gpu_faults);
    print_metric(out, "calls_total", "counter", "Calls of all kinds.", daemon->calls);
    print_metric(out, "batches_total", "counter", "Batches, or parts of large ones.", daemon->batches);
    print_metric(out, "batch_requests_total", "counter", "The requests in them.", daemon->batch_requests);
    print_metric(out, "failed_batch_requests_total", "counter", "Those of them that failed.",
                 daemon->failed_batch_requests);
    print_head(out, "errors_total", "counter", "Calls and requests of batches that failed, by return code.");
    for (size_t i = 0; i < GPUHSM_ERROR_CODES && daemon->error_codes[i] != CKR_OK; i++)
        fprintf(out, "gpuhsm_errors_total{code=\"%#" PRIx64 "\"} %" PRIu64 "\n", daemon->error_codes[i],
                daemon->errors[i]);
    print_head(out, "operations_total", "counter", "Uses of a key that succeeded.");
    for (size_t i = 0; i < GPUHSM_OPERATION_KINDS && daemon->operations[i] > 0; i++)
        fprintf(out, "gpuhsm_operations_total{algorithm=\"%s\",function=\"%s\"} %" PRIu64 "\n",
                daemon->operation_algorithms[i], daemon->operation_functions[i], daemon->operations[i]);
    print_metric(out, "wrong_pins_total", "counter", "Wrong PINs.", daemon->wrong_pins);
    print_metric(out, "locked_user_pins", "gauge", "Tokens whose user PIN is locked.",
                 daemon->locked_user_pins);
    print_metric(out, "locked_so_pins", "gauge", "Tokens whose SO PIN is locked.", daemon->locked_so_pins);
    print_metric(out, "locked_out_peers", "gauge", "Use-only peers that must wait after wrong PINs.",
                 daemon->locked_out_peers);
    print_metric(out, "reload_failed", "gauge", "1 if the last SIGHUP left the old rules in force.",
                 daemon->reload_failed);
    print_metric(out, "lost_audit_records_total", "counter", "Lines that the audit log did not take.",
                 daemon->lost_audit_records);
    print_metric(out, "refused_connections_total", "counter", "Denied access, or over a limit.",
                 daemon->refused_connections);
    print_metric(out, "dropped_connections_total", "counter",
                 "For a malformed, oversized or stalled message.", daemon->dropped_connections);
    print_head(out, "rsa_operations_total", "counter", "Uses of an RSA key.");
    print_operations(out, "private", "cpu", engines->cpu_operations);
    print_operations(out, "private", "gpu", engines->gpu_operations);
    print_operations(out, "public", "cpu", engines->cpu_public_operations);
    print_operations(out, "public", "gpu", engines->gpu_public_operations);
    print_histogram(out, "flight_requests", "Requests in each launch on a GPU.", engines->gpu_batch_sizes,
                    GPUHSM_SIZE_BUCKETS, 1, 4,
                    (double)(engines->gpu_operations + engines->gpu_public_operations));
    print_histogram(out, "latency_seconds", "The time in the daemon of calls that end an operation.",
                    daemon->latency, GPUHSM_LATENCY_BUCKETS, 1e-6, 2, (double)daemon->latency_sum / 1e6);
}
