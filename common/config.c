#include "common/config.h"

#include "common/network/address.h"
#include "common/text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pwd.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#define PREFIX "GPUHSM_"
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

enum { MAX_LINE_SIZE = 2 * CONFIG_PATH_SIZE, MAX_LINES = 10000, MAX_CHOICES = 5, PASSWD_SIZE = 4096 };

/* The state of one reading. */
struct parser {
    struct config *config;
    char *problem;
    const char *file; /* NULL while the environment is read */
    unsigned long line;
    const char *name; /* of the setting in hand */
};

struct setting {
    const char *name;
    /* A setting is either one of a few words, listed in the order of its enum, */
    const char *choices[MAX_CHOICES + 1];
    void (*choose)(struct config *config, size_t choice);
    /* or a number from 1 up, at this place in the struct config, */
    size_t offset;
    unsigned long usual, most;
    bool takes_all; /* the word "all" stands for the most */
    /* or has a parser of its own. */
    bool (*parse)(struct parser *parser, const char *value);
};

/* Keeps the first problem, with the place where it was found. */
__attribute__((format(printf, 2, 3))) static bool refuse(struct parser *parser, const char *format, ...)
{
    size_t used = 0;
    va_list arguments;

    if (parser->problem[0] != '\0')
        return false;
    if (parser->file != NULL)
        used = (size_t)snprintf(parser->problem, CONFIG_PROBLEM_SIZE, "%.200s, line %lu: ", parser->file,
                                parser->line);
    va_start(arguments, format);
    vsnprintf(parser->problem + used, CONFIG_PROBLEM_SIZE - used, format, arguments);
    va_end(arguments);
    return false;
}

/* An empty variable counts as unset. A set-user-ID host has none. */
static const char *variable(const char *name)
{
    const char *value = secure_getenv(name);

    return value != NULL && value[0] != '\0' ? value : NULL;
}

static bool set_path(struct parser *parser, char *path, const char *directory, const char *rest)
{
    const char *separator = directory[0] == '\0' || strcmp(directory, "/") == 0 ? "" : "/";

    if (snprintf(path, CONFIG_PATH_SIZE, "%s%s%s", directory, separator, rest) >= CONFIG_PATH_SIZE)
        return refuse(parser, "%s: the path is longer than %d bytes", parser->name, CONFIG_PATH_SIZE - 1);
    return true;
}

static bool set_path_in_home(struct parser *parser, char *path, const char *rest)
{
    const char *home = variable("HOME");
    char strings[PASSWD_SIZE];
    struct passwd entry;
    struct passwd *found = NULL;

    if (home == NULL && getpwuid_r(geteuid(), &entry, strings, sizeof(strings), &found) == 0 && found != NULL)
        home = found->pw_dir;
    if (home == NULL || home[0] != '/')
        return refuse(parser, "there is no home directory; set %s to a full path", parser->name);
    return set_path(parser, path, home, rest);
}

/* The XDG specification has a relative XDG_DATA_HOME ignored. */
static bool set_default_store(struct parser *parser)
{
    const char *data_home = variable("XDG_DATA_HOME");

    parser->name = PREFIX "STORE";
    if (data_home != NULL && data_home[0] == '/')
        return set_path(parser, parser->config->store, data_home, "gpuhsm");
    return set_path_in_home(parser, parser->config->store, ".local/share/gpuhsm");
}

