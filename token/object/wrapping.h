/* Keys that leave the token under another key, come back, or are made from one. */
#ifndef TOKEN_OBJECT_WRAPPING_H
#define TOKEN_OBJECT_WRAPPING_H

#include "token/object/template.h"
#include "token/session.h"

MUST_CHECK CK_RV wrapping_wrap(struct session *session, const CK_MECHANISM *given,
                               CK_OBJECT_HANDLE wrapping_key, CK_OBJECT_HANDLE key, struct output wrapped);
MUST_CHECK CK_RV wrapping_unwrap(struct session *session, const CK_MECHANISM *given,
                                 CK_OBJECT_HANDLE unwrapping_key, struct bytes wrapped,
                                 struct template template, CK_OBJECT_HANDLE *made);
MUST_CHECK CK_RV wrapping_derive(struct session *session, const CK_MECHANISM *given,
                                 CK_OBJECT_HANDLE base_key, struct template template, CK_OBJECT_HANDLE *made);

#endif
