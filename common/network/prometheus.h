/* The daemon's metrics in Prometheus's text format, for the daemon and the command. */
#ifndef COMMON_NETWORK_PROMETHEUS_H
#define COMMON_NETWORK_PROMETHEUS_H

#include "common/cryptoki.h"
#include "include/gpuhsm.h"

#include <stdio.h>

/* The names in the two must need no escaping. */
void prometheus_write(FILE *out, const struct gpuhsm_status *engines,
                      const struct gpuhsm_daemon_status *daemon);

#endif