/* A relative path is settled now, since the host may change its directory later. */
static bool parse_path(struct parser *parser, char *path, const char *value)
{
    if (value[0] == '/')
        return set_path(parser, path, "", value);
    if (strncmp(value, "~/", 2) == 0)
        return set_path_in_home(parser, path, value + 2);
    /* Taken for a relative path, each of these would quietly give an empty store. */
    if (value[0] == '$' || value[0] == '~')
        return refuse(parser, "%s: only ~/ is expanded; write the full path", parser->name);
    if (strncmp(value, "\u201c", 3) == 0 || strncmp(value, "\u2018", 3) == 0)
        return refuse(parser, "%s has curly quotation marks; use straight ones", parser->name);

    char base[PATH_MAX]; /* not realpath's own allocation: see common/memory.h */
    if (realpath(parser->file != NULL ? parser->file : ".", base) == NULL)
        return refuse(parser, "%s: cannot resolve \"%.100s\": %m", parser->name, value);
    if (parser->file != NULL) {
        char *slash = strrchr(base, '/');
        slash[slash == base] = '\0';
    }
    return set_path(parser, path, base, value);
}

static bool parse_store(struct parser *parser, const char *value)
{
    return parse_path(parser, parser->config->store, value);
}

static bool parse_audit(struct parser *parser, const char *value)
{
    return parse_path(parser, parser->config->audit, value);
}

static bool is_word(const char *text, const char *word);

static bool parse_socket(struct parser *parser, const char *value)
{
    const size_t longest = sizeof(((struct sockaddr_un *)NULL)->sun_path) - 1;

    parser->config->socket[0] = '\0';
    if (parser->file == NULL) /* the environment overrides the file's choice of a daemon */
        parser->config->servers[0] = '\0';
    if (is_word(value, "none"))
        return true;
    if (!parse_path(parser, parser->config->socket, value))
        return false;
    return strlen(parser->config->socket) <= longest ||
           refuse(parser, "%s: a socket's full path has at most %zu bytes", parser->name, longest);
}

static bool parse_addresses(struct parser *parser, char *list, bool listens, const char *value)
{
    struct address address;
    size_t count = 0;

    list[0] = '\0';
    if (is_word(value, "none"))
        return true;
    for (const char *rest = value; address_next(&rest, listens, &address); count++)
        if (address.fault != NULL)
            return refuse(parser, "%s: \"%.100s\" %s", parser->name, address.text, address.fault);
    if (count == 0 || count > ADDRESS_MOST || strlen(value) >= CONFIG_LIST_SIZE)
        return refuse(parser, "%s must have from 1 to %d of HOST:PORT, in under %d bytes", parser->name,
                      ADDRESS_MOST, CONFIG_LIST_SIZE);
    snprintf(list, CONFIG_LIST_SIZE, "%s", value);
    return true;
}

static bool parse_servers(struct parser *parser, const char *value)
{
    return parse_addresses(parser, parser->config->servers, false, value);
}

static bool parse_listen(struct parser *parser, const char *value)
{
    return parse_addresses(parser, parser->config->listen, true, value);
}

static bool parse_http(struct parser *parser, const char *value)
{
    return parse_addresses(parser, parser->config->http, true, value);
}

/* For a function that parses several settings: the place of the present one among their names. */
static size_t place_of_setting(const struct parser *parser, const char *const *names, size_t count)
{
    size_t place = 0;

    while (place + 1 < count && strcmp(names[place], parser->name) != 0)
        place++;
    return place;
}

const char *const config_tls_names[TLS_FILES] = { PREFIX "TLS_CERT", PREFIX "TLS_KEY", PREFIX "TLS_CA" };

static bool parse_tls(struct parser *parser, const char *value)
{
    size_t which = place_of_setting(parser, config_tls_names, TLS_FILES);

    if (strstr(value, "-----BEGIN") != NULL) /* no message may show it */
        return refuse(parser, "%s must name a file, and not hold its text", parser->name);
    return parse_path(parser, parser->config->tls[which], value);
}

const char *const config_rule_names[CONFIG_RULES] = { PREFIX "ALLOW", PREFIX "ALLOW_USE",
                                                      PREFIX "ALLOW_STATUS", PREFIX "AUDIT_EACH" };

