#include "gpu/bigint/driver.h"

#include "common/clock.h"
#include "common/threads.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    STAGING_WORDS = 1 << 20, /* pinned, for numbers that cross the bus */
    TABLE_WORDS = 1 << 24,   /* for all the powers of one launch */
};

/* The longest powers may keep a small GPU busy for this much more than the driver's timeout. */
#define POWER_EXTRA_TIME (600 * SECONDS)

enum length { NONE, ONE_LIMB, SINGLE, DOUBLE, ANY };

static const struct signature {
    const char *name;
    uint32_t outputs;
    enum length lengths[BIGINT_MAX_ARRAYS]; /* the last is always SINGLE, and gives the size */
} signatures[BIGINT_OPERATIONS] = {
    [GPUHSM_BIGINT_ADD] = { "add", 2, { SINGLE, ONE_LIMB, SINGLE, SINGLE } },
    [GPUHSM_BIGINT_SUBTRACT] = { "subtract", 2, { SINGLE, ONE_LIMB, SINGLE, SINGLE } },
    [GPUHSM_BIGINT_COMPARE] = { "compare", 1, { ONE_LIMB, SINGLE, SINGLE } },
    [GPUHSM_BIGINT_MULTIPLY] = { "multiply", 1, { DOUBLE, SINGLE, SINGLE } },
    [GPUHSM_BIGINT_SQUARE] = { "square", 1, { DOUBLE, SINGLE } },
    [GPUHSM_BIGINT_DIVIDE] = { "divide", 2, { DOUBLE, SINGLE, DOUBLE, SINGLE } },
    [GPUHSM_BIGINT_MONTGOMERY_RADIX] = { "montgomery_radix", 1, { SINGLE, SINGLE } },
    [GPUHSM_BIGINT_MONTGOMERY_MULTIPLY] = { "montgomery_multiply", 1, { SINGLE, SINGLE, SINGLE, SINGLE } },
    [GPUHSM_BIGINT_MONTGOMERY_SQUARE] = { "montgomery_square", 1, { SINGLE, SINGLE, SINGLE } },
    [GPUHSM_BIGINT_POWER] = { "power", 1, { SINGLE, SINGLE, ANY, SINGLE } },
};

struct gpuhsm_bigint_array {
    struct gpuhsm_bigint *context;
    struct gpuhsm_bigint_array *next;
    struct bigint_operand operand;
    uint32_t count;
};

struct gpuhsm_bigint {
    struct driver *driver;
    void *module, *stream;
    struct driver_kernel move, kernels[BIGINT_OPERATIONS][BIGINT_SIZES]; /* the latter on first use */
    uint32_t *staging;                                                   /* all zeros between calls */
    uint64_t staging_address;
    struct gpuhsm_bigint_array *arrays; /* the list of all */
    struct gpuhsm_bigint_array *faults, *tables[BIGINT_SIZES];
    const char *error;
};

static bool fail(struct gpuhsm_bigint *context, const char *why)
{
    context->error = why;
    return false;
}

const char *gpuhsm_bigint_error(const struct gpuhsm_bigint *context)
{
    return driver_failure(context->driver) ? driver_failure(context->driver) : context->error;
}

static uint32_t divide_up(uint32_t count, uint32_t unit)
{
    return (count + unit - 1) / unit;
}

static bool launch(struct gpuhsm_bigint *context, const struct driver_kernel *kernel, uint32_t threads,
                   void *arguments)
{
    return context->driver->calls->launch(context->driver, context->stream, kernel,
                                          divide_up(threads, kernel->threads), false, arguments);
}

static bool wait_for_stream(struct gpuhsm_bigint *context, uint64_t extra_time)
{
    const uint64_t begun = clock_now();
    for (uint64_t waited = 0; !driver_failure(context->driver); waited = clock_now() - begun) {
        if (driver_stream_idle(context->driver, context->stream,
                               begun + (waited < extra_time ? waited : extra_time)))
            return true;
        if (waited > 10 * MILLISECONDS)
            clock_sleep(100 * MICROSECONDS);
    }
    return false;
}

