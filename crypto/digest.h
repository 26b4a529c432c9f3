/*
 * Hashes. With SHA-1 and SHA-2 the state lives in the caller's struct, and nothing allocates, locks or fails.
 * SHA-3 and SHAKE keep theirs on OpenSSL's heap. If there is no memory for it, digest_final says so.
 */
#ifndef CRYPTO_DIGEST_H
#define CRYPTO_DIGEST_H

#include "common/cryptoki.h"

#include <openssl/sha.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { DIGEST_MAX_SIZE = 64, DIGEST_MAX_BLOCK_SIZE = 168, DIGEST_MAX_PREFIX_SIZE = 19 };

struct direct_algorithm;

struct digest_algorithm {
    const char *name;
    CK_MECHANISM_TYPE mechanism;
    CK_RSA_PKCS_MGF_TYPE mgf;
    size_t size;
    size_t block_size;
    size_t prefix_size;
    uint8_t prefix[DIGEST_MAX_PREFIX_SIZE]; /* the DER of a DigestInfo, up to the digest itself */
    struct direct_algorithm *sponge;        /* NULL for SHA-1 and SHA-2 */
};

extern const struct digest_algorithm digest_sha1, digest_sha224, digest_sha256, digest_sha384, digest_sha512;
extern const struct digest_algorithm digest_sha3_224, digest_sha3_256, digest_sha3_384, digest_sha3_512;

/* With 256 and 512 bits of output, as in ML-DSA. The digest_by functions do not find them. */
extern const struct digest_algorithm digest_shake128, digest_shake256;

/* By CKM_SHA256 or CKG_MGF1_SHA256 and their like. NULL if there is none. */
const struct digest_algorithm *digest_by_mechanism(CK_MECHANISM_TYPE mechanism);
const struct digest_algorithm *digest_by_mgf(CK_RSA_PKCS_MGF_TYPE mgf);

/* The contents of an object identifier, and the reverse. */
const uint8_t *digest_oid(const struct digest_algorithm *algorithm, size_t *size);
const struct digest_algorithm *digest_by_oid(const uint8_t *oid, size_t size);

/* Give one that is abandoned before digest_final to digest_clear. */
struct digest {
    const struct digest_algorithm *algorithm;
    union {
        SHA_CTX sha1;
        SHA256_CTX sha256;
        SHA512_CTX sha512;
        void *sponge; /* NULL after a failure */
    } state;
};

void digest_init(struct digest *digest, const struct digest_algorithm *algorithm);
void digest_update(struct digest *digest, const void *data, size_t size);

void digest_copy(struct digest *copy, const struct digest *original);

/* Wipes and releases the state, if there is one. digest->algorithm stays, and may be NULL. */
void digest_clear(struct digest *digest);

/* Writes algorithm->size bytes and clears the digest. Check the result unless it is SHA-1 or SHA-2. */
CK_RV digest_final(struct digest *digest, uint8_t *out);

CK_RV digest_once(const struct digest_algorithm *algorithm, const void *data, size_t size, uint8_t *out);

enum { DIGEST_SAVED_SIZE = 224 };

/* Only for SHA-1 and SHA-2. The saved form holds no pointer, so another process can restore it. */
void digest_save(const struct digest *digest, uint8_t saved[DIGEST_SAVED_SIZE]);

/* Takes untrusted bytes. Gives CKR_SAVED_STATE_INVALID, and leaves digest alone, if they are no state. */
MUST_CHECK CK_RV digest_restore(struct digest *digest, const uint8_t *saved, size_t size);

#endif
