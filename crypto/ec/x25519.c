#include "crypto/ec/x25519.h"

#include "crypto/ec/ecx.h"

#include <string.h>

CK_RV x25519_public_key(const uint8_t private_key[X25519_SIZE], uint8_t public_key[X25519_SIZE])
{
    struct ecx_key *key = NULL;
    CK_RV rv = ecx_from_secret(&ecx_curves[ECX_X25519], private_key, &key);
    if (rv == CKR_OK)
        memcpy(public_key, key->point, X25519_SIZE);
    ecx_free(key);
    return rv;
}

CK_RV x25519_agree(const uint8_t private_key[X25519_SIZE], const uint8_t peer[X25519_SIZE],
                   uint8_t shared[X25519_SIZE])
{
    struct ecx_key *key = NULL;
    CK_RV rv = ecx_from_secret(&ecx_curves[ECX_X25519], private_key, &key);
    if (rv == CKR_OK)
        rv = ecx_agree(key, peer, shared);
    ecx_free(key);
    return rv;
}
