/* Throwaway P-256 and Ed25519 keys. A setting names these curves by their sizes, which no RSA key has. */
#ifndef TOOLS_BENCH_CURVES_H
#define TOOLS_BENCH_CURVES_H

#include "tools/bench/keys.h"

enum { ED25519_BITS = 255, P256_BITS = 256, CURVE_SIGNATURE_SIZE = 64, KEY_NAME_SIZE = 32 };

/* From ED25519_BITS up, and then NULL. */
extern const char *const curve_names[];

static inline bool is_curve(unsigned long bits)
{
    return bits == ED25519_BITS || bits == P256_BITS;
}

/* Writes and returns a name such as "RSA-2048" or "P-256". */
const char *key_name(unsigned long bits, char name[KEY_NAME_SIZE]);

/* NULL after saying why. For keys_free. */
struct key *curve_keys_generate(unsigned long bits, size_t count);

/* As a private session key. */
CK_RV curve_key_create(const CK_FUNCTION_LIST *p11, CK_SESSION_HANDLE session, struct key *key);

/* The signature is in the form of PKCS#11. */
bool curve_key_verifies(const struct key *key, const uint8_t message[MESSAGE_SIZE], const uint8_t *signature);

#endif
