/*
 * Gathers single jobs, under any keys, into flights for one GPU. dispatcher.c begins with the state tables.
 *
 * It needs no thread. Jobs arrive in lock-free inboxes, and one of the callers at a time is the leader: it
 * launches flights and polls them. When its own job is done it gives up the lead, and the next caller to
 * arrive, or a sleeper that it wakes, takes over. With no job, nothing runs. Where the host allows threads, a
 * leader that leaves others waiting passes the lead to a poller thread instead, which keeps it while the load
 * lasts: CUDA sets up state in every thread that launches, and with thousands of callers that adds up.
 *
 * Leading is the one serial step, so the leader does no more than it must. The results of a complete flight
 * are copied out by its unloader, who is the caller of its first blocking job.
 *
 * Under a load at which sleeping and waking alone would keep every core busy, the dispatcher is in polling
 * mode. New callers then poll, as those of asynchronous jobs do, and yield their cores in between.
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
    enum gpu_kernel kernel;
    struct job_list jobs;
    struct queue_job *unloader; /* NULL if no job is blocking */
    bool lost;
    uint64_t launched_at;
};

struct dispatcher {
    struct {
        CACHE_ALIGNED _Atomic(struct queue_job *) top;
    } inboxes[DISPATCHER_INBOXES];
    CACHE_ALIGNED _Atomic uint32_t lead; /* an enum lead */
    _Atomic uint64_t next_poll_at;
    CACHE_ALIGNED _Atomic uint32_t polling_load; /* where polling mode begins; it follows the flight time */
    atomic_bool polling_mode;

    /* The rest belongs to the leader. */
    CACHE_ALIGNED struct engines *engines;
    struct device *device;
    struct job_list waiting[GPU_SIZES];
    struct dispatched_flight flights[DISPATCHER_FLIGHTS];
    size_t blocking_jobs; /* among those waiting */
    size_t jobs_under_way;
    uint32_t next_size;
    enum { POLLER_UNTRIED, POLLER_PRESENT, POLLER_ABSENT } poller;
    pthread_t poller_thread;
    _Atomic uint32_t poller_order; /* the one field here that the poller reads without the lead */
    uint64_t next_launch_at, last_progress_at;
    uint64_t flight_time; /* a moving average */
};

void dispatcher_init(struct dispatcher *dispatcher, struct engines *engines, struct device *device);
void dispatcher_destroy(struct dispatcher *dispatcher);

/* The job must be fresh, and its key held on the device. A job that is done says whether it succeeded. */
void dispatcher_submit(struct dispatcher *dispatcher, struct queue_job *job);

/* For a job marked as blocking: returns when it is done. */
void dispatcher_wait(struct dispatcher *dispatcher, struct queue_job *job);

/* For any other: moves all work along, without waiting, and says whether the job is done. */
bool dispatcher_poll(struct dispatcher *dispatcher, struct queue_job *job);

/* Whether a caller that finds this many jobs under way should poll, and not mark its job as blocking. */
bool dispatcher_in_polling_mode(struct dispatcher *dispatcher, uint32_t load);

/* For a job that is not marked as blocking: polls until it is done. */
void dispatcher_wait_polling(struct dispatcher *dispatcher, struct queue_job *job);

#endif
