/* Token objects by their ids. Adding one never fails, so that it can follow a commit. The caller locks. */
#ifndef TOKEN_OBJECT_INDEX_H
#define TOKEN_OBJECT_INDEX_H

#include <stddef.h>
#include <stdint.h>

struct object;

/* All zero is an empty index. */
struct index {
    struct object **chains; /* 2^bits of them, or NULL while one_chain serves */
    struct object *one_chain;
    unsigned bits;
    size_t count;
};

struct object *index_find(struct index *index, uint64_t id);
void index_add(struct index *index, struct object *object);
void index_remove(struct index *index, struct object *object);

#endif
