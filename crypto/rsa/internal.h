/*
 * The inside of a key, for the files of crypto/ that build and use one. It rests on OpenSSL's numbers and not
 * on its RSA or EVP_PKEY objects, which call a host's default ENGINE and refuse some valid keys.
 */
#ifndef CRYPTO_RSA_INTERNAL_H
#define CRYPTO_RSA_INTERNAL_H

#include "crypto/rsa/key.h"

#include <openssl/sha.h>
#include <stdbool.h>
#include <sys/types.h>

enum { RSA_BLINDING_SLOTS = 64 };

/* For random v and w, modulo n and in Montgomery form. */
enum rsa_blinding_part {
    RSA_BLINDING_FACTOR,     /* v^e; squared at every use */
    RSA_BLINDING_INVERSE,    /* 1/v; likewise */
    RSA_BLINDING_MASK,       /* w, under which results are checked */
    RSA_BLINDING_MASK_POWER, /* w^e */
    RSA_BLINDING_PARTS,
};

struct rsa_blinding {
    BIGNUM *parts[RSA_BLINDING_PARTS];
    int uses_left;
    pid_t process; /* a forked child must not repeat its parent's values */
};

struct rsa_key {
    size_t bits;
    size_t size;
    BIGNUM *parts[RSA_PARTS]; /* while a key is built, an absent part is zero */
    BN_MONT_CTX *mont_n;

    /* These are set in a private key only. */
    BN_MONT_CTX *mont_p;
    BN_MONT_CTX *mont_q;
    uint8_t d_digest[SHA256_DIGEST_LENGTH];  /* the key of implicit rejection; as secret as d */
    struct rsa_blinding *_Atomic *blindings; /* slots of idle ones; a thread owns one that it swaps out */

    uint8_t modulus[RSA_MAX_BYTES];
};

/* Makes a key with all parts zero, has fill set them, and prepares it for use. */
MUST_CHECK CK_RV rsa_key_build(CK_RV (*fill)(struct rsa_key *key, const void *source, BN_CTX *ctx),
                               const void *source, struct rsa_key **key);

/* Reads one part, which may have at most max_size bytes after its leading zeros. */
MUST_CHECK CK_RV rsa_key_read_part(struct rsa_key *key, enum rsa_part part, struct rsa_integer integer,
                                   size_t max_size);

/* Given e and the primes, works out whichever of d and the CRT values are absent, and checks the others. */
MUST_CHECK CK_RV rsa_key_derive(struct rsa_key *key, BN_CTX *ctx);

/* Gives CKR_DATA_INVALID unless the block is below the modulus. */
MUST_CHECK CK_RV rsa_key_read_block(const struct rsa_key *key, const uint8_t *block, BIGNUM *number);

void rsa_blinding_free(struct rsa_blinding *blinding);

extern const char *const rsa_part_names[RSA_PARTS];

#endif
