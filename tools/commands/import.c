/* gpuhsm import: a key, its public half and its certificates, in one transaction and under one id. */
#include "common/secret.h"
#include "tools/command.h"
#include "tools/io/output.h"
#include "tools/io/password.h"
#include "tools/token/key_attributes.h"
#include "tools/token/key_usage.h"
#include "tools/token/labels.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(KEYFILE_MAX_CERTIFICATES + 2 <= GPUHSM_MAX_CREATE, "a file's objects fit one call");

struct import {
    struct names names;
    const char *pin_file, *passphrase_file, *type, *format;
    struct uses uses;

    CK_KEY_TYPE key_type; /* CK_UNAVAILABLE_INFORMATION if there are only certificates */
    char *passphrase;
    struct keyfile file;
    struct target target;
    CK_OBJECT_CLASS class;    /* of the first object, which stands for the file */
    const EVP_PKEY *identity; /* the file's key, or else that of its leaf; may be NULL */
    bool has_public_half;     /* the token has it already */
    struct blueprint *blueprints;
    size_t count;
};

static const char *ask_passphrase(void *context)
{
    struct import *job = context;

    job->passphrase =
        password_read(&password_passphrase, job->passphrase_file, job->file.path, PASSWORD_EXISTING);
    return job->passphrase;
}

static bool is_about_our_key(const struct import *job, CK_OBJECT_HANDLE object)
{
    uint8_t ours[SHA_DIGEST_LENGTH], theirs[SHA_DIGEST_LENGTH];
    EVP_PKEY *key = material_read_public_key(&job->target, object);
    bool same = material_key_id(job->identity, ours) && material_key_id(key, theirs) &&
                memcmp(ours, theirs, sizeof(ours)) == 0;

    EVP_PKEY_free(key);
    return same;
}

/* An id is shared only with the other parts of the same key. *holder is what stands in the way, or 0. */
static bool check_id(struct import *job, CK_OBJECT_HANDLE *holder)
{
    size_t count;
    CK_OBJECT_HANDLE *objects = names_find_id(&job->names, &job->target, &count);

    *holder = CK_INVALID_HANDLE;
    job->has_public_half = false;
    if (objects == NULL)
        return false;
    for (size_t i = 0; i < count && *holder == CK_INVALID_HANDLE; i++) {
        CK_OBJECT_CLASS class = target_number(&job->target, objects[i], CKA_CLASS);

        if (class == job->class || (class == CKO_CERTIFICATE && job->file.leaf != NULL) ||
            !is_about_our_key(job, objects[i]))
            *holder = objects[i];
        job->has_public_half |= class == CKO_PUBLIC_KEY;
    }
    free(objects);
    return true;
}

/* Takes the id of the token's private key that the file is about, if there is one. */
static bool adopt_id(struct import *job, bool *adopted)
{
    CK_OBJECT_CLASS class = CKO_PRIVATE_KEY;
    uint8_t *info = NULL;
    int size = i2d_PUBKEY(job->identity, &info);
    CK_ATTRIBUTE wanted[] = { { CKA_CLASS, &class, sizeof(class) },
                              { CKA_PUBLIC_KEY_INFO, info, size > 0 ? (size_t)size : 0 } };
    size_t count, id_size = 0;
    CK_OBJECT_HANDLE *keys = target_search(&job->target, wanted, 2, &count);
    void *id = count > 0 ? target_attribute(&job->target, keys[0], CKA_ID, &id_size) : NULL;
    bool ok = keys != NULL;

    *adopted = id != NULL && id_size > 0 && id_size <= NAMES_MAX_ID;
    if (*adopted)
        memcpy(job->names.id, id, job->names.id_size = id_size);
    OPENSSL_free(info);
    free(keys);
    free(id);
    return ok;
}

static bool choose_id(struct import *job)
{
    struct names *names = &job->names;
    bool given = names->hex_id != NULL, adopted = false;
    CK_OBJECT_HANDLE holder;

    if (job->class == CKO_SECRET_KEY)
        return names_choose_unused_id(names, &job->target, job->file.path);
    if (!given && !job->file.is_private && job->identity != NULL && !adopt_id(job, &adopted))
        return false;
    if (!given && !adopted) {
        if (!material_key_id(job->identity, names->id))
            return names_draw_id(names, &job->target);
        names->id_size = SHA_DIGEST_LENGTH;
    }
    if (!check_id(job, &holder))
        return false;
    if (holder == CK_INVALID_HANDLE)
        return true;
    /* A certificate under another id than its key's would be of no use. */
    if (given || (adopted && job->file.leaf != NULL)) {
        names_report_taken(names, &job->target, holder, job->file.path);
        return false;
    }
    /* A second copy under another label, which Java and NSS can only tell from the first by its id. */
    job->has_public_half = false;
    return names_draw_id(names, &job->target);
}

static struct blueprint *begin_object(struct import *job, CK_OBJECT_CLASS class)
{
    struct blueprint *blueprint = &job->blueprints[job->count++];

