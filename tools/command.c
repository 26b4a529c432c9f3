#include "tools/command.h"

#include "common/threads.h"
#include "tools/io/output.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Options are long ones, numbered from FIRST_OPTION so that none is taken for a letter. */
enum { OPTIONS_END = -1, OPTION_BAD = '?', FIRST_OPTION = 256, MAX_OPTIONS = 32, MAX_NAME = 32 };

const struct command *command_running;

int command_usage_error(const char *problem)
{
    output_error("%s; see gpuhsm %s%s--help", problem, command_running != NULL ? command_running->name : "",
                 command_running != NULL ? " " : "");
    return EXIT_USAGE;
}

int command_refuse(const char *problem, const char *argument)
{
    /* A refused argument may be a secret that someone tried to pass: --pin=1234, or a URI with pin-value. */
    size_t shown = argument[0] == '-' ? strcspn(argument, "=") : strlen(argument);
    const char *pin = strcasestr(argument, "pin-value");
    char text[OUTPUT_MAX_TEXT / 2];

    if (pin != NULL && (size_t)(pin - argument) < shown)
        shown = (size_t)(pin - argument);
    snprintf(text, sizeof(text), "%s \"%.*s\"", problem, (int)shown, argument);
    return command_usage_error(text);
}

/* The next option's val, OPTIONS_END, or OPTION_BAD after saying what is wrong. */
static int next_option(int argc, char **argv, const struct option *options)
{
    int index = 0;
    /* The colon keeps getopt quiet: it would print the argument unescaped. */
    int option = getopt_long(argc, argv, ":", options, &index);

    if (option >= FIRST_OPTION && options[index].name != NULL) {
        const char *typed = argv[optind - (optarg == argv[optind - 1] ? 2 : 1)];

        /* No abbreviations: "--pin 1234" would be taken for --pin-file, and the PIN shown in an error. */
        if (strcspn(typed + 2, "=") == strlen(options[index].name))
            return option;
        command_refuse("unknown option", typed);
    } else if (option == OPTIONS_END) {
        return option;
    } else if (option == ':') {
        command_refuse("a value must follow", argv[optind - 1]);
    } else if (optopt >= FIRST_OPTION) {
        command_refuse("no value may follow", argv[optind - 1]);
    } else {
        command_refuse("unknown option", optopt > 0 ? (char[]){ '-', (char)optopt, '\0' } : argv[optind - 1]);
    }
    return OPTION_BAD;
}

bool command_parse(int argc, char **argv, const struct command_option *options, int max_operands)
{
    struct option known[MAX_OPTIONS + 1] = { { 0 } };
    char names[MAX_OPTIONS][MAX_NAME];
    size_t counts[MAX_OPTIONS] = { 0 };
    int option;

    for (int i = 0; i < MAX_OPTIONS && options[i].name != NULL; i++) {
        snprintf(names[i], MAX_NAME, "%.*s", (int)strcspn(options[i].name, "."), options[i].name);
        known[i] = (struct option){ names[i], options[i].value != NULL ? required_argument : no_argument,
                                    NULL, FIRST_OPTION + i };
    }
    while ((option = next_option(argc, argv, known)) >= FIRST_OPTION) {
        const struct command_option *given = &options[option - FIRST_OPTION];

        if (strchr(given->name, '.') != NULL)
            given->value[counts[option - FIRST_OPTION]++] = optarg;
        else if (given->value != NULL)
            *given->value = optarg;
        else
            *given->flag = true;
    }
    if (option != OPTIONS_END)
        return false;
    if (argc - optind > max_operands)
        command_refuse("unexpected argument", argv[optind + max_operands]);
    return argc - optind <= max_operands;
}

bool command_number(const char *option, const char *text, unsigned long least, unsigned long most,
                    unsigned long *number)
{
    char *end;

    errno = 0;
    *number = strtoul(text, &end, 10);
    if (text[0] >= '0' && text[0] <= '9' && *end == '\0' && errno == 0 && *number >= least && *number <= most)
        return true;
    output_error("%s takes a number from %lu to %lu, not \"%s\"", option, least, most, text);
    return false;
}

struct loop {
    size_t count;
    bool (*function)(void *context, size_t index);
    void *context;
    atomic_size_t next;
    atomic_bool failed;
};

static void *run_loop(void *argument)
{
    struct loop *loop = argument;

    for (size_t index; !loop->failed && (index = loop->next++) < loop->count;) {
        if (!loop->function(loop->context, index))
            loop->failed = true;
    }
    return NULL;
}

bool command_parallel_for(size_t count, bool (*function)(void *context, size_t index), void *context)
{
    struct loop loop = { .count = count, .function = function, .context = context };
    uint32_t cores = threads_count_cores();

    threads_run_together(count < cores ? (uint32_t)count : cores, run_loop, &loop);
    return !loop.failed;
}
