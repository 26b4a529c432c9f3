# shellcheck shell=bash
# Sourced by the scripts in this folder. It moves to the top of the project.
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

# Debian's ccache stands in for each compiler under that compiler's name.
use_ccache() {
    export PATH=/usr/lib/ccache:$PATH
}

# Every login syncs two commits, so the tests' stores are much faster in memory. Tests also run programs there.
use_memory_for_scratch_files() {
    if [[ -z ${TMPDIR-} && -w /dev/shm && $(findmnt --noheadings --output OPTIONS /dev/shm) != *noexec* ]] &&
        (($(df --output=avail --block-size=1G /dev/shm | tail -n 1) >= 4)); then
        export TMPDIR=/dev/shm
    fi
}

# configure_in FOLDER OPTION...
configure_in() {
    [[ -f configure && -f Makefile.in ]] || autoreconf --install || return
    mkdir -p "$1"
    (cd "$1" && ../configure --quiet "${@:2}")
}

# make_check FOLDER TESTS: builds no test program but those.
make_check() {
    make --silent --no-print-directory -j"$(nproc)" -C "$1" check TESTS="$2" check_PROGRAMS="\$(needed_programs)"
}
