#include "token/mechanism/rsa.h"

#include "common/secret.h"
#include "crypto/der.h"
#include "crypto/rsa/pss_key.h"
#include "queue/queue.h"
#include "token/backend.h"
#include "token/mechanism/pkcs8.h"

#include <stdlib.h>
#include <string.h>

const CK_ATTRIBUTE_TYPE rsa_part_types[RSA_PARTS] = {
    [RSA_N] = CKA_MODULUS,     [RSA_E] = CKA_PUBLIC_EXPONENT, [RSA_D] = CKA_PRIVATE_EXPONENT,
    [RSA_P] = CKA_PRIME_1,     [RSA_Q] = CKA_PRIME_2,         [RSA_DP] = CKA_EXPONENT_1,
    [RSA_DQ] = CKA_EXPONENT_2, [RSA_QINV] = CKA_COEFFICIENT,
};

static struct rsa_integer integer_of(const struct attrs *attrs, CK_ATTRIBUTE_TYPE type)
{
    const struct attr *attr = attrs_find(attrs, type);
    return attr ? (struct rsa_integer){ attr->value, attr->size } : (struct rsa_integer){ 0 };
}

static void read_parts(const struct attrs *attrs, struct rsa_integer parts[RSA_PARTS])
{
    for (size_t part = 0; part < RSA_PARTS; part++)
        parts[part] = integer_of(attrs, rsa_part_types[part]);
}

/* SubjectPublicKeyInfo (RFC 5280, 4.1) around an RSAPublicKey (RFC 8017, A.1.1). */
CK_RV rsa_set_public_key_info(struct attrs *attrs, struct reader algorithm)
{
    static const uint8_t rsa_encryption[] = { 0x30, 0x0d, 0x06, 0x09, 0x2a, 0x86, 0x48, 0x86,
                                              0xf7, 0x0d, 0x01, 0x01, 0x01, 0x05, 0x00 };
    struct bytes n = attr_bytes(attrs, CKA_MODULUS), e = attr_bytes(attrs, CKA_PUBLIC_EXPONENT);
    struct buffer der = { 0 };

    if (pss_key_is(algorithm))
        der_put(&der, DER_SEQUENCE, algorithm.data, algorithm.size);
    else
        buffer_put(&der, rsa_encryption, sizeof rsa_encryption);
    size_t bit_string = der.size;
    buffer_put_u8(&der, 0); /* no unused bits */
    size_t sequence = der.size;
    der_put_integer(&der, n.data, n.size);
    der_put_integer(&der, e.data, e.size);
    der_enclose(&der, sequence, DER_SEQUENCE);
    der_enclose(&der, bit_string, DER_BIT_STRING);
    der_enclose(&der, 0, DER_SEQUENCE);

    CK_RV rv = der.failed ? fail(CKR_HOST_MEMORY, "no memory to encode a public key")
                          : template_derive(attrs, CKA_PUBLIC_KEY_INFO, (struct bytes){ der.data, der.size });
    buffer_clear(&der);
    return rv;
}

static CK_RV set_part(struct attrs *attrs, CK_ATTRIBUTE_TYPE type, const BIGNUM *number)
{
    size_t size = (size_t)BN_num_bytes(number);
    uint8_t *digits = secret_alloc(size);
    if (!digits)
        return fail(CKR_HOST_MEMORY, "no memory for %s", rules_name(type));
    BN_bn2bin(number, digits);
    CK_RV rv = template_derive(attrs, type, (struct bytes){ digits, size });
    secret_free(digits);
    return rv;
}

/* Gives an object every value of the key that its kind has. */
static CK_RV describe(struct attrs *attrs, const struct rsa_key *key)
{
    CK_ULONG bits = rsa_key_bits(key);
    CK_RV rv =
        template_derive(attrs, CKA_MODULUS_BITS, (struct bytes){ (const uint8_t *)&bits, sizeof bits });
    for (enum rsa_part part = 0; rv == CKR_OK && part < RSA_PARTS; part++)
        if (rsa_key_part(key, part))
            rv = set_part(attrs, rsa_part_types[part], rsa_key_part(key, part));
    return rv == CKR_OK ? rsa_set_public_key_info(attrs, pkcs8_algorithm_of(attrs)) : rv;
}

