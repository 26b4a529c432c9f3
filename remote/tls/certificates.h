/* One end's certificate and key, the authorities that it trusts, and the rules of TLS. For any thread. */
#ifndef REMOTE_TLS_CERTIFICATES_H
#define REMOTE_TLS_CERTIFICATES_H

#include "common/config.h"

#include <openssl/types.h>
#include <time.h>

enum { TLS_SECURITY_LEVEL = 2 }; /* 112 bits, as in RSA-2048 */

struct certificates;

/*
 * Reads the files that the settings name. NULL on failure, with the problem. A client that has been forked
 * from another uses its parent's copy of any file that it cannot, since a worker often lacks its parent's
 * rights.
 */
struct certificates *certificates_load(const struct config *config, bool is_client,
                                       char problem[CONFIG_PROBLEM_SIZE]);

/* NULL is ignored. */
void certificates_free(struct certificates *certificates);

/* For a client: takes up the files if they have changed and are good. */
void certificates_renew(struct certificates *certificates, const struct config *config);

/* For the daemon: takes over the others, and frees them. */
void certificates_replace(struct certificates *certificates, struct certificates *others);

/* Whether our own certificate is within its dates. */
bool certificates_are_current(struct certificates *certificates, char problem[CONFIG_PROBLEM_SIZE]);

/* Since 1970, or 0 if it is malformed. */
time_t certificates_seconds_of(const ASN1_TIME *time);

/* With a reference for the caller, who is between libssl_enter and libssl_leave. */
SSL_CTX *certificates_hold_context(struct certificates *certificates);

#endif
