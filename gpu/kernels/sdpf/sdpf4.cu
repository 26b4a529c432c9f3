// sDPF-RSA with 4 threads to each prime.
#include "gpu/kernels/sdpf/sdpf.cuh"

SDPF_KERNELS(4)
