# shellcheck shell=bash
# gpuhsm sign and verify, checked by the openssl command.
# shellcheck source=../support/tap.sh
source "$(dirname "$0")/../support/tap.sh"
need openssl iconv script
need_module_for_pkcs11_tool

PATH=$(dirname "$TEST_MODULE")/..:$PATH
export GPUHSM_PIN=$USER_PIN

# exits STATUS COMMAND...: its messages go to the file "errors".
exits() {
    local status=0
    "${@:2}" 2>errors || status=$?
    cat errors >&2
    ((status == $1))
}

# import_key LABEL ID GENPKEY_OPTION...: leaves the pair in LABEL.pem.
import_key() {
    openssl genpkey -quiet -out "$1.pem" "${@:3}"
    openssl pkey -in "$1.pem" -pubout -outform DER -out public.der
    user_tool --write-object "$1.pem" --type privkey --id "$2" --label "$1" --usage-sign
    user_tool --write-object public.der --type pubkey --id "$2" --label "$1" --usage-sign
}

unhex() {
    tr a-f A-F | basenc --base16 --decode
}

prepare() {
    make_token
    import_key rsa 01 -algorithm RSA -pkeyopt rsa_keygen_bits:1024
    mkdir -p tree/deep
    openssl rand -out one 200000
    echo two >'t w o'
    echo other >tree/deep/one
    : >empty
    sha256sum one 't w o' empty >sums
    for file in one 't w o' empty; do
        echo "$(sha256sum <"$file" | cut -c-64) $(openssl dgst -sha256 -sign rsa.pem "$file" | basenc --base16 -w0 | tr A-F a-f) $file"
    done >expected
}

signs_files_as_openssl_does() {
    gpuhsm sign --hash "$1" --force one 't w o' empty
    for file in one 't w o' empty; do
        openssl dgst "-$1" -sign rsa.pem "$file" | cmp - "$file.sig"
    done
    gpuhsm verify --hash "$1" one 't w o' empty >out
    printf '%s: OK\n' one 't w o' empty | diff - out
}

signs_with_pss() {
    gpuhsm sign --pss --hash SHA-384 --force one
    openssl dgst -sha384 -prverify rsa.pem -sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:48 -signature one.sig one
    exits 1 gpuhsm verify --hash sha384 one
    openssl dgst -sha256 -sign rsa.pem -sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:7 -out one.sig one
    gpuhsm verify --pss --salt-length 7 one
}

keeps_existing_signatures_and_does_the_rest() {
    echo precious >one.sig
    rm empty.sig
    exits 1 gpuhsm sign one missing tree empty
    grep 'one.sig exists' errors
    grep 'missing: No such file' errors
    grep 'tree: Is a directory' errors
    grep '3 of 4 files failed' errors
    [[ $(<one.sig) == precious && -z $(find . -name '.gpuhsm-*') ]]
    gpuhsm verify empty
}

keeps_paths_apart_in_a_directory() {
    printf 'one\r\n\r\ntree/deep/one' >names
    gpuhsm sign --files names --directory sigs --format base64
    base64 --decode sigs/tree/deep/one.sig | cmp - <(openssl dgst -sha256 -sign rsa.pem tree/deep/one)
    gpuhsm verify --files - --directory sigs <names
    exits 1 gpuhsm sign --directory sigs tree/../one
}

verifies_encoded_signatures_and_refuses_wrong_ones() {
    openssl dgst -sha256 -sign rsa.pem -out raw one
    base64 raw | sed 's/$/\r/' | iconv -t UTF-16 >one.sig
    gpuhsm verify one
    basenc --base16 raw >one.sig
    gpuhsm verify one
    cp one.sig empty.sig
    exits 1 gpuhsm verify one empty >out
    printf 'one: OK\nempty: FAILED\n' | diff - out
    head -c 100 raw >one.sig
    exits 1 gpuhsm verify one
    : >one.sig
    exits 1 gpuhsm verify one
    exits 1 gpuhsm verify --digests /dev/null
}

