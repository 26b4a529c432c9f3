#include "queue/plan.h"

#include <stdlib.h>
#include <string.h>

enum { FIRST_TABLE_SIZE = 64 };

/* A key's requests, and where the next of them goes. */
struct group {
    const struct queue_key *key;
    uint32_t count, wide_left;
    size_t places[GPU_PRIVATE_KERNELS];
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
        if (!key || !key->gpu)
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

/* The wide tile goes first, so that a batch ends on the narrow one's short kernels. */
static size_t section_of(enum gpu_kernel kernel, uint32_t size)
{
    return (kernel == GPU_KERNEL_WIDE ? 0 : GPU_SIZES) + size;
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
        for (enum gpu_kernel kernel = 0; kernel < GPU_PRIVATE_KERNELS; kernel++) {
            size_t *length = &ends[section_of(kernel, group->key->size)];
            group->places[kernel] = *length;
            *length += kernel == GPU_KERNEL_WIDE ? wide : group->count - group->wide_left;
        }
    }
}

bool plan_make(struct plan *plan, const struct queue_batch *batch, size_t first, enum plan_tiles tiles)
{
    struct groups groups = { 0 };
    size_t starts[PLAN_SECTIONS], total = 0;
    *plan = (struct plan){ .keys = batch->keys };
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
        if (!key || !key->gpu)
            continue;
        struct group *group = find_group(&groups, key);
        const enum gpu_kernel kernel = group->wide_left ? GPU_KERNEL_WIDE : GPU_KERNEL_NARROW;
        group->wide_left -= group->wide_left > 0;
        plan->order[starts[section_of(kernel, key->size)] + group->places[kernel]++] = (uint32_t)i;
    }
out:
    free(groups.table);
    return plan->order;
}

void plan_free(struct plan *plan)
{
    free(plan->order);
}

bool plan_next_parcel(struct plan *plan, struct parcel *parcel)
{
    uint32_t section = 0;
    while (section < PLAN_SECTIONS && plan->next >= plan->ends[section])
        section++;
    if (section == PLAN_SECTIONS)
        return false;
    *parcel = (struct parcel){ section < GPU_SIZES ? GPU_KERNEL_WIDE : GPU_KERNEL_NARROW, section % GPU_SIZES,
                               plan->order + plan->next, 0 };

    const size_t capacity = gpu_flight_capacity(GPU_FLIGHT_BULK, parcel->kernel, parcel->size);
    const size_t run = gpu_kernel_run(parcel->kernel, parcel->size);
    const struct queue_key *last = NULL;
    for (size_t keys = 0; parcel->count < capacity && plan->next < plan->ends[section];) {
        const struct queue_key *key = plan->keys[plan->order[plan->next]];
        if (key != last && ++keys > PLAN_KEYS_IN_PARCEL)
            break;
        last = key;
        parcel->count += run;
        plan->next += run;
    }
    return true;
}
