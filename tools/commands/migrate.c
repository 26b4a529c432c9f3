/* gpuhsm migrate: making a token from one of SoftHSM's. */
#include "common/secret.h"
#include "tools/command.h"
#include "tools/io/encoding.h"
#include "tools/io/output.h"
#include "tools/io/password.h"
#include "tools/io/progress.h"
#include "tools/softhsm/source.h"
#include "tools/token/labels.h"

#include <openssl/sha.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

enum { MAX_RESTRICTED_SHOWN = 20, MAX_LABEL_SHOWN = 200, MAX_ID_SHOWN = 32, CHECK_VALUE_SIZE = 3 };

/* clang-format off */
static const struct {
    CK_RV finding;
    const char *effect;
} restrictions[] = {
    { GPUHSM_WRAPS_NOTHING_SENSITIVE, "keys that can decrypt what they wrap will wrap no sensitive key" },
    { GPUHSM_NEEDS_KEY_WRAP, "imported keys that wrap and decrypt will wrap sensitive keys only by AES key wrap" },
    { GPUHSM_ONLY_WRAPS, "trusted wrapping keys will only wrap and unwrap, until the SO clears CKA_TRUSTED" },
};
/* clang-format on */

enum { RESTRICTIONS = sizeof(restrictions) / sizeof(*restrictions) };

struct request {
    const char *token, *pin_file, *so_pin_file, *new_pin_file;
    bool skip, keep_unverified;
    char *pin, *so_pin;

    struct source source;
    struct progress progress;
    struct record record; /* the object that was read last */
    char name[SOURCE_NAME_SIZE];
    size_t left_out, unverified;
    struct {
        size_t count, first[MAX_RESTRICTED_SHOWN];
    } restricted[RESTRICTIONS];
};

static const char *load(struct request *request, size_t index)
{
    record_clear(&request->record);
    return source_read(&request->source, index, &request->record, request->name);
}

/* What SoftHSM can hold and gpuhsm cannot, or NULL. */
static const char *find_foreign_kind(const struct record *record)
{
    if (record_get_number(record, CKA_CLASS) == CKO_DOMAIN_PARAMETERS)
        return "domain parameters";
    if (record_get_number(record, CKA_CERTIFICATE_TYPE) == (CKC_VENDOR_DEFINED | 0x504750))
        return "OpenPGP certificates";
    switch (record_get_number(record, CKA_KEY_TYPE)) {
    case CKK_DSA:
        return "DSA keys";
    case CKK_DH:
        return "finite-field Diffie-Hellman keys";
    case CKK_DES:
    case CKK_DES2:
    case CKK_DES3:
        return "DES keys";
    case CKK_MD5_HMAC:
        return "MD5 keys";
    case CKK_GOSTR3410:
    case CKK_GOST28147:
        return "GOST keys";
    default:
        return NULL;
    }
}

/* A line about the object that was read last, with as much of its name as could be read. */
static void tell(struct request *request, const char *verdict, const char *cause)
{
    struct reader label = record_get(&request->record, CKA_LABEL), id = record_get(&request->record, CKA_ID);
    CK_OBJECT_CLASS class = record_get_number(&request->record, CKA_CLASS);
    char hex[ENCODED_SIZE(MAX_ID_SHOWN)];

    *encoding_put(hex, ENCODING_HEX, id.data, id.size < MAX_ID_SHOWN ? id.size : MAX_ID_SHOWN) = '\0';
    progress_erase(&request->progress);
    output_error("%s %s \"%.*s\" (%s%s%s%s)%s%s", verdict,
                 class <= CKO_SECRET_KEY ? target_class_name(class) : "object",
                 (int)(label.size < MAX_LABEL_SHOWN ? label.size : MAX_LABEL_SHOWN),
                 label.size > 0 ? (const char *)label.data : "", id.size > 0 ? "id " : "", hex,
                 id.size > 0 ? ", " : "", request->name, cause[0] != '\0' ? ": " : "", cause);
}

static bool leave_out(struct request *request, const char *cause)
{
    tell(request, request->skip ? "leaving out" : "cannot migrate", cause);
    request->left_out++;
    return false;
}

static bool judge_unverified(struct request *request, const char *cause)
{
    if (request->keep_unverified) {
        tell(request, "warning: keeping", cause);
        return true;
    }
    request->unverified++;
    return leave_out(request, cause);
}

static int get(void *context, CK_ULONG index, struct gpuhsm_template *object)
{
    struct request *request = context;
    const struct record *record = &request->record;
    const char *doubt = load(request, index), *foreign = find_foreign_kind(record);
    char cause[256];

    progress_show(&request->progress, index, request->source.count);
    *object = (struct gpuhsm_template){ record->items, record->count };
    if (record->fault != NULL)
        snprintf(cause, sizeof(cause), "%s%s%s", record->fault, record->error != 0 ? ": " : "",
                 record->error != 0 ? strerror(record->error) : "");
    else if (foreign != NULL)
        snprintf(cause, sizeof(cause), "gpuhsm has no %s", foreign);
    else
        return doubt == NULL || judge_unverified(request, doubt);
    return leave_out(request, cause);
}