/* Rules add up. The daemon looks their names up. */
static bool parse_rule(struct parser *parser, const char *value)
{
    char *rules = parser->config->rules;
    size_t used = strlen(rules);
    enum config_rule kind = (enum config_rule)place_of_setting(parser, config_rule_names, CONFIG_RULES);

    if (strchr(value, '\n') != NULL)
        return refuse(parser, "%s has more than one line", parser->name);
    if (kind == CONFIG_ALLOW_STATUS && value[strcspn(value, ":=")] == ':') /* a fingerprint has colons */
        return refuse(parser, "%s must read USER, @GROUP, ..., with no token", parser->name);
    if ((kind == CONFIG_ALLOW || kind == CONFIG_ALLOW_USE) && strchr(value, ':') == NULL)
        return refuse(parser, "%s must read USER, @GROUP, ...: TOKEN", parser->name);
    if (strlen(value) + 2 >= CONFIG_RULES_SIZE - used)
        return refuse(parser, "%s: the rules have more than %d bytes in all", parser->name,
                      CONFIG_RULES_SIZE);
    snprintf(rules + used, CONFIG_RULES_SIZE - used, "%d%s\n", (int)kind, value);
    return true;
}

static unsigned long *number_of(struct config *config, const struct setting *setting)
{
    return (void *)((char *)config + setting->offset);
}

static bool parse_number(struct parser *parser, const struct setting *setting, const char *value)
{
    unsigned long number = value[strspn(value, "0123456789")] == '\0' ? strtoul(value, NULL, 10) : 0;

    if (setting->takes_all && is_word(value, "all"))
        number = setting->most;
    if (number == 0 || number > setting->most)
        return refuse(parser, "%s is \"%.100s\", but must be %sa number from 1 to %lu", setting->name, value,
                      setting->takes_all ? "all, or " : "", setting->most);
    *number_of(parser->config, setting) = number;
    return true;
}

static void choose_engine(struct config *config, size_t choice)
{
    config->engine = (enum config_engine)choice;
}

static void choose_kernel(struct config *config, size_t choice)
{
    config->kernel = (enum config_kernel)choice;
}

static void choose_log(struct config *config, size_t choice)
{
    config->log = (enum log_level)choice;
}

#define NUMBER(member, usual_value, most_value)                                                              \
    .offset = offsetof(struct config, member), .usual = (usual_value), .most = (most_value)

static const struct setting settings[] = {
    { .name = PREFIX "STORE", .parse = parse_store },
    { .name = PREFIX "ENGINE", .choices = { "auto", "cpu", "cuda", "opencl" }, .choose = choose_engine },
    { .name = PREFIX "KERNEL",
      .choices = { "auto", "latency", "narrow", "wide", "sdpf" },
      .choose = choose_kernel },
    { .name = PREFIX "GPUS", NUMBER(gpus, 0, CONFIG_MOST_GPUS), .takes_all = true },
    { .name = PREFIX "LOG", .choices = { "off", "error", "info", "debug" }, .choose = choose_log },
    { .name = PREFIX "SOCKET", .parse = parse_socket },
    { .name = PREFIX "SERVERS", .parse = parse_servers },
    { .name = PREFIX "TLS_CERT", .parse = parse_tls },
    { .name = PREFIX "TLS_KEY", .parse = parse_tls },
    { .name = PREFIX "TLS_CA", .parse = parse_tls },
    { .name = PREFIX "LISTEN", .parse = parse_listen },
    { .name = PREFIX "HTTP", .parse = parse_http },
    { .name = PREFIX "TIMEOUT", NUMBER(timeout, 10, 86400) },
    { .name = PREFIX "AUDIT", .parse = parse_audit },
    { .name = PREFIX "AUDIT_EACH", .parse = parse_rule },
    { .name = PREFIX "ALLOW", .parse = parse_rule },
    { .name = PREFIX "ALLOW_USE", .parse = parse_rule },
    { .name = PREFIX "ALLOW_STATUS", .parse = parse_rule },
    { .name = PREFIX "CLIENT_SESSIONS", NUMBER(client_sessions, 1 << 16, 1 << 18) },
    { .name = PREFIX "CLIENT_CALLS", NUMBER(client_calls, 8192, 1 << 16) },
    { .name = PREFIX "CLIENT_MIB", NUMBER(client_mebibytes, 1024, 1 << 20) },
    { .name = PREFIX "CLIENT_WRONG_PINS", NUMBER(client_wrong_pins, 5, 1000) },
};

