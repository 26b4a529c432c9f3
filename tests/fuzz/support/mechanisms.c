/* Mechanisms and their parameters, drawn from a fuzzer's input. */
#include "tests/fuzz/support/arguments.h"

enum { MAX_MECHANISMS = 200, BLOCK = 16 };

static CK_MECHANISM_TYPE offered[MAX_MECHANISMS];

size_t mechanisms_offered(void)
{
    static CK_ULONG count;

    if (count == 0) {
        count = MAX_MECHANISMS;
        CHECK_OK(p11->C_GetMechanismList(0, offered, &count));
    }
    return count;
}

/* Zero gives the usual number. */
static CK_ULONG draw_near(struct reader *input, CK_ULONG usual)
{
    return usual ^ draw_number(input);
}

static struct bytes draw_pss(struct reader *input, const struct hash *hash)
{
    CK_RSA_PKCS_PSS_PARAMS pss = { .hashAlg = draw_near(input, hash->digest) };

    pss.mgf = draw_near(input, hash->mgf);
    pss.sLen = draw_near(input, 20);
    return bytes_copy(&pss, sizeof pss);
}

static struct bytes draw_oaep(struct reader *input)
{
    const struct hash *hash = &hashes[draw_below(input, HASH_COUNT)];
    struct bytes label = draw_bytes(input, (struct bytes){ 0 });
    CK_RSA_PKCS_OAEP_PARAMS oaep = { .pSourceData = label.data, .ulSourceDataLen = label.size };

    oaep.hashAlg = draw_near(input, hash->digest);
    oaep.mgf = draw_near(input, hash->mgf);
    oaep.source = draw_near(input, CKZ_DATA_SPECIFIED);
    return bytes_copy(&oaep, sizeof oaep);
}

static struct bytes draw_gcm(struct reader *input)
{
    struct bytes iv = draw_bytes(input, TEXT("twelve bytes")), associated = draw_bytes(input, TEXT("header"));
    CK_GCM_PARAMS gcm = { iv.data, iv.size, 0, associated.data, associated.size, draw_near(input, 128) };

    return bytes_copy(&gcm, sizeof gcm);
}

static struct bytes draw_ctr(struct reader *input)
{
    CK_AES_CTR_PARAMS ctr = { .ulCounterBits = draw_near(input, 32) };

    memset(ctr.cb, reader_get_u8(input), sizeof ctr.cb);
    ctr.cb[BLOCK - 1] = reader_get_u8(input);
    return bytes_copy(&ctr, sizeof ctr);
}

static struct bytes draw_ecdh(struct reader *input)
{
    struct gpuhsm_template peer = fuzz_token_template(SPECIMEN_EC_PUBLIC);
    const CK_ATTRIBUTE *usual = peer.attributes;

    while (usual->type != CKA_EC_POINT)
        usual++;
    struct bytes point = draw_bytes(input, (struct bytes){ usual->pValue, usual->ulValueLen });
    struct bytes shared = draw_bytes(input, (struct bytes){ 0 });
    CK_ECDH1_DERIVE_PARAMS ecdh = { draw_near(input, CKD_NULL), shared.size, shared.data, point.size,
                                    point.data };

    return bytes_copy(&ecdh, sizeof ecdh);
}

/* The parameters with no pointers in them, which may then be changed into any bytes. */
static struct bytes draw_flat(struct reader *input, CK_MECHANISM_TYPE type)
{
    switch (type) {
    case CKM_RSA_PKCS_PSS:
        return draw_pss(input, SHA256_HASH);
    case CKM_AES_CTR:
        return draw_ctr(input);
    case CKM_AES_CBC:
    case CKM_AES_CBC_PAD:
        return bytes_filled(BLOCK, 0);
    case CKM_SHA_1_HMAC_GENERAL:
    case CKM_SHA224_HMAC_GENERAL:
    case CKM_SHA256_HMAC_GENERAL:
    case CKM_SHA384_HMAC_GENERAL:
    case CKM_SHA512_HMAC_GENERAL:
        return bytes_copy(&(CK_ULONG){ draw_near(input, BLOCK) }, sizeof(CK_ULONG));
    default:
        FOR_EACH_HASH (hash)
            if (hash->pss == type)
                return draw_pss(input, hash);
        return (struct bytes){ 0 };
    }
}

CK_MECHANISM *draw_mechanism(struct reader *input)
{
    uint64_t row = draw_number(input);
    CK_MECHANISM_TYPE type = row < mechanisms_offered() ? offered[row] : draw_number(input);
    struct bytes parameter = type == CKM_RSA_PKCS_OAEP  ? draw_oaep(input)
                             : type == CKM_AES_GCM      ? draw_gcm(input)
                             : type == CKM_ECDH1_DERIVE ? draw_ecdh(input)
                                                        : draw_bytes(input, draw_flat(input, type));

    if (parameter.data)
        parameter = bytes_copy(parameter.data, parameter.size - draw_below(input, parameter.size + 1));
    return (void *)bytes_copy(&(CK_MECHANISM){ type, parameter.data, parameter.size }, sizeof(CK_MECHANISM))
        .data;
}
