/* The attributes in the token's table of rules, for files that cannot include it beside the test client. */
#ifndef TESTS_FUZZ_SUPPORT_ATTRIBUTE_TYPES_H
#define TESTS_FUZZ_SUPPORT_ATTRIBUTE_TYPES_H

#include "common/cryptoki.h"

#include <stdbool.h>
#include <stddef.h>

enum attribute_shape { SHAPE_BYTES, SHAPE_BOOL, SHAPE_ULONG, SHAPE_TEMPLATE };

/* False past the last row. A type may have several rows. */
bool attribute_type_at(size_t row, CK_ATTRIBUTE_TYPE *type);
enum attribute_shape attribute_shape(CK_ATTRIBUTE_TYPE type);

#endif
