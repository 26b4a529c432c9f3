# shellcheck shell=bash
# gpuhsm backup and restore. tests/module/backup.c has the cases that need the module's interface.
# shellcheck source=../support/command.sh
source "$(dirname "$0")/../support/command.sh"
need_module_for_pkcs11_tool
need sqlite3

make_backup() {
    make_samples
    gpuhsm init --token web
    cat rsa.key rsa.crt issuers.crt | gpuhsm import --token web --label rsa -
    gpuhsm import --token web --label ec ec.key
    gpuhsm backup --token web web.backup | grep 'Saved token "web": 7 objects'
    [[ $(stat -c %a web.backup) == 600 && $(echo web.backup*) == web.backup ]]
    refuses grep -a -e web -e middle web.backup
}

restores_into_an_empty_store() {
    local before
    before=$(contents)
    use_store "$scratch/new/store"
    gpuhsm restore --check web.backup
    [[ ! -e $GPUHSM_STORE ]]
    (unset GPUHSM_PIN GPUHSM_SO_PIN && gpuhsm restore web.backup)
    [[ $(contents) == "$before" ]]
    signs_as rsa rsa.key
    signs_as ec ec.key
}

restores_beside_other_tokens() {
    use_store "$scratch/busy"
    gpuhsm init --token other
    gpuhsm generate --label kept --type ec
    gpuhsm restore web.backup
    gpuhsm restore --token copy web.backup
    signs_as rsa rsa.key
    gpuhsm export --token other kept
    gpuhsm export --token copy rsa
    [[ $(gpuhsm list --tokens | grep -o 'serial=[0-9a-f]*' | sort -u | wc -l) == 3 ]]
}

# keeps_the_token ARGUMENT...: a restore that fails, with all that it says in .said.
keeps_the_token() {
    local before
    before=$(contents)
    if gpuhsm restore "$@" >.said 2>&1; then false; fi
    cat .said
    [[ $(contents) == "$before" ]]
}

replaces_only_when_told_and_allowed() {
    export GPUHSM_SO_PIN=another-so-pin
    fresh_token
    gpuhsm import --token web --label renamed rsa.key
    gpuhsm generate --label ec --id 0a0b --type ec
    keeps_the_token --yes web.backup
    grep -E 'made at [0-9]{4}-' .said
    grep 'destroyed since then come back' .said
    grep 'SO PIN comes back' .said
    grep 'user PIN comes back' .said
    grep 'lacks 2 keys' .said
    grep 'private key "ec", id 0a0b' .said
    grep -e --drop-keys .said
    keeps_the_token --drop-keys web.backup
    grep -e '--yes to replace' .said
    GPUHSM_SO_PIN=$SO_PIN changes_nothing 'SO PIN .* is wrong' restore --yes web.backup
    gpuhsm restore --yes --drop-keys web.backup | grep 'private key "ec", id 0a0b'
    [[ $(count_objects) == 7 && $(count_objects renamed) == 0 ]]
    GPUHSM_SO_PIN=$SO_PIN gpuhsm restore --yes web.backup >.said
    grep 'has every key' .said
    refuses grep PIN .said
}

a_damaged_key_stops_a_restore_only_if_the_backup_lacks_it() {
    use_store "$scratch/damaged"
    gpuhsm restore web.backup
    gpuhsm generate --label newer --type ec
    sqlite3 "$GPUHSM_STORE/store.db" "UPDATE objects SET checksum = NULL WHERE sealing = 2"
    if gpuhsm restore --yes web.backup >.said; then false; fi
    grep 'private key "newer"' .said
    sqlite3 "$GPUHSM_STORE/store.db" "UPDATE objects SET sealed = NULL, clear = NULL WHERE sealing = 2"
    if gpuhsm restore --yes web.backup >.said; then false; fi
    grep 'lacks 2 keys' .said
    grep '(private key "newer"), which is damaged' .said
    gpuhsm restore --yes --drop-keys web.backup
    sqlite3 "$GPUHSM_STORE/store.db" "UPDATE objects SET sealed = NULL, clear = NULL"
    gpuhsm restore --yes web.backup | grep 'beyond repair.*: 7'
    signs_as rsa rsa.key
}

a_refusal_names_its_cause() {
    GPUHSM_SOCKET=$scratch/no-daemon fails_with 1 'daemon at .*no-daemon: No such file' list
    [[ ${GPUHSM_SOCKET-} ]] || start_daemon
    truncate -s 300M large.backup
    fails_with 1 'too large to pass through the daemon, whose limit is 256 MiB' restore --check large.backup
}

# refuses_output PATTERN COMMAND...
refuses_output() {
    "${@:2}" >bad.backup
    changes_nothing "bad.backup: .*$1" restore --yes bad.backup
    GPUHSM_SOCKET='' GPUHSM_STORE=$scratch/never fails_with 1 "$1" restore bad.backup
    [[ ! -e never ]]
}

with_a_changed_end() {
    head -c -4 web.backup && printf 1234
}

a_failed_backup_keeps_the_old_one() {
    cp web.backup old.backup
    fails_with 1 '--yes to overwrite' backup old.backup
    GPUHSM_SO_PIN=$USER_PIN fails_with 1 'PIN is wrong' backup --yes old.backup
    GPUHSM_PASSPHRASE='' fails_with 1 'at least' backup --yes old.backup
    (trap '' XFSZ && set +x && ulimit -f 2 && fails_with 1 'old.backup: no room' backup --yes old.backup >/dev/null)
    cmp old.backup web.backup
    [[ $(echo old.backup*) == old.backup ]]
    fails_with 1 'not a regular file' backup --yes /dev/null
    GPUHSM_PASSPHRASE=wrong fails_with 1 'old.backup: wrong passphrase' restore old.backup
    fails_with 1 'use gpuhsm restore' import --label x old.backup
}

format_1_stays_readable() {
    use_store "$scratch/format-1"
    GPUHSM_PASSPHRASE='format one' gpuhsm restore "$script_dir/../data/backup-format-1.bin"
    [[ $(count_objects) == 2 && $(id_of fixture) == 01 ]]
    # The key of RFC 8032, 7.1, test 1.
    base64 -d <<<MC4CAQAwBQYDK2VwBCIEIJ1hsZ3v/VpguoRK9JLsLMREScVpezJpGXA7rAMcrn9g | openssl pkey -inform DER -out fixture.key
    signs_as fixture fixture.key
}

check make_backup
check restores_into_an_empty_store
check restores_beside_other_tokens
check replaces_only_when_told_and_allowed
check a_damaged_key_stops_a_restore_only_if_the_backup_lacks_it
check a_refusal_names_its_cause
check refuses_output truncated head -c -1 web.backup
check refuses_output damaged with_a_changed_end
check refuses_output damaged cat web.backup web.backup
check refuses_output 'not a gpuhsm backup' cat rsa.key
check a_failed_backup_keeps_the_old_one
check format_1_stays_readable
finish
