# shellcheck shell=bash
# ./bootstrap on a make-believe machine: the package tools, configure and make are stubs that record their calls.
# shellcheck source=../support/tap.sh
source "$(dirname "$0")/../support/tap.sh"

# stub PATH COMMANDS
stub() {
    printf '#!%s\n%s\n' "$BASH" "$2" >"$1"
    chmod +x "$1"
}

# shellcheck disable=SC2016 # the stubs expand their own arguments
prepare() {
    local tool
    mkdir bin project
    for tool in dirname env grep mkdir nproc sed sort; do
        ln -s "$(command -v $tool)" bin/
    done
    stub bin/sudo '"$@"'
    stub bin/dpkg-query 'exit 1'
    stub bin/apt-cache 'for name in "${@:2}"; do [[ $name == softhsm2 ]] || echo "Package: $name"; done'
    stub bin/apt-get 'echo "apt-get $*" >>"$CALLS"; [[ $* != *softhsm2* ]]'
    stub bin/make 'echo "make $*" >>"$CALLS"'
    stub project/configure 'echo "configure $*" >>"$CALLS"; echo "DEFS = $MACROS" >Makefile'
    mkdir project/build
    stub project/build/config.status '[[ $* != *--recheck* ]] || ../configure again'
    : >project/Makefile.in
    cp "$top/bootstrap" project/
}

# run_check MACROS [CONFIGURE_OPTION...]
run_check() {
    : >calls
    CALLS=$PWD/calls MACROS=$1 PATH=$PWD/bin "$BASH" project/bootstrap check "${@:2}" 2>errors
    cat calls errors
    grep '^make .* check$' calls
}

goes_on_without_a_package_that_the_release_lacks() {
    run_check -DA --without-cuda
    grep '^apt-get install .* libgmp-dev' calls
    grep 'without softhsm2' errors
    grep '^configure .*--without-cuda' calls
}

looks_again_at_the_machine() {
    run_check -DA
    grep '^configure again' calls
    refuses grep ' clean$' calls
}

rebuilds_when_the_macros_change() {
    run_check '-DA -DHAVE_CUDA' --with-cuda
    grep '^make .* clean$' calls
}

check prepare
check goes_on_without_a_package_that_the_release_lacks
check looks_again_at_the_machine
check rebuilds_when_the_macros_change
finish
