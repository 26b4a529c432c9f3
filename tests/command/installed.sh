# shellcheck shell=bash
# What make install leaves, staged and then used in place of the build tree.
# shellcheck source=../support/command.sh
source "$(dirname "$0")/../support/command.sh"
need make
need_plain_module

stage=$scratch/stage

# staged_make TARGET [VARIABLE=VALUE...]
staged_make() {
    MAKEFLAGS='' make -C "$(dirname "$TEST_MODULE")/.." DESTDIR="$stage" "$@"
}

# staged PATTERN: the one installed file whose path ends so.
staged() {
    find "$stage" -type f -path "*/$1" | grep .
}

use_the_staged_copy() {
    command_path=$(staged bin/gpuhsm)
    LD_LIBRARY_PATH=$(dirname "$(staged libgpuhsm.so)")${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    export LD_LIBRARY_PATH
}

the_command_signs() {
    use_the_staged_copy
    echo message >message
    gpuhsm init --token web
    gpuhsm generate --label www --id 01
    gpuhsm export --output www.pub www
    gpuhsm sign message
    openssl dgst -sha256 -verify www.pub -signature message.sig message
}

pkcs11_tool_loads_it_by_name() {
    use_the_staged_copy
    pkcs11-tool --module libgpuhsm.so --pin "$USER_PIN" --sign --id 01 -m SHA256-RSA-PKCS -i message -o tool.sig
    cmp tool.sig message.sig
}

the_module_file_names_the_module() {
    [[ $stage$(sed -n 's/^module: //p' "$(staged gpuhsm.module)") == $(staged libgpuhsm.so) ]]
}

the_service_names_the_daemon() {
    [[ $stage$(sed -n 's/^ExecStart=\([^ ]*\).*/\1/p' "$(staged gpuhsmd.service)") == $(staged bin/gpuhsmd) ]]
}

the_units_are_well_formed() {
    cp "$(staged gpuhsmd.socket)" "$(staged gpuhsmd.service)" .
    install -D -m 644 "$(staged gpuhsm/network.conf)" gpuhsmd.service.d/network.conf
    sed -i "s|^ExecStart=|&$stage|" gpuhsmd.service
    [[ -z $(systemd-analyze verify --man=no ./gpuhsmd.socket ./gpuhsmd.service 2>&1) ]]
}

only_a_system_prefix_writes_outside_itself() {
    stage=$scratch/private
    staged_make install-data-local prefix=/opt/mine P11_KIT_DIR= datadir=/opt/mine/share
    [[ $(staged gpuhsm.module) == "$stage"/opt/mine/* ]]
    stage=$scratch/system
    staged_make install-data-local prefix=/usr/local P11_KIT_DIR= P11_KIT_SYSTEM_DIR=/its/own
    [[ $(staged gpuhsm.module) == "$stage"/its/own/* ]]
}

the_man_pages_are_well_formed() {
    local page
    for page in man1/gpuhsm.1 man3/gpuhsm_batch.3 man5/gpuhsm.conf.5 man7/libgpuhsm.7 man8/gpuhsmd.8; do
        page=$(staged $page)
        [[ -z $(groff -man -ww -z "$page" 2>&1) ]]
    done
}

the_man_page_has_every_command_and_option() {
    local name option
    sed 's/\\-/-/g' "$(staged gpuhsm.1)" >page
    for name in $(gpuhsm --help | sed -n 's/^  \([a-z]\+\)  .*/\1/p'); do
        grep -E "^\.SS .*\b$name\b" page
        for option in $(gpuhsm "$name" --help | sed -n 's/^  \(--[-a-z]\+\).*/\1/p'); do
            grep -qE -- "$option([^-a-z]|$)" page
        done
    done
}

the_man_page_has_every_setting() {
    local name
    sed -n 's/.*\.name = PREFIX "\([A-Z_]*\)".*/GPUHSM_\1/p' "$top/common/config.c" | grep . >settings
    while read -r name; do
        grep -w "$name" "$(staged gpuhsm.conf.5)"
    done <settings
}

# completes EXPECTED WORD...: the last word is the one being typed.
completes() {
    local COMP_WORDS=(gpuhsm "${@:2}") COMP_CWORD=$(($# - 1)) COMPREPLY
    # shellcheck source=../../completion/gpuhsm
    source "$(staged completions/gpuhsm)"
    set +e # as in an interactive shell
    _gpuhsm gpuhsm
    set -e
    [[ ${COMPREPLY[*]} == "$1" ]]
}

uninstalling_leaves_no_file() {
    staged_make uninstall
    refuses staged '*'
}

# check_with PROGRAM FUNCTION
check_with() {
    if command -v "$1" >/dev/null; then
        check "$2"
    else
        echo "ok $((++cases)) - $2 # SKIP $1 is not installed"
    fi
}

check staged_make install
check the_command_signs
check_with pkcs11-tool pkcs11_tool_loads_it_by_name
check the_module_file_names_the_module
check the_service_names_the_daemon
check_with systemd-analyze the_units_are_well_formed
check only_a_system_prefix_writes_outside_itself
check_with groff the_man_pages_are_well_formed
check the_man_page_has_every_command_and_option
check the_man_page_has_every_setting
check completes 'init import' i
check completes '--pin-file --passphrase-file' import --p
check completes web list --token w
check completes www delete --token = web ''
check uninstalling_leaves_no_file
finish
