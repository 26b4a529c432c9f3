# shellcheck shell=bash
# Sourced by the scripts in this folder. It moves to the top of the project.
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

# Debian's ccache takes each compiler's place under that compiler's name.
[[ $PATH == /usr/lib/ccache:* ]] || export PATH=/usr/lib/ccache:$PATH
export CCACHE_DEPEND=1 # A miss then costs no extra run of the preprocessor.

# PoCL takes most of a minute to compile the OpenCL kernels, and knows them again by their source.
export POCL_CACHE_DIR=${POCL_CACHE_DIR:-${XDG_CACHE_HOME:-${HOME:-/tmp}/.cache}/gpuhsm/pocl}

# libtool runs twice as fast under Debian's sh as under bash.
export CONFIG_SHELL=/bin/sh

# Every login syncs two commits, so the tests' stores are much faster in memory. Tests also run programs there.
if [[ -z ${TMPDIR-} && -w /dev/shm && $(findmnt --noheadings --output OPTIONS /dev/shm) != *noexec* ]] &&
    (($(df --output=avail --block-size=1G /dev/shm | tail -n 1) >= 4)); then
    export TMPDIR=/dev/shm
fi

# One more than the cores, because tests also wait.
jobs=$(($(nproc) + 1))

# configure_in FOLDER OPTION...: unless that has been done.
configure_in() {
    [[ -f configure && -f Makefile.in ]] || autoreconf --install || return
    [[ ! -f $1/Makefile ]] || return 0
    mkdir -p "$1"
    (cd "$1" && ../configure --quiet "${@:2}")
}

configure_quick() {
    configure_in build-quick --enable-werror --with-cuda-archs=90
}

# make_in FOLDER ARGUMENT...
make_in() {
    make --silent --no-print-directory -j"$jobs" SHELL="$CONFIG_SHELL" -C "$@" 2>&1 |
        sed -uE '/^(PASS: |SKIP: |  (CC|CXX|GEN)|copying selected)/d'
}

# make_check FOLDER TESTS: builds no test program but those.
make_check() {
    forget_results "$1"
    VERBOSE=1 make_in "$1" check TESTS="$2" check_PROGRAMS="\$(needed_programs)"
}

forget_results() {
    [[ ! -d $1 ]] || find "$1" -name '*.trs' -delete
}

# print_results FOLDER: a TAP line for each case that `make check` has run there.
# Automake drops the "# SKIP" of a test that skips as a whole, so it is put back.
print_results() {
    local result
    find "$1" -name '*.trs' | sort | while read -r result; do
        sed -nE -e '/^SKIP: /{/ # SKIP/!s/^(SKIP: \S+)( -)?/\1 # SKIP/}' \
            -e "s/^(PASS|XFAIL|SKIP): /ok - $1: /p; s/^(FAIL|XPASS|ERROR): /not ok - $1: /p" "${result%.trs}.log"
    done
}

comment() {
    sed -u 's/^/# /'
}
