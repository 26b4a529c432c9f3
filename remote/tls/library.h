/*
 * OpenSSL's libssl, which is loaded only when TLS is asked for. A token in process thus starts no later for
 * it, and still loads in a host that has brought a libcrypto with which the system's libssl cannot run.
 */
#ifndef REMOTE_TLS_LIBRARY_H
#define REMOTE_TLS_LIBRARY_H

#include "common/cryptoki.h"

#include <openssl/ssl.h>
#include <stdbool.h>

#define LIBSSL_FUNCTIONS(X)                                                                                  \
    X(SSL_CTX_clear_options)                                                                                 \
    X(SSL_CTX_ctrl)                                                                                          \
    X(SSL_CTX_free)                                                                                          \
    X(SSL_CTX_get_cert_store)                                                                                \
    X(SSL_CTX_new_ex)                                                                                        \
    X(SSL_CTX_set_block_padding)                                                                             \
    X(SSL_CTX_set_ciphersuites)                                                                              \
    X(SSL_CTX_set_num_tickets)                                                                               \
    X(SSL_CTX_set_options)                                                                                   \
    X(SSL_CTX_set_security_level)                                                                            \
    X(SSL_CTX_set_verify)                                                                                    \
    X(SSL_CTX_up_ref)                                                                                        \
    X(SSL_CTX_use_cert_and_key)                                                                              \
    X(SSL_alert_desc_string_long)                                                                            \
    X(SSL_ctrl)                                                                                              \
    X(SSL_do_handshake)                                                                                      \
    X(SSL_free)                                                                                              \
    X(SSL_get0_param)                                                                                        \
    X(SSL_get0_peer_certificate)                                                                             \
    X(SSL_get_SSL_CTX)                                                                                       \
    X(SSL_get_error)                                                                                         \
    X(SSL_get_peer_cert_chain)                                                                               \
    X(SSL_get_verify_result)                                                                                 \
    X(SSL_has_pending)                                                                                       \
    X(SSL_key_update)                                                                                        \
    X(SSL_new)                                                                                               \
    X(SSL_read_ex)                                                                                           \
    X(SSL_set_accept_state)                                                                                  \
    X(SSL_set_bio)                                                                                           \
    X(SSL_set_connect_state)                                                                                 \
    X(SSL_want)                                                                                              \
    X(SSL_write_ex)                                                                                          \
    X(TLS_method)

/* OpenSSL's macros work too, since each expands to one of these. */
extern struct libssl {
#define LIBSSL_MEMBER(name) __typeof__(name) *(name);
    LIBSSL_FUNCTIONS(LIBSSL_MEMBER)
} libssl;

/* Fills in the table, once. Returns NULL, or else the reason. */
MUST_CHECK const char *libssl_load(void);

/*
 * Has OpenSSL read its configuration now, as libssl would later. Hold no lock: a provider that is named there
 * may call this module.
 */
void libssl_configure(void);

/*
 * libssl empties the thread's error queue and expects it empty, so a mark would not keep the host's errors.
 * They are set aside between these two. Entering fails once OpenSSL has been shut down.
 */
struct host_errors;
MUST_CHECK bool libssl_enter(struct host_errors **saved);
void libssl_leave(struct host_errors *saved);

/* The words for an error from the queue. */
const char *libssl_reason(unsigned long error);

#endif
