#include "tools/keyfile/internal.h"

#include "common/text.h"
#include "tools/io/output.h"

#include <fcntl.h>
#include <openssl/provider.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void keyfile_report(const struct keyfile *file, const char *format, ...)
{
    char cause[OUTPUT_MAX_TEXT];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(cause, sizeof(cause), format, arguments);
    va_end(arguments);
    output_error("%s: %s", strcmp(file->path, "-") == 0 ? "standard input" : file->path, cause);
}

bool keyfile_add_key(struct keyfile *file, EVP_PKEY *key, bool is_private)
{
    if (key == NULL || EVP_PKEY_get0_type_name(key) == NULL) {
        EVP_PKEY_free(key);
        return keyfile_refuse(file, "the key is damaged or of an unknown algorithm");
    }
    if (file->key != NULL && EVP_PKEY_eq(file->key, key) != 1) {
        EVP_PKEY_free(key);
        return keyfile_refuse(file, KEYFILE_SEVERAL_KEYS);
    }
    if (file->is_private) {
        EVP_PKEY_free(key);
        return true;
    }
    EVP_PKEY_free(file->key);
    file->key = key;
    file->is_private = is_private;
    return true;
}

bool keyfile_add_certificate(struct keyfile *file, X509 *certificate)
{
    if (certificate == NULL)
        return keyfile_refuse(file, "a certificate is damaged");

    bool added = X509_add_cert(file->others, certificate, X509_ADD_FLAG_UP_REF | X509_ADD_FLAG_NO_DUP);
    X509_free(certificate);
    if (sk_X509_num(file->others) > KEYFILE_MAX_CERTIFICATES)
        return keyfile_refuse(file, "holds more than %d certificates", KEYFILE_MAX_CERTIFICATES);
    return added || keyfile_refuse(file, "out of memory");
}

bool keyfile_count_part(struct keyfile *file)
{
    return ++file->parts <= KEYFILE_MAX_PARTS ||
           keyfile_refuse(file, "holds more than %d parts", KEYFILE_MAX_PARTS);
}

/* Java keeps its aliases in lower case, so a name in another case will do if none is exact. */
static bool find_entry(const char *wanted, const char *const *names, size_t count, size_t *chosen)
{
    size_t found = 0;

    for (int exact = 1; wanted != NULL && found == 0 && exact >= 0; exact--) {
        for (size_t i = 0; i < count; i++) {
            if ((exact ? strcmp : strcasecmp)(wanted, names[i]) == 0 && found++ == 0)
                *chosen = i;
        }
    }
    return found == 1;
}

bool keyfile_choose_entry(struct keyfile *file, const char *const *names, size_t count, size_t *chosen)
{
    enum { MAX_LIST = 3000, MAX_SHOWN = 200 };
    char list[MAX_LIST + 2 * MAX_SHOWN], *end = list;
    const char *entry = file->entry;

    file->entries = count;
    *chosen = 0;
    if ((entry == NULL && count == 1) ||
        find_entry(entry != NULL ? entry : file->default_entry, names, count, chosen))
        return true;
    if (entry != NULL && entry[strspn(entry, "0123456789")] == '\0' &&
        (*chosen = strtoul(entry, NULL, 10) - 1) < count)
        return true;
    for (size_t i = 0; i < count; i++) {
        if (end - list > MAX_LIST) {
            sprintf(end, ", and %zu more", count - i);
            break;
        }
        end += sprintf(end, "%s%zu \"%.*s\"", i > 0 ? ", " : "", i + 1, MAX_SHOWN, names[i]);
    }
    if (entry != NULL)
        return keyfile_refuse(file, "\"%s\" does not name one of its entries: %s", entry, list);
    return keyfile_refuse(file, "holds more than one key; give --entry the number or name of one: %s", list);
}

static bool read_bytes(const struct keyfile *file, struct buffer *bytes)
{
    enum { CHUNK_SIZE = 8192 };
    int descriptor =
        strcmp(file->path, "-") == 0 ? dup(STDIN_FILENO) : open(file->path, O_RDONLY | O_CLOEXEC);
    ssize_t got = -1;

    while (descriptor >= 0 && bytes->size <= KEYFILE_MAX_SIZE && buffer_reserve(bytes, CHUNK_SIZE) &&
           (got = text_read(descriptor, bytes->data + bytes->size, CHUNK_SIZE)) > 0)
        bytes->size += (size_t)got;
    if (bytes->size > KEYFILE_MAX_SIZE)
        keyfile_report(file, "too large for a key file; the limit is %d MiB", KEYFILE_MAX_SIZE >> 20);
    else if (got != 0)
        keyfile_report(file, "%m");
    if (descriptor >= 0)
        close(descriptor);
    return got == 0 && (bytes->size > 0 || keyfile_refuse(file, "the file is empty"));
}

const char *keyfile_utf16_hint(const struct buffer *bytes)
{
    return memchr(bytes->data, '\0', bytes->size) != NULL ? "; UTF-16 needs a byte-order mark" : "";
}