/* ---- Arrays */

static struct bigint_operand from_number(struct bigint_operand operand, uint32_t first)
{
    operand.words += sizeof(uint32_t) * first * operand.step;
    return operand;
}

static bool move(struct gpuhsm_bigint *context, struct bigint_operand to, struct bigint_operand from,
                 uint32_t count)
{
    return launch(context, &context->move, count * to.limbs, &(struct bigint_move){ to, from, count }) &&
           wait_for_stream(context, 0);
}

/* With its padding, which operations write to as well. */
static bool clear(const struct gpuhsm_bigint_array *array)
{
    const struct bigint_operand *operand = &array->operand;
    const struct bigint_operand flat = { operand->words, 1, 0, 1 }, zeros = { 0 };
    return move(array->context, flat, zeros, operand->limbs * operand->stride);
}

static struct gpuhsm_bigint_array *allocate(struct gpuhsm_bigint *context, uint32_t limbs, uint32_t count)
{
    const uint32_t stride = divide_up(count, BIGINT_ALIGNMENT) * BIGINT_ALIGNMENT;
    struct gpuhsm_bigint_array *array = malloc(sizeof *array);
    const uint64_t words = array ? driver_alloc(context->driver, sizeof(uint32_t) * limbs * stride) : 0;
    if (!words) {
        free(array);
        fail(context, "out of memory");
        return NULL;
    }
    *array = (struct gpuhsm_bigint_array){ context, context->arrays, { words, limbs, stride, 1 }, count };
    context->arrays = array;
    return clear(array) ? array : NULL;
}

struct gpuhsm_bigint_array *gpuhsm_bigint_array_new(struct gpuhsm_bigint *context, size_t limbs, size_t count)
{
    THREADS_DISABLE_CANCEL_IN_SCOPE();
    if (limbs && limbs <= GPUHSM_BIGINT_MAX_LIMBS && count && count <= GPUHSM_BIGINT_MAX_WORDS / limbs)
        return allocate(context, (uint32_t)limbs, (uint32_t)count);
    fail(context, "an array holds numbers of 1 to 256 limbs, and from one number to a gibibyte of them");
    return NULL;
}

/* One of `in` and `out` is NULL. */
static bool transfer(const struct gpuhsm_bigint_array *array, const uint32_t *in, uint32_t *out, size_t size)
{
    THREADS_DISABLE_CANCEL_IN_SCOPE();
    struct gpuhsm_bigint *context = array->context;
    const uint32_t limbs = array->operand.limbs, most = STAGING_WORDS / limbs;
    if ((!in && !out) || size != sizeof(uint32_t) * limbs * array->count)
        return fail(context, "the buffer is missing, or its size in bytes is not the array's");
    const struct bigint_operand host = { context->staging_address, limbs, 1, limbs };
    bool ok = true;
    for (uint32_t first = 0; ok && first < array->count; first += most) {
        const uint32_t count = MIN(array->count - first, most);
        const struct bigint_operand device = from_number(array->operand, first);
        const size_t offset = (size_t)first * limbs, bytes = sizeof(uint32_t) * count * limbs;
        if (in)
            memcpy(context->staging, in + offset, bytes);
        ok = move(context, in ? device : host, in ? host : device, count);
        if (ok && out)
            memcpy(out + offset, context->staging, bytes);
        explicit_bzero(context->staging, bytes);
    }
    return ok;
}

bool gpuhsm_bigint_write(struct gpuhsm_bigint_array *array, const uint32_t *numbers, size_t size)
{
    return array && transfer(array, numbers, NULL, size);
}

bool gpuhsm_bigint_read(const struct gpuhsm_bigint_array *array, uint32_t *numbers, size_t size)
{
    return array && transfer(array, NULL, numbers, size);
}

/* ---- Operations */

