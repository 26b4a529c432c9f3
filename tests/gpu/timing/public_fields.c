/* Prints where the kernels find public values, as tests/gpu/timing/sass/pointers.py's Layout. */
#include "gpu/rsa/layout.h"

#include <stddef.h>
#include <stdio.h>

int main(void)
{
    return printf("%zu %zu %zu %zu\n", offsetof(struct gpu_launch, slot_numbers),
                  offsetof(struct gpu_launch, slots), sizeof(struct gpu_slot),
                  offsetof(struct gpu_slot, exponents)) < 0;
}
