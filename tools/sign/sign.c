/* The command lines of gpuhsm sign and gpuhsm verify. */
#include "tools/command.h"
#include "tools/io/outfile.h"
#include "tools/io/output.h"
#include "tools/io/password.h"
#include "tools/sign/stream.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

struct arguments {
    const char *token, *key, *pin_file, *hash, *salt_length, *format, *digests, *files;
};

static const char *find_conflict(const struct arguments *given, const struct sign_options *options,
                                 const struct signer *signer)
{
    if ((options->argument_count > 0) + (given->digests != NULL) + (given->files != NULL) != 1)
        return "give one of: files, --files LIST or --digests LIST";
    if (options->lists_digests && (options->files.directory != NULL || options->files.replace))
        return "--directory and --force are for files; the results of --digests go to standard output";
    if (options->lists_digests && options->files.encoding == ENCODING_BINARY)
        return "--digests prints lines, so --format must be hex or base64";
    if (options->files.directory != NULL && options->files.directory[0] == '\0')
        return "--directory needs a name";
    if (given->salt_length != NULL && !signer->pss)
        return "--salt-length needs --pss";
    if (options->list != NULL && given->pin_file != NULL && strcmp(options->list, "-") == 0 &&
        strcmp(given->pin_file, "-") == 0)
        return "the list and the PIN cannot both come from standard input";
    return NULL;
}

static bool parse_format(const char *name, enum encoding *encoding)
{
    static const char *const names[] = {
        [ENCODING_BINARY] = "binary", [ENCODING_HEX] = "hex", [ENCODING_BASE64] = "base64"
    };

    for (*encoding = ENCODING_BINARY; *encoding <= ENCODING_BASE64; ++*encoding) {
        if (strcmp(name, names[*encoding]) == 0)
            return true;
    }
    output_error("--format takes binary, hex or base64, not \"%s\"", name);
    return false;
}

static bool parse(int argc, char **argv, struct arguments *given, struct sign_options *options,
                  struct signer *signer)
{
    const struct command_option table[] = {
        { "token", .value = &given->token },
        { "key", .value = &given->key },
        { "pin-file", .value = &given->pin_file },
        { "hash", .value = &given->hash },
        { "pss", .flag = &signer->pss },
        { "salt-length", .value = &given->salt_length },
        { "digests", .value = &given->digests },
        { "files", .value = &given->files },
        { "directory", .value = &options->files.directory },
        { "quiet", .flag = &options->quiet },
        /* For verify, the table ends here. */
        { signer->verifies ? NULL : "format", .value = &given->format },
        { "raw", .flag = &signer->raw },
        { "force", .flag = &options->files.replace },
        { 0 },
    };

    if (!command_parse(argc, argv, table, argc))
        return false;
    options->arguments = argv + optind;
    options->argument_count = (size_t)(argc - optind);
    options->lists_digests = given->digests != NULL;
    options->list = options->lists_digests ? given->digests : given->files;
    options->files.encoding = options->lists_digests ? ENCODING_HEX : ENCODING_BINARY;
    if (given->format != NULL && !parse_format(given->format, &options->files.encoding))
        return false;
    if (given->salt_length != NULL &&
        !command_number("--salt-length", given->salt_length, 0, ITEM_MAX_SIGNATURE, &signer->salt_size))
        return false;
    if (given->hash != NULL && (signer->hash = hash_find(given->hash)) == NULL) {
        output_error("--hash takes sha1, sha224, sha256, sha384, sha512 or sha3-224 to sha3-512, not \"%s\"",
                     given->hash);
        return false;
    }

    const char *conflict = find_conflict(given, options, signer);
    if (conflict != NULL)
        command_usage_error(conflict);
    return conflict == NULL;
}

/* Verifying needs no PIN, unless the public key is a private object. */
static bool needs_login(const struct target *target, const struct arguments *given, bool verifies)
{
    size_t visible = 0;

    if (!verifies)
        return true;
    free(target_find_all(target, CKO_PUBLIC_KEY, &visible));
    return visible == 0 &&
           (given->pin_file != NULL || getenv(password_pin.variable) != NULL || target->pin_file != NULL);
}

static bool can_take(const struct signer *signer, const struct sign_options *options)
{
    if (options->lists_digests && signer->hash == NULL)
        output_error("EdDSA and ML-DSA sign whole messages, so they take files and not digests");
    return !options->lists_digests || signer->hash != NULL;
}

