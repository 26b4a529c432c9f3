/* gpuhsm request and gpuhsm certify: a certificate request, or a self-signed certificate, for a key. */
#include "common/secret.h"
#include "tools/command.h"
#include "tools/io/output.h"
#include "tools/io/signals.h"
#include "tools/token/key_attributes.h"
#include "tools/token/labels.h"
#include "tools/token/parts.h"
#include "tools/x509/names.h"
#include "tools/x509/signature.h"

#include <openssl/pem.h>
#include <stdlib.h>

/* RFC 5280 allows 20 bytes for a serial number, which must be positive. */
enum { SERIAL_BITS = 159, USUAL_DAYS = 365, USUAL_CA_DAYS = 3650, MAX_DAYS = 1000000, MAX_PATH_LENGTH = 255 };

struct order {
    bool certifies, ca, yes;
    const char *token, *key_name, *pin_file, *path_length;
    unsigned long days, levels;
    X509_NAME *subject;
    GENERAL_NAMES *alternatives;

    struct target target;
    struct signature_key key;
    char *pin;
};

static bool add_extension(STACK_OF(X509_EXTENSION) * *extensions, int nid, const char *value)
{
    X509_EXTENSION *extension = X509V3_EXT_nconf_nid(NULL, NULL, nid, value);
    bool ok = extension != NULL && X509v3_add_ext(extensions, extension, -1) != NULL;

    X509_EXTENSION_free(extension);
    return ok;
}

/* Some TLS clients refuse a server's certificate that does not name this purpose. NULL is for any purpose. */
static const char *choose_purposes(const struct order *order)
{
    bool host = false, mail = false;

    for (int i = 0; i < sk_GENERAL_NAME_num(order->alternatives); i++) {
        int kind = sk_GENERAL_NAME_value(order->alternatives, i)->type;

        host |= kind == GEN_DNS || kind == GEN_IPADD;
        mail |= kind == GEN_EMAIL;
    }
    if (order->ca || !host)
        return NULL;
    return mail ? "serverAuth,clientAuth,emailProtection" : "serverAuth,clientAuth";
}

/* What a request asks for and a certificate states. *extensions is the caller's to free, on failure too. */
static bool make_extensions(const struct order *order, STACK_OF(X509_EXTENSION) * *extensions)
{
    bool decrypts = EVP_PKEY_is_a(order->key.public_key, "RSA") &&
                    target_flag(&order->target, order->key.object, CKA_DECRYPT);
    const char *purposes = choose_purposes(order);
    const char *usage = order->ca  ? "critical,digitalSignature,keyCertSign,cRLSign"
                        : decrypts ? "critical,digitalSignature,keyEncipherment"
                                   : "critical,digitalSignature";
    char constraints[64];

    if (order->path_length != NULL)
        snprintf(constraints, sizeof(constraints), "critical,CA:TRUE,pathlen:%lu", order->levels);
    else
        snprintf(constraints, sizeof(constraints), "critical,CA:%s", order->ca ? "TRUE" : "FALSE");
    return add_extension(extensions, NID_basic_constraints, constraints) &&
           add_extension(extensions, NID_key_usage, usage) &&
           (purposes == NULL || add_extension(extensions, NID_ext_key_usage, purposes)) &&
           (sk_GENERAL_NAME_num(order->alternatives) == 0 ||
            X509V3_add1_i2d(extensions, NID_subject_alt_name, order->alternatives, 0, X509V3_ADD_DEFAULT) ==
                1);
}

static bool print_request(const struct order *order)
{
    STACK_OF(X509_EXTENSION) *extensions = NULL;
    X509_REQ *request = X509_REQ_new();
    bool ok = request != NULL && X509_REQ_set_version(request, X509_REQ_VERSION_1) &&
              X509_REQ_set_subject_name(request, order->subject) &&
              X509_REQ_set_pubkey(request, order->key.public_key) && make_extensions(order, &extensions) &&
              X509_REQ_add_extensions(request, extensions);

    if (!ok)
        output_error("OpenSSL cannot make the request");
    ok = ok && signature_add_to_request(&order->key, request) && PEM_write_X509_REQ(stdout, request);
    sk_X509_EXTENSION_pop_free(extensions, X509_EXTENSION_free);
    X509_REQ_free(request);
    return ok;
}

/* The certificate is its own issuer, so both identifiers are that of its key (RFC 5280, 4.2.1.2). */
static bool add_identifiers(X509 *certificate)
{
    uint8_t hash[SHA_DIGEST_LENGTH];
    AUTHORITY_KEYID identifier = { .keyid = ASN1_OCTET_STRING_new() };
    bool ok = identifier.keyid != NULL && X509_pubkey_digest(certificate, EVP_sha1(), hash, NULL) &&
              ASN1_OCTET_STRING_set(identifier.keyid, hash, sizeof(hash)) &&
              X509_add1_ext_i2d(certificate, NID_subject_key_identifier, identifier.keyid, 0, 0) == 1 &&
              X509_add1_ext_i2d(certificate, NID_authority_key_identifier, &identifier, 0, 0) == 1;

    ASN1_OCTET_STRING_free(identifier.keyid);
    return ok;
}

