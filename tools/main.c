#include "tools/command.h"
#include "tools/io/output.h"
#include "tools/io/signals.h"
#include "tools/io/store_files.h"
#include "tools/token/module.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

static const struct command *const commands[] = {
    &init_command,   &list_command,   &generate_command, &import_command,  &export_command,
    &show_command,   &rename_command, &request_command,  &certify_command, &delete_command,
    &pin_command,    &backup_command, &restore_command,  &migrate_command, &check_command,
    &status_command, &sign_command,   &verify_command,   &bench_command,   NULL,
};

static void print_help(FILE *stream)
{
    fputs("Usage: gpuhsm COMMAND [OPTION...]\n"
          "Manage the tokens of libgpuhsm.so, a PKCS#11 module that signs on the GPU.\n"
          "\n"
          "Commands:\n",
          stream);
    for (const struct command *const *command = commands; *command != NULL; command++)
        fprintf(stream, "  %-10s %s\n", (*command)->name, (*command)->summary);
    fputs("\n"
          "Options:\n"
          "  --help     Show this text, or after a command, that command's options\n"
          "  --version  Show the version\n"
          "\n"
          "Settings come from GPUHSM_STORE, GPUHSM_ENGINE and GPUHSM_LOG, or from the file\n"
          "that GPUHSM_CONF names. Secrets come from a prompt, a file, or GPUHSM_PIN,\n"
          "GPUHSM_SO_PIN and GPUHSM_PASSPHRASE; never from an argument.\n"
          "\n"
          "Examples:\n"
          "  gpuhsm init --token web\n"
          "  gpuhsm generate --token web --label www --type rsa:3072\n"
          "  gpuhsm import --token web --label shop shop.p12\n"
          "  gpuhsm list --token web\n",
          stream);
}

static bool is_help(const char *argument)
{
    return strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0;
}

static int run_command(const struct command *command, int argc, char **argv)
{
    for (int i = 1; i < argc && strcmp(argv[i], "--") != 0; i++) {
        if (is_help(argv[i])) {
            fputs(command->help, stdout);
            return EXIT_SUCCESS;
        }
    }
    command_running = command;
    int status = command->run(argc, argv);
    module_close();
    return status;
}

static const struct command *find_command(const char *name)
{
    const struct command *const *command = commands;

    while (*command != NULL && strcmp(name, (*command)->name) != 0)
        command++;
    return *command;
}

static int run(int argc, char **argv)
{
    const struct command *command;

    if (argc < 2) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    if (is_help(argv[1]) || strcmp(argv[1], "help") == 0) {
        if (argc > 2 && (command = find_command(argv[2])) != NULL)
            fputs(command->help, stdout);
        else
            print_help(stdout);
        return EXIT_SUCCESS;
    }
    if (strcmp(argv[1], "--version") == 0) {
        puts("gpuhsm " PACKAGE_VERSION);
        return EXIT_SUCCESS;
    }
    if ((command = find_command(argv[1])) != NULL)
        return run_command(command, argc - 1, argv + 1);
    return command_refuse(argv[1][0] == '-' ? "expected a command before" : "unknown command", argv[1]);
}

int main(int argc, char **argv)
{
    /* Key files and passphrases pass through OpenSSL's heap, which a core dump would hold. */
    (void)setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
    signals_catch();
    /* A shell's >> would have the output, or the complaint about it, written into the store. */
    if (store_file_is_at("/proc/self/fd/2"))
        return EXIT_FAILURE;
    if (store_file_is_at("/proc/self/fd/1")) {
        output_error("standard output " STORE_FILE_REFUSAL);
        return EXIT_FAILURE;
    }
    int status = run(argc, argv);

    if (fflush(stdout) != 0 || ferror(stdout)) {
        output_error("cannot write the output: %m");
        return EXIT_FAILURE;
    }
    return status;
}
