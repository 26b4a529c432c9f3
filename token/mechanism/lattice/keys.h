/* ML-DSA and ML-KEM: their keys as objects (keys.c), and their mechanisms (a file to each). */
#ifndef TOKEN_MECHANISM_LATTICE_KEYS_H
#define TOKEN_MECHANISM_LATTICE_KEYS_H

#include "token/mechanism/table.h"

/* Their material is a struct lattice_key. */
extern const struct key_family ml_dsa_family, ml_kem_family;

extern const struct scheme ml_dsa_generation_scheme, ml_kem_generation_scheme, ml_kem_scheme;

/* For a message; for a message that the mechanism hashes first; and for its hash. */
extern const struct scheme ml_dsa_scheme, hash_ml_dsa_scheme, prehashed_ml_dsa_scheme;

/* Refuses an imported key whose parts disagree, and adds those that follow from them. */
MUST_CHECK CK_RV lattice_complete(struct attrs *attrs);

#endif
