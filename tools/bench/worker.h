/* One thread's share of a measurement, through any of the interfaces. */
#ifndef TOOLS_BENCH_WORKER_H
#define TOOLS_BENCH_WORKER_H

#include "tools/bench/subject.h"
#include "tools/bench/workload.h"

#include <stdatomic.h>

/* Set by a signal: every worker ends its round. */
extern atomic_bool worker_interrupted;

/* Zero it, and fill in the first group. Whatever worker_open returns, worker_close follows. */
struct worker {
    const struct subject *subject;
    const struct workload *workload;
    enum interface interface;
    size_t width;       /* the requests that it keeps in flight */
    size_t max_samples; /* even, and at least 2 */
    uint64_t pause;     /* between blocking calls, in nanoseconds */

    /* Of the last round. */
    uint64_t operations, ended;
    struct histogram latency;
    struct example *samples; /* spread evenly; with prepared examples, every result is checked instead */
    size_t sample_count;
    CK_RV error;
    bool wrong_result;

    /* Private. The arrays have an element for each request in flight, but contexts has one for each key. */
    struct gpuhsm_request *requests;
    uint32_t *choices; /* the index of the prepared example, or else of the key */
    uint8_t *messages, *outputs;
    struct call *calls;
    size_t session_count;
    EVP_PKEY_CTX **contexts;
    uint64_t serial, next_sample, sample_gap;
    unsigned short random[3];
};

MUST_CHECK CK_RV worker_open(struct worker *worker);
void worker_close(struct worker *worker);

/* Makes at least one call, begins none after the deadline, and returns when all are over. */
void worker_run(struct worker *worker, uint64_t deadline);

#endif
