#include "daemon/workers.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/threads.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    SPARE_LIFETIME_MS = 1000,
    BULK_SHARE = 8, /* enough parts of batches to keep a GPU busy */
    BULK_NEWCOMERS = 48,
    LEAST_CORES_TO_SPIN = 4,
    CORES_FOR_EACH_SPINNER = 8,
    TASKS_BETWEEN_LOOKS = 8, /* at the descriptors, when no thread is waiting for them */
    WAKE_ID = 0,
};

/* Waking a core that has gone idle takes longer than all else that the daemon adds to a call. */
#define SPIN (150 * MICROSECONDS)

struct class
{
    uint32_t limit, share; /* of tasks that run at once, in all and for one client */
    uint32_t newcomers;    /* how many more may run, for clients that have none running */
    uint32_t running;
    STAILQ_HEAD(, task_queue) turns; /* the queues that have a task which may run */
};

struct workers {
    workers_handler *handle;
    void *context;
    int epoll, wake;
    uint32_t most_brief, most_spinners;
    atomic_bool has_task, woken, ending;
    _Atomic uint32_t spinners;
    _Atomic uint32_t visitors; /* in workers_post, whose task may be the last */

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t all_ended;
    struct class classes[WORK_CLASSES];
    struct task_queues brief;
    uint32_t threads, waiting, blocked; /* the last are those in tasks that are not brief */
    pthread_t last_ended;               /* each thread that ends joins the one before */
    bool any_ended;
};

/* ---- Tasks */

static void offer_turn_inlock(struct class *class, struct task_queue *queue)
{
    if (queue->has_turn || STAILQ_EMPTY(&queue->tasks) || queue->running >= class->share)
        return;
    queue->has_turn = true;
    STAILQ_INSERT_TAIL(&class->turns, queue, in_turns);
}

/* NULL if no task of the class may run now. It passes over no more queues than there are tasks running. */
static struct task_queue *next_turn_inlock(const struct class *class)
{
    struct task_queue *queue = STAILQ_FIRST(&class->turns);
    if (class->running >= class->limit + class->newcomers)
        return NULL;
    while (queue && queue->running > 0 && class->running >= class->limit)
        queue = STAILQ_NEXT(queue, in_turns);
    return queue;
}

/* The first class with a task that may run, or WORK_CLASSES. */
static enum work_class survey_inlock(struct workers *workers)
{
    enum work_class found = 0;
    while (found < WORK_CLASSES && !next_turn_inlock(&workers->classes[found]))
        found++;
    if (workers->has_task != (found < WORK_CLASSES))
        workers->has_task = found < WORK_CLASSES;
    return found;
}

void workers_add(struct workers *workers, struct task_queues *queues, enum work_class class,
                 struct task *task)
{
    struct task_queue *queue = &(queues ? queues : &workers->brief)->of[class];
    pthread_mutex_lock(&workers->lock);
    if (STAILQ_EMPTY(&queue->tasks))
        STAILQ_INIT(&queue->tasks);
    STAILQ_INSERT_TAIL(&queue->tasks, task, in_queue);
    offer_turn_inlock(&workers->classes[class], queue);
    survey_inlock(workers);
    pthread_mutex_unlock(&workers->lock);
}

void workers_wake(struct workers *workers)
{
    if (workers->has_task && workers->spinners == 0 && !workers->woken &&
        !atomic_exchange(&workers->woken, true))
        eventfd_write(workers->wake, 1);
}

void workers_post(struct workers *workers, struct task *task)
{
    workers->visitors++;
    workers_add(workers, NULL, WORK_BRIEF, task);
    workers_wake(workers);
    workers->visitors--;
}

/* ---- Threads */

static void *work(void *argument);

static bool add_thread_inlock(struct workers *workers)
{
    pthread_t thread;
    if (!threads_create(&thread, work, workers))
        return fail(false, "no further thread can start, so calls will wait for one another");
    workers->threads++;
    workers->waiting++;
    return true;
}

/* For a thread that is about to be busy. */
static void leave_lock(struct workers *workers)
{
    if (workers->waiting == 0 && workers->threads - workers->blocked < workers->most_brief)
        add_thread_inlock(workers);
    pthread_mutex_unlock(&workers->lock);
    workers_wake(workers);
}

static void run_task_inlock(struct workers *workers, enum work_class kind)
{
    struct class *class = &workers->classes[kind];
    struct task_queue *queue = next_turn_inlock(class);
    struct task *task = STAILQ_FIRST(&queue->tasks);
    uint32_t counts = kind != WORK_BRIEF;
    STAILQ_REMOVE(&class->turns, queue, task_queue, in_turns);
    STAILQ_REMOVE_HEAD(&queue->tasks, in_queue);
    queue->has_turn = false;
    queue->running += counts;
    class->running += counts;
    workers->blocked += counts;
    offer_turn_inlock(class, queue);
    survey_inlock(workers);
    leave_lock(workers);

    task->run(task);
    pthread_mutex_lock(&workers->lock);
    if (!counts)
        return;
    queue->running--;
    class->running--;
    workers->blocked--;
    offer_turn_inlock(class, queue);
    survey_inlock(workers);
    pthread_mutex_unlock(&workers->lock);
    task->done(task);
    pthread_mutex_lock(&workers->lock);
}