/* SoftHSM gives a derived key a check value from SHA-1, of the key before it was shortened or of no bytes. */
static bool has_derived_check_value(const struct record *record)
{
    struct reader check = record_get(record, CKA_CHECK_VALUE), value = record_get(record, CKA_VALUE);
    uint8_t of_value[SHA_DIGEST_LENGTH], of_nothing[SHA_DIGEST_LENGTH];

    if (record_get_number(record, CKA_CLASS) != CKO_SECRET_KEY || check.size != CHECK_VALUE_SIZE ||
        record_get_number(record, CKA_LOCAL) != CK_FALSE)
        return false;
    /* No key that was imported or unwrapped has either. */
    if (record_get_number(record, CKA_ALWAYS_SENSITIVE) == CK_TRUE ||
        record_get_number(record, CKA_NEVER_EXTRACTABLE) == CK_TRUE)
        return true;
    bool same =
        SHA1(value.data, value.size, of_value) != NULL && SHA1(value.data, 0, of_nothing) != NULL &&
        (memcmp(check.data, of_value, check.size) == 0 || memcmp(check.data, of_nothing, check.size) == 0);
    secret_wipe(of_value, sizeof(of_value));
    return same;
}

static int report(void *context, CK_ULONG index, CK_RV finding)
{
    struct request *request = context;

    for (size_t i = 0; i < RESTRICTIONS; i++) {
        if (finding != restrictions[i].finding)
            continue;
        size_t earlier = request->restricted[i].count++;
        if (earlier < MAX_RESTRICTED_SHOWN)
            request->restricted[i].first[earlier] = index;
        return true;
    }
    load(request, index);
    if (finding != GPUHSM_UNVERIFIED)
        return leave_out(request, module_error(finding));
    return has_derived_check_value(&request->record) || judge_unverified(request, module_error(finding));
}

static int confirm(void *context)
{
    struct request *request = context;
    size_t count = request->left_out;

    progress_erase(&request->progress);
    if (!source_check_unchanged(&request->source))
        return false;
    if (count > 0 && !request->skip)
        output_error(
            "nothing was migrated; --skip goes on without %zu object%s%s", count, output_plural(count),
            request->unverified > 0 ? ", and --keep-unverified takes those that only fail a comparison" : "");
    return count == 0 || request->skip;
}

static void list_restricted(struct request *request, size_t which)
{
    size_t count = request->restricted[which].count;

    if (count > 0)
        output_error("warning: unlike in SoftHSM, %s:", restrictions[which].effect);
    for (size_t i = 0; i < count && i < MAX_RESTRICTED_SHOWN; i++) {
        load(request, request->restricted[which].first[i]);
        tell(request, " ", "");
    }
    if (count > MAX_RESTRICTED_SHOWN)
        output_error("  and %zu more", count - MAX_RESTRICTED_SHOWN);
}

/* The user's PIN stays, unless the token has none, a new one is given, or gpuhsm would refuse it. */
static bool read_pins(struct request *request, const char *label, const CK_TOKEN_INFO *info)
{
    const char *path = request->source.path;

    if (!request->source.has_pin) {
        request->pin = target_read_new_pin(&password_pin, request->pin_file, label, info);
    } else if ((request->pin = password_read(&password_pin, request->pin_file, path, PASSWORD_EXISTING))) {
        size_t size = strlen(request->pin);
        bool fits = size >= info->ulMinPinLen && size <= info->ulMaxPinLen;

        if (!source_unlock(&request->source, request->pin)) {
            output_error("%s: the PIN is wrong; it is that of the SoftHSM token's user", path);
            return false;
        }
        if (!fits)
            output_error("a PIN of gpuhsm has %lu to %lu bytes, so the token needs a new one",
                         info->ulMinPinLen, info->ulMaxPinLen);
        if (!fits || request->new_pin_file != NULL) {
            secret_free(request->pin);
            request->pin = target_read_new_pin(&password_new_pin, request->new_pin_file, label, info);
        }
    }
    return request->pin != NULL &&
           (request->so_pin = target_read_new_pin(&password_so_pin, request->so_pin_file, label, info)) !=
               NULL;
}

