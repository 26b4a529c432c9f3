# shellcheck shell=bash
# A file that cannot be imported gets one line with its name and the cause, and the token stays as it was.
# shellcheck source=../support/command.sh
source "$(dirname "$0")/../support/command.sh"
need iconv

PASS=(-passout env:GPUHSM_PASSPHRASE)

# refuses_output PATTERN COMMAND...
refuses_output() {
    "${@:2}" >input
    changes_nothing "input: .*$1" import --token web --label new input
}

wrong_passphrase() {
    openssl "$@" "${PASS[@]}" -out input
    GPUHSM_PASSPHRASE=wrong changes_nothing 'input: wrong passphrase' import --token web --label new input
    unset GPUHSM_PASSPHRASE
    fails_with 1 'input: no terminal .*GPUHSM_PASSPHRASE' import --token web --label new input
}

every_cut_is_refused() {
    local size cut
    "$@" >whole
    size=$(wc -c <whole)
    for ((cut = 1; cut < size - 30; cut += 1 + size / 25)); do
        head -c $cut whole >input
        fails_with 1 'input: ' import --token web --label new input
    done
}

# der_with FIELD...: a structure from the lines of an OpenSSL configuration.
der_with() {
    printf '%s\n' 'asn1=SEQUENCE:top' '[top]' "$@" >der.cnf
    openssl asn1parse -genconf der.cnf -noout -out made.der
    cat made.der
}

endless_derivation() {
    der_with scheme=SEQUENCE:scheme data=OCTETSTRING:0123456789abcdef \
        '[scheme]' id=OID:pbeWithSHA1And3-KeyTripleDES-CBC cost=SEQUENCE:cost \
        '[cost]' salt=OCTETSTRING:saltsalt count=INTEGER:2000000000
}

# The scalar of one key with the point of another.
halves_of_two_keys() {
    openssl ec -in ec.key -outform DER | head -c -65
    openssl ec -in root.key -outform DER | tail -c 65
}

rsa_with_a_wrong_coefficient() {
    openssl rsa -in rsa.key -traditional -outform DER | head -c -8
    printf 12345678
}

cut_der() {
    openssl pkey -in "$1" -outform DER | head -c -1
}

cut_in_a_begin_line() {
    cat ec.key && head -c 8 ec.crt
}

# certificate_and COMMAND...
certificate_and() {
    cat ec.crt && "$@"
}

utf16_then_plain() {
    iconv -t UTF-16 ec.crt && cat ec.key
}

openssh_key() {
    printf '%s\n' '-----BEGIN OPENSSH PRIVATE KEY-----' b3BlbnNzaC1rZXktdjEA '-----END OPENSSH PRIVATE KEY-----'
}

many_certificates() {
    local i
    openssl x509 -in root.crt -outform DER | head -c -4 >stump
    for ((i = 1000; i <= 1250; i++)); do
        cat stump && printf %s $i
    done
}

taken_names() {
    changes_nothing 'ec.key: the id 01 is taken by the .* "first"' import --token web --label new --id 01 ec.key
    changes_nothing 'ec.crt: the id 01 is taken' import --token web --label new --id 01 ec.crt
    changes_nothing 'ec.key: the label "first" is taken' import --token web --label first ec.key
}

bad_arguments() {
    changes_nothing 'absent: No such file' import --token web --label new absent
    changes_nothing '--entry is for' import --token web --label new --entry 1 ec.key
    changes_nothing 'Is a directory' import --token web --label new .
    changes_nothing '/dev/zero: too large' import --token web --label new /dev/zero
    GPUHSM_PIN=wrong fails_with 1 'PIN is wrong' import --token web --label new ec.key
    fails_with 1 'no token matches "other"' import --token other --label new ec.key
    fails_with 2 '--id takes' import --token web --label new --id 123 ec.key
    fails_with 2 '--label' import --token web ec.key
    fails_with 2 'a file must follow' import --token web --label new
}

check make_samples
check gpuhsm init --token web
check gpuhsm import --token web --label first --id 01 rsa.key
check wrong_passphrase pkcs8 -topk8 -in ec.key
check wrong_passphrase rsa -traditional -aes256 -in rsa.key
check wrong_passphrase pkcs12 -export -legacy -inkey ec.key -in ec.crt
check every_cut_is_refused cat ec.key
check every_cut_is_refused openssl pkcs12 -export -inkey ec.key -in ec.crt "${PASS[@]}"
check refuses_output truncated head -n -2 ec.key ec.crt
check refuses_output truncated cut_der ed.key
check refuses_output truncated cut_der rsa.key
check refuses_output truncated cut_in_a_begin_line
check refuses_output 'lost its BEGIN' sed 1d ec.key ec.crt
check refuses_output damaged sed '3s/./!/' ec.key
check refuses_output truncated sed 3d rsa.key
check refuses_output mixes certificate_and iconv -t UTF-16LE ec.key
check refuses_output mixes certificate_and openssl pkey -in ec.key -outform DER
check refuses_output mixes certificate_and echo '{"kty": "OKP", "d": "AQAB"}'
check refuses_output mixes utf16_then_plain
check refuses_output 'UTF-16 needs a byte-order mark' iconv -t UTF-16LE ec.key
check refuses_output 'UTF-16 needs a byte-order mark' iconv -t UTF-16BE ec.key
check refuses_output hyphens certificate_and sed 's/-----/—–/g' ec.key
check refuses_output empty true
check refuses_output 'no key or certificate' echo 'not a key at all.'
check refuses_output 'does not match the certificate' cat ec.key rsa.crt
check refuses_output 'does not match any' cat ec.key issuers.crt
check refuses_output 'more than one key' cat ec.key rsa.key
check refuses_output 'certificate request' openssl req -new -key ec.key -subj /CN=a
check refuses_output 'parameters without a key' openssl ecparam -name prime256v1
check refuses_output 'secp160r1 keys are not supported' openssl ecparam -name secp160r1 -genkey
check refuses_output 'more than two primes' openssl genrsa -primes 3 2048
check refuses_output '512 bits' openssl genrsa 512
check refuses_output 'do not fit together' halves_of_two_keys
check refuses_output 'do not fit together' rsa_with_a_wrong_coefficient
check refuses_output 'OpenSSH key is truncated' openssh_key
check refuses_output 'puttygen' printf '\xef\xbb\xbfPuTTY-User-Key-File-3: ssh-rsa\r\n'
check refuses_output 'JWK is truncated' echo '{"kty": "RSA", "n": "AQAB'
check refuses_output 'JWK of the type "oct"' echo '{"kty": "oct", "k": "AQAB"}'
check refuses_output '"d" is not valid base64url' echo '{"kty": "OKP", "crv": "Ed25519", "d": 1}'
check refuses_output 'DNSSEC key is truncated' printf 'Private-key-format: v1.3\nAlgorithm: 13\nPrivateKey: AQAB'
check refuses_output 'OpenSSH key is truncated' echo 'ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 me@here'
check refuses_output 'Java keystore' printf '\xfe\xed\xfe\xed\x01'
check refuses_output iterations endless_derivation
check refuses_output 'more than 250 certificates' many_certificates
check taken_names
check bad_arguments
finish
