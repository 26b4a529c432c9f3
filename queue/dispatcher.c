/*
 * The protocol. It has no mutex: the lead serves as one, and only the leader touches the waiting lists and
 * the flights that are free or under way. Each state below is one atomic word, and every access to it is
 * sequentially consistent, except for the one marked "release". CAS is compare-and-swap.
 *
 * The lead (dispatcher->lead)
 *   from      to        by                 how    when
 *   FREE      TAKEN     any caller         CAS    it waits for a job, submits one with a callback, or polls
 *   TAKEN     ENDING    the leader         store  before its last look at the inboxes
 *   ENDING    TAKEN     the leader         store  work is left; ORDER_LEAD in poller_order passes the lead on
 *   ENDING    FREE      the leader         store  after it has asked a successor, if there is one, to lead
 * A caller that finds ENDING spins and does not sleep, since that last look may have missed its job.
 *
 * A flight (dispatched_flight.state)
 *   FREE      UNDER_WAY the leader         store  it has filled and launched the flight
 *   UNDER_WAY UNLOADING the leader         store  the flight is complete or lost
 *   UNLOADING FREE      whoever unloads    store  the results are copied out, and the flight is wiped
 * The unloader needs no lead to unload. Where no job is blocking, the leader sets the flight's bit in
 * `unclaimed`, and the thread that clears the bit unloads.
 *
 * A blocking job (queue_job.state). "Pending" stands for WAITING, ASLEEP and ASKED_TO_LEAD.
 *   (new)            WAITING          its caller       init      before the CAS that puts it in an inbox
 *   WAITING          ASLEEP           its caller       CAS       it has seen the lead TAKEN
 *   pending          ASKED_TO_LEAD    the leader       exchange  under ENDING; its flight is not over
 *   ASKED_TO_LEAD    WAITING          its caller       CAS       before it tries for the lead again
 *   pending          ASKED_TO_UNLOAD  the leader       exchange  its flight is over, and to_unload is set
 *   ASKED_TO_UNLOAD  DONE             its caller       exchange  it has unloaded, and is the tree's root
 *   pending          DONE             the leader       exchange  no flight can be had; it is the tree's root
 *   pending          DONE             parent's caller  exchange  the parent in the tree of wake-ups is DONE
 * A thread whose exchange finds ASLEEP wakes the futex on that word.
 *
 * A job whose caller polls
 *   (new)            WAITING          its caller       init      as above
 *   WAITING          DONE             whoever unloads  release   or the leader, if no flight can be had
 *
 * From its inbox until DONE, a job's links, result and `succeeded` belong to the dispatcher. After DONE only
 * its caller may touch it. A job with a callback goes to `finish` instead of becoming DONE.
 */
#include "queue/dispatcher.h"

#include "common/clock.h"
#include "common/threads.h"

#include <sched.h>
#include <string.h>
#include <sys/param.h>

/* Those before JOB_ASKED_TO_UNLOAD are the pending ones. */
enum job_state { JOB_WAITING, JOB_ASLEEP, JOB_ASKED_TO_LEAD, JOB_ASKED_TO_UNLOAD, JOB_DONE };
enum order { ORDER_NONE = 0, ORDER_LEAD = 1, ORDER_QUIT = 2 }; /* bits */
enum lead { LEAD_FREE, LEAD_TAKEN, LEAD_ENDING };

/* Launches are spread so that about this many flights overlap, and no job waits long for the next. */
enum { FLIGHTS_OVERLAPPING = 12 };
#define LONGEST_SPACING (200 * MICROSECONDS)

/* A wider tree of wake-ups puts more threads on the cores at once than they can run, and measures slower. */
enum { WAKES_EACH = 2 };

/* They cost about as much as a sleep. */
enum { MOST_YIELDS = 12 };

/* The leader spins, since a sleep would add a tenth to the latency, unless the GPU is this slow to answer. */
#define LONGEST_SPIN (5 * MILLISECONDS)

/* A round is wasted on each of thousands of jobs that are polled in a row. */
#define POLL_INTERVAL (5 * MICROSECONDS)

/* A flight that is found over after a longer gap between rounds tells nothing of the GPU's speed. */
#define LONGEST_GAP (100 * MICROSECONDS)

/* A thread that polls gets this long to claim a flight, which spares the leader the unloading. */
#define TIME_TO_CLAIM (5 * MICROSECONDS)

