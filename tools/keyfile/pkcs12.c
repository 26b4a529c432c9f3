/*
 * PKCS#12 (RFC 7292). PKCS12_parse would run any number of iterations and drop all keys but the first, so the
 * bags are walked here.
 */
#include "tools/keyfile/internal.h"

#include <openssl/hmac.h>
#include <string.h>

#define DAMAGED "the PKCS#12 contents are damaged"

enum { MAX_NESTING = 4, MIN_MAC_KEY = 20 };

/* The bags of the whole file. Keys wait here until one is chosen, and only that one is decrypted. */
struct contents {
    STACK_OF(PKCS12_SAFEBAG) * safes[KEYFILE_MAX_PARTS];
    const PKCS12_SAFEBAG *keys[KEYFILE_MAX_PARTS], *certificates[KEYFILE_MAX_PARTS];
    size_t safe_count, key_count, certificate_count;
};

static bool read_bags(struct keyfile *file, struct contents *contents, const STACK_OF(PKCS12_SAFEBAG) * bags,
                      int depth)
{
    bool ok = (bags != NULL && depth < MAX_NESTING) || keyfile_refuse(file, DAMAGED);

    for (int i = 0; ok && i < sk_PKCS12_SAFEBAG_num(bags); i++) {
        const PKCS12_SAFEBAG *bag = sk_PKCS12_SAFEBAG_value(bags, i);
        int kind = PKCS12_SAFEBAG_get_nid(bag);

        if (!keyfile_count_part(file))
            return false;
        if (kind == NID_keyBag || kind == NID_pkcs8ShroudedKeyBag || kind == NID_secretBag) {
            contents->keys[contents->key_count++] = bag;
        } else if (kind == NID_certBag) {
            contents->certificates[contents->certificate_count++] = bag;
            ok = keyfile_add_certificate(file, PKCS12_SAFEBAG_get1_cert(bag));
        } else if (kind == NID_safeContentsBag) {
            ok = read_bags(file, contents, PKCS12_SAFEBAG_get0_safes(bag), depth + 1);
        }
    }
    return ok;
}

static void *decrypt_safe(const void *encrypted, const char *passphrase, int size)
{
    return PKCS12_unpack_p7encdata((PKCS7 *)encrypted, passphrase, size);
}

/* Older versions of OpenSSL follow the pointers to absent contents, so each is checked first. */
static bool read_safe(struct keyfile *file, struct contents *contents, PKCS7 *safe)
{
    STACK_OF(PKCS12_SAFEBAG) *bags = NULL;

    if (PKCS7_type_is_encrypted(safe) && safe->d.encrypted != NULL &&
        safe->d.encrypted->enc_data->enc_data != NULL) {
        if (!keyfile_count_scheme(file, safe->d.encrypted->enc_data->algorithm) ||
            (bags = keyfile_decrypt(file, decrypt_safe, safe)) == NULL)
            return false;
    } else if (PKCS7_type_is_data(safe) && safe->d.data != NULL) {
        bags = PKCS12_unpack_p7data(safe);
    }
    contents->safes[contents->safe_count++] = bags;
    return read_bags(file, contents, bags, 0);
}

/* Its friendly name, or else the subject of its certificate. For OPENSSL_free; may be NULL. */
static char *name_entry(const struct contents *contents, const PKCS12_SAFEBAG *key)
{
    const ASN1_TYPE *id = PKCS12_SAFEBAG_get0_attr(key, NID_localKeyID);
    const ASN1_TYPE *friendly = PKCS12_SAFEBAG_get0_attr(key, NID_friendlyName);
    char *name = NULL;

    if (friendly != NULL && friendly->type == V_ASN1_BMPSTRING)
        name = OPENSSL_uni2utf8(ASN1_STRING_get0_data(friendly->value.bmpstring),
                                ASN1_STRING_length(friendly->value.bmpstring) / 2 * 2);
    for (size_t i = 0; name == NULL && id != NULL && i < contents->certificate_count; i++) {
        const PKCS12_SAFEBAG *bag = contents->certificates[i];
        X509 *certificate = ASN1_TYPE_cmp(id, PKCS12_SAFEBAG_get0_attr(bag, NID_localKeyID)) == 0
                                ? PKCS12_SAFEBAG_get1_cert(bag)
                                : NULL;
        if (certificate != NULL)
            name = X509_NAME_oneline(X509_get_subject_name(certificate), NULL, 0);
        X509_free(certificate);
    }
    return name;
}

