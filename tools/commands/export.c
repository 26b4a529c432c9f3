/* gpuhsm export: a public key, a certificate or its chain. Nothing secret leaves this way. */
#include "tools/command.h"
#include "tools/commands/jwk.h"
#include "tools/io/outfile.h"
#include "tools/io/output.h"
#include "tools/token/description.h"
#include "tools/token/key_attributes.h"
#include "tools/token/labels.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_CHAIN = 32 };

struct request {
    struct labels labels;
    const char *output, *pin_file;
    bool der, chain, jwk, yes;
    struct target target;
    BIO *text;
    json_t *keys; /* for --jwk */
};

/* Sets *class to the first of the wanted classes that has an object by that name, and otherwise leaves it. */
static bool find_class(const struct target *target, const CK_OBJECT_CLASS *wanted, size_t choices,
                       CK_OBJECT_CLASS *class)
{
    size_t count = 0;

    for (size_t i = 0; i < choices && count == 0; i++) {
        CK_OBJECT_HANDLE *objects = target_find_all(target, wanted[i], &count);
        if (objects == NULL)
            return false;
        free(objects);
        if (count > 0)
            *class = wanted[i];
    }
    return true;
}

/* A private key knows its public half, but only a login shows it. */
static bool find_source(const struct request *request, bool certificate, CK_OBJECT_CLASS *class)
{
    static const CK_OBJECT_CLASS sources[] = { CKO_PUBLIC_KEY, CKO_CERTIFICATE, CKO_PRIVATE_KEY };
    const CK_OBJECT_CLASS *wanted = certificate ? &sources[1] : sources;
    size_t choices = certificate ? 1 : sizeof(sources) / sizeof(*sources);

    *class = TARGET_ANY_CLASS;
    if (!find_class(&request->target, wanted, choices, class))
        return false;
    if (*class == TARGET_ANY_CLASS &&
        (request->pin_file != NULL || getenv("GPUHSM_PIN") != NULL || isatty(STDIN_FILENO)) &&
        (!target_login(&request->target, CKU_USER, request->pin_file) ||
         !find_class(&request->target, wanted, choices, class)))
        return false;
    if (*class == TARGET_ANY_CLASS)
        *class = *wanted;
    return true;
}

/* It is not decoded, so its algorithm may be one that this OpenSSL lacks. */
static bool put_public_key(const struct request *request, CK_OBJECT_HANDLE object, CK_OBJECT_CLASS class)
{
    X509 *certificate = NULL;
    X509_PUBKEY *own = NULL;
    size_t size = 0;
    uint8_t *der = NULL;

    if (class == CKO_CERTIFICATE)
        certificate = key_attributes_read_certificate(&request->target, object);
    else if ((der = target_attribute(&request->target, object, CKA_PUBLIC_KEY_INFO, &size)) != NULL)
        own = d2i_X509_PUBKEY(NULL, &(const uint8_t *){ der }, (long)size);

    const X509_PUBKEY *key = certificate != NULL ? X509_get_X509_PUBKEY(certificate) : own;
    bool ok = key != NULL && (request->der ? i2d_X509_PUBKEY_bio(request->text, key)
                                           : PEM_write_bio_X509_PUBKEY(request->text, key));

    X509_free(certificate);
    X509_PUBKEY_free(own);
    free(der);
    if (!ok)
        output_error("cannot read the public key from token \"%s\"", request->target.label);
    return ok;
}

static bool has_kid(const json_t *keys, const json_t *kid)
{
    for (size_t i = 0; i < json_array_size(keys); i++) {
        if (json_equal(json_object_get(json_array_get(keys, i), "kid"), kid))
            return true;
    }
    return false;
}

