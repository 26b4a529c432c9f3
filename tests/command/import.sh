# shellcheck shell=bash
# gpuhsm import takes keys and certificates in the forms in which people have them.
# shellcheck source=../support/command.sh
source "$(dirname "$0")/../support/command.sh"
need iconv ssh-keygen basenc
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

hex() { basenc --base16 -w 0; }
unhex() { tr -d ':\n' | tr a-f A-F | basenc --base16 -d; }

# der TAG CONTENTS...: all in hex.
der() {
    local contents size
    printf -v contents %s "${@:2}"
    size=$((${#contents} / 2))
    if ((size < 128)); then printf '%s%02X%s' "$1" $size "$contents"; else printf '%s82%04X%s' "$1" $size "$contents"; fi
}

# public_bytes KEY COUNT and secret_bytes KEY, for the samples on curves.
public_bytes() { openssl pkey -in "$1" -pubout -outform DER | tail -c "$2"; }
secret_bytes() { openssl pkey -in "$1" -noout -text | sed -n '/^priv:/,/^pub:/s/^ *\(..:.*\|..\)$/\1/p' | unhex | tail -c 32; }

# pkcs8_version_2 HOW: RFC 5958 has the first form, and older versions of Rust's ring wrote the second.
pkcs8_version_2() {
    local start half
    start=020101$(openssl pkey -in ed.key -outform DER | tail -c +6 | hex)
    half=00$(public_bytes ed.key 32 | hex)
    if [[ $1 == implicit ]]; then half=$(der 81 "$half"); else half=$(der A1 "$(der 03 "$half")"); fi
    der 30 "$start" "$half" | unhex >input
    imports ed.key 2
    der 30 "$start" "$(der 81 "00$(public_bytes ec.key 32 | hex)")" | unhex >input
    changes_nothing 'damaged' import --token web --label new input
}

# safes_of NAME [OPTION...]: the contents of a PKCS#12 file, without the four bytes of their header.
safes_of() {
    openssl pkcs12 -export -inkey "$1.key" -in "$1.crt" -nomac "${PASS[@]}" "${@:2}" | tail -c +35 | hex
}

# pkcs12_from SAFES [MAC]
pkcs12_from() {
    der 30 020103 "$(der 30 06092A864886F70D010701 "$(der A0 "$(der 04 "$(der 30 "$1")")")")" "${2-}" | unhex >input
}

# RFC 9579, with PBKDF2 and HMAC-SHA-256.
pkcs12_with_pbmac1() {
    local safes key mac scheme sha256=300C06082A864886F70D02090500 salt=0102030405060708
    safes=$(safes_of ec -keypbe NONE)
    key=$(openssl kdf -keylen 32 -kdfopt digest:SHA256 -kdfopt "pass:$GPUHSM_PASSPHRASE" -kdfopt hexsalt:$salt \
        -kdfopt iter:2048 PBKDF2)
    mac=$(der 30 "$safes" | unhex | openssl mac -digest SHA256 -macopt "hexkey:${key//:/}" HMAC)
    scheme=$(der 30 06092A864886F70D01050C "$(der 30 "$(der 04 $salt)" 02020800 020120 $sha256)")
    scheme=$(der 30 06092A864886F70D01050E "$(der 30 "$scheme" $sha256)")
    pkcs12_from "$safes" "$(der 30 "$(der 30 "$scheme" "$(der 04 "$mac")")" "$(der 04 $salt)" 020101)"
    imports ec.key 3
    GPUHSM_PASSPHRASE=wrong changes_nothing 'wrong passphrase' import --token web --label new input
}

an_entry_of_several() {
    fresh_token
    pkcs12_from "$(safes_of ec -name первый -certfile issuers.crt)$(safes_of rsa -name second)$(safes_of ed)"
    changes_nothing 'more than one key.*: 1 "первый", 2 "second", 3 "/CN=ed"$' import --token web --label new input
    changes_nothing '"4" does not name one of its entries: 1 ' import --token web --label second --entry 4 input
    gpuhsm import --token web --label a --entry первый input
    [[ $(count_objects) == 5 ]]
    gpuhsm export --token web --chain a | cmp - <(cat ec.crt issuers.crt)
    gpuhsm import --token web --label Second input
    gpuhsm import --token web --label c --entry 3 input
    signs_as a ec.key
    signs_as Second rsa.key
    signs_as c ed.key
}

a_key_with_its_own_passphrase() {
    pkcs12_from "$(safes_of ec -nokeys -certpbe AES-128-CBC)$(GPUHSM_PASSPHRASE=own safes_of ec -nocerts)"
    changes_nothing "key's own passphrase; use --key-passphrase-file" import --token web --label new input
    GPUHSM_KEY_PASSPHRASE=wrong changes_nothing 'own passphrase is wrong' import --token web --label new input
    GPUHSM_KEY_PASSPHRASE=own imports ec.key 3
}

# openssh_from KEY: ssh-keygen rewrites a key in its own format.
openssh_from() {
    install -m 600 "$1" input
    ssh-keygen -p -N '' -f input
    grep OPENSSH input
    imports "$1" 2
    ssh-keygen -y -f input | gpuhsm import --token web --label "ssh $1" -
    gpuhsm export --token web "ssh $1" | cmp - <(openssl pkey -in "$1" -pubout)
}

openssh_ed25519_after_the_advice() {
    ssh-keygen -t ed25519 -a 1 -N secret -f id
    changes_nothing "bcrypt.*ssh-keygen -p -N '' -f COPY" import --token web --label new id
    ssh-keygen -p -P secret -N '' -f id
    cat id id.pub | gpuhsm import --token web --label ssh -
    gpuhsm sign --token web --key ssh id.pub
    { unhex <<<302A300506032B6570032100 && cut -d ' ' -f 2 id.pub | base64 -d | tail -c 32; } >id.der
    openssl pkeyutl -verify -pubin -keyform DER -inkey id.der -rawin -in id.pub -sigfile id.pub.sig
}

# rsa_fields FORMAT ENCODING NAME...: each name with the next of rsa.key's numbers.
rsa_fields() {
    local name
    openssl rsa -in rsa.key -traditional | openssl asn1parse | sed '1,2d;s/.*://' >numbers
    for name in "${@:3}"; do
        read -r number
        # shellcheck disable=SC2059 # The caller gives the format.
        printf "${1//NAME/$name}" "$(unhex <<<"$number" | "$2")"
    done <numbers
}

base64url() { basenc --base64url -w 0 | tr -d =; }
base64line() { base64 -w 0; }

rsa_jwk() {
    { rsa_fields '"NAME": "%s",\n' base64url "$@" && echo '"kty": "RSA"}'; } | sed '1s/^/{/' | utf16 >input
    imports rsa.key 2
}

a_jwk_set() {
    printf '{"keys": [{"kty": "OKP", "crv": "Ed25519", "kid": "old", "x": "%s", "d": "%s"},
        {"kty": "EC", "crv": "P-256", "kid": "new", "x": "%s", "y": "%s", "d": "%s", "x5c": ["%s"]}]}' \
        "$(public_bytes ed.key 32 | base64url)" "$(secret_bytes ed.key | base64url)" \
        "$(public_bytes ec.key 64 | head -c 32 | base64url)" "$(public_bytes ec.key 32 | base64url)" \
        "$(secret_bytes ec.key | base64url)" "$(openssl x509 -in ec.crt -outform DER | base64 | sed -z 's/\n/\\n/g')" >input
    changes_nothing '1 "old", 2 "new"' import --token web --label jwk input
    gpuhsm import --token web --label old input
    gpuhsm import --token web --label jwk --entry new input
    signs_as old ed.key
    signs_as jwk ec.key
    gpuhsm export --token web --type cert jwk | cmp - ec.crt
}

# dnssec_key KEY ALGORITHM
dnssec_key() {
    printf 'Private-key-format: v1.3\nAlgorithm: %s (NAME)\n' "$2" >input
    if [[ $1 == rsa.key ]]; then
        rsa_fields 'NAME: %s\n' base64line Modulus P{ublic,rivate}Exponent Prime{1,2} Exponent{1,2} Coefficient
    else
        echo "PrivateKey: $(secret_bytes "$1" | base64line)"
    fi >>input
    imports "$1" 2
}

dotnet_xml() {
    echo "<RSAKeyValue>$(rsa_fields '<NAME>%s</NAME>' base64 Modulus Exponent D P Q DP DQ InverseQ)</RSAKeyValue>" >input
    imports rsa.key 2
}

a_certificate_that_spells_its_key_otherwise() {
    fresh_token
    gpuhsm import --token web --label www --id 01 ec.key
    openssl ec -in ec.key -conv_form compressed -param_enc explicit -out spelled.key
    openssl req -x509 -key spelled.key -subj /CN=a | gpuhsm import --token web --label www -
    [[ $(id_of www) == 01 ]]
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
check pkcs8_version_2 implicit
check pkcs8_version_2 explicit
check pkcs12_with_pbmac1
check an_entry_of_several
check a_key_with_its_own_passphrase
check openssh_from rsa.key
check openssh_from ec.key
check openssh_ed25519_after_the_advice
check rsa_jwk n e d p q dp dq qi
check rsa_jwk n e d
check a_jwk_set
check dnssec_key rsa.key 8
check dnssec_key ec.key 13
check dnssec_key ed.key 15
check dotnet_xml
check key_from rsa.key rsa -outform PVK "${OLD[@]}" "${PASS[@]}"
check key_from rsa.key rsa -outform MSBLOB
check a_certificate_that_spells_its_key_otherwise
check certificates_from cat root.crt ec.crt middle.crt
check certificates_from openssl x509 -in ec.crt -outform DER
check certificates_from openssl x509 -in ec.crt -addtrust serverAuth -trustout
check certificates_from openssl crl2pkcs7 -nocrl -certfile issuers.crt -certfile ec.crt
check a_certificate_joins_its_key rsa
check a_certificate_joins_its_key ec:P-384
check a_key_joins_its_certificate
check issuers_are_stored_once
finish
