/* gpuhsm list: tokens and their objects, for people or as JSON. */
#include "tools/command.h"
#include "tools/io/encoding.h"
#include "tools/io/output.h"
#include "tools/token/description.h"
#include "tools/token/labels.h"

#include <stdlib.h>

struct listing {
    struct labels labels;
    const char *pin_file;
    bool json, public_only, tokens_only;
    size_t tokens; /* printed so far */
};

static json_t *json_hex(const struct target *target, CK_OBJECT_HANDLE object, CK_ATTRIBUTE_TYPE type)
{
    size_t size;
    uint8_t *value = target_attribute(target, object, type, &size);
    char *hex = malloc(ENCODED_SIZE(size));
    json_t *string =
        hex != NULL ? json_stringn(hex, (size_t)(encoding_put(hex, ENCODING_HEX, value, size) - hex)) : NULL;

    free(hex);
    free(value);
    return string;
}

/* Where a key came from, and whether it can leave. NULL for any other object. */
static json_t *json_protection(const struct target *target, CK_OBJECT_HANDLE object, CK_OBJECT_CLASS class)
{
    CK_BBOOL local, extractable, never_extractable, sensitive;
    CK_ATTRIBUTE wanted[] = { { CKA_LOCAL, &local, 1 },
                              { CKA_EXTRACTABLE, &extractable, 1 },
                              { CKA_NEVER_EXTRACTABLE, &never_extractable, 1 },
                              { CKA_SENSITIVE, &sensitive, 1 } };
    bool secret = class == CKO_PRIVATE_KEY || class == CKO_SECRET_KEY;
    size_t count = secret ? sizeof(wanted) / sizeof(*wanted) : 1;

    if ((!secret && class != CKO_PUBLIC_KEY) ||
        target->module->p11->C_GetAttributeValue(target->session, object, wanted, count) != CKR_OK)
        return NULL;
    const char *origin = local ? "generated" : "imported";
    return secret ? json_pack("{ss sb sb sb}", "origin", origin, "extractable", extractable,
                              "never_extractable", never_extractable, "sensitive", sensitive)
                  : json_pack("{ss}", "origin", origin);
}

static bool print_object_json(const struct target *target, CK_OBJECT_HANDLE object, CK_OBJECT_CLASS class)
{
    struct key_kind kind = description_read_kind(target, object);
    size_t size;
    char *label = target_attribute(target, object, CKA_LABEL, &size), *uri = target_uri(target, object);
    /* clang-format off */
    json_t *json = json_pack("{ss so so ss* so* ss* ss* ss}",
        "type", uri_type_name(class) != NULL ? uri_type_name(class) : "other",
        "label", output_json_string(label, size),
        "id", json_hex(target, object, CKA_ID),
        "algorithm", kind.algorithm,
        "bits", kind.bits > 0 ? json_integer((json_int_t)kind.bits) : NULL,
        "curve", kind.curve != NULL ? kind.curve->name : NULL,
        "parameter_set", kind.parameter_set,
        "uri", uri);
    /* clang-format on */
    json_t *protection = json_protection(target, object, class);

    json_object_update(json, protection);
    json_decref(protection);
    free(uri);
    free(label);
    return output_json(json, 0);
}

static void print_object_text(const struct target *target, CK_OBJECT_HANDLE object, CK_OBJECT_CLASS class)
{
    size_t size;
    char text[KIND_SIZE], *label = target_attribute(target, object, CKA_LABEL, &size);

    printf("  %-13s %-15s ", target_class_name(class), description_name_kind(target, object, class, text));
    output_text(label, size);
    free(label);
    fputs("\n    ", stdout);
    target_print_uri(stdout, target, object);
    putchar('\n');
}

/* JSON is printed an object at a time, so that a large token is never in memory whole. */
static bool print_token(const struct listing *listing, const struct target *target, bool logged_in)
{
    const CK_TOKEN_INFO *info = &target->info;
    size_t label_size = module_text_size(info->label, sizeof(info->label));

    if (listing->json) {
        char *uri = target_uri(target, CK_INVALID_HANDLE);
        json_t *json =
            json_pack("{so sI ss ss sb ss}", "label", output_json_string(info->label, label_size), "slot",
                      (json_int_t)target->slot, "pin", target_pin_state(info, CKU_USER), "so_pin",
                      target_pin_state(info, CKU_SO), "logged_in", logged_in, "uri", uri);

        free(uri);
        fputs(listing->tokens > 0 ? ",\n  {" : "{\"tokens\": [\n  {", stdout);
        return output_json(json, JSON_EMBED);
    }
    fputs(listing->tokens > 0 ? "\ntoken " : "token ", stdout);
    output_text(info->label, label_size);
    printf(" (slot %lu, PIN %s%s%s)\n    ", target->slot, target_pin_state(info, CKU_USER),
           info->flags & CKF_SO_PIN_LOCKED ? ", SO PIN locked" : "",
           logged_in || listing->tokens_only ? "" : ", public objects only");
    target_print_uri(stdout, target, CK_INVALID_HANDLE);
    putchar('\n');
    return true;
}

