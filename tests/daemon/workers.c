/* How the daemon's threads are shared among clients. */
#include "daemon/workers.h"
#include "tests/daemon/support.h"

#include <semaphore.h>
#include <stdatomic.h>

enum { BUSY_CLIENTS = 3, PARTS = 8, AT_ONCE = 16 };

static atomic_int begun, ended;
static sem_t may_end;

static void run_slowly(struct task *task)
{
    (void)task;
    begun++;
    sem_wait(&may_end);
}

static void run_quickly(struct task *task)
{
    (void)task;
}

static void count_end(struct task *task)
{
    (void)task;
    ended++;
}

TEST(long_batches_that_fill_their_class_leave_room_for_another_client)
{
    static struct task_queues clients[BUSY_CLIENTS + 1];
    static struct task parts[BUSY_CLIENTS * PARTS], quick = { .run = run_quickly, .done = count_end };
    struct workers *workers = workers_new(2, NULL, NULL);
    CHECK(workers && sem_init(&may_end, 0, 0) == 0);
    for (size_t i = 0; i < TEST_COUNT(parts); i++) {
        parts[i] = (struct task){ .run = run_slowly, .done = count_end };
        workers_add(workers, &clients[i % BUSY_CLIENTS], WORK_BULK, &parts[i]);
    }
    workers_wake(workers);
    WAIT_UNTIL(begun >= AT_ONCE);
    workers_add(workers, &clients[BUSY_CLIENTS], WORK_BULK, &quick);
    workers_wake(workers);
    WAIT_UNTIL(ended == 1);
    CHECK_EQ(begun, AT_ONCE);

    for (size_t i = 0; i < TEST_COUNT(parts); i++)
        sem_post(&may_end);
    WAIT_UNTIL(ended == TEST_COUNT(parts) + 1);
    workers_free(workers);
}
