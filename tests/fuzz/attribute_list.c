/* The portable form of an attribute list. It has one spelling, so what decodes must encode to the same. */
#include "store/records/encoding.h"
#include "tests/fuzz/support/fuzz.h"

enum { PARTS = ENCODING_SECRETS + 1 };

static void clear(void *list)
{
    attrs_clear(list);
}

static struct attrs *new_list(void)
{
    struct attrs *list = test_alloc(sizeof *list);

    test_defer(clear, list);
    return list;
}

void fuzz_set_up(void)
{
    struct attrs *list = new_list(), *nested = new_list();

    CHECK_EQ(attrs_set_bool(nested, CKA_SIGN, true), CKR_OK);
    CHECK_EQ(attrs_set_template(list, CKA_WRAP_TEMPLATE, nested), CKR_OK);
    CHECK_EQ(attrs_set_ulong(list, CKA_CLASS, CKO_SECRET_KEY), CKR_OK);
    CHECK_EQ(attrs_set_bytes(list, CKA_LABEL, "label", 5), CKR_OK);
    CHECK_EQ(attrs_set_secret(list, CKA_VALUE, "value", 5), CKR_OK);
    for (unsigned part = 0; part < PARTS; part++) {
        struct buffer *seed = fuzz_buffer();
        encoding_put_attrs(seed, list, part);
        fuzz_seed(seed->data, seed->size);
    }
}

void fuzz_one(struct reader *input)
{
    for (unsigned part = 0; part < PARTS; part++) {
        struct attrs *list = new_list(), *copy = new_list();
        struct buffer *again = fuzz_buffer();
        CK_RV rv = encoding_get(list, input->data, input->size, part);

        if (rv == CKR_DATA_INVALID)
            continue;
        CHECK_EQ(rv, CKR_OK);
        CHECK_EQ(attrs_copy(copy, list), CKR_OK);
        encoding_put_attrs(again, copy, part);
        CHECK_BYTES(again->data, again->size, input->data, input->size);
    }
}
