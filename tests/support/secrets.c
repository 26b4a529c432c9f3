#include "tests/support/secrets.h"

#include <openssl/evp.h>

enum { BLOCK = 16, AMPLE_WRAPPING = 8192 };

struct attrs secret_attrs(CK_KEY_TYPE type, struct attrs more)
{
    return attrs_with(ATTRS(A_ULONG(CKA_CLASS, CKO_SECRET_KEY), A_ULONG(CKA_KEY_TYPE, type)), more);
}

CK_OBJECT_HANDLE secret_import(CK_SESSION_HANDLE session, CK_KEY_TYPE type, struct bytes value,
                               struct attrs more)
{
    return client_create(session, attrs_with(secret_attrs(type, more), ATTRS(A_BYTES(CKA_VALUE, value))));
}

CK_OBJECT_HANDLE key_of(struct made made)
{
    CHECK_OK(made.rv);
    return made.key;
}

struct made secret_generate_with(CK_SESSION_HANDLE session, CK_MECHANISM_TYPE type, struct attrs attrs)
{
    struct made made = { 0 };
    made.rv = p11->C_GenerateKey(session, MECH(type), attrs.items, attrs.count, &made.key);
    return made;
}

struct made client_derive(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE base,
                          struct attrs attrs)
{
    struct made made = { 0 };
    made.rv = p11->C_DeriveKey(session, mechanism, base, attrs.items, attrs.count, &made.key);
    return made;
}

struct made client_unwrap(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE unwrapping,
                          struct bytes wrapped, struct attrs attrs)
{
    struct made made = { 0 };
    made.rv = p11->C_UnwrapKey(session, mechanism, unwrapping, wrapped.data, wrapped.size, attrs.items,
                               attrs.count, &made.key);
    return made;
}

struct bytes client_wrap(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE wrapping,
                         CK_OBJECT_HANDLE key)
{
    struct bytes out = { NULL, 0 };
    CHECK_OK(p11->C_WrapKey(session, mechanism, wrapping, key, NULL, &out.size));
    out = bytes_filled(out.size, 0);
    CHECK_OK(p11->C_WrapKey(session, mechanism, wrapping, key, out.data, &out.size));
    return out;
}

CK_RV client_try_wrap(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE wrapping,
                      CK_OBJECT_HANDLE key)
{
    return p11->C_WrapKey(session, mechanism, wrapping, key, test_alloc(AMPLE_WRAPPING),
                          &(CK_ULONG){ AMPLE_WRAPPING });
}

CK_MECHANISM *mech_ctr(struct bytes block, CK_ULONG counter_bits)
{
    CK_AES_CTR_PARAMS parameters = { .ulCounterBits = counter_bits };
    memcpy(parameters.cb, block.data, BLOCK);
    return mech_with(CKM_AES_CTR, bytes_copy(&parameters, sizeof(parameters)));
}

CK_MECHANISM *mech_gcm(struct bytes iv, struct bytes associated, CK_ULONG tag_bits)
{
    CK_GCM_PARAMS parameters = { iv.data, iv.size, 8 * iv.size, associated.data, associated.size, tag_bits };
    return mech_with(CKM_AES_GCM, bytes_copy(&parameters, sizeof(parameters)));
}

CK_MECHANISM *mech_encrypt_data(struct bytes data)
{
    CK_KEY_DERIVATION_STRING_DATA parameters = { data.data, data.size };
    return mech_with(CKM_AES_ECB_ENCRYPT_DATA, bytes_copy(&parameters, sizeof(parameters)));
}

CK_MECHANISM *mech_hkdf(CK_MECHANISM_TYPE type, struct bytes salt, struct bytes info)
{
    struct cryptoki_hkdf_params parameters = { CK_TRUE,   CK_TRUE,   CKM_SHA256,        CKF_HKDF_SALT_DATA,
                                               salt.data, salt.size, CK_INVALID_HANDLE, info.data,
                                               info.size };
    return mech_with(type, bytes_copy(&parameters, sizeof(parameters)));
}

CK_MECHANISM *mech_rsa_aes(CK_ULONG aes_bits, const CK_MECHANISM *oaep)
{
    struct cryptoki_rsa_aes_params parameters = { aes_bits, oaep->pParameter };
    return mech_with(CKM_RSA_AES_KEY_WRAP, bytes_copy(&parameters, sizeof(parameters)));
}