static int run(int argc, char **argv, bool verifies)
{
    struct arguments given = { 0 };
    struct module module;
    struct target target;
    struct signer signer = { .target = &target,
                             .verifies = verifies,
                             .salt_size = CK_UNAVAILABLE_INFORMATION };
    struct sign_options options = { .files = { .signer = &signer, .mode = outfile_mode(DEFFILEMODE) } };

    if (!parse(argc, argv, &given, &options, &signer))
        return EXIT_USAGE;
    bool ok = module_open(&module, false) && target_open(&target, &module, given.token, given.key, 0) &&
              (!needs_login(&target, &given, verifies) || target_login(&target, CKU_USER, given.pin_file)) &&
              signer_open(&signer) && can_take(&signer, &options) && stream_run(&options);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int run_sign(int argc, char **argv)
{
    return run(argc, argv, false);
}

static int run_verify(int argc, char **argv)
{
    return run(argc, argv, true);
}

#define SHARED_OPTIONS                                                                                       \
    "Options:\n"                                                                                             \
    "  --key KEY        A label or a PKCS#11 URI (default: the token's only key)\n"                          \
    "  --token TOKEN    A label or a PKCS#11 URI (default: the only token)\n"                                \
    "  --hash HASH      sha256 (default), sha1, sha224, sha384, sha512, or sha3-224 to sha3-512\n"           \
    "  --pss            RSA with PSS padding instead of PKCS#1 v1.5\n"                                       \
    "  --salt-length N  Bytes of PSS salt (default: as many as the hash has)\n"                              \
    "  --files LIST     Take the files' names from LIST, one to a line\n"                                    \
    "  --directory DIR  Signatures are DIR/FILE.sig instead of FILE.sig\n"

const struct command sign_command = {
    .name = "sign",
    .summary = "Sign many files, or a stream of digests",
    .help = "Usage: gpuhsm sign [OPTION...] FILE...\n"
            "   or: gpuhsm sign [OPTION...] --files LIST\n"
            "   or: gpuhsm sign [OPTION...] --digests LIST\n"
            "Sign each FILE into FILE.sig, or sign digests. A LIST of - is standard input.\n"
            "\n" SHARED_OPTIONS "  --force          Replace signature files that exist\n"
            "  --digests LIST   Read hex digests or sha256sum lines, and for each print\n"
            "                   \"DIGEST SIGNATURE [NAME]\" or \"error on line N\", in order\n"
            "  --format FORMAT  binary (default for files), hex (for digests) or base64\n"
            "  --raw            ECDSA as r and s side by side, as in JWS, instead of DER\n"
            "  --pin-file FILE  Read the PIN from FILE (default: GPUHSM_PIN, or ask)\n"
            "  --quiet          Show no progress bar\n"
            "\n"
            "A bad line or file is reported, the rest are done, and the exit status is 1.\n"
            "\n"
            "Examples:\n"
            "  gpuhsm sign --key release *.tar.gz\n"
            "  find site -type f | gpuhsm sign --key release --files - --directory sigs\n"
            "  sha256sum *.deb | gpuhsm sign --key 'pkcs11:id=%01' --digests - >signed.txt\n",
    .run = run_sign,
};

const struct command verify_command = {
    .name = "verify",
    .summary = "Verify the signatures of many files or digests",
    .help = "Usage: gpuhsm verify [OPTION...] FILE...\n"
            "   or: gpuhsm verify [OPTION...] --files LIST\n"
            "   or: gpuhsm verify [OPTION...] --digests LIST\n"
            "Check what gpuhsm sign made against a public key on the token, and print OK or\n"
            "FAILED for each. Signatures may be binary, hex or base64. A LIST of - is\n"
            "standard input.\n"
            "\n" SHARED_OPTIONS "  --digests LIST   Read lines of \"DIGEST SIGNATURE [NAME]\"\n"
            "  --pin-file FILE  Needed only if the public key is a private object\n"
            "  --quiet          Print nothing but the failures, on standard error\n"
            "\n"
            "The exit status is 0 only if there was a signature and every one is right.\n"
            "\n"
            "Examples:\n"
            "  gpuhsm verify --key release *.tar.gz\n"
            "  gpuhsm verify --key release --quiet --digests signed.txt\n",
    .run = run_verify,
};
