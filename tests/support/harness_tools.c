/* What the harness lends a case: memory, variables, random numbers and directories. */
#include "tests/support/harness.h"

#include <ftw.h>
#include <limits.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { WALK_DESCRIPTORS = 16 };

void *test_alloc(size_t size)
{
    void *memory = calloc(size ? size : 1, 1);
    CHECK(memory);
    test_defer(free, memory);
    return memory;
}

char *test_format(const char *format, ...)
{
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    CHECK(length >= 0);
    test_defer(free, text);
    return text;
}

static size_t bytes_in_status(const char *status, const char *field)
{
    const char *found = strstr(status, field);
    CHECK(found);
    return strtoul(found + strlen(field), NULL, 10) * 1024;
}

struct test_memory test_memory_of(pid_t process)
{
    char path[32], status[4096] = "";
    snprintf(path, sizeof path, "/proc/%d/status", process);
    FILE *file = fopen(path, "re");
    CHECK(file);
    const size_t size = fread(status, 1, sizeof status - 1, file);
    CHECK(fclose(file) == 0 && size > 0);
    return (struct test_memory){ bytes_in_status(status, "VmSize:"), bytes_in_status(status, "VmRSS:"),
                                 bytes_in_status(status, "VmLck:") };
}

struct variable {
    const char *name;
    const char *value; /* NULL if unset */
};

static void variable_apply(void *argument)
{
    const struct variable *variable = argument;
    CHECK_EQ(variable->value ? setenv(variable->name, variable->value, 1) : unsetenv(variable->name), 0);
}

void test_setenv(const char *name, const char *value)
{
    const char *old_value = getenv(name);
    struct variable *old = test_alloc(sizeof(*old));
    old->name = test_format("%s", name);
    old->value = old_value ? test_format("%s", old_value) : NULL;
    test_defer(variable_apply, old);
    variable_apply(&(struct variable){ name, value });
}

/* SplitMix64: repeatable test data, never key material of the product. */
static _Atomic uint64_t random_state;

void test_random_seed(uint64_t seed, const char *name)
{
    random_state = seed;
    for (; *name; name++)
        random_state = test_random() ^ (uint8_t)*name;
}

uint64_t test_random(void)
{
    uint64_t value = atomic_fetch_add(&random_state, 0x9e3779b97f4a7c15U);
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9U;
    value = (value ^ (value >> 27)) * 0x94d049bb133111ebU;
    return value ^ (value >> 31);
}

size_t test_random_below(size_t limit)
{
    CHECK(limit > 0);
    return (size_t)(test_random() % limit);
}

void test_random_bytes(void *out, size_t length)
{
    for (size_t i = 0; i < length; i++)
        ((uint8_t *)out)[i] = (uint8_t)test_random();
}

static int unlock_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)place;
    (void)kind;
    return S_ISDIR(status->st_mode) ? chmod(path, S_IRWXU) : 0;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

static void remove_tree(void *path)
{
    /* The case may have taken permissions away, or removed the directory itself. */
    nftw(path, unlock_entry, WALK_DESCRIPTORS, FTW_PHYS);
    nftw(path, remove_entry, WALK_DESCRIPTORS, FTW_PHYS | FTW_DEPTH);
}

const char *test_scratch_dir(void)
{
    const char *parent = getenv("TMPDIR");
    char *path = test_format("%s/gpuhsm-test-XXXXXX", parent && *parent ? parent : "/tmp");
    CHECK_MSG(mkdtemp(path), "cannot make %s", path);
    test_defer(remove_tree, path);
    return path;
}

const char *test_module_path(void)
{
    static const char in_build_tree[] = "/.libs/libgpuhsm.so";
    static char path[PATH_MAX + sizeof(in_build_tree)];

    const char *named = getenv("TEST_MODULE");
    if (named && *named)
        return named;

    char folder[PATH_MAX];
    CHECK(realpath("/proc/self/exe", folder));
    for (char *slash = strrchr(folder, '/'); slash; slash = strrchr(folder, '/')) {
        *slash = '\0';
        snprintf(path, sizeof(path), "%s%s", folder, in_build_tree);
        if (access(path, R_OK) == 0)
            return path;
    }
    FAIL("set TEST_MODULE to the path of libgpuhsm.so");
}

void test_need_fork_among_threads(void)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    SKIP("the sanitizers' allocators are not safe in the child of a threaded process");
#endif
}
