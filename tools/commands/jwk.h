/* Public keys as JSON Web Keys (RFC 7517), for gpuhsm export and show. */
#ifndef TOOLS_COMMANDS_JWK_H
#define TOOLS_COMMANDS_JWK_H

#include <jansson.h>
#include <openssl/evp.h>

/* Its "kid" is its thumbprint (RFC 7638). NULL, with no message, for a kind of key that has no such form. */
json_t *jwk_of_key(const EVP_PKEY *key);

#endif
