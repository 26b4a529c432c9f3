/*
 * DER, as OpenSSL's decoders read it. OSSL_STORE would do this in one loop, but it knows no PKCS#7, and would
 * decrypt PKCS#8 and PKCS#12 with any number of iterations.
 */
#include "tools/keyfile/internal.h"

#include <openssl/asn1t.h>
#include <openssl/decoder.h>
#include <string.h>

enum { HEADER_BAD = 0x80, HEADER_INDEFINITE = 0x01 }; /* in what ASN1_get_object returns */

/* Version 2 of PKCS#8 (RFC 5958), which OpenSSL reads only from 3.5 on. */
typedef struct {
    int32_t version;
    X509_ALGOR *algorithm;
    ASN1_OCTET_STRING *private_key;
    STACK_OF(X509_ATTRIBUTE) * attributes;
    ASN1_BIT_STRING *public_key;
} ONE_ASYMMETRIC_KEY;

/* clang-format off */
ASN1_SEQUENCE(ONE_ASYMMETRIC_KEY) = {
    ASN1_EMBED(ONE_ASYMMETRIC_KEY, version, INT32),
    ASN1_SIMPLE(ONE_ASYMMETRIC_KEY, algorithm, X509_ALGOR),
    ASN1_SIMPLE(ONE_ASYMMETRIC_KEY, private_key, ASN1_OCTET_STRING),
    ASN1_IMP_SET_OF_OPT(ONE_ASYMMETRIC_KEY, attributes, X509_ATTRIBUTE, 0),
    ASN1_IMP_OPT(ONE_ASYMMETRIC_KEY, public_key, ASN1_BIT_STRING, 1),
} static_ASN1_SEQUENCE_END(ONE_ASYMMETRIC_KEY)

EVP_PKEY *keyfile_decode_as(const char *format, const uint8_t *data, size_t size, int selection)
/* clang-format on */
{
    EVP_PKEY *key = NULL;
    OSSL_DECODER_CTX *decoder =
        OSSL_DECODER_CTX_new_for_pkey(&key, format, NULL, NULL, selection, NULL, NULL);

    if (decoder != NULL)
        (void)OSSL_DECODER_from_data(decoder, &data, &size);
    OSSL_DECODER_CTX_free(decoder);
    return key;
}

EVP_PKEY *keyfile_decode_key(const uint8_t *der, size_t size, int selection)
{
    const ASN1_ITEM *item = ASN1_ITEM_rptr(ONE_ASYMMETRIC_KEY);
    ONE_ASYMMETRIC_KEY *parts = (void *)ASN1_item_d2i(NULL, &(const uint8_t *){ der }, (long)size, item);

    if (parts == NULL)
        return keyfile_decode_as("DER", der, size, selection);

    ONE_ASYMMETRIC_KEY version_1 = { .algorithm = parts->algorithm, .private_key = parts->private_key };
    uint8_t *plain = NULL;
    int plain_size = ASN1_item_i2d((ASN1_VALUE *)&version_1, &plain, item);
    EVP_PKEY *key = plain_size > 0 ? keyfile_decode_as("DER", plain, (size_t)plain_size, selection) : NULL;

    if (parts->public_key != NULL)
        key = keyfile_check_raw_half(key, ASN1_STRING_get0_data(parts->public_key),
                                     (size_t)ASN1_STRING_length(parts->public_key));
    OPENSSL_clear_free(plain, plain_size > 0 ? (size_t)plain_size : 0);
    ASN1_STRING_clear_free(parts->private_key);
    parts->private_key = NULL;
    ASN1_item_free((ASN1_VALUE *)parts, item);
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

/* By the start of the algorithm's identifier, which both PKCS#8 and a public key have within 20 bytes. */
static bool needs_newer_openssl(const uint8_t *der, size_t size)
{
    static const char nist[] = "\x30\x0b\x06\x09\x60\x86\x48\x01\x65\x03\x04";
    const uint8_t *found = size > 20 ? memmem(der, 20, nist, sizeof(nist) - 1) : NULL;
    const uint8_t *arcs =
        found != NULL && found + sizeof(nist) < der + size ? found + sizeof(nist) - 1 : NULL;

    return arcs != NULL && OpenSSL_version_num() < 0x30500000 &&
           (arcs[0] == 4 || (arcs[0] == 3 && arcs[1] >= 17 && arcs[1] <= 19));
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
    else if (needs_newer_openssl(der, size))
        ok = keyfile_refuse(file, "an ML-DSA or ML-KEM key needs OpenSSL 3.5 or later");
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
