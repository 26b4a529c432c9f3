# shellcheck shell=bash
# gpuhsm import takes keys and certificates in the forms in which people have them.
# shellcheck source=../support/command.sh
source "$(dirname "$0")/../support/command.sh"
need iconv
need_module_for_pkcs11_tool

OLD=(-provider legacy -provider default)
PASS=(-passout env:GPUHSM_PASSPHRASE)

# imports KEY OBJECTS: the file named "input" gives that key, in so many objects with one label and id.
imports() {
    local label=key-$RANDOM$RANDOM
    gpuhsm import --token web --label "$label" input
    [[ $(count_objects "$label") == "$2" && $(id_of "$label" | wc -l) == 1 ]]
    signs_as "$label" "$1"
}

# key_from KEY OPENSSL_COMMAND [OPTION...]
key_from() {
    openssl "$2" -in "$1" "${@:3}" -out input
    imports "$1" 2
}

# pkcs12_of NAME [OPTION...]
pkcs12_of() {
    openssl pkcs12 -export -inkey "$1.key" -in "$1.crt" -certfile issuers.crt "${PASS[@]}" "${@:2}" -out input
    imports "$1.key" 3
}

# pkcs12_under PASSPHRASE [OPTION...]
pkcs12_under() {
    GPUHSM_PASSPHRASE=$1 pkcs12_of rsa "${@:2}"
}

an_empty_passphrase_is_not_asked_for() {
    unset GPUHSM_PASSPHRASE
    openssl pkcs12 -export -inkey ec.key -in ec.crt -passout pass: "$@" -out input
    imports ec.key 3
}

a_passphrase_as_old_openssl_spelled_it() {
    export GPUHSM_PASSPHRASE=grüße
    openssl pkcs12 -export -legacy -inkey ec.key -in ec.crt -out input \
        -passout "pass:$(iconv -f LATIN1 -t UTF-8 <<<"$GPUHSM_PASSPHRASE")"
    imports ec.key 3
}

# curve_with_its_parameters CURVE FORM
curve_with_its_parameters() {
    openssl ecparam -name "$1" -genkey -out curve.key
    cp curve.key input
    [[ $2 == PEM ]] || { openssl ecparam -name "$1" -outform DER && openssl ec -in curve.key -outform DER; } >input
    imports curve.key 2
}

a_key_for_pss_alone() {
    openssl genpkey -quiet -algorithm RSA-PSS -out input
    gpuhsm import --token web --label pss input
    [[ $(gpuhsm export --token web pss | openssl rsa -pubin -noout -modulus) == $(openssl rsa -in input -noout -modulus) ]]
}

joined() {
    fresh_token
    cat "$@" | gpuhsm import --token web --label www -
    [[ $(count_objects) == 5 && $(id_of www | wc -l) == 1 ]]
    gpuhsm export --token web --chain www | cmp - <(cat rsa.crt issuers.crt)
}

crlf() { sed 's/$/\r/'; }
cr() { tr '\n' '\r'; }
marked() { printf '\xef\xbb\xbf' && cat; }
utf16() { crlf | iconv -t UTF-16; }
utf16_big() { marked | iconv -f UTF-8 -t UTF-16BE; }
indented() { sed 's/^/ \t/;s/$/  /'; }
spaced() { sed G; }
titled() { echo '0 Bag Attributes: see below' && echo '# -----BEGIN OLD KEY-----' && cat && echo Regards; }
unfinished() { sed -z 's/-\n-/--/g;s/\n$//'; }
quoted() { printf '{"key": "%s"}' "$(sed -z 's/\n/\\n/g')"; }
terminated() { cat && printf '\0'; }
in_base64() { base64; }

saved() {
    { openssl rsa -in rsa.key -traditional -aes128 "${PASS[@]}" && cat rsa.crt; } | "$1" >input
    imports rsa.key 3
}

on_one_line() {
    tr '\n' ' ' <ec.key >input
    imports ec.key 2
}

