#include "token/object/template.h"

#include "common/log.h"
#include "crypto/random.h"
#include "token/limits.h"
#include "token/object/derive_roles.h"
#include "token/object/wrap_roles.h"

#include <openssl/crypto.h>
#include <string.h>

enum { UNIQUE_ID_DIGITS = 32, CHECK_VALUE_SIZE = 3 };

_Static_assert((long)LIMIT_ATTRIBUTE_SIZE <= ATTRS_MAX_VALUE_SIZE, "the store takes no longer value");

CK_RV template_check_length(size_t length)
{
    if (length > LIMIT_TEMPLATE_LENGTH)
        return fail(CKR_ARGUMENTS_BAD, "a template holds at most %d attributes, not %zu",
                    LIMIT_TEMPLATE_LENGTH, length);
    return CKR_OK;
}

static CK_RV check_total(size_t size)
{
    if (size > LIMIT_OBJECT_SIZE)
        return fail(CKR_DEVICE_MEMORY, "the attributes have more than %d bytes in all", LIMIT_OBJECT_SIZE);
    return CKR_OK;
}

CK_RV template_check(struct template template)
{
    size_t total = 0;
    CK_RV rv = template_check_length(template.length);
    for (size_t i = 0; rv == CKR_OK && i < template.length; i++) {
        const CK_ATTRIBUTE *item = &template.items[i];
        if (item->ulValueLen > LIMIT_ATTRIBUTE_SIZE)
            rv = fail(CKR_ATTRIBUTE_VALUE_INVALID, "%s has %lu bytes; the limit is %d",
                      rules_name(item->type), item->ulValueLen, LIMIT_ATTRIBUTE_SIZE);
        else if (!item->pValue && item->ulValueLen > 0)
            rv = fail(CKR_ATTRIBUTE_VALUE_INVALID, "%s has a length but no value", rules_name(item->type));
        else
            rv = check_total(total += item->ulValueLen);
    }
    return rv;
}

bool template_has(struct template template, CK_ATTRIBUTE_TYPE type)
{
    for (size_t i = 0; i < template.length; i++)
        if (template.items[i].type == type)
            return true;
    return false;
}

struct bytes template_value(const CK_ATTRIBUTE *item)
{
    static const CK_BBOOL truth = CK_TRUE;
    const struct attribute_rule *rule = rules_find(NULL, item->type);
    struct bytes value = { item->pValue, item->ulValueLen };
    if (rule && rule->form == FORM_BOOL && value.size == sizeof truth && value.data[0])
        value.data = &truth;
    while (rule && rule->form == FORM_INTEGER && value.size > 1 && value.data[0] == 0) {
        value.data++;
        value.size--;
    }
    return value;
}

static bool is_date(struct bytes value)
{
    bool digits = value.size == sizeof(CK_DATE);
    for (size_t i = 0; digits && i < value.size; i++)
        digits = value.data[i] >= '0' && value.data[i] <= '9';
    return digits;
}

static CK_RV check_form(const struct attribute_rule *rule, struct bytes value)
{
    const char *expected = NULL;
    if (rule->form == FORM_BOOL && value.size != sizeof(CK_BBOOL))
        expected = "one CK_BBOOL";
    else if (rule->form == FORM_ULONG && value.size != sizeof(CK_ULONG))
        expected = "one CK_ULONG";
    else if (rule->form == FORM_ULONGS && value.size % sizeof(CK_ULONG) != 0)
        expected = "an array of CK_ULONG";
    else if (rule->form == FORM_INTEGER && (value.size > 0 ? !value.data[0] : rule->flags & RULE_REQUIRED))
        expected = "a number above zero";
    else if (rule->form == FORM_DATE && value.size > 0 && !is_date(value))
        expected = "empty, or the eight digits of a CK_DATE";
    if (expected)
        return fail(CKR_ATTRIBUTE_VALUE_INVALID, "%s must be %s; its %zu bytes are not", rule->name, expected,
                    value.size);
    return CKR_OK;
}

static CK_RV missing(CK_ATTRIBUTE_TYPE type)
{
    return fail(CKR_TEMPLATE_INCOMPLETE, "the template lacks %s", rules_name(type));
}

CK_RV template_read_ulong(struct template template, CK_ATTRIBUTE_TYPE type, CK_ULONG *number)
{
    for (size_t i = 0; i < template.length; i++) {
        if (template.items[i].type != type)
            continue;
        struct bytes value = template_value(&template.items[i]);
        CK_RV rv = check_form(rules_find(NULL, type), value);
        if (rv == CKR_OK)
            memcpy(number, value.data, sizeof *number);
        return rv;
    }
    return missing(type);
}

