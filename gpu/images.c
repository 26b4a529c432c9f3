#include "gpu/images.h"

#include "gpu/family.h"

#include <string.h>

/* The makefile defines FATBINS as FATBIN(name) for each one that it built. */
#define FATBIN(name)                                                                                         \
    __asm__(".pushsection .rodata\n.balign 16\n" #name "_fatbin:\n"                                          \
            ".incbin \"gpu/" #name ".fatbin\"\n.popsection");                                                \
    extern const char name##_fatbin[] __attribute__((visibility("hidden")));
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
    const struct image *image = images;
    while (image->name && strcmp(image->name, cuda_families[kernel].name) != 0)
        image++;
    return image->fatbin;
}
