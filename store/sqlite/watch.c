#include "store/sqlite/watch.h"

#include "common/clock.h"

#include <stddef.h>

/* Part of the format: every version must wait at least, and trust at most, this long. */
#define COUNTER_LEASE (100 * MICROSECONDS)
/* The same on a network, where a look takes several round trips. */
#define NETWORK_LEASE (50 * MILLISECONDS)
/* Whoever replaces the file by hand waits for nobody, so this only bounds the delay. */
#define PATH_LEASE (10 * MILLISECONDS)

/* Never 0. It need only tell accidents apart. */
static uint64_t fingerprint_of(const struct stat *status)
{
    const uint64_t parts[] = { status->st_dev, status->st_ino, (uint64_t)status->st_size,
                               (uint64_t)status->st_ctim.tv_sec, (uint64_t)status->st_ctim.tv_nsec };
    uint64_t mixed = 0;

    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        mixed = (mixed + parts[i]) * UINT64_C(0x9e3779b97f4a7c15);
    return mixed ? mixed : 1;
}

static bool path_changed(struct watch *watch, const struct file *file)
{
    struct stat status;

    if (stat(file->path, &status) == 0)
        return fingerprint_of(&status) != watch->fingerprint;
    /* A host that has dropped its privileges cannot see the path, but still reads the counter. */
    return errno != EACCES && watch->fingerprint != 0;
}

/* Runs in many threads at once. Each counts a change before it grants a lease, dated from its own start. */
static void poll_file(struct watch *watch, const struct file *file, uint64_t now)
{
    bool path_due = watch->fingerprint == 0 || now >= watch->path_lease;

    if (file_change_counter(file) != watch->counter || (path_due && path_changed(watch, file)))
        watch->changes++;
    if (path_due)
        watch->path_lease = now + PATH_LEASE;
    watch->counter_lease = now + COUNTER_LEASE;
}

bool watch_needs_lock(const struct watch *watch, const struct file *file)
{
    return file->on_network && clock_now() >= watch->network_lease;
}

uint64_t watch_generation(struct watch *watch, const struct file *file)
{
    uint64_t now = clock_now();

    if (now >= watch->counter_lease)
        poll_file(watch, file, now);
    return watch->changes + 1;
}

bool watch_record(struct watch *watch, const struct file *file, bool exists)
{
    struct stat status;
    uint64_t counter = file_change_counter(file);
    uint64_t fingerprint = exists && fstat(file->fd, &status) == 0 ? fingerprint_of(&status) : 0;
    bool changed = counter != watch->counter || fingerprint != watch->fingerprint;

    if (changed) {
        watch->changes++;
        watch->counter = counter;
        watch->fingerprint = fingerprint;
    }
    watch->network_lease = clock_now() + NETWORK_LEASE;
    return changed;
}

void watch_wait_out_leases(const struct file *file)
{
    clock_sleep_fully(file->on_network ? NETWORK_LEASE : COUNTER_LEASE);
}