static uint32_t count_arrays(const struct signature *signature)
{
    uint32_t count = BIGINT_MAX_ARRAYS;
    while (signature->lengths[count - 1] == NONE)
        count--;
    return count;
}

static bool has_length(const struct gpuhsm_bigint_array *array, enum length length, uint32_t limbs)
{
    return length == ANY || array->operand.limbs == (length == ONE_LIMB ? 1
                                                     : length == SINGLE ? limbs
                                                                        : 2 * limbs);
}

/* Returns NULL and sets the size, or returns what is wrong. */
static const char *check_arrays(const struct gpuhsm_bigint *context, const struct signature *signature,
                                struct gpuhsm_bigint_array *const arrays[], size_t given, uint32_t *size)
{
    const uint32_t count = count_arrays(signature);
    if (!arrays || given != count)
        return "this operation takes another number of arrays";
    for (uint32_t i = 0; i < count; i++)
        if (!arrays[i] || arrays[i]->context != context)
            return "an array is missing, or belongs to another context";
    const uint32_t limbs = arrays[count - 1]->operand.limbs;
    for (*size = 0; bigint_limbs(*size) != limbs;)
        if (++*size == BIGINT_SIZES)
            return "operations take numbers of 16, 32, 64 or 128 limbs";
    for (uint32_t i = 0; i < count; i++) {
        if (!has_length(arrays[i], signature->lengths[i], limbs))
            return "an array's numbers have the wrong length for this operation";
        if (arrays[i]->count != arrays[0]->count && (i < signature->outputs || arrays[i]->count != 1))
            return "the arrays differ in count";
        for (uint32_t output = 0; output < signature->outputs && output < i; output++)
            if (arrays[output] == arrays[i])
                return "an output is given twice, or as an input";
    }
    return NULL;
}

static const struct driver_kernel *find_kernel(struct gpuhsm_bigint *context,
                                               enum gpuhsm_bigint_operation operation, uint32_t size)
{
    struct driver_kernel *kernel = &context->kernels[operation][size];
    const uint32_t limbs = bigint_limbs(size);
    char name[64];
    if (kernel->function)
        return kernel;
    snprintf(name, sizeof name, "gpuhsm_bigint_%s_%u", signatures[operation].name, limbs);
    *kernel = (struct driver_kernel){ NULL, bigint_threads(limbs), bigint_shared_bytes(operation, limbs) };
    return bigint_load_kernel(context->driver, context->module, name, kernel) ? kernel : NULL;
}

/* Arrays cannot be freed, so tables that are too small are replaced by ones at least twice as large. */
static const struct gpuhsm_bigint_array *find_tables(struct gpuhsm_bigint *context, uint32_t size,
                                                     uint32_t count)
{
    const uint32_t limbs = bigint_limbs(size) << BIGINT_WINDOW;
    uint32_t capacity = BIGINT_ALIGNMENT;
    while (capacity < count && capacity * limbs < TABLE_WORDS)
        capacity *= 2;
    if (!context->tables[size] || context->tables[size]->count < capacity)
        context->tables[size] = allocate(context, limbs, capacity);
    return context->tables[size];
}

static bool launch_powers(struct gpuhsm_bigint *context, const struct driver_kernel *kernel, uint32_t size,
                          const struct bigint_launch *whole)
{
    const struct gpuhsm_bigint_array *tables = find_tables(context, size, whole->count);
    bool ok = tables;
    for (uint32_t first = 0; ok && first < whole->count; first += tables->count) {
        struct bigint_launch part = *whole;
        part.tables = tables->operand;
        part.count = MIN(whole->count - first, tables->count);
        for (uint32_t i = 0; i < BIGINT_MAX_ARRAYS; i++)
            part.arrays[i] = from_number(whole->arrays[i], first);
        ok = launch(context, kernel, part.count, &part) && wait_for_stream(context, POWER_EXTRA_TIME);
    }
    return ok;
}

static const char *describe_faults(uint32_t faults)
{
    return faults & BIGINT_ZERO_DIVISOR   ? "a divisor is zero"
           : faults & BIGINT_EVEN_MODULUS ? "a modulus is even"
                                          : "a number is not below its modulus";
}