/* The schemes enforce the limits whatever the list says, but clients tell such a key by its list. */
static CK_RV list_pss_mechanisms(struct attrs *attrs, const struct rsa_key *key)
{
    struct pss_params limits;
    CK_RV rv = pss_key_read_limits(pkcs8_algorithm_of(attrs), &limits);
    if (rv == CKR_OK && limits.hash && !pss_fits(&limits, rsa_key_bits(key)))
        rv = fail(CKR_ATTRIBUTE_VALUE_INVALID, "the RSA-PSS key is too small for its own hash and salt");
    if (rv != CKR_OK || attr_bytes(attrs, CKA_ALLOWED_MECHANISMS).size > 0)
        return rv;
    struct buffer list = { 0 };
    for (const struct mechanism *row = mechanisms; row < mechanisms + mechanism_count; row++)
        if (row->scheme == &rsa_pss_scheme && (!row->hash || !limits.hash || row->hash == limits.hash))
            buffer_put(&list, &row->type, sizeof row->type);
    rv = list.failed ? fail(CKR_HOST_MEMORY, "no memory for a list of mechanisms")
                     : attrs_set_ulongs(attrs, CKA_ALLOWED_MECHANISMS, list.data, list.size);
    buffer_clear(&list);
    return rv;
}

static CK_RV complete(struct attrs *attrs, CK_RV (*import)(const struct rsa_integer *, struct rsa_key **))
{
    struct rsa_integer parts[RSA_PARTS];
    struct rsa_key *key = NULL;
    read_parts(attrs, parts);
    CK_RV rv = import(parts, &key);
    if (rv == CKR_OK)
        rv = describe(attrs, key);
    if (rv == CKR_OK && pss_key_is(pkcs8_algorithm_of(attrs)))
        rv = list_pss_mechanisms(attrs, key);
    rsa_key_free(key);
    return rv;
}

CK_RV rsa_complete(struct attrs *attrs)
{
    return complete(attrs, rsa_key_import);
}

CK_RV rsa_complete_for_trial(struct attrs *attrs)
{
    return complete(attrs, rsa_key_import_for_trial);
}

static CK_RV generate_pair(struct attrs *public_key, struct attrs *private_key)
{
    static const uint8_t usual_exponent[] = { 1, 0, 1 };
    if (!attrs_find(public_key, CKA_MODULUS_BITS))
        return fail(CKR_TEMPLATE_INCOMPLETE, "the public key's template lacks CKA_MODULUS_BITS");
    struct rsa_integer exponent = integer_of(public_key, CKA_PUBLIC_EXPONENT);
    if (!exponent.data)
        exponent = integer_of(private_key, CKA_PUBLIC_EXPONENT);
    if (!exponent.data)
        exponent = (struct rsa_integer){ usual_exponent, sizeof usual_exponent };

    struct rsa_key *key = NULL;
    CK_RV rv = rsa_key_generate(attrs_get_ulong(public_key, CKA_MODULUS_BITS, 0), exponent, &key);
    if (rv == CKR_OK)
        rv = describe(public_key, key);
    if (rv == CKR_OK)
        rv = describe(private_key, key);
    rsa_key_free(key);
    return rv;
}

static void release(void *material)
{
    struct rsa_material *rsa = material;
    async_abandon_key(rsa);
    queue_key_free(rsa->queued_private);
    queue_key_free(rsa->queued_public);
    rsa_key_free(rsa->key);
    free(rsa);
}

static CK_RV prepare(struct backend *backend, const struct attrs *attrs, void **material)
{
    struct rsa_integer parts[RSA_PARTS];
    struct rsa_material *rsa = calloc(1, sizeof *rsa);
    if (!rsa)
        return fail(CKR_HOST_MEMORY, "no memory for an RSA key");
    read_parts(attrs, parts);
    rsa->pss_only = pss_key_is(pkcs8_algorithm_of(attrs));
    CK_RV rv = rsa_key_load(parts, &rsa->key);
    if (rv == CKR_OK && rsa->pss_only)
        rv = pss_key_read_limits(pkcs8_algorithm_of(attrs), &rsa->pss_limits);
    bool queued = rv == CKR_OK && rsa_key_bits(rsa->key) >= RSA_MIN_BITS;
    if (queued)
        rv = queue_key_new(backend->queue, QUEUE_RSA_PRIVATE, rsa->key, &rsa->queued_private);
    if (queued && rv == CKR_OK)
        rv = queue_key_new(backend->queue, QUEUE_RSA_PUBLIC, rsa->key, &rsa->queued_public);
    if (rv == CKR_OK)
        *material = rsa;
    else
        release(rsa);
    return rv;
}

const struct key_family rsa_family = { .type = CKK_RSA,
                                       .min_size = RSA_MIN_BITS,
                                       .max_size = RSA_MAX_BITS,
                                       .prepare = prepare,
                                       .release = release };

const struct scheme rsa_generation_scheme = { .family = &rsa_family, .generate_pair = generate_pair };