CK_RV template_kind(struct template template, const struct object_kind **kind)
{
    CK_ULONG class = 0;
    CK_ULONG subtype = 0;
    CK_RV rv = template_check(template);
    if (rv == CKR_OK)
        rv = template_read_ulong(template, CKA_CLASS, &class);
    if (rv != CKR_OK)
        return rv;
    const struct object_kind *any = rules_kind_in_class(class);
    if (!any)
        return fail(CKR_ATTRIBUTE_VALUE_INVALID, "the token holds no objects of class %#lx", class);
    rv = template_read_ulong(template, any->subtype_attribute, &subtype);
    if (rv == CKR_OK && !(*kind = rules_kind(class, subtype)))
        rv = fail(CKR_ATTRIBUTE_VALUE_INVALID, "the token holds no objects of class %#lx with %s %#lx", class,
                  rules_name(any->subtype_attribute), subtype);
    return rv;
}

CK_RV template_secret_kind(struct template template, CK_KEY_TYPE usual, const struct object_kind **kind)
{
    CK_KEY_TYPE type = usual;
    CK_RV rv = template_check(template);
    if (rv == CKR_OK && template_has(template, CKA_KEY_TYPE))
        rv = template_read_ulong(template, CKA_KEY_TYPE, &type);
    if (rv == CKR_OK && !(*kind = rules_kind(CKO_SECRET_KEY, type)))
        rv = fail(CKR_TEMPLATE_INCONSISTENT, "the token has no secret keys of type %#lx", type);
    return rv;
}

bool attr_holds(const struct attr *attr, struct bytes value)
{
    return attr && !(attr->nested && attr->nested->count > 0) && attr->size == value.size &&
           CRYPTO_memcmp(attr->value, value.data, value.size) == 0;
}

bool attr_equals(const struct attr *attr, const struct attr *other)
{
    if (!other->nested)
        return attr_holds(attr, (struct bytes){ other->value, other->size });
    bool same = attr && attr->nested && attr->nested->count == other->nested->count;
    for (size_t i = 0; same && i < other->nested->count; i++) {
        const struct attr *inner = &other->nested->items[i];
        same = attr_equals(attrs_find(attr->nested, inner->type), inner);
    }
    return same;
}

struct bytes attr_bytes(const struct attrs *attrs, CK_ATTRIBUTE_TYPE type)
{
    const struct attr *attr = attrs_find(attrs, type);
    return attr ? (struct bytes){ attr->value, attr->size } : (struct bytes){ 0 };
}

const struct attrs *attr_template(const struct attrs *attrs, CK_ATTRIBUTE_TYPE type)
{
    static const struct attrs none;
    const struct attr *attr = attrs_find(attrs, type);
    return attr && attr->nested ? attr->nested : &none;
}

bool attr_template_hides(const struct attrs *attrs, CK_ATTRIBUTE_TYPE type)
{
    const struct attrs *imposed = attr_template(attrs, type);
    return attrs_get_bool(imposed, CKA_SENSITIVE, false) || !attrs_get_bool(imposed, CKA_EXTRACTABLE, true);
}

/* It borrows the value. */
static struct attr attr_of(const struct attribute_rule *rule, struct bytes value)
{
    static const struct attrs empty;
    bool has_ulongs = rule->form == FORM_ULONG || rule->form == FORM_ULONGS;
    if (rule->form == FORM_TEMPLATE)
        return (struct attr){ .type = rule->type, .kind = ATTR_TEMPLATE, .nested = (struct attrs *)&empty };
    return (struct attr){ .type = rule->type,
                          .kind = has_ulongs ? ATTR_ULONGS : ATTR_BYTES,
                          .secret = rule->flags & RULE_SECRET,
                          .size = value.size,
                          .value = (uint8_t *)value.data };
}

static CK_RV put(struct attrs *attrs, const struct attribute_rule *rule, struct bytes value)
{
    struct attr attr = attr_of(rule, value);
    return attrs_set(attrs, &attr);
}

static CK_RV read_item(const CK_ATTRIBUTE *item, const struct attribute_rule *rule, struct attrs *given);

/* Reads an attribute whose value is a template, such as CKA_WRAP_TEMPLATE, into an empty list. */
static CK_RV read_nested(const CK_ATTRIBUTE *item, struct attrs *nested)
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
        rv = read_item(&template.items[i], rule, nested);
    }
    return rv;
}

