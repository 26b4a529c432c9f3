/* A transport that is TLS 1.3 over TCP. After TRANSPORT_BLOCKED, a write must go on with the same bytes. */
#ifndef REMOTE_TLS_STREAM_H
#define REMOTE_TLS_STREAM_H

#include "remote/tls/certificates.h"
#include "remote/transport.h"

/*
 * Puts TLS on the transport's socket. A client gives the name or address that the daemon's certificate must
 * have, and the daemon gives NULL. If memory runs out, the transport stays as it was.
 */
bool tls_begin(struct transport *transport, struct certificates *certificates, const char *host);

/* Goes as far as it can without waiting. With TRANSPORT_BLOCKED, it gives the events to wait for. */
enum transport_status tls_handshake(struct transport *transport, short *events);

/* After TRANSPORT_BROKEN: words the fault, and returns false if the connection merely ended. */
bool tls_explain(const struct transport *transport, char *reason, size_t room);

/* After the handshake. It lasts as long as the transport. */
const X509 *tls_peer(const struct transport *transport);

/* The last second in which the peer's certificate is valid. */
time_t tls_peer_expiry(const struct transport *transport);

/* For the daemon: why these certificates would not trust the peer, or NULL if they are those that did. */
const char *tls_distrust(const struct transport *transport, struct certificates *certificates);

#endif
