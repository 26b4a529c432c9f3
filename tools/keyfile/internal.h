/* Between the parts of the key-file reader. Whatever returns false has said why. */
#ifndef TOOLS_KEYFILE_INTERNAL_H
#define TOOLS_KEYFILE_INTERNAL_H

#include "tools/keyfile/keyfile.h"

#include <openssl/pkcs12.h>

#define KEYFILE_DAMAGED "truncated or damaged, or no key or certificate of a known kind"
#define KEYFILE_OPENSSH_MAGIC "openssh-key-v1"
#define KEYFILE_SEVERAL_KEYS "holds more than one key; put each in a file of its own"

/* keyfile.c. The first two take over their argument, on failure too. NULL is one that did not decode. */
MUST_CHECK bool keyfile_add_key(struct keyfile *file, EVP_PKEY *key, bool is_private);
MUST_CHECK bool keyfile_add_certificate(struct keyfile *file, X509 *certificate);
MUST_CHECK bool keyfile_count_part(struct keyfile *file);
/* Picks one of at least one key, or lists them in a refusal. A key without a name has an empty one. */
MUST_CHECK bool keyfile_choose_entry(struct keyfile *file, const char *const *names, size_t count,
                                     size_t *chosen);
/* The end of a message about bytes that did not decode. It names UTF-16 if they may be that. */
const char *keyfile_utf16_hint(const struct buffer *bytes);

/* pem.c. The first reads any format, also in base64. Finding nothing is no failure. */
MUST_CHECK bool keyfile_decode(struct keyfile *file, const struct buffer *bytes);
MUST_CHECK bool keyfile_decode_secret(struct keyfile *file, const struct buffer *bytes);
/* Appends what the text stands for, which may have blanks. False, with no message, if it is not base64. */
MUST_CHECK bool keyfile_decode_base64(const char *text, size_t size, struct buffer *out);

/* der.c: structures in a row. If OpenSSL does not know the first, nothing is read and *is_der is false. */
MUST_CHECK bool keyfile_read_der(struct keyfile *file, const struct buffer *bytes, bool *is_der);
/* An unencrypted key of any kind, or NULL. selection is EVP_PKEY_PUBLIC_KEY or EVP_PKEY_KEYPAIR. */
EVP_PKEY *keyfile_decode_key(const uint8_t *der, size_t size, int selection);
/* The same in a format that OpenSSL has this name for. */
EVP_PKEY *keyfile_decode_as(const char *format, const uint8_t *data, size_t size, int selection);

/* encrypted.c. A decryptor tries one passphrase, which may be NULL, and returns what it opened or NULL. */
typedef void *keyfile_decryptor(const void *encrypted, const char *passphrase, int size);
void *keyfile_decrypt(struct keyfile *file, keyfile_decryptor *decrypt, const void *encrypted);
/* Each counts the work that trying a passphrase takes, against the limit. */
MUST_CHECK bool keyfile_count_iterations(struct keyfile *file, const ASN1_INTEGER *iterations);
MUST_CHECK bool keyfile_count_scheme(struct keyfile *file, const X509_ALGOR *scheme);
MUST_CHECK bool keyfile_read_pkcs8(struct keyfile *file, const X509_SIG *encrypted);
/* For a key under the PEM headers Proc-Type and DEK-Info (RFC 1421, 4.6). */
MUST_CHECK bool keyfile_read_encrypted_pem(struct keyfile *file, char *headers, const struct buffer *body);
MUST_CHECK bool keyfile_read_pvk(struct keyfile *file, const struct buffer *bytes);

/* pkcs12.c, openssh.c, jwk.c and fields.c. */
MUST_CHECK bool keyfile_read_pkcs12(struct keyfile *file, PKCS12 *pkcs12);
MUST_CHECK bool keyfile_read_openssh(struct keyfile *file, const struct buffer *bytes);
MUST_CHECK bool keyfile_read_openssh_public(struct keyfile *file, const struct buffer *bytes);
MUST_CHECK bool keyfile_read_jwk(struct keyfile *file, const char *text);
MUST_CHECK bool keyfile_read_dnssec(struct keyfile *file, const char *text);
MUST_CHECK bool keyfile_read_xml(struct keyfile *file, const char *text);

/* numbers.c. Numbers are big-endian, and empty if the file lacks them. */
enum { RSA_N, RSA_E, RSA_D, RSA_P, RSA_Q, RSA_DP, RSA_DQ, RSA_QINV, NUMBERS };
enum { CURVE_POINT, CURVE_SECRET };
struct keyfile_numbers {
    struct buffer part[NUMBERS];
};
MUST_CHECK bool keyfile_add_rsa(struct keyfile *file, const struct keyfile_numbers *numbers);
MUST_CHECK bool keyfile_add_on_curve(struct keyfile *file, const char *curve,
                                     const struct keyfile_numbers *numbers);
void keyfile_numbers_clear(struct keyfile_numbers *numbers);
/* Returns the key, unless its public half is a string of bytes other than these: then frees it. */
EVP_PKEY *keyfile_check_raw_half(EVP_PKEY *key, const uint8_t *half, size_t size);

#endif
