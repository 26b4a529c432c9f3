/* gpuhsm rename: a new label for all the parts of a key. */
#include "tools/command.h"
#include "tools/io/output.h"
#include "tools/io/signals.h"
#include "tools/token/labels.h"
#include "tools/token/parts.h"

#include <stdlib.h>
#include <string.h>

struct renaming {
    struct target target;
    CK_ATTRIBUTE label;
    CK_OBJECT_HANDLE *parts;
    size_t count;
};

/* All that the name matches must be parts of one key. A private key knows its parts best. */
static bool find_parts(struct renaming *renaming)
{
    const struct target *target = &renaming->target;
    size_t count, first = 0;
    CK_OBJECT_HANDLE *matches = target_find_some(target, TARGET_ANY_CLASS, &count);

    if (matches == NULL)
        return false;
    for (size_t i = 0; i < count; i++) {
        CK_OBJECT_CLASS class = target_number(target, matches[i], CKA_CLASS);

        if (class == CKO_PRIVATE_KEY ||
            (class == CKO_PUBLIC_KEY && target_number(target, matches[first], CKA_CLASS) != CKO_PRIVATE_KEY))
            first = i;
    }
    bool ok = (renaming->parts = parts_find(target, matches[first], &renaming->count)) != NULL;
    for (size_t i = 0; ok && i < count; i++) {
        if (!(ok = parts_include(renaming->parts, renaming->count, matches[i]))) {
            output_error("the name matches more than the parts of one key; choose one by its URI:");
            target_list(target, matches, count);
        }
    }
    free(matches);
    return ok;
}

static bool label_is_free(struct renaming *renaming)
{
    size_t count, at = 0;
    CK_OBJECT_HANDLE *holders = target_search(&renaming->target, &renaming->label, 1, &count);

    if (holders == NULL)
        return false;
    while (at < count && parts_include(renaming->parts, renaming->count, holders[at]))
        at++;
    if (at < count)
        output_error("the label \"%s\" is taken by a %s; choose another", (char *)renaming->label.pValue,
                     target_class_name(target_number(&renaming->target, holders[at], CKA_CLASS)));
    free(holders);
    return at == count;
}

static bool all_modifiable(const struct renaming *renaming)
{
    const struct target *target = &renaming->target;

    for (size_t i = 0; i < renaming->count; i++) {
        if (!target_flag(target, renaming->parts[i], CKA_MODIFIABLE)) {
            output_error("cannot rename the %s, which is not modifiable",
                         target_class_name(target_number(target, renaming->parts[i], CKA_CLASS)));
            return false;
        }
    }
    return true;
}

static bool set_label(const struct target *target, CK_OBJECT_HANDLE object, CK_ATTRIBUTE *label)
{
    CK_RV rv = target->module->p11->C_SetAttributeValue(target->session, object, label, 1);

    if (rv != CKR_OK)
        output_error("cannot give the label \"%s\" to an object of token \"%s\": %s", (char *)label->pValue,
                     target->label, module_error(rv));
    return rv == CKR_OK;
}

/*
 * PKCS#11 changes one object at a time, so a failure puts the old labels back. So does a label that another
 * process has taken meanwhile. The part that was named goes last, so that a killed command can be repeated.
 */
static bool rename_parts(struct renaming *renaming)
{
    const struct target *target = &renaming->target;
    CK_ATTRIBUTE *old = calloc(renaming->count, sizeof(*old));
    bool ok = old != NULL;
    size_t left = renaming->count, size;

    for (size_t i = 0; ok && i < renaming->count; i++) {
        void *label = target_attribute(target, renaming->parts[i], CKA_LABEL, &size);

        old[i] = (CK_ATTRIBUTE){ CKA_LABEL, label, size };
        ok = label != NULL;
    }
    if (!ok)
        output_error("cannot read the labels from token \"%s\"", target->label);
    signals_hold();
    while (ok && left > 0 && (ok = set_label(target, renaming->parts[left - 1], &renaming->label)))
        left--;
    ok = ok && label_is_free(renaming);
    for (size_t i = left; !ok && old != NULL && i < renaming->count; i++) {
        if (!set_label(target, renaming->parts[i], &old[i]))
            output_error("a part has kept the new label; run the command again to rename the others");
    }
    signals_release();
    for (size_t i = 0; old != NULL && i < renaming->count; i++)
        free(old[i].pValue);
    free(old);
    return ok;
}

static int run(int argc, char **argv)
{
    struct labels labels = { 0 };
    struct renaming renaming = { 0 };
    const char *pin_file = NULL;
    const struct command_option options[] = {
        { "token", &labels.token, NULL },
        { "id", &labels.hex_id, NULL },
        { "type", &labels.type, NULL },
        { "pin-file", &pin_file, NULL },
        { 0 },
    };
    struct module module;

    if (!command_parse(argc, argv, options, 2))
        return EXIT_USAGE;
    if (argc - optind < (labels.hex_id != NULL ? 1 : 2))
        return command_usage_error("give the present name, and then the new label");
    char *label = argv[argc - 1];
    labels.object = argc - optind == 2 ? argv[optind] : NULL;
    if (label[0] == '\0' || uri_recognise(label))
        return command_usage_error("the new label cannot be empty, or look like a URI");
    if (!labels_check(&labels, LABELS_TO_FIND) ||
        !labels_check(&(struct labels){ .label = label }, LABELS_TO_MAKE))
        return EXIT_USAGE;
    renaming.label = (CK_ATTRIBUTE){ CKA_LABEL, label, strlen(label) };

    bool ok = module_open(&module, false) &&
              labels_open(&labels, &renaming.target, &module, CKF_RW_SESSION) &&
              target_login(&renaming.target, CKU_USER, pin_file) && find_parts(&renaming) &&
              label_is_free(&renaming) && all_modifiable(&renaming) && rename_parts(&renaming);
    for (size_t i = 0; ok && i < renaming.count; i++) {
        target_print_uri(stdout, &renaming.target, renaming.parts[i]);
        putchar('\n');
    }
    free(renaming.parts);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command rename_command = {
    .name = "rename",
    .summary = "Give a key and its certificate a new label",
    .help = "Usage: gpuhsm rename [--token TOKEN] [OPTION...] LABEL|URI NEW-LABEL\n"
            "Give a key, its public half and its certificates a new label, and print their\n"
            "URIs. The name of any one part stands for all. No other object may have the\n"
            "new label.\n"
            "\n"
            "  --token TOKEN    A label or URI; needed if there are several\n"
            "  --id HEX         The key's id, with its label or instead of it\n"
            "  --type TYPE      Look only at private, public, cert, secret-key or data objects\n"
            "  --pin-file FILE  Instead of GPUHSM_PIN or a prompt\n"
            "\n"
            "Examples:\n"
            "  gpuhsm rename --token web www www-2025\n"
            "  gpuhsm rename --token web --id 01ab shop\n",
    .run = run,
};
