/* gpuhsm backup and gpuhsm restore (docs/reference/backup.md). */
#include "common/secret.h"
#include "tools/command.h"
#include "tools/io/outfile.h"
#include "tools/io/output.h"
#include "tools/io/password.h"
#include "tools/token/labels.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { REPORT_SIZE = 1 << 20, TIME_SIZE = 32 };

struct request {
    const char *path, *token, *so_pin_file, *passphrase_file;
    bool yes, check_only, drop_keys;
    char *passphrase, *so_pin;
    struct gpuhsm_backup backup;
};

static const char *explain(CK_RV rv)
{
    switch (rv) {
    case CKR_DATA_INVALID:
        return "not a gpuhsm backup";
    case CKR_MECHANISM_INVALID:
        return "the backup was made by a newer gpuhsm";
    case CKR_WRAPPED_KEY_INVALID:
        return "wrong passphrase";
    case CKR_ENCRYPTED_DATA_INVALID:
        return "the backup is damaged";
    case CKR_ENCRYPTED_DATA_LEN_RANGE:
        return "the backup is truncated or damaged";
    case GPUHSM_KEYS_WOULD_BE_LOST:
        return "the token has just been given a key that the backup lacks, so nothing was changed";
    case CKR_PIN_INCORRECT:
        return "the SO PIN of the token to replace is wrong";
    default:
        return module_error(rv);
    }
}

static bool report(const struct request *request, CK_RV rv)
{
    if (rv != CKR_OK)
        output_error("%s: %s", request->path, explain(rv));
    return rv == CKR_OK;
}

static bool read_passphrase(struct request *request, enum password_use use)
{
    request->passphrase = password_read(&password_passphrase, request->passphrase_file, request->path, use);
    if (request->passphrase == NULL)
        return false;
    request->backup.passphrase = (CK_UTF8CHAR *)request->passphrase;
    request->backup.passphrase_size = strlen(request->passphrase);
    if (use == PASSWORD_EXISTING || request->backup.passphrase_size >= GPUHSM_MIN_PASSPHRASE)
        return true;
    output_error("%s: the passphrase must have at least %d bytes", request->path, GPUHSM_MIN_PASSPHRASE);
    return false;
}

static const char *format_time(const struct gpuhsm_backup *backup, char text[TIME_SIZE])
{
    time_t seconds = (time_t)backup->time;
    struct tm parts;

    return gmtime_r(&seconds, &parts) != NULL && strftime(text, TIME_SIZE, "%F %T UTC", &parts) > 0
               ? text
               : "an unknown time";
}

static void print_summary(const char *verb, const struct gpuhsm_backup *backup)
{
    char when[TIME_SIZE];

    printf("%s token \"", verb);
    output_text(backup->label, module_text_size(backup->label, sizeof(backup->label)));
    printf("\": %" PRIu64 " object%s, as of %s.\n", backup->objects, output_plural(backup->objects),
           format_time(backup, when));
}

static bool back_up(struct request *request, const struct module *module)
{
    struct outfile file;
    struct target target;

    if (!target_open(&target, module, request->token, NULL, CKF_RW_SESSION) ||
        !outfile_choose(&file, request->path, request->yes) ||
        !target_login(&target, CKU_SO, request->so_pin_file) || !read_passphrase(request, PASSWORD_NEW) ||
        !outfile_open(&file, S_IRUSR | S_IWUSR))
        return false;
    request->backup.descriptor = file.descriptor;
    CK_RV rv = module->vendor->write_backup(target.session, &request->backup);
    /* It may replace the last good one, so it is read back first. */
    if (rv == CKR_OK)
        rv = module->vendor->check_backup(&request->backup);
    if (!outfile_finish(&file, report(request, rv)))
        return false;
    print_summary("Saved", &request->backup);
    return true;
}

static void print_losses(const struct gpuhsm_backup *backup, const struct gpuhsm_losses *losses)
{
    char when[TIME_SIZE];

    printf("The backup was made at %s.\n", format_time(backup, when));
    puts("Keys destroyed since then come back, and so do uses that were taken from a key.");
    if (losses->so_pin_differs)
        puts("The backup's SO PIN comes back, in place of the token's.");
    if (losses->user_pin_differs)
        puts("The backup's user PIN comes back, in place of the token's.");
    if (losses->others > 0)
        printf("Certificates and other objects that it lacks, or has with other attributes: %" PRIu64 ".\n",
               losses->others);
    if (losses->damaged > 0)
        printf("Objects damaged beyond repair, which are removed: %" PRIu64 ".\n", losses->damaged);
    if (losses->keys > 0)
        printf("It lacks %" PRIu64 " key%s of the token, which would be lost:\n", losses->keys,
               output_plural(losses->keys));
    else
        puts("It has every key that the token has.");
    output_list(losses->report, losses->keys);
}

