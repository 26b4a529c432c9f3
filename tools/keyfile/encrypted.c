/*
 * Encrypted keys: the old PEM way, PKCS#8 (RFC 5958) and PKCS#12 (RFC 7292). PKCS12_parse would run any
 * number of iterations and drop all keys but the first, so the bags are walked here.
 */
#include "tools/keyfile/internal.h"

#include "common/utf8.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <string.h>

enum { MAX_NESTING = 4 };

/* PKCS#12 has two empty passphrases. OpenSSL before 1.1 read each byte of UTF-8 as a character of Latin-1. */
enum variant { VARIANT_EMPTY, VARIANT_ABSENT, VARIANT_GIVEN, VARIANT_LATIN_1, VARIANTS };

/* Tries one passphrase, which may be NULL, and returns what it decrypted or NULL. */
typedef void *(*decryptor)(const void *encrypted, const char *passphrase);

static void *try_variant(const struct keyfile *file, decryptor decrypt, const void *encrypted)
{
    struct buffer latin_1 = { 0 };

    if (file->variant == VARIANT_GIVEN)
        return decrypt(encrypted, file->passphrase);
    if (file->variant != VARIANT_LATIN_1)
        return decrypt(encrypted, file->variant == VARIANT_EMPTY ? "" : NULL);
    for (const char *at = file->passphrase; *at != '\0'; at++) {
        uint8_t encoded[UTF8_MAX_SIZE];
        buffer_put(&latin_1, encoded, utf8_encode((uint8_t)*at, encoded));
    }
    buffer_put_u8(&latin_1, '\0');
    bool differs = !latin_1.failed && latin_1.size > strlen(file->passphrase) + 1;
    void *plain = differs ? decrypt(encrypted, (char *)latin_1.data) : NULL;
    buffer_clear(&latin_1);
    return plain;
}

static bool algorithm_is_missing(void)
{
    bool missing = false;

    for (unsigned long error; (error = ERR_get_error()) != 0;) {
        int reason = ERR_GET_REASON(error);
        missing |= ERR_GET_LIB(error) == ERR_LIB_EVP &&
                   (reason == ERR_R_UNSUPPORTED || reason == EVP_R_UNSUPPORTED_CIPHER ||
                    reason == EVP_R_UNKNOWN_CIPHER || reason == EVP_R_UNSUPPORTED_PRF);
    }
    return missing;
}

/* Starts with the variant that last worked, and asks for a passphrase only when the empty ones fail. */
static void *try_passphrases(struct keyfile *file, decryptor decrypt, const void *encrypted)
{
    for (int tried = 0; tried < VARIANTS; tried++, file->variant = (file->variant + 1) % VARIANTS) {
        if (file->variant >= VARIANT_GIVEN && file->passphrase == NULL &&
            (file->passphrase = file->ask(file->context)) == NULL)
            return NULL;
        ERR_clear_error();
        void *plain = try_variant(file, decrypt, encrypted);
        if (plain != NULL)
            return plain;
        if (algorithm_is_missing()) {
            keyfile_report(
                file, "encrypted in a way that this OpenSSL lacks; old ciphers need its legacy provider");
            return NULL;
        }
    }
    keyfile_report(file, "wrong passphrase, or the file is damaged");
    return NULL;
}

/* Anything that is no count, or an absurd one, comes out above the limit. */
static double integer_value(const ASN1_INTEGER *integer)
{
    uint64_t count = 1;

    return integer == NULL || ASN1_INTEGER_get_uint64(&count, integer) ? (double)count : (double)UINT64_MAX;
}

static bool count_iterations(struct keyfile *file, double iterations)
{
    if (iterations < 0)
        return keyfile_refuse(file, "its encryption is unknown or damaged");
    if (iterations > (double)(KEYFILE_MAX_ITERATIONS - file->iterations))
        return keyfile_refuse(file, "its encryption asks for more than %d iterations",
                              KEYFILE_MAX_ITERATIONS);
    file->iterations += (uint64_t)iterations;
    return true;
}

