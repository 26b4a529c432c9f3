#include "remote/tls/certificates.h"

#include "crypto/openssl/context.h"
#include "remote/tls/files.h"
#include "remote/tls/library.h"

#include <openssl/err.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#define SUITES "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256"
#define SIGNATURES                                                                                           \
    "ECDSA+SHA256:ECDSA+SHA384:ECDSA+SHA512:ed25519:ed448:rsa_pss_rsae_sha256:rsa_pss_rsae_sha384:"          \
    "rsa_pss_rsae_sha512:rsa_pss_pss_sha256:rsa_pss_pss_sha384:rsa_pss_pss_sha512:RSA+SHA256:RSA+SHA384:"    \
    "RSA+SHA512"
#if OPENSSL_VERSION_PREREQ(3, 5)
#define GROUPS "?X25519MLKEM768:X25519:P-256:P-384"
#else
#define GROUPS "X25519:P-256:P-384"
#endif

struct certificates {
    bool is_client;
    pthread_mutex_t lock; /* guards the rest */
    struct tls_files *files;
    SSL_CTX *context;
    time_t not_before, not_after;
};

/* The files of this process's client, for its children. They are whole at any moment, so a fork needs no
 * lock.
 */
static struct tls_files *_Atomic for_children;

/* A new context has taken the defaults of the host's configuration, so this sets all that they can. */
static bool set_rules(SSL_CTX *context)
{
    libssl.SSL_CTX_clear_options(context, UINT64_MAX);
    libssl.SSL_CTX_set_options(context, SSL_OP_CLEANSE_PLAINTEXT | SSL_OP_NO_TICKET | SSL_OP_NO_COMPRESSION);
    libssl.SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    libssl.SSL_CTX_set_read_ahead(context, 1);
    libssl.SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    libssl.SSL_CTX_set_security_level(context, TLS_SECURITY_LEVEL);
    libssl.SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    return libssl.SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) &&
           libssl.SSL_CTX_set_max_proto_version(context, TLS1_3_VERSION) &&
           libssl.SSL_CTX_set_num_tickets(context, 0) && libssl.SSL_CTX_set_block_padding(context, 0) &&
           libssl.SSL_CTX_set_ciphersuites(context, SUITES) &&
           libssl.SSL_CTX_set1_groups_list(context, (char[]){ GROUPS }) &&
           libssl.SSL_CTX_set1_sigalgs_list(context, (char[]){ SIGNATURES }) &&
           libssl.SSL_CTX_set1_client_sigalgs_list(context, (char[]){ SIGNATURES });
}

time_t certificates_seconds_of(const ASN1_TIME *time)
{
    struct tm parts = { 0 };
    return ASN1_TIME_to_tm(time, &parts) ? timegm(&parts) : 0;
}

/* Ours is the one that goes with the key, wherever it stands in its file. */
static bool set_own(struct certificates *made, EVP_PKEY *key, STACK_OF(X509) * chain, char *problem)
{
    int at = 0;
    while (at < sk_X509_num(chain) && !X509_check_private_key(sk_X509_value(chain, at), key))
        at++;
    X509 *own = sk_X509_delete(chain, at);
    if (!own)
        return tls_files_refuse(made->files, TLS_KEY, problem, "is not the key of the certificate in %.200s",
                                made->files->of[TLS_CERT].path);
    made->not_before = certificates_seconds_of(X509_get0_notBefore(own));
    made->not_after = certificates_seconds_of(X509_get0_notAfter(own));
    bool taken =
        libssl.SSL_CTX_use_cert_and_key(made->context, own, key, sk_X509_num(chain) ? chain : NULL, 1);
    X509_free(own);
    return taken || tls_files_refuse(made->files, TLS_CERT, problem, "cannot be used: %s",
                                     libssl_reason(ERR_peek_last_error()));
}

static bool set_trusted(struct certificates *made, STACK_OF(X509) * trusted, char *problem)
{
    X509_STORE *store = libssl.SSL_CTX_get_cert_store(made->context);
    bool added = tls_files_get_certificates(made->files, TLS_CA, trusted, store, problem);
    for (int i = 0; added && i < sk_X509_num(trusted); i++)
        added = X509_STORE_add_cert(store, sk_X509_value(trusted, i));
    return added && X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);
}

