/* Certificates for TLS, with P-256 keys, in PEM files that last until the case ends. */
#ifndef TESTS_SUPPORT_IDENTITY_H
#define TESTS_SUPPORT_IDENTITY_H

#include "tests/support/harness.h"

#include <openssl/types.h>

#define LOOPBACK_NAMES "DNS:localhost,IP:127.0.0.1,IP:::1"

struct identity {
    X509 *certificate;
    EVP_PKEY *key;
    const char *certificate_path, *key_path; /* the first file has the intermediates too */
    const struct identity *issuer;
};

struct identity_wish {
    const struct identity *issuer;  /* NULL for one that signs itself */
    const char *name, *second_name; /* common names; either may be NULL */
    size_t name_size;               /* if the first has a NUL */
    const char *hosts, *usage;      /* subjectAltName and extendedKeyUsage; either may be NULL */
    bool is_authority;
    long days_ago; /* it is valid for two days from a day before then */
    time_t expiry; /* unless 0, it is valid until then instead */
};

/* Takes the members in their order, from the issuer on, or by name. */
#define IDENTITY(...) identity_new((struct identity_wish){ .issuer = __VA_ARGS__ })
const struct identity *identity_new(struct identity_wish wish);

/* Makes it the client's, with the authority that it trusts. */
void identity_use(const struct identity *identity, const struct identity *authority);

#endif
