/*
 * The threads. They wait together for events on descriptors, and run tasks.
 *
 * Each class of task has a limit on how many run at once, so none can hold up another, and the number of
 * threads is bounded. Within a class, clients take turns, and none gets all of it. A thread that finds an
 * event or a task deals with it itself, and first ensures that another is left waiting. Spare threads end, so
 * an idle daemon has one, asleep with no timer.
 */
#ifndef DAEMON_WORKERS_H
#define DAEMON_WORKERS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

enum work_class {
    WORK_BRIEF,      /* a connection's frames, and what is quick enough to do on the way */
    WORK_CALL,       /* operations on keys, and digests */
    WORK_READ,       /* what may wait for the store */
    WORK_BULK,       /* batches, and large inputs */
    WORK_WRITE,      /* what waits for the disk */
    WORK_PIN,        /* Argon2id, which takes a core and much memory */
    WORK_GENERATION, /* what may keep a core for seconds */
    WORK_CLASSES,
};

struct task {
    void (*run)(struct task *task);
    /* Unless the task is brief, this follows once it no longer counts. It may free the task and its queues.
     */
    void (*done)(struct task *task);
    STAILQ_ENTRY(task) in_queue;
};

/* One client's tasks. Start from { 0 }. The workers' lock guards it. */
struct task_queues {
    struct task_queue {
        STAILQ_HEAD(, task) tasks;
        uint32_t running;
        bool has_turn;
        STAILQ_ENTRY(task_queue) in_turns;
    } of[WORK_CLASSES];
};

/* It must be brief. id is never 0. */
typedef void workers_handler(void *context, uint64_t id, uint32_t events);

/* On failure errno says why. */
struct workers *workers_new(uint32_t cores, workers_handler *handle, void *context);

/* Waits for the threads. No task may be left. */
void workers_free(struct workers *workers);

/* As epoll_ctl. */
bool workers_watch(struct workers *workers, int change, int descriptor, uint64_t id, uint32_t events);

/* For a worker, which looks for tasks when it is done, and so need wake nobody. */
void workers_add(struct workers *workers, struct task_queues *queues, enum work_class class,
                 struct task *task);

/* Makes no system call if a thread is awake already and looking for work. */
void workers_wake(struct workers *workers);

/* Both, for a brief task and from any thread. */
void workers_post(struct workers *workers, struct task *task);

#endif
