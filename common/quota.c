#include "common/quota.h"

#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>

struct quota {
    size_t limit;
    _Atomic size_t used; /* one byte more until it is closed */
};

struct header {
    _Alignas(16) size_t size;
    struct quota *quota;
};

/* A module that was loaded late gets thread-local memory on first use, and the loader aborts if there is
 * none. */
static atomic_bool any_quota;
static _Thread_local struct quota *in_use;

struct quota *quota_new(size_t limit)
{
    struct quota *quota = malloc(sizeof *quota);
    if (quota)
        *quota = (struct quota){ .limit = limit, .used = 1 };
    any_quota = true;
    return quota;
}

void quota_close(struct quota *quota)
{
    quota_refund(quota, 1);
}

void quota_use(struct quota *quota)
{
    in_use = quota;
}

bool quota_is_low(const struct quota *quota)
{
    return quota->used > quota->limit / 4 * 3;
}

bool quota_charge(size_t size, struct quota **charged)
{
    struct quota *quota = *charged = any_quota ? in_use : NULL;
    if (!quota)
        return true;
    size_t used = quota->used;
    do {
        if (size > quota->limit + 1 - used)
            return false;
    } while (!atomic_compare_exchange_weak(&quota->used, &used, used + size));
    return true;
}

void quota_refund(struct quota *charged, size_t size)
{
    if (charged && atomic_fetch_sub(&charged->used, size) == size)
        free(charged);
}

void *quota_alloc(size_t size)
{
    struct quota *quota = NULL;
    if (size > PTRDIFF_MAX - sizeof(struct header) || !quota_charge(size += sizeof(struct header), &quota))
        return NULL;
    struct header *header = malloc(size);
    if (!header) {
        quota_refund(quota, size);
        return NULL;
    }
    *header = (struct header){ size, quota };
    return header + 1;
}

void quota_free(void *memory)
{
    if (!memory)
        return;
    struct header *header = (struct header *)memory - 1;
    quota_refund(header->quota, header->size);
    free(header);
}
