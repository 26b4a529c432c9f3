/* RSA: its keys as objects (rsa_keys.c) and its mechanisms (rsa_schemes.c). */
#ifndef TOKEN_RSA_H
#define TOKEN_RSA_H

#include "token/mechanisms.h"

/* The material of a prepared key. */
struct rsa_material {
    struct rsa_key *key;
    struct queue_key *queued; /* NULL for a public key */
};

extern const struct key_family rsa_family;

extern const struct scheme rsa_generation_scheme, rsa_pkcs1_scheme, rsa_pss_scheme, rsa_oaep_scheme,
    rsa_raw_scheme;

/* Refuses an imported key whose parts disagree, and adds the parts that it lacks. */
MUST_CHECK CK_RV rsa_complete(struct attrs *attrs);

#endif
