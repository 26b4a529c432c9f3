/* Keys on elliptic curves and the right answers for them, from OpenSSL alone. */
#ifndef TESTS_SUPPORT_REFERENCE_CURVES_H
#define TESTS_SUPPORT_REFERENCE_CURVES_H

#include "tests/support/reference.h"

struct curve {
    const char *name; /* OpenSSL's */
    size_t size;      /* of a private value, in bytes */
    struct bytes parameters;
    CK_KEY_TYPE type;
    CK_MECHANISM_TYPE generation, signing; /* the latter is 0 for a curve that cannot sign */
};

/* Of the Brainpool curves, one stands for all. */
enum { CURVE_P256, CURVE_ED25519 = 6, CURVE_ED448, CURVE_X25519, CURVE_X448, CURVE_COUNT };
extern const struct curve curves[CURVE_COUNT];
#define P256 (&curves[CURVE_P256])
#define ED25519 (&curves[CURVE_ED25519])
#define ED448 (&curves[CURVE_ED448])
#define X25519 (&curves[CURVE_X25519])
#define X448 (&curves[CURVE_X448])
#define FOR_EACH_CURVE(item) for (const struct curve *(item) = curves; (item) <= X448; (item)++)
#define FOR_EACH_SIGNING_CURVE(item) for (const struct curve *(item) = curves; (item) <= ED448; (item)++)
#define FOR_EACH_PRIME_CURVE(item) for (const struct curve *(item) = curves; (item) < ED25519; (item)++)

/* Any curve of CKK_EC, by OpenSSL's short name. */
const struct curve *curve_named(const char *name);

struct curve_key {
    const struct curve *curve;
    EVP_PKEY *pkey;
    struct bytes value, point; /* the point is bare and uncompressed */
};

struct curve_key curve_key_new(const struct curve *curve);
/* The public half of a key on the token, from CKA_PUBLIC_KEY_INFO. */
struct curve_key curve_key_of_object(const struct curve *curve, CK_SESSION_HANDLE session,
                                     CK_OBJECT_HANDLE object);

/* Inside an OCTET STRING. */
struct bytes der_octets(struct bytes contents);

struct attrs curve_private_attrs(struct curve_key key, struct attrs more);
struct attrs curve_public_attrs(struct curve_key key, struct attrs more);
/* As session objects that may sign, verify and derive. */
struct key_pair curve_import(CK_SESSION_HANDLE session, struct curve_key key);
CK_RV curve_generate(CK_SESSION_HANDLE session, CK_MECHANISM_TYPE type, struct attrs public_attrs,
                     struct attrs private_attrs, struct key_pair *pair);

/* The input is a digest for ECDSA, and the message for EdDSA. Signatures are in the form of PKCS#11. */
struct bytes curve_sign(struct curve_key key, struct bytes input);
bool curve_verifies(struct curve_key key, struct bytes input, struct bytes signature);
struct bytes curve_agree(struct curve_key key, struct curve_key peer);

/* Checks that object, on the token, signs a random input for key. */
void curve_check_signs(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE object, struct curve_key key);
/* The same for ECDH, which it first allows the object. */
void curve_check_agrees(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE object, struct curve_key key);
/* Whichever of the two the curve can do. */
void curve_check_works(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE object, struct curve_key key);

CK_MECHANISM *mech_ecdh(CK_ULONG kdf, struct bytes shared, struct bytes point);

#endif
