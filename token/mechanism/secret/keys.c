#include "token/mechanism/secret/keys.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/random.h"
#include "token/limits.h"
#include "token/object/template.h"
#include "token/operation/operation.h"

#include <openssl/crypto.h>
#include <string.h>

static bool is_aes(const struct attrs *attrs)
{
    return attrs_get_ulong(attrs, CKA_KEY_TYPE, CKK_GENERIC_SECRET) == CKK_AES;
}

static CK_RV check_size(const struct attrs *attrs, size_t size, CK_RV refusal)
{
    if (is_aes(attrs) && !aes_is_key_size(size))
        return fail(refusal, "an AES key has 16, 24 or 32 bytes, not %zu", size);
    if (size == 0 || size > LIMIT_SECRET_SIZE)
        return fail(refusal, "a secret has 1 to %d bytes, not %zu", LIMIT_SECRET_SIZE, size);
    return CKR_OK;
}

/* PKCS#11, 4.10: from an encrypted block of zeros for AES, and otherwise from the value's SHA-1 hash. */
static CK_RV set_check_value(struct attrs *attrs, struct bytes value)
{
    uint8_t block[DIGEST_MAX_SIZE] = { 0 };
    struct aes_setup setup = {
        .mode = AES_MODE_ECB, .encrypts = true, .key = value.data, .key_size = value.size
    };
    CK_RV rv = CKR_OK;
    if (is_aes(attrs))
        rv = aes_once(&setup, block, AES_BLOCK_BYTES, block);
    else
        digest_once(&digest_sha1, value.data, value.size, block);
    if (rv == CKR_OK)
        rv = template_set_check_value(attrs, block);
    secret_wipe(block, sizeof block); /* the whole block is GCM's hash key */
    return rv;
}

CK_RV secret_complete(struct attrs *attrs)
{
    struct bytes value = attr_bytes(attrs, CKA_VALUE);
    CK_ULONG size = value.size;
    CK_RV rv = check_size(attrs, size, CKR_ATTRIBUTE_VALUE_INVALID);
    if (rv == CKR_OK)
        rv = set_check_value(attrs, value);
    if (rv == CKR_OK && attrs_get_ulong(attrs, CKA_VALUE_LEN, 0) == 0) /* some clients send 0 for "any" */
        attrs_remove(attrs, CKA_VALUE_LEN);
    return rv == CKR_OK
               ? template_derive(attrs, CKA_VALUE_LEN, (struct bytes){ (const uint8_t *)&size, sizeof size })
               : rv;
}

CK_RV secret_set_value(struct attrs *attrs, const uint8_t *value, size_t size)
{
    CK_RV rv = attrs_set_secret(attrs, CKA_VALUE, value, size);
    return rv == CKR_OK ? secret_complete(attrs) : rv;
}

CK_RV secret_wanted_size(const struct attrs *attrs, size_t *size)
{
    *size = attrs_get_ulong(attrs, CKA_VALUE_LEN, 0);
    return *size ? check_size(attrs, *size, CKR_KEY_SIZE_RANGE) : CKR_OK;
}

CK_RV secret_generate(struct attrs *attrs)
{
    size_t size = 0;
    CK_RV rv = secret_wanted_size(attrs, &size);
    if (rv != CKR_OK)
        return rv;
    if (size == 0)
        return fail(CKR_TEMPLATE_INCOMPLETE, "the template lacks CKA_VALUE_LEN");
    uint8_t *value = secret_alloc(size);
    rv = value ? random_bytes(value, size) : fail(CKR_HOST_MEMORY, "no memory for a secret key");
    if (rv == CKR_OK)
        rv = secret_set_value(attrs, value, size);
    secret_free(value);
    return rv;
}

struct aes_setup secret_aes_setup(const struct operation *operation, const void *material, enum aes_mode mode,
                                  struct bytes iv)
{
    const struct secret_material *key = material;
    return (struct aes_setup){ .mode = mode,
                               .encrypts = operation->function == FUNCTION_ENCRYPT,
                               .key = key->value,
                               .key_size = key->size,
                               .iv = iv.data,
                               .iv_size = iv.size };
}

CK_RV secret_read_mac_size(struct operation *operation, const CK_MECHANISM *given, size_t full)
{
    const struct mechanism *mechanism = operation->mechanism;
    CK_ULONG size = full;
    CK_RV rv =
        mechanism_read_parameter(mechanism, given, &size, mechanism->scheme->parameter ? sizeof size : 0);
    if (rv == CKR_OK && (size == 0 || size > full))
        rv = fail(CKR_MECHANISM_PARAM_INVALID, "%s gives 1 to %zu bytes", mechanism->name, full);
    operation->max_output = size;
    return rv;
}

CK_RV secret_finish_mac(const struct scheme_call *call, const uint8_t *mac)
{
    size_t size = call->operation->max_output;
    if (call->operation->function == FUNCTION_SIGN)
        return output_put(call->output, mac, size);
    CK_RV rv = mechanism_check_signature_size(call, size);
    if (rv == CKR_OK && CRYPTO_memcmp(mac, call->signature.data, size) != 0)
        rv = fail(CKR_SIGNATURE_INVALID, "the MAC is not of this data");
    return rv;
}

CK_RV secret_new_material(const struct attrs *attrs, struct secret_material **material)
{
    struct bytes value = attr_bytes(attrs, CKA_VALUE);
    struct secret_material *key = *material = secret_alloc(sizeof *key + value.size);
    if (!key)
        return fail(CKR_HOST_MEMORY, "no memory for a secret key");
    key->size = value.size;
    if (value.size > 0)
        memcpy(key->value, value.data, value.size);
    return CKR_OK;
}

static CK_RV prepare(struct backend *backend, const struct attrs *attrs, void **material)
{
    (void)backend;
    struct secret_material *key = NULL;
    CK_RV rv = secret_new_material(attrs, &key);
    *material = key;
    return rv;
}

const struct key_family aes_family = {
    .type = CKK_AES, .min_size = 16, .max_size = 32, .prepare = prepare, .release = secret_free
};

const struct key_family generic_family = { .type = CKK_GENERIC_SECRET,
                                           .min_size = 1,
                                           .max_size = LIMIT_SECRET_SIZE,
                                           .prepare = prepare,
                                           .release = secret_free };

/* C_GetMechanismInfo gives the sizes of generic secrets in bytes for HMAC, but in bits for generation. */
static const struct key_family generic_family_in_bits = { .type = CKK_GENERIC_SECRET,
                                                          .min_size = 8,
                                                          .max_size = 8 * LIMIT_SECRET_SIZE };

static const struct key_family hkdf_family = { .type = CKK_HKDF,
                                               .min_size = 1,
                                               .max_size = LIMIT_SECRET_SIZE };

const struct scheme hkdf_generation_scheme = { .family = &hkdf_family };
const struct scheme aes_generation_scheme = { .family = &aes_family };
const struct scheme generic_generation_scheme = { .family = &generic_family_in_bits };
