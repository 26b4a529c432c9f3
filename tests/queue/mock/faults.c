/* What every call goes through, and the controls for tests. */
#include "common/clock.h"
#include "tests/queue/mock/internal.h"

#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

enum { TIME_LAPSE = 500 }; /* while a call blocks */

struct driver driver = { .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER };

static struct stand_in_fault fault;
static unsigned releases;
static struct tally {
    const char *function;
    unsigned calls;
} tallies[64];
static _Thread_local bool flips, locked;
static _Atomic(const char *) complaint;
static atomic_bool any_flip;
static _Atomic uint64_t hung_since, skipped_before;

int complain(int error, const char *rule)
{
    const char *none = NULL;
    atomic_compare_exchange_strong(&complaint, &none, rule);
    return error;
}

int complain_of_value(int error, const char *rule)
{
    return any_flip ? error : complain(error, rule);
}

void skip_time(uint64_t duration)
{
    skipped_before += duration;
}

/* An unused row if the function has none. */
static struct tally *tally_of(const char *function)
{
    struct tally *tally = tallies;
    while (tally->function && strcmp(tally->function, function) != 0)
        tally++;
    return tally;
}

static enum stand_in_mishap next_mishap(const char *function)
{
    const enum stand_in_mishap mishap = fault.mishap;
    if (mishap == STAND_IN_NOTHING || (fault.function && strcmp(fault.function, function) != 0))
        return STAND_IN_NOTHING;
    if (fault.skipped) {
        fault.skipped--;
        return STAND_IN_NOTHING;
    }
    if (!fault.repeats--)
        fault.mishap = STAND_IN_NOTHING;
    driver.counts.strikes++;
    return mishap;
}

static void block(void)
{
    if (!hung_since)
        hung_since = clock_now();
    for (const unsigned before = releases; releases == before;)
        pthread_cond_wait(&driver.changed, &driver.lock);
}

int begin_call(const char *function)
{
    const pid_t owner = driver.owner;
    flips = false;
    if (!(locked = !owner || owner == getpid()))
        return complain(NOT_INITIALIZED, "a forked child called the driver");
    pthread_mutex_lock(&driver.lock);
    driver.counts.calls++;
    struct tally *tally = tally_of(function);
    *tally = (struct tally){ function, tally->calls + 1 };
    if (!owner && strcmp(function, "cuInit") != 0)
        return complain(NOT_INITIALIZED, "a call came before cuInit");

    switch (next_mishap(function)) {
    case STAND_IN_NOTHING:
        break;
    case STAND_IN_FAILS:
        return UNKNOWN;
    case STAND_IN_BREAKS:
        driver.broken = true;
        return ILLEGAL_ADDRESS;
    case STAND_IN_STALLS:
        driver.stalled = true;
        break;
    case STAND_IN_BLOCKS:
        block();
        return UNKNOWN;
    case STAND_IN_FLIPS:
        any_flip = flips = true;
        break;
    }
    return SUCCESS;
}

bool take_flip(enum stand_in_site *site)
{
    const bool taken = flips;
    flips = false;
    if (site)
        *site = fault.site;
    return taken;
}

int end_call(int error)
{
    if (locked)
        pthread_mutex_unlock(&driver.lock);
    return error ^ flips;
}

void stand_in_release(void)
{
    pthread_mutex_lock(&driver.lock);
    releases++;
    fault.mishap = STAND_IN_NOTHING;
    pthread_cond_broadcast(&driver.changed);
    pthread_mutex_unlock(&driver.lock);
}

void stand_in_reset(void)
{
    pthread_mutex_lock(&driver.lock);
    driver.resets++;
    objects_forget();
    driver.paused = driver.stalled = driver.broken = false;
    driver.counts = (struct stand_in_counts){ 0 };
    memset(tallies, 0, sizeof tallies);
    skipped_before = stand_in_time_skipped();
    hung_since = 0;
    any_flip = false;
    complaint = NULL;
    pthread_mutex_unlock(&driver.lock);
}

void stand_in_inject(struct stand_in_fault next)
{
    pthread_mutex_lock(&driver.lock);
    fault = next;
    pthread_mutex_unlock(&driver.lock);
}

void stand_in_break_device(int device)
{
    pthread_mutex_lock(&driver.lock);
    for (struct object *object = driver.objects; object; object = object->next)
        if (object->kind == CONTEXT && object->device == device)
            object->error = ILLEGAL_ADDRESS;
    pthread_cond_broadcast(&driver.changed);
    pthread_mutex_unlock(&driver.lock);
}

struct stand_in_counts stand_in_counts(void)
{
    pthread_mutex_lock(&driver.lock);
    const struct stand_in_counts counts = driver.counts;
    pthread_mutex_unlock(&driver.lock);
    return counts;
}

unsigned stand_in_calls_of(const char *function)
{
    pthread_mutex_lock(&driver.lock);
    const unsigned calls = tally_of(function)->calls;
    pthread_mutex_unlock(&driver.lock);
    return calls;
}

const char *stand_in_complaint(void)
{
    return complaint;
}

uint64_t stand_in_time_skipped(void)
{
    const uint64_t since = hung_since;
    return skipped_before + (since ? (clock_now() - since) * TIME_LAPSE : 0);
}
