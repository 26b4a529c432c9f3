/* A session with the token that a command line names, and its objects. Failures are reported here. */
#ifndef TOOLS_TOKEN_TARGET_H
#define TOOLS_TOKEN_TARGET_H

#include "tools/token/module.h"
#include "tools/token/uri.h"

#include <stdio.h>

#define TARGET_ANY_CLASS CK_UNAVAILABLE_INFORMATION

/* It points into itself, so do not copy it. */
struct target {
    const struct module *module;
    CK_SLOT_ID slot;
    CK_TOKEN_INFO info;
    char label[sizeof(((CK_TOKEN_INFO *)NULL)->label) + 1];
    CK_SESSION_HANDLE session; /* ends with module_close */
    const char *pin_file;      /* from a URI's pin-source, or NULL */

    /* What the objects to find must have. A value is terminated, or NULL for any. */
    CK_OBJECT_CLASS object_class;
    CK_ATTRIBUTE object_label, object_id;

    char storage[2 * URI_MAX_SIZE]; /* for what the two URIs give */
    size_t storage_used;
};

/*
 * Opens a session with the one initialised token that matches both names. Each is a label, a URI or NULL, and
 * is borrowed. flags is 0 or CKF_RW_SESSION.
 */
MUST_CHECK bool target_open(struct target *target, const struct module *module, const char *token,
                            const char *object, CK_FLAGS flags);

/* Of CKU_USER's or CKU_SO's PIN: "ready", "locked" or "unset". */
const char *target_pin_state(const CK_TOKEN_INFO *info, CK_USER_TYPE user);

/* Prints a line for each PIN that is locked, with the remedy. */
void target_print_locks(const CK_TOKEN_INFO *info);

/* Whether a role has yet to log in before a change of PIN protects later keys. Asks the token afresh. */
bool target_has_format_1(const struct target *target);

/* As password_read for a token's present PIN, but warns first if only one try is left. */
MUST_CHECK char *target_read_pin(const CK_TOKEN_INFO *info, CK_USER_TYPE user, const char *pin_file);

/* The same for a PIN to set. One that the token would refuse stops the command before its first change. */
struct password_source;
MUST_CHECK char *target_read_new_pin(const struct password_source *source, const char *file,
                                     const char *label, const CK_TOKEN_INFO *info);

/* As CKU_USER or CKU_SO. Without pin_file, the user's PIN may come from a URI's pin-source. */
MUST_CHECK bool target_login(const struct target *target, CK_USER_TYPE user, const char *pin_file);
MUST_CHECK bool target_login_with(const struct target *target, CK_USER_TYPE user, const char *pin);

/* The objects that match a template, perhaps none, in memory that the caller frees. NULL on failure. */
CK_OBJECT_HANDLE *target_search(const struct target *target, CK_ATTRIBUTE *template, size_t length,
                                size_t *count);

/* As above, for the object's name and a class. With TARGET_ANY_CLASS a URI's type decides, if it has one. */
CK_OBJECT_HANDLE *target_find_all(const struct target *target, CK_OBJECT_CLASS class, size_t *count);

/* As above, but none is an error. */
CK_OBJECT_HANDLE *target_find_some(const struct target *target, CK_OBJECT_CLASS class, size_t *count);

/* None is an error, and so are several, which it lists. */
MUST_CHECK bool target_find_one(const struct target *target, CK_OBJECT_CLASS class, CK_OBJECT_HANDLE *object);

/* A terminated value that the caller frees. NULL and a size of 0, with no message, if it cannot be read. */
void *target_attribute(const struct target *target, CK_OBJECT_HANDLE object, CK_ATTRIBUTE_TYPE type,
                       size_t *size);

/* A CK_ULONG attribute, or CK_UNAVAILABLE_INFORMATION. */
CK_ULONG target_number(const struct target *target, CK_OBJECT_HANDLE object, CK_ATTRIBUTE_TYPE type);

/* A CK_BBOOL attribute. False too if it cannot be read. */
bool target_flag(const struct target *target, CK_OBJECT_HANDLE object, CK_ATTRIBUTE_TYPE type);

/* The URI of an object, or with CK_INVALID_HANDLE of the token, as uri_format gives it. */
char *target_uri(const struct target *target, CK_OBJECT_HANDLE object);

/* Prints that URI, without a newline. */
void target_print_uri(FILE *stream, const struct target *target, CK_OBJECT_HANDLE object);

/* Lists the objects' URIs on standard error, for a message. */
void target_list(const struct target *target, const CK_OBJECT_HANDLE *objects, size_t count);

/* What to call an object of a class in a message. */
const char *target_class_name(CK_OBJECT_CLASS class);

#endif
