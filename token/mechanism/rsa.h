/* RSA: its keys as objects (rsa_keys.c) and its mechanisms (rsa_schemes.c, rsa_aes_wrap.c). */
#ifndef TOKEN_MECHANISM_RSA_H
#define TOKEN_MECHANISM_RSA_H

#include "crypto/rsa/key.h"
#include "token/operation/operation.h"

/* The material of a prepared key. */
struct rsa_material {
    struct rsa_key *key;
    struct queue_key *queued_private, *queued_public; /* NULL for a public key below RSA_MIN_BITS */
    _Atomic(struct async_list *) async_steps;         /* NULL until a step on the key has been deferred */
    bool pss_only;                                    /* its CKA_PUBLIC_KEY_INFO names id-RSASSA-PSS */
    struct pss_params pss_limits;
};

extern const CK_ATTRIBUTE_TYPE rsa_part_types[RSA_PARTS];

extern const struct key_family rsa_family;

extern const struct scheme rsa_generation_scheme, rsa_pkcs1_scheme, rsa_pss_scheme, rsa_oaep_scheme,
    rsa_raw_scheme, rsa_aes_wrap_scheme;

extern const struct parameter_layout rsa_oaep_layout;

/* Whether the function raises a block to the public exponent, and not to the private one. */
bool rsa_is_public(enum function function);

/* The key as the queue knows it for that function. */
struct queue_key *rsa_queued(const struct rsa_material *rsa, enum function function);

/* The two halves of a call: before the key is applied to the block, and after. */
MUST_CHECK CK_RV rsa_fill_block(const struct scheme_call *call, uint8_t *block);
MUST_CHECK CK_RV rsa_finish_block(const struct scheme_call *call, const uint8_t *block);

/* For a key that has its public numbers. algorithm is the contents of an AlgorithmIdentifier, kept only for
 * PSS. */
MUST_CHECK CK_RV rsa_set_public_key_info(struct attrs *attrs, struct reader algorithm);

/* Refuses an imported key whose parts disagree, and adds the parts that it lacks. */
MUST_CHECK CK_RV rsa_complete(struct attrs *attrs);

/* The same, by rsa_key_import_for_trial. */
MUST_CHECK CK_RV rsa_complete_for_trial(struct attrs *attrs);

#endif
