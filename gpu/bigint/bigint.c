#include "gpu/bigint/driver.h"

#include "common/clock.h"
#include "common/secret.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    STAGING_WORDS = 1 << 20, /* pinned, for numbers that cross the bus */
    TABLE_WORDS = 1 << 24,   /* for all the powers of one launch */
};

/* The longest powers may keep a small GPU busy for this much more than the driver's patience. */
#define POWER_GRACE (600 * SECONDS)

enum length { NONE, ONE_LIMB, SINGLE, DOUBLE, ANY };

static const struct shape {
    const char *name;
    uint32_t outputs;
    enum length lengths[BIGINT_MOST_ARRAYS]; /* the last is always SINGLE, and gives the size */
} shapes[BIGINT_OPERATIONS] = {
    [BIGINT_ADD] = { "add", 2, { SINGLE, ONE_LIMB, SINGLE, SINGLE } },
    [BIGINT_SUBTRACT] = { "subtract", 2, { SINGLE, ONE_LIMB, SINGLE, SINGLE } },
    [BIGINT_COMPARE] = { "compare", 1, { ONE_LIMB, SINGLE, SINGLE } },
    [BIGINT_MULTIPLY] = { "multiply", 1, { DOUBLE, SINGLE, SINGLE } },
    [BIGINT_SQUARE] = { "square", 1, { DOUBLE, SINGLE } },
    [BIGINT_DIVIDE] = { "divide", 2, { DOUBLE, SINGLE, DOUBLE, SINGLE } },
    [BIGINT_MONTGOMERY_RADIX] = { "montgomery_radix", 1, { SINGLE, SINGLE } },
    [BIGINT_MONTGOMERY_MULTIPLY] = { "montgomery_multiply", 1, { SINGLE, SINGLE, SINGLE, SINGLE } },
    [BIGINT_MONTGOMERY_SQUARE] = { "montgomery_square", 1, { SINGLE, SINGLE, SINGLE } },
    [BIGINT_POWER] = { "power", 1, { SINGLE, SINGLE, ANY, SINGLE } },
};

struct bigint_array {
    struct bigint *library;
    struct bigint_array *next;
    struct bigint_operand operand;
    uint32_t count;
};

struct bigint {
    struct driver *driver;
    void *module, *stream;
    struct driver_kernel move, kernels[BIGINT_OPERATIONS][BIGINT_SIZES]; /* the latter on first use */
    uint32_t *staging;                                                   /* all zeros between calls */
    uint64_t staging_address;
    struct bigint_array *arrays; /* the list of all */
    struct bigint_array *faults, *tables[BIGINT_SIZES];
    const char *refusal;
};

static bool refuse(struct bigint *library, const char *why)
{
    library->refusal = why;
    return false;
}

const char *bigint_problem(const struct bigint *library)
{
    return driver_failure(library->driver) ? driver_failure(library->driver) : library->refusal;
}

