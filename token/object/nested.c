#include "token/object/nested.h"

#include "common/log.h"

CK_RV nested_read(const CK_ATTRIBUTE *item, struct attrs *nested)
{
    struct template template = { item->pValue, item->ulValueLen / sizeof(CK_ATTRIBUTE) };
    if (item->ulValueLen % sizeof(CK_ATTRIBUTE) != 0)
        return fail(CKR_ATTRIBUTE_VALUE_INVALID, "%s must be an array of CK_ATTRIBUTE",
                    rules_name(item->type));
    CK_RV rv = template_check(template);
    for (size_t i = 0; rv == CKR_OK && i < template.length; i++) {
        /* A secret here would lie unsealed in the store, and let C_WrapKey confirm guesses at a key. */
        const struct attribute_rule *rule = rules_find(NULL, template.items[i].type);
        if (!rule || rule->form == FORM_TEMPLATE || (rule->flags & RULE_SECRET) || rule->type == CKA_VALUE)
            return fail(CKR_ATTRIBUTE_VALUE_INVALID, "%s cannot hold %s", rules_name(item->type),
                        rules_name(template.items[i].type));
        rv = template_read_item(&template.items[i], rule, nested);
    }
    return rv;
}

static CK_RV no_room(CK_ATTRIBUTE *item)
{
    item->ulValueLen = CK_UNAVAILABLE_INFORMATION;
    return CKR_BUFFER_TOO_SMALL;
}

CK_RV nested_write(const struct attrs *nested, CK_ATTRIBUTE *item)
{
    CK_ATTRIBUTE *items = item->pValue;
    if (output_reserve((struct output){ items, &item->ulValueLen }, nested->count * sizeof *items) != CKR_OK)
        return no_room(item);
    CK_RV rv = CKR_OK;
    for (size_t i = 0; items && i < nested->count; i++) {
        const struct attr *attr = &nested->items[i];
        items[i].type = attr->type;
        if (output_put((struct output){ items[i].pValue, &items[i].ulValueLen }, attr->value, attr->size) !=
            CKR_OK)
            rv = no_room(&items[i]);
    }
    return rv;
}
