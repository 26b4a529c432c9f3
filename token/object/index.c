#include "token/object/index.h"

#include "token/object/object.h"

#include <stdlib.h>

enum { OBJECTS_IN_A_CHAIN = 2 };

/* Fibonacci hashing, since the ids that one token has in use may step by any amount. */
static struct object **chain_of(struct index *index, uint64_t id)
{
    if (!index->chains)
        return &index->one_chain;
    return &index->chains[id * UINT64_C(0x9e3779b97f4a7c15) >> (64 - index->bits)];
}

static struct object **link_to(struct index *index, uint64_t id)
{
    struct object **link = chain_of(index, id);
    while (*link && (*link)->id != id)
        link = &(*link)->next_in_index;
    return link;
}

struct object *index_find(struct index *index, uint64_t id)
{
    return *link_to(index, id);
}

static void push(struct index *index, struct object *object)
{
    struct object **chain = chain_of(index, object->id);
    object->next_in_index = *chain;
    *chain = object;
}

/* Without the memory, the chains only get longer. */
static void try_to_grow(struct index *index)
{
    struct index larger = { .bits = index->bits + 1, .count = index->count };
    struct object **chains = index->chains ? index->chains : &index->one_chain;
    if (!(larger.chains = calloc((size_t)1 << larger.bits, sizeof(struct object *))))
        return;
    for (size_t i = 0; i < (size_t)1 << index->bits; i++) {
        for (struct object *object = chains[i], *next = NULL; object; object = next) {
            next = object->next_in_index;
            push(&larger, object);
        }
    }
    free(index->chains);
    *index = larger;
}

void index_add(struct index *index, struct object *object)
{
    if (++index->count > (size_t)OBJECTS_IN_A_CHAIN << index->bits)
        try_to_grow(index);
    push(index, object);
}

void index_remove(struct index *index, struct object *object)
{
    *link_to(index, object->id) = object->next_in_index;
    if (--index->count == 0) {
        free(index->chains);
        *index = (struct index){ 0 };
    }
}
