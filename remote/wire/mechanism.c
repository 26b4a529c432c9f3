/* Mechanisms and their parameters. */
#include "remote/wire/layout.h"

#include <string.h>

/* Above that of any parameter with no pointer in it. */
enum { LONGEST_FLAT = 256 };

WIRE_LAYOUT(oaep, CK_RSA_PKCS_OAEP_PARAMS, WIRE_MEMBER(NUMBER, CK_RSA_PKCS_OAEP_PARAMS, hashAlg),
            WIRE_MEMBER(NUMBER, CK_RSA_PKCS_OAEP_PARAMS, mgf),
            WIRE_MEMBER(NUMBER, CK_RSA_PKCS_OAEP_PARAMS, source),
            WIRE_POINTER(CK_RSA_PKCS_OAEP_PARAMS, pSourceData, ulSourceDataLen));

WIRE_LAYOUT(gcm, CK_GCM_PARAMS, WIRE_POINTER(CK_GCM_PARAMS, pIv, ulIvLen),
            WIRE_POINTER(CK_GCM_PARAMS, pAAD, ulAADLen), WIRE_MEMBER(NUMBER, CK_GCM_PARAMS, ulTagBits));

WIRE_LAYOUT(ecdh, CK_ECDH1_DERIVE_PARAMS, WIRE_MEMBER(NUMBER, CK_ECDH1_DERIVE_PARAMS, kdf),
            WIRE_POINTER(CK_ECDH1_DERIVE_PARAMS, pSharedData, ulSharedDataLen),
            WIRE_POINTER(CK_ECDH1_DERIVE_PARAMS, pPublicData, ulPublicDataLen));

WIRE_LAYOUT(eddsa, struct cryptoki_eddsa_params, WIRE_MEMBER(BYTES, struct cryptoki_eddsa_params, phFlag),
            WIRE_POINTER(struct cryptoki_eddsa_params, pContextData, ulContextDataLen));

static const struct wire_layout *layout_of(CK_MECHANISM_TYPE type)
{
    switch (type) {
    case CKM_RSA_PKCS_OAEP:
        return &oaep;
    case CKM_AES_GCM:
        return &gcm;
    case CKM_ECDH1_DERIVE:
        return &ecdh;
    case CKM_EDDSA:
        return &eddsa;
    default:
        return NULL;
    }
}

/*
 * The parameters that are known to hold no pointer, and may arrive as they are. One that is in neither list
 * never arrives: a mechanism that was overlooked here must fail, and not follow a client's address.
 */
static bool is_flat(CK_MECHANISM_TYPE type)
{
    switch (type) {
    case CKM_RSA_PKCS_PSS:
    case CKM_SHA1_RSA_PKCS_PSS:
    case CKM_SHA224_RSA_PKCS_PSS:
    case CKM_SHA256_RSA_PKCS_PSS:
    case CKM_SHA384_RSA_PKCS_PSS:
    case CKM_SHA512_RSA_PKCS_PSS:
    case CKM_AES_CBC:
    case CKM_AES_CBC_PAD:
    case CKM_AES_CTR:
    case CKM_AES_KEY_WRAP:
    case CKM_AES_KEY_WRAP_KWP:
    case CKM_AES_KEY_WRAP_PAD:
    case CKM_SHA_1_HMAC_GENERAL:
    case CKM_SHA224_HMAC_GENERAL:
    case CKM_SHA256_HMAC_GENERAL:
    case CKM_SHA384_HMAC_GENERAL:
    case CKM_SHA512_HMAC_GENERAL:
        return true;
    default:
        return false;
    }
}

/* A pointer that the module would not follow may be junk, so only its length travels. */
static void put_parameter(struct buffer *out, const struct wire_layout *layout, const void *parameter)
{
    union {
        CK_RSA_PKCS_OAEP_PARAMS oaep;
        CK_GCM_PARAMS gcm;
        CK_ECDH1_DERIVE_PARAMS ecdh;
        struct cryptoki_eddsa_params eddsa;
    } copy;
    memcpy(&copy, parameter, layout->size);
    if (layout == &oaep && copy.oaep.source != CKZ_DATA_SPECIFIED)
        copy.oaep.pSourceData = NULL;
    else if (layout == &ecdh && copy.ecdh.kdf == CKD_NULL)
        copy.ecdh.pSharedData = NULL;
    else if (layout == &eddsa)
        copy.eddsa.pContextData = NULL;
    wire_put_structure(out, layout, &copy);
}

void wire_put_mechanism(struct buffer *out, const CK_MECHANISM *mechanism)
{
    const struct wire_layout *layout = layout_of(mechanism->mechanism);
    bool structured = layout && mechanism->pParameter && mechanism->ulParameterLen == layout->size;
    buffer_put_u64(out, mechanism->mechanism);
    buffer_put_u8(out, structured);
    if (structured)
        put_parameter(out, layout, mechanism->pParameter);
    else
        wire_put_bytes(out, is_flat(mechanism->mechanism) ? mechanism->pParameter : NULL,
                       mechanism->ulParameterLen, LONGEST_FLAT);
}

CK_MECHANISM *wire_get_mechanism(struct wire_decoder *in)
{
    CK_MECHANISM *mechanism = wire_alloc(in, 1, sizeof *mechanism);
    if (!mechanism)
        return NULL;
    mechanism->mechanism = wire_get_number(&in->reader);
    const struct wire_layout *layout = layout_of(mechanism->mechanism);
    if (!wire_get_flag(&in->reader)) {
        mechanism->pParameter = wire_get_bytes(&in->reader, &mechanism->ulParameterLen);
        in->reader.failed |= mechanism->pParameter && !is_flat(mechanism->mechanism);
    } else if (layout && (mechanism->pParameter = wire_alloc(in, 1, layout->size))) {
        mechanism->ulParameterLen = layout->size;
        wire_get_structure(&in->reader, layout, mechanism->pParameter);
    } else {
        in->reader.failed = true;
    }
    return mechanism;
}

static void put_argument(struct buffer *out, const struct wire_value *value)
{
    buffer_put_u8(out, value->data != NULL);
    if (value->data)
        wire_put_mechanism(out, value->data);
}

static void get_argument(struct wire_decoder *in, struct wire_value *value)
{
    if (wire_get_flag(&in->reader))
        value->data = wire_get_mechanism(in);
}

const struct wire_kind wire_kind_MECHANISM = { "d", put_argument, get_argument, NULL, NULL, NULL };
