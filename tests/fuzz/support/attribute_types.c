#include "tests/fuzz/support/attribute_types.h"

#include "token/object/rules.h"

bool attribute_type_at(size_t row, CK_ATTRIBUTE_TYPE *type)
{
    if (row < attribute_rule_count)
        *type = attribute_rules[row].type;
    return row < attribute_rule_count;
}

enum attribute_shape attribute_shape(CK_ATTRIBUTE_TYPE type)
{
    const struct attribute_rule *rule = rules_find(NULL, type);

    switch (rule ? rule->form : FORM_BYTES) {
    case FORM_BOOL:
        return SHAPE_BOOL;
    case FORM_ULONG:
    case FORM_ULONGS:
        return SHAPE_ULONG;
    case FORM_TEMPLATE:
        return SHAPE_TEMPLATE;
    default:
        return SHAPE_BYTES;
    }
}
