#include "token/mechanism/secret/keys.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/random.h"
#include "token/limits.h"
#include "token/object/template.h"
#include "token/operation/operation.h"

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
        rv = attrs_set_secret(attrs, CKA_VALUE, value, size);
    secret_free(value);
    return rv == CKR_OK ? secret_complete(attrs) : rv;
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

static CK_RV prepare(struct backend *backend, const struct attrs *attrs, void **material)
{
    (void)backend;
    struct bytes value = attr_bytes(attrs, CKA_VALUE);
    struct secret_material *key = secret_alloc(sizeof *key + value.size);
    if (!key)
        return fail(CKR_HOST_MEMORY, "no memory for a secret key");
    key->size = value.size;
    memcpy(key->value, value.data, value.size);
    *material = key;
    return CKR_OK;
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

const struct scheme aes_generation_scheme = { .family = &aes_family };
const struct scheme generic_generation_scheme = { .family = &generic_family_in_bits };
