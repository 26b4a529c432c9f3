# shellcheck shell=bash
# Sourced by the tests of the gpuhsm command, in place of tap.sh.
# shellcheck source=../support/tap.sh
source "$(dirname "$0")/../support/tap.sh"
need openssl setsid

export GPUHSM_PIN=$USER_PIN GPUHSM_SO_PIN=$SO_PIN GPUHSM_PASSPHRASE='pass phrase' GPUHSM_ENGINE=cpu
unset GPUHSM_LOG GPUHSM_NEW_PIN
command_path=$(dirname "$TEST_MODULE")/../gpuhsm

# Without a terminal, so that a secret which is missing fails and does not wait.
gpuhsm() {
    setsid --wait "$command_path" "$@"
}

# Gives the case a store of its own with the token "web".
fresh_token() {
    use_store "$(mktemp -d -p "$scratch")"
    gpuhsm init --token web
}

# Logging in writes to the store's file, so its tokens are compared and not its bytes.
contents() {
    GPUHSM_PIN=$USER_PIN gpuhsm list --json --token web
    gpuhsm list --json --tokens
}

# fails_with STATUS PATTERN ARGUMENT...: one line on standard error that matches, and no other output.
# It runs the program itself, because bash would trace a function into the redirected stream.
fails_with() {
    local status=0
    setsid --wait "$command_path" "${@:3}" >.stdout 2>.stderr || status=$?
    cat .stdout .stderr
    [[ $status == "$1" && ! -s .stdout && $(wc -l <.stderr) == 1 ]]
    grep -qE -- "^gpuhsm: .*$2" .stderr
}

# changes_nothing PATTERN ARGUMENT...
changes_nothing() {
    local before
    before=$(contents)
    fails_with 1 "$@"
    [[ $(contents) == "$before" ]]
}

# count_objects [LIST_ARGUMENT...]
count_objects() {
    gpuhsm list --json --token web "$@" | grep -c '"type"' || true
}

# signs_as LABEL KEY_FILE: the token's key is the one in the file.
signs_as() {
    local how=(--mechanism SHA256-RSA-PKCS) check=(-rawin -digest sha256)
    openssl pkey -in "$2" -pubout -out .public
    gpuhsm export --token web --type public "$1" | cmp - .public
    case $(gpuhsm list --token web --public "$1") in
    *Ed25519*) how=(--mechanism EDDSA) check=(-rawin) ;;
    *P-[235]*) how=(--mechanism ECDSA-SHA256 --signature-format openssl) ;;
    esac
    echo message >.message
    pkcs11_tool --module "$TEST_MODULE" --token-label web --login --pin "$GPUHSM_PIN" --sign "${how[@]}" \
        --id "$(id_of "$1")" --input-file .message --output-file .signature
    openssl pkeyutl -verify -pubin -inkey .public "${check[@]}" -in .message -sigfile .signature
}

# id_of LABEL: the distinct ids of the objects with that label.
id_of() {
    gpuhsm list --json --token web --public "$1" | sed -n 's/.*"id": "\([0-9a-f]*\)".*/\1/p' | sort -u
}

# Makes rsa.key, ec.key and ed.key, each with NAME.crt from middle.crt, which root.crt has signed.
make_samples() {
    local name
    openssl genpkey -quiet -algorithm RSA -out rsa.key
    openssl genpkey -algorithm ED25519 -out ed.key
    for name in ec root middle; do
        openssl genpkey -algorithm EC -pkeyopt group:P-256 -out $name.key
    done
    openssl req -x509 -key root.key -subj /CN=root -out root.crt
    openssl req -x509 -key middle.key -subj /CN=middle -CA root.crt -CAkey root.key -out middle.crt
    for name in rsa ec ed; do
        openssl req -x509 -key $name.key -subj /CN=$name -CA middle.crt -CAkey middle.key -out $name.crt \
            -addext basicConstraints=CA:FALSE
    done
    cat middle.crt root.crt >issuers.crt
}
