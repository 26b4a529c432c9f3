/* The public constants of a size class, as the kernels read them. */
#ifndef GPU_RSA_TABLES_H
#define GPU_RSA_TABLES_H

#include "gpu/rsa/basis.h"

#include <stdbool.h>

struct size_class {
    uint32_t size;
    struct basis narrow, wide;
};

void size_class_init(struct size_class *size_class, uint32_t size);

/* Fills tables that are all zeros. Fails only for lack of memory. */
bool tables_build(const struct size_class *size_class, struct gpu_tables *tables);

#endif
