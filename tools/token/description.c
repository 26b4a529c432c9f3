#include "tools/token/description.h"

#include "tools/token/lattice.h"

#include <stdlib.h>

static CK_ULONG count_bits(const uint8_t *number, size_t size)
{
    CK_ULONG bits = 8 * size;

    for (size_t at = 0; bits > 0 && !(number[at / 8] & (0x80 >> at % 8)); at++)
        bits--;
    return bits;
}

struct key_kind description_read_kind(const struct target *target, CK_OBJECT_HANDLE object)
{
    CK_KEY_TYPE type = target_number(target, object, CKA_KEY_TYPE);
    struct key_kind kind = { 0 };
    size_t size;

    if (type == CK_UNAVAILABLE_INFORMATION)
        return kind;
    if (target_number(target, object, CKA_CLASS) == CKO_SECRET_KEY)
        return (struct key_kind){ .algorithm = type == CKK_AES ? "AES" : "HMAC",
                                  .bits = 8 * target_number(target, object, CKA_VALUE_LEN) };
    const struct lattice *set = lattice_of_key(target, object, type);
    if (set != NULL)
        return (struct key_kind){ .algorithm = set->algorithm, .parameter_set = set->name };
    uint8_t *value = target_attribute(target, object, type == CKK_RSA ? CKA_MODULUS : CKA_EC_PARAMS, &size);
    if (value != NULL && type == CKK_RSA)
        kind = (struct key_kind){ .algorithm = "RSA", .bits = count_bits(value, size) };
    else if (value != NULL && (kind.curve = curve_of_key(type, value, size)) != NULL)
        kind = (struct key_kind){ kind.curve->algorithm, kind.curve, kind.curve->bits, NULL };
    free(value);
    return kind;
}

const char *description_name_kind(const struct target *target, CK_OBJECT_HANDLE object, CK_OBJECT_CLASS class,
                                  char text[KIND_SIZE])
{
    struct key_kind kind = description_read_kind(target, object);

    if (kind.curve != NULL)
        snprintf(text, KIND_SIZE, "%s", kind.curve->name);
    else if (kind.parameter_set != NULL)
        snprintf(text, KIND_SIZE, "%s", kind.parameter_set);
    else if (kind.algorithm != NULL)
        snprintf(text, KIND_SIZE, "%s-%lu", kind.algorithm, kind.bits);
    else
        snprintf(text, KIND_SIZE, "%s", class == CKO_CERTIFICATE ? "X.509" : "");
    return text;
}