/* As epoll_wait, but a task counts as the event that wakes. */
static int await_event(struct workers *workers, struct epoll_event *event, int timeout)
{
    int count = 0;
    if (timeout != 0 && workers->spinners < workers->most_spinners) {
        workers->spinners++;
        for (uint64_t end = clock_now() + SPIN; !workers->has_task && clock_now() < end; sched_yield())
            if ((count = epoll_wait(workers->epoll, event, 1, 0)) != 0)
                break;
        workers->spinners--;
        if (count == 0 && workers->has_task)
            return -1;
    }
    if (count == 0)
        count = epoll_wait(workers->epoll, event, 1, timeout);
    if (count != 1 || event->data.u64 != WAKE_ID)
        return count;
    workers->woken = false;
    return -1;
}

/* False if this thread is to end. */
static bool take_event_inlock(struct workers *workers, bool waits)
{
    struct epoll_event event;
    int timeout = !waits ? 0 : workers->waiting > 0 ? SPARE_LIFETIME_MS : -1;
    workers->waiting += waits;
    pthread_mutex_unlock(&workers->lock);
    int count = await_event(workers, &event, timeout);
    pthread_mutex_lock(&workers->lock);
    workers->waiting -= waits;
    if (count == 1) {
        leave_lock(workers);
        workers->handle(workers->context, event.data.u64, event.events);
        pthread_mutex_lock(&workers->lock);
    }
    return count != 0 || !waits || workers->waiting == 0 || workers->has_task;
}

static void *work(void *argument)
{
    struct workers *workers = argument;
    pthread_mutex_lock(&workers->lock);
    workers->waiting--;
    for (uint32_t turn = 1, goes_on = true; goes_on && !workers->ending; turn++) {
        enum work_class kind = survey_inlock(workers);
        if (kind == WORK_CLASSES || (workers->waiting == 0 && turn % TASKS_BETWEEN_LOOKS == 0))
            goes_on = take_event_inlock(workers, kind == WORK_CLASSES);
        else
            run_task_inlock(workers, kind);
    }
    if (workers->ending)
        eventfd_write(workers->wake, 1);
    pthread_t before = workers->last_ended;
    bool joins = workers->any_ended;
    workers->last_ended = pthread_self();
    workers->any_ended = true;
    if (--workers->threads == 0)
        pthread_cond_signal(&workers->all_ended);
    pthread_mutex_unlock(&workers->lock);
    if (joins)
        pthread_join(before, NULL);
    return NULL;
}

bool workers_watch(struct workers *workers, int change, int descriptor, uint64_t id, uint32_t events)
{
    return epoll_ctl(workers->epoll, change, descriptor, &(struct epoll_event){ events, { .u64 = id } }) == 0;
}

struct workers *workers_new(uint32_t cores, workers_handler *handle, void *context)
{
    struct workers *workers = malloc(sizeof *workers);
    if (!workers)
        return NULL;
    *workers = (struct workers){
        .handle = handle,
        .context = context,
        .epoll = epoll_create1(EPOLL_CLOEXEC),
        .wake = eventfd(0, EFD_CLOEXEC),
        .most_brief = cores + 1,
        .most_spinners = cores < LEAST_CORES_TO_SPIN ? 0 : 1 + (cores - 1) / CORES_FOR_EACH_SPINNER,
        .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
        .all_ended = PTHREAD_COND_INITIALIZER,
        .classes = { [WORK_BRIEF] = { .limit = 1, .share = 1 },
                     [WORK_CALL] = { .limit = 2 * cores + 2, .share = cores + 1 },
                     [WORK_READ] = { .limit = 2 * cores + 2, .share = cores + 1 },
                     [WORK_BULK] = { .limit = 2 * BULK_SHARE,
                                     .share = BULK_SHARE,
                                     .newcomers = BULK_NEWCOMERS },
                     [WORK_WRITE] = { .limit = 2 * cores + 2, .share = cores + 1 },
                     [WORK_PIN] = { .limit = cores / 2 + 1, .share = 1 },
                     [WORK_GENERATION] = { .limit = cores + 1, .share = cores } },
    };
    for (size_t i = 0; i < WORK_CLASSES; i++)
        STAILQ_INIT(&workers->classes[i].turns);
    pthread_mutex_lock(&workers->lock);
    bool started = workers_watch(workers, EPOLL_CTL_ADD, workers->wake, WAKE_ID, EPOLLIN | EPOLLET) &&
                   add_thread_inlock(workers);
    pthread_mutex_unlock(&workers->lock);
    if (started)
        return workers;
    workers_free(workers);
    return NULL;
}

void workers_free(struct workers *workers)
{
    pthread_mutex_lock(&workers->lock);
    workers->ending = true;
    eventfd_write(workers->wake, 1);
    while (workers->threads > 0)
        pthread_cond_wait(&workers->all_ended, &workers->lock);
    pthread_mutex_unlock(&workers->lock);
    if (workers->any_ended)
        pthread_join(workers->last_ended, NULL);
    while (workers->visitors > 0)
        sched_yield();
    close(workers->epoll);
    close(workers->wake);
    pthread_cond_destroy(&workers->all_ended);
    pthread_mutex_destroy(&workers->lock);
    free(workers);
}
