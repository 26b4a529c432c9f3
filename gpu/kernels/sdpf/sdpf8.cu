// sDPF-RSA with 8 threads to each prime.
#include "gpu/kernels/sdpf/sdpf.cuh"

SDPF_KERNELS(8)
