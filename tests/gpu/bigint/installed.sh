# shellcheck shell=bash
# The large-integer library as a user gets it: the examples are built against an installed copy alone.
# shellcheck source=../../support/tap.sh
source "$(dirname "$0")/../../support/tap.sh"
need cc c++ make pkg-config nm readelf python3
need_plain_module

the_library_installs() {
    MAKEFLAGS='' make -C "$(dirname "$TEST_MODULE")/.." DESTDIR="$scratch/stage" \
        install-{libLTLIBRARIES,pkgincludeHEADERS,bigintincludeHEADERS,pkgconfigDATA}
    find stage -name gpuhsm-bigint.pc -exec cp {} . ';'
    sed -i -E "s,^(libdir|includedir)=,&$scratch/stage," gpuhsm-bigint.pc
    cp "$top"/examples/bigint_{batch.c,kernel.cu} .
}

it_exports_only_what_its_header_declares() {
    grep -oE 'gpuhsm_bigint_[a-z_]+\(' "$includedir/gpuhsm/bigint.h" | tr -d '(' | sort >declared
    nm --dynamic --defined-only "$libdir/libgpuhsm-bigint.so" | awk '$2 != "A" { sub(/@.*/, ""); print $3 }' |
        sort | diff declared -
}

it_has_a_soname_and_needs_only_the_c_library() {
    readelf --dynamic "$libdir/libgpuhsm-bigint.so" >headers
    grep -F 'soname: [libgpuhsm-bigint.so.0]' headers
    grep NEEDED headers >needed
    refuses grep -vE '\[(libc|libdl|libpthread|ld[-0-9a-z_]*)\.so' needed
}

# the_host_example_builds COMPILER OPTION...
the_host_example_builds() {
    "$@" -Wall -Wextra -Wpedantic -Werror bigint_batch.c "${cflags[@]}" "${libs[@]}" -o bigint_batch
}

it_says_why_it_finds_no_gpu() {
    CUDA_VISIBLE_DEVICES=-1 refuses ./bigint_batch >printed 2>errors
    [[ ! -s printed ]]
    grep -E '^cannot open a GPU: .*(driver is missing|without CUDA|cuInit: .)' errors
}

the_kernel_example_builds() {
    "$NVCC" -arch=sm_80 --Werror all-warnings bigint_kernel.cu "${cflags[@]}" -o bigint_kernel
}

# Names that the headers use, or that our own kernels get from them, mean something else here.
the_headers_leave_a_users_names_alone() {
    cat >names.cu <<'SOURCE'
#define DEVICE 1
#define UNROLLED 2
#define ROLLED 3
#define STEP 4
#define POWER 5
struct u32; struct u64;
int bigint, copy, ladder, opaque, join_words, chain_add, Small;
#include <gpuhsm/bigint.cuh>
#include <gpuhsm/bigint.h>
static_assert(DEVICE + UNROLLED + ROLLED + STEP + POWER == 15);
SOURCE
    "$NVCC" -arch=sm_80 --Werror all-warnings -ptx names.cu "${cflags[@]}"
    grep -rh '^#define' "$includedir"/gpuhsm/bigint{,.cuh,.h} >macros
    refuses grep -v '^#define GPUHSM_' macros
}

both_examples_print_the_right_powers() {
    python3 -c 'for base in range(2, 1002): print(base, f"{pow(base, 65537, 2**1024 - 105):0256x}")' >expected
    ./bigint_batch | cmp expected -
    ./bigint_kernel | cmp expected -
}

skip() {
    echo "ok $((++cases)) - $1 # SKIP $2"
}

check the_library_installs
export PKG_CONFIG_LIBDIR=$scratch PKG_CONFIG_PATH=
read -ra cflags < <(pkg-config --cflags gpuhsm-bigint)
read -ra libs < <(pkg-config --libs gpuhsm-bigint)
includedir=$(pkg-config --variable=includedir gpuhsm-bigint)
libdir=$(pkg-config --variable=libdir gpuhsm-bigint)
export LD_LIBRARY_PATH=$libdir${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}

check it_exports_only_what_its_header_declares
check it_has_a_soname_and_needs_only_the_c_library
check the_host_example_builds c++ -std=c++11 -x c++
check the_host_example_builds cc -std=c99
check it_says_why_it_finds_no_gpu
if [[ ! -x ${NVCC-} ]]; then
    skip the_kernel_example_builds "this build has no CUDA toolkit"
else
    check the_kernel_example_builds
    check the_headers_leave_a_users_names_alone
    # Any other error is a failure.
    absent=$(./bigint_batch 2>&1 >/dev/null | grep -oE '(the NVIDIA driver is missing|cuInit|no usable GPU).*')
    if [[ -n $absent ]]; then
        skip both_examples_print_the_right_powers "$absent"
    else
        check both_examples_print_the_right_powers
    fi
fi
finish
