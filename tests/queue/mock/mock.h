/*
 * A mock of libcuda.so.1, for tests without a GPU. A program that links with it gets it from dlopen too.
 *
 * It holds its caller to the driver's rules, runs each stream in a thread of its own, and answers the kernels
 * with OpenSSL. It has a GPU for each compute capability in $TEST_MOCK_GPUS, such as "75 90"; by default
 * one Hopper.
 */
#ifndef TESTS_QUEUE_MOCK_MOCK_H
#define TESTS_QUEUE_MOCK_MOCK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MOCK_MOST_DEVICES = 16 };

enum mock_fault_kind {
    MOCK_NOTHING,
    MOCK_FAILS,  /* this one call gives an error */
    MOCK_BREAKS, /* it and all later ones do, and queued work is dropped, as after a kernel's crash */
    MOCK_STALLS, /* calls go on returning, but the device finishes nothing more */
    MOCK_BLOCKS, /* the call does not return until mock_release */
    MOCK_FLIPS,  /* a bit flips in what the call copies or gives back, or else in its status */
};

/* Where a bit flips if the call is a launch. It hits the launch's last request. */
enum mock_site {
    MOCK_RESULT, /* on its way to the host */
    MOCK_RECEIPT,
    MOCK_INPUT, /* on its way to the device */
    MOCK_SLOT_NUMBER,
    MOCK_ARITHMETIC, /* which the kernel's check catches */
    MOCK_RECEIPT_LOST,
    MOCK_BEHIND_THE_CHECK, /* a wrong result with a good receipt, as from a miscompiled kernel */
    MOCK_SITES,
};

struct mock_fault {
    enum mock_fault_kind kind;
    const char *function; /* NULL for any */
    unsigned skipped;     /* calls of it that go well first */
    unsigned repeats;     /* calls that it hits after the first */
    enum mock_site site;
    int error; /* of a call that fails; by default an unknown one */
};

struct mock_counts {
    unsigned calls, injected;
    unsigned contexts; /* alive */
    unsigned uploads, launches;
    unsigned recoded_blocks; /* of the wide tile */
    unsigned launches_on[MOCK_MOST_DEVICES];
    const char *last_kernel; /* launched, without its size class */
    unsigned unfinished;     /* launches and copies */
    size_t device_bytes, pinned_bytes;
};

/* Lets blocked calls return an error, and drops the fault that is waiting. */
void mock_release(void);

/* Destroys all contexts, and forgets counts, freed memory and the effects of faults. */
void mock_reset(void);

/* Replaces the fault that is waiting, if any. */
void mock_inject(struct mock_fault next);

/* Every context on that GPU fails from now on, as after a kernel's crash. */
void mock_break_device(int device);

/* The kernels whose symbols contain this text report that they spill registers. NULL for none. */
void mock_spill(const char *text);

/* While paused, the device begins no kernel. */
void mock_pause(bool paused);

struct mock_counts mock_counts(void);
unsigned mock_calls_of(const char *function);

/* NULL, or the first of the driver's rules that was broken. */
const char *mock_violation(void);

/* Stands for the blinded numbers that the wide tile keeps in device memory between its launches. */
#define MOCK_BLINDED_NUMBERS "a request's blinded numbers"

/* Searches device and pinned memory, what has been freed of them, and the driver's own copies of uploads. */
bool mock_holds(const void *bytes, size_t size);

/* Nanoseconds to add to the clock. They mount up fast once something hangs, so no test waits for a limit. */
uint64_t mock_time_skipped(void);

#endif
