# shellcheck shell=bash
# The module as a file: what it exports, what it needs, and how it is hardened.
# shellcheck source=../support/tap.sh
source "$(dirname "$0")/../support/tap.sh"
need nm readelf

exports_only_pkcs11() {
    nm --dynamic --defined-only --format=just-symbols "$TEST_MODULE" >symbols
    grep -x C_GetFunctionList symbols
    grep -x C_GetInterface symbols
    grep -x C_GetInterfaceList symbols
    refuses grep -v '^C_' symbols
}

loads_without_a_gpu_driver_or_libssl() {
    readelf --dynamic "$TEST_MODULE" | grep NEEDED >needed
    refuses grep -E 'libcuda|libOpenCL|libp11-kit|libssl|libmicrohttpd' needed
}

never_ends_or_prints_for_its_host() {
    nm --dynamic --undefined-only --format=just-symbols "$TEST_MODULE" >symbols
    refuses grep -E '^(_?exit|abort|__assert_fail|stdout|puts|printf|__printf_chk|signal)(@|$)' symbols
}

# common/memory.h has the reason.
takes_memory_only_from_its_own_calls_of_malloc() {
    nm --dynamic --undefined-only --format=just-symbols "$TEST_MODULE" "${TEST_MODULE%/*}/libgpuhsm-bigint.so" >symbols
    grep -E '^malloc(@|$)' symbols
    refuses grep -E '^_*(strn?dup|v?asprintf|getline|getdelim|scandir(at)?|open_memstream)(64)?(_chk)?(@|$)' symbols
    refuses grep -E '^(canonicalize_file_name|get_current_dir_name|reallocarray|aligned_alloc|(posix_)?memalign)(@|$)' symbols
}

# The one caller puts back the host's handlers that an OpenCL driver has replaced.
sets_no_signal_handler_of_its_own() {
    nm --print-file-name --undefined-only "${TEST_MODULE%/*}"/lib{pkcs11,remote,token,queue,gpu,store,hsmcrypto,common}.a >symbols
    grep -w sigaction symbols >callers
    refuses grep -v 'host_signals\.o:' callers
}

is_hardened_and_stays_loaded() {
    readelf --wide --dynamic --program-headers "$TEST_MODULE" >headers
    grep -E 'FLAGS_1.*NOW.*NODELETE' headers
    grep GNU_RELRO headers
    grep -E 'GNU_STACK.* RW +0x' headers
}

check exports_only_pkcs11
check loads_without_a_gpu_driver_or_libssl
check never_ends_or_prints_for_its_host
check takes_memory_only_from_its_own_calls_of_malloc
check sets_no_signal_handler_of_its_own
check is_hardened_and_stays_loaded
finish
