#include "queue/batch/plan.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    FIRST_TABLE_SIZE = 64,
    /* Below this many requests of one size, the narrow tile is done before any block of the wide one. */
    FEWEST_FOR_WIDE = 2048,
    /* A warpgroup with padding costs the GPU less than this many requests do on the narrow tile. */
    FEWEST_IN_PADDED_GROUP = 40,
    /* A little padding costs less than the small flights that would take what is left of each key. */
    REQUESTS_PER_FREE_PADDING = 64,
    REQUESTS_PER_WORKER = 16384,
    /* The wide tile outruns a worker, so even a small batch is split, and starts while the rest is filled. */
    WIDE_REQUESTS_PER_WORKER = 2048,
    SHORTEST_WIDE_CHUNK = 512,
    WIDE_CHUNK_AT_ENDS = 2048,
};

/* As many requests as an H100 runs at once in blocks of one warpgroup, which are then done the soonest. */
static const size_t most_for_single_groups[GPU_SIZES] = { 8448, 4224, 0 };

/* The longest kernels go first, so that a batch ends on short ones. */
enum part { FULL_BLOCKS, SINGLE_GROUPS, REST, PARTS };

/* A key's requests, and where the next of them goes. */
struct group {
    const struct queue_key *key;
    uint32_t count;
    size_t places[PARTS], left[PARTS];
};

/* An open-addressed hash table, at most half full. */
struct groups {
    struct group *table;
    size_t size, used;
};

static struct group *find_group(const struct groups *groups, const struct queue_key *key)
{
    size_t at = (size_t)((uintptr_t)key * UINT64_C(0x9e3779b97f4a7c15) >> 32);
    while (groups->table[at &= groups->size - 1].key && groups->table[at].key != key)
        at++;
    return &groups->table[at];
}

static bool grow(struct groups *groups)
{
    struct groups larger = { NULL, groups->size ? 4 * groups->size : FIRST_TABLE_SIZE, groups->used };
    if (!(larger.table = calloc(larger.size, sizeof *larger.table)))
        return false;
    for (size_t i = 0; i < groups->size; i++)
        if (groups->table[i].key)
            *find_group(&larger, groups->table[i].key) = groups->table[i];
    free(groups->table);
    *groups = larger;
    return true;
}

static bool count_requests(struct groups *groups, const struct queue_batch *batch, size_t first)
{
    for (size_t i = first; i < batch->count; i++) {
        const struct queue_key *key = batch->keys[i];
        if (!key || !some_kernel_takes(key))
            continue;
        if (2 * groups->used >= groups->size && !grow(groups))
            return false;
        struct group *group = find_group(groups, key);
        groups->used += !group->key;
        group->key = key;
        group->count++;
    }
    return true;
}

static size_t section_of(enum part part, uint32_t size)
{
    return part * GPU_SIZES + size;
}

static bool has_wide_tile(const struct gpu *gpu)
{
    return gpu_has_kernel(gpu, GPU_KERNEL_WIDE);
}

static size_t round_up(size_t count, size_t run)
{
    return (count + run - 1) / run * run;
}

/* The places that a key's requests would take in single warpgroups, if the last is padded only where it pays.
 */
static size_t thrifty_places(const struct group *group)
{
    const size_t run = gpu_kernel_run(GPU_KERNEL_WIDE_64, group->key->size);
    return (group->count + run - FEWEST_IN_PADDED_GROUP) / run * run;
}

/* Gives each group its places within the sections, and leaves the sections' lengths in ends. */
static void place_groups(struct engines *engines, struct groups *groups, size_t ends[PLAN_SECTIONS])
{
    const bool named = engines->kernel == CONFIG_KERNEL_WIDE;
    const bool allowed = engines->kernel == CONFIG_KERNEL_AUTO && engines_all_have(engines, has_wide_tile);
    size_t totals[GPU_SIZES] = { 0 }, paddings[GPU_SIZES] = { 0 };
    for (size_t i = 0; i < groups->size; i++) {
        const struct group *group = &groups->table[i];
        if (!group->key)
            continue;
        const uint32_t size = group->key->size;
        totals[size] += thrifty_places(group);
        paddings[size] += round_up(group->count, gpu_kernel_run(GPU_KERNEL_WIDE, size)) - group->count;
    }

    for (size_t i = 0; i < groups->size; i++) {
        struct group *group = &groups->table[i];
        if (!group->key)
            continue;
        const uint32_t size = group->key->size;
        const size_t run = gpu_kernel_run(GPU_KERNEL_WIDE, size);
        const bool many = totals[size] > most_for_single_groups[size] * engines->device_count;
        size_t wide = 0;
        if ((named || allowed) && many && paddings[size] <= totals[size] / REQUESTS_PER_FREE_PADDING)
            wide = round_up(group->count, run);
        else if (named)
            wide = round_up(group->count, gpu_kernel_run(GPU_KERNEL_WIDE_64, size));
        else if (allowed && totals[size] >= FEWEST_FOR_WIDE)
            wide = thrifty_places(group);
        group->left[FULL_BLOCKS] = many ? wide / run * run : 0;
        group->left[SINGLE_GROUPS] = wide - group->left[FULL_BLOCKS];
        group->left[REST] = group->count - MIN(wide, group->count);
        for (enum part part = 0; part < PARTS; part++) {
            group->places[part] = ends[section_of(part, size)];
            ends[section_of(part, size)] += group->left[part];
        }
    }
}