/* Makes the context from the files. Clear it even on failure. */
static bool build(struct certificates *made, char *problem)
{
    struct host_errors *saved = NULL;
    snprintf(problem, CONFIG_PROBLEM_SIZE, "OpenSSL cannot set up TLS");
    if (!libssl_enter(&saved))
        return false;
    STACK_OF(X509) *chain = sk_X509_new_null(), *trusted = sk_X509_new_null();
    EVP_PKEY *key = NULL;
    made->context = libssl.SSL_CTX_new_ex(crypto_context_get(), NULL, libssl.TLS_method());
    bool built = chain && trusted && made->context && set_rules(made->context) &&
                 tls_files_get_certificates(made->files, TLS_CERT, chain, NULL, problem) &&
                 (key = tls_files_get_key(made->files, problem)) && set_own(made, key, chain, problem) &&
                 set_trusted(made, trusted, problem);
    EVP_PKEY_free(key);
    sk_X509_pop_free(chain, X509_free);
    sk_X509_pop_free(trusted, X509_free);
    libssl_leave(saved);
    return built;
}

static void clear(struct certificates *certificates)
{
    struct host_errors *saved = NULL;
    if (certificates->context && libssl_enter(&saved)) {
        libssl.SSL_CTX_free(certificates->context);
        libssl_leave(saved);
    }
    tls_files_free(certificates->files);
    certificates->context = NULL;
    certificates->files = NULL;
}

static void take_over_inlock(struct certificates *certificates, const struct certificates *made)
{
    if (certificates->is_client)
        for_children = made->files;
    clear(certificates);
    certificates->files = made->files;
    certificates->context = made->context;
    certificates->not_before = made->not_before;
    certificates->not_after = made->not_after;
}

/* Takes the files, which may be NULL. */
static bool use_files_inlock(struct certificates *certificates, struct tls_files *files, char *problem)
{
    struct certificates made = { .files = files };
    bool built = files && build(&made, problem);
    if (built)
        take_over_inlock(certificates, &made);
    else
        clear(&made);
    return built;
}

struct certificates *certificates_load(const struct config *config, bool is_client,
                                       char problem[CONFIG_PROBLEM_SIZE])
{
    const struct tls_files *parents = is_client ? for_children : NULL;
    const char *missing = libssl_load();
    struct certificates *made = missing || crypto_context_open() != CKR_OK ? NULL : malloc(sizeof *made);
    snprintf(problem, CONFIG_PROBLEM_SIZE, "%s", missing ? missing : "OpenSSL cannot set up TLS");
    if (!made)
        return NULL;
    *made = (struct certificates){ .is_client = is_client, .lock = PTHREAD_MUTEX_INITIALIZER };
    if (parents && !tls_files_are_named(parents, config))
        parents = NULL;
    if (use_files_inlock(made, tls_files_read(config, parents, problem), problem))
        return made;
    if (parents)
        log_error("keeping the certificates of the parent process: %s", problem);
    if (parents && use_files_inlock(made, tls_files_read(NULL, parents, problem), problem))
        return made;
    certificates_free(made);
    return NULL;
}

void certificates_free(struct certificates *certificates)
{
    if (!certificates)
        return;
    if (certificates->is_client && certificates->files)
        for_children = NULL;
    clear(certificates);
    crypto_context_close();
    pthread_mutex_destroy(&certificates->lock);
    free(certificates);
}

void certificates_renew(struct certificates *certificates, const struct config *config)
{
    char problem[CONFIG_PROBLEM_SIZE];
    pthread_mutex_lock(&certificates->lock);
    struct tls_files *files = tls_files_read(config, certificates->files, problem);
    if (files && tls_files_are_equal(files, certificates->files))
        tls_files_free(files);
    else if (!use_files_inlock(certificates, files, problem))
        log_error("keeping the old certificates: %s", problem);
    pthread_mutex_unlock(&certificates->lock);
}

void certificates_replace(struct certificates *certificates, struct certificates *others)
{
    pthread_mutex_lock(&certificates->lock);
    take_over_inlock(certificates, others);
    pthread_mutex_unlock(&certificates->lock);
    pthread_mutex_destroy(&others->lock);
    free(others);
}

bool certificates_are_current(struct certificates *certificates, char problem[CONFIG_PROBLEM_SIZE])
{
    char date[sizeof "-2147483648-12-31 23:59"];
    pthread_mutex_lock(&certificates->lock);
    time_t now = time(NULL);
    bool early = now < certificates->not_before, current = !early && now <= certificates->not_after;
    struct tm parts = { 0 };
    gmtime_r(early ? &certificates->not_before : &certificates->not_after, &parts);
    strftime(date, sizeof date, "%Y-%m-%d %H:%M", &parts);
    if (!current)
        tls_files_refuse(certificates->files, TLS_CERT, problem, "%s %s UTC",
                         early ? "is not valid until" : "expired at", date);
    pthread_mutex_unlock(&certificates->lock);
    return current;
}

SSL_CTX *certificates_hold_context(struct certificates *certificates)
{
    pthread_mutex_lock(&certificates->lock);
    SSL_CTX *context = certificates->context;
    libssl.SSL_CTX_up_ref(context);
    pthread_mutex_unlock(&certificates->lock);
    return context;
}
