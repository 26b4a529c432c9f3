# shellcheck shell=bash
# Secret keys are imported from files, and the keys that gpuhsm makes do what their options say and no more.
# shellcheck source=../support/command.sh
source "$(dirname "$0")/../support/command.sh"
need basenc iconv
need_module_for_pkcs11_tool

KEY=000102030405060708090A0B0C0D0E0F
IV=00000000000000000000000000000000

raw() { basenc --base16 -d <<<$KEY; }
in_base64() { raw | base64; }
from_windows() { printf '0x%s\r\n' "${KEY,,}" | iconv -t UTF-16; }
with_colons() { sed 's/../&:/g;s/:$//' <<<$KEY; }

# an_aes_key_is_imported FORMAT WRITER ID
an_aes_key_is_imported() {
    "$2" | gpuhsm import --label "$2" --id "$3" --type aes --format "$1" -
    echo message >message
    user_tool --encrypt --id "$3" -m AES-CBC-PAD --iv $IV -i message -o encrypted
    openssl enc -aes-128-cbc -K $KEY -iv $IV -in message | cmp - encrypted
}

an_hmac_key_is_imported() {
    echo $KEY$KEY >hmac.txt
    gpuhsm import --label hmac --type hmac --format hex hmac.txt
    gpuhsm list --json hmac | grep '"algorithm": "HMAC", "bits": 256'
}

bad_secrets_are_refused() {
    echo "${KEY}00" >long.txt
    echo "${KEY}0" >odd.txt
    changes_nothing 'long.txt: the key has 17 bytes' import --label new --type aes --format hex long.txt
    fails_with 1 'odd.txt: not a key in hex' import --label new --type aes --format hex odd.txt
    fails_with 1 'long.txt: not a key in base64' import --label new --type aes --format base64 long.txt
    fails_with 1 'long.txt: the id 01 is taken' import --label new --id 01 --type hmac --format hex long.txt
    fails_with 1 'long.txt: .*needs --type' import --label new long.txt
    fails_with 2 --format import --label new --type aes long.txt
}

a_pss_key_keeps_its_limits() {
    openssl genpkey -quiet -algorithm RSA-PSS -pkeyopt bits:1024 -pkeyopt rsa_pss_keygen_md:sha384 \
        -pkeyopt rsa_pss_keygen_mgf1_md:sha256 -pkeyopt rsa_pss_keygen_saltlen:24 -out pss.key
    changes_nothing 'pss.key: --wrap' import --label pss --wrap pss.key
    gpuhsm import --label pss pss.key
    gpuhsm export pss | cmp - <(openssl pkey -in pss.key -pubout)
    gpuhsm sign --key pss pss.key
    openssl dgst -sha384 -prverify pss.key -signature pss.key.sig pss.key
    gpuhsm verify --key pss pss.key
    fails_with 1 'with this key' sign --key pss --hash sha256 --force pss.key
    fails_with 1 'only for PSS with SHA-384' sign --key pss --pss --salt-length 23 --force pss.key
}

a_wrapping_key_wraps_and_does_not_decrypt() {
    raw | gpuhsm import --label kek --id 11 --type aes --format raw --wrap -
    raw | gpuhsm import --label loose --id 12 --type aes --format raw --extractable -
    user_tool --wrap -m AES-KEY-WRAP --id 11 --application-id 12 -o wrapped
    raw | openssl enc -id-aes128-wrap -K $KEY -iv A6A6A6A6A6A6A6A6 | cmp - wrapped
    refuses user_tool --wrap -m AES-KEY-WRAP --id 11 --application-id 01 -o never
    refuses user_tool --wrap -m AES-KEY-WRAP --id 01 --application-id 12 -o never
    refuses user_tool --decrypt --id 11 -m AES-CBC-PAD --iv $IV -i encrypted -o never
}

# usage_of ID TYPE
usage_of() {
    user_tool --list-objects --id "$1" --type "$2" | grep -A 1 "ID: *$1\$" | sed -n 's/ *Usage: *//p'
}

pairs_get_their_usage() {
    gpuhsm generate --label transport --id 21 --type rsa:1024 --wrap
    [[ $(usage_of 21 pubkey) == 'verify, wrap' && $(usage_of 21 privkey) == 'sign, unwrap' ]]
    gpuhsm generate --label agreement --id 22 --type ec --derive
    gpuhsm generate --label plain --id 23 --type ec
    [[ $(usage_of 22 privkey) == 'sign, derive' && $(usage_of 23 privkey) == sign ]]
    fails_with 2 '--wrap is for' generate --label new --type ec --wrap
    fails_with 2 '--derive is for' generate --label new --type ed25519 --derive
}

# pkcs11-tool cannot derive with these keys, so it only reports their usage.
an_x448_key_is_imported_to_derive() {
    openssl genpkey -algorithm X448 -out x.key
    gpuhsm import --label x --id 24 x.key
    gpuhsm export --type public x | cmp - <(openssl pkey -in x.key -pubout)
    [[ $(usage_of 24 privkey) == derive ]]
    fails_with 1 'only for key agreement' sign --key x x.key
}

check gpuhsm init --token web
check an_aes_key_is_imported raw raw 01
check an_aes_key_is_imported base64 in_base64 02
check an_aes_key_is_imported hex from_windows 03
check an_aes_key_is_imported hex with_colons 04
check an_hmac_key_is_imported
check bad_secrets_are_refused
check a_wrapping_key_wraps_and_does_not_decrypt
check pairs_get_their_usage
check a_pss_key_keeps_its_limits
check an_x448_key_is_imported_to_derive
finish
