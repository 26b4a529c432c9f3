/* Structures travel member by member, so that their padding does not. */
#ifndef REMOTE_WIRE_LAYOUT_H
#define REMOTE_WIRE_LAYOUT_H

#include "remote/wire/kinds.h"

struct wire_member {
    enum { MEMBER_NUMBER, MEMBER_COUNTERS, MEMBER_BYTES, MEMBER_TEXT } form;
    size_t offset, size;
};

struct wire_layout {
    size_t size;
    const struct wire_member *members;
    size_t count;
};

/* NUMBER is a CK_ULONG, COUNTERS one or more uint64_t, and TEXT an array that holds a string. */
#define WIRE_MEMBER(form, type, name)                                                                        \
    {                                                                                                        \
        MEMBER_##form, offsetof(type, name), sizeof(((type *)0)->name)                                       \
    }
#define WIRE_LAYOUT(name, type, ...)                                                                         \
    static const struct wire_member name##_members[] = { __VA_ARGS__ };                                      \
    static const struct wire_layout name = { sizeof(type), name##_members,                                   \
                                             sizeof name##_members / sizeof name##_members[0] }

/* The structure need not be aligned. */
void wire_put_structure(struct buffer *out, const struct wire_layout *layout, const void *structure);
void wire_get_structure(struct reader *in, const struct wire_layout *layout, void *structure);

#endif
