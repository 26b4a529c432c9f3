#include "tools/x509/signature.h"

#include "tools/io/output.h"
#include "tools/token/curve.h"

#include <openssl/core_names.h>
#include <openssl/rsa.h>
#include <string.h>

enum { MAX_SIGNATURE = 8192, MAX_ALGORITHM = 256, MAX_NAME = 64 };

/* A signature that the token has begun. It points into itself, so do not copy it. */
struct signing {
    const struct signature_key *key;
    CK_KEY_TYPE type;
    const struct hash *hash; /* NULL for EdDSA and ML-DSA, which take the message whole */
    bool pss, token_hashes;
    CK_RSA_PKCS_PSS_PARAMS parameters;
    X509_ALGOR *algorithm;
    uint8_t value[MAX_SIGNATURE];
    size_t size;
};

static bool refuse(const char *cause)
{
    output_error("cannot sign with this key: %s", cause);
    return false;
}

/* The mechanism for a key that is restricted to those that hash, or CK_UNAVAILABLE_INFORMATION. */
static CK_MECHANISM_TYPE with_hashing(const struct signing *signing)
{
    static const struct {
        CK_MECHANISM_TYPE hash, ecdsa, pkcs1, pss;
    } rows[] = {
        { CKM_SHA256, CKM_ECDSA_SHA256, CKM_SHA256_RSA_PKCS, CKM_SHA256_RSA_PKCS_PSS },
        { CKM_SHA384, CKM_ECDSA_SHA384, CKM_SHA384_RSA_PKCS, CKM_SHA384_RSA_PKCS_PSS },
        { CKM_SHA512, CKM_ECDSA_SHA512, CKM_SHA512_RSA_PKCS, CKM_SHA512_RSA_PKCS_PSS },
    };

    for (size_t i = 0; i < sizeof(rows) / sizeof(*rows); i++) {
        if (rows[i].hash == signing->hash->mechanism)
            return signing->type == CKK_EC ? rows[i].ecdsa : signing->pss ? rows[i].pss : rows[i].pkcs1;
    }
    return CK_UNAVAILABLE_INFORMATION;
}

static const struct hash *hash_of(const EVP_MD *digest)
{
    return digest != NULL ? hash_find(EVP_MD_get0_name(digest)) : NULL;
}

/* OpenSSL knows an RSA-PSS key's limits, and puts them in the context. Other keys get the usual values. */
static bool choose_pss(struct signing *signing, EVP_PKEY_CTX *context)
{
    const EVP_MD *mask_digest = NULL;
    int salt_size = -1, usual = (int)signing->hash->size;

    if (EVP_PKEY_CTX_set_rsa_padding(context, RSA_PKCS1_PSS_PADDING) <= 0)
        return false;
    (void)EVP_PKEY_get_int_param(signing->key->public_key, OSSL_PKEY_PARAM_RSA_PSS_SALTLEN, &salt_size);
    salt_size = salt_size > usual ? salt_size : usual;
    if (EVP_PKEY_CTX_set_rsa_pss_saltlen(context, salt_size) <= 0 ||
        EVP_PKEY_CTX_get_rsa_mgf1_md(context, &mask_digest) <= 0 || hash_of(mask_digest) == NULL)
        return false;
    signing->parameters =
        (CK_RSA_PKCS_PSS_PARAMS){ signing->hash->mechanism, hash_of(mask_digest)->mgf, (CK_ULONG)salt_size };
    return true;
}

/* Asks OpenSSL what it would call this signature. */
static bool name_algorithm(struct signing *signing)
{
    EVP_MD_CTX *verifier = EVP_MD_CTX_new();
    EVP_PKEY_CTX *context = NULL;
    uint8_t der[MAX_ALGORITHM];
    OSSL_PARAM wanted[] = { OSSL_PARAM_octet_string(OSSL_SIGNATURE_PARAM_ALGORITHM_ID, der, sizeof(der)),
                            OSSL_PARAM_END };
    bool ok = verifier != NULL &&
              EVP_DigestVerifyInit_ex(verifier, &context, signing->hash != NULL ? signing->hash->name : NULL,
                                      NULL, NULL, signing->key->public_key, NULL) == 1 &&
              (!signing->pss || (signing->hash != NULL && choose_pss(signing, context))) &&
              EVP_PKEY_CTX_get_params(context, wanted) > 0 && OSSL_PARAM_modified(wanted);

    X509_ALGOR_free(signing->algorithm);
    signing->algorithm =
        ok ? d2i_X509_ALGOR(NULL, &(const uint8_t *){ der }, (long)wanted->return_size) : NULL;
    EVP_MD_CTX_free(verifier);
    /* OpenSSL 3.0 names ECDSA with SHA-3, but verifies no certificate that has it. */
    return signing->algorithm != NULL &&
           OBJ_find_sigid_algs(OBJ_obj2nid(signing->algorithm->algorithm), NULL, NULL);
}

