/* Secret keys for tests: the client's calls that make, wrap and derive them, and AES from OpenSSL. */
#ifndef TESTS_SUPPORT_SECRETS_H
#define TESTS_SUPPORT_SECRETS_H

#include "tests/support/client.h"

#define READABLE A_FALSE(CKA_SENSITIVE), A_TRUE(CKA_EXTRACTABLE)
#define A_NESTED(type, nested) ((CK_ATTRIBUTE){ type, (nested).items, (nested).count * sizeof(CK_ATTRIBUTE) })
#define FOR_EACH_AES_SIZE(size) for (size_t(size) = 16; (size) <= 32; (size) += 8)

/* A template with the class and this type of key, changed by more. */
struct attrs secret_attrs(CK_KEY_TYPE type, struct attrs more);
CK_OBJECT_HANDLE secret_import(CK_SESSION_HANDLE session, CK_KEY_TYPE type, struct bytes value,
                               struct attrs more);

/* What a call that makes a key returned. */
struct made {
    CK_RV rv;
    CK_OBJECT_HANDLE key;
};

/* The key, if the call succeeded. */
CK_OBJECT_HANDLE key_of(struct made made);

struct made secret_generate_with(CK_SESSION_HANDLE session, CK_MECHANISM_TYPE type, struct attrs attrs);
struct made client_derive(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE base,
                          struct attrs attrs);
struct made client_unwrap(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE unwrapping,
                          struct bytes wrapped, struct attrs attrs);
struct bytes client_wrap(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE wrapping,
                         CK_OBJECT_HANDLE key);
CK_RV client_try_wrap(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE wrapping,
                      CK_OBJECT_HANDLE key);

CK_MECHANISM *mech_ctr(struct bytes block, CK_ULONG counter_bits);
CK_MECHANISM *mech_gcm(struct bytes iv, struct bytes associated, CK_ULONG tag_bits);
CK_MECHANISM *mech_encrypt_data(struct bytes data); /* with ECB */
/* Both steps, with SHA-256. */
CK_MECHANISM *mech_hkdf(CK_MECHANISM_TYPE type, struct bytes salt, struct bytes info);
CK_MECHANISM *mech_rsa_aes(CK_ULONG aes_bits, const CK_MECHANISM *oaep);

/* By OpenSSL's names, such as "HMAC" with "SHA256". */
struct bytes ref_mac(const char *name, const char *with, struct bytes key, struct bytes data);

/* Encrypts or wraps as the mechanism should. */
struct bytes ref_aes(const CK_MECHANISM *mechanism, struct bytes key, struct bytes plain);

/* Checks that the mechanism's parameter is refused when it is missing, shorter or longer. */
void check_parameter_sizes(CK_SESSION_HANDLE session, CK_C_SignInit init, const CK_MECHANISM *mechanism,
                           CK_OBJECT_HANDLE key);

#endif
