#include "gpu/opencl/host_signals.h"

#include <link.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

static _Atomic size_t host_libraries; /* how many were loaded before any driver */

struct walk {
    uintptr_t address;
    size_t passed;
};

static int visit(struct dl_phdr_info *library, size_t size, void *argument)
{
    struct walk *walk = argument;
    (void)size;
    for (const ElfW(Phdr) *part = library->dlpi_phdr; part < library->dlpi_phdr + library->dlpi_phnum; part++)
        if (part->p_type == PT_LOAD && walk->address - (library->dlpi_addr + part->p_vaddr) < part->p_memsz)
            return 1;
    walk->passed++;
    return 0;
}

void host_signals_save(struct host_signals *saved)
{
    struct walk walk = { 0, 0 };
    sigset_t all;
    dl_iterate_phdr(visit, &walk);
    atomic_compare_exchange_strong(&host_libraries, &(size_t){ 0 }, walk.passed);
    memset(saved, 0, sizeof *saved);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved->mask);
    sigaltstack(NULL, &saved->stack);
    for (int number = 1; number < NSIG; number++)
        sigaction(number, NULL, &saved->actions[number]);
}

/* Libraries are visited in the order in which they were loaded. */
static bool is_in_new_library(const struct sigaction *action)
{
    struct walk walk = { (uintptr_t)action->sa_handler, 0 };
    return dl_iterate_phdr(visit, &walk) && walk.passed >= host_libraries;
}

void host_signals_restore(const struct host_signals *saved)
{
    struct sigaction now;
    for (int number = 1; number < NSIG; number++)
        if (sigaction(number, NULL, &now) == 0 && now.sa_handler != saved->actions[number].sa_handler &&
            is_in_new_library(&now))
            sigaction(number, &saved->actions[number], NULL);
    sigaltstack(&saved->stack, NULL);
    pthread_sigmask(SIG_SETMASK, &saved->mask, NULL);
}
