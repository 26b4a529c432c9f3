/* A progress bar on standard error. */
#ifndef TOOLS_IO_PROGRESS_H
#define TOOLS_IO_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

struct progress {
    bool enabled, on_screen;
    uint64_t began, drawn;
};

/* It stays off unless it is wanted and standard error is a terminal that can erase a line. */
void progress_begin(struct progress *progress, bool wanted);

/* A total of 0 means that it is not known. */
void progress_show(struct progress *progress, uint64_t done, uint64_t total);

/* Call it before anything else is written to the terminal. */
void progress_erase(struct progress *progress);

#endif
