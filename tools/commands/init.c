/* gpuhsm init and gpuhsm pin: making a token, and changing its PINs. */
#include "common/secret.h"
#include "tools/command.h"
#include "tools/io/output.h"
#include "tools/io/password.h"
#include "tools/token/labels.h"

#include <stdlib.h>
#include <string.h>

struct request {
    const char *token, *pin_file, *so_pin_file, *new_pin_file;
    bool yes, so, reset, unlock;
    char *pin, *new_pin; /* the one to log in with, and the one to set */
};

static bool report_change(const struct target *target, CK_RV rv)
{
    /* The disk or the daemon can fail after the commit. */
    bool in_doubt = rv == CKR_DEVICE_ERROR || rv == CKR_DEVICE_MEMORY || rv == CKR_DEVICE_REMOVED;

    if (rv != CKR_OK)
        output_error("cannot set the PIN of token \"%s\": %s%s", target->label, module_error(rv),
                     in_doubt ? "; keep both PINs until you have tried which one holds" : "");
    return rv == CKR_OK;
}

static bool set_user_pin(const struct target *target, const char *pin)
{
    return report_change(target,
                         target->module->p11->C_InitPIN(target->session, (CK_UTF8CHAR *)pin, strlen(pin)));
}

static bool initialise(struct request *request, const struct module *module)
{
    CK_UTF8CHAR label[TOKEN_LABEL_SIZE];
    char name[TOKEN_LABEL_SIZE + 1];
    struct target target;
    CK_TOKEN_INFO info;
    CK_SLOT_ID slot;

    if (!labels_pad_token(request->token, label) || !labels_find_slot(module, label, &slot, &info))
        return false;
    labels_unpad(label, name);
    if (!(info.flags & CKF_TOKEN_INITIALIZED))
        request->pin = target_read_new_pin(&password_so_pin, request->so_pin_file, name, &info);
    else if (output_confirm(request->yes, "erase the existing token \"%s\" and all its keys", name))
        request->pin = target_read_pin(&info, CKU_SO, request->so_pin_file);
    if (request->pin == NULL ||
        (request->new_pin = target_read_new_pin(&password_pin, request->pin_file, name, &info)) == NULL)
        return false;

    CK_RV rv = module->p11->C_InitToken(slot, (CK_UTF8CHAR *)request->pin, strlen(request->pin), label);
    if (rv != CKR_OK) {
        output_error("cannot initialise token \"%s\" in %s: %s", name, module->config.store,
                     rv == CKR_PIN_INCORRECT ? "its SO PIN is wrong" : module_error(rv));
        return false;
    }
    if (!labels_open_slot(&target, module, slot, CKF_RW_SESSION) ||
        !target_login_with(&target, CKU_SO, request->pin) || !set_user_pin(&target, request->new_pin))
        return false;
    target_print_uri(stdout, &target, CK_INVALID_HANDLE);
    putchar('\n');
    return true;
}

static char *read_pin(const struct request *request, const struct target *target, CK_USER_TYPE user)
{
    const char *user_file = request->pin_file != NULL ? request->pin_file : target->pin_file;

    return target_read_pin(&target->info, user, user == CKU_SO ? request->so_pin_file : user_file);
}

/* In a token from an older version, a change shuts the old PIN out only once the other role has logged in. */
static void finish_upgrade(const struct request *request, const struct target *target, CK_USER_TYPE other)
{
    const char *role = other == CKU_SO ? "SO" : "user";

    if (!target_has_format_1(target))
        return;
    output_error("the PIN is changed; as token \"%s\" is from an older version, its %s must log in once too",
                 target->label, role);
    char *pin = read_pin(request, target, other);
    bool done = pin != NULL && pin[0] != '\0' && target->module->p11->C_Logout(target->session) == CKR_OK &&
                target_login_with(target, other, pin) && !target_has_format_1(target);
    secret_free(pin);
    if (done)
        output_error("the %s has logged in, and the old PIN opens no later key", role);
    else
        output_error("warning: the old PIN and an old copy of the store also open keys that are made before "
                     "the %s logs in, as with gpuhsm check --token TOKEN%s",
                     role, other == CKU_SO ? " --so" : "");
}

static void report_stale_logins(const struct target *target)
{
    const struct gpuhsm_functions *vendor = target->module->vendor;
    CK_ULONG count = 0;

    if (GPUHSM_HAS(vendor, count_stale_logins) &&
        vendor->count_stale_logins(target->slot, &count) == CKR_OK && count > 0)
        output_error(
            "%lu %s still logged in with an old PIN, and will need the new one once the daemon restarts",
            count, count == 1 ? "client of the daemon is" : "clients of the daemon are");
}

