/* C_EncapsulateKey and C_DecapsulateKey, which make a secret key with ML-KEM. */
#ifndef TOKEN_EXCHANGE_ENCAPSULATION_H
#define TOKEN_EXCHANGE_ENCAPSULATION_H

#include "token/object/template.h"
#include "token/session.h"

/* A question about the ciphertext's size makes no key. */
MUST_CHECK CK_RV encapsulation_encapsulate(struct session *session, const CK_MECHANISM *given,
                                           CK_OBJECT_HANDLE public_key, struct template template,
                                           struct output ciphertext, CK_OBJECT_HANDLE *made);
MUST_CHECK CK_RV encapsulation_decapsulate(struct session *session, const CK_MECHANISM *given,
                                           CK_OBJECT_HANDLE private_key, struct template template,
                                           struct bytes ciphertext, CK_OBJECT_HANDLE *made);

#endif
