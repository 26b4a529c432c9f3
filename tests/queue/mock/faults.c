/* What every call goes through, and the controls for tests. */
#include "common/clock.h"
#include "tests/queue/mock/internal.h"

#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

enum { TIME_LAPSE = 500 }; /* while a call blocks */

struct driver driver = { .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER };

static struct mock_fault fault;
static unsigned releases;
static struct tally {
    const char *function;
    unsigned calls;
} tallies[64];
static _Thread_local bool flips, locked;
static _Atomic(const char *) broken_rule;
static atomic_bool any_flip;
static _Atomic uint64_t hung_since, skipped_before;

int violation(int error, const char *rule)
{
    const char *none = NULL;
    atomic_compare_exchange_strong(&broken_rule, &none, rule);
    return error;
}

int violation_by_value(int error, const char *rule)
{
    return any_flip ? error : violation(error, rule);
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

static enum mock_fault_kind next_kind(const char *function)
{
    const enum mock_fault_kind kind = fault.kind;
    if (kind == MOCK_NOTHING || (fault.function && strcmp(fault.function, function) != 0))
        return MOCK_NOTHING;
    if (fault.skipped) {
        fault.skipped--;
        return MOCK_NOTHING;
    }
    if (!fault.repeats--)
        fault.kind = MOCK_NOTHING;
    driver.counts.injected++;
    return kind;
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
        return violation(NOT_INITIALIZED, "a forked child called the driver");
    pthread_mutex_lock(&driver.lock);
    driver.counts.calls++;
    struct tally *tally = tally_of(function);
    *tally = (struct tally){ function, tally->calls + 1 };
    if (!owner && strcmp(function, "cuInit") != 0)
        return violation(NOT_INITIALIZED, "a call came before cuInit");

    switch (next_kind(function)) {
    case MOCK_NOTHING:
        break;
    case MOCK_FAILS:
        return fault.error ? fault.error : UNKNOWN;
    case MOCK_BREAKS:
        driver.broken = true;
        return ILLEGAL_ADDRESS;
    case MOCK_STALLS:
        driver.stalled = true;
        break;
    case MOCK_BLOCKS:
        block();
        return UNKNOWN;
    case MOCK_FLIPS:
        any_flip = flips = true;
        break;
    }
    return SUCCESS;
}

bool take_flip(enum mock_site *site)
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

void mock_release(void)
{
    pthread_mutex_lock(&driver.lock);
    releases++;
    fault.kind = MOCK_NOTHING;
    pthread_cond_broadcast(&driver.changed);
    pthread_mutex_unlock(&driver.lock);
}

void mock_reset(void)
{
    pthread_mutex_lock(&driver.lock);
    driver.resets++;
    objects_forget();
    driver.paused = driver.stalled = driver.broken = false;
    driver.spilling = NULL;
    driver.counts = (struct mock_counts){ 0 };
    memset(tallies, 0, sizeof tallies);
    skipped_before = mock_time_skipped();
    hung_since = 0;
    any_flip = false;
    broken_rule = NULL;
    pthread_mutex_unlock(&driver.lock);
}

void mock_inject(struct mock_fault next)
{
    pthread_mutex_lock(&driver.lock);
    fault = next;
    pthread_mutex_unlock(&driver.lock);
}

void mock_spill(const char *text)
{
    pthread_mutex_lock(&driver.lock);
    driver.spilling = text;
    pthread_mutex_unlock(&driver.lock);
}

void mock_break_device(int device)
{
    pthread_mutex_lock(&driver.lock);
    driver.counts.injected++;
    for (struct object *object = driver.objects; object; object = object->next)
        if (object->kind == CONTEXT && object->device == device)
            object->error = ILLEGAL_ADDRESS;
    pthread_cond_broadcast(&driver.changed);
    pthread_mutex_unlock(&driver.lock);
}

struct mock_counts mock_counts(void)
{
    pthread_mutex_lock(&driver.lock);
    const struct mock_counts counts = driver.counts;
    pthread_mutex_unlock(&driver.lock);
    return counts;
}

unsigned mock_calls_of(const char *function)
{
    pthread_mutex_lock(&driver.lock);
    const unsigned calls = tally_of(function)->calls;
    pthread_mutex_unlock(&driver.lock);
    return calls;
}

const char *mock_violation(void)
{
    return broken_rule;
}

uint64_t mock_time_skipped(void)
{
    const uint64_t since = hung_since;
    return skipped_before + (since ? (clock_now() - since) * TIME_LAPSE : 0);
}
