/*
 * Reading, working and writing at once, in order and in bounded memory. Items pass through a ring. The worker
 * takes whatever has been read, so batches are large when input is plentiful and a slow source never waits.
 */
#ifndef TOOLS_SIGN_PIPELINE_H
#define TOOLS_SIGN_PIPELINE_H

#include "tools/token/hash.h"

#include <stdbool.h>

/* Room for the largest signature, which is ML-DSA-87's. An item has only as much as its key needs. */
enum { ITEM_MAX_SIGNATURE = 4627 };

/* One digest or file. */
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

enum { PIPELINE_MAX_BATCH = 1 << 16 };

/* Each function runs on a thread of its own. */
struct stages {
    /* Fills an item, or returns false at the end. May be cancelled while it waits for input. */
    bool (*read)(void *context, struct item *item);
    void (*work)(void *context, struct items items);
    /* read is the number of items read so far. Returning false stops the pipeline. */
    bool (*write)(void *context, struct items items, uint64_t read);
    void *context;
    size_t signature_room;
    size_t first_batch; /* later ones grow for as long as they are quick */
};

/* False if write was, or after saying that it could not start. */
MUST_CHECK bool pipeline_run(const struct stages *stages);

#endif
