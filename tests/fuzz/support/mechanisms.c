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

static struct bytes draw_eddsa(struct reader *input)
{
    struct bytes context = draw_bytes(input, (struct bytes){ 0 });
    struct cryptoki_eddsa_params eddsa = { reader_get_u8(input), context.size, context.data };

    return bytes_copy(&eddsa, sizeof eddsa);
}

static struct bytes draw_rsa_aes(struct reader *input)
{
    struct cryptoki_rsa_aes_params both = { .ulAESKeyBits = draw_near(input, 256) };

    both.pOAEPParams = (void *)draw_oaep(input).data;
    return bytes_copy(&both, sizeof both);
}

static struct bytes draw_encrypt_data(struct reader *input, bool chains)
{
    struct bytes data = draw_bytes(input, bytes_filled(2 * BLOCK, 1));
    CK_KEY_DERIVATION_STRING_DATA ecb = { data.data, data.size };
    CK_AES_CBC_ENCRYPT_DATA_PARAMS cbc = { .pData = data.data, .length = data.size };

    return chains ? bytes_copy(&cbc, sizeof cbc) : bytes_copy(&ecb, sizeof ecb);
}

static struct bytes draw_hkdf(struct reader *input)
{
    struct bytes salt = draw_bytes(input, TEXT("salt")), info = draw_bytes(input, TEXT("info"));
    struct cryptoki_hkdf_params hkdf = {
        .pSalt = salt.data, .ulSaltLen = salt.size, .pInfo = info.data, .ulInfoLen = info.size
    };

    hkdf.bExtract = !reader_get_u8(input);
    hkdf.bExpand = !reader_get_u8(input);
    hkdf.prfHashMechanism = draw_near(input, CKM_SHA256);
    hkdf.ulSaltType = draw_near(input, CKF_HKDF_SALT_DATA);
    hkdf.hSaltKey = draw_number(input);
    return bytes_copy(&hkdf, sizeof hkdf);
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
    case CKM_AES_CMAC_GENERAL:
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

static struct bytes draw_parameter(struct reader *input, CK_MECHANISM_TYPE type)
{
    switch (type) {
    case CKM_RSA_PKCS_OAEP:
        return draw_oaep(input);
    case CKM_RSA_AES_KEY_WRAP:
        return draw_rsa_aes(input);
    case CKM_AES_GCM:
        return draw_gcm(input);
    case CKM_AES_ECB_ENCRYPT_DATA:
    case CKM_AES_CBC_ENCRYPT_DATA:
        return draw_encrypt_data(input, type == CKM_AES_CBC_ENCRYPT_DATA);
    case CKM_HKDF_DERIVE:
    case CKM_HKDF_DATA:
        return draw_hkdf(input);
    case CKM_EDDSA:
        return draw_eddsa(input);
    case CKM_ECDH1_DERIVE:
        return draw_ecdh(input);
    default:
        return draw_bytes(input, draw_flat(input, type));
    }
}

CK_MECHANISM *draw_mechanism(struct reader *input)
{
    uint64_t row = draw_number(input);
    CK_MECHANISM_TYPE type = row < mechanisms_offered() ? offered[row] : draw_number(input);
    struct bytes parameter = draw_parameter(input, type);

    if (parameter.data)
        parameter = bytes_copy(parameter.data, parameter.size - draw_below(input, parameter.size + 1));
    return (void *)bytes_copy(&(CK_MECHANISM){ type, parameter.data, parameter.size }, sizeof(CK_MECHANISM))
        .data;
}
