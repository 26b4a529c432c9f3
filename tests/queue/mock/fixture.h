/* For a test program that is linked with the mock. */
#ifndef TESTS_QUEUE_MOCK_FIXTURE_H
#define TESTS_QUEUE_MOCK_FIXTURE_H

#include "tests/gpu/workload.h"
#include "tests/queue/mock/mock.h"
#include "tests/support/harness.h"

/* A case's first step. At its end the mock is reset, and the case fails if a driver's rule was broken. */
void fixture_begin(void);

/* The same check and reset, now. */
void fixture_end_round(void);

/* The threads of the test and the module, apart from the main one. */
size_t fixture_count_threads(void);

/* The number of cores that queues see when they are opened; FIXTURE_CORES until the case says otherwise. */
enum { FIXTURE_CORES = 4 };
void fixture_set_cores(uint32_t cores);

/*
 * The times that queues measure, as multiples of the nominal ones, so that no choice depends on the load of
 * the machine. A case begins with cores so slow that a GPU which runs gets all private operations.
 */
extern struct fixture_costs {
    _Atomic double cpu, cpu_public, gpu, latency_kernel;
    atomic_bool real; /* they measure for themselves */
} fixture_costs;

/* Moves the clock by which faults and demand age, and retries come due. Otherwise it stands still. */
void fixture_skip_seconds(unsigned seconds);

/* RSA-1024, which costs the mock least. */
const struct rsa_key *fixture_cheap_key(void);

/* A queue whose GPU is running, with that many different cheap keys. */
struct workload *fixture_start(enum config_engine engine, enum config_kernel kernel, bool may_create_threads,
                               size_t keys);

/* Waits for another thread to make the condition true. The harness's time limit ends a wait in vain. */
#define AWAIT(condition)                                                                                     \
    while (!(condition))                                                                                     \
    fixture_sleep()
void fixture_sleep(void);

#endif
