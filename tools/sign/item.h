/* One digest or file on its way through gpuhsm sign or verify. */
#ifndef TOOLS_SIGN_ITEM_H
#define TOOLS_SIGN_ITEM_H

#include "tools/token/hash.h"

#include <stdbool.h>

/* Room for the largest RSA signature. An item has only as much as its key needs. */
enum { ITEM_MAX_SIGNATURE = 2048 };

struct item {
    uint64_t line; /* 0 if it is from an argument */
    char *name;    /* owned; NULL for a bare digest */
    char *problem; /* owned, unless memory ran out; NULL while all is well */
    uint32_t signature_size;
    bool mismatch; /* the problem is that the signature is wrong */
    uint8_t input[HASH_MAX_PREFIX + HASH_MAX_SIZE];
    uint8_t signature[];
};

/* Consecutive items of one size. */
struct items {
    char *first;
    size_t stride, count;
};

static inline struct item *items_at(struct items items, size_t index)
{
    return (struct item *)(items.first + index * items.stride);
}

/* Gives the item a problem, if it has none yet, and returns false. */
bool item_fail(struct item *item, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Does nothing for an empty name. */
void item_set_name(struct item *item, const char *name);

/* Frees what it owns, and leaves it ready for another use. */
void item_reset(struct item *item);

#endif
