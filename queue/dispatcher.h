/*
 * Gathers single jobs, under any keys, into flights for one GPU.
 *
 * It needs no thread. Jobs arrive in lock-free inboxes, and one of the callers at a time is the driver: it
 * launches flights and watches them land. When its own job is done it leaves, and the next caller to arrive,
 * or a sleeper that it nudges, takes over. With no job, nothing runs. Where the host allows threads, a
 * driver that leaves others waiting passes the seat to a stand-by thread instead, which keeps it while the
 * load lasts: CUDA sets up state in every thread that launches, and with thousands of callers that adds up.
 *
 * The driver is the one serial step, so it does no more than it must. A flight that has landed is unloaded by
 * its captain, who is one of its own callers.
 *
 * In a crowd, when sleeping and waking alone would keep every core busy, callers do neither. They poll, as
 * those of asynchronous jobs do, and yield their cores to one another in between.
 */
#ifndef QUEUE_DISPATCHER_H
#define QUEUE_DISPATCHER_H

#include "queue/engines.h"

/* Following one list costs a cache miss a job; following several at once overlaps those. */
enum { DISPATCHER_FLIGHTS = 32, DISPATCHER_INBOXES = 8 };

struct job_list {
    struct queue_job *first, *last;
    size_t count;
};

/* It belongs to the driver, except while it is being unloaded. */
struct dispatched_flight {
    CACHE_ALIGNED _Atomic enum { FLIGHT_FREE, FLIGHT_UNDER_WAY, FLIGHT_UNLOADING } state;
    struct gpu_flight *flight; /* made on first use */
    enum gpu_kernel kernel;
    struct job_list jobs;
    struct queue_job *captain; /* NULL if no job is blocking */
    bool lost;
    uint64_t launched_at;
};

struct dispatcher {
    struct {
        CACHE_ALIGNED _Atomic(struct queue_job *) top;
    } inboxes[DISPATCHER_INBOXES];
    CACHE_ALIGNED _Atomic uint32_t seat; /* the driver's */
    _Atomic uint64_t next_poll_at;
    CACHE_ALIGNED _Atomic uint32_t crowd; /* how many jobs make one; it follows the flight time */
    atomic_bool crowded;

    /* The rest belongs to whoever has the seat. */
    CACHE_ALIGNED struct engines *engines;
    struct unit *unit;
    struct job_list waiting[GPU_SIZES];
    struct dispatched_flight flights[DISPATCHER_FLIGHTS];
    size_t blocking_jobs; /* among those waiting */
    uint32_t next_size;
    enum { STANDBY_UNTRIED, STANDBY_PRESENT, STANDBY_ABSENT } standby;
    pthread_t standby_thread;
    _Atomic uint32_t standby_order; /* the one field here that the stand-by reads without the seat */
    uint64_t next_launch_at, last_progress_at;
    uint64_t flight_time; /* a moving average */
};

void dispatcher_init(struct dispatcher *dispatcher, struct engines *engines, struct unit *unit);
void dispatcher_destroy(struct dispatcher *dispatcher);

/* The job must be fresh, and its key held on the device. A job that is done says whether it succeeded. */
void dispatcher_submit(struct dispatcher *dispatcher, struct queue_job *job);

/* For a job marked as blocking: returns when it is done. */
void dispatcher_wait(struct dispatcher *dispatcher, struct queue_job *job);

/* For any other: moves all work along, without waiting, and says whether the job is done. */
bool dispatcher_poll(struct dispatcher *dispatcher, struct queue_job *job);

/* Whether a caller that finds this many jobs under way should leave its job unmarked, and wait in the crowd.
 */
bool dispatcher_is_crowded(struct dispatcher *dispatcher, uint32_t load);
void dispatcher_wait_in_crowd(struct dispatcher *dispatcher, struct queue_job *job);

#endif
