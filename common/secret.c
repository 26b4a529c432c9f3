/*
 * Secrets live in mappings of their own, which can be locked and left out of core dumps without touching the
 * host's heap. Small blocks come in powers of two, are cut from shared arenas and are reused until
 * secret_trim.
 */
#include "common/secret.h"

#include "common/log.h"
#include "common/quota.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SMALLEST_BLOCK = 32, POOL_COUNT = 10, ARENA_SIZE = 64 * 1024, SMALLEST_KEPT = 128 * 1024 };

static atomic_bool withheld_from_children;

/* Stands before every allocation. A free block is zero apart from this. */
struct block {
    _Alignas(16) size_t size; /* as asked for, plus this header */
    union {
        struct block *next_free;
        struct quota *quota; /* while in use */
    };
};

/* Pool i hands out blocks of SMALLEST_BLOCK << i bytes. Its lock is taken last and guards all its fields. */
static struct pool {
    _Alignas(64) pthread_mutex_t lock;
    struct block *free_blocks;
    uint8_t *arena;
    size_t arena_left;
} pools[POOL_COUNT];

/* Mapping and locking a large block costs several times as much as wiping it. These keep their sizes. */
static struct kept {
    pthread_mutex_t lock;
    struct block *blocks;
    size_t room;
} kept;

/*
 * Also runs in a forked child, whose pools may have been locked and half changed by threads that it lacks.
 * Memory locks are not inherited either, so the child does well to start on new arenas.
 */
static void pools_reset(void)
{
    for (size_t i = 0; i < POOL_COUNT; i++)
        pools[i] = (struct pool){ .lock = PTHREAD_MUTEX_INITIALIZER };
    kept = (struct kept){ .lock = PTHREAD_MUTEX_INITIALIZER };
}

__attribute__((constructor)) static void pools_init(void)
{
    pools_reset();
    pthread_atfork(NULL, NULL, pools_reset);
}

#ifdef __SANITIZE_ADDRESS__

/* The sanitizer finds overruns and leaks only in blocks that it handed out itself. */
enum { LARGEST_POOLED = 0 };

static void *pages_map(size_t size)
{
    return calloc(1, size);
}

static void pages_unmap(void *pages, size_t size)
{
    (void)size;
    free(pages);
}

#else

enum { LARGEST_POOLED = SMALLEST_BLOCK << (POOL_COUNT - 1) };

static void *pages_map(size_t size)
{
    static atomic_bool warned;
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (pages == MAP_FAILED)
        return NULL;
    /* Each may be refused, as mlock is past RLIMIT_MEMLOCK. The memory is still good. */
    (void)madvise(pages, size, MADV_DONTDUMP);
    if (withheld_from_children)
        (void)madvise(pages, size, MADV_WIPEONFORK);
    if (mlock(pages, size) != 0 && size == ARENA_SIZE && !atomic_exchange(&warned, true))
        log_info("some secrets can reach swap, because no more memory may be locked (ulimit -l): %m");
    return pages;
}

static void pages_unmap(void *pages, size_t size)
{
    munmap(pages, size);
}

#endif

static size_t pool_index(size_t size)
{
    size_t index = 0;

    while ((size_t)SMALLEST_BLOCK << index < size)
        index++;
    return index;
}

static struct block *pool_take(size_t index)
{
    struct pool *pool = &pools[index];

    pthread_mutex_lock(&pool->lock);
    struct block *block = pool->free_blocks;
    if (block != NULL) {
        pool->free_blocks = block->next_free;
    } else {
        if (pool->arena_left == 0 && (pool->arena = pages_map(ARENA_SIZE)) != NULL)
            pool->arena_left = ARENA_SIZE;
        if (pool->arena_left != 0) {
            pool->arena_left -= (size_t)SMALLEST_BLOCK << index;
            block = (void *)(pool->arena + pool->arena_left);
        }
    }
    pthread_mutex_unlock(&pool->lock);
    return block;
}

static struct block *large_take(size_t size)
{
    if (size < SMALLEST_KEPT)
        return pages_map(size);
    pthread_mutex_lock(&kept.lock);
    struct block **link = &kept.blocks;
    while (*link != NULL && (*link)->size != size)
        link = &(*link)->next_free;
    struct block *block = *link;
    if (block != NULL) {
        *link = block->next_free;
        kept.room += size;
    }
    pthread_mutex_unlock(&kept.lock);
    return block != NULL ? block : pages_map(size);
}

