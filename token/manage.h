/* Making, reading, changing and destroying objects. */
#ifndef TOKEN_MANAGE_H
#define TOKEN_MANAGE_H

#include "token/session.h"
#include "token/template.h"

MUST_CHECK CK_RV manage_create(struct session *session, struct template template, CK_OBJECT_HANDLE *made);
MUST_CHECK CK_RV manage_generate_pair(struct session *session, const CK_MECHANISM *given,
                                      struct template public_template, struct template private_template,
                                      CK_OBJECT_HANDLE *public_key, CK_OBJECT_HANDLE *private_key);
MUST_CHECK CK_RV manage_copy(struct session *session, CK_OBJECT_HANDLE handle, struct template template,
                             CK_OBJECT_HANDLE *made);
MUST_CHECK CK_RV manage_set(struct session *session, CK_OBJECT_HANDLE handle, struct template template);
MUST_CHECK CK_RV manage_destroy(struct session *session, CK_OBJECT_HANDLE handle);
MUST_CHECK CK_RV manage_get(struct session *session, CK_OBJECT_HANDLE handle, CK_ATTRIBUTE *items,
                            size_t length);
MUST_CHECK CK_RV manage_get_size(struct session *session, CK_OBJECT_HANDLE handle, CK_ULONG *size);

#endif
