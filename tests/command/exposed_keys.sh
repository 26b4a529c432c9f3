# shellcheck shell=bash
# gpuhsm status says whether the process that holds the keys can keep them out of core dumps and swap.
# shellcheck source=../support/command.sh
source "$(dirname "$0")/../support/command.sh"
need_plain_module

unknown_openssl=${TEST_MODULE%/*}/../tests/command/.libs/unknown_openssl.so
openssl genpkey -quiet -algorithm RSA -pkeyopt rsa_keygen_bits:1024 -out rsa.pem

says_protected() {
    gpuhsm status >text
    refuses grep -i exposed text
    gpuhsm status --json >json
    grep -F '"keys_exposed": false' json
}

says_exposed() {
    gpuhsm status >text
    grep -E '^Keys: +exposed to core dumps and swap' text
    gpuhsm status --json >json
    grep -F '"keys_exposed": true' json
}

# signs_with_rsa [PRELOAD]: leaves the module's errors in the file "log".
signs_with_rsa() {
    gpuhsm import --token web --label rsa rsa.pem
    echo message >message
    LD_PRELOAD=${1-} GPUHSM_LOG=error gpuhsm sign --token web --key rsa --force message 2>log
    openssl dgst -sha256 -prverify rsa.pem -signature message.sig message
}

keys_are_protected_under_this_openssl() {
    fresh_token
    says_protected
    signs_with_rsa
    refuses grep exposed log
}

keys_are_exposed_and_still_sign_under_an_unknown_openssl() {
    fresh_token
    LD_PRELOAD=$unknown_openssl says_exposed
    signs_with_rsa "$unknown_openssl"
    [[ $(grep -c 'keys in use are exposed' log) == 1 ]]
}

through_a_daemon_only_its_own_openssl_counts() {
    fresh_token
    LD_PRELOAD=$unknown_openssl start_daemon
    says_exposed
    gpuhsm status --prometheus >metrics
    grep -x 'gpuhsm_keys_exposed 1' metrics

    start_daemon
    LD_PRELOAD=$unknown_openssl says_protected
}

check keys_are_protected_under_this_openssl
check keys_are_exposed_and_still_sign_under_an_unknown_openssl
check through_a_daemon_only_its_own_openssl_counts
finish
