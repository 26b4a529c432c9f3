/* gpuhsm import: a key, its public half and its certificates, in one transaction and under one id. */
#include "common/secret.h"
#include "tools/command.h"
#include "tools/io/output.h"
#include "tools/io/password.h"
#include "tools/token/key_attributes.h"
#include "tools/token/labels.h"

#include <openssl/core_names.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(KEYFILE_MAX_CERTIFICATES + 2 <= GPUHSM_MAX_CREATE, "a file's objects fit one call");

struct import {
    struct labels labels;
    const char *pin_file, *passphrase_file, *key_passphrase_file, *type, *format;
    struct key_usage usage;

    CK_KEY_TYPE key_type; /* CK_UNAVAILABLE_INFORMATION if there are only certificates */
    char *passphrase;
    struct keyfile file;
    struct target target;
    CK_OBJECT_CLASS class;    /* of the first object, which stands for the file */
    const EVP_PKEY *identity; /* the file's key, or else that of its leaf; may be NULL */
    bool has_public_half;     /* the token has it already */
    struct template templates[GPUHSM_MAX_CREATE];
    size_t count;
};

static const char *ask_passphrase(void *context, bool second)
{
    static const struct password_source own = { "key's own passphrase", "--key-passphrase-file",
                                                "GPUHSM_KEY_PASSPHRASE" };
    struct import *request = context;

    secret_free(request->passphrase);
    request->passphrase = password_read(second ? &own : &password_passphrase,
                                        second ? request->key_passphrase_file : request->passphrase_file,
                                        request->file.path, PASSWORD_EXISTING);
    return request->passphrase;
}

static bool is_about_our_key(const struct import *request, CK_OBJECT_HANDLE object)
{
    uint8_t ours[SHA_DIGEST_LENGTH], theirs[SHA_DIGEST_LENGTH];
    EVP_PKEY *key = key_attributes_read_public_key(&request->target, object);
    bool same = key_attributes_key_id(request->identity, ours) && key_attributes_key_id(key, theirs) &&
                memcmp(ours, theirs, sizeof(ours)) == 0;

    EVP_PKEY_free(key);
    return same;
}

/* An id is shared only with the other parts of the same key. *holder is what stands in the way, or 0. */
static bool check_id(struct import *request, CK_OBJECT_HANDLE *holder)
{
    size_t count;
    CK_OBJECT_HANDLE *objects = labels_find_id(&request->labels, &request->target, &count);

    *holder = CK_INVALID_HANDLE;
    request->has_public_half = false;
    if (objects == NULL)
        return false;
    for (size_t i = 0; i < count && *holder == CK_INVALID_HANDLE; i++) {
        CK_OBJECT_CLASS class = target_number(&request->target, objects[i], CKA_CLASS);

        if (class == request->class || (class == CKO_CERTIFICATE && request->file.leaf != NULL) ||
            !is_about_our_key(request, objects[i]))
            *holder = objects[i];
        request->has_public_half |= class == CKO_PUBLIC_KEY;
    }
    free(objects);
    return true;
}

/*
 * An attribute by which the token's keys are found, however the file spells this one: as RSA-PSS, or with
 * its curve's parameters or a compressed point. The value is for OPENSSL_free.
 */
static CK_ATTRIBUTE describe_key(const EVP_PKEY *key)
{
    BIGNUM *modulus = NULL;
    EVP_PKEY *plain = NULL;
    uint8_t *value = NULL;
    int size = 0;

    if (EVP_PKEY_get_bn_param(key, OSSL_PKEY_PARAM_RSA_N, &modulus)) {
        if ((value = OPENSSL_malloc((size_t)BN_num_bytes(modulus))) != NULL)
            size = BN_bn2bin(modulus, value);
        BN_free(modulus);
        return (CK_ATTRIBUTE){ CKA_MODULUS, value, (size_t)size };
    }
    if (EVP_PKEY_is_a(key, "EC") && (plain = EVP_PKEY_dup((EVP_PKEY *)key)) != NULL) {
        (void)EVP_PKEY_set_utf8_string_param(plain, OSSL_PKEY_PARAM_EC_ENCODING, OSSL_PKEY_EC_ENCODING_GROUP);
        (void)EVP_PKEY_set_utf8_string_param(plain, OSSL_PKEY_PARAM_EC_POINT_CONVERSION_FORMAT,
                                             OSSL_PKEY_EC_POINT_CONVERSION_FORMAT_UNCOMPRESSED);
    }
    size = i2d_PUBKEY(plain != NULL ? plain : key, &value);
    EVP_PKEY_free(plain);
    return (CK_ATTRIBUTE){ CKA_PUBLIC_KEY_INFO, value, size > 0 ? (size_t)size : 0 };
}

