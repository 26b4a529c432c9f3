#include "tests/fuzz/support/arguments.h"

#include "crypto/rsa/key.h"
#include "tests/fuzz/support/attribute_types.h"

enum { MAX_SIZE = 70000, ENOUGH = 2048, MAX_EDITS = 12, MAX_DEPTH = 2 };

struct bytes draw_bytes(struct reader *input, struct bytes usual)
{
    enum { USUAL, CHANGED, GIVEN, FILLED, MISSING, KINDS };
    struct buffer *changed;
    struct reader part;
    size_t size;

    switch (draw_below(input, KINDS)) {
    case USUAL:
        return usual.data ? bytes_copy(usual.data, usual.size) : usual;
    case CHANGED:
        changed = fuzz_buffer();
        buffer_put(changed, usual.data, usual.data ? usual.size : 0);
        draw_changes(input, changed);
        return bytes_copy(changed->data, changed->size);
    case GIVEN:
        part = draw_part(input);
        return bytes_copy(part.data, part.size);
    case FILLED:
        size = draw_below(input, MAX_SIZE);
        return bytes_filled(size, reader_get_u8(input));
    default:
        return (struct bytes){ NULL, draw_number(input) };
    }
}

struct bytes draw_room(struct reader *input)
{
    size_t size = draw_below(input, ENOUGH);

    if (size == 1)
        return (struct bytes){ NULL, draw_number(input) };
    return bytes_filled(size == 0 ? ENOUGH : size - 2, 0);
}

static CK_ATTRIBUTE_TYPE draw_type(struct reader *input)
{
    CK_ATTRIBUTE_TYPE type = 0;

    return attribute_type_at(draw_number(input), &type) ? type : draw_number(input);
}

/* Bytes from the input would be wild pointers in a nested template, so only its length is ever wrong. */
static CK_ATTRIBUTE nest(struct reader *input, CK_ATTRIBUTE_TYPE type, struct attrs inner)
{
    size_t size = inner.count * sizeof(CK_ATTRIBUTE);

    return A_BYTES(type, bytes_copy(inner.items, size - draw_below(input, size + 1)));
}

static struct attrs edit(struct reader *input, struct attrs usual, int depth);

static CK_ATTRIBUTE draw_value(struct reader *input, CK_ATTRIBUTE usual, int depth)
{
    struct bytes value = { usual.pValue, usual.ulValueLen };

    switch (attribute_shape(usual.type)) {
    case SHAPE_TEMPLATE:
        return nest(input, usual.type, depth < MAX_DEPTH ? edit(input, NO_ATTRS, depth + 1) : NO_ATTRS);
    case SHAPE_BOOL:
        value = bytes_filled(1, reader_get_u8(input));
        break;
    case SHAPE_ULONG:
        value = bytes_copy(&(CK_ULONG){ draw_number(input) }, sizeof(CK_ULONG));
        break;
    case SHAPE_BYTES:
        break;
    }
    return A_BYTES(usual.type, draw_bytes(input, value));
}

static struct attrs edit(struct reader *input, struct attrs usual, int depth)
{
    enum { SET, CHANGE, REMOVE, REPEAT, KINDS };
    size_t edits = draw_below(input, MAX_EDITS), count = usual.count;
    CK_ATTRIBUTE *items = test_alloc((count + edits) * sizeof *items);

    for (size_t i = 0; i < count; i++)
        items[i] = usual.items[i];
    while (edits-- > 0) {
        size_t kind = count > 0 ? draw_below(input, KINDS) : SET, at = 0;

        if (kind == SET) {
            CK_ATTRIBUTE_TYPE type = draw_type(input);
            while (at < count && items[at].type != type)
                at++;
            count += at == count;
            items[at] = draw_value(input, (CK_ATTRIBUTE){ type, NULL, 0 }, depth);
            continue;
        }
        at = draw_below(input, count);
        if (kind == REMOVE)
            items[at] = items[--count];
        else
            items[kind == REPEAT ? count++ : at] = draw_value(input, items[at], depth);
    }
    return (struct attrs){ (void *)bytes_copy(items, count * sizeof *items).data, count };
}

struct attrs draw_template(struct reader *input, struct attrs usual)
{
    return edit(input, usual, 0);
}

struct attrs draw_object(struct reader *input)
{
    /* Not the guarded key, whose value would then be on the token in a key that may show it. */
    struct gpuhsm_template usual = fuzz_token_template((enum specimen)draw_below(input, SPECIMEN_GUARDED));

    return draw_template(input, (struct attrs){ (CK_ATTRIBUTE *)usual.attributes, usual.count });
}

static struct attrs ask(struct reader *input, int depth)
{
    size_t count = 1 + draw_below(input, MAX_EDITS);
    CK_ATTRIBUTE *items = test_alloc(count * sizeof *items);

    for (size_t i = 0; i < count; i++) {
        CK_ATTRIBUTE_TYPE type = draw_type(input);

        if (attribute_shape(type) == SHAPE_TEMPLATE)
            items[i] = nest(input, type, depth < MAX_DEPTH ? ask(input, depth + 1) : NO_ATTRS);
        else
            items[i] = A_BYTES(type, draw_room(input));
    }
    return (struct attrs){ items, count };
}

struct attrs draw_questions(struct reader *input)
{
    return ask(input, 0);
}

/* A larger RSA key than the least takes too long to make. */
static bool is_slow(struct attrs attrs)
{
    for (CK_ATTRIBUTE *item = attrs.items; item < attrs.items + attrs.count; item++) {
        const CK_ULONG *bits = item->pValue;

        if (item->type == CKA_MODULUS_BITS && bits && item->ulValueLen == sizeof *bits &&
            *bits > RSA_MIN_BITS + 8 && *bits <= RSA_MAX_BITS)
            return true;
    }
    return false;
}

CK_RV draw_and_generate(struct reader *input, CK_SESSION_HANDLE session, CK_OBJECT_HANDLE made[2])
{
    static const CK_MECHANISM_TYPE types[] = { CKM_AES_KEY_GEN,
                                               CKM_GENERIC_SECRET_KEY_GEN,
                                               CKM_EC_KEY_PAIR_GEN,
                                               CKM_EC_EDWARDS_KEY_PAIR_GEN,
                                               CKM_EC_MONTGOMERY_KEY_PAIR_GEN,
                                               CKM_RSA_PKCS_KEY_PAIR_GEN };
    static CK_BYTE p384[] = { 0x06, 0x05, 0x2b, 0x81, 0x04, 0x00, 0x22 };
    const CK_ATTRIBUTE sizes[] = { A_ULONG(CKA_VALUE_LEN, 16),
                                   A_ULONG(CKA_VALUE_LEN, 20),
                                   { CKA_EC_PARAMS, p384, sizeof p384 },
                                   A_TEXT(CKA_EC_PARAMS, "\x13\014edwards25519"),
                                   A_TEXT(CKA_EC_PARAMS, "\x13\012curve25519"),
                                   A_ULONG(CKA_MODULUS_BITS, RSA_MIN_BITS) };
    size_t kind = draw_below(input, TEST_COUNT(types));
    struct attrs first = draw_template(input, ATTRS(sizes[kind])), second = draw_template(input, NO_ATTRS);

    if (sizes[kind].type == CKA_VALUE_LEN)
        return p11->C_GenerateKey(session, MECH(types[kind]), first.items, first.count, &made[0]);
    if (is_slow(first) || is_slow(second))
        return CKR_KEY_SIZE_RANGE;
    return p11->C_GenerateKeyPair(session, MECH(types[kind]), first.items, first.count, second.items,
                                  second.count, &made[0], &made[1]);
}