/* Files that people may well take for ones that we read. */
static const char *foreign_format(const struct buffer *bytes)
{
    static const char java[] = "a Java keystore; convert it with keytool -importkeystore -srckeystore FILE "
                               "-destkeystore NEW.p12 -deststoretype PKCS12";
    static const struct {
        const char *magic, *name;
    } formats[] = {
        { "gpuhsm backup\r\n", "a backup; use gpuhsm restore" },
        { "\xfe\xed\xfe\xed", java },
        { "\xce\xce\xce\xce", java },
        { "{", "JSON with no JWK or PEM inside" },
        { "SQLite format 3", "a database; export a key from NSS's with pk12util -d DIR -n NAME -o NEW.p12" },
        { "PK\x03\x04", "a zip archive; unpack it first" },
        { "\x1f\x8b", "compressed data; unpack it first" },
    };

    for (size_t i = 0; i < sizeof(formats) / sizeof(*formats); i++) {
        size_t size = strlen(formats[i].magic);
        if (bytes->size >= size && memcmp(bytes->data, formats[i].magic, size) == 0)
            return formats[i].name;
    }
    /* A SEQUENCE that is long, or starts with a version. */
    if (bytes->size > 2 && bytes->data[0] == 0x30 &&
        (bytes->data[1] >= 0x80 || bytes->data[2] == V_ASN1_INTEGER))
        return "DER that is " KEYFILE_DAMAGED;
    return NULL;
}

static bool read_contents(struct keyfile *file, const struct buffer *bytes)
{
    if (file->secret_format != KEYFILE_NO_SECRET)
        return keyfile_decode_secret(file, bytes);
    if (!keyfile_decode(file, bytes))
        return false;
    if (file->key != NULL || sk_X509_num(file->others) > 0)
        return file->entry == NULL || file->entries > 0 ||
               keyfile_refuse(file, "--entry is for the keys of a PKCS#12 file or a JWK set");

    const char *foreign = file->skipped != NULL ? file->skipped : foreign_format(bytes);
    if (foreign != NULL)
        return keyfile_refuse(file, "cannot import %s", foreign);
    return keyfile_refuse(
        file, "no key or certificate in a known format was found; a bare secret key needs --type%s",
        keyfile_utf16_hint(bytes));
}

static bool issued_another(const struct keyfile *file, X509 *issuer)
{
    for (int i = 0; i < sk_X509_num(file->others); i++) {
        X509 *other = sk_X509_value(file->others, i);
        if (other != issuer && X509_NAME_cmp(X509_get_issuer_name(other), X509_get_subject_name(issuer)) == 0)
            return true;
    }
    return false;
}

/* The other entries' certificates stay in the file. */
static bool keep_only_issuers(struct keyfile *file)
{
    STACK_OF(X509) *chain = file->leaf != NULL
                                ? X509_build_chain(file->leaf, file->others, NULL, 1, NULL, NULL)
                                : sk_X509_new_null();

    if (chain == NULL)
        return keyfile_refuse(file, "a certificate of the entry is damaged");
    X509_free(sk_X509_shift(chain));
    sk_X509_pop_free(file->others, X509_free);
    file->others = chain;
    return true;
}

/* Of several certificates for the key, the one that lasts longest is the renewal. */
static bool choose_leaf(struct keyfile *file)
{
    int count = sk_X509_num(file->others);
    X509 *leaf = NULL;

    for (int i = 0; i < count; i++) {
        X509 *candidate = sk_X509_value(file->others, i);
        const EVP_PKEY *certified = X509_get0_pubkey(candidate);

        if (file->key == NULL && leaf == NULL && !issued_another(file, candidate))
            leaf = candidate;
        if (file->key != NULL && certified != NULL && EVP_PKEY_eq(certified, file->key) == 1 &&
            (leaf == NULL || ASN1_TIME_compare(X509_get0_notAfter(candidate), X509_get0_notAfter(leaf)) > 0))
            leaf = candidate;
    }
    if (leaf == NULL && file->key == NULL)
        leaf = sk_X509_value(file->others, 0);
    file->leaf = sk_X509_delete_ptr(file->others, leaf);
    if (file->entries > 1)
        return keep_only_issuers(file);
    return count == 0 || leaf != NULL ||
           keyfile_refuse(file, "the key does not match %s",
                          count == 1 ? "the certificate" : "any of the certificates");
}

bool keyfile_read(struct keyfile *file)
{
    struct buffer bytes = { 0 };

    if (file->secret_format == KEYFILE_RAW)
        return read_bytes(file, &file->secret);
    /*
     * RC2, RC4, DES and PBKDF1 are in the legacy provider. It takes its hashes from the providers that are
     * active when it loads, and the question activates the default one. The module has a context of its own.
     */
    (void)OSSL_PROVIDER_available(NULL, "default");
    OSSL_PROVIDER *legacy = OSSL_PROVIDER_try_load(NULL, "legacy", 1);
    file->others = sk_X509_new_null();
    bool ok = (file->others != NULL || keyfile_refuse(file, "out of memory")) && read_bytes(file, &bytes) &&
              read_contents(file, &bytes) && choose_leaf(file);
    if (legacy != NULL)
        OSSL_PROVIDER_unload(legacy);
    buffer_clear(&bytes);
    return ok;
}

void keyfile_clear(struct keyfile *file)
{
    buffer_clear(&file->secret);
    EVP_PKEY_free(file->key);
    X509_free(file->leaf);
    sk_X509_pop_free(file->others, X509_free);
    *file = (struct keyfile){ .path = file->path };
}
