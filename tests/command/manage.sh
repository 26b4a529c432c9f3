# shellcheck shell=bash
# gpuhsm init, pin, generate, list, export and delete.
# shellcheck source=../support/command.sh
source "$(dirname "$0")/../support/command.sh"
need python3
need_module_for_pkcs11_tool

# json EXPRESSION LIST_ARGUMENT...: evaluates it for the first token listed.
json() {
    gpuhsm list --json "${@:2}" | python3 -c "
import json, sys
token = json.loads(sys.stdin.buffer.read().decode())['tokens'][0]
sys.stdout.buffer.write(str($1).encode())"
}

an_empty_store_lists_nothing() {
    [[ $(gpuhsm list --json) == '{"tokens": []}' && ! -e $GPUHSM_STORE ]]
}

init_refuses_before_it_makes_anything() {
    fails_with 1 '33 bytes' init --token "a$(printf 'é%.0s' {1..16})"
    fails_with 1 'end in a space' init --token 'web '
    fails_with 1 empty init --token ''
    fails_with 2 '--token.*see gpuhsm init --help' init
    GPUHSM_PIN=123 fails_with 1 'PIN must have 4 to' init --token web
    unset GPUHSM_SO_PIN
    fails_with 1 GPUHSM_SO_PIN init --token web
    [[ ! -e $GPUHSM_STORE ]]
}

init_again_erases_only_when_told_and_allowed() {
    fresh_token
    gpuhsm generate --token web --label key --type ec
    changes_nothing '--yes to erase' init --token web
    GPUHSM_SO_PIN=wrong changes_nothing 'SO PIN is wrong' init --token web --yes
    gpuhsm init --token web --yes
    [[ $(count_objects) == 0 && $(gpuhsm list --tokens | grep -c pkcs11:) == 1 ]]
}

pins_change_and_keys_stay() {
    fresh_token
    gpuhsm generate --token web --label key --type ec
    printf 'new pin\r\n' >new.txt
    gpuhsm pin --token web --new-pin-file new.txt
    fails_with 1 'PIN is wrong' list --token web
    [[ $(GPUHSM_PIN='new pin' count_objects) == 2 ]]
    GPUHSM_NEW_PIN=new-so-pin gpuhsm pin --token web --so
    GPUHSM_NEW_PIN=$USER_PIN fails_with 1 'SO: the PIN is wrong' pin --token web --reset
    GPUHSM_NEW_PIN=1 GPUHSM_SO_PIN=new-so-pin fails_with 1 'new PIN must have' pin --token web --reset
}

# generates TYPE OBJECTS ALGORITHM BITS
generates() {
    gpuhsm generate --token web --label "$1" --type "$1" >uris
    [[ $(wc -l <uris) == "$2" && $(count_objects "$1") == "$2" ]]
    [[ $(json '[(o["algorithm"], o["bits"]) for o in token["objects"]]' "$(head -n 1 uris)") == "[('$3', $4)]" ]]
    (($2 == 1)) || gpuhsm export --token web --der "$1" | openssl pkey -pubin -inform DER -pubcheck -noout
}

generated_keys_stay_inside() {
    fresh_token
    gpuhsm generate --token web --label key --type ec
    user_tool --list-objects --type privkey | grep 'Access: *sensitive, always sensitive, never extractable, local'
    gpuhsm generate --token web --label loose --type ec --extractable
    user_tool --list-objects --type privkey | grep 'Access: *sensitive, always sensitive, extractable, local'
    fails_with 1 'private key cannot be exported' export 'pkcs11:object=loose;type=private'
}

generate_refuses() {
    fresh_token
    gpuhsm generate --token web --label key --type ec --id 01
    changes_nothing 'id 01 is taken' generate --token web --label other --type ec --id 01
    changes_nothing 'label "key" is taken' generate --token web --label key --type ec
    changes_nothing 'size is not supported' generate --token web --label other --type rsa:512
    fails_with 2 'curve "secp160r1" is not supported' generate --token web --label other --type ec:secp160r1
    fails_with 2 '--type takes' generate --token web --label other --type dsa
}

a_label_survives() {
    local uri
    use_store "$(mktemp -d -p "$scratch")"
    gpuhsm init --token "$1"
    uri=$(gpuhsm generate --token "$1" --label "$1" --type ec | tail -n 1)
    [[ $(json 'token["label"] + token["objects"][0]["label"]' --token "$1") == "$1$1" ]]
    gpuhsm export "$uri" | cmp - <(gpuhsm export --token "$1" --label "$1")
}

# Each of these would name another object, or more, if p11-kit read the URI unaided.
a_uri_names_no_more_than_it_says() {
    local label uri
    fresh_token
    gpuhsm init --token 'pkcs11:token=w eb'
    for label in ab 'a b' 'ab ' $'a\tb'; do
        gpuhsm generate --token web --label "$label" --type aes
    done
    for label in 'a b' 'ab ' $'a\tb'; do
        [[ $(json '"|".join(o["label"] for o in token["objects"])' "pkcs11:object=$label" --token web) == "$label" ]]
    done
    [[ $(json 'token["label"]' --tokens 'PKCS11:token=w eb') == 'w eb' ]]
    [[ $(count_objects 'pkcs11:;type=secret-key;;object=ab;') == 1 ]]
    for uri in 'token=web ' token=%00 token= slot-id=; do
        fails_with 1 'no token matches' list --tokens "pkcs11:$uri"
    done
    fails_with 1 'too long' list "pkcs11:token=$(printf 'x%.0s' {1..33})"
    fails_with 1 'unknown attribute' list 'pkcs11:token=web; object=ab'
}