static uint32_t smaller(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

static uint32_t divide_up(uint32_t count, uint32_t unit)
{
    return (count + unit - 1) / unit;
}

static bool launch(struct bigint *library, const struct driver_kernel *kernel, uint32_t threads,
                   void *arguments)
{
    return library->driver->calls->launch(library->driver, library->stream, kernel,
                                          divide_up(threads, kernel->threads), false, arguments);
}

static bool await(struct bigint *library, uint64_t grace)
{
    const uint64_t begun = clock_now();
    for (uint64_t waited = 0; !driver_failure(library->driver); waited = clock_now() - begun) {
        if (driver_stream_idle(library->driver, library->stream, begun + (waited < grace ? waited : grace)))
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

static bool move(struct bigint *library, struct bigint_operand to, struct bigint_operand from, uint32_t count)
{
    return launch(library, &library->move, count * to.limbs, &(struct bigint_move){ to, from, count }) &&
           await(library, 0);
}

/* With its padding, which operations write to as well. */
static bool clear(const struct bigint_array *array)
{
    const struct bigint_operand *operand = &array->operand;
    const struct bigint_operand flat = { operand->words, 1, 0, 1 }, zeros = { 0 };
    return move(array->library, flat, zeros, operand->limbs * operand->stride);
}

static struct bigint_array *allocate(struct bigint *library, uint32_t limbs, uint32_t count)
{
    const uint32_t stride = divide_up(count, BIGINT_ALIGNMENT) * BIGINT_ALIGNMENT;
    struct bigint_array *array = malloc(sizeof *array);
    const uint64_t words = array ? driver_alloc(library->driver, sizeof(uint32_t) * limbs * stride) : 0;
    if (!words) {
        free(array);
        refuse(library, "out of memory");
        return NULL;
    }
    *array = (struct bigint_array){ library, library->arrays, { words, limbs, stride, 1 }, count };
    library->arrays = array;
    return clear(array) ? array : NULL;
}

struct bigint_array *bigint_array_new(struct bigint *library, size_t limbs, size_t count)
{
    if (limbs && limbs <= BIGINT_MOST_LIMBS && count && count <= BIGINT_MOST_WORDS / limbs)
        return allocate(library, (uint32_t)limbs, (uint32_t)count);
    refuse(library, "an array holds numbers of 1 to 256 limbs, and from one number to a gibibyte of them");
    return NULL;
}

/* One of `in` and `out` is NULL. */
static bool transfer(const struct bigint_array *array, const uint32_t *in, uint32_t *out)
{
    struct bigint *library = array->library;
    const uint32_t limbs = array->operand.limbs, most = STAGING_WORDS / limbs;
    const struct bigint_operand host = { library->staging_address, limbs, 1, limbs };
    bool ok = true;
    for (uint32_t first = 0; ok && first < array->count; first += most) {
        const uint32_t count = smaller(array->count - first, most);
        const struct bigint_operand device = from_number(array->operand, first);
        const size_t offset = (size_t)first * limbs, bytes = sizeof(uint32_t) * count * limbs;
        if (in)
            memcpy(library->staging, in + offset, bytes);
        ok = move(library, in ? device : host, in ? host : device, count);
        if (ok && out)
            memcpy(out + offset, library->staging, bytes);
        secret_wipe(library->staging, bytes);
    }
    return ok;
}

bool bigint_write(struct bigint_array *array, const uint32_t *numbers)
{
    return transfer(array, numbers, NULL);
}

bool bigint_read(const struct bigint_array *array, uint32_t *numbers)
{
    return transfer(array, NULL, numbers);
}

/* ---- Operations */

static uint32_t array_count(const struct shape *shape)
{
    uint32_t count = BIGINT_MOST_ARRAYS;
    while (shape->lengths[count - 1] == NONE)
        count--;
    return count;
}

static bool has_length(const struct bigint_array *array, enum length length, uint32_t limbs)
{
    return length == ANY || array->operand.limbs == (length == ONE_LIMB ? 1
                                                     : length == SINGLE ? limbs
                                                                        : 2 * limbs);
}

/* Returns NULL and sets the size, or returns what is wrong. */
static const char *check_arrays(const struct shape *shape, struct bigint_array *const arrays[],
                                uint32_t *size)
{
    const uint32_t count = array_count(shape);
    for (uint32_t i = 0; i < count; i++)
        if (!arrays[i] || arrays[i]->library != arrays[0]->library)
            return "an array is missing, or belongs to another library";
    const uint32_t limbs = arrays[count - 1]->operand.limbs;
    for (*size = 0; bigint_limbs(*size) != limbs;)
        if (++*size == BIGINT_SIZES)
            return "operations take numbers of 16, 32, 64 or 128 limbs";
    for (uint32_t i = 0; i < count; i++) {
        if (!has_length(arrays[i], shape->lengths[i], limbs))
            return "an array's numbers have the wrong length for this operation";
        if (arrays[i]->count != arrays[0]->count && (i < shape->outputs || arrays[i]->count != 1))
            return "the arrays differ in count";
        for (uint32_t output = 0; output < shape->outputs && output < i; output++)
            if (arrays[output] == arrays[i])
                return "an output is given twice, or as an input";
    }
    return NULL;
}

static const struct driver_kernel *find_kernel(struct bigint *library, enum bigint_operation operation,
                                               uint32_t size)
{
    struct driver_kernel *kernel = &library->kernels[operation][size];
    const uint32_t limbs = bigint_limbs(size);
    char name[64];
    if (kernel->function)
        return kernel;
    snprintf(name, sizeof name, "gpuhsm_bigint_%s_%u", shapes[operation].name, limbs);
    *kernel = (struct driver_kernel){ NULL, bigint_threads(limbs), bigint_shared_bytes(operation, limbs) };
    return bigint_load_kernel(library->driver, library->module, name, kernel) ? kernel : NULL;
}

/* Arrays cannot be freed, so tables that are too small are replaced by ones at least twice as large. */
static const struct bigint_array *find_tables(struct bigint *library, uint32_t size, uint32_t count)
{
    const uint32_t limbs = bigint_limbs(size) << BIGINT_WINDOW;
    uint32_t room = BIGINT_ALIGNMENT;
    while (room < count && room * limbs < TABLE_WORDS)
        room *= 2;
    if (!library->tables[size] || library->tables[size]->count < room)
        library->tables[size] = allocate(library, limbs, room);
    return library->tables[size];
}

static bool launch_powers(struct bigint *library, const struct driver_kernel *kernel, uint32_t size,
                          const struct bigint_launch *whole)
{
    const struct bigint_array *tables = find_tables(library, size, whole->count);
    bool ok = tables;
    for (uint32_t first = 0; ok && first < whole->count; first += tables->count) {
        struct bigint_launch part = *whole;
        part.tables = tables->operand;
        part.count = smaller(whole->count - first, tables->count);
        for (uint32_t i = 0; i < BIGINT_MOST_ARRAYS; i++)
            part.arrays[i] = from_number(whole->arrays[i], first);
        ok = launch(library, kernel, part.count, &part) && await(library, POWER_GRACE);
    }
    return ok;
}

static const char *describe_faults(uint32_t faults)
{
    return faults & BIGINT_ZERO_DIVISOR   ? "a divisor is zero"
           : faults & BIGINT_EVEN_MODULUS ? "a modulus is even"
                                          : "a number is not below its modulus";
}

bool bigint_run(enum bigint_operation operation, struct bigint_array *const arrays[BIGINT_MOST_ARRAYS])
{
    struct bigint *library = arrays[0]->library;
    if (operation >= BIGINT_OPERATIONS)
        return refuse(library, "there is no such operation");
    const struct shape *shape = &shapes[operation];
    uint32_t size, faults = 0;
    const char *mistake = check_arrays(shape, arrays, &size);
    if (mistake)
        return refuse(library, mistake);

    struct bigint_launch whole = { .faults = library->faults->operand.words, .count = arrays[0]->count };
    for (uint32_t i = 0; i < array_count(shape); i++) {
        whole.arrays[i] = arrays[i]->operand;
        whole.arrays[i].step = arrays[i]->count == whole.count;
    }
    const struct driver_kernel *kernel = find_kernel(library, operation, size);
    const bool launched =
        kernel && (operation == BIGINT_POWER ? launch_powers(library, kernel, size, &whole)
                                             : launch(library, kernel, whole.count, &whole));
    if (!launched || !bigint_read(library->faults, &faults))
        return false;
    if (!faults)
        return true;
    for (uint32_t i = 0; i < shape->outputs; i++)
        clear(arrays[i]);
    clear(library->faults);
    return refuse(library, describe_faults(faults));
}

/* ---- The library */

static bool start(struct bigint *library)
{
    struct driver *driver = library->driver;
    library->move.threads = BIGINT_ALIGNMENT;
    library->refusal = "out of memory";
    return library->module &&
           bigint_load_kernel(driver, library->module, "gpuhsm_bigint_move", &library->move) &&
           (library->stream = driver_stream_new(driver)) &&
           (library->staging =
                driver_alloc_pinned(driver, sizeof(uint32_t) * STAGING_WORDS, &library->staging_address)) &&
           (library->faults = allocate(library, 1, 1));
}

struct bigint *bigint_open(uint32_t device_index, struct gpu_report *report)
{
    *report = (struct gpu_report){ .problem = "out of memory" };
    struct bigint *library = calloc(1, sizeof *library);
    if (library && (library->driver = bigint_open_driver(device_index, &library->module, report))) {
        const bool started = start(library);
        snprintf(report->problem, sizeof report->problem, "%s", started ? "" : bigint_problem(library));
        if (started)
            return library;
    }
    bigint_close(library);
    return NULL;
}

void bigint_close(struct bigint *library)
{
    if (!library)
        return;
    for (struct bigint_array *array; (array = library->arrays); free(array)) {
        library->arrays = array->next;
        clear(array);
    }
    driver_close(library->driver);
    free(library);
}
