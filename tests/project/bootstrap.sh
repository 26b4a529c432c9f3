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
    for tool in dirname env grep mkdir mktemp nproc sed sort; do
        ln -s "$(command -v $tool)" bin/
    done
    stub bin/sudo '"$@"'
    stub bin/dpkg-query 'grep -qsx -- "${*: -1}" "$CALLS.installed" && echo "<installed>"'
    for tool in chmod rm service update-rc.d; do
        stub bin/$tool "echo \"$tool \$*\" >>\"\$CALLS\""
    done
    stub bin/dd '[[ -z ${HAS_POLICY-} ]] && echo "dd $* $(sed -n 2p)" >>"$CALLS"'
    stub bin/apt-cache 'for name in "${@:2}"; do [[ $name == softhsm2 || $name == "${LACKS-}" ]] || echo "Package: $name"; done'
    stub bin/apt-get 'echo "apt-get $*" >>"$CALLS"; [[ $* != *softhsm2* ]] || exit
        [[ $1 != indextargets ]] || echo "${MIRROR-}"
        [[ $1 != install ]] || { printf "%s\n" haproxy knot nginx-common >>"$CALLS.installed" && [[ -z ${APT_FAILS-} ]]; }'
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
    echo "${INSTALLED-}" >calls.installed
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

# in_order PATTERN...: the calls have lines that match these, one after another.
in_order() {
    tr '\n' ' ' <calls | grep -E "$(printf '%s.*' "$@")"
}

servers_neither_start_nor_stay_enabled() {
    run_check -DA
    in_order 'dd of=/usr/sbin/policy-rc.d conv=excl status=none exit 101' 'chmod 755' 'apt-get install' \
        'rm -f /usr/sbin/policy-rc.d' 'update-rc.d haproxy disable' 'update-rc.d knot disable' \
        'update-rc.d nginx disable'
}

a_failed_installation_leaves_no_policy() {
    APT_FAILS=1 refuses run_check -DA
    in_order 'apt-get install' 'rm -f /usr/sbin/policy-rc.d' 'update-rc.d nginx disable'
}

the_machines_own_policy_stays() {
    HAS_POLICY=1 run_check -DA
    refuses grep policy-rc.d calls
    in_order 'apt-get install' 'service knot stop' 'service nginx stop'
}

the_users_own_server_is_left_alone() {
    INSTALLED=nginx-common HAS_POLICY=1 run_check -DA
    grep 'service knot stop' calls
    refuses grep -E '^(service|update-rc.d) nginx' calls
}

only_debian_12_takes_the_provider_from_backports() {
    run_check -DA
    grep '^apt-get install .* pkcs11-provider$' calls
    MIRROR=http://mirror.example/debian run_check -DA
    refuses grep SourceList calls
    MIRROR=http://mirror.example/debian LACKS=pkcs11-provider TMPDIR=$PWD run_check -DA
    in_order 'SourceList=.* update' 'SourceList=.* install .*pkcs11-provider'
    grep -x 'deb http://mirror.example/debian bookworm-backports main' tmp.*/sources.list
    LACKS=pkcs11-provider run_check -DA
    grep 'without pkcs11-provider' errors
}

check prepare
check goes_on_without_a_package_that_the_release_lacks
check looks_again_at_the_machine
check rebuilds_when_the_macros_change
check servers_neither_start_nor_stay_enabled
check a_failed_installation_leaves_no_policy
check the_machines_own_policy_stays
check the_users_own_server_is_left_alone
check only_debian_12_takes_the_provider_from_backports
finish