static bool change_pin(struct request *request, const struct module *module)
{
    CK_USER_TYPE user = request->so || request->reset ? CKU_SO : CKU_USER;
    struct target target;

    if (!target_open(&target, module, request->token, NULL, CKF_RW_SESSION) ||
        (request->pin = read_pin(request, &target, user)) == NULL ||
        !target_login_with(&target, user, request->pin) ||
        (request->new_pin = target_read_new_pin(&password_new_pin, request->new_pin_file, target.label,
                                                &target.info)) == NULL)
        return false;
    if (request->reset)
        return set_user_pin(&target, request->new_pin);
    if (!report_change(&target, module->p11->C_SetPIN(target.session, (CK_UTF8CHAR *)request->pin,
                                                      strlen(request->pin), (CK_UTF8CHAR *)request->new_pin,
                                                      strlen(request->new_pin))))
        return false;
    if (user == CKU_USER)
        report_stale_logins(&target);
    finish_upgrade(request, &target, user == CKU_SO ? CKU_USER : CKU_SO);
    return true;
}

static bool unlock_pin(struct request *request, const struct module *module)
{
    CK_USER_TYPE user = request->so ? CKU_SO : CKU_USER;
    struct target target;

    if (!module_check_in_process(module, "unlocks no PIN"))
        return false;
    if (!target_open(&target, module, request->token, NULL, 0) ||
        (request->pin = read_pin(request, &target, user)) == NULL)
        return false;
    CK_RV rv =
        module->vendor->unlock_pin(target.slot, user, (CK_UTF8CHAR *)request->pin, strlen(request->pin));
    if (rv != CKR_OK)
        output_error("cannot unlock token \"%s\": %s", target.label, module_error(rv));
    return rv == CKR_OK;
}

static int run(struct request *request, bool (*action)(struct request *, const struct module *))
{
    struct module module;

    bool ok = module_open(&module, false) && action(request, &module);
    secret_free(request->pin);
    secret_free(request->new_pin);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int run_init(int argc, char **argv)
{
    struct request request = { 0 };
    const struct command_option options[] = {
        { "token", &request.token, NULL },
        { "pin-file", &request.pin_file, NULL },
        { "so-pin-file", &request.so_pin_file, NULL },
        { "yes", NULL, &request.yes },
        { 0 },
    };

    if (!command_parse(argc, argv, options, 0))
        return EXIT_USAGE;
    return request.token != NULL ? run(&request, initialise)
                                 : command_refuse("name the token with", "--token");
}

static int run_pin(int argc, char **argv)
{
    struct request request = { 0 };
    const struct command_option options[] = {
        { "token", &request.token, NULL },
        { "so", NULL, &request.so },
        { "reset", NULL, &request.reset },
        { "unlock", NULL, &request.unlock },
        { "pin-file", &request.pin_file, NULL },
        { "so-pin-file", &request.so_pin_file, NULL },
        { "new-pin-file", &request.new_pin_file, NULL },
        { 0 },
    };

    if (!command_parse(argc, argv, options, 0))
        return EXIT_USAGE;
    if (request.so && request.reset)
        return command_refuse("only the user's PIN can be reset; leave out", "--so");
    if (request.unlock && (request.reset || request.new_pin_file != NULL))
        return command_refuse("--unlock sets no new PIN; leave out",
                              request.reset ? "--reset" : "--new-pin-file");
    return run(&request, request.unlock ? unlock_pin : change_pin);
}

const struct command init_command = {
    .name = "init",
    .summary = "Make a token, ready to use",
    .help = "Usage: gpuhsm init --token LABEL [OPTION...]\n"
            "Make a token with a PIN for its user and one for its security officer (SO), and\n"
            "print its URI. If a token has that label already, ask, and erase it.\n"
            "\n"
            "  --token LABEL       At most 32 bytes\n"
            "  --pin-file FILE     Instead of GPUHSM_PIN or a prompt\n"
            "  --so-pin-file FILE  Instead of GPUHSM_SO_PIN or a prompt\n"
            "  --yes               Erase without asking; the token's SO PIN is still needed\n"
            "\n"
            "Examples:\n"
            "  gpuhsm init --token web\n"
            "  gpuhsm init --token web --pin-file pin.txt --so-pin-file so-pin.txt\n",
    .run = run_init,
};

const struct command pin_command = {
    .name = "pin",
    .summary = "Change, reset or unlock a PIN",
    .help = "Usage: gpuhsm pin [--token TOKEN] [--so] [--reset | --unlock] [OPTION...]\n"
            "Change the user's PIN. The keys stay, and the old PIN opens none made later.\n"
            "Running servers keep the keys that they have.\n"
            "\n"
            "  --token TOKEN        A label or URI; needed if there are several\n"
            "  --so                 Change or unlock the SO PIN instead\n"
            "  --reset              Set the user's PIN with the SO PIN, and end its logins\n"
            "  --unlock             Clear a lock, given the PIN; not through the daemon\n"
            "  --pin-file FILE      Instead of GPUHSM_PIN or a prompt\n"
            "  --so-pin-file FILE   Instead of GPUHSM_SO_PIN or a prompt\n"
            "  --new-pin-file FILE  Instead of GPUHSM_NEW_PIN or a prompt\n"
            "\n"
            "Examples:\n"
            "  gpuhsm pin --token web\n"
            "  gpuhsm pin --token web --reset\n"
            "  GPUHSM_SOCKET=none gpuhsm pin --token web --unlock --so\n",
    .run = run_pin,
};