bool gpuhsm_bigint_run(struct gpuhsm_bigint *context, enum gpuhsm_bigint_operation operation,
                       struct gpuhsm_bigint_array *const arrays[], size_t array_count)
{
    THREADS_DISABLE_CANCEL_IN_SCOPE();
    if ((unsigned)operation >= BIGINT_OPERATIONS)
        return fail(context, "there is no such operation");
    const struct signature *signature = &signatures[operation];
    uint32_t size, faults = 0;
    const char *error = check_arrays(context, signature, arrays, array_count, &size);
    if (error)
        return fail(context, error);

    struct bigint_launch whole = { .faults = context->faults->operand.words, .count = arrays[0]->count };
    for (uint32_t i = 0; i < array_count; i++) {
        whole.arrays[i] = arrays[i]->operand;
        whole.arrays[i].step = arrays[i]->count == whole.count;
    }
    const struct driver_kernel *kernel = find_kernel(context, operation, size);
    const bool launched =
        kernel && (operation == GPUHSM_BIGINT_POWER ? launch_powers(context, kernel, size, &whole)
                                                    : launch(context, kernel, whole.count, &whole));
    if (!launched || !gpuhsm_bigint_read(context->faults, &faults, sizeof faults))
        return false;
    if (!faults)
        return true;
    for (uint32_t i = 0; i < signature->outputs; i++)
        clear(arrays[i]);
    clear(context->faults);
    return fail(context, describe_faults(faults));
}

/* ---- Opening and closing */

static bool start(struct gpuhsm_bigint *context)
{
    struct driver *driver = context->driver;
    context->move.threads = BIGINT_ALIGNMENT;
    context->error = "out of memory";
    return context->module &&
           bigint_load_kernel(driver, context->module, "gpuhsm_bigint_move", &context->move) &&
           (context->stream = driver_stream_new(driver)) &&
           (context->staging =
                driver_alloc_pinned(driver, sizeof(uint32_t) * STAGING_WORDS, &context->staging_address)) &&
           (context->faults = allocate(context, 1, 1));
}

struct gpuhsm_bigint *gpuhsm_bigint_open(uint32_t device_index, struct gpuhsm_bigint_report *report)
{
    THREADS_DISABLE_CANCEL_IN_SCOPE();
    struct gpu_report found = { .problem = "out of memory" };
    struct gpuhsm_bigint *context = calloc(1, sizeof *context);
    if (context)
        context->driver = bigint_open_driver(device_index, &context->module, &found);
    const bool has_driver = context && context->driver, started = has_driver && start(context);
    if (started)
        context->error = "";
    if (report) {
        snprintf(report->device, sizeof report->device, "%s", found.device);
        snprintf(report->error, sizeof report->error, "%s",
                 has_driver ? gpuhsm_bigint_error(context) : found.problem);
    }
    if (started)
        return context;
    gpuhsm_bigint_close(context);
    return NULL;
}

/* After a failure, such as a lack of memory, the driver launches no kernel but still uploads. */
static void upload_zeros(const struct gpuhsm_bigint_array *array)
{
    const struct gpuhsm_bigint *context = array->context;
    const uint32_t words = array->operand.limbs * array->operand.stride;
    for (uint32_t first = 0; first < words; first += STAGING_WORDS)
        driver_wipe(context->driver, context->stream, array->operand.words, sizeof(uint32_t) * first,
                    context->staging, sizeof(uint32_t) * MIN(words - first, STAGING_WORDS));
}

void gpuhsm_bigint_close(struct gpuhsm_bigint *context)
{
    THREADS_DISABLE_CANCEL_IN_SCOPE();
    if (!context)
        return;
    for (struct gpuhsm_bigint_array *array; (array = context->arrays); free(array)) {
        context->arrays = array->next;
        if (!clear(array))
            upload_zeros(array);
    }
    driver_close(context->driver);
    free(context);
}
