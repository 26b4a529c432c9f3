# shellcheck shell=bash
# Runs the sh blocks of docs/guide/ straight from the pages, and checks what they leave.
# shellcheck source=../support/tap.sh
source "$(dirname "$0")/../support/tap.sh"
need openssl python3
need_plain_module

guide=$top/docs/guide
# The pages that a reader follows in one shell, in order.
walkthrough=(install.md first-server.md service.md backups.md rotation.md)
export MODULE=$TEST_MODULE PATH=${TEST_MODULE%/*}/..:$PATH HOME=$scratch no_proxy='*'
unset SSH_AUTH_SOCK SSH_AGENT_PID OPENSSL_CONF GPUHSM_PIN

# In place of the file that make install leaves.
printf '%s\n' "module=$MODULE" 'Name: gpuhsm' 'Description: the build' 'Version: 0' >gpuhsm.pc
export PKG_CONFIG_PATH=$scratch

# It stands in for the user at OpenSSH's prompt.
export SSH_ASKPASS=$scratch/askpass SSH_ASKPASS_REQUIRE=force
printf '#!/bin/sh\ncat pin.txt\n' >"$SSH_ASKPASS"
chmod +x "$SSH_ASKPASS"

stop_servers() {
    [[ -z ${SSH_AGENT_PID:-} ]] || kill "$SSH_AGENT_PID"
    stop_jobs
}

# run_commands FILE: their standard output goes to the file "output".
run_commands() {
    PORT=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
    export PORT
    trap stop_servers EXIT
    # shellcheck source=/dev/null
    source "$1" >output
}

# follow HEADING
follow() {
    mkdir "$1"
    cd "$1"
    guide_commands recipes.md Setup "$1" >recipe
    run_commands ./recipe
}

the_walkthrough_works() {
    for page in "${walkthrough[@]}"; do guide_commands "$page"; done >commands
    run_commands ./commands

    [[ $(grep -c 'hello from nginx' "$scratch/output") == 2 ]]
    grep 'Clients' "$scratch/output"
    gpuhsm export --token web-copy www | cmp - <(openssl x509 -in www.crt -noout -pubkey)
    GPUHSM_STORE=new-store gpuhsm export --token web www | cmp - <(openssl x509 -in www.crt -noout -pubkey)
    gpuhsm list --token web --pin-file pin.txt --type private >keys
    grep 'www-2' keys
    refuses grep 'object=www;' keys
}

# For clients into which the cheap Argon2id cannot be preloaded: the provider loads the module with RTLD_DEEPBIND, and
# ssh-agent is set-group-ID.
use_real_pins() {
    unset LD_PRELOAD
}

# at_home NAME: moves to a new home folder.
at_home() {
    HOME=$scratch/$1
    mkdir "$HOME"
    cd "$HOME"
}

haproxy_serves() {
    use_real_pins
    at_home haproxy
    { guide_commands install.md && guide_commands haproxy.md; } >commands
    run_commands ./commands
    grep 'hello from HAProxy' ~/output
}

the_network_guide_works() {
    at_home network
    { guide_commands install.md && guide_commands network.md; } >commands
    run_commands ./commands
    grep -x 'network.conf: OK' ~/output
    grep -x ok ~/output
    grep '^gpuhsm_clients ' ~/output
    grep -h '"call":"C_Login","ok":true.*"peer":"cn=web1"' first.log second.log
    gpuhsm export --token web remote >remote.pub
    openssl dgst -sha256 -verify remote.pub -signature network.conf.sig network.conf
}

# The module loads libssl, which reads OpenSSL's configuration, whose provider loads the module.
tls_works_under_a_provider_that_loads_early() {
    use_real_pins
    at_home early
    { guide_commands install.md && guide_commands network.md 'Make the certificates' 'Start two daemons'; } >commands
    run_commands ./commands
    printf '%s\n' 'openssl_conf = top' '[top]' 'providers = all' '[all]' 'default = on' 'pkcs11 = token' '[on]' 'activate = 1' \
        '[token]' "pkcs11-module-path = $MODULE" 'pkcs11-module-load-behavior = early' 'activate = 1' >early.cnf
    OPENSSL_CONF=early.cnf GPUHSM_SERVERS=$(sed -n 's/.*listening for TLS on //p' first.log) GPUHSM_TLS_CERT=web1.crt \
        GPUHSM_TLS_KEY=web1.key GPUHSM_TLS_CA=hsm-ca.crt timeout 100 gpuhsm list >objects
    grep 'object=remote' objects
}

# the_ca_works_with provider|engine
the_ca_works_with() {
    [[ $1 == engine ]] || use_real_pins
    at_home "$1"
    guide_commands ca.md 'Make the keys' "With the $1" 'Sign the issuing CA' 'Issue a certificate' 'Revoke it' >commands
    run_commands ./commands
    grep -x 'www.crt: OK' ~/output
    grep -x refused ~/output
    openssl verify -x509_strict -purpose sslserver -verify_hostname www.example.org -CAfile root/ca.crt \
        -untrusted issuing/ca.crt www.crt
    openssl crl -in issuing/ca.crl -CAfile issuing/ca.crt -noout -text >listing 2>&1
    grep 'verify OK' listing
    grep "Serial Number: $(openssl x509 -in www.crt -noout -serial | cut -d = -f 2)" listing

    # A request cannot make itself an authority, and the daemon logs the signature.
    GPUHSM_AUDIT_EACH=issuing start_daemon
    openssl req -new -key www.key -subj /CN=www -addext basicConstraints=CA:true -out greedy.csr
    ca issuing -extensions server -days 1 -in greedy.csr | openssl x509 -noout -ext basicConstraints | grep CA:FALSE
    grep '"call":"C_Sign","ok":true.*"token":"issuing"' "$daemon_log"
}

# The variables stand in for the user at the prompts.
a_softhsm_token_moves() {
    at_home softhsm
    export TOKENDIR=$HOME/tokens SOFTHSM2_CONF=$HOME/softhsm2.conf GPUHSM_STORE=$HOME/store
    export GPUHSM_PIN=$USER_PIN GPUHSM_SO_PIN=$SO_PIN
    mkdir "$TOKENDIR"
    echo "directories.tokendir = $TOKENDIR" >"$SOFTHSM2_CONF"
    openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out www.key
    softhsm2-util --init-token --free --label web --pin "$USER_PIN" --so-pin "$SO_PIN"
    softhsm2-util --import www.key --token web --label www --id 01 --pin "$USER_PIN"
    guide_commands softhsm.md >commands
    run_commands ./commands
    gpuhsm sign --key www commands
    openssl dgst -sha256 -prverify www.key -signature commands.sig commands
}

recipe_Java() {
    export JAVA_TOOL_OPTIONS='-XX:TieredStopAtLevel=1 -XX:+UseSerialGC' # quicker to start
    follow Java
    grep 'jar verified' output
    grep 'hello from Java' output
    jar xf app.jar META-INF
    openssl cms -verify -noverify -binary -inform DER -in META-INF/CODE.RSA -content META-INF/CODE.SF
}

recipe_NSS() {
    follow NSS
    grep 'a message' output
    rm -r nss
    mkdir nss
    certutil -d sql:nss -N --empty-password
    modutil -dbdir sql:nss -force -add gpuhsm -libfile "$MODULE"
    certutil -d sql:nss -h demo -f pin.txt -L >listing
    grep -E 'demo:mail +CTu,Cu,Cu' listing
    grep -E 'demo:web +u,u,u' listing
}

recipe_OpenSSL() {
    follow OpenSSL
    grep 'Verified OK' output
    openssl req -in release.csr -verify -noout -pubkey 2>verdict | cmp - release.pub
    grep 'verify OK' verdict
}

recipe_OpenSSH() {
    use_real_pins
    follow OpenSSH
    grep 'Good "file" signature for me with ECDSA' output
}

recipe_GnuTLS() {
    follow GnuTLS
    grep 'issued.crt: OK' output
    openssl x509 -in issued.crt -noout -pubkey | cmp - web.pub
}

# python/package.sh runs jwt.md, and container.sh runs container.md.
every_page_is_run() {
    diff <(ls "$guide") <(printf '%s\n' "${walkthrough[@]}" {ca,container,haproxy,jwt,network,recipes,softhsm}.md | sort)
}

every_recipe_has_a_case() {
    diff <(awk '/^## / { heading = $2 } /^```sh/ && heading != "Setup" { print "recipe_" heading }' "$guide/recipes.md" |
        sort -u) <(compgen -A function recipe_ | sort)
}

# check_with 'CASE [ARGUMENT]' PROGRAM_OR_FILE...
check_with() {
    local thing
    for thing in "${@:2}"; do
        if ! command -v "$thing" >/dev/null && [[ ! -e $thing ]]; then
            echo "ok $((++cases)) - $1 # SKIP $thing is not installed"
            return
        fi
    done
    # shellcheck disable=SC2086 # The case and its argument.
    check $1
}

engine=$(openssl info -enginesdir)/pkcs11.so
provider=$(openssl info -modulesdir)/pkcs11.so
check every_page_is_run
check every_recipe_has_a_case
check_with the_walkthrough_works /usr/sbin/nginx "$engine" curl pkg-config
check_with the_network_guide_works curl
check_with tls_works_under_a_provider_that_loads_early "$provider"
check_with haproxy_serves /usr/sbin/haproxy "$provider" curl pkg-config
check_with 'the_ca_works_with provider' "$provider" pkg-config
check_with 'the_ca_works_with engine' "$engine" pkg-config
check_with a_softhsm_token_moves softhsm2-util
check_with recipe_Java jarsigner curl
check_with recipe_NSS certutil
check_with recipe_OpenSSL "$engine"
check_with recipe_OpenSSH ssh-agent
check_with recipe_GnuTLS certtool
finish
