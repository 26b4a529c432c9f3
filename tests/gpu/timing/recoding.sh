#!/usr/bin/env bash
# The host makes the wide tile's schedules with no branch or address that depends on a secret.
# shellcheck source=../../support/tap.sh
. "$(dirname "$0")/../../support/tap.sh"

need valgrind
if module_is_instrumented; then
    skip_all "a sanitizer's build does not run under Valgrind"
fi
build=${TEST_BUILDDIR:-$top/build}

# watch none|plain|recoded: the schedule to branch on.
# Valgrind cannot read every compiler's debugging information, and needs none.
watch() {
    strip --strip-debug -o recoding "$build/tests/gpu/timing/recoding"
    valgrind --quiet --error-exitcode=1 ./recoding "$1"
}

no_secret_steers_the_recoding() {
    watch none
}

a_branch_on_either_schedule_is_reported() {
    local kind
    for kind in plain recoded; do
        refuses watch "$kind" 2>report
        grep -q 'depends on uninitialised' report
    done
}

check no_secret_steers_the_recoding
check a_branch_on_either_schedule_is_reported
finish