/* Every key that the name matches joins the set, once. */
static bool collect_keys(const struct request *request, CK_OBJECT_CLASS class)
{
    size_t count;
    CK_OBJECT_HANDLE *objects = target_find_some(&request->target, class, &count);
    bool ok = objects != NULL;

    for (size_t i = 0; ok && i < count; i++) {
        EVP_PKEY *key = key_attributes_read_public_key(&request->target, objects[i]);
        json_t *jwk = key != NULL ? jwk_of_key(key) : NULL;
        char kind[KIND_SIZE];

        ok = jwk != NULL && (has_kid(request->keys, json_object_get(jwk, "kid")) ||
                             json_array_append(request->keys, jwk) == 0);
        if (!ok)
            output_error("cannot write this %s %s as a JWK, which takes RSA, P-256, P-384, P-521, secp256k1, "
                         "Ed25519, Ed448, X25519 and X448",
                         description_name_kind(&request->target, objects[i], class, kind),
                         target_class_name(class));
        json_decref(jwk);
        EVP_PKEY_free(key);
    }
    free(objects);
    return ok;
}

static bool put_key_set(const struct request *request)
{
    json_t *set = json_pack("{sO}", "keys", request->keys);
    char *text = json_dumps(set, JSON_INDENT(2));
    bool ok = text != NULL && BIO_puts(request->text, text) > 0 && BIO_puts(request->text, "\n") > 0;

    if (!ok)
        output_error("out of memory");
    free(text);
    json_decref(set);
    return ok;
}

/* *issuer stays NULL at a root, and where the token does not have it. */
static bool find_issuer(const struct target *target, X509 *certificate, X509 **issuer)
{
    CK_OBJECT_CLASS class = CKO_CERTIFICATE;
    const uint8_t *name = NULL;
    size_t size = 0, count;

    *issuer = NULL;
    if (X509_self_signed(certificate, 0) == 1 ||
        !X509_NAME_get0_der(X509_get_issuer_name(certificate), &name, &size))
        return true;
    CK_ATTRIBUTE wanted[] = { { CKA_CLASS, &class, sizeof(class) }, { CKA_SUBJECT, (void *)name, size } };
    CK_OBJECT_HANDLE *candidates = target_search(target, wanted, 2, &count);
    if (candidates == NULL)
        return false;
    for (size_t i = 0; i < count && *issuer == NULL; i++) {
        X509 *candidate = key_attributes_read_certificate(target, candidates[i]);
        if (candidate != NULL && X509_verify(certificate, X509_get0_pubkey(candidate)) == 1)
            *issuer = candidate;
        else
            X509_free(candidate);
    }
    free(candidates);
    return true;
}

/* Authorities that sign each other's certificates would make the chain a loop. */
static bool repeats(X509 *const *chain, size_t last)
{
    for (size_t i = 0; i < last; i++) {
        if (X509_cmp(chain[i], chain[last]) == 0)
            return true;
    }
    return false;
}

static bool put_certificates(const struct request *request, CK_OBJECT_HANDLE object)
{
    X509 *chain[MAX_CHAIN + 1] = { key_attributes_read_certificate(&request->target, object) };
    bool written = chain[0] != NULL, ok = true;

    for (size_t i = 0; written && ok && i < MAX_CHAIN && chain[i] != NULL && !repeats(chain, i); i++) {
        written = request->der ? i2d_X509_bio(request->text, chain[i])
                               : PEM_write_bio_X509(request->text, chain[i]);
        ok = !request->chain || find_issuer(&request->target, chain[i], &chain[i + 1]);
    }
    for (size_t i = 0; i <= MAX_CHAIN; i++)
        X509_free(chain[i]);
    if (!written)
        output_error("cannot read the certificate from token \"%s\"", request->target.label);
    return written && ok;
}

static bool write_output(const struct request *request)
{
    struct outfile file;
    char *data;
    size_t size = (size_t)BIO_get_mem_data(request->text, &data);

    if (request->output == NULL || strcmp(request->output, "-") == 0) {
        if (request->der && isatty(STDOUT_FILENO)) {
            output_error("DER is not for a terminal; use --output");
            return false;
        }
        fwrite(data, 1, size, stdout);
        return true;
    }
    if (!outfile_choose(&file, request->output, request->yes) || !outfile_open(&file, DEFFILEMODE))
        return false;
    return outfile_finish(&file, outfile_write(&file, data, size));
}

