# shellcheck shell=bash
# Sourced by test scripts. It moves to a scratch directory, which also holds the store, and prints TAP.
# A case is a function, run by `check`; it fails at its first failing command.

set -u -o pipefail

# shellcheck disable=SC2034 # For the scripts.
script_dir=$(cd "$(dirname "$0")" && pwd)
top=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
TEST_MODULE=$(realpath "${TEST_MODULE:-$top/build/.libs/libgpuhsm.so}")
scratch=$(mktemp -d)
trap 'stop_daemons; rm -rf "$scratch"' EXIT
cd "$scratch" || exit
export LC_ALL=C
unset GPUHSM_CONF GPUHSM_SOCKET GPUHSM_SERVERS

USER_PIN=user-pin-1234
SO_PIN=so-pin-87654321
cases=0
failures=0

# start_daemon [OPTION...]: serves GPUHSM_STORE, and sets GPUHSM_SOCKET, daemon_log and daemon_pid.
# shellcheck disable=SC2120 # Only other scripts pass options.
start_daemon() {
    daemon_log=$(mktemp -p "$scratch" daemon-XXXXXX)
    export GPUHSM_SOCKET=$daemon_log.socket
    # Not a job of this shell, which a case may wait for.
    daemon_pid=$("${TEST_MODULE%/*}/../gpuhsmd" --store "$GPUHSM_STORE" "$@" >"$daemon_log" 2>&1 & echo $!)
    echo "$daemon_pid" >>"$scratch/.daemons"
    until grep -q '^gpuhsmd: serving' "$daemon_log"; do
        kill -0 "$daemon_pid" || return
        sleep 0.02
    done
}

# daemon_runs PID: and is not some later process with that id.
daemon_runs() {
    grep -qsF "$scratch" "/proc/$1/cmdline"
}

stop_daemons() {
    local pid
    [[ -e $scratch/.daemons ]] || return 0
    while read -r pid; do
        if daemon_runs "$pid"; then kill "$pid"; fi
    done <"$scratch/.daemons"
}

# use_store DIRECTORY: with TEST_DAEMON, through a daemon of its own.
use_store() {
    export GPUHSM_STORE=$1
    [[ -z ${TEST_DAEMON:-} ]] || start_daemon
}

use_store "$scratch/store" || exit

skip_all() {
    echo "1..0 # SKIP $1"
    exit 0
}

need() {
    local program
    for program; do
        command -v "$program" >/dev/null || skip_all "$program is not installed"
    done
}

# A module built with a sanitizer loads only into a program that was built with it too.
module_is_instrumented() {
    grep -qE 'lib[at]san\.so|__[at]san_init' "$TEST_MODULE"
}

need_plain_module() {
    if module_is_instrumented; then
        skip_all "the module is built with a sanitizer"
    fi
}

# Or into pkcs11-tool, given the sanitizer's runtime. What the tool itself leaks is not our concern.
need_module_for_pkcs11_tool() {
    need pkcs11-tool
    [[ -n ${TEST_SANITIZER_RUNTIME-} ]] || need_plain_module
}

pkcs11_tool() {
    LD_PRELOAD=${TEST_SANITIZER_RUNTIME:-${LD_PRELOAD-}} ASAN_OPTIONS=detect_leaks=0 pkcs11-tool "$@"
}

# check FUNCTION [ARGUMENT...]
check() {
    local status
    # Not inside a condition, where bash would ignore set -e.
    (
        set -ex
        "$@"
    ) >"$scratch/.output" 2>&1 </dev/null
    status=$?
    cases=$((cases + 1))
    if ((status == 0)); then
        echo "ok $cases - $*"
    else
        sed 's/^/# /' "$scratch/.output"
        echo "not ok $cases - $*"
        failures=$((failures + 1))
    fi
}

finish() {
    echo "1..$cases"
    ((failures == 0))
}

# refuses COMMAND...: it ends with status 1. A crash or a missing program is no refusal.
refuses() {
    local status=0
    "$@" || status=$?
    ((status == 1))
}

token_tool() {
    pkcs11_tool --module "$TEST_MODULE" --slot 0 "$@"
}

user_tool() {
    token_tool --login --pin "$USER_PIN" "$@"
}

make_token() {
    token_tool --init-token --label clients --so-pin "$SO_PIN"
    token_tool --login --login-type so --so-pin "$SO_PIN" --init-pin --new-pin "$USER_PIN"
}

# generate_key BITS ID: makes a pair on the token, and writes its public key to ID.pem.
generate_key() {
    user_tool --keypairgen --key-type "rsa:$1" --id "$2" --label "key $2"
    token_tool --read-object --type pubkey --id "$2" --output-file "$2.der"
    openssl pkey -pubin -inform DER -in "$2.der" -out "$2.pem"
}

# eventually COMMAND...: tries it until it succeeds, for up to two minutes.
eventually() {
    local deadline=$((SECONDS + 120))
    until "$@"; do
        ((SECONDS < deadline)) || return 1
        sleep 0.2
    done
}

# guide_commands PAGE [HEADING...]: the sh blocks of a page of the guide, or of those of its sections. It fails if
# there are none.
guide_commands() {
    awk -v wanted="$(printf '|%s' "${@:2}")|" '
        /^##+ / { sub(/^#+ /, ""); inside = wanted == "||" || index(wanted, "|" $0 "|") }
        /^```/ { code = $0 == "```sh"; next }
        inside && code { print; found = 1 }
        END { exit !found }' "$top/docs/guide/$1"
}

# Ends the background jobs of this shell, and waits for them. For a case's EXIT trap.
stop_jobs() {
    local job
    for job in $(jobs -p); do
        kill "$job" 2>/dev/null || true
    done
    wait
}
