#include "gpu/images.h"

/* The makefile names each fatbin that it built. */
#define EMBED(symbol, path)                                                                                  \
    __asm__(".pushsection .rodata\n.balign 16\n" #symbol ":\n.incbin \"" path "\"\n.popsection");            \
    extern const char symbol[] __attribute__((visibility("hidden"))) /* NOLINT: a name */

#ifdef NARROW_FATBIN
EMBED(narrow_fatbin, NARROW_FATBIN);
#endif
#ifdef WIDE_FATBIN
EMBED(wide_fatbin, WIDE_FATBIN);
#endif

const void *gpu_image(enum gpu_kernel kernel)
{
    const void *images[GPU_KERNELS] = { NULL };
#ifdef NARROW_FATBIN
    images[GPU_KERNEL_NARROW] = narrow_fatbin;
#endif
#ifdef WIDE_FATBIN
    images[GPU_KERNEL_WIDE] = wide_fatbin;
#endif
    return images[kernel];
}
