/*
 * Keys for ML-DSA (FIPS 204) and ML-KEM (FIPS 203), which libcrypto has from 3.5 on. The one that is loaded
 * decides, whatever the module was built with. A key never changes and may be used by many threads at once.
 */
#ifndef CRYPTO_LATTICE_KEY_H
#define CRYPTO_LATTICE_KEY_H

#include "common/cryptoki.h"
#include "crypto/openssl/direct.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { LATTICE_MAX_SEED = 64, LATTICE_MAX_PUBLIC = 2592, LATTICE_OID_SIZE = 9 };

struct lattice_set {
    const char *name;
    CK_KEY_TYPE type;
    CK_ULONG id; /* in CKA_PARAMETER_SET */
    uint8_t oid[LATTICE_OID_SIZE];
    size_t seed_size, private_size, public_size;
    size_t output_size; /* of a signature or a ciphertext */
    struct direct_algorithm *keys, *operations;
};

/* NULL if there is none. Both also find a set that libcrypto lacks. */
const struct lattice_set *lattice_set_by_id(CK_KEY_TYPE type, CK_ULONG id);
const struct lattice_set *lattice_set_by_oid(const uint8_t *oid, size_t size);

/* Whether libcrypto has CKK_ML_DSA or CKK_ML_KEM. */
bool lattice_is_offered(CK_KEY_TYPE type);

enum lattice_part { LATTICE_SEED, LATTICE_PRIVATE, LATTICE_PUBLIC };

/* It lives in secret memory. OpenSSL has the secret only for the length of one call of ours. */
struct lattice_key {
    const struct lattice_set *set;
    void *openssl; /* OpenSSL's, of the public key alone */
    uint8_t public_value[LATTICE_MAX_PUBLIC];
    uint8_t public_hash[64]; /* for ML-DSA, which calls it tr */
    enum lattice_part part;  /* what the key was made from */
    uint8_t source[];
};

size_t lattice_part_size(const struct lattice_set *set, enum lattice_part part);

/*
 * value has the size of its part. If private_value is not NULL, it gets the private key that follows from it.
 * Refuses with CKR_PARAMETER_SET_NOT_SUPPORTED, or CKR_ATTRIBUTE_VALUE_INVALID for bytes that are no key.
 */
MUST_CHECK CK_RV lattice_key_new(const struct lattice_set *set, enum lattice_part part, const uint8_t *value,
                                 uint8_t *private_value, struct lattice_key **key);

/* Wipes and releases the key. NULL is ignored. */
void lattice_key_free(struct lattice_key *key);

/* Refuses to go on where a host's ENGINE would see the secrets that the set hashes. */
MUST_CHECK CK_RV lattice_check_hashes(const struct lattice_set *set);

/* OpenSSL's form of a private key, or NULL. Both need the bracket of crypto/openssl/context.h. */
void *lattice_key_open(const struct lattice_key *key);
void lattice_key_close(const struct lattice_key *key, void *opened);

#endif
