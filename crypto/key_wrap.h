/* AES key wrap: RFC 3394, and with padding RFC 5649. */
#ifndef CRYPTO_KEY_WRAP_H
#define CRYPTO_KEY_WRAP_H

#include "crypto/aes.h"

enum { KEY_WRAP_UNIT = 8, KEY_WRAP_PADDED_IV_SIZE = 4 };

/*
 * Wraps if setup->encrypts, and otherwise unwraps. The mode is AES_MODE_ECB, and a null iv means the usual
 * one. out has room for size + 2 * KEY_WRAP_UNIT bytes to wrap, or for size bytes to unwrap. The size must be
 * one that the RFC allows. A wrapping that fails its check gives CKR_ENCRYPTED_DATA_INVALID.
 */
MUST_CHECK CK_RV key_wrap_run(const struct aes_setup *setup, bool padded, const uint8_t *in, size_t size,
                              uint8_t *out, size_t *written);

#endif
