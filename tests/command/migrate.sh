# shellcheck shell=bash
# gpuhsm migrate: finding the token, its PINs, damage and interruptions. tests/module/migration has the objects.
# shellcheck source=../support/command.sh
source "$(dirname "$0")/../support/command.sh"
need softhsm2-util sqlite3 python3

# It is in the clear only in a public key.
curve=$'\x06\x08\x2a\x86\x48\xce'

# old_token LABEL [PIN]: adds a token with the key "ec" to the folder "tokens", and sets `old` to its folder.
old_token() {
    local pin=${2:-$USER_PIN}
    mkdir -p new tokens
    echo "directories.tokendir = $PWD/new" >softhsm2.conf
    SOFTHSM2_CONF=softhsm2.conf softhsm2-util --init-token --free --label "$1" --so-pin "$SO_PIN" --pin "$pin"
    SOFTHSM2_CONF=softhsm2.conf softhsm2-util --import "$scratch/ec.key" --token "$1" --label ec --id 01 --pin "$pin"
    old=tokens/$(ls new)
    mv new/* tokens
}

old_database() {
    old='tokens/a?b %41#'
    mkdir -p "$old"
    sqlite3 database <"$top/tests/data/softhsm.sql"
    mv database "$old/sqlite3.db"
}

change_database() {
    (cd "$old" && sqlite3 sqlite3.db "$1")
}

# Gives the case a folder and an empty store of its own.
begin() {
    cd "$(mktemp -d -p "$scratch")"
    export GPUHSM_STORE=$PWD/store
    unset GPUHSM_SOCKET
}

has_no_token() {
    [[ $(gpuhsm list --json --tokens) != *'"label"'* ]]
}

# stops_with PATTERN ARGUMENT...
stops_with() {
    refuses setsid --wait "$command_path" migrate "${@:2}" 2>errors
    grep -E -- "$1" errors
    has_no_token
}

snapshot() {
    find tokens -printf '%p %s %T@ %C@\n' | sort
}

the_source_is_left_alone() {
    begin
    "$@"
    chmod -R a-w tokens
    snapshot >before
    gpuhsm migrate tokens | grep -E '^Migrated ([23]) of \1 objects to pkcs11:.*token=web$'
    snapshot | cmp before -
    chmod -R u+w tokens
    echo message >message
    gpuhsm sign --key ec message
    gpuhsm verify --key ec message
    gpuhsm check --token web --so
    changes_nothing 'has a token "web" already, which was migrated from this one' migrate tokens
    gpuhsm migrate --token copy "$old" 2>errors
    grep 'is labelled "web"; its copy will be "copy"' errors
    [[ $(gpuhsm list --tokens | grep -o 'serial=[0-9a-f]*' | sort -u | wc -l) == 2 ]]
}

one_of_several_tokens_is_chosen() {
    begin
    stops_with 'missing: cannot open the folder' missing
    stops_with 'no SoftHSM 2 token is here' .
    old_token $'evil\e[2J'
    old_token web
    touch tokens/notes
    stops_with 'several tokens are here' tokens
    grep -F '"evil\x1b[2J" in tokens/' errors
    stops_with 'no token here has that label' --token mail tokens
    old_token web
    stops_with 'several tokens here have that label' --token web tokens
    gpuhsm migrate "$old/"
    gpuhsm export --token web ec | cmp - <(openssl pkey -in "$scratch/ec.key" -pubout)
    gpuhsm migrate --token $'evil\e[2J' tokens | grep -i 'token=evil%1b'
}

the_pin_is_checked_and_stays_unless_replaced() {
    begin
    old_token web ' pässword '
    stops_with 'the PIN is wrong' tokens
    GPUHSM_PIN=' pässword ' GPUHSM_SO_PIN=abc stops_with 'SO PIN must have 4 to 255 bytes' tokens
    GPUHSM_PIN=' pässword ' gpuhsm migrate tokens
    GPUHSM_PIN=' pässword ' gpuhsm list --token web | grep private
    GPUHSM_PIN=' pässword ' gpuhsm migrate --token other --new-pin-file <(echo "$USER_PIN") "$old"
    gpuhsm list --token other | grep private
}

a_damaged_file_is_named() {
    local key size
    begin
    old_token web
    key=$(grep -LF "$curve" "$old"/*-*.object)
    size=$(stat -c %s "$key")
    cp "$key" whole
    truncate -s $((size - 24)) "$key"
    stops_with "private key \"ec\" \(id 01, ${key##*/}\): it lacks CKA_ALLOWED_MECHANISMS" tokens
    for size in $((size - 1)) $((size - 48)) 100 8 0; do
        head -c $size whole >"$key"
        stops_with "cannot migrate .*${key##*/}\): it is (damaged|cut short|empty)" --keep-unverified tokens
    done
    rm "$key"
    mkfifo "$key"
    stops_with 'not a regular file' tokens
    truncate -s 100 "$old/token.object"
    stops_with 'token.object: cannot use the token' --skip tokens
}

