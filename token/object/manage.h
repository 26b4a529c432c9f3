/* Making, reading, changing and destroying objects. */
#ifndef TOKEN_OBJECT_MANAGE_H
#define TOKEN_OBJECT_MANAGE_H

#include "token/object/registry.h"
#include "token/object/template.h"

/* Makes all or none of up to REGISTRY_MAX_DRAFTS objects. */
MUST_CHECK CK_RV manage_create(struct session *session, const struct template *templates, size_t count,
                               CK_OBJECT_HANDLE *made);
MUST_CHECK CK_RV manage_generate_secret(struct session *session, const CK_MECHANISM *given,
                                        struct template template, CK_OBJECT_HANDLE *made);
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

/* Applies a template to a draft whose kind is set, and checks that the session may make such an object. */
MUST_CHECK CK_RV manage_start_draft(struct session *session, struct template template, enum template_use use,
                                    struct draft *draft);

/* Sets CKA_ALWAYS_SENSITIVE and CKA_NEVER_EXTRACTABLE of a key that is derived from base,
 * or else generated. */
MUST_CHECK CK_RV manage_set_history(struct attrs *attrs, const struct attrs *base);

#endif