/* Known variables that have no place in the file: its own name, and the secrets of the gpuhsm command. */
static const char *const other_variables[] = { PREFIX "CONF",    PREFIX "PIN",        PREFIX "SO_PIN",
                                               PREFIX "NEW_PIN", PREFIX "PASSPHRASE", PREFIX "KEY_PASSPHRASE",
                                               PREFIX "MODULE" };

/* Whether text starts with word, in either case. Not strncasecmp: in a Turkish host, I is no capital i. */
static bool starts_with(const char *text, const char *word)
{
    for (; *word != '\0'; text++, word++) {
        bool letter = (*word | 0x20) >= 'a' && (*word | 0x20) <= 'z';

        if (*text != *word && !(letter && *text == (*word ^ 0x20)))
            return false;
    }
    return true;
}

static bool is_word(const char *text, const char *word)
{
    return starts_with(text, word) && text[strlen(word)] == '\0';
}

static bool setting_apply(struct parser *parser, const struct setting *setting, const char *value)
{
    char choices[CONFIG_PROBLEM_SIZE / 4] = "";

    parser->name = setting->name;
    if (setting->most != 0)
        return parse_number(parser, setting, value);
    if (setting->parse != NULL)
        return setting->parse(parser, value);
    for (size_t i = 0; setting->choices[i] != NULL; i++) {
        const char *separator = setting->choices[i + 1] == NULL ? " or " : ", ";
        size_t used = strlen(choices);

        if (is_word(value, setting->choices[i])) {
            setting->choose(parser->config, i);
            return true;
        }
        snprintf(choices + used, sizeof(choices) - used, "%s%s", i == 0 ? "" : separator,
                 setting->choices[i]);
    }
    return refuse(parser, "%s is \"%.100s\", but must be %s", setting->name, value, choices);
}

static bool starts_comment(const char *text)
{
    return text[0] == '#' || text[0] == ';';
}

/* Drops the quotes around a value and any comment after it. NULL if the quotes do not enclose it. */
static char *bare_value(char *value)
{
    if (value[0] == '"' || value[0] == '\'') {
        char *end = strchr(value + 1, value[0]);
        if (end == NULL)
            return NULL;
        *end = '\0';
        const char *rest = text_trim(end + 1);
        return rest[0] == '\0' || starts_comment(rest) ? value + 1 : NULL;
    }
    for (char *at = value; *at != '\0'; at++) {
        size_t blank = text_blank_size(at);

        if ((at == value || blank > 0) && starts_comment(at + blank)) {
            *at = '\0';
            break;
        }
    }
    return text_trim(value);
}

/* No message shows more of a line than a setting's name or value: a PIN may have strayed into the file. */
static bool parse_line(struct parser *parser, char *line)
{
    if (line[0] == '\0' || starts_comment(line))
        return true;
    char *equals = strchr(line, '=');
    if (equals == NULL)
        return refuse(parser, "expected NAME = VALUE");
    *equals = '\0';

    const char *name = text_trim(line);
    const char *short_name = starts_with(name, PREFIX) ? name + strlen(PREFIX) : name;
    const char *value = bare_value(text_trim(equals + 1));

    for (const struct setting *setting = settings; setting < settings + COUNT(settings); setting++) {
        if (!is_word(short_name, setting->name + strlen(PREFIX)))
            continue;
        if (value == NULL)
            return refuse(parser, "%s has a stray quotation mark", setting->name);
        if (value[0] == '\0')
            return refuse(parser, "%s has no value", setting->name);
        return setting_apply(parser, setting, value);
    }
    return refuse(parser, "\"%.100s\" is not a setting", name);
}