/* Takes the id of the private key that the file is about. A private key takes that of its labelled public
 * half. */
static bool adopt_id(struct import *request, bool *adopted)
{
    CK_OBJECT_CLASS class = request->file.is_private ? CKO_PUBLIC_KEY : CKO_PRIVATE_KEY;
    CK_ATTRIBUTE wanted[] = { { CKA_CLASS, &class, sizeof(class) },
                              describe_key(request->identity),
                              { CKA_LABEL, (void *)request->labels.label, strlen(request->labels.label) } };
    size_t count, id_size = 0;
    CK_OBJECT_HANDLE *keys =
        target_search(&request->target, wanted, request->file.is_private ? 3 : 2, &count);
    void *id = count > 0 ? target_attribute(&request->target, keys[0], CKA_ID, &id_size) : NULL;
    bool ok = keys != NULL;

    *adopted = id != NULL && id_size > 0 && id_size <= LABELS_MAX_ID;
    if (*adopted)
        memcpy(request->labels.id, id, request->labels.id_size = id_size);
    OPENSSL_free(wanted[1].pValue);
    free(keys);
    free(id);
    return ok;
}

static bool choose_id(struct import *request)
{
    struct labels *labels = &request->labels;
    bool given = labels->hex_id != NULL, adopted = false;
    CK_OBJECT_HANDLE holder;

    if (request->class == CKO_SECRET_KEY)
        return labels_choose_unused_id(labels, &request->target, request->file.path);
    if (!given && request->identity != NULL && !adopt_id(request, &adopted))
        return false;
    if (!given && !adopted) {
        if (!key_attributes_key_id(request->identity, labels->id))
            return labels_generate_id(labels, &request->target);
        labels->id_size = SHA_DIGEST_LENGTH;
    }
    if (!check_id(request, &holder))
        return false;
    if (holder == CK_INVALID_HANDLE)
        return true;
    /* A certificate under another id than its key's would be of no use. */
    if (given || (adopted && request->file.leaf != NULL)) {
        if (labels_check_unused(labels, &request->target, request->class, request->file.path))
            labels_report_taken(labels, &request->target, holder, request->file.path);
        return false;
    }
    /* A second copy under another label, which Java and NSS can only tell from the first by its id. */
    request->has_public_half = false;
    return labels_generate_id(labels, &request->target);
}

static struct template *begin_object(struct import *request, CK_OBJECT_CLASS class)
{
    struct template *template = &request->templates[request->count++];

    template_begin(template, class);
    return template;
}

static void plan_key(struct import *request, CK_OBJECT_CLASS class)
{
    struct template *template = begin_object(request, class);

    template_add_labels(template, &request->labels);
    template_add_usage(template, &request->usage, class);
    if (class == CKO_SECRET_KEY) {
        template_add_number(template, CKA_KEY_TYPE, request->key_type);
        template_add(template, CKA_VALUE, request->file.secret.data, request->file.secret.size);
    } else {
        key_attributes_add_key(template, request->file.key, class == CKO_PRIVATE_KEY);
    }
    if (request->file.leaf != NULL)
        key_attributes_add_subject(template, request->file.leaf);
}

/*
 * Java finds an issuer by its subject, and would take a label for an alias. The fingerprint as id gives it a
 * URI. Keys share their issuers, so one that the token has is not stored again.
 */
static bool plan_issuer(struct import *request, const X509 *certificate)
{
    struct template *template = begin_object(request, CKO_CERTIFICATE);
    size_t count;

    key_attributes_add_certificate(template, certificate);
    CK_OBJECT_HANDLE *same = target_search(&request->target, template->items, template->count, &count);
    if (same == NULL)
        return false;
    free(same);
    if (count > 0 && !template->failed) {
        template_clear(&request->templates[--request->count]);
        return true;
    }
    template_add_number(template, CKA_CERTIFICATE_CATEGORY, CK_CERTIFICATE_CATEGORY_AUTHORITY);
    uint8_t *id = template_reserve(template, CKA_ID, SHA_DIGEST_LENGTH);
    template->failed |= id == NULL || !X509_digest(certificate, EVP_sha1(), id, NULL);
    return true;
}

