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

_Static_assert(USES_MAX < UINT16_MAX, "a bucket holds an index plus 1");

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

static void index_item(struct uses *uses, size_t index)
{
    size_t at = uses->items[index].hash;
    while (uses->buckets[at &= uses->bucket_count - 1])
        at++;
    uses->buckets[at] = (uint16_t)(index + 1);
}

static bool grow(struct uses *uses)
{
    size_t bucket_count = uses->bucket_count ? 2 * uses->bucket_count : FIRST_BUCKET_COUNT;
    struct use *items = realloc(uses->items, bucket_count / BUCKETS_PER_ITEM * sizeof *items);
    if (!items)
        return false;
    uses->items = items;
    uint16_t *buckets = calloc(bucket_count, sizeof *buckets);
    if (!buckets)
        return false;
    free(uses->buckets);
    uses->buckets = buckets;
    uses->bucket_count = bucket_count;
    for (size_t i = 0; i < uses->count; i++)
        index_item(uses, i);
    return true;
}

/* Why a pair is refused is not kept: each of its requests finds that out as a single call would. */
static void admit(struct session *session, struct use *use)
{
    struct operation *operation = &use->operation;
    if (operation_set_up(session, operation, use->given, use->object) == CKR_OK &&
        operation->mechanism->scheme->padding && !operation->grant.needs_pin)
        use->key = handles_pin(session->slot->application->keys, operation->grant.key);
    if (use->key)
        use->queued = ((const struct rsa_material *)use->key->material)->queued;
    else
        operation_reset(operation);
}

static const struct use *add(struct uses *uses, CK_OBJECT_HANDLE object, const CK_MECHANISM *given,
                             uint64_t hash)
{
    if (uses->count == USES_MAX || (uses->count == uses->bucket_count / BUCKETS_PER_ITEM && !grow(uses)))
        return NULL;
    struct use *use = &uses->items[uses->count];
    *use =
        (struct use){ .object = object, .given = given, .hash = hash, .operation.function = uses->function };
    admit(uses->session, use);
    index_item(uses, uses->count++);
    return use;
}

const struct use *uses_find(struct uses *uses, CK_OBJECT_HANDLE object, const CK_MECHANISM *given)
{
    if (given != uses->last_given) {
        uses->last_given = given;
        uses->last_hash = hash_mechanism(given);
    }
    uint64_t hash = mix(uses->last_hash, object);
    for (size_t at = hash; uses->count > 0 && uses->buckets[at &= uses->bucket_count - 1]; at++) {
        const struct use *use = &uses->items[uses->buckets[at] - 1];
        if (use->object == object && (use->given == given || same_mechanism(use->given, given)))
            return use;
    }
    return add(uses, object, given, hash);
}

void uses_clear(struct uses *uses)
{
    for (size_t i = 0; i < uses->count; i++) {
        if (uses->items[i].key)
            handles_unpin(uses->session->slot->application->keys, uses->items[i].key->handle);
        operation_reset(&uses->items[i].operation);
    }
    free(uses->items);
    free(uses->buckets);
    *uses = (struct uses){ .session = uses->session, .function = uses->function };
}
