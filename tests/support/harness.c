/* Runs the cases and reports on them. */
#include "tests/support/harness.h"

#include <inttypes.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_CASES = 1024, TEXT_SIZE = 256, DEFAULT_TIMEOUT_SECONDS = 600, BYTES_SHOWN = 24 };

struct test_case {
    const char *name;
    void (*body)(void);
    int line;
};

struct cleanup {
    void (*run)(void *);
    void *argument;
    struct cleanup *next;
};

static struct test_case cases[MAX_CASES];
static size_t case_count;

static pid_t main_process;
static pthread_t main_thread;
static jmp_buf case_end;
static atomic_bool case_failed;
static char skip_reason[TEXT_SIZE];
static _Atomic(struct cleanup *) cleanups;
static void (*before_cleanup)(void);
static struct cleanup *cleanups_at_exit;
static void (*before_exit)(void);
static _Thread_local char context[TEXT_SIZE];

void test_register(const char *name, void (*body)(void), int line)
{
    if (case_count == MAX_CASES) {
        puts("Bail out! too many cases");
        exit(EXIT_FAILURE);
    }
    /* Constructors run in no promised order. */
    size_t at = case_count++;
    for (; at > 0 && cases[at - 1].line > line; at--)
        cases[at] = cases[at - 1];
    cases[at] = (struct test_case){ name, body, line };
}

__attribute__((noreturn)) static void leave_case(void)
{
    if (getpid() != main_process)
        _exit(EXIT_FAILURE);
    if (!pthread_equal(pthread_self(), main_thread))
        pthread_exit(NULL);
    longjmp(case_end, 1);
}

__attribute__((format(printf, 1, 0))) static void print_comment(const char *format, va_list arguments)
{
    char text[4096];
    vsnprintf(text, sizeof(text), format, arguments);
    char *rest = NULL;
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        printf("# %s\n", line);
}

void test_note(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_comment(format, arguments);
    va_end(arguments);
}

void test_context(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof(context), format, arguments);
    va_end(arguments);
}

void test_fail(const char *file, int line, const char *format, ...)
{
    test_note("%s:%d: failed%s%s", file, line, context[0] ? " at " : "", context);
    va_list arguments;
    va_start(arguments, format);
    print_comment(format, arguments);
    va_end(arguments);
    case_failed = true;
    leave_case();
}

void test_skip(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(skip_reason, sizeof(skip_reason), format, arguments);
    va_end(arguments);
    leave_case();
}

static void note_bytes(const char *label, const uint8_t *bytes, size_t length, size_t from)
{
    char hex[2 * BYTES_SHOWN + 1] = "";
    for (size_t i = 0; i < BYTES_SHOWN && from + i < length; i++)
        snprintf(hex + 2 * i, 3, "%02x", bytes[from + i]);
    test_note("%s %zu bytes; from byte %zu: %s", label, length, from, hex);
}

void test_check_bytes(const char *file, int line, const char *what, const void *got, size_t got_length,
                      const void *want, size_t want_length)
{
    size_t same = 0;
    while (same < got_length && same < want_length &&
           ((const uint8_t *)got)[same] == ((const uint8_t *)want)[same])
        same++;
    if (same == got_length && same == want_length)
        return;
    note_bytes("got ", got, got_length, same);
    note_bytes("want", want, want_length, same);
    test_fail(file, line, "%s differs", what);
}

void test_check_text(const char *file, int line, const char *what, const char *got, const char *want,
                     bool whole)
{
    if (!got)
        test_fail(file, line, "%s is NULL", what);
    if (whole ? strcmp(got, want) != 0 : !strstr(got, want))
        test_fail(file, line, "%s should %s \"%s\", but is \"%s\"", what, whole ? "be" : "contain", want,
                  got);
}

void test_defer(void (*cleanup)(void *), void *argument)
{
    struct cleanup *entry = malloc(sizeof(*entry));
    CHECK(entry);
    *entry = (struct cleanup){ cleanup, argument, cleanups };
    while (!atomic_compare_exchange_weak(&cleanups, &entry->next, entry))
        ;
}