signs_lists_as_people_save_them() {
    gpuhsm sign --digests sums | diff expected -
    sed 's/^[0-9a-f]*/\t \U&/; s/$/ \r\n\r/' sums | iconv -t UTF-16 | gpuhsm sign --digests - | diff expected -
    printf '\xef\xbb\xbf# a comment\n%s' "$(<sums)" | gpuhsm sign --digests - | diff expected -
    sha256sum --binary one 't w o' empty | gpuhsm sign --digests - | diff expected -
    sha256sum --tag one 't w o' empty | gpuhsm sign --digests - | diff expected -
    openssl dgst -sha256 one 't w o' empty | gpuhsm sign --digests - | diff expected -
    openssl dgst -sha256 one 't w o' empty | sed 's/^[^(]*//' | gpuhsm sign --digests - | diff expected -
    sed 's/  /\xc2\xa0 /' sums | gpuhsm sign --digests - | diff expected -
    sed 's/^/0x/; s/ .*//' sums | gpuhsm sign --digests - | diff <(cut -d' ' -f1,2 expected) -
}

answers_each_bad_line_in_its_place() {
    {
        sed -n 1p sums
        echo 'not hex'
        echo
        sha1sum one
        openssl dgst -sha3-256 one
        head -c 100000 /dev/zero | tr '\0' a
        printf '\nab\0cd\n'
        sed -n 3p sums
    } >mixed
    exits 1 gpuhsm sign --digests mixed >out
    { sed -n 1p expected && printf 'error on line %d\n' 2 4 5 6 7 && sed -n 3p expected; } | diff - out
    grep 'mixed, line 4: .*try --hash sha1' errors
    grep '5 of 7 lines failed' errors
    exits 1 gpuhsm verify --digests out
    exits 1 gpuhsm sign --digests /dev/null
}

verifies_lists() {
    gpuhsm sign --digests sums --format base64 | gpuhsm verify --digests - >out
    sed 's/  / OK /' sums | diff - out
    { cat expected && echo "$(sed -n 1p sums | cut -c-64) $(sed -n 2p expected | cut -d' ' -f2)"; } >forged
    exits 1 gpuhsm verify --digests forged >out
    [[ $(cut -d' ' -f2 out | xargs) == 'OK OK OK FAILED' ]]
    exits 1 gpuhsm verify --quiet --digests forged >out
    [[ ! -s out ]]
    grep 'line 4: the signature is wrong' errors
}

# More lines than the ring holds. Most are bad, since those cost no signature.
keeps_a_long_list_in_order() {
    awk 'BEGIN { for (i = 1; i <= 300000; i++) if (i % 97) print "?"; else printf "%064d n%d\n", i, i }' >long
    refuses gpuhsm sign --digests long >out 2>errors
    awk '(NR % 97 ? $4 != NR : $1 + 0 != NR || $3 != "n" NR) { wrong = 1 } END { exit wrong || NR != 300000 }' out
    grep -v ^error out | gpuhsm verify --quiet --digests -
}

answers_a_slow_pipe_at_once() {
    local line answer
    coproc gpuhsm sign --digests -
    while read -r line; do
        echo "$line" >&"${COPROC[1]}"
        read -r -t 60 answer <&"${COPROC[0]}"
        echo "$answer"
    done <sums >out
    diff expected out
}

# dd leaves its flags on the pipes that it shares. The answers are more than a pipe holds.
waits_on_non_blocking_pipes() {
    {
        cat sums
        eventually test -e started
        sleep 1
        seq 100000
    } | {
        dd iflag=nonblock oflag=nonblock count=0 status=none
        refuses gpuhsm sign --digests - 2>errors
    } | {
        read -r
        touch started
        sleep 4
        tail -n 1
    } >out
    [[ $(<out) == 'error on line 100003' ]]
}

names_an_engine_that_cannot_run_once() {
    local command
    for command in sign verify; do
        GPUHSM_SOCKET=none CUDA_VISIBLE_DEVICES=-1 GPUHSM_ENGINE=cuda exits 1 gpuhsm $command --digests expected >out
        grep 'GPUHSM_ENGINE names cannot run: .' errors
        [[ ! -s out ]]
    done
}