static bool read_key(struct keyfile *file, const struct contents *contents)
{
    char *owned[KEYFILE_MAX_PARTS];
    const char *names[KEYFILE_MAX_PARTS];
    size_t chosen;

    for (size_t i = 0; i < contents->key_count; i++)
        names[i] = (owned[i] = name_entry(contents, contents->keys[i])) != NULL ? owned[i] : "";
    bool ok = keyfile_choose_entry(file, names, contents->key_count, &chosen);
    for (size_t i = 0; i < contents->key_count; i++)
        OPENSSL_free(owned[i]);
    if (!ok)
        return false;

    const PKCS12_SAFEBAG *bag = contents->keys[chosen];
    if (PKCS12_SAFEBAG_get_nid(bag) == NID_secretBag)
        return keyfile_refuse(file, "cannot import the secret key that it holds");
    if (PKCS12_SAFEBAG_get_nid(bag) == NID_keyBag)
        return keyfile_add_key(file, EVP_PKCS82PKEY(PKCS12_SAFEBAG_get0_p8inf(bag)), true);
    return keyfile_read_pkcs8(file, PKCS12_SAFEBAG_get0_pkcs8(bag));
}

/* RFC 9579. OpenSSL verifies it only from 3.4 on. */
struct pbmac1 {
    PBKDF2PARAM *derivation;
    const EVP_MD *derivation_hash, *hash;
    int key_size;
    const ASN1_OCTET_STRING *mac, *data;
};

static void *verify_pbmac1(const void *encrypted, const char *passphrase, int size)
{
    const struct pbmac1 *scheme = encrypted;
    const ASN1_OCTET_STRING *salt = scheme->derivation->salt->value.octet_string;
    uint8_t key[EVP_MAX_MD_SIZE], mac[EVP_MAX_MD_SIZE];
    unsigned mac_size = 0;
    bool right = PKCS5_PBKDF2_HMAC(passphrase, size, ASN1_STRING_get0_data(salt), ASN1_STRING_length(salt),
                                   (int)ASN1_INTEGER_get(scheme->derivation->iter), scheme->derivation_hash,
                                   scheme->key_size, key) &&
                 HMAC(scheme->hash, key, scheme->key_size, ASN1_STRING_get0_data(scheme->data),
                      (size_t)ASN1_STRING_length(scheme->data), mac, &mac_size) != NULL &&
                 (int)mac_size == ASN1_STRING_length(scheme->mac) &&
                 CRYPTO_memcmp(mac, ASN1_STRING_get0_data(scheme->mac), mac_size) == 0;

    OPENSSL_cleanse(key, sizeof(key));
    return right ? (void *)scheme : NULL;
}

static const EVP_MD *hash_of_hmac(const X509_ALGOR *hmac)
{
    int nid = NID_undef;

    EVP_PBE_find(EVP_PBE_TYPE_PRF, hmac != NULL ? OBJ_obj2nid(hmac->algorithm) : NID_hmacWithSHA1, NULL, &nid,
                 NULL);
    return EVP_get_digestbynid(nid);
}

/* The bytes that the MAC covers, which OpenSSL does not hand out, are in the second of the file's members. */
static PKCS7 *get_covered(const PKCS12 *pkcs12)
{
    ASN1_STRING *der = ASN1_item_pack((void *)pkcs12, ASN1_ITEM_rptr(PKCS12), NULL);
    ASN1_SEQUENCE_ANY *members =
        der != NULL ? ASN1_item_unpack(der, ASN1_ITEM_rptr(ASN1_SEQUENCE_ANY)) : NULL;
    PKCS7 *covered = ASN1_TYPE_unpack_sequence(ASN1_ITEM_rptr(PKCS7), sk_ASN1_TYPE_value(members, 1));

    sk_ASN1_TYPE_pop_free(members, ASN1_TYPE_free);
    ASN1_STRING_clear_free(der);
    return covered;
}

