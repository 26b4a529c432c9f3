/* gpuhsm delete: every object that a name matches, after asking. */
#include "tools/command.h"
#include "tools/io/output.h"
#include "tools/token/labels.h"

#include <stdlib.h>
#include <unistd.h>

static bool refuse(const struct target *target, CK_OBJECT_HANDLE object, CK_RV rv)
{
    output_error("cannot delete a %s of token \"%s\": %s",
                 target_class_name(target_number(target, object, CKA_CLASS)), target->label,
                 module_error(rv));
    return false;
}

/* One protected object keeps all of them, so that no key is left in part. */
static bool all_destroyable(const struct target *target, const CK_OBJECT_HANDLE *objects, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        CK_BBOOL destroyable = CK_TRUE;
        CK_ATTRIBUTE attribute = { CKA_DESTROYABLE, &destroyable, sizeof(destroyable) };
        CK_RV rv = target->module->p11->C_GetAttributeValue(target->session, objects[i], &attribute, 1);

        if (rv != CKR_OK || !destroyable)
            return refuse(target, objects[i], rv != CKR_OK ? rv : CKR_ACTION_PROHIBITED);
    }
    return true;
}

static bool ask(const struct target *target, const CK_OBJECT_HANDLE *objects, size_t count, bool yes)
{
    if (!yes && isatty(STDIN_FILENO))
        target_list(target, objects, count);
    return output_confirm(yes, "delete %zu object%s from token \"%s\"", count, count == 1 ? "" : "s",
                          target->label);
}

static bool is_logged_in(const struct target *target)
{
    CK_SESSION_INFO info;

    return target->module->p11->C_GetSessionInfo(target->session, &info) == CKR_OK &&
           info.state == CKS_RW_USER_FUNCTIONS;
}

static bool destroy_all(const struct target *target, const CK_OBJECT_HANDLE *objects, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        CK_RV rv = target->module->p11->C_DestroyObject(target->session, objects[i]);

        /* A handle ends when another process destroys its object, but also with the login. */
        if (rv == CKR_OBJECT_HANDLE_INVALID && !is_logged_in(target)) {
            output_error("cannot delete from token \"%s\": its PIN was reset, or it was replaced, meanwhile",
                         target->label);
            return false;
        }
        if (rv != CKR_OK && rv != CKR_OBJECT_HANDLE_INVALID)
            return refuse(target, objects[i], rv);
    }
    printf("Deleted %zu object%s.\n", count, count == 1 ? "" : "s");
    return true;
}

static bool delete_named(const struct target *target, const char *pin_file, bool yes)
{
    const char *label = target->object_label.ulValueLen > 0 ? target->object_label.pValue : "";
    size_t count;

    /* A shell cuts an unquoted URI at its first semicolon, and what is left matches every object. */
    if (target->object_label.ulValueLen == 0 && target->object_id.ulValueLen == 0) {
        output_error("the name has neither a label nor an id; to erase a whole token, use gpuhsm init");
        return false;
    }
    if (!target_login(target, CKU_USER, pin_file))
        return false;
    CK_OBJECT_HANDLE *objects = target_find_all(target, TARGET_ANY_CLASS, &count);
    if (objects != NULL && count == 0)
        output_error("token \"%s\" has no such object%s%s", target->label, label[0] ? ": " : "", label);
    bool ok = objects != NULL && count > 0 && all_destroyable(target, objects, count) &&
              ask(target, objects, count, yes) && destroy_all(target, objects, count);
    free(objects);
    return ok;
}

static int run(int argc, char **argv)
{
    struct labels labels = { 0 };
    const char *pin_file = NULL;
    bool yes = false;
    const struct command_option options[] = {
        { "token", &labels.token, NULL },
        { "label", &labels.label, NULL },
        { "id", &labels.hex_id, NULL },
        { "type", &labels.type, NULL },
        { "pin-file", &pin_file, NULL },
        { "yes", NULL, &yes },
        { 0 },
    };
    struct module module;
    struct target target;

    if (!command_parse(argc, argv, options, 1))
        return EXIT_USAGE;
    labels.object = argv[optind];
    if (!labels_check(&labels, LABELS_TO_FIND))
        return EXIT_USAGE;
    bool ok = module_open(&module, false) && labels_open(&labels, &target, &module, CKF_RW_SESSION) &&
              delete_named(&target, pin_file, yes);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command delete_command = {
    .name = "delete",
    .summary = "Destroy keys and certificates",
    .help = "Usage: gpuhsm delete [--token TOKEN] [OPTION...] [LABEL | URI]\n"
            "Show the objects that the names match, ask, and destroy them all. A label alone\n"
            "matches a key, its public half and its certificate.\n"
            "\n"
            "  --token TOKEN    A label or URI; needed if there are several\n"
            "  --label LABEL    Objects with this label\n"
            "  --id HEX         Objects with this id\n"
            "  --type TYPE      Only private, public, cert, secret-key or data objects\n"
            "  --yes            Do not ask\n"
            "  --pin-file FILE  Instead of GPUHSM_PIN or a prompt\n"
            "\n"
            "Examples:\n"
            "  gpuhsm delete --token web www\n"
            "  gpuhsm delete --yes 'pkcs11:token=web;object=www;type=cert'\n",
    .run = run,
};
