/* Finds and opens the GPUs that the settings allow. */
#ifndef QUEUE_STARTUP_H
#define QUEUE_STARTUP_H

#include "queue/engines.h"

/* Fills in the engines' units, and counts their faults. The report is of the first unit, or says why there is
 * none. */
void startup_open_units(struct engines *engines, struct gpu_report *report);

#endif
