#include "daemon/requests.h"

#include "common/clock.h"
#include "common/quota.h"
#include "remote/wire/batch.h"

#include <stdlib.h>

enum {
    LARGE_AT_ONCE = 8, /* frames of one client */
    FIRST_WINDOW = 32,
};

/*
 * The queue serves its jobs in order. So a connection may have only as many there as are done within this
 * time, beyond twice that of its quickest, and other clients' jobs never wait much longer behind them.
 */
#define QUEUE_DELAY (10 * MILLISECONDS)

#define REQUEST_OF(pointer, member)                                                                          \
    ((struct daemon_request *)(void *)((char *)(pointer)-offsetof(struct daemon_request, member)))

struct daemon_request {
    struct dispatch dispatch;
    struct requests *requests;
    enum { REQUEST_IN_TASK, REQUEST_DETACHED, REQUEST_IN_QUEUE, REQUEST_ANSWERED } state;
    bool large;
    struct task task;
    CK_RV job_outcome;
    uint64_t submitted_at;
    struct daemon_request *next_finished;
    LIST_ENTRY(daemon_request) in_all;
    STAILQ_ENTRY(daemon_request) in_queue;
};

void requests_init(struct requests *requests, struct client *client, struct workers *workers,
                   void (*announce)(struct requests *requests, bool in_worker))
{
    *requests = (struct requests){
        .client = client, .workers = workers, .announce = announce, .window = FIRST_WINDOW
    };
    STAILQ_INIT(&requests->spare);
    STAILQ_INIT(&requests->waiting_jobs);
    STAILQ_INIT(&requests->replies);
}

static struct daemon_request *take_first(struct request_queue *queue)
{
    struct daemon_request *request = STAILQ_FIRST(queue);
    if (request)
        STAILQ_REMOVE_HEAD(queue, in_queue);
    return request;
}

static void retire(struct daemon_request *request)
{
    struct requests *requests = request->requests;
    LIST_REMOVE(request, in_all);
    requests->count--;
    if (request->large) {
        requests->large--;
        requests->client->large_frames--;
    }
    dispatch_reset(&request->dispatch);
    STAILQ_INSERT_HEAD(&requests->spare, request, in_queue);
}

void requests_trim(struct requests *requests)
{
    for (struct daemon_request *request; (request = take_first(&requests->spare));) {
        dispatch_clear(&request->dispatch);
        free(request);
    }
    if (requests->jobs == 0)
        requests->quickest_job = 0;
}

/* ---- Finishing. After the push, the request and even its connection may be gone, unless it was the first.
 */

static void push_finished(struct daemon_request *request, bool in_worker)
{
    struct requests *requests = request->requests;
    struct daemon_request *top = requests->finished;
    do
        request->next_finished = top;
    while (!atomic_compare_exchange_weak(&requests->finished, &top, request));
    if (!top)
        requests->announce(requests, in_worker);
}

static void run_task(struct task *task)
{
    struct daemon_request *request = REQUEST_OF(task, task);
    if (!request->requests->abandoned)
        dispatch_run(&request->dispatch);
}

static void end_task(struct task *task)
{
    push_finished(REQUEST_OF(task, task), true);
}

static void end_job(struct queue_job *job, CK_RV rv)
{
    struct daemon_request *request = REQUEST_OF(job, dispatch.step.job);
    request->job_outcome = rv;
    push_finished(request, false);
}

static void answer(struct daemon_request *request)
{
    struct requests *requests = request->requests;
    request->state = REQUEST_ANSWERED;
    requests->unreported--;
    if (requests->abandoned)
        retire(request);
    else
        STAILQ_INSERT_TAIL(&requests->replies, request, in_queue);
}

static void move_on(struct daemon_request *request)
{
    request->state = REQUEST_DETACHED;
    if (request->dispatch.detached)
        STAILQ_INSERT_TAIL(&request->requests->waiting_jobs, request, in_queue);
    else
        answer(request);
}

