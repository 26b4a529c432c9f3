/* Between the parts of the key-file reader. Whatever returns false has said why. */
#ifndef TOOLS_KEYFILE_INTERNAL_H
#define TOOLS_KEYFILE_INTERNAL_H

#include "tools/keyfile/keyfile.h"

#include <openssl/pkcs12.h>

#define KEYFILE_DAMAGED "truncated or damaged, or no key or certificate of a known kind"

/* keyfile.c. The first two take over their argument, on failure too. NULL is one that did not decode. */
MUST_CHECK bool keyfile_add_key(struct keyfile *file, EVP_PKEY *key, bool is_private);
MUST_CHECK bool keyfile_add_certificate(struct keyfile *file, X509 *certificate);
MUST_CHECK bool keyfile_count_part(struct keyfile *file);
/* The end of a message about bytes that did not decode. It names UTF-16 if they may be that. */
const char *keyfile_utf16_hint(const struct buffer *bytes);

/* pem.c. The first reads DER, PEM, or either in base64. Finding nothing is no failure. */
MUST_CHECK bool keyfile_decode(struct keyfile *file, const struct buffer *bytes);
MUST_CHECK bool keyfile_decode_secret(struct keyfile *file, const struct buffer *bytes);

/* der.c: structures in a row. If OpenSSL does not know the first, nothing is read and *is_der is false. */
MUST_CHECK bool keyfile_read_der(struct keyfile *file, const struct buffer *bytes, bool *is_der);
/* An unencrypted key of any kind, or NULL. selection is EVP_PKEY_PUBLIC_KEY or EVP_PKEY_KEYPAIR. */
EVP_PKEY *keyfile_decode_key(const uint8_t *der, size_t size, int selection);

/* encrypted.c. The last is for a key under the PEM headers Proc-Type and DEK-Info (RFC 1421, 4.6). */
MUST_CHECK bool keyfile_read_pkcs8(struct keyfile *file, const X509_SIG *encrypted);
MUST_CHECK bool keyfile_read_pkcs12(struct keyfile *file, PKCS12 *pkcs12);
MUST_CHECK bool keyfile_read_encrypted_pem(struct keyfile *file, char *headers, const struct buffer *body);

#endif
