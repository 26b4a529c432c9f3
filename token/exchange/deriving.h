/* Keys that are made from another key, and HKDF's data objects. */
#ifndef TOKEN_EXCHANGE_DERIVING_H
#define TOKEN_EXCHANGE_DERIVING_H

#include "token/object/template.h"
#include "token/session.h"

MUST_CHECK CK_RV deriving_derive(struct session *session, const CK_MECHANISM *given, CK_OBJECT_HANDLE base,
                                 struct template template, CK_OBJECT_HANDLE *made);

#endif
