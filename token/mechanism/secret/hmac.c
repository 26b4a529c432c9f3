/* HMAC is a hashing mechanism whose hash starts from the key. The last step adds the outer hash. */
#include "token/mechanism/secret/keys.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/hmac.h"
#include "token/operation/operation.h"

#include <openssl/crypto.h>

PARAMETER_SINGLE(size_layout, NUMBER, CK_ULONG);

static void start(struct operation *operation, const struct secret_material *key, size_t size)
{
    struct hmac hmac;
    hmac_init(&hmac, operation->mechanism->hash, key->value, key->size);
    digest_clear(&operation->digest);
    digest_copy(&operation->digest, &hmac.inner);
    operation->max_output = size;
    hmac_clear(&hmac);
}

static CK_RV begin(struct operation *operation, const CK_MECHANISM *given, const void *material)
{
    start(operation, material, operation->mechanism->hash->size);
    return mechanism_read_parameter(operation->mechanism, given, NULL, 0);
}

static CK_RV begin_general(struct operation *operation, const CK_MECHANISM *given, const void *material)
{
    const struct mechanism *mechanism = operation->mechanism;
    CK_ULONG size = 0;
    CK_RV rv = mechanism_read_parameter(mechanism, given, &size, sizeof size);
    if (rv == CKR_OK && (size == 0 || size > mechanism->hash->size))
        rv = fail(CKR_MECHANISM_PARAM_INVALID, "%s gives 1 to %zu bytes", mechanism->name,
                  mechanism->hash->size);
    if (rv == CKR_OK)
        start(operation, material, size);
    return rv;
}

static CK_RV check(const struct scheme_call *call, const uint8_t *mac, size_t size)
{
    CK_RV rv = mechanism_check_signature_size(call, size);
    if (rv == CKR_OK && CRYPTO_memcmp(mac, call->signature.data, size) != 0)
        rv = fail(CKR_SIGNATURE_INVALID, "the MAC is not of this data");
    return rv;
}

static CK_RV finish(const struct scheme_call *call)
{
    const struct secret_material *key = call->material;
    size_t size = call->operation->max_output;
    uint8_t mac[DIGEST_MAX_SIZE];
    struct hmac hmac;
    hmac_init(&hmac, call->operation->mechanism->hash, key->value, key->size);
    digest_update(&hmac.outer, call->input.data, call->input.size);
    CK_RV rv = digest_final(&hmac.outer, mac);
    if (rv == CKR_OK)
        rv = call->operation->function == FUNCTION_VERIFY ? check(call, mac, size)
                                                          : output_put(call->output, mac, size);
    hmac_clear(&hmac);
    secret_wipe(mac, sizeof mac);
    return rv;
}

const struct scheme hmac_scheme = { .family = &generic_family, .begin = begin, .finish = finish };
const struct scheme hmac_general_scheme = {
    .family = &generic_family, .parameter = &size_layout, .begin = begin_general, .finish = finish
};