refuses_a_key_that_needs_the_pin_each_time() {
    user_tool --keypairgen --key-type rsa:1024 --id 04 --label each --usage-sign --always-auth
    exits 1 gpuhsm sign --token clients --key each --digests sums >out
    grep 'needs the PIN for each signature' errors
    [[ ! -s out ]]
}

fails_when_the_output_does() {
    exits 1 gpuhsm sign --digests sums >/dev/full
    grep 'No space left' errors
    exits 1 timeout 60 gpuhsm sign --digests - < <(yes "$(head -n 1 sums)") > >(head -c 1 >/dev/null)
    grep 'Broken pipe' errors
    # The input stays open and silent.
    mkfifo idle
    exec 7<>idle
    cat sums >&7
    exits 1 timeout 60 gpuhsm sign --digests idle >/dev/full
}

shows_progress_only_on_a_terminal() {
    slowly='{ cat sums; sleep 2; cat sums; } | gpuhsm sign --digests - >out'
    TERM=xterm script --quiet --return --command "$slowly" /dev/null >screen
    grep '6 done' screen
    TERM=xterm bash -c "$slowly" 2>errors
    [[ ! -s errors ]]
}

signs_with_ecdsa() {
    import_key ec 02 -algorithm EC -pkeyopt ec_paramgen_curve:P-521
    gpuhsm sign --key ec --force one
    openssl dgst -sha256 -prverify ec.pem -signature one.sig one
    gpuhsm sign --key ec --digests sums >out
    sed -n 1p out | cut -d' ' -f2 | unhex >one.sig
    openssl dgst -sha256 -prverify ec.pem -signature one.sig one
    gpuhsm verify --key ec --digests out
    gpuhsm sign --key ec --raw --digests sums >out
    [[ $(awk '{ print length($2) }' out | sort -u) == 264 ]]
    raw=$(sed -n 1p out | cut -d' ' -f2)
    printf 'asn1=SEQUENCE:pair\n[pair]\nr=INTEGER:0x%s\ns=INTEGER:0x%s\n' "${raw::132}" "${raw:132}" >pair.cnf
    openssl asn1parse -genconf pair.cnf -noout -out one.sig
    openssl dgst -sha256 -prverify ec.pem -signature one.sig one
    gpuhsm verify --key ec --digests out
    openssl dgst -sha512 -sign ec.pem -out one.sig one
    gpuhsm verify --key ec --hash sha512 one
    exits 1 gpuhsm verify --key ec one
    exits 1 gpuhsm sign --key ec --pss --force one
}

signs_with_ed25519() {
    user_tool --keypairgen --key-type EC:edwards25519 --id 03 --label 'ed; é' --usage-sign
    gpuhsm sign --key 'ed; é' --force one empty
    gpuhsm verify --key 'pkcs11:object=ed%3B%20%c3%A9' one empty
    user_tool --sign --id 03 --mechanism EDDSA --input-file 't w o' --output-file 't w o.sig'
    gpuhsm verify --key 'ed; é' 't w o'
    # A pipe has no size to go by.
    cp one.sig piped.sig
    ln -s /dev/stdin piped
    gpuhsm verify --key 'ed; é' piped < <(cat one)
    cp empty.sig one.sig
    exits 1 gpuhsm verify --key 'ed; é' one
    exits 1 gpuhsm sign --key 'ed; é' --digests sums
}

# signs_on ALGORITHM [OPTION...]: with the options of openssl genpkey.
signs_on() {
    local digest=(-digest sha256)
    [[ $1 == EC ]] || digest=()
    openssl genpkey -algorithm "$@" -out curve.key
    gpuhsm import --label curve curve.key
    gpuhsm sign --key curve --force one
    gpuhsm verify --key curve one
    openssl pkeyutl -verify -inkey curve.key -rawin "${digest[@]}" -in one -sigfile one.sig
    gpuhsm delete --yes curve
}