json_escapes_what_would_reorder_a_terminal() {
    fresh_token
    gpuhsm generate --token web --label $'a\x7f\xe2\x80\xae' --type aes --id 0001 >uri
    [[ $(json 'ascii([(o["label"], o["id"]) for o in token["objects"]])' "$(<uri)") == "[('a\\x7f\\u202e', '0001')]" ]]
    gpuhsm list --json --token web | grep -F '"a\u007F\u202E"'
}

control_characters_stay_off_the_terminal() {
    local label=$'a\e[2J\n\xc2\x9b\xff'
    use_store "$(mktemp -d -p "$scratch")"
    set +x # the trace would show the label
    {
        gpuhsm init --token "$label"
        gpuhsm generate --label "$label" --type ec
        gpuhsm list
        gpuhsm list --json
        gpuhsm backup odd.backup
        refuses gpuhsm restore odd.backup
        refuses gpuhsm generate --label "$label" --type ec
        refuses gpuhsm delete "$label"
    } >shown 2>&1
    set -x
    refuses grep -a $'[\e\x9b\xff]' shown
    grep -F 'a\x1b[2J\x0a\xc2\x9b\xff' shown
    [[ $(json 'ascii(token["label"])') == "'a\\x1b[2J\\n\\x9b\\ufffd'" ]]
}

listing_without_a_name_needs_no_pin() {
    fresh_token
    gpuhsm init --token second
    gpuhsm generate --token web --label key --type ec
    unset GPUHSM_PIN
    [[ $(json '([o["type"] for o in token["objects"]], token["logged_in"])') == "(['public'], False)" ]]
    gpuhsm list | grep '^token second'
    gpuhsm export --token web key
}

export_keeps_an_existing_file() {
    fresh_token
    gpuhsm generate --token web --label key --type ec
    echo precious >key.pem
    fails_with 1 '--yes to overwrite key.pem' export --output key.pem key
    [[ $(<key.pem) == precious ]]
    gpuhsm export --output key.pem --yes key
    gpuhsm delete --yes --type public key
    gpuhsm export key | cmp - key.pem
    fails_with 1 'no certificate labelled "key"' export --type cert key
    fails_with 1 'absent/key.pem: cannot write' export --output absent/key.pem key
}

delete_takes_what_is_named_and_only_when_told() {
    fresh_token
    gpuhsm generate --token web --label one --type ec --id 01
    gpuhsm generate --token web --label two --type ec --id 02
    changes_nothing '--yes to delete 2 objects' delete one
    changes_nothing 'neither a label nor an id' delete --yes pkcs11:token=web
    changes_nothing 'contradicts' delete --yes --id 02 pkcs11:id=%01
    changes_nothing 'no such object' delete --yes --label one --id 02
    gpuhsm delete --yes 'pkcs11:object=one;type=private'
    [[ $(count_objects one) == 1 ]]
    gpuhsm delete --yes --id 02
    [[ $(count_objects) == 1 ]]
}

# Opening the pipe for writing returns once the command is running and reads it.
the_command_leaves_no_core_dump() {
    local limits
    fresh_token
    mkfifo pin
    "$command_path" list --token web --pin-file pin &
    {
        limits=$(grep 'core file' "/proc/$!/limits")
        echo "$USER_PIN"
    } >pin
    wait $!
    [[ $limits =~ size\ +0\ +0\  ]]
}

check an_empty_store_lists_nothing
check init_refuses_before_it_makes_anything
check init_again_erases_only_when_told_and_allowed
check pins_change_and_keys_stay
check gpuhsm init --token web
check generates rsa 2 RSA 2048
check generates RSA-2056 2 RSA 2056
check generates ec 2 EC 256
check generates ec:secp384r1 2 EC 384
check generates P-521 2 EC 521
check generates ed25519 2 EdDSA 255
check generates ec:secp256k1 2 EC 256
check generates ec:brainpoolP320t1 2 EC 320
check generates ed448 2 EdDSA 448
check generates x25519 2 XDH 255
check generates aes:128 1 AES 128
check generates hmac 1 HMAC 256
check generated_keys_stay_inside
check generate_refuses
check a_label_survives 'ключ 鍵 مفتاح 🔑'
check a_label_survives spin-values
check a_label_survives "\"';%41=\\ ?&/-- DROP"
check a_label_survives "$(printf 'é%.0s' {1..16})"
check a_uri_names_no_more_than_it_says
check json_escapes_what_would_reorder_a_terminal
check control_characters_stay_off_the_terminal
check listing_without_a_name_needs_no_pin
check export_keeps_an_existing_file
check delete_takes_what_is_named_and_only_when_told
check the_command_leaves_no_core_dump
finish
