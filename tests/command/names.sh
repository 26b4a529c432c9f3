# shellcheck shell=bash
# gpuhsm show, rename and export --jwk.
# shellcheck source=../support/command.sh
source "$(dirname "$0")/../support/command.sh"
need basenc
need_module_for_pkcs11_tool

shows_origin_and_extractability() {
    gpuhsm generate --label made --type ec
    gpuhsm show --type private made >out
    grep -Pzo '(?s)^P-256 private key "made".*Origin: +generated.*CKM_EC_KEY_PAIR_GEN.*Extractable: +no' out
    gpuhsm list --json --type private made | grep '"origin": "generated", "extractable": false, "never_extractable": true'
    openssl genpkey -algorithm ED25519 | gpuhsm import --label brought --extractable -
    gpuhsm show brought | grep -Pzo '(?s)Origin: +imported.*Extractable: +yes'
    gpuhsm list --json --type private brought | grep '"origin": "imported", "extractable": true'
    fails_with 1 'no object labelled "absent"' show absent
}

shows_no_secret() {
    printf 'sixteen byte key' >secret
    user_tool --write-object secret --type secrkey --key-type AES:16 --extractable --label open
    user_tool --write-object secret --type data --label open
    gpuhsm show open >out
    grep 'Sensitive: *no' out
    [[ $(grep -c 'Bytes: *16' out) == 2 ]]
    refuses grep -iE "sixteen|$(basenc --base16 secret)" out
}

shows_what_the_wrapping_rules_take() {
    user_tool --keygen --key-type AES:16 --usage-wrap --usage-decrypt --label both
    gpuhsm show both | grep 'Wraps no sensitive key: *yes'
}

shows_a_certificate_safely() {
    gpuhsm certify --key made --subject $'/O=Пример/CN=a\e[2J\xc2\x9b' --san DNS:a.example
    gpuhsm show --public --type cert made >out
    grep -Pzo '(?s)Subject: +O=Пример, CN=a.*Valid until: +20.*names: +DNS:a.example' out
    refuses grep -P '\x1b|\xc2\x9b' out
}

renames_every_part() {
    gpuhsm rename 'pkcs11:object=made;type=public' 'ключ; 1'
    [[ $(count_objects made) == 0 && $(count_objects 'ключ; 1') == 3 ]]
    gpuhsm rename --id "$(id_of 'ключ; 1')" made
    [[ $(count_objects made) == 3 ]]
}

# This module refuses the change to the last of the three parts.
a_failed_rename_is_undone() {
    LD_PRELOAD="${LD_PRELOAD-} ${TEST_MODULE%/*}/../tests/command/.libs/faulty_module.so" \
        fails_with 1 'cannot give the label "other"' rename made other
    [[ $(count_objects made) == 3 ]]
}

finishes_a_half_renamed_key() {
    gpuhsm generate --label half --type ed25519 --id 09
    gpuhsm certify --key half --subject /CN=half
    gpuhsm export --type cert half >half.crt
    gpuhsm delete --yes --type cert half
    gpuhsm import --label whole half.crt
    gpuhsm rename half whole
    [[ $(count_objects whole) == 3 ]]
}

keeps_names_unambiguous() {
    changes_nothing 'the label "brought" is taken' rename made brought
    gpuhsm generate --label twin --type ed25519 --id 01
    gpuhsm generate --label twin --type ed25519 --id 02
    refuses gpuhsm rename twin one
    gpuhsm rename --id 01 twin one
    [[ $(count_objects one) == 2 && $(id_of twin) == 02 ]]
    fails_with 2 'look like a URI' rename made pkcs11:object=a
    fails_with 2 'new label' rename made
}

# The key and its thumbprint are those of RFC 8037, A.2 and A.3.
a_published_thumbprint() {
    gpuhsm import --label okp - <<<'{"kty":"OKP","crv":"Ed25519","x":"11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo"}'
    gpuhsm export --jwk okp | tr -d ' \n' >out
    grep -F '"kid":"kPrK_qmxVWaYVA9wwBF6Iuo3vVzz7TxHCTwXBygrS4k","use":"sig","alg":"EdDSA"' out
}

base64url() { basenc --base64url -w 0 | tr -d =; }

# The point is P-521's generator, whose x starts with a zero byte.
coordinates_keep_their_width() {
    openssl asn1parse -genconf <(printf '%s\n' asn1=SEQUENCE:key '[key]' version=INTEGER:1 \
        scalar=FORMAT:HEX,OCTETSTRING:01 curve=EXPLICIT:0,OID:secp521r1) -noout -out one.der
    gpuhsm import --label wide one.der
    x=$(gpuhsm export --der wide | tail -c 132 | head -c 66 | base64url)
    [[ $x == AMa* ]]
    gpuhsm export --jwk wide | grep -F "\"x\": \"$x\""
}

a_set_has_each_key_once() {
    gpuhsm generate --label rsa --type rsa:1024
    n=$(gpuhsm export rsa | openssl rsa -pubin -noout -modulus | cut -d = -f 2 | basenc --base16 -d | base64url)
    kid=$(printf '{"e":"AQAB","kty":"RSA","n":"%s"}' "$n" | openssl dgst -sha256 -binary | base64url)
    gpuhsm delete --yes --type public rsa
    gpuhsm export --jwk 'pkcs11:object=rsa;type=private' made rsa >out
    [[ $(grep -c '"kid"' out) == 2 ]]
    grep -Pzo "(?s)\"n\": \"$n\",.*\"kid\": \"$kid\"" out
    refuses grep '"d"' out
    gpuhsm generate --label odd --type ec:P-224
    fails_with 1 'cannot write this P-224 public key as a JWK' export --jwk made odd
    fails_with 1 'no public key labelled "absent"' export --jwk made absent
}

check gpuhsm init --token web
check shows_origin_and_extractability
check shows_no_secret
check shows_what_the_wrapping_rules_take
check shows_a_certificate_safely
check renames_every_part
check a_failed_rename_is_undone
check finishes_a_half_renamed_key
check keeps_names_unambiguous
check a_published_thumbprint
check coordinates_keep_their_width
check a_set_has_each_key_once
finish
