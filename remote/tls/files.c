#include "remote/tls/files.h"

#include "common/buffer.h"
#include "common/secret.h"
#include "common/text.h"
#include "crypto/openssl/context.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LONGEST_LINE = 16384, LARGEST_MIB = 16 };

bool tls_files_refuse(const struct tls_files *files, enum config_tls_file which, char *problem,
                      const char *format, ...)
{
    va_list arguments;
    size_t used = (size_t)snprintf(problem, CONFIG_PROBLEM_SIZE, "%s: %.200s ", config_tls_names[which],
                                   files->of[which].path);
    va_start(arguments, format);
    vsnprintf(problem + used, CONFIG_PROBLEM_SIZE - used, format, arguments);
    va_end(arguments);
    return false;
}

/* ---- Reading */

static bool keep(struct tls_files *files, enum config_tls_file which, const void *text, size_t size,
                 char *problem)
{
    struct tls_file *file = &files->of[which];
    if (!text || !(file->text = malloc(size)))
        return tls_files_refuse(files, which, problem, "does not fit in memory");
    memcpy(file->text, text, file->size = size);
    return true;
}

/* Leaves plain lines, which is all that OpenSSL takes. Files that were joined may have a mark on any line. */
static bool read_lines(struct tls_files *files, enum config_tls_file which, int descriptor, char *problem)
{
    struct text *text = text_from_descriptor(descriptor, LONGEST_LINE);
    struct buffer lines = { .failed = !text };
    struct text_line line;
    enum text_status status = TEXT_END;
    buffer_put_u8(&lines, '\n');
    while (!lines.failed && lines.size >> 20 < LARGEST_MIB &&
           (status = text_next_line(text, &line)) == TEXT_LINE) {
        size_t mark = strncmp(line.data, TEXT_UTF8_MARK, strlen(TEXT_UTF8_MARK)) ? 0 : strlen(TEXT_UTF8_MARK);
        buffer_put(&lines, line.data + mark, line.size - mark);
        buffer_put_u8(&lines, '\n');
    }
    bool kept = false;
    if (status == TEXT_END || lines.failed)
        kept = keep(files, which, lines.failed ? NULL : lines.data, lines.size, problem);
    else if (status == TEXT_UNREADABLE)
        tls_files_refuse(files, which, problem, "cannot be read: %m");
    else if (status == TEXT_LINE)
        tls_files_refuse(files, which, problem, "has more than %d MiB", LARGEST_MIB);
    else
        tls_files_refuse(files, which, problem, "is not PEM text; convert DER or PKCS#12 with openssl");
    buffer_clear(&lines);
    text_free(text);
    return kept;
}

struct tls_files *tls_files_read(const struct config *config, const struct tls_files *earlier, char *problem)
{
    struct tls_files *files = calloc(1, sizeof *files);
    bool read = files != NULL;
    snprintf(problem, CONFIG_PROBLEM_SIZE, "no memory for the certificates");
    for (enum config_tls_file which = 0; read && which < TLS_FILES; which++) {
        const char *path = memcpy(files->of[which].path,
                                  config ? config->tls[which] : earlier->of[which].path, CONFIG_PATH_SIZE);
        int descriptor = config ? open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK) : -1;
        if (descriptor >= 0) {
            read = read_lines(files, which, descriptor, problem);
            close(descriptor);
        } else if (earlier) {
            read = keep(files, which, earlier->of[which].text, earlier->of[which].size, problem);
        } else if (path[0] != '\0') {
            read = tls_files_refuse(files, which, problem, "cannot be opened: %m");
        } else {
            read = false;
            snprintf(problem, CONFIG_PROBLEM_SIZE,
                     "%s is not set, and TLS needs a certificate, its key and a CA", config_tls_names[which]);
        }
    }
    if (read)
        return files;
    tls_files_free(files);
    return NULL;
}

void tls_files_free(struct tls_files *files)
{
    for (size_t i = 0; files && i < TLS_FILES && files->of[i].text; i++) {
        secret_wipe(files->of[i].text, files->of[i].size);
        free(files->of[i].text);
    }
    free(files);
}

bool tls_files_are_named(const struct tls_files *files, const struct config *config)
{
    for (size_t i = 0; i < TLS_FILES; i++)
        if (strcmp(files->of[i].path, config->tls[i]) != 0)
            return false;
    return true;
}

bool tls_files_are_equal(const struct tls_files *first, const struct tls_files *second)
{
    for (size_t i = 0; i < TLS_FILES; i++)
        if (first->of[i].size != second->of[i].size ||
            CRYPTO_memcmp(first->of[i].text, second->of[i].text, first->of[i].size) != 0)
            return false;
    return true;
}

/* ---- Decoding */

static bool add_certificate(STACK_OF(X509) * certificates, const uint8_t *data, long size)
{
    X509 *certificate = X509_new_ex(crypto_context_get(), NULL);
    if (certificate && d2i_X509_AUX(&certificate, &data, size) && sk_X509_push(certificates, certificate) > 0)
        return true;
    X509_free(certificate);
    return false;
}

static bool add_revocations(X509_STORE *store, const uint8_t *data, long size)
{
    X509_CRL *list = X509_CRL_new_ex(crypto_context_get(), NULL);
    bool added = list && d2i_X509_CRL(&list, &data, size) && X509_STORE_add_crl(store, list) &&
                 X509_STORE_set_flags(store, X509_V_FLAG_CRL_CHECK);
    X509_CRL_free(list);
    return added;
}

bool tls_files_get_certificates(const struct tls_files *files, enum config_tls_file which,
                                STACK_OF(X509) * certificates, X509_STORE *store, char *problem)
{
    BIO *in = BIO_new_mem_buf(files->of[which].text, (int)files->of[which].size);
    char *name = NULL, *header = NULL;
    uint8_t *data = NULL;
    long size = 0;
    bool whole = in != NULL;
    while (whole && PEM_read_bio(in, &name, &header, &data, &size)) {
        if (strcmp(name, PEM_STRING_X509) == 0 || strcmp(name, PEM_STRING_X509_TRUSTED) == 0)
            whole = add_certificate(certificates, data, size);
        else if (store && strcmp(name, PEM_STRING_X509_CRL) == 0)
            whole = add_revocations(store, data, size);
        OPENSSL_free(name);
        OPENSSL_free(header);
        OPENSSL_clear_free(data, (size_t)size); /* the key may be in the same file */
    }
    BIO_free(in);
    if (!whole || ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE)
        return tls_files_refuse(files, which, problem, "has a PEM block that is damaged or cut short");
    return sk_X509_num(certificates) > 0 ||
           tls_files_refuse(files, which, problem, "has no certificate in PEM");
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the type is OpenSSL's */
static int refuse_passphrase(char *passphrase, int room, int writing, void *asked)
{
    (void)passphrase, (void)room, (void)writing;
    *(bool *)asked = true;
    return -1;
}

EVP_PKEY *tls_files_get_key(const struct tls_files *files, char *problem)
{
    BIO *in = BIO_new_mem_buf(files->of[TLS_KEY].text, (int)files->of[TLS_KEY].size);
    bool encrypted = false;
    EVP_PKEY *key =
        in ? PEM_read_bio_PrivateKey_ex(in, NULL, refuse_passphrase, &encrypted, crypto_context_get(), NULL)
           : NULL;
    BIO_free(in);
    if (!key)
        tls_files_refuse(
            files, TLS_KEY, problem, "%s",
            encrypted ? "is encrypted; decrypt it with openssl pkey, into a file that others cannot read"
                      : "has no private key in PEM");
    return key;
}
