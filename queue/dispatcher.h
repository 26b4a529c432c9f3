/*
 * Gathers single jobs, under any keys, into flights for one GPU. dispatcher.c begins with the state tables.
 *
 * It needs no thread. Jobs arrive in lock-free inboxes, and one of the callers at a time is the leader: it
 * launches flights and polls them. When its own job is done it gives up the lead, and the next caller to
 * arrive, or a sleeper that it wakes, takes over. With no job, nothing runs. Where the host allows threads, a
 * leader that leaves others waiting passes the lead to a poller thread instead, which keeps it while the load
 * lasts: CUDA sets up state in every thread that launches, and with thousands of callers that adds up.
 *
 * The poller also leads while there are jobs with callbacks, so that those move with nobody polling.
 *
 * Leading is the one serial step, so the leader does no more than it must. The results of a complete flight
 * are copied out by its unloader, who is the caller of its first blocking job. If it has none, the first
 * thread to poll claims the flight, or after a moment the leader does.
 *
 * Under a load at which sleeping and waking alone would keep every core busy, the dispatcher is in polling
 * mode. New callers then poll, and yield their cores in between.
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

/* It belongs to the leader, except while it is being unloaded. */
struct dispatched_flight {
    CACHE_ALIGNED _Atomic enum { FLIGHT_FREE, FLIGHT_UNDER_WAY, FLIGHT_UNLOADING } state;
    struct gpu_flight *flight; /* made on first use */
    uint32_t generation;       /* of the device, when it was */
    uint32_t lane;
    enum gpu_kernel kernel;
    struct job_list jobs;
    struct queue_job *unloader; /* NULL if no job is blocking */
    bool lost;
    size_t company; /* the jobs that were under way with its launch */
    uint64_t launched_at, over_at;
};

/* Ends a job that has a callback, when the dispatcher is done with it. The job says whether it succeeded. */
typedef void dispatcher_finish(struct queue_job *job);

struct dispatcher {
    struct {
        CACHE_ALIGNED _Atomic(struct queue_job *) top;
    } inboxes[DISPATCHER_INBOXES];
    CACHE_ALIGNED _Atomic uint32_t lead; /* an enum lead */
    _Atomic uint64_t next_poll_at;
    CACHE_ALIGNED _Atomic uint32_t polling_load; /* where polling mode begins; it follows the flight time */
    atomic_bool polling_mode;
    dispatcher_finish *finish;
    CACHE_ALIGNED _Atomic uint32_t unclaimed;   /* a bit for each flight that waits for an unloader */
    CACHE_ALIGNED _Atomic size_t callback_jobs; /* from when they leave an inbox until they are unloaded */

    /* The rest belongs to the leader. */
    CACHE_ALIGNED struct engines *engines;
    struct device *device;
    struct job_list waiting[QUEUE_LANES];
    struct dispatched_flight flights[DISPATCHER_FLIGHTS];
    size_t blocking_jobs; /* among those waiting */
    size_t jobs_under_way, recent_peak;
    enum gpu_kernel last_kernels[QUEUE_LANES];
    uint32_t next_lane;
    bool has_poller;
    pthread_t poller_thread;
    _Atomic uint32_t poller_order; /* the one field here that the poller reads without the lead */
    uint64_t next_launch_at, last_progress_at, last_round_at;
    uint64_t flight_time; /* a moving average */
};

void dispatcher_init(struct dispatcher *dispatcher, struct engines *engines, struct device *device,
                     dispatcher_finish *finish);
void dispatcher_destroy(struct dispatcher *dispatcher);

/* The job must be fresh, and its key held on the device. A job that is done says whether it succeeded. */
void dispatcher_submit(struct dispatcher *dispatcher, struct queue_job *job);

/* For a job marked as blocking: returns when it is done. */
void dispatcher_wait(struct dispatcher *dispatcher, struct queue_job *job);

/* Moves all work along, without waiting. */
void dispatcher_poll(struct dispatcher *dispatcher);

/* Whether a caller that finds this many jobs under way should poll, and not mark its job as blocking. */
bool dispatcher_in_polling_mode(struct dispatcher *dispatcher, uint32_t load);

/* For a job with neither that mark nor a callback: polls until it is done. */
void dispatcher_wait_polling(struct dispatcher *dispatcher, struct queue_job *job);

#endif
