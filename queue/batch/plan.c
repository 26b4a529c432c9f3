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
    MOST_BULK_WORKERS = 3, /* to a GPU */
    /* With short flights the host is the limit, so many workers each keep one going. */
    SHORT_REQUESTS_PER_WORKER = 512,
    MOST_SHORT_WORKERS = DEVICE_SHORT_FLIGHTS / 2,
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

static bool is_planned(const struct queue_key *key, const size_t counts[QUEUE_LANES])
{
    return key && some_kernel_takes(key) && counts[key->lane];
}

static bool count_requests(struct groups *groups, const struct queue_batch *batch, size_t first,
                           const size_t counts[QUEUE_LANES])
{
    for (size_t i = first; i < batch->count; i++) {
        const struct queue_key *key = batch->keys[i];
        if (!is_planned(key, counts))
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

static size_t section_of(enum part part, uint32_t lane)
{
    return part * QUEUE_LANES + lane;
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
    const size_t run = gpu_kernel_run(GPU_KERNEL_WIDE_64, lane_size(group->key->lane));
    return (group->count + run - FEWEST_IN_PADDED_GROUP) / run * run;
}

/* Gives each group its places within the sections, and leaves the sections' lengths in ends. */
static void place_groups(struct engines *engines, struct groups *groups, size_t ends[PLAN_SECTIONS])
{
    const bool named = engines->kernel == CONFIG_KERNEL_WIDE;
    const bool allowed = engines->kernel == CONFIG_KERNEL_AUTO && engines_all_have(engines, has_wide_tile);
    size_t totals[QUEUE_LANES] = { 0 }, paddings[QUEUE_LANES] = { 0 };
    for (size_t i = 0; i < groups->size; i++) {
        const struct group *group = &groups->table[i];
        if (!group->key)
            continue;
        const uint32_t lane = group->key->lane, size = lane_size(lane);
        totals[lane] += thrifty_places(group);
        paddings[lane] += round_up(group->count, gpu_kernel_run(GPU_KERNEL_WIDE, size)) - group->count;
    }

    for (size_t i = 0; i < groups->size; i++) {
        struct group *group = &groups->table[i];
        if (!group->key)
            continue;
        const uint32_t lane = group->key->lane, size = lane_size(lane);
        const size_t run = gpu_kernel_run(GPU_KERNEL_WIDE, size);
        const bool many = totals[lane] > most_for_single_groups[size] * engines->device_count;
        const bool takes = lane_algorithm(lane) == gpu_algorithm_of(GPU_KERNEL_WIDE);
        size_t wide = 0;
        if (takes && (named || allowed) && many && paddings[lane] <= totals[lane] / REQUESTS_PER_FREE_PADDING)
            wide = round_up(group->count, run);
        else if (takes && named)
            wide = round_up(group->count, gpu_kernel_run(GPU_KERNEL_WIDE_64, size));
        else if (takes && allowed && totals[lane] >= FEWEST_FOR_WIDE)
            wide = thrifty_places(group);
        group->left[FULL_BLOCKS] = many ? wide / run * run : 0;
        group->left[SINGLE_GROUPS] = wide - group->left[FULL_BLOCKS];
        group->left[REST] = group->count - MIN(wide, group->count);
        for (enum part part = 0; part < PARTS; part++) {
            group->places[part] = ends[section_of(part, lane)];
            ends[section_of(part, lane)] += group->left[part];
        }
    }
}

/* Turns the sections' lengths into their ends, and makes room for the order. */
static bool join_sections(struct plan *plan, size_t starts[PLAN_SECTIONS])
{
    size_t total = 0;
    for (size_t section = 0; section < PLAN_SECTIONS; section++) {
        starts[section] = total;
        plan->ends[section] = total += plan->ends[section];
    }
    return (plan->order = malloc((total + 1) * sizeof *plan->order));
}

/* For bulk flights, whose keys are held on the device, and may go to the wide tile. */
static bool order_by_key(struct plan *plan, const struct queue_batch *batch, size_t first,
                         const size_t counts[QUEUE_LANES])
{
    struct groups groups = { 0 };
    size_t starts[PLAN_SECTIONS];
    if (!count_requests(&groups, batch, first, counts))
        goto out;
    place_groups(plan->engines, &groups, plan->ends);
    if (!join_sections(plan, starts))
        goto out;
    memset(plan->order, 0xff, starts[section_of(REST, 0)] * sizeof *plan->order);

    for (size_t i = first; groups.table && i < batch->count; i++) {
        const struct queue_key *key = batch->keys[i];
        if (!is_planned(key, counts))
            continue;
        struct group *group = find_group(&groups, key);
        const enum part part = group->left[FULL_BLOCKS]     ? FULL_BLOCKS
                               : group->left[SINGLE_GROUPS] ? SINGLE_GROUPS
                                                            : REST;
        group->left[part]--;
        plan->order[starts[section_of(part, key->lane)] + group->places[part]++] = (uint32_t)i;
    }
out:
    free(groups.table);
    return plan->order;
}

/* For short flights, which sorting by key would only delay. */
static bool order_by_lane(struct plan *plan, const struct queue_batch *batch, size_t first,
                          const size_t counts[QUEUE_LANES])
{
    size_t places[PLAN_SECTIONS];
    memcpy(&plan->ends[section_of(REST, 0)], counts, QUEUE_LANES * sizeof *counts);
    if (!join_sections(plan, places))
        return false;
    for (uint32_t lane = 0; lane < QUEUE_LANES; lane++)
        if (counts[lane] == batch->count - first) {
            for (uint32_t i = 0, *order = plan->order, start = (uint32_t)first; i < counts[lane]; i++)
                order[i] = start + i;
            return true;
        }
    for (size_t i = first; i < batch->count; i++)
        if (is_planned(batch->keys[i], counts))
            plan->order[places[section_of(REST, batch->keys[i]->lane)]++] = (uint32_t)i;
    return true;
}

bool plan_make(struct plan *plan, struct engines *engines, const struct queue_batch *batch, size_t first,
               enum gpu_flight_kind kind, const size_t counts[QUEUE_LANES])
{
    const bool bulk = kind == GPU_FLIGHT_BULK;
    *plan = (struct plan){
        .engines = engines, .keys = batch->keys, .kind = kind, .lock = PTHREAD_MUTEX_INITIALIZER
    };
    if (!(bulk ? order_by_key : order_by_lane)(plan, batch, first, counts))
        return false;
    const size_t wide = plan->ends[section_of(REST, 0) - 1], rest = plan->ends[PLAN_SECTIONS - 1] - wide;
    const size_t wanted = bulk ? 1 + wide / WIDE_REQUESTS_PER_WORKER + rest / REQUESTS_PER_WORKER
                               : howmany(rest, SHORT_REQUESTS_PER_WORKER);
    const uint32_t devices = engines->device_count;
    const uint32_t most = bulk ? MOST_BULK_WORKERS * devices : MIN(engines->cores, MOST_SHORT_WORKERS);
    plan->workers = engines->may_create_threads ? (uint32_t)MAX(1, MIN(wanted, most)) : 1;
    plan->flights_each =
        bulk ? MIN(howmany(DEVICE_BULK_FLIGHTS * devices, plan->workers), DEVICE_BULK_FLIGHTS) : 1;
    return true;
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

/* The most requests for one flight of a section. */
static size_t chunk_limit(const struct plan *plan, const struct chunk *chunk)
{
    const bool wide = chunk->kernel != GPU_KERNELS;
    const size_t share = wide                             ? wide_chunk_limit(plan, chunk->company)
                         : plan->kind == GPU_FLIGHT_SHORT ? howmany(chunk->company, plan->workers)
                                                          : chunk->company;
    const size_t capacity = gpu_flight_capacity(
        plan->kind, wide ? chunk->kernel : lane_algorithm(chunk->lane)->first_kernel, lane_size(chunk->lane));
    return MIN(share, capacity);
}

/* Counts whole runs up to the limit, and under no more keys than may be held. */
static size_t count_within_keys(const struct plan *plan, const struct chunk *chunk, size_t limit)
{
    const size_t run = gpu_kernel_run(chunk->kernel, lane_size(chunk->lane));
    const struct queue_key *last = NULL;
    size_t count = 0;
    for (size_t keys = 0; count < limit; count += run) {
        const struct queue_key *key = plan->keys[chunk->indices[count]];
        if (key != last && ++keys > PLAN_KEYS_IN_CHUNK)
            break;
        last = key;
    }
    return count;
}

bool plan_has_more(const struct plan *plan)
{
    return plan->next < plan->ends[PLAN_SECTIONS - 1];
}

bool plan_next_chunk(struct plan *plan, struct chunk *chunk)
{
    static const enum gpu_kernel kernels[PARTS] = { GPU_KERNEL_WIDE, GPU_KERNEL_WIDE_64, GPU_KERNELS };
    pthread_mutex_lock(&plan->lock);
    const size_t next = plan->next;
    uint32_t section = 0;
    while (section < PLAN_SECTIONS && next >= plan->ends[section])
        section++;
    if (section < PLAN_SECTIONS) {
        *chunk = (struct chunk){ .kernel = kernels[section / QUEUE_LANES],
                                 .lane = section % QUEUE_LANES,
                                 .company = plan->ends[section] - (section ? plan->ends[section - 1] : 0),
                                 .indices = plan->order + next };
        const size_t most = chunk_limit(plan, chunk), limit = MIN(most, plan->ends[section] - next);
        chunk->count = lane_algorithm(chunk->lane)->key_hold ? count_within_keys(plan, chunk, limit) : limit;
        plan->next = next + chunk->count;
    }
    pthread_mutex_unlock(&plan->lock);
    return section < PLAN_SECTIONS;
}
