/* Keys on the prime curves of NIST, SEC 2 and Brainpool, and ECDH.
 * A key never changes and may be used by many threads at once. */
#ifndef CRYPTO_EC_KEY_H
#define CRYPTO_EC_KEY_H

#include "common/cryptoki.h"

#include <openssl/ec.h>
#include <stddef.h>
#include <stdint.h>

enum { EC_MIN_BITS = 192, EC_MAX_BITS = 521, EC_MAX_BYTES = 66, EC_MAX_NAMES = 3 };

struct ec_curve {
    const char *names[EC_MAX_NAMES]; /* the usual one first */
    int nid;
    size_t size;        /* in bytes, of a scalar and of a coordinate */
    const uint8_t *oid; /* in DER */
    size_t oid_size;
};

/* Read-only outside crypto/. It lives in secret memory. */
struct ec_key {
    const struct ec_curve *curve;
    uint8_t scalar[EC_MAX_BYTES];        /* curve->size bytes; zero in a public key */
    uint8_t point[1 + 2 * EC_MAX_BYTES]; /* uncompressed (SEC 1, 2.3.3) */
    size_t point_size;
    EC_KEY *openssl;
};

/* By its identifier, its name as a PrintableString, or its numbers (SEC 1, C.2). NULL for any other curve. */
const struct ec_curve *ec_curve_find(const uint8_t *der, size_t size);

/*
 * Both take untrusted bytes, and refuse with CKR_ATTRIBUTE_VALUE_INVALID. The point may be compressed, and
 * the scalar may have or lack leading zeros.
 */
MUST_CHECK CK_RV ec_key_from_point(const struct ec_curve *curve, const uint8_t *point, size_t size,
                                   struct ec_key **key);
MUST_CHECK CK_RV ec_key_from_scalar(const struct ec_curve *curve, const uint8_t *scalar, size_t size,
                                    struct ec_key **key);

MUST_CHECK CK_RV ec_key_generate(const struct ec_curve *curve, struct ec_key **key);

/* Wipes and releases the key. NULL is ignored. */
void ec_key_free(struct ec_key *key);

/*
 * Compares the key's two copies of its scalar. A result from a scalar with a flipped bit is wrong, and shows
 * what that bit was.
 */
MUST_CHECK CK_RV ec_key_check_intact(const struct ec_key *key);

/* ECDH: writes the shared point's x, of curve->size bytes. Both keys are on one curve. */
MUST_CHECK CK_RV ec_key_agree(const struct ec_key *key, const struct ec_key *peer, uint8_t *secret);

#endif