/* Adds an item to a list, if it is well formed and the list has no other value for it. */
static CK_RV read_item(const CK_ATTRIBUTE *item, const struct attribute_rule *rule, struct attrs *given)
{
    const struct attr *earlier = attrs_find(given, item->type);
    struct bytes value = template_value(item);
    struct attr attr = attr_of(rule, value);
    struct attrs nested = { 0 };
    CK_RV rv = attr.nested ? read_nested(item, attr.nested = &nested) : check_form(rule, value);
    if (rv == CKR_OK && earlier && !attr_equals(earlier, &attr))
        rv = fail(CKR_TEMPLATE_INCONSISTENT, "%s is given twice, with different values", rule->name);
    if (rv == CKR_OK)
        rv = attrs_set(given, &attr);
    attrs_clear(&nested);
    return rv;
}

/* Collects a template's values in `given`, if each is well formed and belongs to the kind. */
static CK_RV read_values(struct template template, const struct object_kind *kind, struct attrs *given)
{
    CK_RV rv = template_check(template);
    for (size_t i = 0; rv == CKR_OK && i < template.length; i++) {
        CK_ATTRIBUTE_TYPE type = template.items[i].type;
        const struct attribute_rule *rule = rules_find(kind, type);
        if (!rule)
            return fail(CKR_ATTRIBUTE_TYPE_INVALID, "%s (%#lx) does not belong to a %s", rules_name(type),
                        type, kind->name);
        rv = read_item(&template.items[i], rule, given);
    }
    return rv;
}

static CK_RV check_new_value(const struct attribute_rule *rule, enum template_use use,
                             const struct attr *present, struct bytes value)
{
    if (rule->flags & RULE_READ_ONLY)
        return fail(CKR_ATTRIBUTE_READ_ONLY, "only the token sets %s", rule->name);
    if ((use == TEMPLATE_GENERATE && (rule->flags & RULE_GENERATED)) ||
        (use == TEMPLATE_UNWRAP && (rule->flags & RULE_SECRET)))
        return fail(CKR_TEMPLATE_INCONSISTENT, "%s cannot be given for a key that the mechanism makes",
                    rule->name);
    if (present && !attr_holds(present, value))
        return fail(CKR_TEMPLATE_INCONSISTENT, "%s does not suit the mechanism", rule->name);
    return CKR_OK;
}

static CK_RV check_change(const struct attribute_rule *rule, enum template_use use,
                          const struct attr *present, const struct attr *given)
{
    /* Never an oracle for a secret. */
    bool same = !(rule->flags & RULE_SECRET) && attr_equals(present, given);
    if (same && use == TEMPLATE_COPY && !(rule->flags & RULE_READ_ONLY))
        return CKR_OK;
    if (!(rule->flags & RULE_CHANGEABLE))
        return fail(CKR_ATTRIBUTE_READ_ONLY, "%s cannot be changed", rule->name);
    if ((rule->flags & RULE_ONLY_IN_COPY) && use != TEMPLATE_COPY)
        return fail(CKR_ATTRIBUTE_READ_ONLY, "%s can be changed only in a copy", rule->name);
    if (!same && (rule->flags & RULE_ONLY_TO_TRUE) && !given->value[0])
        return fail(CKR_ATTRIBUTE_READ_ONLY, "%s cannot be turned off again", rule->name);
    if (!same && (rule->flags & RULE_ONLY_TO_FALSE) && given->value[0])
        return fail(CKR_ATTRIBUTE_READ_ONLY, "%s cannot be turned on again", rule->name);
    return CKR_OK;
}

static bool makes_new(enum template_use use)
{
    return use != TEMPLATE_COPY && use != TEMPLATE_MODIFY;
}

static CK_RV apply_value(const struct attr *given, enum template_use use, bool by_so,
                         const struct object_kind *kind, struct attrs *attrs)
{
    const struct attribute_rule *rule = rules_find(kind, given->type);
    const struct attr *present = attrs_find(attrs, given->type);
    struct bytes value = { given->value, given->size };
    if ((rule->flags & RULE_SO_SETS) && value.data[0] && !by_so && !attr_holds(present, value))
        return fail(CKR_ATTRIBUTE_READ_ONLY, "only the SO can set %s", rule->name);
    CK_RV rv =
        makes_new(use) ? check_new_value(rule, use, present, value) : check_change(rule, use, present, given);
    return rv == CKR_OK ? attrs_set(attrs, given) : rv;
}

