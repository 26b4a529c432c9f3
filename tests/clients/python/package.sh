# shellcheck shell=bash
# The Python package: built and installed as a user would, then its cases, and the guide to a JWT service.
# shellcheck source=../../support/tap.sh
source "$(dirname "$0")/../../support/tap.sh"
need cc curl openssl
need_plain_module

# The first in PATH may be one that does not see the system's packages.
needs='import importlib.util as u, os, sys, sysconfig
sys.exit(not all(map(u.find_spec, "cryptography jwt pip setuptools wheel".split()))
    or not os.path.exists(sysconfig.get_path("include") + "/Python.h"))'
for python in "${PYTHON:-/usr/bin/python3}" "$(command -v python3)" ''; do
    [[ -n $python ]] || skip_all "no Python has its headers, pip, setuptools, wheel, PyJWT and cryptography"
    if "$python" -c "$needs" 2>/dev/null; then break; fi
done

mkdir bin
printf '#!/bin/sh\nexec "%s" "$@"\n' "$python" >bin/python3
chmod +x bin/python3
export PATH=$scratch/bin:${TEST_MODULE%/*}/..:$PATH PYTHONPATH=$scratch/site no_proxy='*'
export GPUHSM_MODULE=$TEST_MODULE GPUHSM_PIN=$USER_PIN GPUHSM_SO_PIN=$SO_PIN GPUHSM_ENGINE=cpu
export TEST_MODULE
unset GPUHSM_LOG

# pip makes a wheel of the sdist, and installs that.
it_installs_from_its_sdist() {
    mkdir tree
    cp -R "$top/python" "$top/include" tree
    chmod -R u+w tree
    (cd tree/python && python3 -c 'from setuptools import build_meta; build_meta.build_sdist("../..")')
    rm -r tree
    CFLAGS='-O2 -Wall -Wextra -Wconversion -Wshadow -Werror' \
        python3 -m pip install --no-index --no-build-isolation --no-cache-dir --target site gpuhsm-*.tar.gz
    ls site/gpuhsm/{py.typed,_native.pyi,_native.abi3.so}
    grep '^Tag: cp310-abi3-' site/gpuhsm-*/WHEEL
    grep -x "Version: $(gpuhsm --version | cut -d ' ' -f 2)" site/gpuhsm-*/METADATA
}

the_keys_are_made() {
    local type
    gpuhsm init --token web
    for type in rsa ec ec:P-384 ec:P-521 ec:secp256k1 ed25519 ed448 x25519; do
        gpuhsm generate --label $type --type $type
    done
    openssl genrsa 1024 | gpuhsm import --label weak -
}

it_finds_the_module() {
    local program='import gpuhsm; gpuhsm.open().key("ec")'
    GPUHSM_MODULE='' LD_LIBRARY_PATH=${TEST_MODULE%/*} python3 -c "$program"
    GPUHSM_MODULE=libc.so.6 refuses python3 -c "$program" 2>errors
    grep 'some other library.*set GPUHSM_MODULE' errors
}

cases_pass() {
    PYTHONPATH+=:$script_dir python3 -B -W error::ResourceWarning -m unittest "$@"
}

cases_pass_on_a_stub() {
    # shellcheck disable=SC2046 # Several flags.
    cc -shared -fPIC -I"$top/include" $(pkg-config --cflags p11-kit-1) "$script_dir/stub_module.c" -o stub.so \
        -Wl,--no-as-needed,-rpath,"${TEST_MODULE%/*}" "$TEST_MODULE"
    GPUHSM_MODULE=$PWD/stub.so cases_pass "$@"
}

cases_pass_through_the_daemon() {
    start_daemon
    cases_pass "$@"
}

the_benchmark_fails_without_a_gpu() {
    GPUHSM_ENGINE=auto CUDA_VISIBLE_DEVICES='' refuses python3 "$top/tests/bench/python.py" >table 2>errors
    grep 'CUDA cannot run' errors
    [[ ! -s table ]]
}

# follow HEADING...: runs the sh blocks of those sections of the guide.
follow() {
    local heading
    for heading; do
        guide_commands jwt.md "$heading" >section
        # shellcheck source=/dev/null
        source ./section
    done
}

# A client that verifies without a pause, from before the rotation until it has seen the new key.
# It stops at its first failure.
watch_rotation() {
    exec python3 -c '
import check
old = new = check.fetch_and_verify()
open("watching", "w").close()
while new == old:
    new = check.fetch_and_verify()'
}

the_guide_rotates_a_key_under_load() {
    local watcher
    mkdir guide
    cd guide
    printf %s "$USER_PIN" >pin.txt
    unset GPUHSM_PIN
    PORT=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
    export PORT
    trap stop_jobs EXIT
    follow 'Make a key' 'Run the service' 'Verify a token'
    curl -sS "http://127.0.0.1:$PORT/token" >old.jwt
    watch_rotation &
    watcher=$!
    eventually test -e watching
    follow 'Rotate the key'
    wait $watcher
    python3 -c 'import check; check.verify(open("old.jwt").read())'
    follow 'Retire the old key'
    refuses python3 -c 'import check; check.verify(open("old.jwt").read())' 2>errors
    grep 'Unable to find a signing key' errors
    follow 'Stop the service'
}

check it_installs_from_its_sdist
check the_keys_are_made
check it_finds_the_module
check cases_pass signing logins
check cases_pass_on_a_stub batching
check cases_pass_through_the_daemon signing logins -k pyjwt -k second_open -k child_signs -k other_code -k restarted
check the_benchmark_fails_without_a_gpu
check the_guide_rotates_a_key_under_load
finish
