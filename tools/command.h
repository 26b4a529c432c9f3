/* What the subcommands of gpuhsm share. Each has a file of its own and a row in tools/main.c. */
#ifndef TOOLS_COMMAND_H
#define TOOLS_COMMAND_H

#include <getopt.h>
#include <stdbool.h>
#include <stddef.h>

/* Beside EXIT_SUCCESS and EXIT_FAILURE: the command line was wrong, and nothing was done. */
enum { EXIT_USAGE = 2 };

struct command {
    const char *name;
    const char *summary;
    const char *help;
    /* argv[0] is the subcommand's name, and --help has been dealt with. Returns the exit status. */
    int (*run)(int argc, char **argv);
};

extern const struct command init_command;
extern const struct command list_command;
extern const struct command generate_command;
extern const struct command import_command;
extern const struct command export_command;
extern const struct command show_command;
extern const struct command rename_command;
extern const struct command request_command, certify_command;
extern const struct command delete_command;
extern const struct command pin_command;
extern const struct command backup_command;
extern const struct command restore_command;
extern const struct command migrate_command;
extern const struct command check_command;
extern const struct command status_command;
extern const struct command sign_command, verify_command, bench_command;

/*
 * An option sets its value, or if it takes none, its flag. A row of zeros ends the table. One whose name ends
 * in
 * "..." may be repeated, and fills an array of argc values in turn.
 */
struct command_option {
    const char *name; /* without the dashes */
    const char **value;
    bool *flag;
};

/* Leaves the operands from argv[optind] on. False, for EXIT_USAGE, after saying what is wrong. */
bool command_parse(int argc, char **argv, const struct command_option *options, int max_operands);

/* An option's value as a decimal number, or false after saying what is wrong. */
bool command_number(const char *option, const char *text, unsigned long least, unsigned long most,
                    unsigned long *number);

/* The subcommand that is running, whose help the next two point to. NULL until there is one. */
extern const struct command *command_running;

/* Each says what is wrong with the command line and where to find help, and returns EXIT_USAGE. */
int command_usage_error(const char *problem);
int command_refuse(const char *problem, const char *argument);

/* Calls the function for each index below count, on all cores. Once a call returns false, no more begin. */
bool command_parallel_for(size_t count, bool (*function)(void *context, size_t index), void *context);

#endif
