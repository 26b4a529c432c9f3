/* HMAC is a hashing mechanism whose hash starts from the key. The last step adds the outer hash. */
#include "token/mechanism/secret/keys.h"

#include "common/secret.h"
#include "crypto/hmac.h"
#include "token/operation/operation.h"

PARAMETER_SINGLE(size_layout, NUMBER, CK_ULONG);

static CK_RV begin(struct operation *operation, const CK_MECHANISM *given, const void *material)
{
    const struct secret_material *key = material;
    struct hmac hmac;
    hmac_init(&hmac, operation->mechanism->hash, key->value, key->size);
    digest_clear(&operation->digest);
    digest_copy(&operation->digest, &hmac.inner);
    hmac_clear(&hmac);
    return secret_read_mac_size(operation, given, operation->mechanism->hash->size);
}

static CK_RV finish(const struct scheme_call *call)
{
    const struct secret_material *key = call->material;
    uint8_t mac[DIGEST_MAX_SIZE];
    struct hmac hmac;
    hmac_init(&hmac, call->operation->mechanism->hash, key->value, key->size);
    digest_update(&hmac.outer, call->input.data, call->input.size);
    CK_RV rv = digest_final(&hmac.outer, mac);
    if (rv == CKR_OK)
        rv = secret_finish_mac(call, mac);
    hmac_clear(&hmac);
    secret_wipe(mac, sizeof mac);
    return rv;
}

const struct scheme hmac_scheme = { .family = &generic_family, .begin = begin, .finish = finish };
const struct scheme hmac_general_scheme = {
    .family = &generic_family, .parameter = &size_layout, .begin = begin, .finish = finish
};
