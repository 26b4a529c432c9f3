#include "queue/batch/plan.h"

#include <stdlib.h>
#include <string.h>

enum { FIRST_TABLE_SIZE = 64 };

/* The wide tile goes first, so that a batch ends on short kernels. */
enum part { WIDE, REST, PARTS };

/* A key's requests, and where the next of them goes. */
struct group {
    const struct queue_key *key;
    uint32_t count, wide_left;
    size_t places[PARTS];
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

/* Gives each group its places within the sections, and leaves the sections' lengths in ends. */
static void place_groups(struct groups *groups, size_t ends[PLAN_SECTIONS], enum plan_tiles tiles)
{
    for (size_t i = 0; i < groups->size; i++) {
        struct group *group = &groups->table[i];
        if (!group->key)
            continue;
        const size_t run = gpu_kernel_run(GPU_KERNEL_WIDE, group->key->size);
        const size_t rounding = tiles == PLAN_WIDE ? run - 1 : 0;
        const size_t wide = tiles == PLAN_NARROW ? 0 : (group->count + rounding) / run * run;
        group->wide_left = wide < group->count ? (uint32_t)wide : group->count;
        for (enum part part = 0; part < PARTS; part++) {
            size_t *length = &ends[section_of(part, group->key->size)];
            group->places[part] = *length;
            *length += part == WIDE ? wide : group->count - group->wide_left;
        }
    }
}

bool plan_make(struct plan *plan, struct engines *engines, const struct queue_batch *batch, size_t first,
               enum plan_tiles tiles)
{
    struct groups groups = { 0 };
    size_t starts[PLAN_SECTIONS], total = 0;
    *plan = (struct plan){ .engines = engines, .keys = batch->keys, .lock = PTHREAD_MUTEX_INITIALIZER };
    if (!count_requests(&groups, batch, first))
        goto out;
    place_groups(&groups, plan->ends, tiles);
    for (size_t section = 0; section < PLAN_SECTIONS; section++) {
        starts[section] = total;
        plan->ends[section] = total += plan->ends[section];
    }
    if (!(plan->order = malloc((total + 1) * sizeof *plan->order)))
        goto out;
    if (tiles == PLAN_WIDE)
        memset(plan->order, 0xff, total * sizeof *plan->order);

    for (size_t i = first; groups.table && i < batch->count; i++) {
        const struct queue_key *key = batch->keys[i];
        if (!key || !some_kernel_takes(key))
            continue;
        struct group *group = find_group(&groups, key);
        const enum part part = group->wide_left ? WIDE : REST;
        group->wide_left -= group->wide_left > 0;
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

bool plan_next_chunk(struct plan *plan, struct chunk *chunk, bool *more)
{
    pthread_mutex_lock(&plan->lock);
    uint32_t section = 0;
    while (section < PLAN_SECTIONS && plan->next >= plan->ends[section])
        section++;
    if (section < PLAN_SECTIONS) {
        const enum gpu_kernel kernel =
            section / GPU_SIZES == WIDE ? GPU_KERNEL_WIDE
                                        : engines_kernel_for(plan->engines, section % GPU_SIZES,
                                                             plan->ends[section] - plan->ends[section - 1]);
        *chunk = (struct chunk){ kernel, section % GPU_SIZES, plan->order + plan->next, 0 };

        const size_t capacity = gpu_flight_capacity(GPU_FLIGHT_BULK, kernel, chunk->size);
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