static CK_RV try_scheme(struct signing *signing)
{
    const struct signature_key *key = signing->key;
    CK_C_SignInit begin = key->target->module->p11->C_SignInit;
    CK_MECHANISM mechanism = { CKM_RSA_PKCS, NULL, 0 };

    if (!name_algorithm(signing))
        return CKR_FUNCTION_NOT_SUPPORTED;
    if (signing->pss)
        mechanism = (CK_MECHANISM){ CKM_RSA_PKCS_PSS, &signing->parameters, sizeof(signing->parameters) };
    else if (signing->type != CKK_RSA)
        mechanism.mechanism = signing->type == CKK_EC       ? CKM_ECDSA
                              : signing->type == CKK_ML_DSA ? CKM_ML_DSA
                                                            : CKM_EDDSA;
    signing->token_hashes = signing->hash == NULL;
    CK_RV rv = begin(key->target->session, &mechanism, key->object);
    if (rv != CKR_MECHANISM_INVALID || signing->hash == NULL ||
        (mechanism.mechanism = with_hashing(signing)) == CK_UNAVAILABLE_INFORMATION)
        return rv;
    signing->token_hashes = true;
    return begin(key->target->session, &mechanism, key->object);
}

/* As strong as the curve, or the one that an RSA-PSS key is limited to. */
static const struct hash *usual_hash(const struct signing *signing)
{
    const EVP_PKEY *key = signing->key->public_key;
    int bits = signing->type == CKK_EC ? EVP_PKEY_get_bits(key) : 0;
    char name[MAX_NAME];

    if (EVP_PKEY_get_default_digest_name((EVP_PKEY *)key, name, sizeof(name)) == 2 && hash_find(name) != NULL)
        return hash_find(name);
    return hash_find(bits > 384 ? "sha512" : bits > 256 ? "sha384" : "sha256");
}

/* Takes the first scheme that the options, the key's limits and its CKA_ALLOWED_MECHANISMS all allow. */
static bool begin(struct signing *signing)
{
    const struct signature_key *key = signing->key;
    CK_KEY_TYPE type = signing->type = target_number(key->target, key->object, CKA_KEY_TYPE);
    bool hashed = type == CKK_RSA || type == CKK_EC;
    const struct hash *hashes[] = { key->hash != NULL ? key->hash
                                    : hashed          ? usual_hash(signing)
                                                      : NULL,
                                    hash_find("sha256"), hash_find("sha384"), hash_find("sha512") };
    size_t choices = hashed && key->hash == NULL ? sizeof(hashes) / sizeof(const struct hash *) : 1;
    char cause[OUTPUT_MAX_TEXT / 2] = "";

    if (!target_flag(key->target, key->object, CKA_SIGN))
        return refuse("it is not for signing");
    if (key->pss && type != CKK_RSA)
        return refuse("--pss needs an RSA key");
    if (key->hash != NULL && !hashed)
        return refuse("it does its own hashing; leave out --hash");
    for (int pss = key->pss || EVP_PKEY_is_a(key->public_key, "RSA-PSS"); pss <= (type == CKK_RSA); pss++) {
        for (size_t i = 0; i < choices; i++) {
            signing->pss = pss;
            signing->hash = hashes[i];
            CK_RV rv = try_scheme(signing);
            if (rv == CKR_OK)
                return true;
            if (cause[0] == '\0')
                snprintf(cause, sizeof(cause), "%s",
                         rv != CKR_FUNCTION_NOT_SUPPORTED
                             ? module_error(rv)
                             : "OpenSSL has no signature for it, or none with that hash");
        }
    }
    return refuse(cause);
}

