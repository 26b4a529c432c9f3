/* Families of kernels. Each has one image, a program for each size class, and its part of a key's slot. */
#ifndef GPU_FAMILY_H
#define GPU_FAMILY_H

#include "gpu/algorithm.h"
#include "gpu/rsa/tables.h"

enum { GPU_MAX_STAGES = 8 };

struct driver;

struct driver_kernel {
    void *function;
    uint32_t threads, shared_bytes; /* of a block */
};

/* The launches that make up one operation, in order. */
struct gpu_program {
    uint32_t stage_count;
    uint32_t window;
    struct gpu_stage {
        struct driver_kernel kernel;
        uint32_t numbers; /* to a thread block; a private operation has two */
        bool brief;       /* goes ahead of other flights' long stages */
    } stages[GPU_MAX_STAGES];
    bool spills; /* registers to device memory, where nothing would wipe a secret */
};

/* As tests/bench/kernels measures it, on a GPU with this many multiprocessors. */
enum { GPU_MEASURED_PROCESSORS = 132 };
struct gpu_speed {
    uint32_t per_second, shortest_microseconds;
    uint32_t step; /* the time grows in steps, of this many requests for each multiprocessor */
};

struct gpu_family {
    const char *name;    /* a CUDA family's source is NAME.cu, in a folder of gpu/kernels/ */
    const char *image;   /* optional: the name of another family, whose source it shares */
    int only_capability; /* 0 if every device runs it */
    bool lazy;           /* loaded by gpu_load_kernel, and not at the start */
    bool uses_doubles;
    const struct gpu_algorithm *algorithm;
    struct gpu_speed speeds[GPU_SIZES];

    /* Optional. Device memory that a bulk flight needs for each request of the smallest class. */
    size_t (*scratch_bytes)(void);

    /* Fills a program that is all zeros. Fails if the driver does. */
    bool (*load)(struct driver *driver, void *module, uint32_t size, struct gpu_program *program);

    /* Optional. Fills the family's part of a slot, in constant time. Fails only for lack of memory. */
    bool (*fill_key)(const struct size_class *size_class, const struct gpu_numbers *key,
                     struct gpu_slot *slot, BN_CTX *context);

    /* Runs known answers through the loaded programs. Returns NULL, or what went wrong. */
    const char *(*self_test)(struct gpu *gpu, enum gpu_kernel kernel);
};

/* A new family needs a row here, its name in enum gpu_kernel, and its name in gpu/local.mk. */
extern const struct gpu_family cuda_families[GPU_KERNELS];

/* Appends the module's kernel gpuhsm_NAME_SIZE to the program. The stage has all but its function. */
bool family_add_stage(struct driver *driver, void *module, const char *name, uint32_t size,
                      struct gpu_program *program, struct gpu_stage stage);

/* The self-test of RSA's families. */
const char *gpu_self_test(struct gpu *gpu, enum gpu_kernel kernel);

#endif
