# shellcheck shell=bash
# No output takes the place of a store, and a signal leaves no draft and no silent terminal.
# shellcheck source=../support/command.sh
source "$(dirname "$0")/../support/command.sh"
need python3

prepare() {
    gpuhsm init --token web
    gpuhsm generate --label key --type ec
    gpuhsm bench --interface libcrypto --bits 1024 --threads 1 --seconds 0.05 --json >results
    mkdir other damaged
    cp store/store.db other/renamed
    echo 'no header' >damaged/store.db
    ln -s store/store.db symbolic
    ln -s damaged/store.db to_damaged
    ln -s store folder
    ln store/store.db hard
}

spares() {
    changes_nothing 'gpuhsm store' export --yes --output "$1" key
    fails_with 1 'gpuhsm store' backup --yes "$1"
    refuses gpuhsm bench --svg "$1" results
    [[ $(ls store) == store.db && $(ls other) == renamed && $(<damaged/store.db) == 'no header' ]]
}

signatures_spare_the_store() {
    ln -s store/store.db results.sig
    changes_nothing 'gpuhsm store' sign --force results
    changes_nothing 'gpuhsm store' sign --directory store/store.db-journal results
}

redirections_spare_the_store() {
    cp store/store.db before
    refuses setsid --wait "$command_path" export key >>hard
    (set +x && refuses gpuhsm export absent 2<>store/store.db)
    cmp before store/store.db
}

# leaves_no_draft SIGNAL PATTERN ARGUMENT...: the signal comes while a file in "out" matches the pattern.
leaves_no_draft() {
    rm -rf out && mkdir out
    python3 - "$1" "$2" "$command_path" "${@:3}" <<'END'
import glob, os, signal, subprocess, sys, time

number, pattern = signal.Signals[sys.argv[1]], "out/" + sys.argv[2]
signal.signal(number, signal.SIG_DFL)


def stopped_at_a_draft():
    command = subprocess.Popen(sys.argv[3:])
    while True:
        os.kill(command.pid, signal.SIGSTOP)
        status = os.waitpid(command.pid, os.WUNTRACED)[1]
        if not os.WIFSTOPPED(status):
            assert status == 0
            return None
        if glob.glob(pattern):
            return command
        os.kill(command.pid, signal.SIGCONT)
        time.sleep(0.0002)


# A quick command may finish between two looks.
command = next(filter(None, (stopped_at_a_draft() for _ in range(100))))
command.send_signal(number)
command.send_signal(signal.SIGCONT)
assert command.wait() == -number and not glob.glob(pattern)
END
}

sign_leaves_no_draft() {
    yes results | head -n 20000 >names || true
    leaves_no_draft "$1" '.gpuhsm-*' sign --force --directory out --files names
}

# The limit on a file's size sends its signal while the new store is being written.
the_first_init_leaves_no_draft() {
    local status=0
    use_store "$scratch/first"
    (set +x && ulimit -f 1 && exec "$command_path" init --token web &>/dev/null) || status=$?
    [[ $(kill -l "$status") == XFSZ && -d $scratch/first && -z $(ls -A "$scratch/first") ]]
}

echo_comes_back() {
    python3 - "$1" "$command_path" <<'END'
import os, pty, signal, sys, termios

number = signal.Signals[sys.argv[1]]
signal.signal(number, signal.SIG_DFL)
del os.environ["GPUHSM_PIN"]
pid, terminal = pty.fork()
if pid == 0:
    os.execv(sys.argv[2], [sys.argv[2], "list", "--token", "web"])
while os.read(terminal, 1) != b":":
    pass
assert not termios.tcgetattr(terminal)[3] & termios.ECHO
os.kill(pid, number)
assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -number
assert termios.tcgetattr(terminal)[3] & termios.ECHO
END
}

check prepare
for path in store/store.db folder/store.db-journal symbolic hard other/renamed other/renamed-journal to_damaged; do
    check spares $path
done
check signatures_spare_the_store
check redirections_spare_the_store
check sign_leaves_no_draft SIGINT
check sign_leaves_no_draft SIGHUP
check leaves_no_draft SIGTERM '*.new-*' backup --yes out/backup
check leaves_no_draft SIGPIPE '*.new-*' backup --yes out/backup
check the_first_init_leaves_no_draft
check echo_comes_back SIGINT
check echo_comes_back SIGTERM
finish