static bool print_objects(const struct listing *listing, const struct target *target,
                          const CK_OBJECT_HANDLE *objects, size_t count)
{
    const char *separator = "\n    ";
    bool ok = true;

    for (size_t i = 0; i < count; i++) {
        CK_OBJECT_CLASS class = 0;
        CK_RV rv = target->module->p11->C_GetAttributeValue(
            target->session, objects[i], &(CK_ATTRIBUTE){ CKA_CLASS, &class, sizeof(class) }, 1);
        if (rv == CKR_OK && listing->json) {
            fputs(separator, stdout);
            separator = ",\n    ";
            ok &= print_object_json(target, objects[i], class);
        } else if (rv == CKR_OK) {
            print_object_text(target, objects[i], class);
        } else if (rv != CKR_OBJECT_HANDLE_INVALID) { /* which only means that it has just been deleted */
            output_error("cannot read an object of token \"%s\": %s", target->label, module_error(rv));
            ok = false;
        }
    }
    return ok;
}

static bool list_token(struct listing *listing, const struct target *target, bool log_in)
{
    CK_OBJECT_HANDLE *objects = NULL;
    size_t count = 0;

    if ((log_in && !target_login(target, CKU_USER, listing->pin_file)) ||
        (!listing->tokens_only && (objects = target_find_all(target, listing->labels.class, &count)) == NULL))
        return false;
    bool ok = print_token(listing, target, log_in);
    listing->tokens++;
    if (listing->json && !listing->tokens_only)
        fputs(", \"objects\": [", stdout);
    ok &= print_objects(listing, target, objects, count);
    if (listing->json)
        fputs(listing->tokens_only ? "}" : "]}", stdout);
    free(objects);
    return ok;
}

/* No login: one PIN tried on every token would lock those that have another. */
static bool list_all(struct listing *listing, const struct module *module)
{
    size_t count = 0;
    CK_SLOT_ID *slots = module_list_slots(module, &count);
    bool ok = slots != NULL;

    for (size_t i = 0; slots != NULL && i < count; i++) {
        struct target target;
        CK_TOKEN_INFO info;
        CK_RV rv = module->p11->C_GetTokenInfo(slots[i], &info);

        if (rv != CKR_OK)
            output_error("cannot read the token in slot %lu: %s", slots[i], module_error(rv));
        if (rv != CKR_OK || (info.flags & CKF_TOKEN_INITIALIZED))
            ok &= rv == CKR_OK && labels_open_slot(&target, module, slots[i], 0) &&
                  list_token(listing, &target, false);
    }
    free(slots);
    if (ok && listing->tokens == 0)
        puts(listing->json ? "{\"tokens\": []}" : "There is no token yet; gpuhsm init makes one.");
    return ok;
}

static int run(int argc, char **argv)
{
    struct listing listing = { 0 };
    struct labels *labels = &listing.labels;
    const struct command_option options[] = {
        { "token", &labels->token, NULL },
        { "label", &labels->label, NULL },
        { "id", &labels->hex_id, NULL },
        { "type", &labels->type, NULL },
        { "public", NULL, &listing.public_only },
        { "tokens", NULL, &listing.tokens_only },
        { "json", NULL, &listing.json },
        { "pin-file", &listing.pin_file, NULL },
        { 0 },
    };
    struct module module;
    struct target target;

    if (!command_parse(argc, argv, options, 1))
        return EXIT_USAGE;
    labels->object = argv[optind];
    if (!labels_check(labels, LABELS_OPTIONAL))
        return EXIT_USAGE;
    if (!module_open(&module, false))
        return EXIT_FAILURE;
    bool named = labels->token || labels->object || labels->label || labels->hex_id || labels->type ||
                 listing.pin_file;
    bool ok = named ? labels_open(labels, &target, &module, 0) &&
                          list_token(&listing, &target, !listing.public_only && !listing.tokens_only)
                    : list_all(&listing, &module);
    if (listing.json && listing.tokens > 0)
        puts("\n]}");
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command list_command = {
    .name = "list",
    .summary = "Show tokens, keys and certificates, with their URIs",
    .help = "Usage: gpuhsm list [--token TOKEN] [OPTION...] [LABEL | URI]\n"
            "Log in to a token and show its objects, or those that the names match. With\n"
            "no name at all, show every token and its public objects, and need no PIN.\n"
            "\n"
            "  --token TOKEN    A label or URI\n"
            "  --label LABEL    Only objects with this label\n"
            "  --id HEX         Only objects with this id\n"
            "  --type TYPE      Only private, public, cert, secret-key or data objects\n"
            "  --public         Do not log in\n"
            "  --tokens         Show no objects\n"
            "  --json           Print JSON\n"
            "  --pin-file FILE  Instead of GPUHSM_PIN or a prompt\n"
            "\n"
            "Examples:\n"
            "  gpuhsm list\n"
            "  gpuhsm list --token web --json\n"
            "  gpuhsm list 'pkcs11:token=web;type=private'\n",
    .run = run,
};
