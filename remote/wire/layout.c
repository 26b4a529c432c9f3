#include "remote/wire/layout.h"

#include <string.h>

static void put_member(struct buffer *out, const struct wire_member *member, const uint8_t *structure)
{
    const uint8_t *at = structure + member->offset;
    CK_ULONG number;
    uint64_t counter;
    switch (member->form) {
    case MEMBER_NUMBER:
        memcpy(&number, at, sizeof number);
        wire_put_number(out, number);
        break;
    case MEMBER_COUNTERS:
        for (size_t done = 0; done < member->size; done += sizeof counter) {
            memcpy(&counter, at + done, sizeof counter);
            buffer_put_u64(out, counter);
        }
        break;
    case MEMBER_BYTES:
        buffer_put(out, at, member->size);
        break;
    case MEMBER_TEXT:
        buffer_put_field(out, at, strnlen((const char *)at, member->size - 1));
        break;
    }
}

static void get_member(struct reader *in, const struct wire_member *member, uint8_t *structure)
{
    uint8_t *at = structure + member->offset;
    CK_ULONG number;
    uint64_t counter;
    switch (member->form) {
    case MEMBER_NUMBER:
        number = wire_get_number(in);
        memcpy(at, &number, sizeof number);
        break;
    case MEMBER_COUNTERS:
        for (size_t done = 0; done < member->size; done += sizeof counter) {
            counter = reader_get_u64(in);
            memcpy(at + done, &counter, sizeof counter);
        }
        break;
    case MEMBER_BYTES:
        reader_copy(in, at, member->size);
        break;
    case MEMBER_TEXT:
        memset(at, 0, member->size);
        wire_get_into(in, at, reader_get_u32(in), member->size - 1);
        break;
    }
}

void wire_put_structure(struct buffer *out, const struct wire_layout *layout, const void *structure)
{
    for (size_t i = 0; i < layout->count; i++)
        put_member(out, &layout->members[i], structure);
}

void wire_get_structure(struct reader *in, const struct wire_layout *layout, void *structure)
{
    for (size_t i = 0; i < layout->count; i++)
        get_member(in, &layout->members[i], structure);
}