/* Ends each round of admitting or collecting. */
static void submit_jobs(struct requests *requests)
{
    uint64_t now = STAILQ_EMPTY(&requests->waiting_jobs) ? 0 : clock_now();
    for (struct daemon_request *request; (requests->abandoned || requests->jobs < requests->window) &&
                                         (request = take_first(&requests->waiting_jobs));) {
        CK_RV rv =
            requests->abandoned ? CKR_FUNCTION_CANCELED : detached_submit(&request->dispatch.step, end_job);
        if (rv != CKR_PENDING) {
            dispatch_finish(&request->dispatch, rv);
            answer(request);
            continue;
        }
        requests->jobs++;
        request->state = REQUEST_IN_QUEUE;
        request->submitted_at = now;
    }
    if (requests->unreported != 0)
        requests->client->server->active += (uint32_t)requests->unreported;
    requests->unreported = 0;
}

static void adjust_window(struct requests *requests, uint64_t taken)
{
    if (requests->quickest_job == 0 || taken < requests->quickest_job)
        requests->quickest_job = taken;
    if (taken > QUEUE_DELAY + 2 * requests->quickest_job)
        requests->window -= requests->window > requests->client->server->cores;
    else
        requests->window += !STAILQ_EMPTY(&requests->waiting_jobs) && requests->window < requests->count;
}

void requests_collect(struct requests *requests)
{
    struct daemon_request *oldest = NULL, *next = NULL;
    uint64_t now = clock_now();
    for (struct daemon_request *each = atomic_exchange(&requests->finished, NULL); each; each = next) {
        next = each->next_finished;
        each->next_finished = oldest;
        oldest = each;
    }
    for (struct daemon_request *request = oldest; request; request = next) {
        next = request->next_finished;
        if (request->state == REQUEST_IN_QUEUE) {
            requests->jobs--;
            adjust_window(requests, now - request->submitted_at);
            dispatch_finish(&request->dispatch, request->job_outcome);
        }
        move_on(request);
    }
    submit_jobs(requests);
}

void requests_take_replies(struct requests *requests, struct buffer *out)
{
    for (struct daemon_request *request; (request = STAILQ_FIRST(&requests->replies));) {
        struct buffer *reply = &request->dispatch.reply;
        if (out->size > 0 && out->size + reply->size > WIRE_SMALL_FRAME)
            return;
        if (reply->failed) {
            out->failed = true;
        } else if (reply->size > WIRE_SMALL_FRAME) {
            buffer_clear(out);
            *out = *reply;
            *reply = (struct buffer){ 0 };
        } else if (out->data || buffer_reserve(out, WIRE_SMALL_FRAME)) {
            buffer_put(out, reply->data, reply->size);
        }
        retire(take_first(&requests->replies));
    }
}

void requests_abandon(struct requests *requests)
{
    requests->abandoned = true;
    for (struct daemon_request *request; (request = take_first(&requests->replies));)
        retire(request);
    if (requests->starved)
        retire(requests->starved);
    requests->starved = NULL;
    for (struct daemon_request *each = LIST_FIRST(&requests->under_way); each;
         each = LIST_NEXT(each, in_all)) {
        if (each->state == REQUEST_IN_QUEUE)
            queue_cancel(&each->dispatch.step.job);
        else if (each->state == REQUEST_IN_TASK)
            dispatch_interrupt(&each->dispatch);
    }
    submit_jobs(requests);
}

/* ---- Admitting */

static struct daemon_request *make_request(struct requests *requests, uint32_t id, bool large)
{
    struct daemon_request *request = take_first(&requests->spare);
    if (!request && !(request = calloc(1, sizeof *request)))
        return NULL;
    request->requests = requests;
    request->dispatch.client = requests->client;
    request->dispatch.id = id;
    request->state = REQUEST_ANSWERED;
    request->large = large;
    LIST_INSERT_HEAD(&requests->under_way, request, in_all);
    requests->count++;
    if (large) {
        requests->large++;
        requests->client->large_frames++;
    }
    return request;
}

