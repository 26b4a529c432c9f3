/* PKCS#11's RSA mechanisms, carried out by OpenSSL. */
#include "tests/support/reference.h"

#include <openssl/err.h>
#include <openssl/rsa.h>

struct bytes ref_digest(const struct hash *hash, struct bytes data)
{
    struct bytes digest = bytes_filled(hash->size, 0);
    CHECK(EVP_Q_digest(NULL, hash->name, NULL, data.data, data.size, digest.data, NULL));
    return digest;
}

static const EVP_MD *digest_of(CK_MECHANISM_TYPE type)
{
    FOR_EACH_HASH_WITH_SHA3 (hash)
        if (type == hash->digest)
            return EVP_get_digestbyname(hash->name);
    FAIL("no digest %#lx", type);
}

static const EVP_MD *digest_of_mask(CK_RSA_PKCS_MGF_TYPE mgf)
{
    FOR_EACH_HASH_WITH_SHA3 (hash)
        if (mgf == hash->mgf)
            return digest_of(hash->digest);
    FAIL("no mask function %#lx", mgf);
}

/* The hash that a signature mechanism applies itself, if any. */
static const struct hash *hash_within(const CK_MECHANISM *mechanism)
{
    FOR_EACH_HASH_WITH_SHA3 (hash)
        if (mechanism->mechanism == hash->pkcs1 || mechanism->mechanism == hash->pss)
            return hash;
    return NULL;
}

static void choose_pss(EVP_PKEY_CTX *context, const CK_RSA_PKCS_PSS_PARAMS *pss)
{
    CHECK(EVP_PKEY_CTX_set_rsa_padding(context, RSA_PKCS1_PSS_PADDING) > 0);
    CHECK(EVP_PKEY_CTX_set_signature_md(context, digest_of(pss->hashAlg)) > 0);
    CHECK(EVP_PKEY_CTX_set_rsa_mgf1_md(context, digest_of_mask(pss->mgf)) > 0);
    CHECK(EVP_PKEY_CTX_set_rsa_pss_saltlen(context, (int)pss->sLen) > 0);
}

static void choose_oaep(EVP_PKEY_CTX *context, const CK_RSA_PKCS_OAEP_PARAMS *oaep)
{
    CHECK(EVP_PKEY_CTX_set_rsa_padding(context, RSA_PKCS1_OAEP_PADDING) > 0);
    CHECK(EVP_PKEY_CTX_set_rsa_oaep_md(context, digest_of(oaep->hashAlg)) > 0);
    CHECK(EVP_PKEY_CTX_set_rsa_mgf1_md(context, digest_of_mask(oaep->mgf)) > 0);
    if (oaep->ulSourceDataLen > 0) {
        void *label = OPENSSL_memdup(oaep->pSourceData, oaep->ulSourceDataLen);
        CHECK(EVP_PKEY_CTX_set0_rsa_oaep_label(context, label, (int)oaep->ulSourceDataLen) > 0);
    }
}

static EVP_PKEY_CTX *begin(const struct ref_key *key, const CK_MECHANISM *mechanism,
                           int (*init)(EVP_PKEY_CTX *))
{
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_pkey(NULL, key->pkey, NULL);
    CHECK(context && init(context) > 0);
    if (mechanism->mechanism == CKM_RSA_X_509)
        CHECK(EVP_PKEY_CTX_set_rsa_padding(context, RSA_NO_PADDING) > 0);
    else if (mechanism->mechanism == CKM_RSA_PKCS_OAEP)
        choose_oaep(context, mechanism->pParameter);
    else if (mechanism->pParameter)
        choose_pss(context, mechanism->pParameter);
    else if (hash_within(mechanism))
        CHECK(EVP_PKEY_CTX_set_signature_md(context, digest_of(hash_within(mechanism)->digest)) > 0);
    return context;
}

/* What OpenSSL takes where the mechanism takes data. */
static struct bytes input_of(const struct ref_key *key, const CK_MECHANISM *mechanism, struct bytes data)
{
    if (mechanism->mechanism == CKM_RSA_X_509)
        return bytes_widened(data, key->size);
    return hash_within(mechanism) ? ref_digest(hash_within(mechanism), data) : data;
}

static struct bytes transform(const struct ref_key *key, const CK_MECHANISM *mechanism, struct bytes data,
                              int (*init)(EVP_PKEY_CTX *), __typeof__(EVP_PKEY_sign) *run)
{
    struct bytes in = input_of(key, mechanism, data), out = bytes_filled(key->size, 0);
    EVP_PKEY_CTX *context = begin(key, mechanism, init);
    size_t size = out.size;
    int status = run(context, out.data, &size, in.data, in.size);
    EVP_PKEY_CTX_free(context);
    CHECK_MSG(status > 0, "OpenSSL refuses: %s", ERR_error_string(ERR_get_error(), NULL));
    return (struct bytes){ out.data, size };
}

struct bytes ref_sign(const struct ref_key *key, const CK_MECHANISM *mechanism, struct bytes data)
{
    return transform(key, mechanism, data, EVP_PKEY_sign_init, EVP_PKEY_sign);
}

struct bytes ref_encrypt(const struct ref_key *key, const CK_MECHANISM *mechanism, struct bytes data)
{
    return transform(key, mechanism, data, EVP_PKEY_encrypt_init, EVP_PKEY_encrypt);
}

struct bytes ref_decrypt(const struct ref_key *key, const CK_MECHANISM *mechanism, struct bytes data)
{
    return transform(key, mechanism, data, EVP_PKEY_decrypt_init, EVP_PKEY_decrypt);
}

bool ref_verify(const struct ref_key *key, const CK_MECHANISM *mechanism, struct bytes data,
                struct bytes signature)
{
    struct bytes in = input_of(key, mechanism, data);
    EVP_PKEY_CTX *context = begin(key, mechanism, EVP_PKEY_verify_init);
    int status = EVP_PKEY_verify(context, signature.data, signature.size, in.data, in.size);
    EVP_PKEY_CTX_free(context);
    ERR_clear_error();
    return status == 1 && signature.size == key->size;
}

void ref_check_signs(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE object, const struct ref_key *key)
{
    CK_MECHANISM *mechanism = MECH(CKM_SHA256_RSA_PKCS);
    struct bytes message = bytes_random(40);
    CHECK(ref_verify(key, mechanism, message, client_sign(session, mechanism, object, message)));
}