    blueprint_begin(blueprint, class);
    return blueprint;
}

static void plan_key(struct import *job, CK_OBJECT_CLASS class)
{
    struct blueprint *blueprint = begin_object(job, class);

    blueprint_add_names(blueprint, &job->names);
    uses_add(&job->uses, blueprint, class);
    if (class == CKO_SECRET_KEY) {
        blueprint_add_number(blueprint, CKA_KEY_TYPE, job->key_type);
        blueprint_add(blueprint, CKA_VALUE, job->file.secret.data, job->file.secret.size);
    } else {
        material_add_key(blueprint, job->file.key, class == CKO_PRIVATE_KEY);
    }
    if (job->file.leaf != NULL)
        material_add_subject(blueprint, job->file.leaf);
}

/*
 * Java finds an issuer by its subject, and would take a label for an alias. The fingerprint as id gives it a
 * URI. Keys share their issuers, so one that the token has is not stored again.
 */
static bool plan_issuer(struct import *job, const X509 *certificate)
{
    struct blueprint *blueprint = begin_object(job, CKO_CERTIFICATE);
    size_t count;

    material_add_certificate(blueprint, certificate);
    CK_OBJECT_HANDLE *same = target_search(&job->target, blueprint->items, blueprint->count, &count);
    if (same == NULL)
        return false;
    free(same);
    if (count > 0 && !blueprint->failed) {
        blueprint_clear(&job->blueprints[--job->count]);
        return true;
    }
    uint8_t *id = blueprint_reserve(blueprint, CKA_ID, SHA_DIGEST_LENGTH);
    blueprint->failed |= id == NULL || !X509_digest(certificate, EVP_sha1(), id, NULL);
    return true;
}

static bool plan(struct import *job)
{
    const struct keyfile *file = &job->file;

    if ((job->blueprints = calloc(GPUHSM_MAX_CREATE, sizeof(*job->blueprints))) == NULL)
        return keyfile_refuse(file, "out of memory");
    if (job->class == CKO_PRIVATE_KEY || job->class == CKO_SECRET_KEY)
        plan_key(job, job->class);
    if (file->key != NULL && !job->has_public_half)
        plan_key(job, CKO_PUBLIC_KEY);
    if (file->leaf != NULL) {
        struct blueprint *blueprint = begin_object(job, CKO_CERTIFICATE);
        blueprint_add_names(blueprint, &job->names);
        material_add_certificate(blueprint, file->leaf);
    }
    for (int i = 0; i < sk_X509_num(file->others); i++) {
        if (!plan_issuer(job, sk_X509_value(file->others, i)))
            return false;
    }
    return true;
}

static bool explain(const struct import *job, CK_RV rv)
{
    CK_MECHANISM_INFO rsa;
    int bits = job->file.key != NULL ? EVP_PKEY_get_bits(job->file.key) : 0;

    if (job->class == CKO_SECRET_KEY && rv == CKR_ATTRIBUTE_VALUE_INVALID)
        return keyfile_refuse(&job->file, "the key has %zu bytes; %s", job->file.secret.size,
                              job->key_type == CKK_AES ? "AES keys have 16, 24 or 32" : "that is too many");
    if (job->key_type == CKK_RSA &&
        job->target.module->p11->C_GetMechanismInfo(job->target.slot, CKM_RSA_PKCS, &rsa) == CKR_OK &&
        ((CK_ULONG)bits < rsa.ulMinKeySize || (CK_ULONG)bits > rsa.ulMaxKeySize))
        return keyfile_refuse(&job->file, "the key has %d bits; RSA keys have %lu to %lu", bits,
                              rsa.ulMinKeySize, rsa.ulMaxKeySize);
    if (rv == CKR_ATTRIBUTE_VALUE_INVALID || rv == CKR_TEMPLATE_INCONSISTENT || rv == CKR_TEMPLATE_INCOMPLETE)
        return keyfile_refuse(&job->file, "the key is damaged: its numbers do not fit together");
    return keyfile_refuse(&job->file, "cannot import into token \"%s\": %s", job->target.label,
                          module_error(rv));
}

static bool store(const struct import *job)
{
    struct gpuhsm_template templates[GPUHSM_MAX_CREATE];
    CK_OBJECT_HANDLE made[GPUHSM_MAX_CREATE];

    for (size_t i = 0; i < job->count; i++) {
        if (job->blueprints[i].failed)
            return keyfile_refuse(&job->file, "out of memory");
        templates[i] = (struct gpuhsm_template){ job->blueprints[i].items, job->blueprints[i].count };
    }
    CK_RV rv = job->target.module->vendor->create_objects(job->target.session, templates, job->count, made);
    if (rv != CKR_OK)
        return explain(job, rv);
    for (size_t i = 0; i < job->count; i++) {
        target_print_uri(stdout, &job->target, made[i]);
        putchar('\n');
    }
    return true;
}

