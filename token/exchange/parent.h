/* The key that wraps, unwraps or derives another, and the first steps of a key that it makes. */
#ifndef TOKEN_EXCHANGE_PARENT_H
#define TOKEN_EXCHANGE_PARENT_H

#include "token/object/manage.h"

/* A copy without the secrets, so that no two objects are locked at once. Start from { 0 }. */
struct parent {
    const struct mechanism *mechanism;
    struct attrs attrs;
};

/* Checks that the key allows this use. Clear parent->attrs afterwards, whatever this returns. */
MUST_CHECK CK_RV parent_read(struct session *session, enum function use, const CK_MECHANISM *given,
                             CK_OBJECT_HANDLE handle, struct parent *parent);

/* Applies the caller's template and the parent's as one, so they must not disagree. */
MUST_CHECK CK_RV parent_start_child(struct session *session, const struct attrs *imposed,
                                    struct template template, enum template_use use, struct draft *draft);

/* For a new key that is to have only so many bytes of a longer secret. */
MUST_CHECK CK_RV parent_check_cut(const struct attrs *child, size_t size);

#endif
