#include "tools/command.h"
#include "tools/commands/metrics.h"
#include "tools/io/output.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct token {
    CK_SLOT_ID slot;
    bool readable;
    CK_TOKEN_INFO info;
};

struct report {
    struct gpuhsm_status status;
    struct token *tokens;
    size_t token_count;
    const char *socket; /* empty for a token in process, which has no rates */
    struct rates rates;
};

static const char *token_state(const struct token *token)
{
    if (!token->readable)
        return "unreadable";
    if (!(token->info.flags & CKF_TOKEN_INITIALIZED))
        return "blank";
    if (!(token->info.flags & CKF_USER_PIN_INITIALIZED))
        return "no user PIN";
    if (token->info.flags & CKF_USER_PIN_LOCKED)
        return "user PIN locked";
    return token->info.flags & CKF_SO_PIN_LOCKED ? "SO PIN locked" : "ready";
}

static size_t label_size(const struct token *token)
{
    return module_text_size(token->info.label, sizeof(token->info.label));
}

static size_t serial_size(const struct token *token)
{
    return module_text_size(token->info.serialNumber, sizeof(token->info.serialNumber));
}

static void print_line(const char *name, const char *text, const char *if_empty)
{
    printf("%-9s", name);
    if (text[0] == '\0')
        text = if_empty;
    output_text(text, strlen(text));
    putchar('\n');
}

static void print_text(const struct report *report, const struct config *config)
{
    const struct gpuhsm_status *status = &report->status;
    bool cpu_only = config->engine == CONFIG_ENGINE_CPU && report->socket[0] == '\0';

    if (report->socket[0] != '\0')
        print_line("Daemon:", report->socket, "");
    print_line("Store:", status->store, "");
    print_line("GPU:", status->device, cpu_only ? "not looked for, as GPUHSM_ENGINE is cpu" : "none found");
    print_line("Engine:", status->engine, "none can run");
    if (status->problem[0] != '\0')
        print_line("Reason:", status->problem, "");
    if (report->socket[0] != '\0')
        metrics_print_text(&report->rates);

    printf("\n%4s  %-15s  %-16s  %s\n", "Slot", "State", "Serial", "Label");
    for (const struct token *token = report->tokens; token < report->tokens + report->token_count; token++) {
        if (!(token->info.flags & CKF_TOKEN_INITIALIZED)) {
            printf("%4lu  %s\n", token->slot, token_state(token));
            continue;
        }
        printf("%4lu  %-15s  ", token->slot, token_state(token));
        output_text(token->info.serialNumber, sizeof(token->info.serialNumber));
        fputs("  ", stdout);
        output_text(token->info.label, label_size(token));
        putchar('\n');
    }
}

static void print_member(const char *name, const char *text)
{
    printf("  \"%s\": ", name);
    if (text[0] == '\0')
        fputs("null", stdout);
    else
        output_json(text, strlen(text));
    puts(",");
}

static void print_json(const struct report *report)
{
    puts("{");
    print_member("store", report->status.store);
    print_member("gpu", report->status.device);
    print_member("engine", report->status.engine);
    print_member("reason", report->status.problem);
    print_member("socket", report->socket);
    fputs("  \"daemon\": ", stdout);
    if (report->socket[0] != '\0')
        metrics_print_json(&report->rates);
    else
        fputs("null", stdout);
    fputs(",\n  \"tokens\": [", stdout);
    for (const struct token *token = report->tokens; token < report->tokens + report->token_count; token++) {
        printf("%s\n    { \"slot\": %lu, \"state\": \"%s\"", token == report->tokens ? "" : ",", token->slot,
               token_state(token));
        if (token->info.flags & CKF_TOKEN_INITIALIZED) {
            fputs(", \"serial\": ", stdout);
            output_json(token->info.serialNumber, serial_size(token));
            fputs(", \"label\": ", stdout);
            output_json(token->info.label, label_size(token));
        }
        fputs(" }", stdout);
    }
    puts("\n  ]\n}");
}

/* Keeps what it could read, and returns whether that was all. */
static bool read_tokens(const struct module *module, struct report *report)
{
    size_t count = 0;
    CK_SLOT_ID *slots = module_list_slots(module, &count);
    bool ok = true;

    if (slots == NULL)
        return false;
    if ((report->tokens = calloc(count + 1, sizeof(*report->tokens))) == NULL) {
        output_error("out of memory");
        ok = false;
    }
    for (size_t i = 0; report->tokens != NULL && i < count; i++) {
        struct token *token = &report->tokens[report->token_count++];
        CK_RV rv = C_GetTokenInfo(slots[i], &token->info);

        token->slot = slots[i];
        token->readable = rv == CKR_OK;
        if (rv != CKR_OK) {
            output_error("cannot read the token in slot %lu (PKCS#11 error %#lx)", slots[i], rv);
            token->info.flags = 0;
            ok = false;
        }
    }
    free(slots);
    return ok;
}

static bool show_status(const struct module *module, bool json)
{
    struct report report = { .status.size = sizeof(report.status), .socket = module->config.socket };
    CK_RV rv = module->vendor->get_status(GPUHSM_START_GPU, &report.status);

    if (rv != CKR_OK) {
        output_error("the module gives no status (PKCS#11 error %#lx)", rv);
        return false;
    }
    if (report.socket[0] != '\0' && !metrics_measure(module, &report.rates))
        return false;
    bool ok = read_tokens(module, &report);
    if (json)
        print_json(&report);
    else
        print_text(&report, &module->config);
    free(report.tokens);
    return ok && report.status.engine[0] != '\0';
}

static bool show_metrics(const struct module *module)
{
    struct metrics metrics;

    if (!metrics_read(module, &metrics))
        return false;
    metrics_print_prometheus(&metrics);
    return true;
}

static int run_status(int argc, char **argv)
{
    struct module module;
    bool json = false, prometheus = false;
    const struct command_option options[] = { { "json", .flag = &json },
                                              { "prometheus", .flag = &prometheus },
                                              { 0 } };

    if (!command_parse(argc, argv, options, 0))
        return EXIT_USAGE;
    if (json && prometheus)
        return command_complain("give --json or --prometheus, not both");
    if (!module_open(&module, true))
        return EXIT_FAILURE;
    bool ok = prometheus ? show_metrics(&module) : show_status(&module, json);
    module_close();
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command status_command = {
    .name = "status",
    .summary = "Show the store, its tokens, the GPU and the engine that would run",
    .help = "Usage: gpuhsm status [--json | --prometheus]\n"
            "Show the store, its tokens, the GPU found, and the engine that would run under\n"
            "load or why none can. It needs no PIN and changes nothing. With\n"
            "GPUHSM_SOCKET, also watch the daemon for a second and show its figures.\n"
            "\n"
            "Options:\n"
            "  --json        Print one JSON object\n"
            "  --prometheus  Print the daemon's counters in Prometheus's text format\n"
            "\n"
            "The exit status is 1 if a setting is wrong, the store cannot be read, or no\n"
            "engine can run.\n"
            "\n"
            "Examples:\n"
            "  gpuhsm status\n"
            "  GPUHSM_ENGINE=cuda gpuhsm status    # fails unless the GPU works\n",
    .run = run_status,
};
