#include "token/mechanism/curves/curves.h"

#include "common/log.h"
#include "crypto/der.h"

#include <stdlib.h>

static void free_members(const struct curve_key *key)
{
    ec_key_free(key->ec);
    ecx_free(key->ecx);
}

CK_RV curves_keep(struct curve_key key, void **material)
{
    struct curve_key *kept = *material = malloc(sizeof *kept);
    if (!kept) {
        free_members(&key);
        return fail(CKR_HOST_MEMORY, "no memory for a key");
    }
    *kept = key;
    return CKR_OK;
}

void curves_release(void *material)
{
    free_members(material);
    free(material);
}

CK_RV curves_unsupported(struct bytes parameters, const char *supported)
{
    struct reader reader = { .data = parameters.data, .size = parameters.size };
    if (parameters.size > 0)
        der_get(&reader, parameters.data[0]);
    if (parameters.size == 0 || !reader_done(&reader))
        return fail(CKR_DOMAIN_PARAMS_INVALID, "CKA_EC_PARAMS is not DER");
    return fail(CKR_CURVE_NOT_SUPPORTED, "CKA_EC_PARAMS must name %s", supported);
}

struct bytes curves_unwrapped(struct bytes value)
{
    struct reader reader = { .data = value.data, .size = value.size };
    struct reader contents = der_get(&reader, DER_OCTET_STRING);
    return reader_done(&reader) ? (struct bytes){ contents.data, contents.size } : value;
}

CK_RV curves_share_parameters(const struct attrs *public_key, struct attrs *private_key)
{
    if (!attrs_find(public_key, CKA_EC_PARAMS))
        return fail(CKR_TEMPLATE_INCOMPLETE, "the public key's template lacks CKA_EC_PARAMS");
    return template_derive(private_key, CKA_EC_PARAMS, attr_bytes(public_key, CKA_EC_PARAMS));
}

CK_RV curves_set_point(struct attrs *attrs, struct bytes algorithm, struct bytes parameters,
                       struct bytes point)
{
    /* SubjectPublicKeyInfo (RFC 5280, 4.1), and after it the point as an OCTET STRING. */
    struct buffer der = { 0 };
    buffer_put(&der, algorithm.data, algorithm.size);
    buffer_put(&der, parameters.data, parameters.size);
    der_enclose(&der, 0, DER_SEQUENCE);
    der_put_bits(&der, point.data, point.size);
    der_enclose(&der, 0, DER_SEQUENCE);
    size_t info_size = der.size;
    der_put(&der, DER_OCTET_STRING, point.data, point.size);

    CK_RV rv = der.failed
                   ? fail(CKR_HOST_MEMORY, "no memory to encode a public key")
                   : template_derive(attrs, CKA_PUBLIC_KEY_INFO, (struct bytes){ der.data, info_size });
    if (rv == CKR_OK)
        rv = attrs_set_bytes(attrs, CKA_EC_POINT, der.data + info_size, der.size - info_size);
    buffer_clear(&der);
    return rv;
}