static bool plan(struct import *request)
{
    const struct keyfile *file = &request->file;

    if (request->class == CKO_PRIVATE_KEY || request->class == CKO_SECRET_KEY)
        plan_key(request, request->class);
    if (file->key != NULL && !request->has_public_half)
        plan_key(request, CKO_PUBLIC_KEY);
    if (file->leaf != NULL) {
        struct template *template = begin_object(request, CKO_CERTIFICATE);
        template_add_labels(template, &request->labels);
        key_attributes_add_certificate(template, file->leaf);
    }
    for (int i = 0; i < sk_X509_num(file->others); i++) {
        if (!plan_issuer(request, sk_X509_value(file->others, i)))
            return false;
    }
    return true;
}

static bool explain(const struct import *request, CK_RV rv)
{
    CK_MECHANISM_INFO rsa;
    int bits = request->file.key != NULL ? EVP_PKEY_get_bits(request->file.key) : 0;

    if (request->class == CKO_SECRET_KEY && rv == CKR_ATTRIBUTE_VALUE_INVALID)
        return keyfile_refuse(&request->file, "the key has %zu bytes; %s", request->file.secret.size,
                              request->key_type == CKK_AES ? "AES keys have 16, 24 or 32"
                                                           : "that is too many");
    if (request->key_type == CKK_RSA &&
        request->target.module->p11->C_GetMechanismInfo(request->target.slot, CKM_RSA_PKCS, &rsa) == CKR_OK &&
        ((CK_ULONG)bits < rsa.ulMinKeySize || (CK_ULONG)bits > rsa.ulMaxKeySize))
        return keyfile_refuse(&request->file, "the key has %d bits; RSA keys have %lu to %lu", bits,
                              rsa.ulMinKeySize, rsa.ulMaxKeySize);
    if (rv == CKR_ATTRIBUTE_VALUE_INVALID || rv == CKR_TEMPLATE_INCONSISTENT || rv == CKR_TEMPLATE_INCOMPLETE)
        return keyfile_refuse(&request->file, "the key is damaged: its numbers do not fit together");
    return keyfile_refuse(&request->file, "cannot import into token \"%s\": %s", request->target.label,
                          module_error(rv));
}

static CK_RV store(const struct import *request)
{
    struct gpuhsm_template templates[GPUHSM_MAX_CREATE];
    CK_OBJECT_HANDLE made[GPUHSM_MAX_CREATE];

    for (size_t i = 0; i < request->count; i++) {
        if (request->templates[i].failed)
            return CKR_HOST_MEMORY;
        templates[i] = (struct gpuhsm_template){ request->templates[i].items, request->templates[i].count };
    }
    CK_RV rv = request->target.module->vendor->create_objects(request->target.session, templates,
                                                              request->count, made);
    for (size_t i = 0; rv == CKR_OK && i < request->count; i++) {
        target_print_uri(stdout, &request->target, made[i]);
        putchar('\n');
    }
    return rv;
}

static bool classify(struct import *request)
{
    const struct keyfile *file = &request->file;

    if (file->secret_format != KEYFILE_NO_SECRET) {
        request->class = CKO_SECRET_KEY;
    } else if (file->key == NULL) {
        request->class = CKO_CERTIFICATE;
        request->key_type = CK_UNAVAILABLE_INFORMATION;
        request->identity = X509_get0_pubkey(file->leaf);
    } else if (key_attributes_check(file)) {
        request->class = file->is_private ? CKO_PRIVATE_KEY : CKO_PUBLIC_KEY;
        request->key_type = key_attributes_key_type(file->key);
        request->identity = file->key;
    } else {
        return false;
    }
    if (request->usage.wrap && file->key != NULL && EVP_PKEY_is_a(file->key, "RSA-PSS"))
        return keyfile_refuse(file, "--wrap is not for RSA-PSS keys, which only sign");
    return key_usage_check(&request->usage, request->key_type, file->path);
}

static bool import(struct import *request, const struct module *module)
{
    CK_RV rv = GPUHSM_NAME_TAKEN;
    bool ok = target_open(&request->target, module, request->labels.token, NULL, CKF_RW_SESSION) &&
              keyfile_read(&request->file) && classify(request) &&
              target_login(&request->target, CKU_USER, request->pin_file);

    while (ok && rv == GPUHSM_NAME_TAKEN) {
        ok = labels_begin_checks(&request->target) && choose_id(request) &&
             labels_check_unused(&request->labels, &request->target, request->class, request->file.path) &&
             plan(request);
        if (ok)
            rv = store(request);
        while (request->count > 0)
            template_clear(&request->templates[--request->count]);
    }
    return ok && (rv == CKR_OK || explain(request, rv));
}