/* Takes over the message, whose size is as OpenSSL's i2d functions give it. */
static bool finish(struct signing *signing, uint8_t *message, int message_size)
{
    const struct signature_key *key = signing->key;
    const CK_FUNCTION_LIST *p11 = key->target->module->p11;
    uint8_t digest[HASH_MAX_PREFIX + HASH_MAX_SIZE], *input = message;
    size_t input_size = (size_t)message_size;
    CK_ULONG size = sizeof(signing->value);
    CK_RV rv = message_size > 0 ? CKR_OK : CKR_HOST_MEMORY;

    if (rv == CKR_OK && !signing->token_hashes) {
        size_t prefix =
            signing->type == CKK_RSA && !signing->pss ? hash_put_prefix(signing->hash, digest) : 0;

        if (!EVP_Q_digest(NULL, signing->hash->name, NULL, message, input_size, digest + prefix, NULL))
            rv = CKR_HOST_MEMORY;
        input = digest;
        input_size = prefix + signing->hash->size;
    }
    if (rv == CKR_OK && target_flag(key->target, key->object, CKA_ALWAYS_AUTHENTICATE))
        rv = p11->C_Login(key->target->session, CKU_CONTEXT_SPECIFIC, (CK_UTF8CHAR *)key->pin,
                          strlen(key->pin));
    if (rv == CKR_OK)
        rv = p11->C_Sign(key->target->session, input, input_size, signing->value, &size);
    OPENSSL_free(message);
    if (rv != CKR_OK)
        return refuse(module_error(rv));
    signing->size = signing->type == CKK_EC
                        ? curve_signature_to_der(signing->value, size, &(uint8_t *){ signing->value })
                        : size;
    return true;
}

/* Through DER, since a BIT STRING that is given its bytes drops the zeros at their end. */
static ASN1_BIT_STRING *to_bits(const struct signing *signing)
{
    uint8_t der[MAX_SIGNATURE + 8], *at = der;

    ASN1_put_object(&at, 0, 1 + (int)signing->size, V_ASN1_BIT_STRING, V_ASN1_UNIVERSAL);
    *at++ = 0;
    at = mempcpy(at, signing->value, signing->size);
    return d2i_ASN1_BIT_STRING(NULL, &(const uint8_t *){ der }, at - der);
}

#define WRONG "its signature does not verify"

bool signature_add_to_request(const struct signature_key *key, X509_REQ *request)
{
    struct signing signing = { .key = key };
    X509_REQ *as_read = NULL;
    uint8_t *message = NULL;
    int size = i2d_re_X509_REQ_tbs(request, &message);
    bool ok = begin(&signing);

    if (!ok)
        OPENSSL_free(message);
    else if ((ok = finish(&signing, message, size))) {
        X509_REQ_set0_signature(request, to_bits(&signing));
        ok = (X509_REQ_set1_signature_algo(request, signing.algorithm) &&
              (as_read = X509_REQ_dup(request)) != NULL && X509_REQ_verify(as_read, key->public_key) == 1) ||
             refuse(WRONG);
    }
    X509_REQ_free(as_read);
    X509_ALGOR_free(signing.algorithm);
    return ok;
}

/* OpenSSL has no setters for these three parts of a certificate. */
bool signature_add_to_certificate(const struct signature_key *key, X509 *certificate)
{
    struct signing signing = { .key = key };
    const ASN1_BIT_STRING *place;
    const X509_ALGOR *outer;
    ASN1_BIT_STRING *bits = NULL;
    X509 *as_read = NULL;
    uint8_t *message = NULL;
    bool ok = begin(&signing);

    X509_get0_signature(&place, &outer, certificate);
    if (ok) {
        int size = X509_ALGOR_copy((X509_ALGOR *)outer, signing.algorithm) &&
                           X509_ALGOR_copy((X509_ALGOR *)X509_get0_tbs_sigalg(certificate), signing.algorithm)
                       ? i2d_re_X509_tbs(certificate, &message)
                       : 0;
        ok = finish(&signing, message, size) &&
             (((bits = to_bits(&signing)) != NULL && ASN1_STRING_copy((ASN1_BIT_STRING *)place, bits) &&
               (as_read = X509_dup(certificate)) != NULL && X509_verify(as_read, key->public_key) == 1) ||
              refuse(WRONG));
    }
    X509_free(as_read);
    ASN1_BIT_STRING_free(bits);
    X509_ALGOR_free(signing.algorithm);
    return ok;
}
