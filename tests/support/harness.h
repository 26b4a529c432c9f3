/*
 * The test harness, for C and C++. It supplies main, runs a file's cases in order and prints TAP.
 *
 *     TEST(sum_of_nothing_is_zero)
 *     {
 *         CHECK_EQ(sum(NULL, 0), 0);
 *     }
 *
 * A program's arguments, if any, choose the cases whose names contain one of them.
 * A failed check ends its case at once. In another thread it ends that thread and fails the case; in a
 * forked child it exits with status 1.
 */
#ifndef TESTS_SUPPORT_HARNESS_H
#define TESTS_SUPPORT_HARNESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TEST(name)                                                                                           \
    static void test_case_##name(void);                                                                      \
    __attribute__((constructor)) static void test_register_##name(void)                                      \
    {                                                                                                        \
        test_register(#name, test_case_##name, __LINE__);                                                    \
    }                                                                                                        \
    static void test_case_##name(void)

#define FAIL(...) test_fail(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s", #condition))
#define CHECK_MSG(condition, ...) ((condition) ? (void)0 : FAIL(__VA_ARGS__))
/* For integers of any type, return codes included. */
#define CHECK_EQ(got, want)                                                                                  \
    test_check_equal(__FILE__, __LINE__, #got, #want, (uintmax_t)(got), (uintmax_t)(want))
#define CHECK_MEM(got, want, length) CHECK_BYTES(got, length, want, length)
#define CHECK_BYTES(got, got_length, want, want_length)                                                      \
    test_check_bytes(__FILE__, __LINE__, #got, got, got_length, want, want_length)
#define CHECK_STR(got, want) test_check_text(__FILE__, __LINE__, #got, got, want, true)
#define CHECK_CONTAINS(text, part) test_check_text(__FILE__, __LINE__, #text, text, part, false)
#define SKIP(...) test_skip(__VA_ARGS__)

#define TEST_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Prints a remark into the test's log. */
void test_note(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Names the table row or loop step that this thread is at. A failure prints it. */
void test_context(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Calls cleanup(argument) when the case ends, however it does; the last one first. */
void test_defer(void (*cleanup)(void *), void *argument);
/* Calls stop() when the case ends, before any clean-up: the place to join threads. */
void test_before_cleanup(void (*stop)(void));
/* Zeroed memory that is freed when the case ends. */
void *test_alloc(size_t size);
/* Sets a variable, or unsets it if value is NULL, until the case ends. */
void test_setenv(const char *name, const char *value);

/* Runs body(argument) in a forked child. test_wait checks that none of its checks failed. */
pid_t test_fork(void (*body)(void *), void *argument);
void test_wait(pid_t child);
/* Skips the case in a build where a child may hang on a lock that another thread held at the fork. */
void test_need_fork_among_threads(void);

/* The bytes that a process has mapped, and those of them that are resident and locked. */
struct test_memory {
    size_t mapped, resident, locked;
};
struct test_memory test_memory_of(pid_t process);

/* Numbers that depend only on $TEST_SEED (default 1) and the case's name. Any thread may draw them. */
uint64_t test_random(void);
size_t test_random_below(size_t limit);
void test_random_bytes(void *out, size_t length);

/* A new empty directory. It is removed, and the string freed, when the case ends. */
const char *test_scratch_dir(void);
/* A formatted string that is freed when the case ends. */
char *test_format(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* The module under test: $TEST_MODULE, or .libs/libgpuhsm.so in the nearest folder above this program. */
const char *test_module_path(void);

/*
 * For a program with a main of its own, such as a fuzzer. Each runs body as a case and says whether it
 * passed. test_set_up comes first, and its clean-ups wait until the program exits.
 */
bool test_set_up(void (*body)(void));
bool test_run(void (*body)(void));

/* For the macros and the harness itself. */
void test_register(const char *name, void (*body)(void), int line);
void test_random_seed(uint64_t seed, const char *name);
void test_fail(const char *file, int line, const char *format, ...)
    __attribute__((noreturn, format(printf, 3, 4)));
void test_skip(const char *format, ...) __attribute__((noreturn, format(printf, 1, 2)));
void test_check_bytes(const char *file, int line, const char *what, const void *got, size_t got_length,
                      const void *want, size_t want_length);
void test_check_text(const char *file, int line, const char *what, const char *got, const char *want,
                     bool whole);

/* Inline, so that static analysis sees that a case does not go on after a mismatch. */
static inline void test_check_equal(const char *file, int line, const char *what, const char *wanted,
                                    uintmax_t got, uintmax_t want)
{
    if (got != want)
        test_fail(file, line, "%s is %jd (%#jx), not %s, %jd (%#jx)", what, (intmax_t)got, got, wanted,
                  (intmax_t)want, want);
}

#ifdef __cplusplus
}
#endif

#endif