/* False if the request is to be dropped, which the goodbye will tell. */
static bool is_wanted(struct requests *requests, struct wire_call *call)
{
    const struct wire_value *value = wire_call_find(call, &wire_kind_BATCH);
    const struct wire_batch *part = value ? value->data : NULL;
    if (requests->client->server->stopped_at && !(part && part->continues))
        return false;
    if (part)
        requests->open_batches += part->more - part->continues;
    return true;
}

static enum admission begin(struct requests *requests, struct daemon_request *request)
{
    const struct server *server = requests->client->server;
    enum dispatch_verdict verdict = dispatch_read(&request->dispatch);
    if (verdict == DISPATCH_NO_MEMORY && !STAILQ_EMPTY(&requests->spare)) {
        requests_trim(requests);
        verdict = dispatch_read(&request->dispatch);
    }
    requests->starved = verdict == DISPATCH_NO_MEMORY && requests->count > 1 ? request : NULL;
    if (requests->starved)
        return ADMISSION_FULL;
    if (verdict == DISPATCH_MALFORMED ||
        (verdict == DISPATCH_READY && !is_wanted(requests, &request->dispatch.call))) {
        retire(request);
        return verdict == DISPATCH_MALFORMED ? ADMISSION_MALFORMED : ADMISSION_TAKEN;
    }
    /* While each call can have a core, it blocks, so that the queue chooses its engine as it would in
     * process. */
    bool loaded = server->active + (uint32_t)requests->unreported++ >= server->cores;
    enum work_class class =
        verdict == DISPATCH_READY ? dispatch_plan(&request->dispatch, loaded) : WORK_BRIEF;
    if (class != WORK_BRIEF) {
        request->state = REQUEST_IN_TASK;
        request->task = (struct task){ .run = run_task, .done = end_task };
        workers_add(requests->workers, &requests->client->tasks, class, &request->task);
        return ADMISSION_TAKEN;
    }
    if (verdict == DISPATCH_READY)
        dispatch_run(&request->dispatch);
    else
        dispatch_refuse(&request->dispatch, verdict);
    move_on(request);
    return ADMISSION_TAKEN;
}

/*
 * Requests that wait must leave some of the client's memory to those that run. A connection that has nothing
 * under way always has room, since nothing else would wake it.
 */
static bool has_room(const struct requests *requests, bool large)
{
    const struct client *client = requests->client;
    if (requests->count == 0)
        return true;
    if (large && requests->large > 0 && client->large_frames >= LARGE_AT_ONCE)
        return false;
    return (uint64_t)(requests->count + 1) * client->connections <= client->server->config->client_calls &&
           ((!large && !STAILQ_EMPTY(&requests->spare)) || !quota_is_low(client->quota));
}

static enum admission admit_next(struct requests *requests, struct inbox *inbox)
{
    uint32_t id = 0;
    size_t size = inbox_peek(inbox, &id);
    bool large = size > WIRE_SMALL_FRAME, whole = inbox_has_frame(inbox);
    if (size > WIRE_MAX_FRAME || (size > 0 && id == WIRE_GOODBYE))
        return ADMISSION_MALFORMED;
    if (size > 0 && !has_room(requests, large))
        return ADMISSION_FULL;
    if (!whole) {
        quota_use(large ? requests->client->quota : NULL);
        bool fits = inbox_reserve(inbox);
        quota_use(NULL);
        if (fits || !large)
            return fits ? ADMISSION_HUNGRY : ADMISSION_NO_MEMORY;
        if (requests->count > 0)
            return ADMISSION_FULL;
    }
    struct daemon_request *request = make_request(requests, id, large);
    if (!request)
        return ADMISSION_NO_MEMORY;
    if (whole) {
        inbox_take(inbox, &request->dispatch.frame);
    } else {
        inbox_drop(inbox);
        request->dispatch.frame.failed = true;
    }
    return begin(requests, request);
}

enum admission requests_admit(struct requests *requests, struct inbox *inbox)
{
    enum admission admission = requests->starved ? begin(requests, requests->starved) : ADMISSION_TAKEN;
    while (admission == ADMISSION_TAKEN)
        admission = admit_next(requests, inbox);
    submit_jobs(requests);
    return admission;
}