static bool examine(struct import *job)
{
    const struct keyfile *file = &job->file;

    if (file->secret_format != KEYFILE_NO_SECRET) {
        job->class = CKO_SECRET_KEY;
    } else if (file->key == NULL) {
        job->class = CKO_CERTIFICATE;
        job->key_type = CK_UNAVAILABLE_INFORMATION;
        job->identity = X509_get0_pubkey(file->leaf);
    } else if (material_check(file)) {
        job->class = file->is_private ? CKO_PRIVATE_KEY : CKO_PUBLIC_KEY;
        job->key_type = material_key_type(file->key);
        job->identity = file->key;
    } else {
        return false;
    }
    return uses_check(&job->uses, job->key_type, file->path);
}

static bool import(struct import *job, const struct module *module)
{
    return target_open(&job->target, module, job->names.token, NULL, CKF_RW_SESSION) &&
           keyfile_read(&job->file) && examine(job) && target_login(&job->target, CKU_USER, job->pin_file) &&
           names_label_is_free(&job->names, &job->target, job->class, job->file.path) && choose_id(job) &&
           plan(job) && store(job);
}

static bool parse_secret_options(struct import *job)
{
    static const char *const formats[] = {
        [KEYFILE_RAW] = "raw", [KEYFILE_HEX] = "hex", [KEYFILE_BASE64] = "base64"
    };

    if (job->type == NULL && job->format == NULL)
        return true;
    for (enum keyfile_secret_format format = KEYFILE_RAW; format <= KEYFILE_BASE64; format++) {
        if (job->format != NULL && strcasecmp(job->format, formats[format]) == 0)
            job->file.secret_format = format;
    }
    bool is_aes = job->type != NULL && strcasecmp(job->type, "aes") == 0;
    job->key_type = is_aes ? CKK_AES : CKK_GENERIC_SECRET;
    if (job->file.secret_format != KEYFILE_NO_SECRET && job->type != NULL &&
        (is_aes || strcasecmp(job->type, "hmac") == 0))
        return true;
    output_error(
        "a secret key takes --type aes or hmac, and --format raw, hex or base64; other files take neither");
    return false;
}

static int run(int argc, char **argv)
{
    struct import job = { .file = { .ask = ask_passphrase, .context = &job } };
    const struct command_option options[] = {
        { "token", &job.names.token, NULL },
        { "label", &job.names.label, NULL },
        { "id", &job.names.hex_id, NULL },
        { "type", &job.type, NULL },
        { "format", &job.format, NULL },
        { "extractable", NULL, &job.uses.extractable },
        { "wrap", NULL, &job.uses.wrap },
        { "derive", NULL, &job.uses.derive },
        { "pin-file", &job.pin_file, NULL },
        { "passphrase-file", &job.passphrase_file, NULL },
        { 0 },
    };
    struct module module;

    if (!command_parse(argc, argv, options, 1) || !names_check(&job.names, NAMES_TO_MAKE) ||
        !parse_secret_options(&job))
        return EXIT_USAGE;
    if ((job.file.path = argv[optind]) == NULL)
        return command_refuse("a file must follow", argv[0]);
    if (!module_open(&module, false))
        return EXIT_FAILURE;
    bool ok = import(&job, &module);
    for (size_t i = 0; i < job.count; i++)
        blueprint_clear(&job.blueprints[i]);
    free(job.blueprints);
    keyfile_clear(&job.file);
    secret_free(job.passphrase);
    module_close();
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command import_command = {
    .name = "import",
    .summary = "Bring in a key and its certificates from a file",
    .help = "Usage: gpuhsm import [--token TOKEN] --label LABEL [OPTION...] FILE\n"
            "Store the key, its public half and the certificates that FILE holds, all or\n"
            "none, and print their URIs. FILE is PEM, DER, PKCS#12 or PKCS#7, encrypted or\n"
            "not; \"-\" is standard input. A certificate alone joins the key that it is for.\n"
            "\n"
            "  --token TOKEN           A label or URI; needed if there are several\n"
            "  --label LABEL           The name of the key and of its certificate\n"
            "  --id HEX                Their id (default: a hash of the public key)\n"
            "  --extractable           Let the key be wrapped later\n"
            "  --wrap                  For RSA or AES: wrap other keys, and do not decrypt\n"
            "  --derive                For EC: allow ECDH\n"
            "  --type TYPE             aes or hmac, if FILE is a bare secret key\n"
            "  --format FORMAT         How that key is written: raw, hex or base64\n"
            "  --pin-file FILE         Instead of GPUHSM_PIN or a prompt\n"
            "  --passphrase-file FILE  Instead of GPUHSM_PASSPHRASE or a prompt\n"
            "\n"
            "Examples:\n"
            "  gpuhsm import --token web --label www identity.p12\n"
            "  cat privkey.pem fullchain.pem | gpuhsm import --token web --label www -\n"
            "  gpuhsm import --token web --label kek --type aes --format hex --wrap kek.txt\n",
    .run = run,
};
