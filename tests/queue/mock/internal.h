/* What the mock's files share. One lock guards everything, and is held unless a comment says otherwise. */
#ifndef TESTS_QUEUE_MOCK_INTERNAL_H
#define TESTS_QUEUE_MOCK_INTERNAL_H

#include "gpu/rsa/public_layout.h"
#include "tests/queue/mock/mock.h"
#include "tests/queue/mock/rsa.h"

#include <pthread.h>

enum error {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    NO_BINARY_FOR_GPU = 209,
    INVALID_HANDLE = 400,
    NOT_FOUND = 500,
    NOT_READY = 600,
    ILLEGAL_ADDRESS = 700,
    UNKNOWN = 999,
};

/* ---- faults.c */

struct driver {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    _Atomic pid_t owner; /* the process that called cuInit */
    bool paused, stalled, broken;
    const char *spilling;
    unsigned resets;
    struct mock_counts counts;
    struct object *objects;
};
extern struct driver driver;

/* Every entry point is begin_call, which takes the lock, its work unless that gave an error, and end_call. */
int begin_call(const char *function);
int end_call(int error);

/* Whether this call is to flip a bit, and where. It says so once. */
bool take_flip(enum mock_site *site);

void skip_time(uint64_t duration);

/* Returns the error. Needs no lock. */
int violation(int error, const char *rule);

/* The same for a wrong value, which is not the caller's fault if it got a flipped one from us. */
int violation_by_value(int error, const char *rule);

/* ---- objects.c */

enum kind { CONTEXT, MODULE, FUNCTION, STREAM, DEVICE_MEMORY, PINNED_MEMORY, STAGING };

struct object {
    enum kind kind;
    struct object *context, *next;
    bool destroyed;

    int device, error; /* of a context; the error is sticky */
    bool primary;

    const struct kernel *kernel; /* of a function */
    uint32_t size_class, shared_bytes;
    bool spills;

    pthread_t thread; /* of a stream */
    pthread_cond_t has_work;
    struct work *first, *last;

    uint8_t *bytes; /* of memory */
    size_t size;
    uint64_t address; /* the device's, which the host cannot follow */
    uint8_t *flipped; /* by an upload, and not overwritten since */
};

struct work {
    struct work *next;
    const struct object *function; /* NULL for a copy */
    union {
        struct gpu_launch launch;
        struct public_launch public_launch;
    };
    uint32_t threads; /* of a block */
    bool flips;
    enum mock_site site;
    uint64_t to;
    const uint8_t *from;
    size_t size;
};

struct object *object_new(enum kind kind, struct object *context);
struct object *memory_new(enum kind kind, struct object *context, size_t size);
struct object *stream_new(struct object *context);

/* NULL unless the handle is alive, of that kind and in that context. */
struct object *object_find(const void *handle, enum kind kind, const struct object *context);
struct object *memory_find(const struct object *context, uint64_t address, size_t size);
struct object *pinned_find(const struct object *context, const void *bytes, size_t size);

void stream_add(struct object *stream, const struct work *work);

/* Drops queued work, and waits for what is running. */
void context_destroy(struct object *context);
void objects_forget(void);

/* ---- kernels.c */

struct kernel {
    const char *name;
    int capability; /* the only one that it runs on, or 0 */
    /* Whether a launch has the threads, the blocks and the shared memory that its arguments need. */
    bool (*fits)(uint32_t size, const struct gpu_launch *launch, uint32_t blocks, uint32_t threads,
                 uint32_t shared_bytes);
    /* Runs without the lock. Returns false if it touched memory that is not there. */
    bool (*run)(const struct work *work);
};

const struct kernel *kernel_find(const char *symbol, uint32_t *size_class);

/* NULL if the range is not all there. Notes a flipped bit in it, unless damaged is NULL. Takes the lock. */
void *reach(const struct work *work, uint64_t address, size_t size, bool *damaged);

/* As memcpy, but unseen by ThreadSanitizer: the host may wipe a flight that it has given up on. No lock. */
void bus_copy(void *to, const void *from, size_t size);

/* ---- public.c, whose kernel has arguments of its own */

bool fits_public(const struct work *work, uint32_t blocks, uint32_t threads, uint32_t shared_bytes);
bool run_public(const struct work *work);

#endif
