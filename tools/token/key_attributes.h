/* Between OpenSSL's keys and certificates and the attributes of objects. */
#ifndef TOOLS_TOKEN_KEY_ATTRIBUTES_H
#define TOOLS_TOKEN_KEY_ATTRIBUTES_H

#include "tools/keyfile/keyfile.h"
#include "tools/token/hash.h"
#include "tools/token/target.h"
#include "tools/token/template.h"

#include <openssl/sha.h>

/* Whether the module has the file's kind of key, and the key is whole. Otherwise says why not. */
MUST_CHECK bool key_attributes_check(const struct keyfile *file);

/* The CKA_KEY_TYPE of a key that has passed key_attributes_check. */
CK_KEY_TYPE key_attributes_key_type(const EVP_PKEY *key);

/* The type and the numbers of a key that has passed key_attributes_check. */
void key_attributes_add_key(struct template *template, const EVP_PKEY *key, bool is_private);

void key_attributes_add_certificate(struct template *template, const X509 *certificate);
void key_attributes_add_subject(struct template *template, const X509 *certificate);

/* The id that NSS gives a key: SHA-1 of its modulus or its point. False for any other kind of key. */
bool key_attributes_key_id(const EVP_PKEY *key, uint8_t id[SHA_DIGEST_LENGTH]);

/* What an RSA-PSS key is bound to. A free one has no hashes, and CK_UNAVAILABLE_INFORMATION as its salt. */
struct pss_limits {
    const struct hash *hash, *mask;
    CK_ULONG least_salt;
};

/* False for a key that is not RSA-PSS, or NULL. */
bool key_attributes_pss_limits(const EVP_PKEY *key, struct pss_limits *limits);

/* For the caller to free. NULL, with no message, for an object that has none. */
X509 *key_attributes_read_certificate(const struct target *target, CK_OBJECT_HANDLE object);
EVP_PKEY *key_attributes_read_public_key(const struct target *target, CK_OBJECT_HANDLE object);

#endif
