# shellcheck shell=bash
# What other processes do while a command runs: they take its label, end its login, or change its input.
# shellcheck source=../support/command.sh
source "$(dirname "$0")/../support/command.sh"
need python3

# at_once COMMAND_LINE...: runs gpuhsm with each, and prints how many succeeded.
at_once() {
    local line
    for line; do
        # shellcheck disable=SC2086 # The line is to be split.
        { gpuhsm $line >&2 && echo; } &
    done | wc -l
}

# Making an RSA key takes so long that the others overtake it after its checks.
one_key_gets_a_label() {
    local make='generate --token web --label key'
    fresh_token
    [[ $1 == in_process ]] || start_daemon
    [[ $(at_once "$make" "$make" "$make --type ec" 'import --token web --label key ec.key') == 1 ]]
    [[ $(count_objects key) == 2 ]]
    make='generate --token web --id 01 --label'
    [[ $(at_once "$make one" "$make two") == 1 && $(count_objects --id 01) == 2 ]]
    make='generate --token web --label shared --id'
    [[ $(at_once "$make 02" "$make 03") == 2 && $(count_objects shared) == 4 ]]
}

half_a_key_keeps_its_label() {
    fresh_token
    gpuhsm import --label key --id 07 ec.key
    changes_nothing 'taken by a .* key' generate --label key --type aes
    gpuhsm delete --yes --type private key
    changes_nothing 'taken by a public key' generate --label key --type ec
    changes_nothing 'taken by a public key' import --label key ed.key
    gpuhsm import --label key ec.key
    [[ $(count_objects key) == 2 && $(id_of key) == 07 ]]
}

one_token_gets_a_label() {
    fresh_token
    gpuhsm backup web.backup
    [[ $(at_once 'init --token new' 'init --token new' 'restore --token new web.backup') == 1 ]]
    [[ $(gpuhsm list --json --tokens | grep -c '"label": "new"') == 1 ]]
}

# delete_meets STATUS KEYS_LEFT ARGUMENT...: gpuhsm runs with the arguments while delete waits for its answer.
delete_meets() {
    fresh_token
    gpuhsm generate --label key --type aes
    GPUHSM_NEW_PIN=$GPUHSM_PIN python3 - "$1" "$command_path" "${@:3}" <<'END'
import os, pty, subprocess, sys

pid, terminal = pty.fork()
if pid == 0:
    os.execv(sys.argv[2], [sys.argv[2], "delete", "key"])
while os.read(terminal, 1) != b"?":
    pass
subprocess.run(sys.argv[2:], check=True)
os.write(terminal, b"yes\n")
assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == int(sys.argv[1])
END
    [[ $(count_objects) == "$2" ]]
}

# notices COMMAND KEY CHANGE: the change is Python, run while gpuhsm is stopped in its first pass over "file".
notices() {
    rm -f file.sig
    : >file
    [[ $1 == sign ]] || gpuhsm sign --key "$2" file
    python3 - "$3" "$command_path" "$1" --key "$2" file <<'END'
import glob, mmap, os, signal, subprocess, sys, time

SIZE = 64 << 20
file = os.open("file", os.O_RDWR)
os.truncate(file, SIZE)
mapped = mmap.mmap(file, 4096)
mapped[0] = 1  # further writes to this page leave the file's times alone


def position(pid):
    for link in glob.glob(f"/proc/{pid}/fd/*"):
        if os.readlink(link) == os.path.realpath("file"):
            with open(link.replace("/fd/", "/fdinfo/")) as info:
                return int(info.readline().split()[1])
    return 0


if "aged" in sys.argv[1]:
    time.sleep(4.1)
command = subprocess.Popen(sys.argv[2:], stderr=subprocess.PIPE, text=True)
while True:
    command.send_signal(signal.SIGSTOP)
    assert os.WIFSTOPPED(os.waitpid(command.pid, os.WUNTRACED)[1])
    if position(command.pid) > 0:
        break
    command.send_signal(signal.SIGCONT)
    time.sleep(0.001)
exec(sys.argv[1])
command.send_signal(signal.SIGCONT)
assert "file: the file changed while it was read" in command.stderr.read() and command.wait() == 1
END
    [[ $1 == verify || ! -e file.sig ]]
}

signs_pipes_and_devices() {
    echo message | gpuhsm sign --key "$1" --directory "$1.signatures" /dev/stdin /dev/null
    echo message | gpuhsm verify --key "$1" --directory "$1.signatures" /dev/stdin /dev/null
}

check openssl genpkey -algorithm EC -pkeyopt group:P-256 -out ec.key
check openssl genpkey -algorithm ED25519 -out ed.key
check one_key_gets_a_label in_process
check one_key_gets_a_label through_the_daemon
check half_a_key_keeps_its_label
check one_token_gets_a_label
check delete_meets 1 1 pin --reset
check delete_meets 0 0 delete --yes key
check gpuhsm init --token web
check gpuhsm import --label ec ec.key
check gpuhsm import --label ed ed.key
check notices sign ec 'os.pwrite(file, b"x", 0)'
check notices sign ec 'os.pwrite(file, b"x", SIZE)'
check notices sign ec 'os.truncate(file, SIZE // 2)'
check notices sign ec 'open("new", "w").close(); os.rename("new", "file")'
check notices sign ec 'mapped[0] = 2'
check notices sign ec 'mapped[0] = 2 # aged'
check notices sign ed 'mapped[0] = 2'
check notices verify ec 'os.pwrite(file, b"x", 0)'
check signs_pipes_and_devices ec
check signs_pipes_and_devices ed
finish
