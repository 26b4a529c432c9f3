/* gpuhsm generate: a key pair or a secret key, made inside the token. */
#include "tools/command.h"
#include "tools/io/output.h"
#include "tools/token/curve.h"
#include "tools/token/key_usage.h"
#include "tools/token/labels.h"
#include "tools/token/template.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_BITS = 1 << 16 };

static const struct family {
    const char *name;
    CK_KEY_TYPE key_type;
    CK_MECHANISM_TYPE generator;
    bool secret;
    const char *usual_size;
} families[] = {
    { "rsa", CKK_RSA, CKM_RSA_PKCS_KEY_PAIR_GEN, false, "2048" },
    { "ec", CKK_EC, CKM_EC_KEY_PAIR_GEN, false, "P-256" },
    { "aes", CKK_AES, CKM_AES_KEY_GEN, true, "256" },
    { "hmac", CKK_GENERIC_SECRET, CKM_GENERIC_SECRET_KEY_GEN, true, "256" },
};

struct generation {
    struct names names;
    const char *type, *pin_file;
    struct uses uses;

    CK_KEY_TYPE key_type; /* unless there is a curve */
    CK_MECHANISM mechanism;
    bool secret;
    const struct curve *curve;
    unsigned long bits;
    struct blueprint key, public_key;
};

static bool parse_size(struct generation *job, const struct family *family, const char *size)
{
    job->mechanism.mechanism = family->generator;
    job->key_type = family->key_type;
    job->secret = family->secret;
    if (family->generator == CKM_EC_KEY_PAIR_GEN) {
        if ((job->curve = curve_by_name(size)) == NULL)
            output_error("the curve \"%s\" is not supported, only " CURVE_NAMES, size);
        return job->curve != NULL;
    }
    if (!command_number("a key's size", size, 8, MAX_BITS, &job->bits))
        return false;
    if (job->secret && job->bits % 8 != 0)
        output_error("a secret key's bits are a multiple of 8");
    return !job->secret || job->bits % 8 == 0;
}

/* FAMILY, FAMILY:SIZE, FAMILY-SIZE, FAMILYSIZE or a curve. */
static bool parse_type(struct generation *job)
{
    if ((job->curve = curve_by_name(job->type)) != NULL)
        return true;
    for (const struct family *family = families; family < families + sizeof(families) / sizeof(*family);
         family++) {
        if (strncasecmp(job->type, family->name, strlen(family->name)) != 0)
            continue;
        const char *size = job->type + strlen(family->name);
        if (*size == '\0')
            return parse_size(job, family, family->usual_size);
        if (strchr(":-0123456789", *size) != NULL)
            return parse_size(job, family, size + (*size == ':' || *size == '-'));
    }
    output_error("--type takes rsa[:BITS], ec[:CURVE], ed25519, aes[:BITS] or hmac[:BITS], not \"%s\"",
                 job->type);
    return false;
}

static CK_RV make_secret(struct generation *job, const struct target *target, CK_OBJECT_HANDLE *made)
{
    blueprint_add_number(&job->key, CKA_VALUE_LEN, job->bits / 8);
    if (job->key.failed)
        return CKR_HOST_MEMORY;
    return target->module->p11->C_GenerateKey(target->session, &job->mechanism, job->key.items,
                                              job->key.count, made);
}

static CK_RV make_pair(struct generation *job, const struct target *target, CK_OBJECT_HANDLE made[2])
{
    struct blueprint *public_key = &job->public_key;

    blueprint_begin(public_key, CKO_PUBLIC_KEY);
    uses_add(&job->uses, public_key, CKO_PUBLIC_KEY);
    blueprint_add_names(public_key, &job->names);
    if (job->curve != NULL) {
        job->mechanism.mechanism = job->curve->generator;
        blueprint_add(public_key, CKA_EC_PARAMS, job->curve->oid, job->curve->oid_size);
    } else {
        blueprint_add_number(public_key, CKA_MODULUS_BITS, job->bits);
    }
    if (job->key.failed || public_key->failed)
        return CKR_HOST_MEMORY;
    return target->module->p11->C_GenerateKeyPair(target->session, &job->mechanism, public_key->items,
                                                  public_key->count, job->key.items, job->key.count, &made[1],
                                                  &made[0]);
}

