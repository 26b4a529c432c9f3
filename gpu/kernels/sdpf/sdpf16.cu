// sDPF-RSA with 16 threads to each prime.
#include "gpu/kernels/sdpf/sdpf.cuh"

SDPF_KERNELS(16)
