/* EdDSA (RFC 8032), with a key on an Edwards curve. A signature has twice curve->size bytes. */
#ifndef CRYPTO_EC_EDDSA_H
#define CRYPTO_EC_EDDSA_H

#include "crypto/ec/ecx.h"

enum { EDDSA_MAX_CONTEXT = 255 };

/* All zero for plain Ed25519 or Ed448. */
struct eddsa_variant {
    bool prehash; /* the functions below still take the whole message */
    uint8_t context_size;
    uint8_t context[EDDSA_MAX_CONTEXT];
};

/* CKR_MECHANISM_PARAM_INVALID if libcrypto lacks the variant. The functions below refuse it likewise. */
MUST_CHECK CK_RV eddsa_check_variant(const struct ecx_curve *curve, const struct eddsa_variant *variant);

/* Reads the message once, so the caller's may change meanwhile. Writes nothing unless it succeeds. */
MUST_CHECK CK_RV eddsa_sign(const struct ecx_key *key, const struct eddsa_variant *variant,
                            const uint8_t *message, size_t size, uint8_t *signature);

/* Refuses with CKR_SIGNATURE_INVALID. */
MUST_CHECK CK_RV eddsa_verify(const struct ecx_key *key, const struct eddsa_variant *variant,
                              const uint8_t *message, size_t size, const uint8_t *signature);

#endif
