/* gpuhsm init and gpuhsm pin: making a token, and changing its PINs. */
#include "common/secret.h"
#include "tools/command.h"
#include "tools/io/output.h"
#include "tools/io/password.h"
#include "tools/token/labels.h"

#include <stdlib.h>
#include <string.h>

static const struct password_source password_new_pin = { "new PIN", "--new-pin-file", "GPUHSM_NEW_PIN" };

struct request {
    const char *token, *pin_file, *so_pin_file, *new_pin_file;
    bool yes, so, reset;
    char *pin, *new_pin; /* the one to log in with, and the one to set */
};

/* Checked here too, so that a PIN which the token would refuse stops the command before its first change. */
static char *read_new_pin(const struct password_source *source, const char *file, const char *label,
                          const CK_TOKEN_INFO *info)
{
    char *pin = password_read(source, file, label, PASSWORD_NEW);

    if (pin == NULL || (strlen(pin) >= info->ulMinPinLen && strlen(pin) <= info->ulMaxPinLen))
        return pin;
    output_error("the %s must have %lu to %lu bytes", source->name, info->ulMinPinLen, info->ulMaxPinLen);
    secret_free(pin);
    return NULL;
}

static bool report_change(const struct target *target, CK_RV rv)
{
    if (rv != CKR_OK)
        output_error("cannot set the PIN of token \"%s\": %s", target->label, module_error(rv));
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
        request->pin = read_new_pin(&password_so_pin, request->so_pin_file, name, &info);
    else if (output_confirm(request->yes, "erase the existing token \"%s\" and all its keys", name))
        request->pin = password_read(&password_so_pin, request->so_pin_file, name, PASSWORD_EXISTING);
    if (request->pin == NULL ||
        (request->new_pin = read_new_pin(&password_pin, request->pin_file, name, &info)) == NULL)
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

static bool change_pin(struct request *request, const struct module *module)
{
    bool as_so = request->so || request->reset;
    struct target target;

    if (!target_open(&target, module, request->token, NULL, CKF_RW_SESSION))
        return false;
    const char *pin_file = request->pin_file != NULL ? request->pin_file : target.pin_file;
    request->pin =
        as_so ? password_read(&password_so_pin, request->so_pin_file, target.label, PASSWORD_EXISTING)
              : password_read(&password_pin, pin_file, target.label, PASSWORD_EXISTING);
    if (request->pin == NULL || !target_login_with(&target, as_so ? CKU_SO : CKU_USER, request->pin) ||
        (request->new_pin =
             read_new_pin(&password_new_pin, request->new_pin_file, target.label, &target.info)) == NULL)
        return false;
    if (request->reset)
        return set_user_pin(&target, request->new_pin);
    return report_change(&target, module->p11->C_SetPIN(target.session, (CK_UTF8CHAR *)request->pin,
                                                        strlen(request->pin), (CK_UTF8CHAR *)request->new_pin,
                                                        strlen(request->new_pin)));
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
        { "pin-file", &request.pin_file, NULL },
        { "so-pin-file", &request.so_pin_file, NULL },
        { "new-pin-file", &request.new_pin_file, NULL },
        { 0 },
    };

    if (!command_parse(argc, argv, options, 0))
        return EXIT_USAGE;
    if (request.so && request.reset)
        return command_refuse("only the user's PIN can be reset; leave out", "--so");
    return run(&request, change_pin);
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
    .summary = "Change a PIN, or reset a locked one",
    .help = "Usage: gpuhsm pin [--token TOKEN] [--so | --reset] [OPTION...]\n"
            "Change the user's PIN. The keys stay as they are.\n"
            "\n"
            "  --token TOKEN        A label or URI; needed if there are several\n"
            "  --so                 Change the SO PIN instead\n"
            "  --reset              Set a locked or forgotten user's PIN, with the SO PIN\n"
            "  --pin-file FILE      Instead of GPUHSM_PIN or a prompt\n"
            "  --so-pin-file FILE   Instead of GPUHSM_SO_PIN or a prompt\n"
            "  --new-pin-file FILE  Instead of GPUHSM_NEW_PIN or a prompt\n"
            "\n"
            "Examples:\n"
            "  gpuhsm pin --token web\n"
            "  gpuhsm pin --token web --reset\n",
    .run = run_pin,
};
