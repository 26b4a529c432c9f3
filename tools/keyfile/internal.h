/* Between the parts of the key-file reader. Whatever returns false has said why. */
#ifndef TOOLS_KEYFILE_INTERNAL_H
#define TOOLS_KEYFILE_INTERNAL_H

#include "tools/io/output.h"
#include "tools/keyfile/keyfile.h"

#include <openssl/pkcs12.h>

/* keyfile.c. These take over their argument, on failure too. NULL stands for one that did not decode. */
MUST_CHECK bool keyfile_add_key(struct keyfile *file, EVP_PKEY *key, bool is_private);
MUST_CHECK bool keyfile_add_certificate(struct keyfile *file, X509 *certificate);
MUST_CHECK bool keyfile_count_part(struct keyfile *file);

/* keyfile_text.c: every PEM block of a text. *found stays false if it has none. */
MUST_CHECK bool keyfile_read_text(struct keyfile *file, const struct buffer *bytes, bool *found);
/* These two report nothing. The first leaves a string in UTF-8 with LF line ends and no commented-out lines.
 */
MUST_CHECK bool keyfile_normalise(const struct buffer *bytes, struct buffer *text);
MUST_CHECK bool keyfile_decode_base64(const char *text, struct buffer *out);

/* keyfile_secret.c */
MUST_CHECK bool keyfile_read_secret(struct keyfile *file, const struct buffer *bytes);

/* keyfile_der.c: one or more structures in a row. */
MUST_CHECK bool keyfile_read_der(struct keyfile *file, const uint8_t *der, size_t size);
bool keyfile_looks_like_der(const uint8_t *data, size_t size);

/* keyfile_encrypted.c */
MUST_CHECK bool keyfile_read_pkcs8(struct keyfile *file, const X509_SIG *encrypted);
MUST_CHECK bool keyfile_read_pkcs12(struct keyfile *file, PKCS12 *pkcs12);
/* A key under the PEM headers Proc-Type and DEK-Info (RFC 1421, 4.6). */
MUST_CHECK bool keyfile_read_enciphered(struct keyfile *file, char *headers, const struct buffer *body);

#endif
