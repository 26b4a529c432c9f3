#!/usr/bin/env bash
# The compiled kernels have no branch or cached address that depends on a secret, and no local memory.
# shellcheck source=../../support/tap.sh
. "$(dirname "$0")/../../support/tap.sh"

need python3
export PYTHONDONTWRITEBYTECODE=1
build=${TEST_BUILDDIR:-$top/build}
# The toolkit that compiled the kernels, and then what bootstrap installs if that lacks these tools.
PATH=${NVCC:+${NVCC%/*}:}$PATH:$build/disassembler/nvidia/cu13/bin

# analyse FATBIN: the large-integer kernels read nothing public, and the others take a struct gpu_launch.
analyse() {
    local layout=()
    [[ $1 == gpu/bigint.fatbin ]] || read -ra layout < <("$build/tests/gpu/timing/public_fields")
    python3 "$script_dir/sass/check.py" "$build/$1" "${layout[@]}"
}

analysis_is_right_on_small_programs() {
    python3 "$script_dir/sass/test_taint.py"
}

is_clean() {
    analyse "$1"
}

leaky_kernels_are_flagged() {
    local kernel kind
    refuses analyse tests/gpu/timing/leaky.fatbin >findings
    for kernel in 0 1 2; do
        for kind in 'secret branch: .*BRA' 'secret address: .*LDG' 'local memory'; do
            grep -q "narrow_$kernel+.*: $kind" findings
        done
        grep -q "latency_$kernel+.*: secret branch: .*BRA" findings
    done
}

skip() {
    cases=$((cases + 1))
    echo "ok $cases - the compiled kernels # SKIP $1"
}

check analysis_is_right_on_small_programs
if [[ ! -f $build/gpu/narrow.fatbin ]]; then
    skip "this build has no CUDA kernels"
elif ! command -v cuobjdump >/dev/null || ! command -v nvdisasm >/dev/null; then
    skip "the CUDA toolkit's cuobjdump and nvdisasm are missing"
else
    check leaky_kernels_are_flagged
    for fatbin in "$build"/gpu/*.fatbin; do
        # The public operation keeps its key, which steers it, in memory that the check takes for secret.
        [[ $fatbin == */public.fatbin ]] || check is_clean "gpu/${fatbin##*/}"
    done
fi
finish
