// Compiles only if gpu/cuda/abi.h agrees with the toolkit's cuda.h.
#define __CUDA_API_VERSION_INTERNAL // declares the older versions of functions too
#include <cuda.h>

#define _Alignas alignas
#include "tests/queue/mock/host_abi.h"

#include <type_traits>

// Whether both are passed alike, and what they point to, if anything, has the same size.
template <class Ours, class Theirs>
constexpr bool alike()
{
    using Target = std::remove_pointer_t<Ours>;
    if constexpr (std::is_pointer_v<Ours> != std::is_pointer_v<Theirs>)
        return false;
    else if constexpr (std::is_pointer_v<Ours> && !std::is_void_v<Target>)
        return alike<Target, std::remove_pointer_t<Theirs>>();
    else
        return sizeof(Ours) == sizeof(Theirs);
}

template <class... Ours, class... Theirs>
constexpr bool agree(int (*)(Ours...), CUresult (*)(Theirs...))
{
    return sizeof(CUresult) == sizeof(int) && (alike<Ours, Theirs>() && ...);
}

#define CHECK_FUNCTION(name, parameters) static_assert(agree((int(*) parameters) nullptr, name), #name);
HOST_ABI_FUNCTIONS(CHECK_FUNCTION)

#define CHECK_CONSTANT(ours, theirs) static_assert(int(CUDA_ABI_##ours) == int(theirs))
CHECK_CONSTANT(OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY);
CHECK_CONSTANT(INVALID_IMAGE, CUDA_ERROR_INVALID_IMAGE);
CHECK_CONSTANT(NO_BINARY_FOR_GPU, CUDA_ERROR_NO_BINARY_FOR_GPU);
CHECK_CONSTANT(INVALID_PTX, CUDA_ERROR_INVALID_PTX);
CHECK_CONSTANT(JIT_COMPILER_NOT_FOUND, CUDA_ERROR_JIT_COMPILER_NOT_FOUND);
CHECK_CONSTANT(UNSUPPORTED_PTX_VERSION, CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
CHECK_CONSTANT(JIT_COMPILATION_DISABLED, CUDA_ERROR_JIT_COMPILATION_DISABLED);
CHECK_CONSTANT(NOT_READY, CUDA_ERROR_NOT_READY);
CHECK_CONSTANT(DEVICE_PROCESSORS, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
CHECK_CONSTANT(DEVICE_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
CHECK_CONSTANT(DEVICE_MINOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
CHECK_CONSTANT(DEVICE_SHARED_BYTES, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
CHECK_CONSTANT(FUNCTION_LOCAL_BYTES, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES);
CHECK_CONSTANT(FUNCTION_SHARED_BYTES, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
CHECK_CONSTANT(LAUNCH_PRIORITY, CU_LAUNCH_ATTRIBUTE_PRIORITY);
CHECK_CONSTANT(HOST_MAPPED, CU_MEMHOSTALLOC_DEVICEMAP);
CHECK_CONSTANT(STREAM_NON_BLOCKING, CU_STREAM_NON_BLOCKING);

#define CHECK_FIELD(ours, theirs)                                                                            \
    static_assert(offsetof(cuda_launch_config, ours) == offsetof(CUlaunchConfig, theirs))
CHECK_FIELD(grid, gridDimX);
CHECK_FIELD(block, blockDimX);
CHECK_FIELD(shared_bytes, sharedMemBytes);
CHECK_FIELD(stream, hStream);
CHECK_FIELD(attributes, attrs);
CHECK_FIELD(attribute_count, numAttrs);
static_assert(sizeof(cuda_launch_attribute) == sizeof(CUlaunchAttribute));
static_assert(offsetof(cuda_launch_attribute, value) == offsetof(CUlaunchAttribute, value.priority));
