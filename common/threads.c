#include "common/threads.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The file holds a quota, or "max", and its period. Returns 0 if there is no quota. */
static long cores_of_quota(const char *root, const char *group)
{
    char line[64], path[PATH_MAX], *rest;
    const int length = snprintf(path, sizeof path, "%s%s/cpu.max", root, group);
    FILE *file = (size_t)length < sizeof path ? fopen(path, "re") : NULL;
    if (!file)
        return 0;
    const bool has_line = fgets(line, sizeof line, file);
    fclose(file);
    if (!has_line)
        return 0;
    const long quota = strtol(line, &rest, 10), period = strtol(rest, NULL, 10);
    return quota > 0 && period > 0 ? (quota - 1) / period + 1 : 0;
}

long threads_limit_by_cgroup(long cores, const char *membership, const char *root)
{
    char line[PATH_MAX], *group = line + strlen("0::");
    FILE *file = fopen(membership, "re");
    bool found = false;
    while (file && !found && fgets(line, sizeof line, file))
        found = strncmp(line, "0::", strlen("0::")) == 0;
    if (file)
        fclose(file);
    for (char *end = found ? group + strcspn(group, "\n") : group; end; end = strrchr(group, '/')) {
        *end = '\0';
        const long quota = cores_of_quota(root, group);
        if (quota && quota < cores)
            cores = quota;
    }
    return cores;
}

uint32_t threads_count_cores(void)
{
    cpu_set_t allowed;
    long cores =
        sched_getaffinity(0, sizeof allowed, &allowed) ? sysconf(_SC_NPROCESSORS_ONLN) : CPU_COUNT(&allowed);
    cores = threads_limit_by_cgroup(cores, "/proc/self/cgroup", "/sys/fs/cgroup");
    return cores > 1 ? (uint32_t)cores : 1;
}

bool threads_create(pthread_t *thread, void *(*body)(void *), void *argument)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const bool created = pthread_create(thread, NULL, body, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return created;
}

void threads_run_together(uint32_t count, void *(*body)(void *), void *argument)
{
    pthread_t *others = count > 1 ? calloc(count - 1, sizeof *others) : NULL;
    uint32_t started = 0;
    while (others && started < count - 1 && threads_create(&others[started], body, argument))
        started++;
    body(argument);
    while (started)
        pthread_join(others[--started], NULL);
    free(others);
}

void threads_sleep_on(_Atomic uint32_t *word, uint32_t value)
{
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, NULL, NULL, 0);
}

void threads_wake(_Atomic uint32_t *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

void threads_pause(void)
{
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}
