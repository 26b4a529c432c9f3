#!/usr/bin/env bash
# gpuhsm check, on stores that the sqlite3 shell has damaged.
# shellcheck source=../support/command.sh
source "$(dirname "$0")/../support/command.sh"
need sqlite3

# Objects 1 and 2 are the halves of "www", and 3 and 4 those of "mail".
two_keys() {
    fresh_token
    gpuhsm generate --token web --type P-256 --label www
    gpuhsm generate --token web --type P-256 --label mail
}

damage() {
    sqlite3 "$GPUHSM_STORE/store.db" "$1"
}

# reports PATTERN ARGUMENT...
reports() {
    local status=0
    gpuhsm check "${@:2}" >.report 2>&1 || status=$?
    cat .report
    [[ $status == 1 ]]
    grep -qE -- "$1" .report
}

a_sound_store_passes() {
    two_keys
    [[ $(gpuhsm check) == 'store: sound'$'\n''token "web": 4 objects (2 not opened without a login), sound' ]]
    [[ $(gpuhsm check --token web) == *'token "web": 4 objects, sound' ]]
    [[ $(GPUHSM_PIN=wrong gpuhsm check --so) == *'4 objects, sound' ]]
    GPUHSM_SOCKET='' GPUHSM_STORE=$scratch/none gpuhsm check --repair
    [[ ! -e $scratch/none ]]
}

a_damaged_key_is_named_and_the_rest_stays_usable() {
    two_keys
    damage 'UPDATE objects SET sealed = substr(sealed, 2) WHERE id = 2'
    reports 'object 2 \(private\) fails its checksum'
    reports 'object 2 \(private key "www"\) fails its checksum; a repair removes it' --token web
    [[ $(count_objects mail) == 2 ]]
    if gpuhsm list --token web; then false; fi

    reports 'name it with --token' --repair --yes
    reports '--yes' --token web --repair
    gpuhsm check --token web --repair --yes >repaired
    [[ $(count_objects) == 3 ]]
    [[ $(sqlite3 "$(sed -n 's/^The rows as they were are kept in //p' repaired)" 'SELECT id FROM objects') == 2 ]]
}

a_lost_token_comes_back() {
    two_keys
    damage 'DELETE FROM tokens'
    reports 'token in slot 0 is missing'
    gpuhsm check --repair --yes
    [[ $(gpuhsm list --json --token recovered-0 | grep -c '"type"') == 4 ]]
}

a_store_that_cannot_be_opened_is_an_error() {
    unset TEST_DAEMON GPUHSM_SOCKET # a daemon would have it open already
    fresh_token
    damage 'PRAGMA user_version = 99'
    cp "$GPUHSM_STORE/store.db" before
    reports 'has format 99' --repair --yes
    cmp "$GPUHSM_STORE/store.db" before
    damage 'PRAGMA user_version = 2'
    truncate -s 8192 "$GPUHSM_STORE/store.db"
    reports 'store.db: .*malformed'
    : >"$GPUHSM_STORE/store.db"
    reports 'store.db is damaged, or is not a gpuhsm store'
}

what_the_sqlite_shell_does_to_a_file_is_harmless_or_explained() {
    two_keys
    damage 'VACUUM; ANALYZE'
    mkdir copy
    damage '.backup copy/store.db'
    GPUHSM_SOCKET='' GPUHSM_STORE=$PWD/copy gpuhsm check --token web
    damage 'PRAGMA journal_mode = WAL'
    reports 'WAL mode; undo that'
    damage 'PRAGMA journal_mode = DELETE'
    gpuhsm check --token web
}

check a_sound_store_passes
check a_damaged_key_is_named_and_the_rest_stays_usable
check a_lost_token_comes_back
check a_store_that_cannot_be_opened_is_an_error
check what_the_sqlite_shell_does_to_a_file_is_harmless_or_explained
finish
