/* Keys that leave the token under another key, or come back. */
#ifndef TOKEN_EXCHANGE_WRAPPING_H
#define TOKEN_EXCHANGE_WRAPPING_H

#include "token/object/template.h"
#include "token/session.h"

MUST_CHECK CK_RV wrapping_wrap(struct session *session, const CK_MECHANISM *given,
                               CK_OBJECT_HANDLE wrapping_key, CK_OBJECT_HANDLE key, struct output wrapped);
MUST_CHECK CK_RV wrapping_unwrap(struct session *session, const CK_MECHANISM *given,
                                 CK_OBJECT_HANDLE unwrapping_key, struct bytes wrapped,
                                 struct template template, CK_OBJECT_HANDLE *made);

#endif