struct bytes ref_mac(const char *name, const char *with, struct bytes key, struct bytes data)
{
    CK_BYTE mac[EVP_MAX_MD_SIZE];
    size_t size = 0;
    CHECK(EVP_Q_mac(NULL, name, NULL, with, NULL, key.data, key.size, data.data, data.size, mac, sizeof(mac),
                    &size));
    return bytes_copy(mac, size);
}

static const char *mode_of(CK_MECHANISM_TYPE type)
{
    switch (type) {
    case CKM_AES_ECB:
        return "ECB";
    case CKM_AES_CBC:
    case CKM_AES_CBC_PAD:
        return "CBC";
    case CKM_AES_CTR:
        return "CTR";
    case CKM_AES_GCM:
        return "GCM";
    case CKM_AES_KEY_WRAP:
        return "WRAP";
    default:
        return "WRAP-PAD";
    }
}

struct bytes ref_aes(const CK_MECHANISM *mechanism, struct bytes key, struct bytes plain)
{
    CK_MECHANISM_TYPE type = mechanism->mechanism;
    const CK_GCM_PARAMS *gcm = type == CKM_AES_GCM ? mechanism->pParameter : NULL;
    const CK_BYTE *iv =
        type == CKM_AES_CTR ? ((CK_AES_CTR_PARAMS *)mechanism->pParameter)->cb : mechanism->pParameter;
    EVP_CIPHER *cipher = EVP_CIPHER_fetch(NULL, test_format("AES-%lu-%s", 8 * key.size, mode_of(type)), NULL);
    EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
    CK_BYTE *out = test_alloc(plain.size + 2 * BLOCK);
    int size = 0, last = 0, tag_size = gcm ? (int)gcm->ulTagBits / 8 : 0;

    CHECK(EVP_EncryptInit_ex2(context, cipher, NULL, NULL, NULL));
    CHECK(!gcm || EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_SET_IVLEN, (int)gcm->ulIvLen, NULL) > 0);
    CHECK(EVP_EncryptInit_ex2(context, NULL, key.data, gcm ? gcm->pIv : iv, NULL));
    CHECK((type != CKM_AES_CBC && type != CKM_AES_ECB) || EVP_CIPHER_CTX_set_padding(context, 0));
    CHECK(!gcm || EVP_EncryptUpdate(context, NULL, &size, gcm->pAAD, (int)gcm->ulAADLen));
    CHECK(EVP_EncryptUpdate(context, out, &size, plain.data, (int)plain.size));
    CHECK(EVP_EncryptFinal_ex(context, out + size, &last));
    CHECK(!gcm || EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_GET_TAG, tag_size, out + size) > 0);
    EVP_CIPHER_CTX_free(context);
    EVP_CIPHER_free(cipher);
    return (struct bytes){ out, (CK_ULONG)(size + last + tag_size) };
}

void check_parameter_sizes(CK_SESSION_HANDLE session, CK_C_SignInit init, const CK_MECHANISM *mechanism,
                           CK_OBJECT_HANDLE key)
{
    CK_MECHANISM_TYPE type = mechanism->mechanism;
    CK_ULONG size = mechanism->ulParameterLen;
    struct bytes longer = bytes_join(bytes_copy(mechanism->pParameter, size), bytes_filled(1, 0));
    CHECK_EQ(init(session, mech_with(type, longer), key), CKR_MECHANISM_PARAM_INVALID);
    CHECK_EQ(init(session, &(CK_MECHANISM){ type, longer.data, CK_UNAVAILABLE_INFORMATION }, key),
             CKR_MECHANISM_PARAM_INVALID);
    /* Each in a block of its own size, so that a sanitizer sees any reading past it. */
    for (CK_ULONG shorter = 1; shorter < size; shorter++)
        CHECK_EQ(init(session, mech_with(type, bytes_copy(longer.data, shorter)), key),
                 CKR_MECHANISM_PARAM_INVALID);
    if (size > 0)
        CHECK_EQ(init(session, &(CK_MECHANISM){ type, NULL, size }, key), CKR_MECHANISM_PARAM_INVALID);
}