/* The iterations of a scheme of RFC 8018, RFC 7914 or RFC 7292, or -1 for any other. */
static double iterations_of(const X509_ALGOR *scheme, bool inside_pbes2)
{
    int nid = OBJ_obj2nid(scheme->algorithm);
    const ASN1_ITEM *item = nid == NID_pbes2       ? ASN1_ITEM_rptr(PBE2PARAM)
                            : nid == NID_id_pbkdf2 ? ASN1_ITEM_rptr(PBKDF2PARAM)
                            : nid == NID_id_scrypt ? ASN1_ITEM_rptr(SCRYPT_PARAMS)
                                                   : ASN1_ITEM_rptr(PBEPARAM);
    void *parameters = ASN1_TYPE_unpack_sequence(item, scheme->parameter);
    const SCRYPT_PARAMS *scrypt = parameters;
    double count;

    if (parameters == NULL)
        return -1;
    if (nid == NID_pbes2)
        count = inside_pbes2 ? -1 : iterations_of(((PBE2PARAM *)parameters)->keyfunc, true);
    else if (nid == NID_id_pbkdf2)
        count = integer_value(((PBKDF2PARAM *)parameters)->iter);
    else if (nid == NID_id_scrypt) /* OpenSSL bounds its memory, at 32 MiB */
        count = integer_value(scrypt->costParameter) * integer_value(scrypt->blockSize) *
                integer_value(scrypt->parallelizationParameter);
    else
        count = integer_value(((PBEPARAM *)parameters)->iter);
    ASN1_item_free(parameters, item);
    return count;
}

static int length_of(const char *passphrase)
{
    return passphrase != NULL ? (int)strlen(passphrase) : 0;
}

struct encrypted_pem {
    EVP_CIPHER_INFO *cipher;
    const struct buffer *body;
};

static void *decrypt_pem(const void *encrypted, const char *passphrase)
{
    const struct encrypted_pem *key = encrypted;
    struct buffer der = { 0 };
    long size = (long)key->body->size;
    EVP_PKEY *plain = NULL;

    buffer_put(&der, key->body->data, key->body->size);
    if (!der.failed && passphrase != NULL &&
        PEM_do_header(key->cipher, der.data, &size, NULL, (void *)passphrase)) {
        /* A wrong passphrase can leave good padding, and the decoder then blames the algorithm. */
        ERR_set_mark();
        plain = keyfile_decode_key(der.data, (size_t)size, EVP_PKEY_KEYPAIR);
        ERR_pop_to_mark();
    }
    buffer_clear(&der);
    return plain;
}

bool keyfile_read_encrypted_pem(struct keyfile *file, char *headers, const struct buffer *body)
{
    EVP_CIPHER_INFO cipher;

    if (!keyfile_count_part(file))
        return false;
    if (!PEM_get_EVP_CIPHER_INFO(headers, &cipher) || cipher.cipher == NULL)
        return keyfile_refuse(file, "the key's DEK-Info line is damaged, or names an unknown cipher");
    EVP_PKEY *key = try_passphrases(file, decrypt_pem, &(struct encrypted_pem){ &cipher, body });
    return key != NULL && keyfile_add_key(file, key, true);
}

static void *decrypt_pkcs8(const void *encrypted, const char *passphrase)
{
    return PKCS8_decrypt(encrypted, passphrase, length_of(passphrase));
}

bool keyfile_read_pkcs8(struct keyfile *file, const X509_SIG *encrypted)
{
    const X509_ALGOR *scheme;

    X509_SIG_get0(encrypted, &scheme, NULL);
    PKCS8_PRIV_KEY_INFO *info = count_iterations(file, iterations_of(scheme, false))
                                    ? try_passphrases(file, decrypt_pkcs8, encrypted)
                                    : NULL;
    bool ok = info != NULL && keyfile_add_key(file, EVP_PKCS82PKEY(info), true);
    PKCS8_PRIV_KEY_INFO_free(info);
    return ok;
}

