/* Passphrases, and encrypted keys: the old PEM way, PKCS#8 (RFC 5958) and Microsoft's PVK. */
#include "tools/keyfile/internal.h"

#include "common/utf8.h"

#include <openssl/decoder.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <string.h>

/* PKCS#12 has two empty passphrases. OpenSSL before 1.1 read each byte of UTF-8 as a character of Latin-1. */
enum variant { VARIANT_EMPTY, VARIANT_ABSENT, VARIANT_GIVEN, VARIANT_LATIN_1, VARIANTS };

static void *try_variant(const struct keyfile *file, keyfile_decryptor *decrypt, const void *encrypted)
{
    struct buffer latin_1 = { 0 };

    if (file->variant == VARIANT_GIVEN)
        return decrypt(encrypted, file->passphrase, (int)strlen(file->passphrase));
    if (file->variant != VARIANT_LATIN_1)
        return decrypt(encrypted, file->variant == VARIANT_EMPTY ? "" : NULL, 0);
    for (const char *at = file->passphrase; *at != '\0'; at++) {
        uint8_t encoded[UTF8_MAX_SIZE];
        buffer_put(&latin_1, encoded, utf8_encode((uint8_t)*at, encoded));
    }
    buffer_put_u8(&latin_1, '\0');
    bool differs = !latin_1.failed && latin_1.size > strlen(file->passphrase) + 1;
    void *plain = differs ? decrypt(encrypted, (char *)latin_1.data, (int)latin_1.size - 1) : NULL;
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
void *keyfile_decrypt(struct keyfile *file, keyfile_decryptor *decrypt, const void *encrypted)
{
    for (int tried = 0; tried < VARIANTS; tried++, file->variant = (file->variant + 1) % VARIANTS) {
        if (file->variant >= VARIANT_GIVEN && file->passphrase == NULL &&
            (file->passphrase = file->ask(file->context, file->asked_twice)) == NULL)
            return NULL;
        ERR_clear_error();
        void *plain = try_variant(file, decrypt, encrypted);
        file->passphrase_fits |= plain != NULL && file->variant >= VARIANT_GIVEN;
        if (plain != NULL)
            return plain;
        if (algorithm_is_missing()) {
            keyfile_report(
                file, "encrypted in a way that this OpenSSL lacks; old ciphers need its legacy provider");
            return NULL;
        }
    }
    if (file->passphrase_fits && !file->asked_twice) {
        file->passphrase = NULL;
        file->asked_twice = true;
        return keyfile_decrypt(file, decrypt, encrypted);
    }
    keyfile_report(file, "%s, or the file is damaged",
                   file->asked_twice ? "the key's own passphrase is wrong" : "wrong passphrase");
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

bool keyfile_count_iterations(struct keyfile *file, const ASN1_INTEGER *iterations)
{
    return count_iterations(file, integer_value(iterations));
}

bool keyfile_count_scheme(struct keyfile *file, const X509_ALGOR *scheme)
{
    return count_iterations(file, iterations_of(scheme, false));
}

/* A wrong passphrase can leave good padding, and the decoder then blames the algorithm. */
static EVP_PKEY *decode_decrypted(const uint8_t *der, size_t size)
{
    ERR_set_mark();
    EVP_PKEY *key = keyfile_decode_key(der, size, EVP_PKEY_KEYPAIR);
    ERR_pop_to_mark();
    return key;
}

struct encrypted_pem {
    EVP_CIPHER_INFO *cipher;
    const struct buffer *body;
};

static void *decrypt_pem(const void *encrypted, const char *passphrase, int passphrase_size)
{
    const struct encrypted_pem *key = encrypted;
    struct buffer der = { 0 };
    long size = (long)key->body->size;
    EVP_PKEY *plain = NULL;

    buffer_put(&der, key->body->data, key->body->size);
    (void)passphrase_size;
    if (!der.failed && passphrase != NULL &&
        PEM_do_header(key->cipher, der.data, &size, NULL, (void *)passphrase))
        plain = decode_decrypted(der.data, (size_t)size);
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
    EVP_PKEY *key = keyfile_decrypt(file, decrypt_pem, &(struct encrypted_pem){ &cipher, body });
    return key != NULL && keyfile_add_key(file, key, true);
}

/* PKCS8_decrypt would take version 2 for a wrong passphrase. */
static void *decrypt_pkcs8(const void *encrypted, const char *passphrase, int passphrase_size)
{
    const X509_ALGOR *scheme;
    const ASN1_OCTET_STRING *data;
    uint8_t *der = NULL;
    int size = 0;

    X509_SIG_get0(encrypted, &scheme, &data);
    if (PKCS12_pbe_crypt(scheme, passphrase, passphrase_size, ASN1_STRING_get0_data(data),
                         ASN1_STRING_length(data), &der, &size, 0) == NULL)
        return NULL;
    PKCS8_PRIV_KEY_INFO *info = d2i_PKCS8_PRIV_KEY_INFO(NULL, &(const uint8_t *){ der }, size);
    EVP_PKEY *key = decode_decrypted(der, (size_t)size);
    /* A key of an unknown algorithm is no sign of a wrong passphrase. */
    if (key == NULL && info != NULL)
        key = EVP_PKEY_new();
    PKCS8_PRIV_KEY_INFO_free(info);
    OPENSSL_clear_free(der, (size_t)size);
    return key;
}

bool keyfile_read_pkcs8(struct keyfile *file, const X509_SIG *encrypted)
{
    const X509_ALGOR *scheme;

    X509_SIG_get0(encrypted, &scheme, NULL);
    EVP_PKEY *key =
        keyfile_count_scheme(file, scheme) ? keyfile_decrypt(file, decrypt_pkcs8, encrypted) : NULL;
    return key != NULL && keyfile_add_key(file, key, true);
}

static void *decrypt_pvk(const void *encrypted, const char *passphrase, int passphrase_size)
{
    const struct buffer *bytes = encrypted;
    EVP_PKEY *key = NULL;
    OSSL_DECODER_CTX *decoder =
        OSSL_DECODER_CTX_new_for_pkey(&key, "PVK", NULL, "RSA", EVP_PKEY_KEYPAIR, NULL, NULL);

    if (decoder != NULL && passphrase != NULL &&
        OSSL_DECODER_CTX_set_passphrase(decoder, (const uint8_t *)passphrase, (size_t)passphrase_size))
        (void)OSSL_DECODER_from_data(decoder, &(const uint8_t *){ bytes->data }, &(size_t){ bytes->size });
    OSSL_DECODER_CTX_free(decoder);
    return key;
}

bool keyfile_read_pvk(struct keyfile *file, const struct buffer *bytes)
{
    EVP_PKEY *key = keyfile_decrypt(file, decrypt_pvk, bytes);

    return key != NULL && keyfile_add_key(file, key, true);
}