static bool check_pbmac1(struct keyfile *file, const PKCS12 *pkcs12, const X509_ALGOR *algorithm,
                         const ASN1_OCTET_STRING *mac)
{
    /* Its parameters have the form of PBES2's, with an HMAC in place of the cipher. */
    PBE2PARAM *parameters = ASN1_TYPE_unpack_sequence(ASN1_ITEM_rptr(PBE2PARAM), algorithm->parameter);
    PKCS7 *covered = get_covered(pkcs12);
    struct pbmac1 scheme = { .mac = mac, .data = covered != NULL ? covered->d.data : NULL };

    if (parameters != NULL && OBJ_obj2nid(parameters->keyfunc->algorithm) == NID_id_pbkdf2)
        scheme.derivation =
            ASN1_TYPE_unpack_sequence(ASN1_ITEM_rptr(PBKDF2PARAM), parameters->keyfunc->parameter);
    long key_size = scheme.derivation != NULL ? ASN1_INTEGER_get(scheme.derivation->keylength) : 0;
    bool ok = scheme.derivation != NULL && key_size >= MIN_MAC_KEY && key_size <= EVP_MAX_MD_SIZE &&
              scheme.data != NULL && scheme.derivation->salt->type == V_ASN1_OCTET_STRING &&
              (scheme.derivation_hash = hash_of_hmac(scheme.derivation->prf)) != NULL &&
              (scheme.hash = hash_of_hmac(parameters->encryption)) != NULL;

    scheme.key_size = (int)key_size;
    ok = ok ? keyfile_count_iterations(file, scheme.derivation->iter) &&
                  keyfile_decrypt(file, verify_pbmac1, &scheme) != NULL
            : keyfile_refuse(file, "its integrity check, PBMAC1, has unknown or damaged parameters");
    PBKDF2PARAM_free(scheme.derivation);
    PKCS7_free(covered);
    PBE2PARAM_free(parameters);
    return ok;
}

static void *verify_mac(const void *encrypted, const char *passphrase, int size)
{
    PKCS12 *pkcs12 = (PKCS12 *)encrypted;

    return PKCS12_verify_mac(pkcs12, passphrase, size) ? pkcs12 : NULL;
}

static bool check_mac(struct keyfile *file, PKCS12 *pkcs12)
{
    const ASN1_OCTET_STRING *mac;
    const X509_ALGOR *algorithm;
    const ASN1_INTEGER *iterations;

    if (!PKCS12_mac_present(pkcs12))
        return true;
    PKCS12_get0_mac(&mac, &algorithm, NULL, &iterations, pkcs12);
    if (OBJ_obj2nid(algorithm->algorithm) == NID_pbmac1)
        return check_pbmac1(file, pkcs12, algorithm, mac);
    return keyfile_count_iterations(file, iterations) && keyfile_decrypt(file, verify_mac, pkcs12) != NULL;
}

bool keyfile_read_pkcs12(struct keyfile *file, PKCS12 *pkcs12)
{
    STACK_OF(PKCS7) *safes = PKCS12_unpack_authsafes(pkcs12);
    struct contents contents = { 0 };
    bool ok = safes != NULL ? check_mac(file, pkcs12) : keyfile_refuse(file, DAMAGED);

    for (int i = 0; ok && i < sk_PKCS7_num(safes); i++)
        ok = keyfile_count_part(file) && read_safe(file, &contents, sk_PKCS7_value(safes, i));
    ok = ok && (contents.key_count == 0 || read_key(file, &contents));
    for (size_t i = 0; i < contents.safe_count; i++)
        sk_PKCS12_SAFEBAG_pop_free(contents.safes[i], PKCS12_SAFEBAG_free);
    sk_PKCS7_pop_free(safes, PKCS7_free);
    return ok;
}
