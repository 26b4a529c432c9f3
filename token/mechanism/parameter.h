/* What a mechanism's parameter consists of. From this it is taken apart for the daemon, and rebuilt there. */
#ifndef TOKEN_MECHANISM_PARAMETER_H
#define TOKEN_MECHANISM_PARAMETER_H

#include <stdbool.h>
#include <stddef.h>

enum { PARAMETER_MAX_SIZE = 128 };

enum parameter_form {
    PARAMETER_NUMBER,   /* a CK_ULONG */
    PARAMETER_HANDLE,   /* a CK_OBJECT_HANDLE */
    PARAMETER_BYTES,    /* a CK_BBOOL, or an array of bytes */
    PARAMETER_DATA,     /* a pointer to bytes, and the CK_ULONG that counts them */
    PARAMETER_STRUCTURE /* a pointer to another structure */
};

struct parameter_member {
    enum parameter_form form;
    size_t offset, size;
    size_t length_offset;                 /* of DATA */
    const struct parameter_layout *inner; /* of a STRUCTURE */
    /* Whether the other members give this pointer or handle a meaning. If not, it may be junk. NULL is yes.
     */
    bool (*is_used)(const void *parameter);
};

struct parameter_layout {
    size_t size;
    const struct parameter_member *members;
    size_t count;
};

/* The name may be followed by other fields of struct parameter_member. */
#define PARAMETER_FIELDS(kind, type, name, ...)                                                              \
    {                                                                                                        \
        .form = PARAMETER_##kind, .offset = offsetof(type, name),                                            \
        .size = sizeof(__typeof__(((type *)0)->name)), __VA_ARGS__                                           \
    }
#define PARAMETER_MEMBER(kind, type, name) PARAMETER_FIELDS(kind, type, name, .is_used = NULL)
#define PARAMETER_POINTER(type, name, length, used)                                                          \
    PARAMETER_FIELDS(DATA, type, name, .length_offset = offsetof(type, length), .is_used = (used))

#define PARAMETER_DEFINE(storage, name, type, ...)                                                           \
    _Static_assert(sizeof(type) <= PARAMETER_MAX_SIZE, #type " is too large");                               \
    static const struct parameter_member name##_members[] = { __VA_ARGS__ };                                 \
    storage struct parameter_layout name = { sizeof(type), name##_members,                                   \
                                             sizeof name##_members / sizeof name##_members[0] }
#define PARAMETER_LAYOUT(name, type, ...) PARAMETER_DEFINE(static const, name, type, __VA_ARGS__)
#define PARAMETER_SHARED_LAYOUT(name, type, ...) PARAMETER_DEFINE(const, name, type, __VA_ARGS__)

/* A parameter that is one NUMBER, or one array of BYTES. */
#define PARAMETER_SINGLE(name, kind, type)                                                                   \
    PARAMETER_LAYOUT(name, type, { .form = PARAMETER_##kind, .size = sizeof(type) })

#endif