# public_from OPENSSL_COMMAND [OPTION...]
public_from() {
    openssl "$1" -in rsa.key "${@:2}" -out input
    gpuhsm import --token web --label "$*" input
    [[ $(count_objects "$*") == 1 ]]
    gpuhsm export --token web "$*" | cmp - <(openssl pkey -in rsa.key -pubout)
}

# certificates_from COMMAND...
certificates_from() {
    fresh_token
    "$@" >input
    gpuhsm import --token web --label alone input
    gpuhsm export --token web alone | cmp - ec.crt
}

# a_certificate_joins_its_key TYPE
a_certificate_joins_its_key() {
    fresh_token
    gpuhsm generate --token web --label made --type "$1"
    gpuhsm export --token web --output made.pub --yes made
    openssl x509 -new -force_pubkey made.pub -subj /CN=made -CA middle.crt -CAkey middle.key -out made.crt
    gpuhsm import --token web --label made made.crt
    [[ $(count_objects made) == 3 && $(id_of made | wc -l) == 1 ]]
    changes_nothing 'made.crt: the id .* is taken by the certificate "made"' import --token web --label x made.crt
}

a_key_joins_its_certificate() {
    fresh_token
    gpuhsm import --token web --label www ec.crt
    gpuhsm import --token web --label www ec.key
    [[ $(count_objects www) == 3 && $(id_of www | wc -l) == 1 ]]
}

issuers_are_stored_once() {
    fresh_token
    cat rsa.key rsa.crt issuers.crt issuers.crt | gpuhsm import --token web --label rsa --id 0x0A -
    cat ec.key ec.crt issuers.crt | gpuhsm import --token web --label ec --id 0b:0c -
    [[ $(count_objects) == 8 && $(id_of rsa) == 0a && $(id_of ec) == 0b0c ]]
}

check make_samples
check gpuhsm init --token web
for form in PEM DER; do
    for key in rsa.key ec.key ed.key; do
        check key_from $key pkcs8 -topk8 -nocrypt -outform $form
    done
    check key_from rsa.key rsa -traditional -outform $form
    check key_from ec.key ec -outform $form
    check key_from ed.key pkcs8 -topk8 "${PASS[@]}" -outform $form
    check curve_with_its_parameters secp384r1 $form
    check public_from rsa -pubout -outform $form
    check public_from rsa -RSAPublicKey_out -outform $form
done
check curve_with_its_parameters secp521r1 PEM
check key_from ec.key ec -conv_form compressed -param_enc explicit
check key_from ec.key ec -no_public
check key_from ec.key ec -des3 "${PASS[@]}"
check key_from rsa.key rsa -traditional -des "${OLD[@]}" "${PASS[@]}"
check key_from rsa.key pkcs8 -topk8 -scrypt "${PASS[@]}"
check key_from rsa.key pkcs8 -topk8 -v1 PBE-MD5-DES "${OLD[@]}" "${PASS[@]}"
check a_key_for_pss_alone
check pkcs12_of ed
check pkcs12_of ec -legacy
check pkcs12_of ec -nomac -certpbe AES-128-CBC
check pkcs12_of rsa -keypbe NONE -certpbe NONE
check pkcs12_under 'пароль 密码'
check pkcs12_under 'пароль 密码' -legacy
check an_empty_passphrase_is_not_asked_for
check an_empty_passphrase_is_not_asked_for -legacy
check a_passphrase_as_old_openssl_spelled_it
check joined rsa.key rsa.crt middle.crt root.crt
check joined root.crt rsa.crt middle.crt rsa.key
for way in crlf cr marked utf16 utf16_big indented spaced titled unfinished quoted terminated in_base64; do
    check saved $way
done
check on_one_line
check certificates_from cat root.crt ec.crt middle.crt
check certificates_from openssl x509 -in ec.crt -outform DER
check certificates_from openssl x509 -in ec.crt -addtrust serverAuth -trustout
check certificates_from openssl crl2pkcs7 -nocrl -certfile issuers.crt -certfile ec.crt
check a_certificate_joins_its_key rsa
check a_certificate_joins_its_key ec:P-384
check a_key_joins_its_certificate
check issuers_are_stored_once
finish