void dispatcher_init(struct dispatcher *dispatcher, struct engines *engines, struct device *device,
                     dispatcher_finish *finish)
{
    *dispatcher = (struct dispatcher){
        .engines = engines, .device = device, .finish = finish, .polling_load = UINT32_MAX
    };
}

static void order_poller(struct dispatcher *dispatcher, enum order order)
{
    dispatcher->poller_order |= order;
    threads_wake(&dispatcher->poller_order);
}

void dispatcher_destroy(struct dispatcher *dispatcher)
{
    if (dispatcher->has_poller) {
        order_poller(dispatcher, ORDER_QUIT);
        pthread_join(dispatcher->poller_thread, NULL);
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
static void set_state_and_wake(struct queue_job *job, enum job_state state)
{
    if (job && atomic_exchange(&job->state, state) == JOB_ASLEEP)
        threads_wake(&job->state);
}

/*
 * One thread can wake only 600,000 others a second. So the blocking jobs become a tree, in which each
 * caller wakes a few more before it returns. Nothing orders the polls of other jobs, so they stay out of it.
 */
static void release_jobs(struct dispatcher *dispatcher, struct job_list jobs)
{
    struct job_list tree = { 0 }, with_callbacks = { 0 };
    struct queue_job *parent = NULL;
    while (jobs.count) {
        struct queue_job *job = list_take(&jobs);
        if (job->done) {
            list_append(&with_callbacks, job);
            continue;
        }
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
    set_state_and_wake(tree.first, JOB_DONE);
    if (with_callbacks.count)
        dispatcher->callback_jobs -= with_callbacks.count;
    while (with_callbacks.count)
        dispatcher->finish(list_take(&with_callbacks));
}

/* Copies the results out, frees the flight and releases its jobs. It does not need the lead. */
static void unload(struct dispatcher *dispatcher, struct dispatched_flight *slot)
{
    const struct job_list jobs = slot->jobs;
    const enum gpu_kernel kernel = slot->kernel;
    const uint32_t lane = slot->lane;
    size_t good = 0;
    struct queue_job *job = jobs.first;
    for (size_t index = 0; index < jobs.count && !slot->lost; index++, job = job->next) {
        __builtin_prefetch(job->next, 1);
        const uint8_t *result = gpu_flight_result(slot->flight, index);
        if (result) {
            memcpy(job->out, result, job->key->result_bytes);
            job->succeeded = true;
            good++;
        }
    }
    gpu_flight_end(slot->flight);
    slot->state = FLIGHT_FREE;
    engines_note_flight(dispatcher->engines, dispatcher->device, lane, kernel, good, jobs.count - good);
    release_jobs(dispatcher, jobs);
}

/* Unloads a flight that has no unloader, unless another thread is first. */
static void claim(struct dispatcher *dispatcher, uint32_t index)
{
    if (atomic_fetch_and(&dispatcher->unclaimed, ~(1U << index)) & 1U << index)
        unload(dispatcher, &dispatcher->flights[index]);
}

static void empty_inboxes(struct dispatcher *dispatcher)
{
    struct queue_job *jobs[DISPATCHER_INBOXES];
    size_t lists = 0, with_callbacks = 0;
    for (size_t i = 0; i < DISPATCHER_INBOXES; i++)
        if (dispatcher->inboxes[i].top)
            __builtin_prefetch(jobs[lists++] = atomic_exchange(&dispatcher->inboxes[i].top, NULL), 1);
    for (size_t i = 0; lists; i = i + 1 < lists ? i + 1 : 0) {
        struct queue_job *job = jobs[i];
        if (job->next)
            __builtin_prefetch(jobs[i] = job->next, 1);
        else
            jobs[i] = jobs[--lists];
        for (size_t offset = 0; offset < job->key->request_bytes; offset += 64)
            __builtin_prefetch(job->in + offset);
        dispatcher->blocking_jobs += job->blocking;
        with_callbacks += job->done != NULL;
        list_append(&dispatcher->waiting[job->key->lane], job);
    }
    if (with_callbacks)
        dispatcher->callback_jobs += with_callbacks;
}

/* If the flight is over, hands it to its unloader, or to whoever claims it. */
static void poll_flight(struct dispatcher *dispatcher, struct dispatched_flight *slot, uint64_t now)
{
    struct engines *engines = dispatcher->engines;
    const enum gpu_flight_state state = gpu_flight_poll(slot->flight);
    if (state == GPU_FLIGHT_UNDER_WAY)
        return;
    dispatcher->last_progress_at = slot->over_at = now;
    const uint64_t taken = now - slot->launched_at, average = dispatcher->flight_time;
    dispatcher->flight_time = average ? average + taken / 8 - average / 8 : taken;
    dispatcher->polling_load = (uint32_t)(engines->cores * dispatcher->flight_time / COST_OF_SLEEPING);
    dispatcher->jobs_under_way -= slot->jobs.count;
    slot->lost = state == GPU_FLIGHT_LOST;
    if (!slot->lost && now - dispatcher->last_round_at < LONGEST_GAP)
        costs_note_flight(&engines->costs, dispatcher->device->gpu, slot->lane, slot->kernel, slot->company,
                          taken);
    slot->state = FLIGHT_UNLOADING;
    if (!slot->unloader) {
        dispatcher->unclaimed |= 1U << (slot - dispatcher->flights);
        return;
    }
    slot->unloader->to_unload = slot;
    set_state_and_wake(slot->unloader, JOB_ASKED_TO_UNLOAD);
}

/* Gives the slot a flight on the device's present GPU. Fails if that is retired, or short of memory. */
static bool prepare_slot(const struct device *device, struct dispatched_flight *slot)
{
    if (slot->generation != device->generation) {
        gpu_flight_free(slot->flight);
        slot->flight = NULL;
        slot->generation = device->generation;
    }
    return !device->retired &&
           (slot->flight || (slot->flight = gpu_flight_new(device->gpu, GPU_FLIGHT_URGENT)));
}

/* Launches one lane's waiting jobs if that is due, or fails them if the device cannot. Lanes take turns. */
static void launch(struct dispatcher *dispatcher, struct dispatched_flight *slot, uint64_t now)
{
    uint32_t lane = dispatcher->next_lane;
    for (uint32_t i = 0; i < QUEUE_LANES && !dispatcher->waiting[lane].count; i++)
        lane = (lane + 1) % QUEUE_LANES;
    struct job_list *waiting = &dispatcher->waiting[lane];
    if (!waiting->count)
        return;
    const size_t capacity =
        gpu_flight_capacity(GPU_FLIGHT_URGENT, lane_algorithm(lane)->first_kernel, lane_size(lane));
    if (waiting->count < capacity && now < dispatcher->next_launch_at)
        return;
    if (now - dispatcher->last_progress_at > LONGEST_SPIN)
        dispatcher->recent_peak = 0;
    dispatcher->next_lane = (lane + 1) % QUEUE_LANES;
    dispatcher->last_progress_at = now;

    if (!prepare_slot(dispatcher->device, slot)) {
        for (const struct queue_job *job = waiting->first; job; job = job->next)
            dispatcher->blocking_jobs -= job->blocking;
        release_jobs(dispatcher, *waiting);
        *waiting = (struct job_list){ 0 };
        return;
    }

    /* The flights under way share the GPU with this one, so the choice is for them all, over a few launches.
     */
    dispatcher->recent_peak =
        MAX(dispatcher->recent_peak * 15 / 16, dispatcher->jobs_under_way + waiting->count);
    slot->kernel = dispatcher->last_kernels[lane] =
        engines_kernel_for(dispatcher->engines, dispatcher->device->gpu, lane, dispatcher->recent_peak,
                           dispatcher->last_kernels[lane]);
    slot->lane = lane;
    slot->jobs = (struct job_list){ 0 };
    slot->unloader = NULL;
    gpu_flight_begin(slot->flight, slot->kernel, lane_size(lane));
    while (waiting->count && slot->jobs.count < capacity) {
        struct queue_job *job = list_take(waiting);
        memcpy(gpu_flight_add(slot->flight, job->held), job->in, job->key->request_bytes);
        list_append(&slot->jobs, job);
        dispatcher->blocking_jobs -= job->blocking;
        if (job->blocking && !slot->unloader)
            slot->unloader = job;
    }
    gpu_flight_launch(slot->flight);
    slot->company = dispatcher->jobs_under_way += slot->jobs.count;
    slot->state = FLIGHT_UNDER_WAY;
    slot->launched_at = clock_now();

    const uint64_t spacing = dispatcher->flight_time / FLIGHTS_OVERLAPPING;
    dispatcher->next_launch_at = now + (spacing < LONGEST_SPACING ? spacing : LONGEST_SPACING);
}

/* One round of the leader's work. */
static void lead_one_round(struct dispatcher *dispatcher, uint64_t now)
{
    struct dispatched_flight *free_slot = NULL;
    for (size_t i = 0; i < DISPATCHER_FLIGHTS; i++) {
        struct dispatched_flight *slot = &dispatcher->flights[i];
        if (slot->state == FLIGHT_UNDER_WAY)
            poll_flight(dispatcher, slot, now);
        if (!free_slot && slot->state == FLIGHT_FREE)
            free_slot = slot;
    }
    if (!dispatcher->jobs_under_way)
        dispatcher->next_launch_at = 0;
    dispatcher->last_round_at = now;
    empty_inboxes(dispatcher);
    if (free_slot)
        launch(dispatcher, free_slot, now);
}

/* A round for a leader that has nothing else to do. */
static void lead_and_unload(struct dispatcher *dispatcher)
{
    const uint64_t now = clock_now();
    lead_one_round(dispatcher, now);
    const struct dispatched_flight *oldest = NULL;
    for (uint32_t bits = dispatcher->unclaimed; bits; bits &= bits - 1) {
        const struct dispatched_flight *slot = &dispatcher->flights[__builtin_ctz(bits)];
        if (!oldest || slot->over_at < oldest->over_at)
            oldest = slot;
    }
    if (oldest && now - oldest->over_at >= TIME_TO_CLAIM)
        claim(dispatcher, (uint32_t)(oldest - dispatcher->flights));
    if (now - dispatcher->last_progress_at > LONGEST_SPIN)
        clock_sleep(100 * MICROSECONDS);
}

/* Fails only while there is a leader that has yet to look for a successor. */
static bool take_lead(struct dispatcher *dispatcher)
{
    for (uint32_t spins = 1;; spins++) {
        uint32_t lead = dispatcher->lead;
        if (lead == LEAD_TAKEN)
            return false;
        if (lead == LEAD_FREE && atomic_compare_exchange_strong(&dispatcher->lead, &lead, LEAD_TAKEN))
            return true;
        if (spins % 64)
            threads_pause();
        else
            sched_yield();
    }
}

/* A blocking job whose flight is not over, and if possible one that will wait for long. */
static struct queue_job *find_successor(const struct dispatcher *dispatcher)
{
    struct queue_job *successor = NULL;
    uint64_t latest = 0;
    for (uint32_t lane = 0; lane < QUEUE_LANES && dispatcher->blocking_jobs; lane++)
        for (struct queue_job *job = dispatcher->waiting[lane].first; job; job = job->next)
            if (job->blocking)
                return job;
    for (size_t i = 0; i < DISPATCHER_FLIGHTS; i++) {
        const struct dispatched_flight *slot = &dispatcher->flights[i];
        if (slot->state == FLIGHT_UNDER_WAY && slot->unloader && slot->launched_at >= latest) {
            successor = slot->unloader;
            latest = slot->launched_at;
        }
    }
    return successor;
}

static bool has_work_for_poller(const struct dispatcher *dispatcher)
{
    return dispatcher->engines->may_create_threads &&
           (dispatcher->callback_jobs || find_successor(dispatcher));
}

static void give_up_lead(struct dispatcher *dispatcher, struct queue_job *own);

static void *run_poller(void *argument)
{
    struct dispatcher *dispatcher = argument;
    for (uint32_t order = ORDER_NONE; !(order & ORDER_QUIT);) {
        threads_sleep_on(&dispatcher->poller_order, ORDER_NONE);
        order = atomic_exchange(&dispatcher->poller_order, ORDER_NONE);
        if (order & ORDER_LEAD) {
            while (has_work_for_poller(dispatcher))
                lead_and_unload(dispatcher);
            give_up_lead(dispatcher, NULL);
        }
    }
    return NULL;
}

/*
 * No job is left without a leader. A caller sleeps, or leaves a job with a callback behind, only after it has
 * seen LEAD_TAKEN with its job in an inbox, so the look here finds that job or another. Whoever is asked to
 * lead tries to, and either gets the lead or sees a leader that will come through here in its turn. While no
 * poller can be started, this thread does its work. If it has a job of its own, that work may be in the
 * flight which it has been asked to unload.
 */
static void give_up_lead(struct dispatcher *dispatcher, struct queue_job *own)
{
    for (;;) {
        dispatcher->lead = LEAD_ENDING;
        empty_inboxes(dispatcher);
        if (!has_work_for_poller(dispatcher))
            break;
        if (!dispatcher->has_poller)
            dispatcher->has_poller = threads_create(&dispatcher->poller_thread, run_poller, dispatcher);
        if (!dispatcher->has_poller && !dispatcher->callback_jobs)
            break;
        dispatcher->lead = LEAD_TAKEN;
        if (dispatcher->has_poller) {
            order_poller(dispatcher, ORDER_LEAD);
            return;
        }
        if (own && own->state == JOB_ASKED_TO_UNLOAD)
            unload(dispatcher, own->to_unload);
        lead_and_unload(dispatcher);
    }
    struct queue_job *successor = find_successor(dispatcher);
    const bool asleep = successor && atomic_exchange(&successor->state, JOB_ASKED_TO_LEAD) == JOB_ASLEEP;
    dispatcher->lead = LEAD_FREE;
    if (asleep)
        threads_wake(&successor->state);
}

void dispatcher_submit(struct dispatcher *dispatcher, struct queue_job *job)
{
    const bool has_callback = job->done;
    _Atomic(struct queue_job *) *top =
        &dispatcher->inboxes[(unsigned)sched_getcpu() % DISPATCHER_INBOXES].top;
    atomic_init(&job->state, JOB_WAITING);
    job->next = *top;
    while (!atomic_compare_exchange_weak(top, &job->next, job))
        continue;
    if (has_callback && !dispatcher->engines->may_create_threads) {
        dispatcher_poll(dispatcher);
    } else if (has_callback && take_lead(dispatcher)) {
        lead_one_round(dispatcher, clock_now());
        give_up_lead(dispatcher, NULL);
    }
}

void dispatcher_wait(struct dispatcher *dispatcher, struct queue_job *job)
{
    for (uint32_t state; (state = job->state) != JOB_DONE;) {
        if (state == JOB_ASKED_TO_UNLOAD) {
            unload(dispatcher, job->to_unload);
        } else if (state == JOB_ASKED_TO_LEAD) {
            atomic_compare_exchange_strong(&job->state, &state, JOB_WAITING);
        } else if (take_lead(dispatcher)) {
            while (job->state < JOB_ASKED_TO_UNLOAD)
                lead_and_unload(dispatcher);
            give_up_lead(dispatcher, job);
        } else if (atomic_compare_exchange_strong(&job->state, &state, JOB_ASLEEP)) {
            threads_sleep_on(&job->state, JOB_ASLEEP);
        }
    }
    for (struct queue_job *next = job->first_to_wake; job->count_to_wake; job->count_to_wake--) {
        struct queue_job *woken = next;
        next = woken->next;
        set_state_and_wake(woken, JOB_DONE);
    }
}

void dispatcher_poll(struct dispatcher *dispatcher)
{
    if (dispatcher->lead == LEAD_FREE && clock_now() >= dispatcher->next_poll_at && take_lead(dispatcher)) {
        const uint64_t now = clock_now();
        dispatcher->next_poll_at = now + POLL_INTERVAL;
        lead_one_round(dispatcher, now);
        give_up_lead(dispatcher, NULL);
    }
    const uint32_t unclaimed = dispatcher->unclaimed;
    if (unclaimed)
        claim(dispatcher, (uint32_t)__builtin_ctz(unclaimed));
}

/* A leader that keeps the lead is starved among callers that yield, so the answer must not change often. */
bool dispatcher_in_polling_mode(struct dispatcher *dispatcher, uint32_t load)
{
    const bool was = dispatcher->polling_mode, is = load > dispatcher->polling_load / (was ? 2 : 1);
    if (is != was)
        dispatcher->polling_mode = is;
    return is;
}

void dispatcher_wait_polling(struct dispatcher *dispatcher, struct queue_job *job)
{
    uint64_t pause = 100 * MICROSECONDS;
    for (uint32_t polls = 0; job->state != JOB_DONE; polls++) {
        dispatcher_poll(dispatcher);
        if (job->state == JOB_DONE)
            break;
        if (polls < MOST_YIELDS) {
            sched_yield();
        } else {
            clock_sleep(pause);
            pause = pause < LONGEST_SPIN ? pause + pause / 2 : pause;
        }
    }
}
