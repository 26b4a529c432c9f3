/* The three PEM files of one end. Each problem has CONFIG_PROBLEM_SIZE bytes, and names setting and file. */
#ifndef REMOTE_TLS_FILES_H
#define REMOTE_TLS_FILES_H

#include "common/config.h"

#include <openssl/x509.h>

/* In ordinary memory, unlike other secrets, so that a forked child has them. */
struct tls_files {
    struct tls_file {
        char path[CONFIG_PATH_SIZE];
        char *text;
        size_t size;
    } of[TLS_FILES];
};

/* A file that cannot be opened is copied from the earlier ones, if given. With no settings, all are. */
struct tls_files *tls_files_read(const struct config *config, const struct tls_files *earlier, char *problem);

/* Wipes them. NULL is ignored. */
void tls_files_free(struct tls_files *files);

bool tls_files_are_named(const struct tls_files *files, const struct config *config);
bool tls_files_are_equal(const struct tls_files *first, const struct tls_files *second);

/* Words the problem, and returns false. */
bool tls_files_refuse(const struct tls_files *files, enum config_tls_file which, char *problem,
                      const char *format, ...) __attribute__((format(printf, 4, 5)));

/* These two belong between libssl_enter and libssl_leave. Revocation lists go into the store, if given. */
bool tls_files_get_certificates(const struct tls_files *files, enum config_tls_file which,
                                STACK_OF(X509) * certificates, X509_STORE *store, char *problem);
EVP_PKEY *tls_files_get_key(const struct tls_files *files, char *problem);

#endif
