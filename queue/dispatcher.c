#include "queue/dispatcher.h"

#include "common/clock.h"
#include "common/threads.h"

#include <sched.h>
#include <string.h>

enum job_state { JOB_WAITING, JOB_ASLEEP, JOB_NUDGED, JOB_CAPTAIN, JOB_DONE };
enum order { ORDER_NONE, ORDER_DRIVE, ORDER_QUIT };
enum seat { SEAT_FREE, SEAT_TAKEN, SEAT_BEING_LEFT };

/* Launches are spread so that about this many flights overlap, and a new job never waits long for the next.
 */
enum { FLIGHTS_OVERLAPPING = 12 };
#define LONGEST_SPACING (200 * MICROSECONDS)

/* A wider tree of wake-ups puts more threads on the cores at once than they can run, and measures slower. */
enum { WAKES_EACH = 2 };

/* The processor time of a sleep and its wake-up on a busy virtual machine, and about as much in yields. */
#define COST_OF_SLEEPING (12 * MICROSECONDS)
enum { MOST_YIELDS = 12 };

/* The driver spins, since a sleep would add a tenth to the latency, unless the GPU is this slow to answer. */
#define LONGEST_SPIN (5 * MILLISECONDS)

/* A round is wasted on each of thousands of jobs that are polled in a row. */
#define POLL_INTERVAL (5 * MICROSECONDS)

void dispatcher_init(struct dispatcher *dispatcher, struct engines *engines, struct unit *unit)
{
    *dispatcher = (struct dispatcher){ .engines = engines, .unit = unit, .crowd = UINT32_MAX };
}

static void give_order(struct dispatcher *dispatcher, enum order order)
{
    dispatcher->standby_order = order;
    threads_wake(&dispatcher->standby_order);
}

