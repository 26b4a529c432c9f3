/* HMAC (RFC 2104) over crypto/digest.h, and like it free of allocations, locks and ENGINEs. */
#ifndef CRYPTO_HMAC_H
#define CRYPTO_HMAC_H

#include "crypto/digest.h"

/* As secret as the key. May be copied by assignment. Wipe one that is abandoned before hmac_final. */
struct hmac {
    struct digest inner;
    struct digest outer;
};

void hmac_init(struct hmac *hmac, const struct digest_algorithm *hash, const void *key, size_t key_size);
void hmac_update(struct hmac *hmac, const void *data, size_t size);

/* Writes as many bytes as the hash does, and wipes the state. */
void hmac_final(struct hmac *hmac, uint8_t *out);

#endif
