# shellcheck shell=bash
# gpuhsm request and certify, judged by the openssl command.
# shellcheck source=../support/command.sh
source "$(dirname "$0")/../support/command.sh"
need_module_for_pkcs11_tool

# says KIND FILE PATTERN...: KIND is req or x509.
says() {
    local pattern
    openssl "$1" -in "$2" -noout -text >text
    for pattern in "${@:3}"; do
        grep -E -- "$pattern" text
    done
}

# request FILE ARGUMENT...: openssl 3.0 ends with 0 even for a wrong signature.
request() {
    gpuhsm request "${@:2}" >"$1"
    openssl req -in "$1" -noout -verify 2>&1 | grep 'verify OK'
}

# signs_both LABEL PATTERN [OPTION...]: the pattern is that of the signature's algorithm.
signs_both() {
    request a.csr --key "$1" --subject /CN=a "${@:3}"
    says req a.csr "$2"
    openssl req -in a.csr -noout -pubkey | cmp - <(gpuhsm export --type public "$1")
    gpuhsm certify --yes --key "$1" --subject /CN=a --ca "${@:3}"
    gpuhsm export --type cert "$1" >a.crt
    says x509 a.crt "$2"
    openssl verify -x509_strict -check_ss_sig -CAfile a.crt a.crt
}

# generated TYPE PATTERN
generated() {
    gpuhsm generate --label "$1" --type "$1"
    signs_both "$@"
}

# Not every OpenSSL has it.
ecdsa_with_sha3() {
    request a.csr --key ec:P-384 --subject /CN=a --hash sha3-256 ||
        fails_with 1 'none with that hash' request --key ec:P-384 --subject /CN=a --hash sha3-256
}

a_key_limited_to_pss() {
    openssl genpkey -quiet -algorithm RSA-PSS -pkeyopt rsa_keygen_bits:1024 -pkeyopt rsa_pss_keygen_md:sha384 \
        -pkeyopt rsa_pss_keygen_mgf1_md:sha256 -pkeyopt rsa_pss_keygen_saltlen:50 | gpuhsm import --label pss -
    signs_both pss 'Hash Algorithm: sha384'
    says x509 a.crt 'mgf1 with sha256' 'Salt Length: 0x32'
    fails_with 1 'cannot sign with this key' request --key pss --subject /CN=a --hash sha256
}

a_key_with_one_mechanism_that_wants_its_pin() {
    user_tool --keypairgen --key-type rsa:1024 --label strict --id 07 --usage-sign --always-auth \
        --allowed-mechanisms SHA384-RSA-PKCS-PSS
    signs_both strict 'Hash Algorithm: sha384'
}

# OpenSSL applies its strict checks only to chains of two or more.
a_root_and_a_server() {
    openssl genpkey -algorithm EC -pkeyopt group:P-256 -out root.key
    gpuhsm import --label root root.key
    gpuhsm certify --key root --subject /O=Example/CN=Root --ca --path-length 0 --days 36500
    gpuhsm export --type cert root >root.crt
    says x509 root.crt 'CA:TRUE, pathlen:0' 'Certificate Sign, CRL Sign' 'Authority Key Id' 'Not After.* 21[0-9]{2} '
    request www.csr --key rsa --subject /CN=www --san 'DNS:*.example.org, IP:::1,URI:https://example.org/a,b' \
        --san email:a@example.org --san IP:192.0.2.1
    says req www.csr CA:FALSE 'Key Encipherment' \
        'DNS:\*.example.org, IP Address:0:0:0:0:0:0:0:1, URI:https://example.org/a,b, email:a@example.org, IP Address:192.0.2.1$'
    openssl x509 -req -in www.csr -copy_extensions copy -CA root.crt -CAkey root.key -out www.crt \
        -extfile <(echo authorityKeyIdentifier=keyid)
    openssl verify -x509_strict -purpose sslserver -verify_hostname www.example.org -CAfile root.crt www.crt
}

a_certificate_is_replaced_only_when_asked() {
    gpuhsm generate --label lone --type ec
    gpuhsm delete --yes --type public lone
    gpuhsm certify --key lone --subject /CN=a --san DNS:localhost
    gpuhsm export lone >first.crt
    says x509 first.crt CA:FALSE 'TLS Web Server'
    openssl verify -x509_strict -purpose sslserver -verify_hostname localhost -CAfile first.crt first.crt
    changes_nothing 'use --yes to replace the certificate' certify --key lone --subject /CN=a
    gpuhsm certify --key lone --subject /CN=a --yes
    [[ $(count_objects lone) == 2 ]]
    [[ $(gpuhsm export lone | openssl x509 -noout -serial) != $(openssl x509 -in first.crt -noout -serial) ]]
}

subject_as_openssl_reads_it() {
    request a.csr --key ed25519 --subject "$1"
    openssl req -new -key root.key -utf8 -subj "$1" -out b.csr
    cmp <(openssl req -in a.csr -noout -subject -nameopt RFC2253,dump_all,dump_der) \
        <(openssl req -in b.csr -noout -subject -nameopt RFC2253,dump_all,dump_der)
}

bad_arguments() {
    fails_with 2 'give a --subject' request --key rsa
    fails_with 2 'starts with a slash' request --subject CN=a
    fails_with 2 'needs a value' request --subject /CN=
    fails_with 2 'no = follows "b"' request --subject /O=a/b
    fails_with 2 '"XY" is no attribute' request --subject /XY=a
    fails_with 2 'C cannot be "Deutschland".*too long' request --subject /C=Deutschland
    fails_with 2 'CN cannot be "\\xff\\x1b"' request --subject $'/CN=\xff\e'
    fails_with 2 'ends in a backslash' request --subject "/CN=a\\"
    fails_with 2 'xn--' request --subject /CN=a --san DNS:bücher.example
    fails_with 2 'no host name' request --subject /CN=a --san DNS:a.example,b.example
    fails_with 2 'must start with DNS:' request --subject /CN=a --san a.example
    fails_with 2 malformed request --subject /CN=a --san IP:192.0.2.256
    fails_with 2 '--days' certify --subject /CN=a --days 0
    fails_with 1 'leave out --hash' request --key ed25519 --subject /CN=a --hash sha256
    gpuhsm generate --label agree --type x25519
    changes_nothing 'not for signing' certify --key agree --subject /CN=a
}

check gpuhsm init --token web
check generated rsa sha256WithRSAEncryption
check signs_both rsa rsassaPss --pss --hash sha512
check generated ec:P-384 ecdsa-with-SHA384
check ecdsa_with_sha3
check generated ec:P-521 ecdsa-with-SHA512
check generated ed25519 ED25519
check generated ed448 ED448
check a_key_with_one_mechanism_that_wants_its_pin
check a_key_limited_to_pss
check a_root_and_a_server
check a_certificate_is_replaced_only_when_asked
check subject_as_openssl_reads_it '/C=JP/ST=/O=例え 株式会社/CN=Пример "x", y/emailAddress=a@example.org/'
check subject_as_openssl_reads_it '/DC=org/O=a\/b\+c=d\\/OU=x+UID=y/2.5.4.3=z'
check bad_arguments
finish
