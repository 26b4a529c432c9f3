#include "remote/tls/stream.h"

#include "common/network/address.h"
#include "crypto/openssl/context.h"
#include "remote/tls/library.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    RECORDS_AT_ONCE = 16,   /* a reader then lets the writer in */
    RECORDS_FOR_KEY = 8192, /* far below AES-GCM's limit of 2^24.5 (RFC 8446, 5.5), which OpenSSL ignores */
};

struct tls_stream {
    int socket;
    const char *host;
    pthread_mutex_t lock; /* guards the rest */
    SSL *ssl;
    bool drained; /* the socket, in this call. Asking it again would be a system call in vain */
    bool unreadable, unwritable;
    uint32_t records;      /* written under the present key */
    unsigned long failure; /* the first, from the error queue */
};

/* ---- The socket, for libssl. Its own would raise SIGPIPE, and a failed write would stop it reading. */

static int receive(BIO *bio, char *out, size_t room, size_t *moved)
{
    struct tls_stream *stream = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    if (!stream->drained) {
        ssize_t count = recv(stream->socket, out, room, MSG_DONTWAIT);
        stream->drained = count != (ssize_t)room;
        stream->unreadable |= count == 0 || (count < 0 && errno != EAGAIN);
        if ((*moved = count > 0 ? (size_t)count : 0))
            return 1;
    }
    BIO_set_retry_read(bio);
    return 0;
}

static int transmit(BIO *bio, const char *data, size_t size, size_t *moved)
{
    struct tls_stream *stream = BIO_get_data(bio);
    ssize_t count = send(stream->socket, data, size, MSG_DONTWAIT | MSG_NOSIGNAL);
    stream->unwritable |= count < 0 && errno != EAGAIN;
    BIO_clear_retry_flags(bio);
    if ((*moved = count > 0 ? (size_t)count : 0))
        return 1;
    BIO_set_retry_write(bio);
    return 0;
}

static long control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static BIO_METHOD *socket_method;

static void make_method(void)
{
    if ((socket_method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "gpuhsm socket"))) {
        BIO_meth_set_read_ex(socket_method, receive);
        BIO_meth_set_write_ex(socket_method, transmit);
        BIO_meth_set_ctrl(socket_method, control);
    }
}

/* ---- Records */

static void lock(struct tls_stream *stream)
{
    pthread_mutex_lock(&stream->lock);
    stream->drained = false;
}

/* After a call of libssl has not finished. */
static enum transport_status judge_inlock(struct tls_stream *stream, int result)
{
    int error = libssl.SSL_get_error(stream->ssl, result);
    if (error == SSL_ERROR_WANT_READ)
        return stream->unreadable ? TRANSPORT_BROKEN : TRANSPORT_BLOCKED;
    if (error == SSL_ERROR_WANT_WRITE)
        return stream->unwritable ? TRANSPORT_BROKEN : TRANSPORT_BLOCKED;
    if (!stream->failure)
        stream->failure = ERR_peek_error();
    return TRANSPORT_BROKEN;
}

static enum transport_status read_records(struct transport *transport, void *out, size_t room, size_t *moved)
{
    struct tls_stream *stream = transport->tls;
    struct host_errors *saved = NULL;
    enum transport_status status = TRANSPORT_READY;
    size_t total = 0;
    if (!libssl_enter(&saved))
        return TRANSPORT_BROKEN;
    lock(stream);
    for (size_t left = RECORDS_AT_ONCE, count = 0; status == TRANSPORT_READY && left > 0 && total < room;
         left--) {
        if (stream->drained && !libssl.SSL_has_pending(stream->ssl))
            status = TRANSPORT_BLOCKED;
        else if (libssl.SSL_read_ex(stream->ssl, (uint8_t *)out + total, room - total, &count))
            total += count;
        else
            status = judge_inlock(stream, 0);
    }
    pthread_mutex_unlock(&stream->lock);
    libssl_leave(saved);
    *moved += total;
    return status;
}

