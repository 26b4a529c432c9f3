/*
 * The distinct pairs of a key and a mechanism in a batch. Each goes through the checks of C_SignInit or
 * the like once, and keeps its key pinned. Mechanisms are told apart by value, not by address.
 */
#ifndef TOKEN_OPERATION_BATCH_KEYS_H
#define TOKEN_OPERATION_BATCH_KEYS_H

#include "token/session.h"

/* Bounds the table's memory, to about 8 MiB. */
enum { BATCH_KEYS_MAX = 1 << 14 };

struct batch_key {
    CK_OBJECT_HANDLE object;
    const CK_MECHANISM *given;
    uint64_t hash;
    struct queue_key *queued; /* NULL unless the pair is RSA, allowed, and needs no PIN */
    const struct key *key;    /* pinned if queued is set */
    size_t done, failed;      /* of its requests that went through the queue */
    struct operation operation;
};

/* Start it zeroed but for the first two. */
struct batch_keys {
    struct session *session;
    enum function function;
    struct batch_key *items;
    size_t count;
    uint16_t *buckets; /* open-addressed, at most a quarter full: an item's index plus 1, or 0 */
    size_t bucket_count;
    const CK_MECHANISM *last_given; /* whose hash is last_hash */
    uint64_t last_hash;
};

/* Finds or adds the pair. NULL if the table is full or has no memory. Adding moves the other items. */
const struct batch_key *batch_keys_find(struct batch_keys *table, CK_OBJECT_HANDLE object,
                                        const CK_MECHANISM *given);

/* Unpins the keys, and leaves the table empty and usable. */
void batch_keys_clear(struct batch_keys *table);

#endif
