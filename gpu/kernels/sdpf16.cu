// sDPF-RSA with 16 threads to each prime.
#include "gpu/kernels/sdpf.cuh"

SDPF_KERNELS(16)
