/* Reads keys and certificates from a file as people have it. The content decides, never the name. */
#ifndef TOOLS_KEYFILE_KEYFILE_H
#define TOOLS_KEYFILE_KEYFILE_H

#include "common/buffer.h"
#include "common/cryptoki.h"

#include <openssl/x509.h>
#include <stdbool.h>

enum {
    KEYFILE_MAX_SIZE = 8 << 20,
    KEYFILE_MAX_CERTIFICATES = 250,
    KEYFILE_MAX_PARTS = 1000,          /* blocks, structures and bags of any kind */
    KEYFILE_MAX_ITERATIONS = 20000000, /* of all the key derivations that one file asks for */
};

enum keyfile_secret_format { KEYFILE_NO_SECRET, KEYFILE_RAW, KEYFILE_HEX, KEYFILE_BASE64 };

struct keyfile {
    /* The caller sets these and zeroes the rest. ask gives a terminated passphrase, or says why not. */
    const char *path;
    const char *(*ask)(void *context, bool second); /* the second is for a key that has one of its own */
    void *context;
    const char *entry;         /* the name or number of the key to take from a PKCS#12 file or a JWK set */
    const char *default_entry; /* without one, the name to look for among several keys */
    enum keyfile_secret_format secret_format; /* with one, the file is a secret key and nothing else */

    struct buffer secret;
    EVP_PKEY *key; /* NULL if there are only certificates */
    bool is_private;
    X509 *leaf;              /* the key's certificate, or without a key the end of the chain; may be NULL */
    STACK_OF(X509) * others; /* the remaining certificates, each once */

    /* The reader's own. */
    const char *passphrase;
    unsigned variant; /* of the passphrase, which last worked */
    bool passphrase_fits, asked_twice;
    size_t entries; /* that there were to choose from */
    uint64_t iterations;
    unsigned parts;
    const char *skipped; /* the last thing found that is neither a key nor a certificate */
};

/* The path "-" is standard input. Reports a failure in one line. Pair with keyfile_clear either way. */
MUST_CHECK bool keyfile_read(struct keyfile *file);
void keyfile_clear(struct keyfile *file);

/* Prints one line that starts with the file's name, and yields false. */
#define keyfile_refuse(file, ...) (keyfile_report(file, __VA_ARGS__), false)
void keyfile_report(const struct keyfile *file, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
