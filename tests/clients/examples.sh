# shellcheck shell=bash
# The examples, built against an installed copy as a user would build them. The openssl command has the answers.
# shellcheck source=../support/tap.sh
source "$(dirname "$0")/../support/tap.sh"
need cc make pkg-config pkcs11-tool openssl basenc
need_plain_module

examples=$top/examples
export GPUHSM_PIN=$USER_PIN PKG_CONFIG_PATH=$scratch${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}

the_module_and_its_headers_install() {
    MAKEFLAGS='' make -C "$(dirname "$TEST_MODULE")/.." DESTDIR="$scratch/stage" \
        install-libLTLIBRARIES install-includeHEADERS install-pkgincludeHEADERS install-pkgconfigDATA
    find stage -name gpuhsm.pc -exec cp {} . ';'
    sed -i -E "s,^(libdir|includedir)=,&$scratch/stage," gpuhsm.pc
    test -f "$(pkg-config gpuhsm --variable=module)"
}

a_key_and_its_certificate_go_on_the_token() {
    openssl req -x509 -newkey rsa:2048 -noenc -subj /CN=signer -keyout key.pem -outform DER -out certificate.der
    openssl pkey -in key.pem -outform DER -out key.der
    user_tool --write-object key.der --type privkey --id 01 --label signer --usage-sign
    user_tool --write-object certificate.der --type cert --id 01 --label signer
}

# prints_right_signatures COMMAND...
prints_right_signatures() {
    local number
    "$@" >printed
    cut -d ' ' -f 3 printed | sort -n | cmp - <(seq 0 999)
    for number in 0 255 256 700 999; do
        grep -x "$(printf 'message %s' $number | openssl dgst -sha256 -sign key.pem | basenc --base16 -w 0) message $number" printed
    done
}

c_example_signs() {
    local flags
    read -ra flags < <(pkg-config gpuhsm --cflags --libs)
    cc -std=c99 -Wall -Wextra -Wpedantic -Werror "$examples/$1.c" "${flags[@]}" -o "$1"
    LD_LIBRARY_PATH=$(pkg-config gpuhsm --variable=libdir)${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
        prints_right_signatures "./$1" signer
}

java_example_signs() {
    prints_right_signatures java "$examples/ManyThreads.java" "$(pkg-config gpuhsm --variable=module)" signer
}

check the_module_and_its_headers_install
check make_token
check a_key_and_its_certificate_go_on_the_token
check c_example_signs batch
check c_example_signs async
if command -v java >/dev/null; then
    check java_example_signs
else
    echo "ok $((++cases)) - java_example_signs # SKIP java is not installed"
fi
finish
