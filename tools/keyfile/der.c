/*
 * DER, as OpenSSL's decoders read it. OSSL_STORE would do this in one loop, but it knows no PKCS#7, and would
 * decrypt PKCS#8 and PKCS#12 with any number of iterations.
 */
#include "tools/keyfile/internal.h"

#include <openssl/decoder.h>
#include <string.h>

enum { HEADER_BAD = 0x80, HEADER_INDEFINITE = 0x01 }; /* in what ASN1_get_object returns */

EVP_PKEY *keyfile_decode_key(const uint8_t *der, size_t size, int selection)
{
    EVP_PKEY *key = NULL;
    OSSL_DECODER_CTX *decoder = OSSL_DECODER_CTX_new_for_pkey(&key, "DER", NULL, NULL, selection, NULL, NULL);

    if (decoder != NULL)
        (void)OSSL_DECODER_from_data(decoder, &der, &size);
    OSSL_DECODER_CTX_free(decoder);
    return key;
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

static bool read_structure(struct keyfile *file, const uint8_t *der, size_t size, bool *known)
{
    const ASN1_ITEM *item = NULL;
    void *value = NULL;
    EVP_PKEY *key;
    bool ok = true;

#define IS(type)                                                                                             \
    ((value = ASN1_item_d2i(NULL, &(const uint8_t *){ der }, (long)size, item = ASN1_ITEM_rptr(type))) !=    \
     NULL)
    if (IS(X509))
        return keyfile_add_certificate(file, value);
    if (IS(PKCS12))
        ok = keyfile_read_pkcs12(file, value);
    else if (IS(PKCS7))
        ok = read_pkcs7(file, value);
    else if (IS(X509_SIG))
        ok = keyfile_read_pkcs8(file, value);
    else if (IS(X509_REQ))
        file->skipped = "a certificate request; import its key, or the certificate issued for it";
    else if (IS(X509_CRL))
        file->skipped = "a certificate revocation list";
    else if (IS(ASN1_OBJECT)) /* "openssl ecparam -genkey" writes the curve's name before the key */
        file->skipped = "parameters without a key";
    else if ((key = keyfile_decode_key(der, size, EVP_PKEY_PUBLIC_KEY)) != NULL)
        ok = keyfile_add_key(file, key, false);
    else if ((key = keyfile_decode_key(der, size, EVP_PKEY_KEYPAIR)) != NULL)
        ok = keyfile_add_key(file, key, true);
    else /* the trust settings that end one of OpenSSL's TRUSTED CERTIFICATE blocks */
        *known = sk_X509_num(file->others) > 0 && IS(X509_CERT_AUX);
#undef IS
    ASN1_item_free(value, item);
    return ok;
}

bool keyfile_read_der(struct keyfile *file, const struct buffer *bytes, bool *is_der)
{
    const uint8_t *der = bytes->data, *end = der + bytes->size, *padding = end;

    /* Editors and transfers add line ends or zeros to binary files too. */
    while (padding > der && strchr(" \t\r\n", padding[-1]) != NULL)
        padding--;
    for (*is_der = false; der < padding; *is_der = true) {
        const uint8_t *contents = der;
        long length = 0;
        int tag, class;
        int header = ASN1_get_object(&contents, &length, &tag, &class, end - der);
        bool known = !(header & HEADER_BAD);
        /* NSS writes PKCS#12 in BER, with no length. */
        const uint8_t *next = !known || (header & HEADER_INDEFINITE) ? end : contents + length;

        if (known && !read_structure(file, der, (size_t)(next - der), &known))
            return false;
        if (!known)
            return !*is_der || keyfile_refuse(file, KEYFILE_DAMAGED);
        if (!keyfile_count_part(file))
            return false;
        der = next;
    }
    return true;
}
