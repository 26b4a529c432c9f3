#include "tools/io/password.h"

#include "common/escape.h"
#include "common/secret.h"
#include "common/text.h"
#include "tools/io/output.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

const struct password_source password_pin = { "PIN", "--pin-file", "GPUHSM_PIN" };
const struct password_source password_so_pin = { "SO PIN", "--so-pin-file", "GPUHSM_SO_PIN" };
const struct password_source password_passphrase = { "passphrase", "--passphrase-file", "GPUHSM_PASSPHRASE" };

static char *copy(const struct password_source *source, const char *text)
{
    size_t size = strlen(text);

    if (size > PASSWORD_MAX_SIZE) {
        output_error("the %s is longer than %d bytes", source->name, PASSWORD_MAX_SIZE);
        return NULL;
    }
    char *password = secret_alloc(size + 1);
    if (password == NULL) {
        output_error("out of memory");
        return NULL;
    }
    return memcpy(password, text, size + 1);
}

static char *read_file(const struct password_source *source, const char *file)
{
    int descriptor = strcmp(file, "-") == 0 ? dup(STDIN_FILENO) : open(file, O_RDONLY | O_CLOEXEC);
    struct text *text = descriptor < 0 ? NULL : text_from_descriptor(descriptor, PASSWORD_MAX_SIZE);
    enum text_status status = TEXT_UNREADABLE;
    struct text_line line;
    char *password = NULL;

    while (text != NULL && (status = text_next_line(text, &line)) == TEXT_LINE && line.size == 0)
        continue;
    if (status == TEXT_LINE)
        password = copy(source, line.data);
    else if (status == TEXT_UNREADABLE)
        output_error("%s: cannot read the %s: %m", file, source->name);
    else if (status == TEXT_END)
        output_error("%s: the file holds no %s", file, source->name);
    else if (status == TEXT_BINARY)
        output_error("%s: a %s is one line of text, not " TEXT_BINARY_CAUSE, file, source->name);
    else
        output_error("%s: a %s is one line of text, of at most %d bytes", file, source->name,
                     PASSWORD_MAX_SIZE);
    text_free(text);
    if (descriptor >= 0)
        close(descriptor);
    return password;
}

static volatile sig_atomic_t caught_signal;

static void catch_signal(int number)
{
    caught_signal = number;
}

/* Reads to the end of the line, and keeps one byte more than a password may have. */
static bool read_line(int terminal, char line[PASSWORD_MAX_SIZE + 2])
{
    size_t size = 0;

    while (caught_signal == 0 && read(terminal, &line[size], 1) == 1) {
        if (line[size] == '\n') {
            line[size] = '\0';
            return true;
        }
        size += size <= PASSWORD_MAX_SIZE;
    }
    return false;
}

/* A signal that would end the command takes effect once the terminal echoes again. */
static char *prompt(int terminal, const struct password_source *source, const char *verb, const char *subject)
{
    static const int signals[] = { SIGINT, SIGQUIT, SIGTERM, SIGHUP };
    enum { SIGNALS = sizeof(signals) / sizeof(*signals) };
    struct sigaction before[SIGNALS];
    struct termios loud;
    char line[PASSWORD_MAX_SIZE + 2];
    char shown[256];
    bool ok = false;

    escape_terminal(shown, sizeof(shown), subject, strlen(subject));
    for (size_t i = 0; i < SIGNALS; i++)
        sigaction(signals[i], &(struct sigaction){ .sa_handler = catch_signal }, &before[i]);
    if (tcgetattr(terminal, &loud) == 0) {
        struct termios quiet = loud;

        quiet.c_lflag &= ~(tcflag_t)(ECHO | ECHONL);
        ok = tcsetattr(terminal, TCSADRAIN, &quiet) == 0 &&
             dprintf(terminal, "%s %s for %s: ", verb, source->name, shown) > 0 && read_line(terminal, line);
        tcsetattr(terminal, TCSADRAIN, &loud);
        dprintf(terminal, "\n");
    }
    for (size_t i = 0; i < SIGNALS; i++)
        sigaction(signals[i], &before[i], NULL);
    if (caught_signal != 0)
        raise(caught_signal);

    char *password = ok ? copy(source, line) : NULL;
    if (!ok)
        output_error("no %s was entered", source->name);
    secret_wipe(line, sizeof(line));
    return password;
}

static char *prompt_twice(int terminal, const struct password_source *source, const char *subject)
{
    char *first = prompt(terminal, source, "Choose the", subject);
    char *second = first == NULL ? NULL : prompt(terminal, source, "Repeat the", subject);

    if (second != NULL && strcmp(first, second) != 0) {
        output_error("the two entries of the %s differ", source->name);
        secret_free(second);
        second = NULL;
    }
    secret_free(first);
    return second;
}

char *password_read(const struct password_source *source, const char *file, const char *subject,
                    enum password_use use)
{
    const char *value = source->variable != NULL ? getenv(source->variable) : NULL;

    if (file != NULL)
        return read_file(source, file);
    if (value != NULL)
        return copy(source, value);

    int terminal = open("/dev/tty", O_RDWR | O_CLOEXEC);
    if (terminal < 0) {
        output_error("%s: no terminal to ask for the %s; use %s%s%s", subject, source->name, source->option,
                     source->variable != NULL ? " or " : "",
                     source->variable != NULL ? source->variable : "");
        return NULL;
    }
    char *password = use == PASSWORD_NEW ? prompt_twice(terminal, source, subject)
                                         : prompt(terminal, source, "Enter the", subject);
    close(terminal);
    return password;
}
