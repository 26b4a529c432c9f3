/* PINs and passphrases: from a file, the environment or the terminal, in that order. Never from arguments. */
#ifndef TOOLS_IO_PASSWORD_H
#define TOOLS_IO_PASSWORD_H

#include "common/cryptoki.h"

#include <stdbool.h>

enum { PASSWORD_MAX_SIZE = 1024 };

struct password_source {
    const char *name;     /* for prompts and messages: "PIN" */
    const char *option;   /* that names a file: "--pin-file" */
    const char *variable; /* "GPUHSM_PIN"; may be NULL */
};

extern const struct password_source password_pin, password_so_pin, password_new_pin, password_passphrase;

/* A new one is typed twice, or is the only line of its file. */
enum password_use { PASSWORD_EXISTING, PASSWORD_NEW };

/*
 * Returns a terminated string for secret_free, or NULL after saying why. Of a file ("-" is standard input,
 * NULL is none), an existing one is the first line that is not blank, without surrounding blanks. The prompt
 * names the subject, such as a token's label or a file.
 */
MUST_CHECK char *password_read(const struct password_source *source, const char *file, const char *subject,
                               enum password_use use);

#endif
