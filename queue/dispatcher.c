#include "queue/dispatcher.h"

#include "common/clock.h"
#include "queue/threads.h"

#include <sched.h>
#include <string.h>

enum job_state { JOB_WAITING, JOB_ASLEEP, JOB_NUDGED, JOB_DONE };
enum seat { SEAT_FREE, SEAT_TAKEN, SEAT_BEING_LEFT };

/* Launches are spread so that about this many flights overlap, and a new job never waits long for the next.
 */
enum { FLIGHTS_OVERLAPPING = 16 };
#define LONGEST_SPACING (200 * MICROSECONDS)

/* The driver spins, since a sleep would add a tenth to the latency, unless the GPU is this slow to answer. */
#define LONGEST_SPIN (5 * MILLISECONDS)

void dispatcher_init(struct dispatcher *dispatcher, struct engines *engines)
{
    *dispatcher = (struct dispatcher){ .engines = engines };
}

void dispatcher_destroy(struct dispatcher *dispatcher)
{
    for (size_t i = 0; i < DISPATCHER_FLIGHTS; i++)
        gpu_flight_free(dispatcher->flights[i].flight);
}

static void list_append(struct job_list *list, struct queue_job *job)
{
    job->next = NULL;
    *(list->count++ ? &list->last->next : &list->first) = job;
    list->last = job;
}

static struct queue_job *list_take(struct job_list *list)
{
    struct queue_job *job = list->first;
    list->first = job->next;
    list->count--;
    return job;
}

/* From here on the job's memory may be gone. */
static void mark_done(struct queue_job *job)
{
    if (job && atomic_exchange(&job->state, JOB_DONE) == JOB_ASLEEP)
        threads_wake(&job->state);
}

/*
 * One thread can wake only 600,000 others a second. So the blocking jobs become a binary tree, in which each
 * caller wakes two more before it returns. Nothing orders the polls of other jobs, so they stay out of it.
 */
static void release_jobs(struct dispatcher *dispatcher, struct job_list *jobs)
{
    struct job_list tree = { 0 };
    struct queue_job *parent = NULL;
    while (jobs->count) {
        struct queue_job *job = list_take(jobs);
        if (!job->blocking) {
            mark_done(job);
            continue;
        }
        list_append(&tree, job);
        if (!parent) {
            parent = job;
        } else if (!parent->wakes[0]) {
            parent->wakes[0] = job;
        } else {
            parent->wakes[1] = job;
            parent = parent->next;
        }
    }
    dispatcher->blocking_jobs -= tree.count;
    mark_done(tree.first);
}

static void empty_inbox(struct dispatcher *dispatcher)
{
    if (!dispatcher->inbox)
        return;
    struct queue_job *oldest = NULL, *next;
    for (struct queue_job *job = atomic_exchange(&dispatcher->inbox, NULL); job; job = next) {
        next = job->next;
        job->next = oldest;
        oldest = job;
        __builtin_prefetch(job->in);
    }
    for (struct queue_job *job = oldest; job; job = next) {
        next = job->next;
        dispatcher->blocking_jobs += job->blocking;
        list_append(&dispatcher->waiting[job->key->size], job);
    }
}

static bool land(struct dispatcher *dispatcher, struct dispatched_flight *slot, uint64_t now)
{
    const enum gpu_flight_state state = gpu_flight_poll(slot->flight);
    if (state == GPU_FLIGHT_UNDER_WAY)
        return false;
    size_t index = 0, good = 0;
    for (struct queue_job *job = slot->jobs.first; job && state == GPU_FLIGHT_LANDED; job = job->next) {
        const uint8_t *result = gpu_flight_result(slot->flight, index++);
        if (result) {
            memcpy(job->out, result, job->key->block_bytes);
            job->succeeded = true;
            good++;
        }
    }
    gpu_flight_end(slot->flight);
    engines_note_flight(dispatcher->engines, GPU_KERNEL_NARROW, good, slot->jobs.count - good);
    release_jobs(dispatcher, &slot->jobs);
    dispatcher->flight_time += (now - slot->launched_at) / 8 - dispatcher->flight_time / 8;
    return true;
}

/* Sends off one size's waiting jobs if that is due. The sizes take turns. */
static bool launch(struct dispatcher *dispatcher, struct dispatched_flight *slot, uint64_t now)
{
    uint32_t size = dispatcher->next_size;
    for (uint32_t i = 0; i < GPU_SIZES && !dispatcher->waiting[size].count; i++)
        size = (size + 1) % GPU_SIZES;
    struct job_list *waiting = &dispatcher->waiting[size];
    const size_t capacity = gpu_flight_capacity(GPU_FLIGHT_URGENT, GPU_KERNEL_NARROW, size);
    if (!waiting->count || (waiting->count < capacity && now < dispatcher->next_launch_at))
        return false;
    dispatcher->next_size = (size + 1) % GPU_SIZES;

    struct engines *engines = dispatcher->engines;
    if (engines->state != GPU_RUNNING ||
        (!slot->flight && !(slot->flight = gpu_flight_new(engines->gpu, GPU_FLIGHT_URGENT)))) {
        release_jobs(dispatcher, waiting);
        return true;
    }
    gpu_flight_begin(slot->flight, GPU_KERNEL_NARROW, size);
    while (waiting->count && slot->jobs.count < capacity) {
        struct queue_job *job = list_take(waiting);
        memcpy(gpu_flight_add(slot->flight, job->key->gpu), job->in, job->key->block_bytes);
        list_append(&slot->jobs, job);
    }
    gpu_flight_launch(slot->flight);

    const uint64_t spacing = dispatcher->flight_time / FLIGHTS_OVERLAPPING;
    slot->launched_at = now;
    dispatcher->next_launch_at = now + (spacing < LONGEST_SPACING ? spacing : LONGEST_SPACING);
    return true;
}

