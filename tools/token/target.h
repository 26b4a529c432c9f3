/* The token and the objects that a command line names, and a session with them. Failures are reported here.
 */
#ifndef TOOLS_TOKEN_TARGET_H
#define TOOLS_TOKEN_TARGET_H

#include "tools/token/module.h"
#include "tools/token/uri.h"

struct target {
    const struct module *module;
    struct uri token_uri;  /* what --token said; a plain label is its URI_TOKEN */
    struct uri object_uri; /* what named the object; a plain label is its URI_OBJECT */
    CK_SLOT_ID slot;
    CK_TOKEN_INFO info;
    char label[sizeof(((CK_TOKEN_INFO *)NULL)->label) + 1];
    CK_SESSION_HANDLE session; /* ends with module_close */
};

/*
 * Opens a session with the one initialised token that fits both names. Each is a label, a URI or NULL, and is
 * borrowed. flags is 0 or CKF_RW_SESSION.
 */
MUST_CHECK bool target_open(struct target *target, const struct module *module, const char *token,
                            const char *object, CK_FLAGS flags);

/* As CKU_USER or CKU_SO. Without pin_file, the user's PIN may come from a URI's pin-source. */
MUST_CHECK bool target_login(const struct target *target, CK_USER_TYPE user, const char *pin_file);
MUST_CHECK bool target_login_with(const struct target *target, CK_USER_TYPE user, const char *pin);

/* The objects that match a template, perhaps none, in memory that the caller frees. NULL on failure. */
CK_OBJECT_HANDLE *target_search(const struct target *target, CK_ATTRIBUTE *template, size_t length,
                                size_t *count);

/* As above, for the object's name and a class. With TARGET_ANY_CLASS a URI's type decides, if it has one. */
#define TARGET_ANY_CLASS CK_UNAVAILABLE_INFORMATION
CK_OBJECT_HANDLE *target_find_all(const struct target *target, CK_OBJECT_CLASS class, size_t *count);

/* None is an error, and so are several, which it lists. */
MUST_CHECK bool target_find_one(const struct target *target, CK_OBJECT_CLASS class, CK_OBJECT_HANDLE *object);

/* A terminated value that the caller frees. NULL and a size of 0, with no message, if it cannot be read. */
void *target_attribute(const struct target *target, CK_OBJECT_HANDLE object, CK_ATTRIBUTE_TYPE type,
                       size_t *size);

/* A CK_ULONG attribute, or CK_UNAVAILABLE_INFORMATION. */
CK_ULONG target_number(const struct target *target, CK_OBJECT_HANDLE object, CK_ATTRIBUTE_TYPE type);

void target_print_uri(FILE *stream, const struct target *target, CK_OBJECT_HANDLE object);

#endif
