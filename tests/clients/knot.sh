# shellcheck shell=bash
# Knot DNS makes its keys on the token and signs a zone in several threads. ldns, built on OpenSSL, verifies it.
# shellcheck source=../support/tap.sh
source "$(dirname "$0")/../support/tap.sh"
PATH=$PATH:/usr/sbin
need keymgr kzonesign ldns-verify-zone pkcs11-tool
need_plain_module

private_keys() {
    user_tool --list-objects --type privkey | awk '/^Private Key Object/ { n++ } END { print n + 0 }'
}

configure() {
    cat >knot.conf <<END
database:
    storage: $PWD
keystore:
  - id: gpuhsm
    backend: pkcs11
    config: "pkcs11:token=clients;pin-value=$USER_PIN $TEST_MODULE"
policy:
  - id: on-token
    keystore: gpuhsm
    algorithm: $1
    signing-threads: 3
zone:
  - domain: zone.test
    storage: $PWD
    dnssec-signing: on
    dnssec-policy: on-token
END
    echo '@ 60 SOA name hostmaster 1 60 60 60 60' >zone.test.zone
    echo '@ 60 NS name' >>zone.test.zone
    printf '%s 60 AAAA ::1\n' name name{1..60} >>zone.test.zone
}

signs_a_zone_and_deletes_its_keys() {
    local key
    mkdir -p "$1/signed"
    cd "$1"
    configure "$1"
    kzonesign -c knot.conf -o signed zone.test
    keymgr -c knot.conf zone.test dnskey >anchor
    ldns-verify-zone -k anchor signed/zone.test.zone
    (($(grep -cE 'RRSIG\s+AAAA' signed/zone.test.zone) == 61 && $(private_keys) == 2))
    for key in $(keymgr -c knot.conf zone.test list | cut -d ' ' -f 1); do
        keymgr -c knot.conf zone.test delete "$key"
    done
    (($(private_keys) == 0))
}

check make_token
for algorithm in rsasha256 ecdsap384sha384 ed25519; do
    check signs_a_zone_and_deletes_its_keys $algorithm
done
finish
