#!/usr/bin/env bash
# gpuhsm pin: locks, and tokens of each format.
# shellcheck source=../support/command.sh
source "$(dirname "$0")/../support/command.sh"
need python3

# pin_states list|status: the two PINs of the first token, from the JSON.
pin_states() {
    gpuhsm "$1" --json | python3 -c 'import json, sys; t = json.load(sys.stdin)["tokens"][0]; print(t["pin"], t["so_pin"])'
}

# locks [--so]
locks() {
    local guess=(env GPUHSM_PIN=wrong GPUHSM_SO_PIN=wrong "$command_path" check --token web "$@")
    for _ in {1..8}; do
        "${guess[@]}" 2>>early && return 1
    done
    [[ $(grep -c 'the PIN is wrong$' early) == 8 ]]
    rm early
    "${guess[@]}" 2>ninth && return 1
    grep 'one last try' ninth
    "${guess[@]}" 2>tenth && return 1
    grep 'warning: this is the last try' tenth
    grep -- 'gpuhsm pin --unlock' tenth
}

locks_show_and_the_owner_clears_them() {
    fresh_token
    gpuhsm generate --token web --label key --type ec
    locks
    locks --so
    fails_with 1 'PIN is locked' list --token web
    [[ $(pin_states list) == 'locked locked' && $(pin_states status) == 'locked locked' ]]
    [[ $(gpuhsm list) == *'PIN locked, SO PIN locked'* ]]
    [[ $(gpuhsm check | grep -c 'is locked') == 2 && $(gpuhsm status | grep -c 'is locked') == 2 ]]

    GPUHSM_SO_PIN=wrong fails_with 1 'PIN is wrong' pin --unlock --so
    fails_with 2 'leave out' pin --unlock --reset
    gpuhsm pin --unlock --so
    [[ $(pin_states list) == 'locked ready' ]]
    GPUHSM_NEW_PIN=$USER_PIN gpuhsm pin --reset
    [[ $(pin_states list) == 'ready ready' && $(count_objects --label key) == 2 ]]
}

a_change_that_the_disk_fails_says_to_keep_both_pins() {
    fresh_token
    (trap '' XFSZ && set +x && ulimit -f 2 && GPUHSM_NEW_PIN=changed fails_with 1 'keep both' pin >/dev/null)
    gpuhsm check --token web
}

# The files every-kind-format-N were made by the first version with that format. Never regenerate them.
load_store() {
    use_store "$(mktemp -d -p "$scratch")"
    python3 -c 'import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.stdin.read())' \
        "$GPUHSM_STORE/store.db" <"$script_dir/../data/every-kind-format-$1.sql"
}

# is_whole [--so]
is_whole() {
    local label
    [[ $(gpuhsm check --token web "$@") == *'"web": 13 objects, sound' ]]
    [[ $(count_objects) == 13 && $(count_objects --type data) == 2 ]]
    echo message >message
    for label in rsa ec; do
        gpuhsm sign --token web --key $label --force message
        openssl dgst -sha256 -verify <(gpuhsm export --token web --type public $label) -signature message.sig message
    done
}

# a_store_opens_whole FORMAT [--so]
a_store_opens_whole() {
    load_store "$1"
    is_whole "${@:2}"
}

a_backup_opens_whole() {
    use_store "$(mktemp -d -p "$scratch")"
    gpuhsm restore "$script_dir/../data/every-kind-format-$1.bin"
    GPUHSM_NEW_PIN=changed gpuhsm pin
    GPUHSM_PIN=changed is_whole --so
}

a_change_in_format_1_needs_the_other_role_or_says_so() {
    load_store 1
    (unset GPUHSM_SO_PIN && GPUHSM_NEW_PIN=second gpuhsm pin) 2>said
    grep 'warning: the old PIN' said
    [[ $(gpuhsm check 2>&1) == *'still opens later keys'* ]]
    GPUHSM_PIN=second GPUHSM_NEW_PIN=third gpuhsm pin 2>said
    grep 'the old PIN opens no later key' said
    GPUHSM_PIN=third GPUHSM_NEW_PIN=fourth gpuhsm pin 2>said
    [[ $(<said) != *gpuhsm:* && $(gpuhsm check 2>&1) != *'later keys'* ]]
}

check locks_show_and_the_owner_clears_them
check a_change_that_the_disk_fails_says_to_keep_both_pins
check a_store_opens_whole 1
check a_store_opens_whole 1 --so
check a_store_opens_whole 2
check a_backup_opens_whole 1
check a_backup_opens_whole 2
check a_change_in_format_1_needs_the_other_role_or_says_so
finish
