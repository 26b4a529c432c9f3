/* Asking before data is destroyed. */
#ifndef TOOLS_IO_CONFIRM_H
#define TOOLS_IO_CONFIRM_H

#include "common/cryptoki.h"

#include <stdbool.h>

/*
 * The action completes "Really ...?". True at once with yes, which stands for --yes. Otherwise standard input
 * must be a terminal. A refusal is reported.
 */
MUST_CHECK bool confirm(bool yes, const char *action, ...) __attribute__((format(printf, 2, 3)));

#endif