static CK_RV add_defaults(enum template_use use, const struct object_kind *kind, struct attrs *attrs)
{
    CK_RV rv = CKR_OK;
    for (size_t i = 0; rv == CKR_OK && i < attribute_rule_count; i++) {
        const struct attribute_rule *rule = &attribute_rules[i];
        if (!(rule->kinds & kind->bit) || attrs_find(attrs, rule->type))
            continue;
        if ((rule->flags & RULE_REQUIRED) && use == TEMPLATE_CREATE)
            rv = missing(rule->type);
        else if (rule->flags & RULE_NO_DEFAULT)
            continue;
        else if (rule->type == CKA_EXTRACTABLE && use == TEMPLATE_UNWRAP) /* PKCS#11, on C_UnwrapKey */
            rv = attrs_set_bool(attrs, rule->type, true);
        else if (rule->form == FORM_BOOL)
            rv = attrs_set_bool(attrs, rule->type, rule->fallback);
        else if (rule->form == FORM_ULONG)
            rv = attrs_set_ulong(attrs, rule->type, rule->fallback);
        else
            rv = put(attrs, rule, (struct bytes){ 0 });
    }
    return rv;
}

static CK_RV draw_unique_id(struct attrs *attrs)
{
    uint8_t digits[UNIQUE_ID_DIGITS];
    CK_RV rv = random_hex_digits(digits, sizeof digits);
    return rv == CKR_OK ? attrs_set_bytes(attrs, CKA_UNIQUE_ID, digits, sizeof digits) : rv;
}

static CK_RV check_whole(const struct attrs *attrs)
{
    size_t size = 0;
    for (size_t i = 0; i < attrs->count; i++)
        size += attrs->items[i].size;
    if (attrs_get_bool(attrs, CKA_ALWAYS_AUTHENTICATE, false) && !attrs_get_bool(attrs, CKA_PRIVATE, false))
        return fail(CKR_TEMPLATE_INCONSISTENT, "CKA_ALWAYS_AUTHENTICATE needs CKA_PRIVATE");
    return check_total(size);
}

CK_RV template_apply(struct template template, enum template_use use, bool by_so,
                     const struct object_kind *kind, struct attrs *attrs)
{
    struct attrs given = { 0 };
    bool had_both_roles = wrap_roles_has_both(attrs);
    CK_RV rv = read_values(template, kind, &given);
    if (rv == CKR_OK && makes_new(use))
        rv = attrs_set_ulong(attrs, CKA_CLASS, kind->class);
    if (rv == CKR_OK && makes_new(use))
        rv = attrs_set_ulong(attrs, kind->subtype_attribute, kind->subtype);
    for (size_t i = 0; rv == CKR_OK && i < given.count; i++)
        rv = apply_value(&given.items[i], use, by_so, kind, attrs);
    attrs_clear(&given);
    if (rv == CKR_OK && makes_new(use) && kind->has_secrets)
        rv = wrap_roles_separate(attrs, use == TEMPLATE_CREATE);
    if (rv == CKR_OK && makes_new(use))
        rv = add_defaults(use, kind, attrs);
    if (rv == CKR_OK && makes_new(use))
        rv = derive_roles_separate(attrs, template, use == TEMPLATE_CREATE);
    if (rv == CKR_OK)
        rv = wrap_roles_check(attrs, had_both_roles);
    if (rv == CKR_OK && use != TEMPLATE_MODIFY)
        rv = draw_unique_id(attrs);
    return rv == CKR_OK ? check_whole(attrs) : rv;
}

CK_RV template_derive(struct attrs *attrs, CK_ATTRIBUTE_TYPE type, struct bytes value)
{
    const struct attribute_rule *rule = rules_find(rules_kind_of(attrs), type);
    const struct attr *given = attrs_find(attrs, type);
    if (!rule)
        return CKR_OK;
    if (given && given->size > 0 && !attr_holds(given, value))
        return fail(CKR_TEMPLATE_INCONSISTENT, "%s disagrees with the rest of the object", rule->name);
    return put(attrs, rule, value);
}

CK_RV template_set_check_value(struct attrs *attrs, const uint8_t *bytes)
{
    const struct attr *given = attrs_find(attrs, CKA_CHECK_VALUE);
    if (!given)
        return attrs_set_bytes(attrs, CKA_CHECK_VALUE, bytes, CHECK_VALUE_SIZE);
    if (given->size > 0 && !attr_holds(given, (struct bytes){ bytes, CHECK_VALUE_SIZE }))
        return fail(CKR_ATTRIBUTE_VALUE_INVALID, "CKA_CHECK_VALUE is not that of CKA_VALUE");
    return CKR_OK;
}