/* One round of the driver's work. Returns how long ago a flight last left or landed. */
static uint64_t drive(struct dispatcher *dispatcher)
{
    const uint64_t now = clock_now();
    struct dispatched_flight *free_slot = NULL;
    bool progress = false, busy = false;
    for (size_t i = 0; i < DISPATCHER_FLIGHTS; i++) {
        struct dispatched_flight *slot = &dispatcher->flights[i];
        progress |= slot->jobs.count && land(dispatcher, slot, now);
        busy |= slot->jobs.count > 0;
        if (!free_slot && !slot->jobs.count)
            free_slot = slot;
    }
    if (!busy)
        dispatcher->next_launch_at = 0;
    empty_inbox(dispatcher);
    progress |= free_slot && launch(dispatcher, free_slot, now);
    if (progress)
        dispatcher->last_progress_at = now;
    return now - dispatcher->last_progress_at;
}

/* Fails only while a driver sits that has yet to look for a successor. */
static bool take_seat(struct dispatcher *dispatcher)
{
    for (uint32_t spins = 1;; spins++) {
        uint32_t seat = dispatcher->seat;
        if (seat == SEAT_TAKEN)
            return false;
        if (seat == SEAT_FREE && atomic_compare_exchange_strong(&dispatcher->seat, &seat, SEAT_TAKEN))
            return true;
        if (spins % 64)
            threads_pause();
        else
            sched_yield();
    }
}

static struct queue_job *first_blocking(const struct job_list *list)
{
    struct queue_job *job = list->first;
    while (job && !job->blocking)
        job = job->next;
    return job;
}

/* A blocking job that is not done, and if possible one that will be around for long. */
static struct queue_job *find_successor(const struct dispatcher *dispatcher)
{
    struct queue_job *successor = NULL, *job;
    uint64_t latest = 0;
    for (uint32_t size = 0; size < GPU_SIZES; size++)
        if ((job = first_blocking(&dispatcher->waiting[size])))
            return job;
    for (size_t i = 0; i < DISPATCHER_FLIGHTS; i++) {
        const struct dispatched_flight *slot = &dispatcher->flights[i];
        if (slot->launched_at >= latest && (job = first_blocking(&slot->jobs))) {
            successor = job;
            latest = slot->launched_at;
        }
    }
    return successor;
}

/*
 * No sleeper is left without a driver. A caller sleeps only after it has seen the seat taken with its job in
 * the inbox, so the search here finds that job or another. Whoever is nudged tries for the seat, and either
 * gets it or sees a driver that will come through here in its turn.
 */
static void leave_seat(struct dispatcher *dispatcher)
{
    dispatcher->seat = SEAT_BEING_LEFT;
    empty_inbox(dispatcher);
    struct queue_job *successor = dispatcher->blocking_jobs ? find_successor(dispatcher) : NULL;
    const bool asleep = successor && atomic_exchange(&successor->state, JOB_NUDGED) == JOB_ASLEEP;
    dispatcher->seat = SEAT_FREE;
    if (asleep)
        threads_wake(&successor->state);
}

void dispatcher_submit(struct dispatcher *dispatcher, struct queue_job *job)
{
    job->state = JOB_WAITING;
    job->succeeded = false;
    job->wakes[0] = job->wakes[1] = NULL;
    job->next = dispatcher->inbox;
    while (!atomic_compare_exchange_weak(&dispatcher->inbox, &job->next, job))
        continue;
}

void dispatcher_wait(struct dispatcher *dispatcher, struct queue_job *job)
{
    for (uint32_t state; (state = job->state) != JOB_DONE;) {
        if (state == JOB_NUDGED) {
            atomic_compare_exchange_strong(&job->state, &state, JOB_WAITING);
        } else if (take_seat(dispatcher)) {
            while (job->state != JOB_DONE)
                if (drive(dispatcher) > LONGEST_SPIN)
                    clock_sleep(100 * MICROSECONDS);
            leave_seat(dispatcher);
        } else if (atomic_compare_exchange_strong(&job->state, &state, JOB_ASLEEP)) {
            threads_sleep_on(&job->state, JOB_ASLEEP);
        }
    }
    mark_done(job->wakes[0]);
    mark_done(job->wakes[1]);
}

bool dispatcher_poll(struct dispatcher *dispatcher, struct queue_job *job)
{
    if (job->state != JOB_DONE && dispatcher->seat == SEAT_FREE && take_seat(dispatcher)) {
        drive(dispatcher);
        leave_seat(dispatcher);
    }
    return job->state == JOB_DONE;
}
