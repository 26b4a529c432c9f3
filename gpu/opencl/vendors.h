/* The OpenCL drivers that are registered with the system's loader, found without loading any. */
#ifndef GPU_OPENCL_VENDORS_H
#define GPU_OPENCL_VENDORS_H

#include <stdbool.h>
#include <stddef.h>

enum { OPENCL_MOST_VENDORS = 16, OPENCL_LIBRARY_NAME_SIZE = 512 };

struct opencl_vendors {
    bool has_cpu_driver; /* one that is known to drive nothing else; it is not in the list */
    size_t count;
    char libraries[OPENCL_MOST_VENDORS][OPENCL_LIBRARY_NAME_SIZE];
};

void opencl_vendors_read(struct opencl_vendors *vendors);

#endif