/* Only the SO PIN shows the token's private keys, so it is read before the question. */
static bool replace(struct request *request, const struct module *module, CK_SLOT_ID slot,
                    const CK_TOKEN_INFO *info)
{
    static char lines[REPORT_SIZE];
    struct gpuhsm_losses losses = { .size = sizeof(losses), .report = lines, .report_size = sizeof(lines) };
    const struct gpuhsm_backup *backup = &request->backup;
    char name[TOKEN_LABEL_SIZE + 1], when[TIME_SIZE];

    labels_unpad(backup->label, name);
    request->so_pin = target_read_pin(info, CKU_SO, request->so_pin_file);
    if (request->so_pin == NULL)
        return false;
    const CK_UTF8CHAR *pin = (CK_UTF8CHAR *)request->so_pin;
    size_t pin_size = strlen(request->so_pin);
    if (!report(request, module->vendor->preview_restore(slot, pin, pin_size, backup, &losses)))
        return false;
    print_losses(backup, &losses);
    if (losses.keys > 0 && !request->drop_keys) {
        output_error("nothing was changed; restore under another label with --token, or give up those keys "
                     "with --drop-keys");
        return false;
    }
    return output_confirm(request->yes, "replace the token \"%s\" with its backup of %s%s", name,
                          format_time(backup, when), losses.keys > 0 ? ", and lose those keys" : "") &&
           report(request, module->vendor->replace_token(slot, pin, pin_size, backup, losses.drop_keys));
}

static bool restore_checked(struct request *request, const struct module *module)
{
    struct gpuhsm_backup *backup = &request->backup;
    CK_TOKEN_INFO info;
    CK_SLOT_ID slot;

    if ((request->token != NULL && !labels_pad_token(request->token, backup->label)) ||
        !labels_find_slot(module, backup->label, &slot, &info))
        return false;
    if (info.flags & CKF_TOKEN_INITIALIZED)
        return replace(request, module, slot, &info);
    return report(request, module->vendor->restore_backup(slot, NULL, 0, backup));
}

static bool restore(struct request *request, const struct module *module)
{
    /* Opening a named pipe would otherwise wait for its writer. */
    int descriptor = open(request->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct stat status;
    bool ok = false;

    request->backup.descriptor = descriptor;
    if (descriptor < 0 || fstat(descriptor, &status) != 0)
        output_error("%s: %m", request->path);
    else if (!S_ISREG(status.st_mode))
        output_error("%s: not a regular file", request->path);
    else
        ok = read_passphrase(request, PASSWORD_EXISTING) &&
             report(request, module->vendor->check_backup(&request->backup)) &&
             (request->check_only || restore_checked(request, module));
    if (ok)
        print_summary(request->check_only ? "A good backup of" : "Restored", &request->backup);
    if (descriptor >= 0)
        close(descriptor);
    return ok;
}

static int run(int argc, char **argv, bool (*action)(struct request *, const struct module *))
{
    struct request request = { .backup.size = sizeof(request.backup) };
    const struct command_option options[] = {
        { "token", &request.token, NULL },
        { "so-pin-file", &request.so_pin_file, NULL },
        { "passphrase-file", &request.passphrase_file, NULL },
        { "yes", NULL, &request.yes },
        { action == restore ? "check" : NULL, NULL, &request.check_only },
        { "drop-keys", NULL, &request.drop_keys },
        { 0 },
    };
    struct module module;

    if (!command_parse(argc, argv, options, 1))
        return EXIT_USAGE;
    request.path = argv[optind];
    if (request.path == NULL || request.path[0] == '\0' || strcmp(request.path, "-") == 0)
        return command_refuse("the name of a file must follow", argv[0]);
    bool ok = module_open(&module, false) && action(&request, &module);
    secret_free(request.passphrase);
    secret_free(request.so_pin);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int run_backup(int argc, char **argv)
{
    return run(argc, argv, back_up);
}

static int run_restore(int argc, char **argv)
{
    return run(argc, argv, restore);
}

const struct command backup_command = {
    .name = "backup",
    .summary = "Save a whole token in one encrypted file",
    .help = "Usage: gpuhsm backup [--token TOKEN] [OPTION...] FILE\n"
            "Save a token, which may be in use, with its PINs and all its keys, unextractable\n"
            "ones too. It takes the SO PIN. The passphrase alone protects the file.\n"
            "\n"
            "  --token TOKEN           A label or URI; needed if there are several\n"
            "  --so-pin-file FILE      Instead of GPUHSM_SO_PIN or a prompt\n"
            "  --passphrase-file FILE  Instead of GPUHSM_PASSPHRASE or a prompt\n"
            "  --yes                   Overwrite FILE without asking\n"
            "\n"
            "Example:\n"
            "  gpuhsm backup --token web web.backup\n",
    .run = run_backup,
};

const struct command restore_command = {
    .name = "restore",
    .summary = "Bring a token back from a backup",
    .help = "Usage: gpuhsm restore [OPTION...] FILE\n"
            "Add the token that FILE holds to the store, with the PINs that it had then. If a\n"
            "token has its label already, say what it would lose, ask, and replace it; that\n"
            "takes its SO PIN.\n"
            "\n"
            "  --token LABEL           Restore under this label\n"
            "  --check                 Only read the whole file, and say what it holds\n"
            "  --drop-keys             Replace a token even if it has keys that FILE lacks\n"
            "  --passphrase-file FILE  Instead of GPUHSM_PASSPHRASE or a prompt\n"
            "  --so-pin-file FILE      Instead of GPUHSM_SO_PIN or a prompt\n"
            "  --yes                   Replace without asking\n"
            "\n"
            "Examples:\n"
            "  gpuhsm restore web.backup\n"
            "  gpuhsm restore --token web-in-may web.backup\n",
    .run = run_restore,
};
