#include "tools/io/password.h"

#include "common/escape.h"
#include "common/secret.h"
#include "common/text.h"
#include "tools/io/output.h"
#include "tools/io/signals.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

const struct password_source password_pin = { "PIN", "--pin-file", "GPUHSM_PIN" };
const struct password_source password_so_pin = { "SO PIN", "--so-pin-file", "GPUHSM_SO_PIN" };
const struct password_source password_new_pin = { "new PIN", "--new-pin-file", "GPUHSM_NEW_PIN" };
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

/* Why the line that was just read is not all that the file holds, and the remedy; or NULL. */
static const char *find_cut(struct text *text, struct text_line line, bool typed)
{
    enum text_status status = TEXT_END;
    bool first = line.number == 1, trimmed = line.trimmed;

    /* At a terminal, the input ends with its first line. Elsewhere, empty lines may never end. */
    while (!typed && (status = text_next_line(text, &line)) == TEXT_LINE && line.size == 0 &&
           line.number <= PASSWORD_MAX_SIZE)
        continue;
    if (status == TEXT_UNREADABLE)
        return "cannot be read to its end";
    if (!first || status != TEXT_END)
        return "has more than one line (a CR ends one too); write one line of text, or encode random bytes "
               "with base64 -w0";
    return trimmed ? "starts or ends with a blank; remove it" : NULL;
}

static char *read_text(const struct password_source *source, const char *file, int descriptor,
                       enum password_use use)
{
    struct text *text = text_from_descriptor(descriptor, PASSWORD_MAX_SIZE);
    enum text_status status = TEXT_UNREADABLE;
    struct text_line line;
    char *password = NULL;
    const char *cut;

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
    if (password != NULL && use == PASSWORD_NEW && (cut = find_cut(text, line, isatty(descriptor))) != NULL) {
        output_error("%s: the %s must be the whole file, but it %s", file, source->name, cut);
        secret_free(password);
        password = NULL;
    }
    text_free(text);
    return password;
}

static char *read_file(const struct password_source *source, const char *file, enum password_use use)
{
    /* The last stream that a first line was taken from. An unknown amount after that line went with it. */
    static struct stat used;
    bool standard = strcmp(file, "-") == 0;
    int descriptor = standard ? dup(STDIN_FILENO) : open(file, O_RDONLY | O_CLOEXEC);
    struct stat status;
    char *password = NULL;

    if (descriptor < 0 || fstat(descriptor, &status) != 0) {
        output_error("%s: cannot read the %s: %m", file, source->name);
    } else if (use == PASSWORD_NEW && status.st_dev == used.st_dev && status.st_ino == used.st_ino) {
        output_error("%s: another secret was read from this input; give the %s a file of its own", file,
                     source->name);
    } else {
        if (use == PASSWORD_EXISTING && (standard || !S_ISREG(status.st_mode)) && !isatty(descriptor))
            used = status;
        password = read_text(source, file, descriptor, use);
    }
    if (descriptor >= 0)
        close(descriptor);
    return password;
}

/* Reads to the end of the line, and keeps one byte more than a password may have. */
static bool read_line(int terminal, char line[PASSWORD_MAX_SIZE + 2])
{
    size_t size = 0;

    while (read(terminal, &line[size], 1) == 1) {
        if (line[size] == '\n') {
            line[size] = '\0';
            return true;
        }
        size += size <= PASSWORD_MAX_SIZE;
    }
    return false;
}

static char *prompt(int terminal, const struct password_source *source, const char *verb, const char *subject)
{
    struct termios loud;
    char line[PASSWORD_MAX_SIZE + 2];
    char shown[256];
    bool ok = false;

    escape_terminal(shown, sizeof(shown), subject, strlen(subject));
    if (tcgetattr(terminal, &loud) == 0) {
        struct termios quiet = loud;

        quiet.c_lflag &= ~(tcflag_t)(ECHO | ECHONL);
        signals_set_terminal(terminal, &loud);
        ok = tcsetattr(terminal, TCSADRAIN, &quiet) == 0 &&
             dprintf(terminal, "%s %s for %s: ", verb, source->name, shown) > 0 && read_line(terminal, line);
        tcsetattr(terminal, TCSADRAIN, &loud);
        signals_set_terminal(terminal, NULL);
        dprintf(terminal, "\n");
    }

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
        return read_file(source, file, use);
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
