/* RSA keys and the right answers for them, from OpenSSL alone. Results live until the case ends. */
#ifndef TESTS_SUPPORT_REFERENCE_H
#define TESTS_SUPPORT_REFERENCE_H

#include "tests/support/client.h"

#include <openssl/bn.h>
#include <openssl/evp.h>

struct ref_key {
    BIGNUM *n, *e, *d, *p, *q, *dp, *dq, *q_inverse;
    EVP_PKEY *pkey;
    size_t size; /* of the modulus, in bytes */
};

/* A key whose modulus has p_bits + q_bits bits; e is hexadecimal. The same arguments give the same key. */
const struct ref_key *ref_key_new(int p_bits, int q_bits, const char *e, unsigned variant);
/* With d taken modulo lcm(p - 1, q - 1). */
const struct ref_key *ref_key_of_primes(const BIGNUM *p, const BIGNUM *q, const char *e);
/* RSA-2048 with e = 65537. */
const struct ref_key *ref_usual_key(void);
/* The public half of a key on the token. Only the public operations work with it. */
const struct ref_key *ref_key_of_object(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE object);

/* Frees the key when the case ends, and returns it. It must not be NULL. */
EVP_PKEY *ref_keep(EVP_PKEY *pkey);

/* Numbers that are freed when the case ends. */
BIGNUM *ref_number(struct bytes bytes);
struct bytes ref_bytes(const BIGNUM *number);

/* Templates with the key's numbers and no policy, changed by more. */
struct attrs ref_private_attrs(const struct ref_key *key, struct attrs more);
struct attrs ref_public_attrs(const struct ref_key *key, struct attrs more);
/* As session objects that may do everything. */
struct key_pair ref_import(CK_SESSION_HANDLE session, const struct ref_key *key);

struct bytes ref_digest(const struct hash *hash, struct bytes data);
struct bytes ref_sign(const struct ref_key *key, const CK_MECHANISM *mechanism, struct bytes data);
bool ref_verify(const struct ref_key *key, const CK_MECHANISM *mechanism, struct bytes data,
                struct bytes signature);
struct bytes ref_encrypt(const struct ref_key *key, const CK_MECHANISM *mechanism, struct bytes data);
struct bytes ref_decrypt(const struct ref_key *key, const CK_MECHANISM *mechanism, struct bytes data);

/* Checks that object, on the token, signs a random message as key does. */
void ref_check_signs(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE object, const struct ref_key *key);

#endif