lists_candidates_whose_uris_work() {
    exits 1 gpuhsm sign --digests sums
    grep '3 private keys match' errors
    grep -F 'id=%03;object=ed%3B%20%C3%A9;type=private' errors
    gpuhsm sign --key "$(grep -o 'pkcs11:.*object=rsa.*' errors)" --digests sums | diff expected -
    pkcs11_tool --module "$TEST_MODULE" --slot 1 --init-token --label second --so-pin "$SO_PIN"
    exits 1 gpuhsm sign --key rsa --digests sums
    grep 'token=second' errors
    gpuhsm sign --token clients --key rsa --digests sums | diff expected -
    gpuhsm sign --token pkcs11:slot-id=0 --key pkcs11:id=%01 --digests sums | diff expected -
}

refuses_uri() {
    exits 1 gpuhsm sign --key "pkcs11:token=clients;$1" --digests sums
    grep "$2" errors
    refuses grep hidden errors
}

takes_the_pin_from_a_file_or_the_terminal() {
    local sign=(gpuhsm sign --token clients --digests sums --key)
    GPUHSM_PIN=wrong exits 1 "${sign[@]}" rsa
    grep 'the PIN is wrong' errors
    unset GPUHSM_PIN
    printf '%s\r\n' "$USER_PIN" | iconv -t UTF-16 >pin
    "${sign[@]}" rsa --pin-file pin | diff expected -
    "${sign[@]}" "pkcs11:object=rsa?pin-source=file:$PWD/pin" | diff expected -
    cp pin 'my pin'
    "${sign[@]}" "pkcs11:object=rsa?module-name=x&pin-source=file://localhost$PWD/my pin" | diff expected -
    exits 1 setsid --wait "${sign[@]}" rsa
    grep GPUHSM_PIN errors
    exits 2 "${sign[@]}" rsa --pin=hidden
    refuses grep hidden errors
    gpuhsm verify --token clients --key rsa --digests expected

    coproc script --quiet --return --command "${sign[*]} rsa >out" /dev/null
    exec 7<&"${COPROC[0]}"
    read -r -t 60 -d : <&7
    echo "$USER_PIN" >&"${COPROC[1]}"
    cat <&7 >screen
    diff expected out
    refuses grep "$USER_PIN" screen
}

check prepare
for hash in sha1 sha224 sha256 sha384 sha512 sha3-256 sha3-512; do
    check signs_files_as_openssl_does $hash
done
check signs_with_pss
check keeps_existing_signatures_and_does_the_rest
check keeps_paths_apart_in_a_directory
check verifies_encoded_signatures_and_refuses_wrong_ones
check signs_lists_as_people_save_them
check answers_each_bad_line_in_its_place
check verifies_lists
check keeps_a_long_list_in_order
check answers_a_slow_pipe_at_once
check waits_on_non_blocking_pipes
check names_an_engine_that_cannot_run_once
check fails_when_the_output_does
check shows_progress_only_on_a_terminal
check signs_with_ecdsa
check signs_with_ed25519
check signs_on ED448
check signs_on EC -pkeyopt group:secp256k1
check signs_on EC -pkeyopt group:brainpoolP512r1
check lists_candidates_whose_uris_work
check refuses_a_key_that_needs_the_pin_each_time
check refuses_uri 'object=rsa?pin-value=hidden' pin-value
check refuses_uri 'object=rs%6' 'two hex digits'
check refuses_uri 'label=rsa' 'unknown attribute'
check refuses_uri 'id=%01;id=%02' twice
check refuses_uri 'object=rsa&pin-value=hidden' pin-value
check refuses_uri 'object=rsa?PIN-VALUE hidden' pin-value
check refuses_uri 'object' 'cannot read the URI'
check refuses_uri 'type=key' 'none of'
check refuses_uri 'serial=0' 'no token matches'
check refuses_uri 'object=absent' 'no private key labelled'
check takes_the_pin_from_a_file_or_the_terminal
check exits 2 gpuhsm sign
check exits 2 gpuhsm sign --digests sums one
check exits 2 gpuhsm sign --hash md5 one
check exits 2 gpuhsm verify --force one
finish
