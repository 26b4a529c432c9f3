/* AES keys and generic secrets: as objects (keys.c), and their mechanisms (a file to each). */
#ifndef TOKEN_MECHANISM_SECRET_KEYS_H
#define TOKEN_MECHANISM_SECRET_KEYS_H

#include "crypto/aes.h"
#include "token/mechanism/table.h"

/* The material of a prepared key. */
struct secret_material {
    size_t size;
    uint8_t value[];
};

extern const struct key_family aes_family, generic_family;

extern const struct scheme aes_generation_scheme, generic_generation_scheme, hkdf_generation_scheme;
extern const struct scheme aes_ecb_scheme, aes_cbc_scheme, aes_cbc_pad_scheme, aes_ctr_scheme, aes_gcm_scheme;
extern const struct scheme aes_wrap_scheme, aes_wrap_pad_scheme, hmac_scheme, hmac_general_scheme;
extern const struct scheme aes_cmac_scheme, aes_cmac_general_scheme;
extern const struct scheme aes_ecb_derive_scheme, aes_cbc_derive_scheme, hkdf_scheme;

/* Whether it is RFC 3394 or 5649, which detect altered input. */
bool aes_is_key_wrap(const struct mechanism *mechanism);

/* Takes a struct cryptoki_hkdf_params. */
bool hkdf_has_salt_key(const void *parameter);

/* A copy of CKA_VALUE, for secret_free. */
MUST_CHECK CK_RV secret_new_material(const struct attrs *attrs, struct secret_material **material);

/* Refuses a value of a size that its type lacks, and adds CKA_VALUE_LEN and CKA_CHECK_VALUE. */
MUST_CHECK CK_RV secret_complete(struct attrs *attrs);

/* Gives a new key its value, and completes it. */
MUST_CHECK CK_RV secret_set_value(struct attrs *attrs, const uint8_t *value, size_t size);

/* The size that CKA_VALUE_LEN asks of a new key, if its type has that size; 0 if it asks for none. */
MUST_CHECK CK_RV secret_wanted_size(const struct attrs *attrs, size_t *size);

/* Gives a new key a random value of the size that it asks for. */
MUST_CHECK CK_RV secret_generate(struct attrs *attrs);

/* The key, and the direction of an operation that encrypts or decrypts. */
struct aes_setup secret_aes_setup(const struct operation *operation, const void *material, enum aes_mode mode,
                                  struct bytes iv);

/* Sets a MAC's max_output: to its full size, or to the parameter if its scheme has one. */
MUST_CHECK CK_RV secret_read_mac_size(struct operation *operation, const CK_MECHANISM *given, size_t full);

/* Gives out that much of the MAC, or compares it with the signature. */
MUST_CHECK CK_RV secret_finish_mac(const struct scheme_call *call, const uint8_t *mac);

#endif
