#include "tests/unit/token/failing_memory.h"

#include "tests/support/harness.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <sqlite3.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { MAX_HELD = 1 << 14 };

static bool armed, for_ever, failed;
static long successes_left;
static void *held[MAX_HELD];
static size_t held_count;

void memory_fail(long successes, bool for_good)
{
    armed = successes >= 0;
    successes_left = successes;
    for_ever = for_good;
    failed = false;
}

bool memory_stop_failing(void)
{
    armed = false;
    return failed;
}

static void disarm(void)
{
    armed = false;
}

void memory_track(void)
{
    test_before_cleanup(disarm);
    held_count = 0;
}

/* A thread's queue of errors keeps its buffers for the next error. */
size_t memory_still_held(void)
{
    OPENSSL_thread_stop();
    return held_count;
}

static bool must_fail(void)
{
    if (!armed || (successes_left-- != 0 && !(failed && for_ever)))
        return false;
    errno = ENOMEM;
    return failed = true;
}

static void *hold(void *block)
{
    if (armed && block) {
        if (held_count == MAX_HELD)
            abort();
        held[held_count++] = block;
    }
    return block;
}

static void let_go(const void *block)
{
    for (size_t i = held_count; i-- > 0;) {
        if (held[i] == block) {
            held[i] = held[--held_count];
            return;
        }
    }
}

static void *move(const void *old, void *block)
{
    if (block)
        let_go(old);
    return hold(block);
}

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp): the linker chooses these names. */
#define WRAP(type, name, ...)                                                                                \
    type __real_##name(__VA_ARGS__);                                                                         \
    type __wrap_##name(__VA_ARGS__);                                                                         \
    type __wrap_##name(__VA_ARGS__)

WRAP(void *, malloc, size_t size)
{
    return must_fail() ? NULL : hold(__real_malloc(size));
}

WRAP(void *, calloc, size_t count, size_t size)
{
    return must_fail() ? NULL : hold(__real_calloc(count, size));
}

WRAP(void *, realloc, void *block, size_t size)
{
    return must_fail() ? NULL : move(block, __real_realloc(block, size));
}

WRAP(void, free, void *block)
{
    let_go(block);
    __real_free(block);
}

WRAP(void *, secret_alloc, size_t size)
{
    return must_fail() ? NULL : hold(__real_secret_alloc(size));
}

WRAP(void, secret_free, void *block)
{
    let_go(block);
    __real_secret_free(block);
}

WRAP(void *, mmap, void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
    return must_fail() ? MAP_FAILED : __real_mmap(address, size, protection, flags, fd, offset);
}

static void *openssl_malloc(size_t size, const char *file, int line)
{
    (void)file;
    (void)line;
    return __wrap_malloc(size);
}

static void *openssl_realloc(void *block, size_t size, const char *file, int line)
{
    (void)file;
    (void)line;
    return __wrap_realloc(block, size);
}

static void openssl_free(void *block, const char *file, int line)
{
    (void)file;
    (void)line;
    __wrap_free(block);
}
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */

static sqlite3_mem_methods sqlite_own;

static void *sqlite_malloc(int size)
{
    return must_fail() ? NULL : hold(sqlite_own.xMalloc(size));
}

static void *sqlite_realloc(void *block, int size)
{
    return must_fail() ? NULL : move(block, sqlite_own.xRealloc(block, size));
}

static void sqlite_free(void *block)
{
    let_go(block);
    sqlite_own.xFree(block);
}

/* Both libraries take an allocator only before their first use. */
__attribute__((constructor)) static void take_over_libraries(void)
{
    if (sqlite3_config(SQLITE_CONFIG_GETMALLOC, &sqlite_own) != SQLITE_OK)
        abort();
    sqlite3_mem_methods ours = sqlite_own;
    ours.xMalloc = sqlite_malloc;
    ours.xRealloc = sqlite_realloc;
    ours.xFree = sqlite_free;
    if (sqlite3_config(SQLITE_CONFIG_MALLOC, &ours) != SQLITE_OK ||
        !CRYPTO_set_mem_functions(openssl_malloc, openssl_realloc, openssl_free))
        abort();
}