static bool fill_certificate(const struct order *order, X509 *certificate)
{
    STACK_OF(X509_EXTENSION) *extensions = NULL;
    BIGNUM *serial = BN_new();
    time_t now = time(NULL);
    bool ok = certificate != NULL && serial != NULL && X509_set_version(certificate, X509_VERSION_3) &&
              BN_rand(serial, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
              BN_to_ASN1_INTEGER(serial, X509_get_serialNumber(certificate)) != NULL &&
              X509_set_subject_name(certificate, order->subject) &&
              X509_set_issuer_name(certificate, order->subject) &&
              X509_time_adj_ex(X509_getm_notBefore(certificate), 0, 0, &now) != NULL &&
              X509_time_adj_ex(X509_getm_notAfter(certificate), (int)order->days, 0, &now) != NULL &&
              X509_set_pubkey(certificate, order->key.public_key) && make_extensions(order, &extensions);

    for (int i = 0; ok && i < sk_X509_EXTENSION_num(extensions); i++)
        ok = X509_add_ext(certificate, sk_X509_EXTENSION_value(extensions, i), -1);
    if (!(ok = ok && add_identifiers(certificate)))
        output_error("OpenSSL cannot make the certificate");
    sk_X509_EXTENSION_pop_free(extensions, X509_EXTENSION_free);
    BN_free(serial);
    return ok;
}

/* Leaves in parts only the key's certificates, once the user has agreed to lose them. */
static bool may_replace(const struct order *order, CK_OBJECT_HANDLE *parts, size_t *count)
{
    size_t kept = 0;

    for (size_t i = 0; i < *count; i++) {
        if (target_number(&order->target, parts[i], CKA_CLASS) != CKO_CERTIFICATE)
            continue;
        parts[kept++] = parts[i];
        if (!target_flag(&order->target, parts[i], CKA_DESTROYABLE)) {
            output_error("the key already has a certificate, which cannot be destroyed");
            return false;
        }
    }
    *count = kept;
    return kept == 0 || output_confirm(order->yes, "replace the certificate%s that the key already has",
                                       output_plural(kept));
}

/* The old ones go only when the new one is there. */
static bool store(const struct order *order, const X509 *certificate, const CK_OBJECT_HANDLE *old,
                  size_t count)
{
    static const CK_ATTRIBUTE_TYPE names[] = { CKA_LABEL, CKA_ID };
    const struct target *target = &order->target;
    struct template template = { 0 };
    CK_OBJECT_HANDLE made = CK_INVALID_HANDLE;

    template_begin(&template, CKO_CERTIFICATE);
    key_attributes_add_certificate(&template, certificate);
    for (size_t i = 0, size; i < sizeof(names) / sizeof(*names); i++) {
        void *value = target_attribute(target, order->key.object, names[i], &size);

        template_add(&template, names[i], value, size);
        template.failed |= value == NULL;
        free(value);
    }
    signals_hold();
    CK_RV rv = template.failed ? CKR_HOST_MEMORY
                               : target->module->p11->C_CreateObject(target->session, template.items,
                                                                     template.count, &made);
    if (rv != CKR_OK)
        output_error("cannot store the certificate in token \"%s\": %s", target->label,
                     rv == GPUHSM_NAME_TAKEN ? "another was stored for the key meanwhile" : module_error(rv));
    for (size_t i = 0; rv == CKR_OK && i < count; i++) {
        if ((rv = target->module->p11->C_DestroyObject(target->session, old[i])) != CKR_OK)
            output_error("the certificate is stored, but the old one cannot be deleted: %s",
                         module_error(rv));
    }
    signals_release();
    if (made != CK_INVALID_HANDLE) {
        target_print_uri(stdout, target, made);
        putchar('\n');
    }
    template_clear(&template);
    return rv == CKR_OK;
}

static bool certify(const struct order *order)
{
    size_t count;
    CK_OBJECT_HANDLE *old = parts_find(&order->target, order->key.object, &count);
    X509 *certificate = X509_new();
    bool ok = old != NULL && may_replace(order, old, &count) && fill_certificate(order, certificate) &&
              signature_add_to_certificate(&order->key, certificate) && store(order, certificate, old, count);

    X509_free(certificate);
    free(old);
    return ok;
}

static bool open_key(struct order *order, const struct module *module)
{
    struct target *target = &order->target;

    if (!target_open(target, module, order->token, order->key_name, 0) ||
        (order->pin = target_read_pin(&target->info, CKU_USER,
                                      order->pin_file != NULL ? order->pin_file : target->pin_file)) ==
            NULL ||
        !target_login_with(target, CKU_USER, order->pin) ||
        (order->certifies && !labels_begin_checks(target)) ||
        !target_find_one(target, CKO_PRIVATE_KEY, &order->key.object))
        return false;
    order->key.target = target;
    order->key.pin = order->pin;
    if ((order->key.public_key = key_attributes_read_public_key(target, order->key.object)) == NULL)
        output_error("this OpenSSL cannot read the key's public half");
    return order->key.public_key != NULL;
}

static bool parse(int argc, char **argv, struct order *order, const char **alternatives)
{
    const char *subject = NULL, *hash = NULL, *days = NULL;
    const struct command_option options[] = {
        { "token", &order->token, NULL },
        { "key", &order->key_name, NULL },
        { "subject", &subject, NULL },
        { "san...", alternatives, NULL },
        { "ca", NULL, &order->ca },
        { "path-length", &order->path_length, NULL },
        { "hash", &hash, NULL },
        { "pss", NULL, &order->key.pss },
        { "pin-file", &order->pin_file, NULL },
        /* For request, the table ends here. */
        { order->certifies ? "days" : NULL, &days, NULL },
        { "yes", NULL, &order->yes },
        { 0 },
    };
    const char *problem = NULL;

    if (!command_parse(argc, argv, options, 0))
        return false;
    if (subject == NULL)
        problem = "give a --subject, such as /CN=www.example.org";
    else if (order->path_length != NULL && !order->ca)
        problem = "--path-length needs --ca";
    else if (hash != NULL && (order->key.hash = hash_find(hash)) == NULL)
        problem = "--hash takes a name such as sha256, sha384 or sha512";
    if (problem != NULL) {
        command_usage_error(problem);
        return false;
    }
    order->days = order->ca ? USUAL_CA_DAYS : USUAL_DAYS;
    return (days == NULL || command_number("--days", days, 1, MAX_DAYS, &order->days)) &&
           (order->path_length == NULL ||
            command_number("--path-length", order->path_length, 0, MAX_PATH_LENGTH, &order->levels)) &&
           (order->subject = names_parse_subject(subject)) != NULL &&
           (order->alternatives = names_parse_alternatives(alternatives)) != NULL;
}

static int run(int argc, char **argv)
{
    struct order order = { .certifies = command_running == &certify_command };
    const char **alternatives = calloc((size_t)argc, sizeof(*alternatives));
    struct module module;
    int status = EXIT_FAILURE;

    if (alternatives == NULL)
        output_error("out of memory");
    else if (!parse(argc, argv, &order, alternatives))
        status = EXIT_USAGE;
    else if (module_open(&module, false) && open_key(&order, &module) &&
             (order.certifies ? certify(&order) : print_request(&order)))
        status = EXIT_SUCCESS;
    secret_free(order.pin);
    EVP_PKEY_free(order.key.public_key);
    GENERAL_NAMES_free(order.alternatives);
    X509_NAME_free(order.subject);
    free((void *)alternatives);
    return status;
}

#define SHARED_OPTIONS                                                                                       \
    "  --key KEY          A label or URI (default: the token's only key)\n"                                  \
    "  --token TOKEN      A label or URI; needed if there are several\n"                                     \
    "  --subject SUBJECT  /TYPE=VALUE..., with \\/ for / and \\+ for + in a value\n"                         \
    "  --san NAMES        DNS:, IP:, email: or URI: and a name; may be repeated\n"                           \
    "  --ca               The key signs certificates and revocation lists\n"                                 \
    "  --path-length N    How many levels of authorities may be below it\n"                                  \
    "  --hash HASH        For RSA and ECDSA (default: sha256, or as the curve needs)\n"                      \
    "  --pss              RSA with PSS padding instead of PKCS#1 v1.5\n"                                     \
    "  --pin-file FILE    Instead of GPUHSM_PIN or a prompt\n"

const struct command request_command = {
    .name = "request",
    .summary = "Print a certificate request for a key",
    .help = "Usage: gpuhsm request [--key KEY] --subject SUBJECT [OPTION...]\n"
            "Print a certificate request in PEM, signed by the key. gpuhsm import stores the\n"
            "authority's answer.\n"
            "\n" SHARED_OPTIONS "\n"
            "Examples:\n"
            "  gpuhsm request --key www --subject /CN=www --san DNS:www.example.org >www.csr\n"
            "  gpuhsm request --key issuer --subject /CN=Issuer --ca --path-length 0\n",
    .run = run,
};

const struct command certify_command = {
    .name = "certify",
    .summary = "Store a self-signed certificate beside a key",
    .help =
        "Usage: gpuhsm certify [--key KEY] --subject SUBJECT [OPTION...]\n"
        "Store a self-signed certificate under the key's label and id, and print its\n"
        "URI. gpuhsm export --type cert writes it out.\n"
        "\n" SHARED_OPTIONS "  --days N           How long it is valid (default: 365, or 3650 with --ca)\n"
        "  --yes              Replace the key's certificate without asking\n"
        "\n"
        "Examples:\n"
        "  gpuhsm certify --key root --subject '/O=Example/CN=Example Root' --ca\n"
        "  gpuhsm certify --key www --subject /CN=www --san DNS:localhost,IP:::1\n",
    .run = run,
};