/* Opens the source, and finds the slot for its label. */
static bool find_places(struct request *request, const struct module *module, const char *path,
                        CK_UTF8CHAR label[TOKEN_LABEL_SIZE], CK_SLOT_ID *slot, CK_TOKEN_INFO *info)
{
    char name[TOKEN_LABEL_SIZE + 1], old_name[TOKEN_LABEL_SIZE + 1];

    if (!module_check_in_process(module, "migrates no token"))
        return false;
    if ((request->token != NULL && !labels_pad_token(request->token, label)) ||
        !source_open(&request->source, path, request->token != NULL ? label : NULL))
        return false;
    if (request->token == NULL)
        memcpy(label, request->source.label, TOKEN_LABEL_SIZE);
    if (labels_unpad(label, name)[0] == '\0') {
        output_error("%s: the token has no label; name this folder, and give one with --token",
                     request->source.path);
        return false;
    }
    /* Whoever meant --token to choose a token must learn that this is another. */
    if (memcmp(label, request->source.label, TOKEN_LABEL_SIZE) != 0)
        output_error("note: the token in %s is labelled \"%s\"; its copy will be \"%s\"",
                     request->source.path, labels_unpad(request->source.label, old_name), name);
    if (!labels_find_slot(module, label, slot, info))
        return false;
    bool migrated = memcmp(info->serialNumber, request->source.serial, SOURCE_SERIAL_SIZE) == 0;
    if (info->flags & CKF_TOKEN_INITIALIZED)
        output_error(
            "the store %s has a token \"%s\" already%s; for another label, give --token and the folder %s",
            module->config.store, name, migrated ? ", which was migrated from this one" : "",
            request->source.path);
    return !(info->flags & CKF_TOKEN_INITIALIZED);
}

static bool migrate(struct request *request, const struct module *module, const char *path)
{
    struct gpuhsm_migration migration = {
        .size = sizeof(migration), .context = request, .get = get, .report = report, .confirm = confirm
    };
    char name[TOKEN_LABEL_SIZE + 1];
    struct target target;
    CK_TOKEN_INFO info;
    CK_SLOT_ID slot;

    if (!find_places(request, module, path, migration.label, &slot, &info) ||
        !read_pins(request, labels_unpad(migration.label, name), &info))
        return false;
    memcpy(migration.serial, request->source.serial, sizeof(migration.serial));
    migration.so_pin = (CK_UTF8CHAR *)request->so_pin;
    migration.so_pin_size = strlen(request->so_pin);
    migration.pin = (CK_UTF8CHAR *)request->pin;
    migration.pin_size = strlen(request->pin);
    migration.count = request->source.count;

    progress_begin(&request->progress, true);
    CK_RV rv = module->vendor->migrate_token(slot, &migration);
    progress_erase(&request->progress);
    if (rv != CKR_OK && rv != CKR_FUNCTION_CANCELED)
        output_error("cannot make token \"%s\" in %s: %s", name, module->config.store, module_error(rv));
    if (rv != CKR_OK || !labels_open_slot(&target, module, slot, 0))
        return false;
    for (size_t i = 0; i < RESTRICTIONS; i++)
        list_restricted(request, i);
    printf("Migrated %zu of %lu object%s to ", migration.count - request->left_out, migration.count,
           output_plural(migration.count));
    target_print_uri(stdout, &target, CK_INVALID_HANDLE);
    putchar('\n');
    return true;
}

static int run(int argc, char **argv)
{
    struct request request = { .source.folder = -1 };
    const struct command_option options[] = {
        { "token", &request.token, NULL },
        { "skip", NULL, &request.skip },
        { "keep-unverified", NULL, &request.keep_unverified },
        { "pin-file", &request.pin_file, NULL },
        { "so-pin-file", &request.so_pin_file, NULL },
        { "new-pin-file", &request.new_pin_file, NULL },
        { 0 },
    };
    struct module module;

    if (!command_parse(argc, argv, options, 1))
        return EXIT_USAGE;
    if (optind == argc)
        return command_usage_error("name the folder of SoftHSM's tokens, or of one token");
    /* The limit on core files does not hold where the system pipes them to a program. */
    (void)prctl(PR_SET_DUMPABLE, 0);
    /* Each key signs once, which a GPU would only delay. */
    setenv("GPUHSM_ENGINE", "cpu", 1);
    bool ok = module_open(&module, false) && migrate(&request, &module, argv[optind]);
    record_clear(&request.record);
    source_close(&request.source);
    secret_free(request.pin);
    secret_free(request.so_pin);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command migrate_command = {
    .name = "migrate",
    .summary = "Make a token from one of SoftHSM's",
    .help = "Usage: gpuhsm migrate [--token LABEL] [OPTION...] DIR\n"
            "Copy a SoftHSM 2 token into a new token, with its label, its user's PIN and all\n"
            "its objects, unextractable keys too. DIR is the folder of SoftHSM's tokens, or\n"
            "of one token, and is only read. If any object cannot be copied, none is.\n"
            "\n"
            "  --token LABEL        Which token in DIR; if DIR is one token, its new label\n"
            "  --skip               Go on without the objects that cannot be copied\n"
            "  --keep-unverified    Also copy keys that fail a comparison, as with their\n"
            "                       check value or their other half\n"
            "  --pin-file FILE      The SoftHSM user's PIN; instead of GPUHSM_PIN or a prompt\n"
            "  --so-pin-file FILE   The new SO PIN; instead of GPUHSM_SO_PIN or a prompt\n"
            "  --new-pin-file FILE  Give the user another PIN\n"
            "\n"
            "Examples:\n"
            "  gpuhsm migrate /var/lib/softhsm/tokens\n"
            "  gpuhsm migrate --token web --pin-file pin.txt /var/lib/softhsm/tokens\n",
    .run = run,
};
