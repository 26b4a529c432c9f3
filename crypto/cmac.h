/* AES-CMAC (NIST SP 800-38B) from OpenSSL, whose heap holds the expanded key until cmac_free. */
#ifndef CRYPTO_CMAC_H
#define CRYPTO_CMAC_H

#include "crypto/aes.h"

#include <openssl/types.h>

/* Pair either of these with cmac_free, whatever it returns. */
MUST_CHECK CK_RV cmac_new(const uint8_t *key, size_t size, EVP_MAC_CTX **cmac);
MUST_CHECK CK_RV cmac_copy(const EVP_MAC_CTX *original, EVP_MAC_CTX **cmac);

MUST_CHECK CK_RV cmac_update(EVP_MAC_CTX *cmac, const uint8_t *data, size_t size);
MUST_CHECK CK_RV cmac_final(EVP_MAC_CTX *cmac, uint8_t mac[AES_BLOCK_BYTES]);

/* Wipes the key. NULL is ignored. */
void cmac_free(EVP_MAC_CTX *cmac);

#endif
