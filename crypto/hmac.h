/* HMAC (RFC 2104) over crypto/digest.h, and like it free of ENGINEs, and with SHA-2 of allocations and locks.
 */
#ifndef CRYPTO_HMAC_H
#define CRYPTO_HMAC_H

#include "crypto/digest.h"

/* As secret as the key. With SHA-1 or SHA-2, it may be copied by assignment. */
struct hmac {
    struct digest inner;
    struct digest outer;
};

void hmac_init(struct hmac *hmac, const struct digest_algorithm *hash, const void *key, size_t key_size);
void hmac_update(struct hmac *hmac, const void *data, size_t size);

/* Writes as many bytes as the hash does, and clears the state. It fails only as digest_final does. */
CK_RV hmac_final(struct hmac *hmac, uint8_t *out);

/* For one that is abandoned before hmac_final. */
void hmac_clear(struct hmac *hmac);

#endif