static bool large_keep(struct block *block, size_t size)
{
    if (size < SMALLEST_KEPT)
        return false;
    pthread_mutex_lock(&kept.lock);
    bool fits = size <= kept.room;
    if (fits) {
        *block = (struct block){ .size = size, .next_free = kept.blocks };
        kept.blocks = block;
        kept.room -= size;
    }
    pthread_mutex_unlock(&kept.lock);
    return fits;
}

void *secret_alloc(size_t size)
{
    if (size > PTRDIFF_MAX - sizeof(struct block))
        return NULL;
    size += sizeof(struct block);

    struct quota *quota = NULL;
    if (!quota_charge(size, &quota))
        return NULL;
    struct block *block = size > LARGEST_POOLED ? large_take(size) : pool_take(pool_index(size));
    if (block == NULL) {
        quota_refund(quota, size);
        return NULL;
    }
    block->size = size;
    block->quota = quota;
    return block + 1;
}

void secret_free(void *memory)
{
    if (memory == NULL)
        return;
    struct block *block = (struct block *)memory - 1;
    size_t size = block->size;

    quota_refund(block->quota, size);
    secret_wipe(block, size);
    if (size > LARGEST_POOLED) {
        if (!large_keep(block, size))
            pages_unmap(block, size);
        return;
    }

    struct pool *pool = &pools[pool_index(size)];
    pthread_mutex_lock(&pool->lock);
    block->next_free = pool->free_blocks;
    pool->free_blocks = block;
    pthread_mutex_unlock(&pool->lock);
}

void secret_keep_large(size_t bytes)
{
    pthread_mutex_lock(&kept.lock);
    struct block *block = kept.blocks;
    kept.blocks = NULL;
    kept.room = bytes;
    pthread_mutex_unlock(&kept.lock);
    for (struct block *next = NULL; block != NULL; block = next) {
        next = block->next_free;
        pages_unmap(block, block->size);
    }
}

static int compare_addresses(const void *left, const void *right)
{
    uintptr_t a = (uintptr_t)(*(void *const *)left), b = (uintptr_t)(*(void *const *)right);

    return (a > b) - (a < b);
}

/*
 * Unmaps each run of free blocks that is as long as an arena and begins on a page, and returns the others.
 * The list is out of its pool meanwhile, so that nobody waits for the sorting.
 */
static struct block *unmap_runs(struct block *list, size_t block_size)
{
    size_t count = 0, run = ARENA_SIZE / block_size;

    for (const struct block *block = list; block != NULL; block = block->next_free)
        count++;
    struct block **sorted = count >= run ? (struct block **)malloc(count * sizeof(struct block *)) : NULL;
    if (sorted == NULL)
        return list;
    for (size_t i = 0; i < count; i++, list = list->next_free)
        sorted[i] = list;
    qsort((void *)sorted, count, sizeof(struct block *), compare_addresses);
    for (size_t i = 0; i < count; i++) {
        uintptr_t start = (uintptr_t)sorted[i];
        if (i + run <= count && (uintptr_t)sorted[i + run - 1] == start + ARENA_SIZE - block_size &&
            start % (size_t)getpagesize() == 0 && munmap(sorted[i], ARENA_SIZE) == 0) {
            i += run - 1;
        } else {
            sorted[i]->next_free = list;
            list = sorted[i];
        }
    }
    free((void *)sorted);
    return list;
}

void secret_trim(void)
{
    for (size_t index = 0; index < POOL_COUNT; index++) {
        struct pool *pool = &pools[index];
        pthread_mutex_lock(&pool->lock);
        struct block *list = pool->free_blocks, **end = &list;
        pool->free_blocks = NULL;
        pthread_mutex_unlock(&pool->lock);

        list = unmap_runs(list, (size_t)SMALLEST_BLOCK << index);
        while (*end != NULL)
            end = &(*end)->next_free;
        pthread_mutex_lock(&pool->lock);
        *end = pool->free_blocks;
        pool->free_blocks = list;
        pthread_mutex_unlock(&pool->lock);
    }
}

void secret_wipe(void *memory, size_t size)
{
    if (size != 0)
        explicit_bzero(memory, size);
}

__attribute__((noinline, no_sanitize_address)) void secret_wipe_stack(enum secret_stack depth)
{
    uint8_t stack[SECRET_STACK_DEEP];

    explicit_bzero(stack + sizeof stack - depth, depth);
}

void secret_withhold_from_children(void)
{
    withheld_from_children = true;
}