static bool generate(struct generation *job, const struct module *module)
{
    CK_OBJECT_CLASS class = job->secret ? CKO_SECRET_KEY : CKO_PRIVATE_KEY;
    CK_OBJECT_HANDLE made[2] = { 0 };
    struct target target;

    if (!target_open(&target, module, job->names.token, NULL, CKF_RW_SESSION) ||
        !target_login(&target, CKU_USER, job->pin_file) ||
        !names_label_is_free(&job->names, &target, class, target.label) ||
        !names_choose_unused_id(&job->names, &target, target.label))
        return false;
    blueprint_begin(&job->key, class);
    uses_add(&job->uses, &job->key, class);
    blueprint_add_names(&job->key, &job->names);
    CK_RV rv = job->secret ? make_secret(job, &target, made) : make_pair(job, &target, made);
    if (rv != CKR_OK) {
        output_error("cannot generate %s in token \"%s\": %s", job->type, target.label,
                     module_error(rv == CKR_ATTRIBUTE_VALUE_INVALID ? CKR_KEY_SIZE_RANGE : rv));
        return false;
    }
    for (size_t i = 0; i < (job->secret ? 1 : 2); i++) {
        target_print_uri(stdout, &target, made[i]);
        putchar('\n');
    }
    return true;
}

static int run(int argc, char **argv)
{
    struct generation job = { .type = "rsa" };
    const struct command_option options[] = {
        { "token", &job.names.token, NULL },
        { "label", &job.names.label, NULL },
        { "id", &job.names.hex_id, NULL },
        { "type", &job.type, NULL },
        { "extractable", NULL, &job.uses.extractable },
        { "wrap", NULL, &job.uses.wrap },
        { "derive", NULL, &job.uses.derive },
        { "pin-file", &job.pin_file, NULL },
        { 0 },
    };
    struct module module;

    if (!command_parse(argc, argv, options, 0) || !names_check(&job.names, NAMES_TO_MAKE) ||
        !parse_type(&job) ||
        !uses_check(&job.uses, job.curve != NULL ? job.curve->key_type : job.key_type, job.type))
        return EXIT_USAGE;
    if (!module_open(&module, false))
        return EXIT_FAILURE;
    bool ok = generate(&job, &module);
    blueprint_clear(&job.key);
    blueprint_clear(&job.public_key);
    module_close();
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command generate_command = {
    .name = "generate",
    .summary = "Make a key inside a token",
    .help = "Usage: gpuhsm generate [--token TOKEN] --label LABEL [OPTION...]\n"
            "Make a key pair or a secret key, and print the URIs.\n"
            "\n"
            "  --token TOKEN    A label or URI; needed if there are several\n"
            "  --label LABEL    The key's name\n"
            "  --type TYPE      rsa:1024 to rsa:8192 (default rsa:2048), ec:P-256, ec:P-384,\n"
            "                   ec:P-521, ed25519, aes:128, aes:192, aes:256 or hmac:BITS\n"
            "  --id HEX         The key's id (default: random)\n"
            "  --extractable    Let the key be wrapped later\n"
            "  --wrap           For RSA or AES: wrap other keys, and do not decrypt\n"
            "  --derive         For EC: allow ECDH\n"
            "  --pin-file FILE  Instead of GPUHSM_PIN or a prompt\n"
            "\n"
            "Examples:\n"
            "  gpuhsm generate --token web --label www --type rsa:3072\n"
            "  gpuhsm generate --token web --label ssh --type ed25519 --id 02\n",
    .run = run,
};
