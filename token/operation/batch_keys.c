#include "token/operation/batch_keys.h"

#include "common/handles.h"
#include "token/mechanism/rsa.h"

#include <stdlib.h>
#include <string.h>

enum {
    FIRST_BUCKET_COUNT = 256,
    BUCKETS_PER_ITEM = 4,
    LONGEST_PARAMETER = 64, /* that is compared by value; RSA's are shorter */
};

_Static_assert(BATCH_KEYS_MAX < UINT16_MAX, "a bucket holds an index plus 1");

static uint64_t mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 32;
}

static bool has_short_parameter(const CK_MECHANISM *given)
{
    return given->pParameter && given->ulParameterLen <= LONGEST_PARAMETER;
}

static uint64_t hash_mechanism(const CK_MECHANISM *given)
{
    uint64_t hash = mix(0, given->mechanism);
    if (!has_short_parameter(given))
        return mix(hash, (uintptr_t)given->pParameter);
    for (size_t at = 0; at + sizeof hash <= given->ulParameterLen; at += sizeof hash) {
        uint64_t word;
        memcpy(&word, (const uint8_t *)given->pParameter + at, sizeof word);
        hash = mix(hash, word);
    }
    return hash;
}

static bool same_mechanism(const CK_MECHANISM *a, const CK_MECHANISM *b)
{
    if (a->mechanism != b->mechanism || a->ulParameterLen != b->ulParameterLen)
        return false;
    return a->pParameter == b->pParameter || (has_short_parameter(a) && has_short_parameter(b) &&
                                              memcmp(a->pParameter, b->pParameter, a->ulParameterLen) == 0);
}

static void index_item(struct batch_keys *table, size_t index)
{
    size_t at = table->items[index].hash;
    while (table->buckets[at &= table->bucket_count - 1])
        at++;
    table->buckets[at] = (uint16_t)(index + 1);
}

static bool grow(struct batch_keys *table)
{
    size_t bucket_count = table->bucket_count ? 2 * table->bucket_count : FIRST_BUCKET_COUNT;
    struct batch_key *items = realloc(table->items, bucket_count / BUCKETS_PER_ITEM * sizeof *items);
    if (!items)
        return false;
    table->items = items;
    uint16_t *buckets = calloc(bucket_count, sizeof *buckets);
    if (!buckets)
        return false;
    free(table->buckets);
    table->buckets = buckets;
    table->bucket_count = bucket_count;
    for (size_t i = 0; i < table->count; i++)
        index_item(table, i);
    return true;
}

/* Why a pair is refused is not kept: each of its requests finds that out as a single call would. */
static void set_up_entry(struct session *session, struct batch_key *entry)
{
    struct operation *operation = &entry->operation;
    if (operation_set_up(session, operation, entry->given, entry->object) == CKR_OK &&
        operation->mechanism->scheme->padding && !operation->grant.needs_pin)
        entry->key = handles_pin(session->slot->application->keys, operation->grant.key);
    if (entry->key)
        entry->queued = rsa_queued(entry->key->material, operation->function);
    else
        operation_reset(operation);
}

static const struct batch_key *add(struct batch_keys *table, CK_OBJECT_HANDLE object,
                                   const CK_MECHANISM *given, uint64_t hash)
{
    if (table->count == BATCH_KEYS_MAX ||
        (table->count == table->bucket_count / BUCKETS_PER_ITEM && !grow(table)))
        return NULL;
    struct batch_key *entry = &table->items[table->count];
    *entry = (struct batch_key){
        .object = object, .given = given, .hash = hash, .operation.function = table->function
    };
    set_up_entry(table->session, entry);
    index_item(table, table->count++);
    return entry;
}

const struct batch_key *batch_keys_find(struct batch_keys *table, CK_OBJECT_HANDLE object,
                                        const CK_MECHANISM *given)
{
    if (given != table->last_given) {
        table->last_given = given;
        table->last_hash = hash_mechanism(given);
    }
    uint64_t hash = mix(table->last_hash, object);
    for (size_t at = hash; table->count > 0 && table->buckets[at &= table->bucket_count - 1]; at++) {
        const struct batch_key *entry = &table->items[table->buckets[at] - 1];
        if (entry->object == object && (entry->given == given || same_mechanism(entry->given, given)))
            return entry;
    }
    return add(table, object, given, hash);
}

void batch_keys_clear(struct batch_keys *table)
{
    for (size_t i = 0; i < table->count; i++) {
        if (table->items[i].key)
            handles_unpin(table->session->slot->application->keys, table->items[i].key->handle);
        operation_reset(&table->items[i].operation);
    }
    free(table->items);
    free(table->buckets);
    *table = (struct batch_keys){ .session = table->session, .function = table->function };
}
