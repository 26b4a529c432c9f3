/* gpuhsm generate: a key pair or a secret key, made inside the token. */
#include "tools/command.h"
#include "tools/io/output.h"
#include "tools/token/curve.h"
#include "tools/token/labels.h"
#include "tools/token/lattice.h"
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
    { "ml-dsa", CKK_ML_DSA, CKM_ML_DSA_KEY_PAIR_GEN, false, "65" },
    { "ml-kem", CKK_ML_KEM, CKM_ML_KEM_KEY_PAIR_GEN, false, "768" },
    { "aes", CKK_AES, CKM_AES_KEY_GEN, true, "256" },
    { "hmac", CKK_GENERIC_SECRET, CKM_GENERIC_SECRET_KEY_GEN, true, "256" },
};

struct generation {
    struct labels labels;
    const char *type, *pin_file;
    struct key_usage usage;

    CK_KEY_TYPE key_type; /* unless there is a curve */
    CK_MECHANISM mechanism;
    bool secret;
    const struct curve *curve;
    const struct lattice *lattice;
    unsigned long bits;
    struct template key, public_key;
};

static bool parse_size(struct generation *request, const struct family *family, const char *size)
{
    request->mechanism.mechanism = family->generator;
    request->key_type = family->key_type;
    request->secret = family->secret;
    if (family->generator == CKM_EC_KEY_PAIR_GEN) {
        if ((request->curve = curve_by_name(size)) == NULL)
            output_error("the curve \"%s\" is not supported, only " CURVE_NAMES, size);
        return request->curve != NULL;
    }
    if (family->key_type == CKK_ML_DSA || family->key_type == CKK_ML_KEM) {
        char name[sizeof("ml-kem-1024") + 1];

        if (snprintf(name, sizeof(name), "%s-%s", family->name, size) < (int)sizeof(name))
            request->lattice = lattice_by_name(name);
        if (request->lattice == NULL)
            output_error("the parameter sets are ml-dsa:44, 65 and 87, and ml-kem:512, 768 and 1024");
        return request->lattice != NULL;
    }
    if (!command_number("a key's size", size, 8, MAX_BITS, &request->bits))
        return false;
    if (request->secret && request->bits % 8 != 0)
        output_error("a secret key's bits are a multiple of 8");
    return !request->secret || request->bits % 8 == 0;
}

/* FAMILY, FAMILY:SIZE, FAMILY-SIZE, FAMILYSIZE or a curve. */
static bool parse_type(struct generation *request)
{
    if ((request->curve = curve_by_name(request->type)) != NULL)
        return true;
    for (const struct family *family = families; family < families + sizeof(families) / sizeof(*family);
         family++) {
        if (strncasecmp(request->type, family->name, strlen(family->name)) != 0)
            continue;
        const char *size = request->type + strlen(family->name);
        if (*size == '\0')
            return parse_size(request, family, family->usual_size);
        if (strchr(":-0123456789", *size) != NULL)
            return parse_size(request, family, size + (*size == ':' || *size == '-'));
    }
    output_error("--type takes rsa[:BITS], ec[:CURVE], ed25519, ed448, x25519, x448, ml-dsa[:SET], "
                 "ml-kem[:SET], aes[:BITS] or hmac[:BITS], not \"%s\"",
                 request->type);
    return false;
}

static CK_RV make_secret(struct generation *request, const struct target *target, CK_OBJECT_HANDLE *made)
{
    template_add_number(&request->key, CKA_VALUE_LEN, request->bits / 8);
    if (request->key.failed)
        return CKR_HOST_MEMORY;
    return target->module->p11->C_GenerateKey(target->session, &request->mechanism, request->key.items,
                                              request->key.count, made);
}

static CK_RV make_pair(struct generation *request, const struct target *target, CK_OBJECT_HANDLE made[2])
{
    struct template *public_key = &request->public_key;

    template_begin(public_key, CKO_PUBLIC_KEY);
    template_add_usage(public_key, &request->usage, CKO_PUBLIC_KEY);
    template_add_labels(public_key, &request->labels);
    if (request->curve != NULL) {
        request->mechanism.mechanism = request->curve->generator;
        template_add(public_key, CKA_EC_PARAMS, request->curve->oid, request->curve->oid_size);
    } else if (request->lattice != NULL) {
        template_add_number(public_key, CKA_PARAMETER_SET, request->lattice->parameter_set);
    } else {
        template_add_number(public_key, CKA_MODULUS_BITS, request->bits);
    }
    if (request->key.failed || public_key->failed)
        return CKR_HOST_MEMORY;
    return target->module->p11->C_GenerateKeyPair(target->session, &request->mechanism, public_key->items,
                                                  public_key->count, request->key.items, request->key.count,
                                                  &made[1], &made[0]);
}

static bool generate(struct generation *request, const struct module *module)
{
    CK_OBJECT_CLASS class = request->secret ? CKO_SECRET_KEY : CKO_PRIVATE_KEY;
    CK_OBJECT_HANDLE made[2] = { 0 };
    struct target target;
    CK_RV rv;

    if (!target_open(&target, module, request->labels.token, NULL, CKF_RW_SESSION) ||
        !target_login(&target, CKU_USER, request->pin_file))
        return false;
    do {
        if (!labels_begin_checks(&target) ||
            !labels_choose_unused_id(&request->labels, &target, target.label) ||
            !labels_check_unused(&request->labels, &target, class, target.label))
            return false;
        template_begin(&request->key, class);
        template_add_usage(&request->key, &request->usage, class);
        template_add_labels(&request->key, &request->labels);
        rv = request->secret ? make_secret(request, &target, made) : make_pair(request, &target, made);
        template_clear(&request->key);
        template_clear(&request->public_key);
    } while (rv == GPUHSM_NAME_TAKEN);
    if (rv != CKR_OK) {
        output_error("cannot generate %s in token \"%s\": %s", request->type, target.label,
                     module_error(rv == CKR_ATTRIBUTE_VALUE_INVALID ? CKR_KEY_SIZE_RANGE : rv));
        return false;
    }
    for (size_t i = 0; i < (request->secret ? 1 : 2); i++) {
        target_print_uri(stdout, &target, made[i]);
        putchar('\n');
    }
    return true;
}

static int run(int argc, char **argv)
{
    struct generation request = { .type = "rsa" };
    const struct command_option options[] = {
        { "token", &request.labels.token, NULL },
        { "label", &request.labels.label, NULL },
        { "id", &request.labels.hex_id, NULL },
        { "type", &request.type, NULL },
        { "extractable", NULL, &request.usage.extractable },
        { "wrap", NULL, &request.usage.wrap },
        { "derive", NULL, &request.usage.derive },
        { "pin-file", &request.pin_file, NULL },
        { 0 },
    };
    struct module module;

    if (!command_parse(argc, argv, options, 0) || !labels_check(&request.labels, LABELS_TO_MAKE) ||
        !parse_type(&request) ||
        !key_usage_check(&request.usage, request.curve != NULL ? request.curve->key_type : request.key_type,
                         request.type))
        return EXIT_USAGE;
    return module_open(&module, false) && generate(&request, &module) ? EXIT_SUCCESS : EXIT_FAILURE;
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
            "                   ec:P-521, ec:secp256k1, ec:brainpoolP256r1 and other curves,\n"
            "                   ed25519, ed448, x25519, x448, ml-dsa:44, 65 or 87,\n"
            "                   ml-kem:512, 768 or 1024, aes:128, 192 or 256, or hmac:BITS\n"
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
