/* The host's side of sDPF-RSA, which is a family of kernels for each number of threads. */
#ifndef GPU_RSA_SDPF_H
#define GPU_RSA_SDPF_H

#include "gpu/family.h"

bool sdpf_load_4(struct driver *driver, void *module, uint32_t size, struct gpu_program *program);
bool sdpf_load_8(struct driver *driver, void *module, uint32_t size, struct gpu_program *program);
bool sdpf_load_16(struct driver *driver, void *module, uint32_t size, struct gpu_program *program);

/* The part that all of them share. */
bool sdpf_fill_key(const struct size_class *size_class, const struct gpu_numbers *key, struct gpu_slot *slot,
                   BN_CTX *context);

#endif
