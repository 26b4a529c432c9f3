/* gpuhsm status: the store, its tokens, the GPU and the daemon. */
#include "common/network/prometheus.h"
#include "tools/command.h"
#include "tools/commands/metrics.h"
#include "tools/io/output.h"
#include "tools/token/target.h"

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
    if (status->keys_exposed)
        print_line("Keys:", "exposed to core dumps and swap while in use: gpuhsm does not know this OpenSSL",
                   "");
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
    for (size_t i = 0; i < report->token_count; i++)
        target_print_locks(&report->tokens[i].info);
}

static json_t *string_or_null(const char *text)
{
    return text[0] != '\0' ? output_json_string(text, strlen(text)) : json_null();
}

static json_t *token_json(const struct token *token)
{
    const CK_TOKEN_INFO *info = &token->info;
    size_t serial_size = module_text_size(info->serialNumber, sizeof(info->serialNumber));

    if (!(info->flags & CKF_TOKEN_INITIALIZED))
        return json_pack("{sI ss}", "slot", (json_int_t)token->slot, "state", token_state(token));
    return json_pack("{sI ss so so ss ss}", "slot", (json_int_t)token->slot, "state", token_state(token),
                     "serial", output_json_string(info->serialNumber, serial_size), "label",
                     output_json_string(info->label, label_size(token)), "pin",
                     target_pin_state(info, CKU_USER), "so_pin", target_pin_state(info, CKU_SO));
}

static bool print_json(const struct report *report)
{
    json_t *tokens = json_array();

    for (size_t i = 0; i < report->token_count; i++) {
        if (json_array_append_new(tokens, token_json(&report->tokens[i])) != 0) {
            json_decref(tokens);
            tokens = NULL;
        }
    }
    /* clang-format off */
    json_t *json = json_pack("{so so so so sb so so so}",
        "store", string_or_null(report->status.store),
        "gpu", string_or_null(report->status.device),
        "engine", string_or_null(report->status.engine),
        "reason", string_or_null(report->status.problem),
        "keys_exposed", report->status.keys_exposed != 0,
        "socket", string_or_null(report->socket),
        "daemon", report->socket[0] != '\0' ? metrics_json(&report->rates) : json_null(),
        "tokens", tokens);
    /* clang-format on */
    bool ok = output_json(json, JSON_INDENT(2) | JSON_REAL_PRECISION(15));

    putchar('\n');
    return ok;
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
    struct report report = { .status.size = sizeof(report.status), .socket = config_daemon(&module->config) };
    CK_RV rv = module->vendor->get_status(GPUHSM_START_GPU, &report.status);

    if (rv != CKR_OK) {
        output_error("the module gives no status (PKCS#11 error %#lx)", rv);
        return false;
    }
    if (report.socket[0] != '\0' && !metrics_measure(module, &report.rates))
        return false;
    bool ok = read_tokens(module, &report);
    if (json)
        ok &= print_json(&report);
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
    prometheus_write(stdout, &metrics.engines, &metrics.daemon);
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
        return command_usage_error("give --json or --prometheus, not both");
    bool ok = module_open(&module, true) && (prometheus ? show_metrics(&module) : show_status(&module, json));
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command status_command = {
    .name = "status",
    .summary = "Show the store, its tokens, the GPU and the engine that would run",
    .help = "Usage: gpuhsm status [--json | --prometheus]\n"
            "Show the store, its tokens, the GPU found, and the engine that would run under\n"
            "load or why none can. It needs no PIN and changes nothing. With a\n"
            "daemon, also watch it for a second and show its metrics.\n"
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
