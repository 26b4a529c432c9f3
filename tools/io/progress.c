#include "tools/io/progress.h"

#include "common/clock.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { BAR_WIDTH = 24, DEFAULT_COLUMNS = 80 };

#define REDRAW_INTERVAL (100 * MILLISECONDS)

void progress_begin(struct progress *progress, bool wanted)
{
    const char *terminal = getenv("TERM");

    *progress = (struct progress){
        .enabled = wanted && isatty(STDERR_FILENO) && terminal != NULL && strcmp(terminal, "dumb") != 0,
    };
    progress->began = progress->drawn = clock_now();
}

static int count_columns(void)
{
    struct winsize window;

    return ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0 ? window.ws_col
                                                                               : DEFAULT_COLUMNS;
}

void progress_show(struct progress *progress, uint64_t done, uint64_t total)
{
    uint64_t now = clock_now();
    char line[160], bar[BAR_WIDTH + 1] = "";

    if (!progress->enabled || done == 0 || now - progress->drawn < REDRAW_INTERVAL)
        return;
    double rate = (double)done * SECONDS / (double)(now - progress->began);
    if (total < done) {
        snprintf(line, sizeof(line), "%" PRIu64 " done, %.0f a second", done, rate);
    } else {
        uint64_t left = (uint64_t)((double)(total - done) / rate + 0.5);

        for (uint64_t i = 0; i < BAR_WIDTH; i++)
            bar[i] = i < BAR_WIDTH * done / total ? '#' : '-';
        snprintf(line, sizeof(line),
                 "%3" PRIu64 "%% [%s] %" PRIu64 " done, %.0f a second, %" PRIu64 ":%02" PRIu64 " left",
                 100 * done / total, bar, done, rate, left / 60, left % 60);
    }
    /* A line that wrapped could not be erased. */
    fprintf(stderr, "\r%.*s\033[K", count_columns() - 1, line);
    progress->drawn = now;
    progress->on_screen = true;
}

void progress_erase(struct progress *progress)
{
    if (progress->on_screen)
        fputs("\r\033[K", stderr);
    progress->on_screen = false;
}