static bool export(struct request *request, const struct module *module)
{
    CK_OBJECT_HANDLE object;
    CK_OBJECT_CLASS source;

    if (!labels_open(&request->labels, &request->target, module, 0))
        return false;
    CK_OBJECT_CLASS asked = request->target.object_class;
    if (asked == TARGET_ANY_CLASS && request->chain)
        asked = CKO_CERTIFICATE;
    /* A service knows its key by the URI of the private half, and a JWK is never more than the public one. */
    if (asked == CKO_PRIVATE_KEY && request->jwk)
        asked = CKO_PUBLIC_KEY;
    if (asked != TARGET_ANY_CLASS && asked != CKO_CERTIFICATE &&
        (asked != CKO_PUBLIC_KEY || request->chain)) {
        output_error("a %s cannot be exported%s", target_class_name(asked),
                     request->chain ? " as a chain"
                                    : ", only a public key or a certificate; see gpuhsm backup");
        return false;
    }
    if (!find_source(request, asked == CKO_CERTIFICATE, &source))
        return false;
    if (request->jwk)
        return collect_keys(request, source);
    bool certificate = source == CKO_CERTIFICATE && asked != CKO_PUBLIC_KEY;
    return target_find_one(&request->target, source, &object) &&
           (certificate ? put_certificates(request, object) : put_public_key(request, object, source));
}

/* With no names, the options alone say what is wanted. */
static bool export_all(struct request *request, const struct module *module, char **names)
{
    bool ok = (request->text = BIO_new(BIO_s_mem())) != NULL && (request->keys = json_array()) != NULL;

    if (!ok)
        output_error("out of memory");
    for (int i = 0; ok && (i == 0 || (names[0] != NULL && names[i] != NULL)); i++) {
        request->labels.object = names[i];
        ok = export(request, module);
    }
    return ok && (!request->jwk || put_key_set(request)) && write_output(request);
}

static int run(int argc, char **argv)
{
    struct request request = { 0 };
    const struct command_option options[] = {
        { "token", &request.labels.token, NULL },
        { "label", &request.labels.label, NULL },
        { "id", &request.labels.hex_id, NULL },
        { "type", &request.labels.type, NULL },
        { "chain", NULL, &request.chain },
        { "der", NULL, &request.der },
        { "output", &request.output, NULL },
        { "yes", NULL, &request.yes },
        { "pin-file", &request.pin_file, NULL },
        { "jwk", NULL, &request.jwk },
        { 0 },
    };
    struct module module;

    if (!command_parse(argc, argv, options, argc))
        return EXIT_USAGE;
    if (!request.jwk && argc - optind > 1)
        return command_refuse("unexpected argument", argv[optind + 1]);
    if (request.jwk && (request.chain || request.der))
        return command_refuse("a JWK set is JSON; leave out", request.chain ? "--chain" : "--der");
    request.labels.object = argv[optind];
    if (!labels_check(&request.labels, LABELS_TO_FIND))
        return EXIT_USAGE;
    if (request.chain && request.der)
        return command_refuse("a chain is written as PEM; leave out", "--der");
    bool ok = module_open(&module, false) && export_all(&request, &module, argv + optind);
    json_decref(request.keys);
    BIO_free(request.text);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command export_command = {
    .name = "export",
    .summary = "Write out a public key or a certificate",
    .help = "Usage: gpuhsm export [--token TOKEN] [OPTION...] [LABEL | URI]\n"
            "   or: gpuhsm export [--token TOKEN] [OPTION...] --jwk LABEL|URI...\n"
            "Write a public key as PEM, or the certificate if no public key has the name.\n"
            "No PIN is needed for public objects. Private and secret keys are never written.\n"
            "\n"
            "  --token TOKEN    A label or URI; needed if there are several\n"
            "  --label LABEL    The object's label\n"
            "  --id HEX         The object's id\n"
            "  --type TYPE      public or cert\n"
            "  --chain          The certificate, then its issuers that the token has\n"
            "  --der            Write DER\n"
            "  --jwk            Write the public keys as a JSON Web Key Set\n"
            "  --output FILE    Instead of standard output\n"
            "  --yes            Overwrite FILE without asking\n"
            "  --pin-file FILE  Instead of GPUHSM_PIN or a prompt\n"
            "\n"
            "Examples:\n"
            "  gpuhsm export --token web www > www.pub\n"
            "  gpuhsm export --token web --chain --output fullchain.pem www\n"
            "  gpuhsm export --token web --jwk jwt-old jwt-new > jwks.json\n",
    .run = run,
};
