#!/usr/bin/env bash
# The command that collects the GPU's evidence passes only on what was really shown.
# shellcheck source=../../support/tap.sh
. "$(dirname "$0")/../../support/tap.sh"

need python3

it_fails_without_a_gpu() {
    CUDA_VISIBLE_DEVICES='' refuses "$script_dir/run.py" --build "${TEST_MODULE%/*}/.." --log log machine-code
    tail -n 1 log | grep -q '^FAILED: CUDA cannot run'
}

# collect_from SCRIPT: runs one part, in a made-up build tree where its program is that script.
collect_from() {
    mkdir -p tree/tests/gpu/device
    printf '#!/bin/sh\n' >tree/gpuhsm
    printf '#!/bin/sh\n%s\n' "$1" >tree/tests/gpu/device/guest
    chmod +x tree/gpuhsm tree/tests/gpu/device/guest
    "$script_dir/run.py" --build tree --log log guest
}

a_part_passes_only_if_every_case_does() {
    local ending
    collect_from 'echo ok 1 - first'
    tail -n 1 log | grep -q '^PASSED'
    for ending in 'echo "ok 2 - second # SKIP no tool"' 'echo not ok 2 - second' 'exit 1'; do
        refuses collect_from "echo ok 1 - first; $ending"
        tail -n 1 log | grep -q '^FAILED'
    done
    refuses collect_from true
}

check it_fails_without_a_gpu
check a_part_passes_only_if_every_case_does
finish
