# shellcheck shell=bash
# Java and NSS see what gpuhsm import has stored, and it reads the PKCS#12 files that they write.
# shellcheck source=../support/command.sh
source "$(dirname "$0")/../support/command.sh"
need keytool certutil modutil pk12util pkcs11-tool
need_plain_module

import_identities() {
    local name
    make_samples
    gpuhsm init --token web
    for name in rsa ec; do
        cat root.crt $name.crt $name.key middle.crt | gpuhsm import --token web --label "www-$name" -
    done
}

keytool_lists_each_key_with_its_chain() {
    printf '%s\n' 'name = gpuhsm' "library = \"$TEST_MODULE\"" 'slot = 0' >provider.cfg
    keytool -list -v -keystore NONE -storetype PKCS11 -storepass "$USER_PIN" \
        -addprovider SunPKCS11 -providerArg provider.cfg | tee listed
    grep 'contains 2 entries' listed
    grep -x 'Alias name: www-rsa' listed
    grep -x 'Alias name: www-ec' listed
    [[ $(grep -c 'PrivateKeyEntry' listed) == 2 && $(grep -c 'chain length: 3' listed) == 2 ]]
}

certutil_lists_each_key_and_certificate() {
    local name
    mkdir nss
    echo "$USER_PIN" >pin
    certutil -N -d sql:nss --empty-password
    modutil -force -dbdir sql:nss -add gpuhsm -libfile "$TEST_MODULE"
    for name in rsa ec; do
        certutil -L -d sql:nss -h web -f pin | grep -E "^web:www-$name +u,u,u"
        certutil -K -d sql:nss -h web -f pin | grep -E "$name +$(id_of www-$name) +.*www-$name"
    done
    certutil -O -d sql:nss -h web -f pin -n web:www-rsa | grep CN=root
}

their_pkcs12_files_are_read() {
    openssl pkcs12 -export -inkey rsa.key -in rsa.crt -name www -passout env:GPUHSM_PASSPHRASE -out openssl.p12
    keytool -importkeystore -srckeystore openssl.p12 -srcstorepass:env GPUHSM_PASSPHRASE \
        -destkeystore java.p12 -deststorepass:env GPUHSM_PASSPHRASE
    mkdir plain
    certutil -N -d sql:plain --empty-password
    pk12util -d sql:plain -i openssl.p12 -W "$GPUHSM_PASSPHRASE"
    pk12util -d sql:plain -o nss.p12 -n www -W "$GPUHSM_PASSPHRASE"
    for maker in java nss; do
        gpuhsm import --token web --label $maker $maker.p12
        signs_as $maker rsa.key
    done
}

check import_identities
check keytool_lists_each_key_with_its_chain
check certutil_lists_each_key_and_certificate
check their_pkcs12_files_are_read
finish
