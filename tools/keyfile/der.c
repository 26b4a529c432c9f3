/* Tells ASN.1 structures apart by trying OpenSSL's decoder for each. */
#include "tools/keyfile/internal.h"

#include <openssl/err.h>
#include <string.h>

enum {
    DER_SEQUENCE = V_ASN1_CONSTRUCTED | V_ASN1_SEQUENCE,
    HEADER_BAD = 0x80, /* in what ASN1_get_object returns */
    HEADER_INDEFINITE = 0x01,
};

bool keyfile_looks_like_der(const uint8_t *data, size_t size)
{
    if (size < 3)
        return false;
    /* "openssl ecparam -genkey" writes the curve's name before the key. */
    if (data[0] == V_ASN1_OBJECT)
        return true;
    /* A SEQUENCE's tag is also the digit 0, but no text goes on with a long length or with a tag. */
    return data[0] == DER_SEQUENCE && data[1] != 0 &&
           ((data[1] >= 0x80 && data[1] <= 0x84) || data[2] == V_ASN1_INTEGER ||
            (data[2] == DER_SEQUENCE && size > 4 && data[4] == V_ASN1_OBJECT));
}

static void *decode(const ASN1_ITEM *item, const uint8_t *der, long size)
{
    return ASN1_item_d2i(NULL, &der, size, item);
}

static bool decodes_as(const ASN1_ITEM *item, const uint8_t *der, long size)
{
    ASN1_VALUE *value = decode(item, der, size);
    bool decoded = value != NULL;

    ASN1_item_free(value, item);
    return decoded;
}

static bool read_pkcs7(struct keyfile *file, const PKCS7 *bundle)
{
    if (!PKCS7_type_is_signed(bundle) || bundle->d.sign == NULL)
        return keyfile_refuse(file, "cannot import a PKCS#7 message that is not a list of certificates");
    for (X509 *certificate; (certificate = sk_X509_shift(bundle->d.sign->cert)) != NULL;) {
        if (!keyfile_add_certificate(file, certificate))
            return false;
    }
    return true;
}

static bool read_key(struct keyfile *file, const uint8_t *der, long size)
{
    EVP_PKEY *key = d2i_PUBKEY(NULL, &(const uint8_t *){ der }, size);

    if (key != NULL || (key = d2i_PublicKey(EVP_PKEY_RSA, NULL, &(const uint8_t *){ der }, size)) != NULL)
        return keyfile_add_key(file, key, false);
    if ((key = d2i_AutoPrivateKey(NULL, &der, size)) != NULL)
        return keyfile_add_key(file, key, true);
    return keyfile_refuse(file, "holds data that is damaged, or is no key or certificate of a known kind");
}

static bool read_structure(struct keyfile *file, const uint8_t *der, long size)
{
    bool ok = true;
    void *value;

    ERR_clear_error();
    if ((value = decode(ASN1_ITEM_rptr(X509), der, size)) != NULL) {
        ok = keyfile_add_certificate(file, value);
    } else if ((value = decode(ASN1_ITEM_rptr(PKCS12), der, size)) != NULL) {
        ok = keyfile_read_pkcs12(file, value);
        PKCS12_free(value);
    } else if ((value = decode(ASN1_ITEM_rptr(PKCS7), der, size)) != NULL) {
        ok = read_pkcs7(file, value);
        PKCS7_free(value);
    } else if ((value = decode(ASN1_ITEM_rptr(X509_SIG), der, size)) != NULL) {
        ok = keyfile_read_pkcs8(file, value);
        X509_SIG_free(value);
    } else if (decodes_as(ASN1_ITEM_rptr(X509_REQ), der, size)) {
        file->passed_over = "a certificate request; import its key, or the certificate issued for it";
    } else if (decodes_as(ASN1_ITEM_rptr(X509_CRL), der, size)) {
        file->passed_over = "a certificate revocation list";
    } else if (*der == V_ASN1_OBJECT) {
        file->passed_over = "parameters without a key";
    } else if (sk_X509_num(file->others) == 0 || !decodes_as(ASN1_ITEM_rptr(X509_CERT_AUX), der, size)) {
        /* The exception is the trust settings that end one of OpenSSL's TRUSTED CERTIFICATE blocks. */
        ok = read_key(file, der, size);
    }
    return ok;
}

/* Editors and transfers add line ends or zeros to binary files too. */
static bool is_padding(const uint8_t *data, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        if (strchr(" \t\r\n", data[i]) == NULL)
            return false;
    }
    return true;
}

bool keyfile_read_der(struct keyfile *file, const uint8_t *der, size_t size)
{
    do {
        const uint8_t *contents = der;
        long length = 0;
        int tag, class;
        int header = ASN1_get_object(&contents, &length, &tag, &class, (long)size);

        if (!keyfile_count_part(file))
            return false;
        if (header & HEADER_BAD)
            return keyfile_refuse(file, "truncated or damaged: the data ends before its stated length");
        /* NSS writes PKCS#12 in BER, with no length. */
        size_t whole = header & HEADER_INDEFINITE ? size : (size_t)(contents - der + length);
        if (!read_structure(file, der, (long)whole))
            return false;
        der += whole;
        size -= whole;
    } while (!is_padding(der, size));
    return true;
}
