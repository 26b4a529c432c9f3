/*
 * Keys on the curves of RFC 7748 and RFC 8032, which OpenSSL calls ECX, and key agreement on the former.
 * A key never changes and may be used by many threads at once.
 */
#ifndef CRYPTO_EC_ECX_H
#define CRYPTO_EC_ECX_H

#include "common/cryptoki.h"
#include "crypto/openssl/direct.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { ECX_MAX_BYTES = 57, ECX_OID_SIZE = 5 };

/* An Edwards curve a x^2 + y^2 = 1 + d x^2 y^2 modulo p, where a is 1 or -1 and d is negative. */
struct edwards_equation {
    const char *p; /* in hexadecimal */
    int a;
    unsigned long d_numerator, d_denominator;
};

struct ecx_curve {
    const char *name;       /* RFC 8410's, for the algorithm */
    const char *curve_name; /* RFC 7748's */
    size_t size;            /* in bytes, of a private key and of a point */
    uint8_t oid[ECX_OID_SIZE];
    int hash_nid;                           /* of what expands an Edwards key */
    const struct edwards_equation *edwards; /* NULL for a Montgomery curve */
    struct direct_algorithm *keys, *operations;
};

enum { ECX_X25519, ECX_X448, ECX_ED25519, ECX_ED448, ECX_CURVES };
extern const struct ecx_curve ecx_curves[ECX_CURVES];

/* It lives in secret memory. Each array holds curve->size bytes. */
struct ecx_key {
    const struct ecx_curve *curve;
    uint8_t secret[ECX_MAX_BYTES]; /* zero in a public key */
    uint8_t point[ECX_MAX_BYTES];
    uint8_t parity[ECX_MAX_BYTES]; /* secret XOR point */
    void *openssl;                 /* OpenSSL's, of the point alone */
};

/*
 * Any bytes are a private key, or a point on a Montgomery curve. On an Edwards curve, anything but the one
 * encoding of a point gives CKR_ATTRIBUTE_VALUE_INVALID.
 */
MUST_CHECK CK_RV ecx_from_point(const struct ecx_curve *curve, const uint8_t *point, struct ecx_key **key);
MUST_CHECK CK_RV ecx_from_secret(const struct ecx_curve *curve, const uint8_t *secret, struct ecx_key **key);

/* Wipes and releases the key. NULL is ignored. */
void ecx_free(struct ecx_key *key);

/* For a Montgomery curve. CKR_ENCRYPTED_DATA_INVALID, which is not logged, for a point of small order. */
MUST_CHECK CK_RV ecx_agree(const struct ecx_key *key, const uint8_t *peer, uint8_t *shared);

/* The rest is for crypto/ec/eddsa.c. */

/* Refuses a key in which a bit has flipped. */
MUST_CHECK CK_RV ecx_check_intact(const struct ecx_key *key);

/*
 * OpenSSL's copy of a private key, or NULL. It is on OpenSSL's heap, so it must last for only one call of
 * ours. Closing it also wipes the stack. Both belong in a bracket of crypto/openssl/context.h.
 */
void *ecx_open_private(const struct ecx_key *key);
void ecx_close_private(const struct ecx_key *key, void *openssl);

#endif
