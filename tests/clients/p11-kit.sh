# shellcheck shell=bash
# The token behind p11-kit's server, on a socket in the scratch directory.
# shellcheck source=../support/tap.sh
source "$(dirname "$0")/../support/tap.sh"
need p11-kit pkg-config pkcs11-tool openssl
need_plain_module

client=$(pkg-config p11-kit-1 --variable=p11_module_path)/p11-kit-client.so
[[ -e $client ]] || skip_all "$client is not installed"

# From here on the case's tools have no store of their own.
serve() {
    local socket=$scratch/socket$BASHPID
    trap stop_jobs EXIT
    XDG_RUNTIME_DIR=$scratch p11-kit server --foreground --name "$socket" --provider "$TEST_MODULE" pkcs11:token=clients &
    eventually test -S "$socket"
    export P11_KIT_SERVER_ADDRESS=unix:path=$socket GPUHSM_STORE=$scratch/none
}

remote_tool() {
    pkcs11-tool --module "$client" --token-label clients "$@"
}

# makes_a_key_that_signs TYPE MECHANISM ID
makes_a_key_that_signs() {
    local store=$GPUHSM_STORE
    openssl rand -out digest 32
    serve
    remote_tool --login --pin "$USER_PIN" --keypairgen --key-type "$1" --id "$3"
    remote_tool --login --pin "$USER_PIN" --sign --id "$3" -m "$2" -f openssl -i digest -o signature
    GPUHSM_STORE=$store "${TEST_MODULE%/*}/../gpuhsm" export --id "$3" >key.pem
    openssl pkeyutl -verify -pubin -inkey key.pem -sigfile signature -in digest
}

each_connection_logs_in_for_itself() {
    serve
    remote_tool --login --pin "$USER_PIN" --list-objects >listing
    grep 'Private Key Object' listing
    remote_tool --list-objects >listing
    grep 'Public Key Object' listing
    refuses grep 'Private Key Object' listing
}

check make_token
check makes_a_key_that_signs rsa:2048 RSA-PKCS 01
check makes_a_key_that_signs EC:secp384r1 ECDSA 02
check each_connection_logs_in_for_itself
finish