void dispatcher_destroy(struct dispatcher *dispatcher)
{
    if (dispatcher->standby == STANDBY_PRESENT) {
        give_order(dispatcher, ORDER_QUIT);
        pthread_join(dispatcher->standby_thread, NULL);
    }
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
static void tell(struct queue_job *job, enum job_state state)
{
    if (job && atomic_exchange(&job->state, state) == JOB_ASLEEP)
        threads_wake(&job->state);
}

/*
 * One thread can wake only 600,000 others a second. So the blocking jobs become a tree, in which each
 * caller wakes a few more before it returns. Nothing orders the polls of other jobs, so they stay out of it.
 */
static void release_jobs(struct job_list jobs)
{
    struct job_list tree = { 0 };
    struct queue_job *parent = NULL;
    while (jobs.count) {
        struct queue_job *job = list_take(&jobs);
        if (!job->blocking) {
            atomic_store_explicit(&job->state, JOB_DONE, memory_order_release);
            continue;
        }
        list_append(&tree, job);
        if (!parent) {
            parent = job;
            continue;
        }
        if (parent->count_to_wake == WAKES_EACH)
            parent = parent->next;
        if (!parent->count_to_wake++)
            parent->first_to_wake = job;
    }
    tell(tree.first, JOB_DONE);
}

/* Needs no seat. */
static void unload(const struct dispatcher *dispatcher, struct dispatched_flight *slot)
{
    const struct job_list jobs = slot->jobs;
    const enum gpu_kernel kernel = slot->kernel;
    size_t good = 0;
    struct queue_job *job = jobs.first;
    for (size_t index = 0; index < jobs.count && !slot->lost; index++, job = job->next) {
        __builtin_prefetch(job->next, 1);
        const uint8_t *result = gpu_flight_result(slot->flight, index);
        if (result) {
            memcpy(job->out, result, job->key->block_bytes);
            job->succeeded = true;
            good++;
        }
    }
    gpu_flight_end(slot->flight);
    slot->state = FLIGHT_FREE;
    engines_note_flight(dispatcher->engines, dispatcher->unit, kernel, good, jobs.count - good);
    release_jobs(jobs);
}

static void empty_inboxes(struct dispatcher *dispatcher)
{
    struct queue_job *jobs[DISPATCHER_INBOXES];
    size_t lists = 0;
    for (size_t i = 0; i < DISPATCHER_INBOXES; i++)
        if (dispatcher->inboxes[i].top)
            __builtin_prefetch(jobs[lists++] = atomic_exchange(&dispatcher->inboxes[i].top, NULL), 1);
    for (size_t i = 0; lists; i = i + 1 < lists ? i + 1 : 0) {
        struct queue_job *job = jobs[i];
        if (job->next)
            __builtin_prefetch(jobs[i] = job->next, 1);
        else
            jobs[i] = jobs[--lists];
        for (size_t offset = 0; offset < job->key->block_bytes; offset += 64)
            __builtin_prefetch(job->in + offset);
        dispatcher->blocking_jobs += job->blocking;
        list_append(&dispatcher->waiting[job->key->size], job);
    }
}

/* Hands a flight that is over to its captain. Returns it if it has none, for the caller to unload. */
static struct dispatched_flight *land(struct dispatcher *dispatcher, struct dispatched_flight *slot,
                                      uint64_t now)
{
    const enum gpu_flight_state state = gpu_flight_poll(slot->flight);
    if (state == GPU_FLIGHT_UNDER_WAY)
        return NULL;
    dispatcher->last_progress_at = now;
    const uint64_t taken = now - slot->launched_at, average = dispatcher->flight_time;
    dispatcher->flight_time = average ? average + taken / 8 - average / 8 : taken;
    dispatcher->crowd = (uint32_t)(dispatcher->engines->cores * dispatcher->flight_time / COST_OF_SLEEPING);
    slot->lost = state == GPU_FLIGHT_LOST;
    slot->state = FLIGHT_UNLOADING;
    if (!slot->captain)
        return slot;
    slot->captain->to_unload = slot;
    tell(slot->captain, JOB_CAPTAIN);
    return NULL;
}

static void board(struct dispatcher *dispatcher, struct dispatched_flight *slot, uint32_t size,
                  size_t capacity)
{
    struct job_list *waiting = &dispatcher->waiting[size];
    slot->jobs = (struct job_list){ 0 };
    slot->captain = NULL;
    gpu_flight_begin(slot->flight, slot->kernel, size);
    while (waiting->count && slot->jobs.count < capacity) {
        struct queue_job *job = list_take(waiting);
        memcpy(gpu_flight_add(slot->flight, job->held), job->in, job->key->block_bytes);
        list_append(&slot->jobs, job);
        dispatcher->blocking_jobs -= job->blocking;
        if (job->blocking && !slot->captain)
            slot->captain = job;
    }
}

static void turn_away(struct dispatcher *dispatcher, struct job_list *waiting)
{
    for (const struct queue_job *job = waiting->first; job; job = job->next)
        dispatcher->blocking_jobs -= job->blocking;
    release_jobs(*waiting);
    *waiting = (struct job_list){ 0 };
}

/* Sends off one size's waiting jobs if that is due. The sizes take turns. */
static void launch(struct dispatcher *dispatcher, struct dispatched_flight *slot, uint64_t now)
{
    uint32_t size = dispatcher->next_size;
    for (uint32_t i = 0; i < GPU_SIZES && !dispatcher->waiting[size].count; i++)
        size = (size + 1) % GPU_SIZES;
    struct job_list *waiting = &dispatcher->waiting[size];
    slot->kernel = engines_kernel_for(dispatcher->engines, size, waiting->count);
    const size_t capacity = gpu_flight_capacity(GPU_FLIGHT_URGENT, slot->kernel, size);
    if (!waiting->count || (waiting->count < capacity && now < dispatcher->next_launch_at))
        return;
    dispatcher->next_size = (size + 1) % GPU_SIZES;
    dispatcher->last_progress_at = now;

    const struct unit *unit = dispatcher->unit;
    if (unit->retired || (!slot->flight && !(slot->flight = gpu_flight_new(unit->gpu, GPU_FLIGHT_URGENT)))) {
        turn_away(dispatcher, waiting);
        return;
    }
    board(dispatcher, slot, size, capacity);
    gpu_flight_launch(slot->flight);
    slot->state = FLIGHT_UNDER_WAY;
    slot->launched_at = now;

    const uint64_t spacing = dispatcher->flight_time / FLIGHTS_OVERLAPPING;
    dispatcher->next_launch_at = now + (spacing < LONGEST_SPACING ? spacing : LONGEST_SPACING);
}

/* One round of the driver's work. Returns a flight that the caller must unload, or NULL. */
static struct dispatched_flight *drive(struct dispatcher *dispatcher, uint64_t now)
{
    struct dispatched_flight *free_slot = NULL, *landed = NULL;
    bool busy = false;
    for (size_t i = 0; i < DISPATCHER_FLIGHTS; i++) {
        struct dispatched_flight *slot = &dispatcher->flights[i];
        if (!landed && slot->state == FLIGHT_UNDER_WAY)
            landed = land(dispatcher, slot, now);
        busy |= slot->state == FLIGHT_UNDER_WAY;
        if (!free_slot && slot->state == FLIGHT_FREE)
            free_slot = slot;
    }
    if (!busy)
        dispatcher->next_launch_at = 0;
    empty_inboxes(dispatcher);
    if (free_slot)
        launch(dispatcher, free_slot, now);
    return landed;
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

/* A blocking job that has not landed, and if possible one that will be around for long. */
static struct queue_job *find_successor(const struct dispatcher *dispatcher)
{
    struct queue_job *successor = NULL;
    uint64_t latest = 0;
    for (uint32_t size = 0; size < GPU_SIZES && dispatcher->blocking_jobs; size++)
        for (struct queue_job *job = dispatcher->waiting[size].first; job; job = job->next)
            if (job->blocking)
                return job;
    for (size_t i = 0; i < DISPATCHER_FLIGHTS; i++) {
        const struct dispatched_flight *slot = &dispatcher->flights[i];
        if (slot->state == FLIGHT_UNDER_WAY && slot->captain && slot->launched_at >= latest) {
            successor = slot->captain;
            latest = slot->launched_at;
        }
    }
    return successor;
}

/*
 * No sleeper is left without a driver. A caller sleeps only after it has seen the seat taken with its job in
 * an inbox, so the search here finds that job or another. Whoever is nudged tries for the seat, and either
 * gets it or sees a driver that will come through here in its turn.
 */
static void leave_seat(struct dispatcher *dispatcher)
{
    dispatcher->seat = SEAT_BEING_LEFT;
    empty_inboxes(dispatcher);
    struct queue_job *successor = find_successor(dispatcher);
    const bool asleep = successor && atomic_exchange(&successor->state, JOB_NUDGED) == JOB_ASLEEP;
    dispatcher->seat = SEAT_FREE;
    if (asleep)
        threads_wake(&successor->state);
}

void dispatcher_submit(struct dispatcher *dispatcher, struct queue_job *job)
{
    _Atomic(struct queue_job *) *top =
        &dispatcher->inboxes[(unsigned)sched_getcpu() % DISPATCHER_INBOXES].top;
    atomic_init(&job->state, JOB_WAITING);
    job->next = *top;
    while (!atomic_compare_exchange_weak(top, &job->next, job))
        continue;
}

/* A round for a driver that has nothing else to do. */
static void drive_and_linger(struct dispatcher *dispatcher)
{
    const uint64_t now = clock_now();
    struct dispatched_flight *landed = drive(dispatcher, now);
    if (landed)
        unload(dispatcher, landed);
    if (now - dispatcher->last_progress_at > LONGEST_SPIN)
        clock_sleep(100 * MICROSECONDS);
}

static void *stand_by(void *argument)
{
    struct dispatcher *dispatcher = argument;
    for (uint32_t order; (order = atomic_exchange(&dispatcher->standby_order, ORDER_NONE)) != ORDER_QUIT;) {
        if (order == ORDER_NONE) {
            threads_sleep_on(&dispatcher->standby_order, ORDER_NONE);
            continue;
        }
        while (find_successor(dispatcher))
            drive_and_linger(dispatcher);
        leave_seat(dispatcher);
    }
    return NULL;
}

static bool pass_seat_to_standby(struct dispatcher *dispatcher)
{
    if (!dispatcher->engines->may_create_threads || !find_successor(dispatcher))
        return false;
    if (dispatcher->standby == STANDBY_UNTRIED)
        dispatcher->standby = threads_create(&dispatcher->standby_thread, stand_by, dispatcher)
                                  ? STANDBY_PRESENT
                                  : STANDBY_ABSENT;
    if (dispatcher->standby == STANDBY_ABSENT)
        return false;
    give_order(dispatcher, ORDER_DRIVE);
    return true;
}

void dispatcher_wait(struct dispatcher *dispatcher, struct queue_job *job)
{
    for (uint32_t state; (state = job->state) != JOB_DONE;) {
        if (state == JOB_CAPTAIN) {
            unload(dispatcher, job->to_unload);
        } else if (state == JOB_NUDGED) {
            atomic_compare_exchange_strong(&job->state, &state, JOB_WAITING);
        } else if (take_seat(dispatcher)) {
            while (job->state < JOB_CAPTAIN)
                drive_and_linger(dispatcher);
            if (!pass_seat_to_standby(dispatcher))
                leave_seat(dispatcher);
        } else if (atomic_compare_exchange_strong(&job->state, &state, JOB_ASLEEP)) {
            threads_sleep_on(&job->state, JOB_ASLEEP);
        }
    }
    for (struct queue_job *next = job->first_to_wake; job->count_to_wake; job->count_to_wake--) {
        struct queue_job *woken = next;
        next = woken->next;
        tell(woken, JOB_DONE);
    }
}

bool dispatcher_poll(struct dispatcher *dispatcher, struct queue_job *job)
{
    if (job->state == JOB_DONE)
        return true;
    const uint64_t now = clock_now();
    if (now >= dispatcher->next_poll_at && dispatcher->seat == SEAT_FREE && take_seat(dispatcher)) {
        dispatcher->next_poll_at = now + POLL_INTERVAL;
        struct dispatched_flight *landed = drive(dispatcher, clock_now());
        leave_seat(dispatcher);
        if (landed)
            unload(dispatcher, landed);
    }
    return job->state == JOB_DONE;
}

/* A driver that keeps the seat is starved among callers that yield, so the answer must not change often. */
bool dispatcher_is_crowded(struct dispatcher *dispatcher, uint32_t load)
{
    const bool was = dispatcher->crowded, is = load > dispatcher->crowd / (was ? 2 : 1);
    if (is != was)
        dispatcher->crowded = is;
    return is;
}

void dispatcher_wait_in_crowd(struct dispatcher *dispatcher, struct queue_job *job)
{
    uint64_t pause = 100 * MICROSECONDS;
    for (uint32_t polls = 0; !dispatcher_poll(dispatcher, job); polls++) {
        if (polls < MOST_YIELDS) {
            sched_yield();
        } else {
            clock_sleep(pause);
            pause = pause < LONGEST_SPIN ? pause + pause / 2 : pause;
        }
    }
}