# A change to the IV decrypts to another key, with good padding.
a_key_that_damage_has_changed_is_noticed() {
    begin
    old_database
    change_database "UPDATE attribute_binary SET value = CAST(zeroblob(16) || substr(value, 17) AS BLOB) WHERE type = 17"
    stops_with 'secret key "aes" \(id 02, object 4\): it does not match its check value' tokens
    grep 'private key "ec" .* does not match the public key' errors
    gpuhsm migrate --keep-unverified tokens | grep 'Migrated 3 of 3'
}

a_damaged_database_is_refused() {
    begin
    old_database
    truncate -s 20000 "$old/sqlite3.db"
    stops_with "sqlite3.db: .*SoftHSM's database" --skip tokens
}

# another_machine_wrote MECHANISMS TEMPLATE: the blobs for CKM_ECDSA_SHA256 alone, and for CKA_VALUE_LEN 32.
another_machine_wrote() {
    begin
    old_database
    change_database "UPDATE attribute_binary SET value = X'$1' WHERE type = 0x40000600 AND object_id = 3;
        UPDATE attribute_array SET value = X'$2' WHERE object_id = 4"
    gpuhsm migrate tokens
    module_is_instrumented || pkcs11_tool --module "$TEST_MODULE" --login --pin "$USER_PIN" --list-objects \
        --type privkey | grep 'Allowed mechanisms: ECDSA-SHA256$'
}

a_writer_is_noticed() {
    begin
    old_token web
    mkfifo pin
    # The command opens the FIFO after its first look at the token.
    { touch "$old"/*.object && echo "$USER_PIN"; } >pin &
    stops_with 'the token changed while it was read' --pin-file pin tokens
    refuses python3 -c 'import fcntl, subprocess, sys
fcntl.lockf(file := open(sys.argv[1], "a"), fcntl.LOCK_EX)
sys.exit(subprocess.call(sys.argv[2:]))' "$old/token.object" "$command_path" migrate tokens 2>errors
    grep 'SoftHSM is writing token.object' errors
    old_database
    echo journal >"$old/sqlite3.db-journal"
    stops_with 'SoftHSM is writing sqlite3.db-journal' "$old"
}

a_full_disk_or_a_kill_leaves_no_token() {
    local room status=0
    begin
    old_token web
    tee "$old"/{1..99}.object <"$(grep -lF "$curve" "$old"/*-*.object)" >"$old/100.object"
    gpuhsm init --token first
    gpuhsm list --json --tokens >before
    room=$(($(stat -c %s store/store.db) / 1024 + 8))
    (trap '' XFSZ && set +x && ulimit -f $room && fails_with 1 'cannot make token "web"' migrate tokens >/dev/null)
    gpuhsm list --json --tokens | cmp before -
    (set +x && ulimit -f $room && exec "$command_path" migrate tokens &>/dev/null) || status=$?
    [[ $(kill -l "$status") == XFSZ ]]
    gpuhsm list --json --tokens | cmp before -
    gpuhsm migrate tokens | grep 'Migrated 102 of 102'
    gpuhsm check
}

the_daemon_migrates_nothing() {
    begin
    old_token web
    start_daemon
    stops_with "GPUHSM_SOCKET=none GPUHSM_STORE=$GPUHSM_STORE" tokens
    GPUHSM_SOCKET=none gpuhsm migrate tokens
    gpuhsm list --token web | grep private
}

openssl genpkey -algorithm EC -pkeyopt group:P-256 -out ec.key
check the_source_is_left_alone old_token web
check the_source_is_left_alone old_database
check one_of_several_tokens_is_chosen
check the_pin_is_checked_and_stays_unless_replaced
check a_damaged_file_is_named
check a_key_that_damage_has_changed_is_noticed
check a_damaged_database_is_refused
check another_machine_wrote 44100000 610100000200000020000000
check another_machine_wrote 00001044 000001610000000200000020
check another_machine_wrote 0000000000001044 0000000000000161000000020000000000000020
check a_writer_is_noticed
check a_full_disk_or_a_kill_leaves_no_token
check the_daemon_migrates_nothing
finish