static bool read_bags(struct keyfile *file, const STACK_OF(PKCS12_SAFEBAG) * bags, int depth)
{
    bool ok =
        (bags != NULL && depth < MAX_NESTING) || keyfile_refuse(file, "the PKCS#12 contents are damaged");

    for (int i = 0; ok && i < sk_PKCS12_SAFEBAG_num(bags); i++) {
        const PKCS12_SAFEBAG *bag = sk_PKCS12_SAFEBAG_value(bags, i);
        int kind = PKCS12_SAFEBAG_get_nid(bag);

        if (!keyfile_count_part(file))
            return false;
        if (kind == NID_keyBag)
            ok = keyfile_add_key(file, EVP_PKCS82PKEY(PKCS12_SAFEBAG_get0_p8inf(bag)), true);
        else if (kind == NID_pkcs8ShroudedKeyBag)
            ok = keyfile_read_pkcs8(file, PKCS12_SAFEBAG_get0_pkcs8(bag));
        else if (kind == NID_certBag)
            ok = keyfile_add_certificate(file, PKCS12_SAFEBAG_get1_cert(bag));
        else if (kind == NID_safeContentsBag)
            ok = read_bags(file, PKCS12_SAFEBAG_get0_safes(bag), depth + 1);
        else if (kind == NID_secretBag)
            ok = keyfile_refuse(file, "cannot import the secret key that it holds");
    }
    return ok;
}

static void *decrypt_safe(const void *encrypted, const char *passphrase)
{
    return PKCS12_unpack_p7encdata((PKCS7 *)encrypted, passphrase, length_of(passphrase));
}

/* Older versions of OpenSSL follow the pointers to absent contents, so each is checked first. */
static bool read_safe(struct keyfile *file, PKCS7 *safe)
{
    STACK_OF(PKCS12_SAFEBAG) *bags = NULL;

    if (PKCS7_type_is_encrypted(safe) && safe->d.encrypted != NULL &&
        safe->d.encrypted->enc_data->enc_data != NULL) {
        if (!count_iterations(file, iterations_of(safe->d.encrypted->enc_data->algorithm, false)) ||
            (bags = try_passphrases(file, decrypt_safe, safe)) == NULL)
            return false;
    } else if (PKCS7_type_is_data(safe) && safe->d.data != NULL) {
        bags = PKCS12_unpack_p7data(safe);
    }
    bool ok = read_bags(file, bags, 0);
    sk_PKCS12_SAFEBAG_pop_free(bags, PKCS12_SAFEBAG_free);
    return ok;
}

static void *verify_mac(const void *encrypted, const char *passphrase)
{
    PKCS12 *pkcs12 = (PKCS12 *)encrypted;

    return PKCS12_verify_mac(pkcs12, passphrase, length_of(passphrase)) ? pkcs12 : NULL;
}

bool keyfile_read_pkcs12(struct keyfile *file, PKCS12 *pkcs12)
{
    STACK_OF(PKCS7) *safes = PKCS12_unpack_authsafes(pkcs12);
    const ASN1_INTEGER *iterations;
    bool ok = safes != NULL || keyfile_refuse(file, "the PKCS#12 contents are damaged");

    PKCS12_get0_mac(NULL, NULL, NULL, &iterations, pkcs12);
    if (ok && PKCS12_mac_present(pkcs12))
        ok = count_iterations(file, integer_value(iterations)) &&
             try_passphrases(file, verify_mac, pkcs12) != NULL;
    for (int i = 0; ok && i < sk_PKCS7_num(safes); i++)
        ok = keyfile_count_part(file) && read_safe(file, sk_PKCS7_value(safes, i));
    sk_PKCS7_pop_free(safes, PKCS7_free);
    return ok;
}
