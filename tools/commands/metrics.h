/* The daemon's live figures, for gpuhsm status. docs/reference/daemon.md explains them. */
#ifndef TOOLS_COMMANDS_STATUS_DAEMON_H
#define TOOLS_COMMANDS_STATUS_DAEMON_H

#include "tools/token/module.h"

/* The counts at one moment. */
struct metrics {
    struct gpuhsm_status engines;
    struct gpuhsm_daemon_status daemon;
};

/* What happened between two readings. A mean or a latency is NAN if nothing happened that has one. */
struct rates {
    struct metrics last;
    double calls, gpu_operations, cpu_operations, public_operations; /* a second */
    double flight_size, batch_size;                                  /* means */
    double mean_ms, median_ms, p99_ms;                               /* the last two are upper bounds */
};

/* Each is false after saying what is wrong. The second takes a second. */
bool metrics_read(const struct module *module, struct metrics *metrics);
bool metrics_measure(const struct module *module, struct rates *rates);

void metrics_print_text(const struct rates *rates);
void metrics_print_json(const struct rates *rates);
void metrics_print_prometheus(const struct metrics *metrics);

#endif