bool plan_make(struct plan *plan, struct engines *engines, const struct queue_batch *batch, size_t first)
{
    struct groups groups = { 0 };
    size_t starts[PLAN_SECTIONS], total = 0;
    *plan = (struct plan){ .engines = engines, .keys = batch->keys, .lock = PTHREAD_MUTEX_INITIALIZER };
    if (!count_requests(&groups, batch, first))
        goto out;
    place_groups(engines, &groups, plan->ends);
    for (size_t section = 0; section < PLAN_SECTIONS; section++) {
        starts[section] = total;
        plan->ends[section] = total += plan->ends[section];
    }
    const size_t wide = starts[section_of(REST, 0)];
    plan->workers = 1 + wide / WIDE_REQUESTS_PER_WORKER + (total - wide) / REQUESTS_PER_WORKER;
    if (!(plan->order = malloc((total + 1) * sizeof *plan->order)))
        goto out;
    memset(plan->order, 0xff, wide * sizeof *plan->order);

    for (size_t i = first; groups.table && i < batch->count; i++) {
        const struct queue_key *key = batch->keys[i];
        if (!key || !some_kernel_takes(key))
            continue;
        struct group *group = find_group(&groups, key);
        const enum part part = group->left[FULL_BLOCKS]     ? FULL_BLOCKS
                               : group->left[SINGLE_GROUPS] ? SINGLE_GROUPS
                                                            : REST;
        group->left[part]--;
        plan->order[starts[section_of(part, key->size)] + group->places[part]++] = (uint32_t)i;
    }
out:
    free(groups.table);
    return plan->order;
}

void plan_free(struct plan *plan)
{
    free(plan->order);
}

/*
 * The most for the next chunk of a wide section. The GPU waits while the first chunks are filled and the last
 * are read, so those are short.
 */
static size_t wide_chunk_limit(const struct plan *plan, size_t section_length)
{
    /* One flight is left for the other kernels. */
    const size_t flights = (size_t)(DEVICE_BULK_FLIGHTS - 1) * plan->engines->device_count;
    const size_t from_ends = MIN(plan->next, plan->ends[PLAN_SECTIONS - 1] - plan->next);
    const size_t share = MAX((section_length + flights - 1) / flights, SHORTEST_WIDE_CHUNK);
    return MIN(share, WIDE_CHUNK_AT_ENDS + from_ends / 2);
}

bool plan_next_chunk(struct plan *plan, struct chunk *chunk, bool *more)
{
    pthread_mutex_lock(&plan->lock);
    uint32_t section = 0;
    while (section < PLAN_SECTIONS && plan->next >= plan->ends[section])
        section++;
    if (section < PLAN_SECTIONS) {
        const size_t length = plan->ends[section] - (section ? plan->ends[section - 1] : 0);
        const enum part part = section / GPU_SIZES;
        const enum gpu_kernel kernel = part == FULL_BLOCKS ? GPU_KERNEL_WIDE
                                       : part == SINGLE_GROUPS
                                           ? GPU_KERNEL_WIDE_64
                                           : engines_kernel_for(plan->engines, section % GPU_SIZES, length);
        *chunk = (struct chunk){ kernel, section % GPU_SIZES, plan->order + plan->next, 0 };

        const size_t share = part == REST ? length : wide_chunk_limit(plan, length);
        const size_t capacity = MIN(share, gpu_flight_capacity(GPU_FLIGHT_BULK, kernel, chunk->size));
        const size_t run = gpu_kernel_run(kernel, chunk->size);
        const struct queue_key *last = NULL;
        for (size_t keys = 0; chunk->count < capacity && plan->next < plan->ends[section];) {
            const struct queue_key *key = plan->keys[plan->order[plan->next]];
            if (key != last && ++keys > PLAN_KEYS_IN_CHUNK)
                break;
            last = key;
            chunk->count += run;
            plan->next += run;
        }
    }
    *more = plan->next < plan->ends[PLAN_SECTIONS - 1];
    pthread_mutex_unlock(&plan->lock);
    return section < PLAN_SECTIONS;
}
