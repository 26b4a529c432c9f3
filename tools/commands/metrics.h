/* The daemon's metrics, for gpuhsm status (docs/reference/daemon.md). */
#ifndef TOOLS_COMMANDS_METRICS_H
#define TOOLS_COMMANDS_METRICS_H

#include "tools/token/module.h"

#include <jansson.h>

/* The counts at one moment. */
struct metrics {
    struct gpuhsm_status engines;
    struct gpuhsm_daemon_status daemon;
};

/* What happened between two readings. A mean or a latency is NAN if nothing happened that has one. */
struct rates {
    struct metrics last;
    double calls, errors, operations[GPUHSM_OPERATION_KINDS]; /* a second; the rows are those of last */
    double gpu_operations, cpu_operations, public_operations; /* a second */
    double flight_size, batch_size;                           /* means */
    double mean_ms, median_ms, p99_ms;                        /* the last two are upper bounds */
};

/* Each is false after saying what is wrong. metrics_measure takes a second. */
bool metrics_read(const struct module *module, struct metrics *metrics);
bool metrics_measure(const struct module *module, struct rates *rates);

void metrics_print_text(const struct rates *rates);
json_t *metrics_json(const struct rates *rates); /* NULL if memory runs out */

#endif
