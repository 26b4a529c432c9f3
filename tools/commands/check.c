/* gpuhsm check (docs/reference/check.md). */
#include "tools/command.h"
#include "tools/io/output.h"
#include "tools/token/labels.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { REPORT_SIZE = 1 << 20 };

struct request {
    const struct module *module;
    const char *token, *pin_file, *so_pin_file;
    bool as_so, repair, yes;
};

static void print_result(const struct target *token, const struct gpuhsm_check *check)
{
    if (token != NULL) {
        fputs("token \"", stdout);
        output_text(token->label, strlen(token->label));
        printf("\": %" PRIu64 " object%s", check->objects, output_plural(check->objects));
        if (check->unopened > 0)
            printf(" (%" PRIu64 " not opened without a login)", check->unopened);
        fputs(", ", stdout);
    } else {
        fputs("store: ", stdout);
    }
    if (check->faults > 0)
        printf("%" PRIu64 " fault%s\n", check->faults, output_plural(check->faults));
    else
        puts("sound");
    if (token != NULL)
        target_print_locks(&token->info);
    output_list(check->report, check->faults);
    if (token != NULL && target_has_format_1(token))
        output_error(
            "warning: token \"%s\" is from an older version; until its SO and its user have each logged "
            "in, a PIN that is changed still opens later keys",
            token->label);
}

static void print_copy(const char *path)
{
    fputs("The rows as they were are kept in ", stdout);
    output_text(path, strlen(path));
    puts("\nDelete that file once all is well: a key in it outlives its destruction in the token.");
}

/* Of a token, or with NULL of what the tokens share. */
static bool run_check(const struct module *module, const struct target *token, CK_FLAGS flags,
                      uint64_t *faults)
{
    static char report[REPORT_SIZE];
    struct gpuhsm_check check = { .size = sizeof(check), .report = report, .report_size = sizeof(report) };
    CK_RV rv = module->vendor->check(token != NULL ? token->slot : GPUHSM_WHOLE_STORE, flags, &check);
    const char *verb = flags & GPUHSM_REPAIR ? "repair" : "check";

    *faults = check.faults;
    if (rv == CKR_ACTION_PROHIBITED && token == NULL) { /* the user's own tokens can still be checked */
        puts("store: not checked, which only root and the daemon's user may do");
        return true;
    }
    if (rv != CKR_OK && token != NULL)
        output_error("cannot %s token \"%s\": %s", verb, token->label, module_error(rv));
    else if (rv != CKR_OK)
        output_error("cannot %s the store: %s", verb, module_error(rv));
    else if (!(flags & GPUHSM_REPAIR))
        print_result(token, &check);
    else if (check.saved[0] != '\0')
        print_copy(check.saved);
    return rv == CKR_OK;
}

static bool repair(const struct request *request, const struct target *token)
{
    uint64_t faults = 0;

    if (!output_confirm(request->yes, "repair the %s as described", token ? "token" : "store") ||
        !run_check(request->module, token, GPUHSM_REPAIR, &faults))
        return false;
    fputs("after the repair, ", stdout);
    return run_check(request->module, token, 0, &faults) && faults == 0;
}

static bool check_named(const struct request *request)
{
    bool as_so = request->as_so || request->so_pin_file != NULL;
    struct target token;
    uint64_t faults = 0;

    return target_open(&token, request->module, request->token, NULL, CKF_RW_SESSION) &&
           target_login(&token, as_so ? CKU_SO : CKU_USER,
                        as_so ? request->so_pin_file : request->pin_file) &&
           run_check(request->module, &token, 0, &faults) &&
           (faults == 0 || (request->repair && repair(request, &token)));
}

/* No login: one PIN tried on every token would lock those that have another. */
static bool check_all(const struct request *request)
{
    size_t count = 0;
    CK_SLOT_ID *slots = module_list_slots(request->module, &count);
    bool sound = slots != NULL;

    for (size_t i = 0; slots != NULL && i < count; i++) {
        struct target token;
        CK_TOKEN_INFO info;
        uint64_t faults = 0;

        /* The store's own check has named a token that cannot be read. */
        if (request->module->p11->C_GetTokenInfo(slots[i], &info) != CKR_OK) {
            sound = false;
        } else if ((info.flags & CKF_TOKEN_INITIALIZED) &&
                   !(labels_open_slot(&token, request->module, slots[i], 0) &&
                     run_check(request->module, &token, 0, &faults) && faults == 0)) {
            sound = false;
            if (request->repair)
                output_error("the repair of a token needs its PIN: name it with --token");
        }
    }
    free(slots);
    return sound;
}

static int run(int argc, char **argv)
{
    struct module module;
    struct request request = { .module = &module };
    const struct command_option options[] = {
        { "token", &request.token, NULL },
        { "pin-file", &request.pin_file, NULL },
        { "so", NULL, &request.as_so },
        { "so-pin-file", &request.so_pin_file, NULL },
        { "repair", NULL, &request.repair },
        { "yes", NULL, &request.yes },
        { 0 },
    };

    if (!command_parse(argc, argv, options, 0))
        return EXIT_USAGE;
    if (!module_open(&module, false))
        return EXIT_FAILURE;
    bool named = request.token || request.pin_file || request.as_so || request.so_pin_file;
    uint64_t faults = 0;
    bool sound = run_check(&module, NULL, 0, &faults);
    if (sound) {
        sound = faults == 0 || (request.repair && repair(&request, NULL));
        sound &= named ? check_named(&request) : check_all(&request);
    }
    return sound ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command check_command = {
    .name = "check",
    .summary = "Find and name damage in the store, and repair it",
    .help = "Usage: gpuhsm check [--token TOKEN] [OPTION...]\n"
            "Read the whole store and name what is damaged. With a token, log in and also\n"
            "authenticate all that it has sealed; with none, check every token and need no\n"
            "PIN. The exit status is 0 only if all is sound.\n"
            "\n"
            "  --token TOKEN       A label or URI\n"
            "  --pin-file FILE     Instead of GPUHSM_PIN or a prompt\n"
            "  --so                Log in with the SO PIN\n"
            "  --so-pin-file FILE  The same, instead of GPUHSM_SO_PIN or a prompt\n"
            "  --repair            Ask, then mend what can be mended and remove the rest,\n"
            "                      keeping a copy of the rows as they were\n"
            "  --yes               Do not ask\n"
            "\n"
            "Examples:\n"
            "  gpuhsm check\n"
            "  gpuhsm check --token web --repair\n",
    .run = run,
};
