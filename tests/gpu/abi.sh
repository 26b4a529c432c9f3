#!/usr/bin/env bash
# Our declarations of the CUDA driver's interface agree with the toolkit's.
# shellcheck source=../support/tap.sh
. "$(dirname "$0")/../support/tap.sh"

[[ -x ${NVCC-} ]] || skip_all "this build has no CUDA toolkit"

# compile DIRECTORY: with the headers there before the project's.
compile() {
    "$NVCC" -std=c++17 -x c++ -c -I "$1" -I "$top" -o abi.o "$script_dir/abi.cu"
}

declarations_agree_with_cuda_h() {
    compile .
}

a_wrong_declaration_is_caught() {
    mkdir -p wrong/gpu/cuda
    sed 's/address, size_t size/address, unsigned size/' "$top/gpu/cuda/abi.h" >wrong/gpu/cuda/abi.h
    refuses compile wrong 2>errors
    grep 'static.assert.*cuMemAlloc_v2' errors
}

check declarations_agree_with_cuda_h
check a_wrong_declaration_is_caught
finish
