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
#include <sys/stat.h>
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

static char *read_first_line(const struct password_source *source, const char *file, int descriptor)
{
    struct text *text = text_from_descriptor(descriptor, PASSWORD_MAX_SIZE);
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
    return password;
}

/* Why read_first_line would not give all of these bytes, and the remedy; or NULL. May trim them. */
static const char *find_cut(char *bytes, size_t size)
{
#define ONE_LINE "; write one line of UTF-8 text, or encode random bytes with base64 -w0"
    if (strncmp(bytes, TEXT_UTF8_MARK, 3) == 0 || strncmp(bytes, "\xff\xfe", 2) == 0 ||
        strncmp(bytes, "\xfe\xff", 2) == 0)
        return "starts with a byte-order mark; save it as UTF-8 without one";
    if (strlen(bytes) < size)
        return "has a NUL byte, so it is " TEXT_BINARY_CAUSE ONE_LINE;
    if (strchr(bytes, '\n') != NULL)
        return "has more than one line" ONE_LINE;
    if (strchr(bytes, '\r') != NULL)
        return "has a carriage return (CR), which ends a line" ONE_LINE;
    if (strlen(text_trim(bytes)) < size)
        return "starts or ends with a blank; remove it";
    return NULL;
#undef ONE_LINE
}

/* Everything but a final LF or CRLF. At a terminal, the input ends with its first line. */
static char *read_whole(const struct password_source *source, const char *file, int descriptor)
{
    enum { ROOM = PASSWORD_MAX_SIZE + sizeof("\r\n") }; /* one byte more than may be accepted */
    char *bytes = secret_alloc(ROOM + 1), *password = NULL;
    const char *cut;
    size_t size = 0;
    ssize_t got = -1;

    while (bytes != NULL && size < ROOM && (got = text_read(descriptor, bytes + size, ROOM - size)) > 0) {
        size += (size_t)got;
        if (bytes[size - 1] == '\n' && isatty(descriptor))
            break;
    }
    if (size > 0 && bytes[size - 1] == '\n') {
        size -= size > 1 && bytes[size - 2] == '\r' ? 2 : 1;
        bytes[size] = '\0';
    }
    if (got < 0)
        output_error("%s: cannot read the %s: %m", file, source->name);
    else if (size == 0)
        output_error("%s: the file holds no %s", file, source->name);
    else if (size > PASSWORD_MAX_SIZE)
        output_error("%s: the file is longer than %d bytes; choose a shorter %s", file, PASSWORD_MAX_SIZE,
                     source->name);
    else if ((cut = find_cut(bytes, size)) != NULL)
        output_error("%s: the %s must be the whole file, but it %s", file, source->name, cut);
    else
        password = copy(source, bytes);
    secret_free(bytes);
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
    } else if (use == PASSWORD_EXISTING) {
        if ((standard || !S_ISREG(status.st_mode)) && !isatty(descriptor))
            used = status;
        password = read_first_line(source, file, descriptor);
    } else if (status.st_dev == used.st_dev && status.st_ino == used.st_ino) {
        output_error("%s: another secret was read from this input; give the %s a file of its own", file,
                     source->name);
    } else {
        password = read_whole(source, file, descriptor);
    }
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
