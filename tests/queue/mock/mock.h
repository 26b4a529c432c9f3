/*
 * A stand-in for libcuda.so.1, for tests without a GPU. A program that links with it gets it from dlopen too.
 *
 * It holds its caller to the driver's rules, runs each stream in a thread of its own, and answers the kernels
 * with OpenSSL. It has a GPU for each compute capability in $TEST_STAND_IN_GPUS, such as "75 90"; by default
 * one Hopper.
 */
#ifndef TESTS_QUEUE_MOCK_MOCK_H
#define TESTS_QUEUE_MOCK_MOCK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { STAND_IN_MOST_DEVICES = 16 };

enum stand_in_mishap {
    STAND_IN_NOTHING,
    STAND_IN_FAILS,  /* this one call gives an error */
    STAND_IN_BREAKS, /* it and all later ones do, and queued work is dropped, as after a kernel's crash */
    STAND_IN_STALLS, /* calls go on returning, but the device finishes nothing more */
    STAND_IN_BLOCKS, /* the call does not return until stand_in_release */
    STAND_IN_FLIPS,  /* a bit flips in what the call copies or gives back, or else in its status */
};

/* Where a bit flips if the call is a launch. It hits the launch's last request. */
enum stand_in_site {
    STAND_IN_RESULT, /* on its way to the host */
    STAND_IN_RECEIPT,
    STAND_IN_INPUT, /* on its way to the device */
    STAND_IN_SLOT_NUMBER,
    STAND_IN_ARITHMETIC, /* which the kernel's check catches */
    STAND_IN_RECEIPT_LOST,
    STAND_IN_BEHIND_THE_CHECK, /* a wrong result with a good receipt, as from a miscompiled kernel */
    STAND_IN_SITES,
};

struct stand_in_fault {
    enum stand_in_mishap mishap;
    const char *function; /* NULL for any */
    unsigned skipped;     /* calls of it that go well first */
    unsigned repeats;     /* calls that it strikes after the first */
    enum stand_in_site site;
};

struct stand_in_counts {
    unsigned calls, strikes;
    unsigned contexts; /* alive */
    unsigned uploads, launches;
    unsigned launches_on[STAND_IN_MOST_DEVICES];
    const char *last_kernel; /* launched, without its size class */
    unsigned unfinished;     /* launches and copies */
    size_t device_bytes, pinned_bytes;
};

/* Lets blocked calls return an error, and drops the fault that is waiting. */
void stand_in_release(void);

/* Destroys all contexts, and forgets counts, freed memory and the effects of faults. */
void stand_in_reset(void);

/* Replaces the fault that is waiting, if any. */
void stand_in_inject(struct stand_in_fault next);

/* Every context on that GPU fails from now on, as after a kernel's crash. */
void stand_in_break_device(int device);

/* While paused, the device begins no kernel. */
void stand_in_pause(bool paused);

struct stand_in_counts stand_in_counts(void);
unsigned stand_in_calls_of(const char *function);

/* NULL, or the first of the driver's rules that was broken. */
const char *stand_in_complaint(void);

/* Searches device and pinned memory, what has been freed of them, and the driver's own copies of uploads. */
bool stand_in_holds(const void *bytes, size_t size);

/* Nanoseconds to add to the clock. They mount up fast once something hangs, so no test waits for a limit. */
uint64_t stand_in_time_skipped(void);

#endif
