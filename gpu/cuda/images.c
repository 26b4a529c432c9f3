#include "gpu/cuda/images.h"

#include "gpu/family.h"

#include <string.h>

/* The makefile defines FATBINS as FATBIN(name) for each one that it built. */
#ifndef FATBINS
#define FATBINS
#endif
#define FATBIN(name) GPU_EMBED(name##_fatbin, "gpu/" #name ".fatbin");
FATBINS
#undef FATBIN

const void *gpu_image(enum gpu_kernel kernel)
{
#define FATBIN(name) { #name, name##_fatbin },
    static const struct image {
        const char *name;
        const void *fatbin;
    } images[] = { FATBINS{ NULL, NULL } };
#undef FATBIN
    const struct gpu_family *family = &cuda_families[kernel];
    const struct image *image = images;
    while (image->name && strcmp(image->name, family->image ? family->image : family->name) != 0)
        image++;
    return image->fatbin;
}
