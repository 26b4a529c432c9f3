/* The wire format on its own: its bytes, and what neither end lets the other do. */
#include "remote/wire/message.h"
#include "tests/support/harness.h"

#include <string.h>

static struct buffer bytes;
static struct arena arena;
static struct wire_call sent, received;

static void clear(void *unused)
{
    (void)unused;
    buffer_clear(&bytes);
    arena_clear(&arena);
}

static void put_call(enum wire_id id, ...)
{
    va_list parameters;
    va_start(parameters, id);
    wire_call_collect(&sent, id, parameters);
    va_end(parameters);
    buffer_rewind(&bytes);
    test_defer(clear, NULL);
    wire_put_request(&bytes, &sent);
}

static bool receive(void)
{
    return wire_get_request((struct reader){ .data = bytes.data, .size = bytes.size }, &arena, &received) ==
           WIRE_VALID;
}

TEST(a_signature_is_the_example_in_the_manual)
{
    static const char expected[] = "\x24\0"
                                   "\0\0\0\0\0\0\0\1"
                                   "\1\0\0\0\0\0\0\0\2hi"
                                   "\1\1\0\0\0\0\0\0\1\0";
    CK_BYTE output[256];
    put_call(WIRE_C_Sign, 1UL, "hi", 2UL, output, &(CK_ULONG){ sizeof output });
    CHECK_BYTES(bytes.data, bytes.size, expected, sizeof expected - 1);
    CHECK_EQ(receive(), 1);
    for (bytes.size--; bytes.size > 0; bytes.size--)
        CHECK_EQ(receive(), 0);
}

TEST(a_template_inside_a_nested_one_arrives_without_its_pointers)
{
    CK_ATTRIBUTE innermost = { CKA_LABEL, "x", 1 },
                 inner = { CKA_UNWRAP_TEMPLATE, &innermost, sizeof innermost };
    CK_ATTRIBUTE outer = { CKA_WRAP_TEMPLATE, &inner, sizeof inner };
    put_call(WIRE_C_FindObjectsInit, 1UL, &outer, 1UL);
    CHECK_EQ(receive(), 1);
    const CK_ATTRIBUTE *arrived = ((const CK_ATTRIBUTE *)received.values[1].data)->pValue;
    CHECK(arrived->type == CKA_UNWRAP_TEMPLATE && !arrived->pValue &&
          arrived->ulValueLen == sizeof innermost);

    inner.type = CKA_UNWRAP_TEMPLATE & ~CKF_ARRAY_ATTRIBUTE; /* so that its bytes travel */
    put_call(WIRE_C_FindObjectsInit, 1UL, &outer, 1UL);
    CHECK_EQ(receive(), 1);
    bytes.data[bytes.size - sizeof innermost - 10 - 4] = CKF_ARRAY_ATTRIBUTE >> 24;
    CHECK_EQ(receive(), 0);
}

TEST(a_parameter_travels_as_its_members)
{
    static const char expected[] = "\0\0\0\0\0\0\x10\x86\1"
                                   "\0\0\0\0\0\0\0\x20"
                                   "a counter block.";
    CK_AES_CTR_PARAMS parameter = { .ulCounterBits = 32 };
    memcpy(parameter.cb, "a counter block.", sizeof parameter.cb);
    test_defer(clear, NULL);
    wire_put_mechanism(&bytes, &(CK_MECHANISM){ CKM_AES_CTR, &parameter, sizeof parameter }, NULL);
    CHECK_BYTES(bytes.data, bytes.size, expected, sizeof expected - 1);
}

TEST(a_parameter_that_no_layout_describes_never_arrives)
{
    CK_BYTE iv[17] = { 0 };
    CK_MECHANISM strays[] = { { CKM_AES_CBC, iv, 17 },
                              { CKM_SHA256, iv, 16 },
                              { CKM_VENDOR_DEFINED, iv, 16 } };
    for (size_t i = 0; i < TEST_COUNT(strays); i++) {
        put_call(WIRE_C_SignInit, 1UL, &strays[i], 1UL);
        CHECK_EQ(receive(), 1);
        const CK_MECHANISM *arrived = received.values[1].data;
        CHECK(!arrived->pParameter && arrived->ulParameterLen == strays[i].ulParameterLen);

        put_call(WIRE_C_SignInit, 1UL, &(CK_MECHANISM){ CKM_AES_CBC, iv, 16 }, 1UL);
        buffer_set_u32(&bytes, 2 + 8 + 1 + 4, (uint32_t)strays[i].mechanism);
        CHECK_EQ(receive(), strays[i].mechanism == CKM_AES_CBC);
    }
}

TEST(numbers_in_attributes_travel_alike_from_any_host)
{
    static const char expected[] = "\1\0\0\0\0\0\0\0\1"   /* one attribute */
                                   "\0\0\0\0\x40\0\6\0\1" /* its type, and that it has a value */
                                   "\1\0\0\0\0\0\0\0\2\0" /* of two numbers */
                                   "\0\0\0\0\0\0\x10\x41"
                                   "\xff\xff\xff\xff\xff\xff\xff\xff";
    CK_ULONG list[] = { CKM_ECDSA, CK_UNAVAILABLE_INFORMATION };
    put_call(WIRE_C_FindObjectsInit, 1UL, &(CK_ATTRIBUTE){ CKA_ALLOWED_MECHANISMS, list, sizeof list }, 1UL);
    CHECK_BYTES(bytes.data + 10, bytes.size - 10, expected, sizeof expected - 1);
    CHECK(receive());
    const CK_ATTRIBUTE *arrived = received.values[1].data;
    CHECK_BYTES(arrived->pValue, arrived->ulValueLen, list, sizeof list);
}

/* An answer of CKR_OK with a length, and that many items. */
static bool takes_answer(CK_ULONG length, size_t item_size)
{
    struct wire_reply reply;
    buffer_rewind(&bytes);
    wire_put_reply(&bytes, &(struct wire_call){ 0 }, &(struct wire_reply){ .ran = true });
    if (sent.id == WIRE_C_GetAttributeValue)
        buffer_put_u8(&bytes, false);
    buffer_put_u64(&bytes, length);
    buffer_extend(&bytes, length * item_size);
    return wire_get_reply((struct reader){ .data = bytes.data, .size = bytes.size }, &sent, &reply);
}

TEST(a_reply_cannot_overrun_the_callers_room)
{
    CK_ULONG room[4], size = 3;
    CK_ATTRIBUTE item = { CKA_LABEL, room, 3 };
    for (CK_ULONG length = 4; length >= 3; length--) {
        bool expected = length == 3;
        put_call(WIRE_C_SignFinal, 1UL, room, &size);
        CHECK_EQ(takes_answer(length, 1), expected);
        put_call(WIRE_C_GetMechanismList, 0UL, room, &size);
        CHECK_EQ(takes_answer(length, 8), expected);
        put_call(WIRE_C_FindObjects, 1UL, room, 3UL, &size);
        CHECK_EQ(takes_answer(length, 18), expected);
        put_call(WIRE_C_GetAttributeValue, 1UL, 1UL, &item, 1UL);
        CHECK_EQ(takes_answer(length, 1), expected);
    }
}