static bool parse_secret_options(struct import *request)
{
    static const char *const formats[] = {
        [KEYFILE_RAW] = "raw", [KEYFILE_HEX] = "hex", [KEYFILE_BASE64] = "base64"
    };

    if (request->type == NULL && request->format == NULL)
        return true;
    for (enum keyfile_secret_format format = KEYFILE_RAW; format <= KEYFILE_BASE64; format++) {
        if (request->format != NULL && strcasecmp(request->format, formats[format]) == 0)
            request->file.secret_format = format;
    }
    bool is_aes = request->type != NULL && strcasecmp(request->type, "aes") == 0;
    request->key_type = is_aes ? CKK_AES : CKK_GENERIC_SECRET;
    if (request->file.secret_format != KEYFILE_NO_SECRET && request->type != NULL &&
        (is_aes || strcasecmp(request->type, "hmac") == 0))
        return true;
    output_error(
        "a secret key takes --type aes or hmac, and --format raw, hex or base64; other files take neither");
    return false;
}

static int run(int argc, char **argv)
{
    struct import request = { .file = { .ask = ask_passphrase, .context = &request } };
    const struct command_option options[] = {
        { "token", &request.labels.token, NULL },
        { "label", &request.labels.label, NULL },
        { "id", &request.labels.hex_id, NULL },
        { "type", &request.type, NULL },
        { "format", &request.format, NULL },
        { "extractable", NULL, &request.usage.extractable },
        { "wrap", NULL, &request.usage.wrap },
        { "derive", NULL, &request.usage.derive },
        { "pin-file", &request.pin_file, NULL },
        { "passphrase-file", &request.passphrase_file, NULL },
        { "key-passphrase-file", &request.key_passphrase_file, NULL },
        { "entry", &request.file.entry, NULL },
        { 0 },
    };
    struct module module;

    if (!command_parse(argc, argv, options, 1) || !labels_check(&request.labels, LABELS_TO_MAKE) ||
        !parse_secret_options(&request))
        return EXIT_USAGE;
    if ((request.file.path = argv[optind]) == NULL)
        return command_refuse("a file must follow", argv[0]);
    request.file.default_entry = request.labels.label;
    bool ok = module_open(&module, false) && import(&request, &module);
    keyfile_clear(&request.file);
    secret_free(request.passphrase);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command import_command = {
    .name = "import",
    .summary = "Bring in a key and its certificates from a file",
    .help = "Usage: gpuhsm import [--token TOKEN] --label LABEL [OPTION...] FILE\n"
            "Store the key, its public half and the certificates that FILE holds, all or\n"
            "none, and print their URIs. FILE is PEM, DER, PKCS#12, PKCS#7, PVK, a JWK, or\n"
            "a key of OpenSSH, BIND or .NET; \"-\" is standard input. A certificate alone\n"
            "joins the key that it is for.\n"
            "\n"
            "  --token TOKEN           A label or URI; needed if there are several\n"
            "  --label LABEL           The name of the key and of its certificate\n"
            "  --id HEX                Their id (default: a hash of the public key)\n"
            "  --entry NAME            Which key of a PKCS#12 file or JWK set, by its name\n"
            "                          or number (default: the one named LABEL)\n"
            "  --extractable           Let the key be wrapped later\n"
            "  --wrap                  For RSA or AES: wrap other keys, and do not decrypt\n"
            "  --derive                For EC: allow ECDH\n"
            "  --type TYPE             aes or hmac, if FILE is a bare secret key\n"
            "  --format FORMAT         How that key is written: raw, hex or base64\n"
            "  --pin-file FILE         Instead of GPUHSM_PIN or a prompt\n"
            "  --passphrase-file FILE  Instead of GPUHSM_PASSPHRASE or a prompt\n"
            "  --key-passphrase-file FILE\n"
            "                          If a key in PKCS#12 has a passphrase of its own;\n"
            "                          instead of GPUHSM_KEY_PASSPHRASE or a prompt\n"
            "\n"
            "Examples:\n"
            "  gpuhsm import --token web --label www identity.p12\n"
            "  cat privkey.pem fullchain.pem | gpuhsm import --token web --label www -\n"
            "  gpuhsm import --token web --label kek --type aes --format hex --wrap kek.txt\n",
    .run = run,
};
