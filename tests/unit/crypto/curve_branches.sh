#!/usr/bin/env bash
# On the Edwards and Montgomery curves, no branch or address depends on a private key, in OpenSSL or here.
# shellcheck source=../../support/tap.sh
. "$(dirname "$0")/../../support/tap.sh"

need valgrind
if module_is_instrumented; then
    skip_all "a sanitizer's build does not run under Valgrind"
fi
build=${TEST_BUILDDIR:-$top/build}

# Each of the four curves branches on purpose once, and on two verdicts that the caller learns anyway: whether the
# key is intact, and whether the two signatures are equal or the shared secret is zero.
only_verdicts_steer_a_branch() {
    strip --strip-debug -o curve_branches "$build/tests/unit/crypto/curve_branches"
    valgrind --show-error-list=yes --log-file=report ./curve_branches
    cat report
    grep -A 2 ' 4 errors in context' report | grep branch_on_purpose
    grep 'ERROR SUMMARY: 12 errors' report
}

check only_verdicts_steer_a_branch
finish
