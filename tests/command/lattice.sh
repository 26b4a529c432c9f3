# shellcheck shell=bash
# The command with ML-DSA and ML-KEM keys, against the openssl program, which must use the module's libcrypto.
# shellcheck source=../support/command.sh
source "$(dirname "$0")/../support/command.sh"

# The seed of RFC 9881's examples, for ML-DSA-44.
write_example() {
    printf -- '-----%s PRIVATE KEY-----\n%s\n-----%s PRIVATE KEY-----\n' BEGIN \
        $'MDQCAQAwCwYJYIZIAWUDBAMRBCKAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZ\nGhscHR4f' END >example.pem
}

# a_generated_key_is_listed_and_exported TYPE NAME
a_generated_key_is_listed_and_exported() {
    gpuhsm generate --label "$1" --type "$1"
    [[ $(gpuhsm list "$1" | grep -c " $2 ") == 2 ]]
    gpuhsm list --json "$1" | grep "\"algorithm\": \"${2%-*}\", \"parameter_set\": \"$2\""
    gpuhsm export "$1" | openssl pkey -pubin -noout -text | grep "^$2 Public"
}

signs_for_openssl_and_verifies_its_signatures() {
    openssl genpkey -algorithm ML-DSA-87 -out key.pem
    gpuhsm import --label imported key.pem
    echo message >message
    gpuhsm sign --key imported message
    openssl pkeyutl -verify -inkey key.pem -in message -sigfile message.sig
    openssl pkeyutl -sign -inkey key.pem -in message | base64 >message.sig
    gpuhsm verify --key imported message
    echo more >>message
    refuses gpuhsm verify --key imported message
    fails_with 1 'leave out --hash' sign --key imported --hash sha512 message
    fails_with 1 'ML-KEM keys do not sign' sign --key ml-kem message
}

# a_key_file_is_imported ALGORITHM FORM
a_key_file_is_imported() {
    openssl genpkey -algorithm "$1" -provparam "ml-${1:3:3}.output_formats=$2" -out key.pem
    gpuhsm import --label "$1 $2" key.pem
    gpuhsm export "$1 $2" | cmp - <(openssl pkey -in key.pem -pubout)
}

a_certificate_joins_its_key() {
    write_example
    gpuhsm import --label example example.pem
    openssl req -x509 -key example.pem -subj /CN=example | gpuhsm import --label example -
    [[ $(count_objects example) == 3 && $(id_of example | wc -l) == 1 ]]
}

a_key_certifies_itself() {
    gpuhsm certify --key ml-dsa:44 --subject /CN=a --ca
    gpuhsm export --type cert ml-dsa:44 >a.crt
    openssl verify -check_ss_sig -CAfile a.crt a.crt
}

they_are_refused_with_the_reason() {
    write_example
    changes_nothing 'needs OpenSSL 3.5' generate --label new --type ml-dsa:65
    changes_nothing 'needs OpenSSL 3.5' generate --label new --type ml-kem
    changes_nothing 'needs OpenSSL 3.5' import --label new example.pem
}

an_unknown_set_is_refused() {
    fails_with 2 'ml-dsa:44' generate --label new --type ml-dsa:66
    fails_with 2 'wrap is for' generate --label new --type ml-kem:768 --wrap
}

fresh_token >/dev/null
check an_unknown_set_is_refused
if [[ $(openssl list -signature-algorithms) == *ML-DSA* ]]; then
    check a_generated_key_is_listed_and_exported ml-dsa:44 ML-DSA-44
    check a_generated_key_is_listed_and_exported ML-KEM-1024 ML-KEM-1024
    check a_generated_key_is_listed_and_exported ml-kem ML-KEM-768
    check signs_for_openssl_and_verifies_its_signatures
    for form in seed-priv seed-only priv-only; do
        check a_key_file_is_imported ml-dsa-65 $form
        check a_key_file_is_imported ml-kem-512 $form
    done
    check a_certificate_joins_its_key
    check a_key_certifies_itself
else
    check they_are_refused_with_the_reason
fi
finish
