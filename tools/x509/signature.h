/* The signature on a request or a certificate, made by a key on the token. Failures are reported here. */
#ifndef TOOLS_X509_SIGNATURE_H
#define TOOLS_X509_SIGNATURE_H

#include "tools/token/hash.h"
#include "tools/token/target.h"

#include <openssl/x509.h>

struct signature_key {
    const struct target *target;
    CK_OBJECT_HANDLE object;
    EVP_PKEY *public_key;
    const char *pin;         /* for a key that wants it at each use */
    const struct hash *hash; /* NULL for one that suits the key */
    bool pss;                /* even if the key allows PKCS#1 v1.5 */
};

/* Each signs, and then verifies the result as a reader would get it. */
MUST_CHECK bool signature_add_to_request(const struct signature_key *key, X509_REQ *request);
MUST_CHECK bool signature_add_to_certificate(const struct signature_key *key, X509 *certificate);

#endif
