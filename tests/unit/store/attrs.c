/* Attribute lists and their encoding. */
#include "store/records/encoding.h"
#include "tests/unit/store/support.h"

TEST(setting_sorts_replaces_and_removes)
{
    struct attrs list = { 0 };

    OK(attrs_set_bytes(&list, CKA_ID, TEXT("old")));
    OK(attrs_set_ulong(&list, CKA_CLASS, CKO_DATA));
    OK(attrs_set_bool(&list, CKA_ID, true));
    OK(attrs_set(&list, attrs_find(&list, CKA_ID)));
    CHECK(list.count == 2 && list.items[0].type == CKA_CLASS);
    CHECK(attrs_get_bool(&list, CKA_ID, false));
    CHECK_EQ(attrs_get_ulong(&list, CKA_CLASS, 7), CKO_DATA);
    CHECK_EQ(attrs_get_ulong(&list, CKA_ID, 7), 7);
    attrs_remove(&list, CKA_LABEL);
    attrs_remove(&list, CKA_CLASS);
    CHECK(list.count == 1 && !attrs_find(&list, CKA_CLASS) && attrs_find(&list, CKA_ID));
    attrs_clear(&list);
}

TEST(limits_are_refused_and_change_nothing)
{
    struct attrs list = { 0 };

    CHECK_EQ(attrs_set_bytes(&list, CKA_VALUE, "", ATTRS_MAX_VALUE_SIZE + 1), CKR_ATTRIBUTE_VALUE_INVALID);
    CHECK_EQ(attrs_set_ulongs(&list, CKA_CLASS, TEXT("odd")), CKR_ATTRIBUTE_VALUE_INVALID);
    CHECK_EQ(attrs_set_template(&list, CKA_WRAP_TEMPLATE, sample(KIND_PUBLIC, "holds a template")),
             CKR_ATTRIBUTE_VALUE_INVALID);
    CHECK_EQ(list.count, 0);
    for (CK_ULONG type = 0; type < ATTRS_MAX_COUNT; type++)
        OK(attrs_set_bool(&list, type, true));
    CHECK_EQ(attrs_set_bool(&list, ATTRS_MAX_COUNT, true), CKR_TEMPLATE_INCONSISTENT);
    OK(attrs_set_bool(&list, 0, false));
    CHECK_EQ(list.count, ATTRS_MAX_COUNT);
    attrs_clear(&list);
}

TEST(numbers_are_stored_in_64_bits_big_endian)
{
    static const uint8_t want[] = { 0, 0, 0, 0, 0, 0, 1, 0, 1, 0, 0, 0, 8, 0, 0, 0, 0, 0, 0, 0, 0x1f };
    struct attrs list = { 0 };
    struct buffer out = { 0 };

    OK(attrs_set_ulong(&list, CKA_KEY_TYPE, CKK_AES));
    encoding_put_attrs(&out, &list, ENCODING_WHOLE);
    CHECK_BYTES(out.data, out.size, want, sizeof want);
    buffer_clear(&out);
    attrs_clear(&list);
}

TEST(a_secret_value_is_refused_in_the_clear_part)
{
    struct buffer whole = { 0 };
    struct attrs list = { 0 };

    encoding_put_attrs(&whole, sample(KIND_PUBLIC_WITH_SECRET, "key"), ENCODING_WHOLE);
    CHECK_EQ(encoding_get(&list, whole.data, whole.size, ENCODING_PUBLIC), CKR_DATA_INVALID);
    CHECK_EQ(encoding_get(&list, whole.data, whole.size, ENCODING_SECRETS), CKR_DATA_INVALID);
    buffer_clear(&whole);
    attrs_clear(&list);
}

TEST(whatever_decodes_encodes_to_the_same_bytes)
{
    enum { ROUNDS = 5000 };
    struct buffer original = { 0 };
    size_t accepted = 0;

    encoding_put_attrs(&original, sample(KIND_PRIVATE, "key"), ENCODING_WHOLE);
    uint8_t *changed = test_alloc(original.size);
    for (int round = 0; round < ROUNDS; round++) {
        size_t size = round % 4 ? original.size : test_random_below(original.size);
        struct buffer again = { 0 };
        struct attrs list = { 0 };

        memcpy(changed, original.data, original.size);
        changed[test_random_below(original.size)] ^= (uint8_t)(1U << test_random_below(8));
        CK_RV rv = encoding_get(&list, changed, size, ENCODING_WHOLE);
        CHECK(rv == CKR_OK || rv == CKR_DATA_INVALID);
        if (rv == CKR_OK) {
            accepted++;
            encoding_put_attrs(&again, &list, ENCODING_WHOLE);
            CHECK_BYTES(again.data, again.size, changed, size);
        }
        buffer_clear(&again);
        attrs_clear(&list);
    }
    CHECK(accepted > 0 && accepted < ROUNDS);
    buffer_clear(&original);
}
