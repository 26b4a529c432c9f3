/*
 * Gathers single jobs, under any keys, into flights for the narrow tile.
 *
 * It has no thread. Jobs arrive in a lock-free inbox, and one of the callers at a time is the driver: it
 * launches flights, watches them land and wakes their callers. When its own job is done it leaves, and the
 * next caller to arrive, or a sleeper that it nudges, takes over. With no job, nothing runs.
 */
#ifndef QUEUE_DISPATCHER_H
#define QUEUE_DISPATCHER_H

#include "queue/engines.h"

enum { DISPATCHER_FLIGHTS = 24 };

struct job_list {
    struct queue_job *first, *last;
    size_t count;
};

struct dispatched_flight {
    struct gpu_flight *flight; /* made on first use */
    struct job_list jobs;      /* empty while the flight is free */
    uint64_t launched_at;
};

struct dispatcher {
    CACHE_ALIGNED _Atomic(struct queue_job *) inbox;
    CACHE_ALIGNED _Atomic uint32_t seat; /* the driver's */

    /* The rest belongs to whoever has the seat. */
    CACHE_ALIGNED struct engines *engines;
    struct job_list waiting[GPU_SIZES];
    struct dispatched_flight flights[DISPATCHER_FLIGHTS];
    size_t blocking_jobs; /* waiting or in flight */
    uint32_t next_size;
    uint64_t next_launch_at, last_progress_at;
    uint64_t flight_time; /* a moving average */
};

void dispatcher_init(struct dispatcher *dispatcher, struct engines *engines);
void dispatcher_destroy(struct dispatcher *dispatcher);

/* The job's key must be held on the device. A job that is done says whether it succeeded. */
void dispatcher_submit(struct dispatcher *dispatcher, struct queue_job *job);

/* For a job marked as blocking: returns when it is done. */
void dispatcher_wait(struct dispatcher *dispatcher, struct queue_job *job);

/* For any other: moves all work along, without waiting, and says whether the job is done. */
bool dispatcher_poll(struct dispatcher *dispatcher, struct queue_job *job);

#endif
