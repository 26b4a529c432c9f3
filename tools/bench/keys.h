/* Throwaway keys for measuring, and OpenSSL's operations with them. RSA keys share primes. */
#ifndef TOOLS_BENCH_KEYS_H
#define TOOLS_BENCH_KEYS_H

#include "common/cryptoki.h"
#include "tools/bench/result.h"

#include <openssl/evp.h>
#include <stdint.h>

enum {
    KEYS_MIN_BITS = 1024,
    KEYS_MAX_BITS = 8192,
    KEYS_MAX_BYTES = KEYS_MAX_BITS / 8,
    /* Every message is a SHA-256 DigestInfo, whether it is signed or encrypted. */
    MESSAGE_PREFIX_SIZE = 19,
    MESSAGE_SIZE = MESSAGE_PREFIX_SIZE + 32,
};

/* A setting names a curve by its size, which no RSA key has. */
enum { ED25519_BITS = 255, P256_BITS = 256, P384_BITS = 384, KEY_NAME_SIZE = 32 };

/* In one order. The names end with NULL. */
extern const char *const curve_names[];
extern const unsigned long curve_bits[];

static inline bool is_curve(unsigned long bits)
{
    return bits == ED25519_BITS || bits == P256_BITS || bits == P384_BITS;
}

static inline size_t curve_signature_size(unsigned long bits)
{
    return 2 * ((bits + 7) / 8);
}

/* Writes and returns a name such as "RSA-2048" or "P-256". */
const char *key_name(unsigned long bits, char name[KEY_NAME_SIZE]);

struct key {
    EVP_PKEY *pair;
    CK_OBJECT_HANDLE private_key, public_key; /* once it is on the token */
};

/* NULL after saying why. */
struct key *keys_generate(unsigned long bits, size_t count);
void keys_free(struct key *keys, size_t count);

/* PKCS#1 v1.5 for signatures, and OAEP with SHA-1, which every token has, for encryption. NULL on failure. */
EVP_PKEY_CTX *key_begin(const struct key *key, enum operation operation);

/* The signature is in the form of PKCS#11. */
bool key_verifies_on_curve(const struct key *key, const uint8_t message[MESSAGE_SIZE],
                           const uint8_t *signature);

/* A message with a random digest, which message_stamp then makes unlike all others of that origin. */
bool message_make(uint8_t message[MESSAGE_SIZE]);

static inline void message_stamp(uint8_t message[MESSAGE_SIZE], uint64_t serial)
{
    /* At the digest's start, because ECDSA on P-256 reads only 32 bytes of the message. */
    __builtin_memcpy(message + MESSAGE_PREFIX_SIZE, &serial, sizeof(serial));
}

#endif
