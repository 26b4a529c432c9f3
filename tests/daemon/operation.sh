# shellcheck shell=bash
# gpuhsmd as its operator meets it: options, the socket, the audit log and the metrics.
unset TEST_DAEMON
# shellcheck source=../support/command.sh
source "$(dirname "$0")/../support/command.sh"
need python3

gpuhsmd=${TEST_MODULE%/*}/../gpuhsmd

# refuses_to_start STATUS PATTERN ARGUMENT...
refuses_to_start() {
    local status=0
    timeout 60 "$gpuhsmd" "${@:3}" 2>errors || status=$?
    cat errors
    [[ $status == "$1" && $(wc -l <errors) == 1 ]]
    grep -qE -- "^gpuhsmd: .*$2" errors
}

wrong_options_and_settings_are_named() {
    refuses_to_start 2 '"--sockets" is no option' --sockets s
    refuses_to_start 2 '"-xy" is no option' --socket s -xy
    refuses_to_start 2 '"extra" is no option' --socket s extra
    refuses_to_start 2 '"--store" needs a value' --store
    refuses_to_start 2 '--store needs a value' --store=
    refuses_to_start 1 'no socket'
    GPUHSM_STORE='' refuses_to_start 1 'no store' --socket s
    refuses_to_start 1 'at most 107 bytes' --socket "$(printf 's%.0s' {1..120})"
    refuses_to_start 1 'absent/s' --socket absent/s
    refuses_to_start 1 'audit log' --socket s --audit absent/audit
    GPUHSM_ALLOW='no-such-user: web' refuses_to_start 1 '"no-such-user" is no user' --socket s
    GPUHSM_ALLOW='root' refuses_to_start 1 'must read USER' --socket s
    GPUHSM_ALLOW=': web' refuses_to_start 1 'no user or group' --socket s
    GPUHSM_CLIENT_MIB=0 refuses_to_start 1 'number from 1 to' --socket s
    GPUHSM_ENGINE=cuda CUDA_VISIBLE_DEVICES='' refuses_to_start 1 'no engine' --socket s
    [[ ! -e s ]]
}

it_takes_no_path_that_is_in_use() {
    echo precious >file
    refuses_to_start 1 'is no socket' --socket file
    grep precious file
    start_daemon
    refuses_to_start 1 'another daemon' --socket "$GPUHSM_SOCKET"
    gpuhsm list --json
}

a_missing_daemon_is_named() {
    GPUHSM_SOCKET=$scratch/absent fails_with 1 "daemon at $scratch/absent" list
    GPUHSM_SOCKET=$scratch/absent refuses gpuhsm status 2>errors
    grep 'No such file' errors
    refuses gpuhsm status --prometheus 2>errors
    grep 'only a daemon' errors
}

bench_keeps_out_of_the_daemon_that_the_settings_name() {
    GPUHSM_STORE=$scratch/untouched
    start_daemon
    echo "socket = $GPUHSM_SOCKET" >settings
    GPUHSM_SOCKET='' GPUHSM_CONF=settings gpuhsm bench --interface blocking --bits 1024 --seconds 0.1
    [[ ! -e $GPUHSM_STORE ]]
}

it_serves_a_socket_that_is_passed() {
    trap stop_jobs EXIT
    python3 - "$gpuhsmd" <<'END' &
import os, socket, sys
listener = socket.socket(socket.AF_UNIX)
listener.bind("passing")
listener.listen()
os.rename("passing", "passed")
os.dup2(listener.fileno(), 3)
os.set_inheritable(3, True)
os.environ.update(LISTEN_PID=str(os.getpid()), LISTEN_FDS="1")
os.execv(sys.argv[1], sys.argv[1:])
END
    eventually test -S passed
    GPUHSM_SOCKET=passed gpuhsm list --json
    kill $!
    wait $!
    [[ -S passed ]]
}

the_audit_log_has_logins_and_changes_and_no_secret() {
    GPUHSM_STORE=$scratch/audited
    start_daemon --audit audit
    gpuhsm init --token web
    gpuhsm generate --label $'a "key"\\' --id 0a0b --type ed25519
    GPUHSM_PIN=a-wrong-pin refuses gpuhsm list --token web
    mv audit rotated
    gpuhsm backup web.backup
    gpuhsm delete --yes --id 0a0b
    [[ $(stat -c %a audit) == 600 ]]
    refuses grep -e "$USER_PIN" -e "$SO_PIN" -e a-wrong-pin -e "$GPUHSM_PASSPHRASE" audit rotated "$daemon_log"
    python3 - <<'END'
import json, os
lines = [json.loads(line) for name in ("rotated", "audit") for line in open(name)]
lines = [line for line in lines if line["call"] != "client_end"]
assert all(line["uid"] == os.getuid() and line["token"] == "web" for line in lines), lines
calls = [line["call"] for line in lines]
assert {"C_InitToken", "C_InitPIN", "write_backup"} <= set(calls), calls
assert [(line["call"], line["role"], line["rv"]) for line in lines if not line["ok"]] == [("C_Login", "user", "0xa0")]
made = [line["made"] for line in lines if "made" in line]
gone = [line["object"] for line in lines if line["call"] == "C_DestroyObject"]
assert sorted(key["class"] for key in made) == ["private key", "public key"], made
assert all(key["label"] == 'a "key"\\' and key["id"] == "0a0b" and key in gone for key in made), (made, gone)
END
}

a_line_that_the_audit_log_cannot_take_is_kept_and_counted() {
    GPUHSM_STORE=$scratch/unaudited
    mkdir logs
    start_daemon --audit logs/audit
    rm -r logs
    gpuhsm init --token web
    grep 'cannot write to the audit log.*C_InitToken' "$daemon_log"
    gpuhsm status --prometheus | grep '^gpuhsm_lost_audit_records_total [1-9]'
}

status_counts_the_work_of_all_clients() {
    GPUHSM_STORE=$scratch/watched
    start_daemon
    GPUHSM_STORE=$scratch/not-the-daemons
    gpuhsm init --token web
    gpuhsm generate --label www
    touch one two three
    gpuhsm sign one two three
    gpuhsm status --prometheus >metrics
    grep -x 'gpuhsm_rsa_operations_total{key="private",device="cpu"} 3' metrics
    grep -x 'gpuhsm_batch_requests_total 3' metrics
    grep -x 'gpuhsm_engine_info{engine="cpu"} 1' metrics
    refuses grep -vxE '# (HELP|TYPE) gpuhsm_[a-z_]+ .+|gpuhsm_[a-z_]+(\{[a-z]+="[^"]+"(,[a-z]+="[^"]+")*\})? [0-9.e+-]+' metrics
}

status_shows_rates_under_load() {
    trap stop_jobs EXIT
    GPUHSM_STORE=$scratch/watched
    start_daemon
    GPUHSM_STORE=$scratch/not-the-daemons
    gpuhsm init --token busy
    "$command_path" bench --module "$TEST_MODULE" --token busy --threads 2 --seconds 600 &
    eventually sh -c "'$command_path' status | grep '^Latency: mean'"
    gpuhsm status --json >status.json
    python3 - <<'END'
import json
status = json.load(open("status.json"))
live = status["daemon"]
assert status["store"].endswith("/watched") and live["clients"] >= 2, status
assert live["cpu_private_per_s"] > 0 == live["gpu_private_per_s"] and live["mean_flight_size"] is None, live
assert type(live["gpu_private_per_s"]) is int, live
assert 0 < live["p50_within_ms"] <= live["p99_within_ms"], live
END
}

# With copies of the programs, because that user may be unable to reach the build.
another_user_checks_the_token_named_for_them() {
    GPUHSM_STORE=$scratch/shared
    GPUHSM_ALLOW='61001: web' start_daemon
    gpuhsm init --token other
    gpuhsm init --token web
    chmod a+x "$scratch"
    install -D -t guest "${TEST_MODULE%/*}/gpuhsm" "$TEST_MODULE"
    local guest=(setpriv --reuid 61001 --regid 61001 --clear-groups env LD_LIBRARY_PATH=guest guest/gpuhsm)
    "${guest[@]}" check --token web | grep 'token "web".*sound'
    "${guest[@]}" check >report
    grep 'store: not checked' report
    [[ $(grep -c ^token report) == 1 ]]
}

pin_counts_the_clients_that_have_the_old_one() {
    GPUHSM_STORE=$scratch/stale
    start_daemon
    gpuhsm init --token web
    gpuhsm generate --type ec:p256 --label key
    coproc signer { gpuhsm sign --digests -; }
    printf '%064d\n' 0 >&"${signer[1]}"
    read -r <&"${signer[0]}"
    GPUHSM_NEW_PIN=changed gpuhsm pin 2>said
    grep '1 client of the daemon is still logged in with an old PIN' said
}

check wrong_options_and_settings_are_named
check it_takes_no_path_that_is_in_use
check a_missing_daemon_is_named
check bench_keeps_out_of_the_daemon_that_the_settings_name
check it_serves_a_socket_that_is_passed
check the_audit_log_has_logins_and_changes_and_no_secret
check a_line_that_the_audit_log_cannot_take_is_kept_and_counted
if ((EUID == 0)) && command -v setpriv >/dev/null; then
    check another_user_checks_the_token_named_for_them
fi
check pin_counts_the_clients_that_have_the_old_one
check status_counts_the_work_of_all_clients
if module_is_instrumented; then
    echo "ok $((++cases)) - status_shows_rates_under_load # SKIP bench cannot load an instrumented module"
else
    check status_shows_rates_under_load
fi
finish
