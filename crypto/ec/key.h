/* Keys on the NIST prime curves, ECDSA and ECDH.
 * A key never changes and may be used by many threads at once. */
#ifndef CRYPTO_EC_KEY_H
#define CRYPTO_EC_KEY_H

#include "common/cryptoki.h"

#include <openssl/ec.h>
#include <stddef.h>
#include <stdint.h>

enum { EC_MIN_BITS = 256, EC_MAX_BITS = 521, EC_MAX_BYTES = 66, EC_MAX_OID_SIZE = 10 };

struct ec_curve {
    const char *name;
    int nid;
    size_t size; /* in bytes, of a scalar and of a coordinate */
    size_t oid_size;
    uint8_t oid[EC_MAX_OID_SIZE]; /* in DER */
};

/* Read-only outside crypto/. It lives in secret memory. */
struct ec_key {
    const struct ec_curve *curve;
    uint8_t scalar[EC_MAX_BYTES];        /* curve->size bytes; zero in a public key */
    uint8_t point[1 + 2 * EC_MAX_BYTES]; /* uncompressed (SEC 1, 2.3.3) */
    size_t point_size;
    EC_KEY *openssl;
};

/* NULL unless these bytes are the identifier of P-256, P-384 or P-521. */
const struct ec_curve *ec_curve_by_oid(const uint8_t *der, size_t size);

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
