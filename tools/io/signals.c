#include "tools/io/signals.h"

#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <unistd.h>

enum { EXIT_SIGNAL = 128 };

/* The handler sets pending and then reads holders, and a holder does the reverse, so one sees the other. */
static atomic_int holders, pending, terminal;
static const char *const *_Atomic drafts;
static const struct termios *_Atomic terminal_settings;
static atomic_bool *_Atomic stop_flag;

static _Noreturn void die(int number)
{
    const struct termios *settings = terminal_settings;
    sigset_t only;

    for (const char *const *path = drafts; path != NULL && *path != NULL; path++) {
        if (unlink(*path) != 0)
            rmdir(*path);
    }
    if (settings != NULL) {
        tcflush(terminal, TCIFLUSH); /* or the shell would read half a PIN */
        tcsetattr(terminal, TCSANOW, settings);
    }
    signal(number, SIG_DFL);
    sigemptyset(&only);
    sigaddset(&only, number);
    pthread_sigmask(SIG_UNBLOCK, &only, NULL);
    raise(number);
    _exit(EXIT_SIGNAL + number); /* a container's first process outlives its own signal */
}

static void handle(int number)
{
    atomic_bool *flag = stop_flag;

    if (flag != NULL && number != SIGQUIT && !(atomic_exchange(flag, true) && number == SIGINT))
        return;
    pending = number;
    if (holders == 0)
        die(number);
}

void signals_catch(void)
{
    static const int signals[] = { SIGHUP,  SIGINT,  SIGQUIT, SIGPIPE, SIGALRM,
                                   SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ };
    struct sigaction action = { .sa_handler = handle, .sa_flags = SA_RESTART }, before;

    sigfillset(&action.sa_mask); /* with SIGTTOU blocked, a background job can restore the terminal too */
    for (size_t i = 0; i < sizeof(signals) / sizeof(*signals); i++) {
        if (sigaction(signals[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(signals[i], &action, NULL);
    }
}

void signals_hold(void)
{
    holders++;
    if (pending == 0)
        return;
    signals_release();
    for (;;) /* until the last holder ends the process */
        pause();
}

void signals_release(void)
{
    if (--holders == 0 && pending != 0)
        die(pending);
}

void signals_set_drafts(const char *const *paths)
{
    drafts = paths;
}

void signals_set_terminal(int descriptor, const struct termios *settings)
{
    terminal = descriptor;
    terminal_settings = settings;
}

void signals_set_flag(atomic_bool *flag)
{
    stop_flag = flag;
}
