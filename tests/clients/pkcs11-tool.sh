# shellcheck shell=bash
# A token's life with OpenSC's pkcs11-tool, checked by the openssl command.
# shellcheck source=../support/tap.sh
source "$(dirname "$0")/../support/tap.sh"
need openssl
need_module_for_pkcs11_tool

openssl rand -out message 5000
openssl rand -out secret 48

signs_with_a_generated_key() {
    generate_key "$1" "$1"
    user_tool --sign --id "$1" --mechanism SHA256-RSA-PKCS --input-file message --output-file signature
    openssl dgst -sha256 -verify "$1.pem" -signature signature message
    user_tool --sign --id "$1" --mechanism SHA384-RSA-PKCS-PSS --input-file message --output-file signature
    openssl dgst -sha384 -verify "$1.pem" -sigopt rsa_padding_mode:pss -signature signature message
}

signs_as_openssl_does_with_an_imported_key() {
    openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=imported -keyout key.pem -outform DER -out cert.der
    user_tool --write-object key.pem --type privkey --id 01 --label imported --usage-sign --usage-decrypt
    user_tool --write-object cert.der --type cert --id 01 --label imported
    user_tool --sign --id 01 --mechanism SHA512-RSA-PKCS --input-file message --output-file signature
    openssl dgst -sha512 -sign key.pem message | cmp - signature
    token_tool --read-object --type cert --id 01 --output-file read.der
    cmp cert.der read.der
}

decrypts_what_openssl_encrypts() {
    openssl pkeyutl -encrypt -inkey key.pem -in secret -out sealed
    user_tool --decrypt --id 01 --mechanism RSA-PKCS --input-file sealed --output-file opened
    cmp secret opened
    openssl pkeyutl -encrypt -inkey key.pem -pkeyopt rsa_padding_mode:oaep -pkeyopt rsa_oaep_md:sha256 \
        -in secret -out sealed
    user_tool --decrypt --id 01 --mechanism RSA-PKCS-OAEP --hash-algorithm SHA256 --mgf MGF1-SHA256 \
        --input-file sealed --output-file opened-oaep
    cmp secret opened-oaep
}

encrypts_with_an_aes_key_that_came_under_rsa() {
    local iv=0f0e0d0c0b0a09080706050403020100
    generate_key 2048 a0
    openssl rand -out aes.key 24
    openssl pkeyutl -encrypt -pubin -inkey a0.pem -in aes.key -out aes.wrapped
    user_tool --unwrap --id a0 --application-id a1 --mechanism RSA-PKCS --key-type AES: --input-file aes.wrapped
    user_tool --encrypt --id a1 --mechanism AES-CBC-PAD --iv $iv --input-file message --output-file sealed
    openssl enc -d -aes-192-cbc -K "$(od -An -tx1 aes.key | tr -d ' \n')" -iv $iv -in sealed | cmp - message
}

derives_what_openssl_derives() {
    user_tool --keypairgen --key-type EC:prime256v1 --id e0 --usage-derive
    "${TEST_MODULE%/*}/../gpuhsm" export --id e0 >e0.pem
    openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out peer.pem
    openssl pkey -in peer.pem -pubout -outform DER -out peer.der
    user_tool --derive --id e0 --mechanism ECDH1-DERIVE --input-file peer.der --output-file shared
    openssl pkeyutl -derive -inkey peer.pem -peerkey e0.pem | cmp - shared
}

lists_private_keys_only_after_login() {
    user_tool --list-objects >listing
    grep 'Private Key Object' listing
    token_tool --list-objects >listing
    grep 'Public Key Object' listing
    refuses grep 'Private Key Object' listing
}

deletes_a_key() {
    user_tool --delete-object --type privkey --id 01
    refuses user_tool --sign --id 01 --mechanism SHA256-RSA-PKCS --input-file message --output-file signature
}

passes_the_self_tests() {
    user_tool --test >report 2>&1
    grep '^No errors' report
    user_tool --test-fork >report 2>&1
    refuses grep -E 'failed|error' report
}

changes_the_pin() {
    user_tool --change-pin --new-pin 'another pin'
    refuses user_tool --list-objects
    token_tool --login --pin 'another pin' --list-objects
}

check make_token
for bits in 2048 3072 4096; do
    check signs_with_a_generated_key $bits
done
check signs_as_openssl_does_with_an_imported_key
check decrypts_what_openssl_encrypts
check lists_private_keys_only_after_login
check deletes_a_key
check passes_the_self_tests
check encrypts_with_an_aes_key_that_came_under_rsa
check derives_what_openssl_derives
check changes_the_pin
finish
