/* For tests that need a real GPU. */
#ifndef TESTS_GPU_DEVICE_REAL_H
#define TESTS_GPU_DEVICE_REAL_H

#include "tests/gpu/workload.h"
#include "tests/support/harness.h"

/* A queue whose GPU is running. Skips the case if the machine or the build has none for these settings. */
struct workload *real_open(enum config_engine engine, enum config_kernel kernel);

#endif
