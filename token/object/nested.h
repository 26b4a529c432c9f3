/* Attributes whose value is a template, such as CKA_WRAP_TEMPLATE. */
#ifndef TOKEN_OBJECT_NESTED_H
#define TOKEN_OBJECT_NESTED_H

#include "token/object/template.h"

/* Reads an application's array of attributes into an empty list, which the caller clears. */
MUST_CHECK CK_RV nested_read(const CK_ATTRIBUTE *item, struct attrs *nested);

/* Answers C_GetAttributeValue: the size of the array, or else the types and then the values of its items. */
MUST_CHECK CK_RV nested_write(const struct attrs *nested, CK_ATTRIBUTE *item);

#endif
