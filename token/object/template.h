/* From the templates that an application passes to the attributes of an object, by the table of rules. */
#ifndef TOKEN_OBJECT_TEMPLATE_H
#define TOKEN_OBJECT_TEMPLATE_H

#include "token/bytes.h"
#include "token/object/rules.h"

struct template
{
    const CK_ATTRIBUTE *items;
    size_t length;
};

/* A derived key counts as generated. */
enum template_use { TEMPLATE_CREATE, TEMPLATE_GENERATE, TEMPLATE_UNWRAP, TEMPLATE_COPY, TEMPLATE_MODIFY };

MUST_CHECK CK_RV template_check_length(size_t length);

/* Checks a template's length, and the pointer and size of each value.
 * The functions below do so themselves. */
MUST_CHECK CK_RV template_check(struct template template);

bool template_has(struct template template, CK_ATTRIBUTE_TYPE type);

MUST_CHECK CK_RV template_read_ulong(struct template template, CK_ATTRIBUTE_TYPE type, CK_ULONG *number);

/* An item's value in the form in which objects keep it. It points into the item or at a constant. */
struct bytes template_value(const CK_ATTRIBUTE *item);

/* Whether there is an attribute, and it has this value. Takes the same time wherever they differ. */
bool attr_holds(const struct attr *attr, struct bytes value);

/* The same for a value of any kind, a nested template too. */
bool attr_equals(const struct attr *attr, const struct attr *other);

/* An attribute's value, or no bytes if it is absent. */
struct bytes attr_bytes(const struct attrs *attrs, CK_ATTRIBUTE_TYPE type);

/* A nested template, such as CKA_WRAP_TEMPLATE. It is empty if it is absent. */
const struct attrs *attr_template(const struct attrs *attrs, CK_ATTRIBUTE_TYPE type);

/* Whether a nested template makes the keys that it is applied to unreadable. */
bool attr_template_hides(const struct attrs *attrs, CK_ATTRIBUTE_TYPE type);

/* The kind of object that a template for C_CreateObject describes. */
MUST_CHECK CK_RV template_kind(struct template template, const struct object_kind **kind);

/* The kind of secret key that a template asks for, or the usual one if it names no type. */
MUST_CHECK CK_RV template_secret_kind(struct template template, CK_KEY_TYPE usual,
                                      const struct object_kind **kind);

/*
 * Applies a template to attrs: the empty list for a new object, which also gets the defaults, or else a copy
 * of an object's. On failure attrs is partly changed, and fit only to be cleared.
 */
MUST_CHECK CK_RV template_apply(struct template template, enum template_use use, bool by_so,
                                const struct object_kind *kind, struct attrs *attrs);

/*
 * Sets a value that follows from others, if objects of this kind have it. One that the template gave must be
 * the same, or empty.
 */
MUST_CHECK CK_RV template_derive(struct attrs *attrs, CK_ATTRIBUTE_TYPE type, struct bytes value);

/* Sets CKA_CHECK_VALUE to the start of these bytes. A template may give the same, or decline it with none. */
MUST_CHECK CK_RV template_set_check_value(struct attrs *attrs, const uint8_t *bytes);

#endif