void test_before_cleanup(void (*stop)(void))
{
    before_cleanup = stop;
}

pid_t test_fork(void (*body)(void *), void *argument)
{
    fflush(NULL);
    pid_t child = fork();
    CHECK(child >= 0);
    if (child > 0)
        return child;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    body(argument);
    fflush(NULL);
    _exit(case_failed ? EXIT_FAILURE : EXIT_SUCCESS);
}

void test_wait(pid_t child)
{
    int status = 0;
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK_MSG(!WIFSIGNALED(status), "a child died of signal %d", WTERMSIG(status));
    CHECK_MSG(WEXITSTATUS(status) == 0, "a child exited with status %d", WEXITSTATUS(status));
}

static void run_body(void (*body)(void))
{
    case_failed = false;
    skip_reason[0] = context[0] = '\0';
    if (setjmp(case_end) == 0)
        body();
}

static void run_cleanups(void)
{
    /* A check that fails in one clean-up comes back here, and the others still run. */
    (void)setjmp(case_end);
    void (*stop)(void) = before_cleanup;
    before_cleanup = NULL;
    if (stop)
        stop();
    while (cleanups) {
        struct cleanup *first = cleanups;
        struct cleanup entry = *first;
        cleanups = entry.next;
        free(first);
        entry.run(entry.argument);
    }
}

static void begin_program(void)
{
    main_process = getpid();
    main_thread = pthread_self();
    setvbuf(stdout, NULL, _IOLBF, 0);
}

static void tear_down(void)
{
    cleanups = cleanups_at_exit;
    before_cleanup = before_exit;
    run_cleanups();
}

bool test_set_up(void (*body)(void))
{
    begin_program();
    run_body(body);
    cleanups_at_exit = atomic_exchange(&cleanups, NULL);
    before_exit = before_cleanup;
    before_cleanup = NULL;
    return atexit(tear_down) == 0 && !case_failed;
}

bool test_run(void (*body)(void))
{
    run_body(body);
    run_cleanups();
    return !case_failed;
}

static bool is_chosen(const struct test_case *test, char **patterns)
{
    for (char **pattern = patterns; *pattern; pattern++)
        if (strstr(test->name, *pattern))
            return true;
    return !*patterns;
}

static uint64_t number_from_environment(const char *name, uint64_t otherwise)
{
    const char *text = getenv(name);
    return text && *text ? strtoull(text, NULL, 0) : otherwise;
}

__attribute__((weak)) int main(int argc, char **argv)
{
    begin_program();
    uint64_t seed = number_from_environment("TEST_SEED", 1);
    unsigned timeout = (unsigned)number_from_environment("TEST_TIMEOUT", DEFAULT_TIMEOUT_SECONDS);
    char **patterns = argv + (argc > 0);

    if (*patterns && strcmp(*patterns, "--list") == 0) {
        for (size_t i = 0; i < case_count; i++)
            puts(cases[i].name);
        return EXIT_SUCCESS;
    }

    size_t chosen = 0;
    for (size_t i = 0; i < case_count; i++)
        if (is_chosen(&cases[i], patterns))
            cases[chosen++] = cases[i];
    if (chosen == 0) {
        puts("Bail out! no case to run");
        return EXIT_FAILURE;
    }

    printf("1..%zu\n", chosen);
    bool any_failed = false;
    for (size_t i = 0; i < chosen; i++) {
        test_random_seed(seed, cases[i].name);
        alarm(timeout); /* A deadlock ends the program instead of hanging the suite. */
        any_failed |= !test_run(cases[i].body);
        if (case_failed)
            printf("not ok %zu - %s (TEST_SEED=%" PRIu64 ")\n", i + 1, cases[i].name, seed);
        else
            printf("ok %zu - %s%s%s\n", i + 1, cases[i].name, skip_reason[0] ? " # SKIP " : "", skip_reason);
    }
    return any_failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
