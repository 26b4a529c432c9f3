/*
 * The change detector. A look at the file is trusted for a short lease, and every writer waits out one lease
 * between its commit and its return. So a call that starts after a write has returned always looks again,
 * and all other calls cost a reading of the clock. The file is not mapped: truncation would raise SIGBUS.
 *
 * On a network, a look without the lock may see a cached copy that is a minute old. So there a longer lease
 * runs as well, which only a transaction renews.
 */
#ifndef STORE_SQLITE_WATCH_H
#define STORE_SQLITE_WATCH_H

#include "store/sqlite/file.h"

/* Start from zeroes. */
struct watch {
    _Atomic uint64_t changes;
    _Atomic uint64_t counter_lease; /* when to read the change counter again */
    _Atomic uint64_t path_lease;    /* when to see again whether the file was replaced or edited */
    _Atomic uint64_t network_lease; /* when to look under the lock again */
    /*
     * What the last transaction saw. Only watch_record writes these: a counter read without the lock may
     * belong to a commit that is then rolled back, and the next commit would use that number again.
     */
    _Atomic uint64_t counter;
    _Atomic uint64_t fingerprint; /* 0: no file */
};

/* Whether a transaction must come before watch_generation. */
bool watch_needs_lock(const struct watch *watch, const struct file *file);

uint64_t watch_generation(struct watch *watch, const struct file *file);

/* Records the file's state, under its lock if it exists. Returns whether that differs from the last one. */
bool watch_record(struct watch *watch, const struct file *file, bool exists);

/* For a writer, after its commit. */
void watch_wait_out_leases(const struct file *file);

#endif