/* It waits for a moment when the socket has room, since libssl reads nothing until the update has gone. */
static void count_record_inlock(struct tls_stream *stream)
{
    if (++stream->records >= RECORDS_FOR_KEY &&
        poll(&(struct pollfd){ stream->socket, POLLOUT, 0 }, 1, 0) > 0 &&
        libssl.SSL_key_update(stream->ssl, SSL_KEY_UPDATE_NOT_REQUESTED)) {
        libssl.SSL_do_handshake(stream->ssl); /* the next write meets any failure */
        stream->records = 0;
    }
}

/* Only the bytes of records that the socket has taken whole count as moved. The peer can read no others. */
static enum transport_status write_records(struct transport *transport, const void *data, size_t size,
                                           size_t *moved)
{
    struct tls_stream *stream = transport->tls;
    struct host_errors *saved = NULL;
    enum transport_status status = TRANSPORT_READY;
    size_t total = 0;
    if (!libssl_enter(&saved))
        return TRANSPORT_BROKEN;
    for (size_t count = 0; status == TRANSPORT_READY && total < size;) {
        lock(stream);
        if (libssl.SSL_write_ex(stream->ssl, (const uint8_t *)data + total, size - total, &count)) {
            total += count;
            count_record_inlock(stream);
        } else {
            status = judge_inlock(stream, 0);
        }
        pthread_mutex_unlock(&stream->lock);
    }
    libssl_leave(saved);
    *moved += total;
    return status;
}

/* It sends no close_notify: frames have their lengths, and the daemon has its own goodbye. */
static void close_stream(struct transport *transport)
{
    struct tls_stream *stream = transport->tls;
    struct host_errors *saved = NULL;
    if (libssl_enter(&saved)) {
        libssl.SSL_free(stream->ssl);
        libssl_leave(saved);
    }
    close(stream->socket);
    pthread_mutex_destroy(&stream->lock);
    free(stream);
}

/* ---- The handshake */

/* A common name does not count: it is what a client's certificate has, maybe from the same authority. */
static bool expect_host(SSL *ssl, const char *host)
{
    X509_VERIFY_PARAM *checks = libssl.SSL_get0_param(ssl);
    char name[ADDRESS_HOST_SIZE];
    size_t size = strcspn(host, "%"); /* an IPv6 address's zone */
    snprintf(name, sizeof name, "%.*s", (int)(size > 1 && host[size - 1] == '.' ? size - 1 : size), host);
    X509_VERIFY_PARAM_set_hostflags(checks, X509_CHECK_FLAG_NEVER_CHECK_SUBJECT |
                                                X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    return X509_VERIFY_PARAM_set1_ip_asc(checks, name) ||
           (name[0] != '\0' && X509_VERIFY_PARAM_set1_host(checks, name, 0) &&
            libssl.SSL_set_tlsext_host_name(ssl, name));
}

static SSL *make_ssl(struct tls_stream *stream, struct certificates *certificates)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_method);
    SSL_CTX *context = certificates_hold_context(certificates);
    SSL *ssl = libssl.SSL_new(context);
    BIO *bio = socket_method ? BIO_new(socket_method) : NULL;
    libssl.SSL_CTX_free(context);
    if (!ssl || !bio || (stream->host && !expect_host(ssl, stream->host))) {
        BIO_free(bio);
        libssl.SSL_free(ssl);
        return NULL;
    }
    BIO_set_data(bio, stream);
    BIO_set_init(bio, 1);
    libssl.SSL_set_bio(ssl, bio, bio);
    (stream->host ? libssl.SSL_set_connect_state : libssl.SSL_set_accept_state)(ssl);
    return ssl;
}

bool tls_begin(struct transport *transport, struct certificates *certificates, const char *host)
{
    struct tls_stream *stream = malloc(sizeof *stream);
    struct host_errors *saved = NULL;
    if (stream && libssl_enter(&saved)) {
        *stream =
            (struct tls_stream){ transport->socket, host, .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP };
        stream->ssl = make_ssl(stream, certificates);
        libssl_leave(saved);
        if (stream->ssl) {
            transport->read = read_records;
            transport->write = write_records;
            transport->close = close_stream;
            transport->tls = stream;
            return true;
        }
    }
    free(stream);
    return false;
}