/* Goes on after a bad setting, since a later line may turn on the log that reports it. */
static void parse_lines(struct parser *parser, struct text *text)
{
    struct text_line line;
    enum text_status status;

    do {
        status = text_next_line(text, &line);
        parser->line = (unsigned long)line.number;
        if (status == TEXT_LINE)
            parse_line(parser, line.data);
    } while (status == TEXT_LINE && line.number <= MAX_LINES);

    if (status == TEXT_LINE)
        refuse(parser, "a settings file has at most %d lines", MAX_LINES);
    else if (status == TEXT_TOO_LONG)
        refuse(parser, "the line is longer than %d bytes", MAX_LINE_SIZE);
    else if (status == TEXT_BINARY)
        refuse(parser, "this is " TEXT_BINARY_CAUSE);
    else if (status == TEXT_UNREADABLE)
        refuse(parser, "cannot read " PREFIX "CONF: %m");
}

static void parse_file(struct parser *parser, const char *path)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);

    if (descriptor < 0) {
        refuse(parser, PREFIX "CONF: cannot open %.300s: %m", path);
        return;
    }
    struct text *text = text_from_descriptor(descriptor, MAX_LINE_SIZE);
    if (text == NULL) {
        refuse(parser, PREFIX "CONF: no memory to read %.300s", path);
    } else {
        parser->file = path;
        parse_lines(parser, text);
        parser->file = NULL;
    }
    text_free(text);
    close(descriptor);
}

bool config_read(struct config *config, char problem[CONFIG_PROBLEM_SIZE])
{
    struct parser parser = { .config = config, .problem = problem };
    const char *path = variable(PREFIX "CONF");

    memset(config, 0, sizeof(*config));
    problem[0] = '\0';
    for (size_t i = 0; i < COUNT(settings); i++)
        if (settings[i].most != 0)
            *number_of(config, &settings[i]) = settings[i].usual;
    if (path != NULL)
        parse_file(&parser, path);
    for (size_t i = 0; i < COUNT(settings); i++) {
        const char *value = variable(settings[i].name);

        /* Whoever misspells the log's level still asked for a log, and has no other way to hear of it. */
        if (value != NULL && !setting_apply(&parser, &settings[i], value) && settings[i].choose == choose_log)
            config->log = LOG_LEVEL_ERROR;
    }
    if (config->store[0] == '\0' && config_daemon(config)[0] == '\0')
        set_default_store(&parser);
    return problem[0] == '\0';
}

const char *config_daemon(const struct config *config)
{
    return config->servers[0] != '\0' ? config->servers : config->socket;
}

const char *config_daemon_setting(const struct config *config)
{
    return config->servers[0] != '\0' ? PREFIX "SERVERS" : PREFIX "SOCKET";
}

static bool assigns(const char *assignment, const char *name)
{
    return strncmp(assignment, name, strlen(name)) == 0 && assignment[strlen(name)] == '=';
}

static void log_unknown_variables(void)
{
    for (char **entry = environ; entry != NULL && *entry != NULL; entry++) {
        bool unknown = strncmp(*entry, PREFIX, strlen(PREFIX)) == 0;

        for (size_t i = 0; unknown && i < COUNT(settings); i++)
            unknown = !assigns(*entry, settings[i].name);
        for (size_t i = 0; unknown && i < COUNT(other_variables); i++)
            unknown = !assigns(*entry, other_variables[i]);
        if (unknown)
            log_error("%.*s is not a setting and is ignored", (int)strcspn(*entry, "="), *entry);
    }
}

bool config_load(struct config *config, char problem[CONFIG_PROBLEM_SIZE])
{
    bool ok = config_read(config, problem);

    log_set_level(config->log);
    log_unknown_variables();
    return ok;
}
