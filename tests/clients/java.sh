# shellcheck shell=bash
# Java's SunPKCS11 signs in many threads, and the openssl command verifies.
# shellcheck source=../support/tap.sh
source "$(dirname "$0")/../support/tap.sh"
need java keytool pkcs11-tool openssl
need_plain_module

THREADS=64
SIGNATURES_EACH=25

printf '%s\n' 'name = gpuhsm' "library = \"$TEST_MODULE\"" 'slot = 0' >provider.cfg

token_keytool() {
    keytool "$@" -keystore NONE -storetype PKCS11 -storepass "$USER_PIN" \
        -addprovider SunPKCS11 -providerArg provider.cfg -providername SunPKCS11-gpuhsm
}

keytool_makes_a_key_on_the_token() {
    token_keytool -genkeypair -alias signer -keyalg RSA -keysize 2048 -dname CN=signer
    token_keytool -exportcert -alias signer -rfc -file signer.crt
    openssl verify -check_ss_sig -CAfile signer.crt signer.crt
    openssl x509 -in signer.crt -noout -pubkey -out signer.pem
}

# threads_sign ALGORITHM [OPENSSL_OPTION...]
threads_sign() {
    local thread
    mkdir "$1"
    java "$script_dir/SignInThreads.java" provider.cfg "$USER_PIN" signer "$1" $THREADS $SIGNATURES_EACH "$1"
    for ((thread = 0; thread < THREADS; thread++)); do
        openssl dgst -sha256 -verify signer.pem "${@:2}" -signature "$1/$thread.sig" "$1/$thread.txt"
    done
}

check make_token
check keytool_makes_a_key_on_the_token
check threads_sign SHA256withRSA
check threads_sign RSASSA-PSS -sigopt rsa_padding_mode:pss
finish