enum transport_status tls_handshake(struct transport *transport, short *events)
{
    struct tls_stream *stream = transport->tls;
    struct host_errors *saved = NULL;
    if (!libssl_enter(&saved))
        return TRANSPORT_BROKEN;
    lock(stream);
    int result = libssl.SSL_do_handshake(stream->ssl);
    enum transport_status status = result == 1 ? TRANSPORT_READY : judge_inlock(stream, result);
    *events = libssl.SSL_want(stream->ssl) == SSL_WRITING ? POLLOUT : POLLIN;
    pthread_mutex_unlock(&stream->lock);
    libssl_leave(saved);
    return status;
}

bool tls_explain(const struct transport *transport, char *reason, size_t room)
{
    const struct tls_stream *stream = transport->tls;
    if (!stream || !stream->failure)
        return false;
    long verdict = libssl.SSL_get_verify_result(stream->ssl);
    int alert = ERR_GET_LIB(stream->failure) == ERR_LIB_SSL
                    ? ERR_GET_REASON(stream->failure) - SSL_AD_REASON_OFFSET
                    : 0;
    if (verdict == X509_V_ERR_HOSTNAME_MISMATCH || verdict == X509_V_ERR_IP_ADDRESS_MISMATCH)
        snprintf(reason, room, "its certificate does not have the name %s in its subjectAltName",
                 stream->host);
    else if (verdict != X509_V_OK)
        snprintf(reason, room, "its certificate fails the check against %s: %s", config_tls_names[TLS_CA],
                 X509_verify_cert_error_string(verdict));
    else if (alert > 0 && alert <= UINT8_MAX)
        snprintf(reason, room, "it refuses our certificate or our TLS: %s",
                 libssl.SSL_alert_desc_string_long(alert));
    else
        snprintf(reason, room, "TLS 1.3 with it fails: %s", libssl_reason(stream->failure));
    return true;
}

/* ---- The peer */

const X509 *tls_peer(const struct transport *transport)
{
    return libssl.SSL_get0_peer_certificate(transport->tls->ssl);
}

time_t tls_peer_expiry(const struct transport *transport)
{
    return certificates_seconds_of(X509_get0_notAfter(tls_peer(transport)));
}

static int verify_client(const SSL *ssl, const SSL_CTX *context)
{
    X509_STORE_CTX *check = X509_STORE_CTX_new_ex(crypto_context_get(), NULL);
    int verdict = X509_V_ERR_OUT_OF_MEM;
    if (check &&
        X509_STORE_CTX_init(check, libssl.SSL_CTX_get_cert_store(context),
                            libssl.SSL_get0_peer_certificate(ssl), libssl.SSL_get_peer_cert_chain(ssl)) &&
        X509_STORE_CTX_set_default(check, "ssl_client")) {
        X509_VERIFY_PARAM_set_auth_level(X509_STORE_CTX_get0_param(check), TLS_SECURITY_LEVEL);
        if (X509_verify_cert(check) == 1)
            verdict = X509_V_OK;
        else if (X509_STORE_CTX_get_error(check) != X509_V_OK)
            verdict = X509_STORE_CTX_get_error(check);
    }
    X509_STORE_CTX_free(check);
    return verdict;
}

const char *tls_distrust(const struct transport *transport, struct certificates *certificates)
{
    const SSL *ssl = transport->tls->ssl;
    struct host_errors *saved = NULL;
    int verdict = X509_V_ERR_OUT_OF_MEM;
    if (libssl_enter(&saved)) {
        SSL_CTX *context = certificates_hold_context(certificates);
        verdict = context == libssl.SSL_get_SSL_CTX(ssl) ? X509_V_OK : verify_client(ssl, context);
        libssl.SSL_CTX_free(context);
        libssl_leave(saved);
    }
    return verdict == X509_V_OK ? NULL : X509_verify_cert_error_string(verdict);
}
