# shellcheck shell=bash
# Which bytes of a file are the PIN or passphrase. Tokens and backups depend on these never changing.
# shellcheck source=../support/command.sh
source "$(dirname "$0")/../support/command.sh"

# gives FILE PASSPHRASE, both with printf's escapes: the file opens a key that OpenSSL encrypted with the other.
gives() {
    printf %b "$1" >file
    PASSPHRASE=$(printf %b "$2") openssl pkcs8 -topk8 -iter 1 -in key -passout env:PASSPHRASE -out encrypted
    gpuhsm import --token web --label "key $cases" --passphrase-file file encrypted
}

# gives_none FILE PATTERN
gives_none() {
    printf %b "$1" >file
    fails_with 1 "file: .*$2" list --token web --pin-file file
}

# sets FILE PASSPHRASE
sets() {
    printf %b "$1" >file
    gpuhsm backup --token web --passphrase-file file "backup$cases"
    GPUHSM_PASSPHRASE=$(printf %b "$2") gpuhsm restore --check "backup$cases"
}

# sets_none FILE PATTERN
sets_none() {
    printf %b "$1" >file
    fails_with 1 "file: .*$2" init --token new --so-pin-file file
}

no_command_sets_part_of_a_file() {
    local cause='must be the whole file, but it has more than one line .a CR ends one too'
    printf 'k\x93\xc1Z\r\x88\x17\xe2' >file
    changes_nothing "$cause" init --token new --pin-file file
    changes_nothing "$cause" init --token web --yes --pin-file file
    fails_with 1 "$cause" pin --token web --new-pin-file file
    fails_with 1 "$cause" pin --token web --so --new-pin-file - <file
    fails_with 1 "$cause" pin --token web --reset --new-pin-file <(cat file)
    fails_with 1 "$cause" backup --token web --passphrase-file file refused
    [[ ! -e refused ]]
    printf %0256d 7 >file
    fails_with 1 'must have 4 to 255 bytes' pin --token web --new-pin-file file
}

a_pipe_is_read_to_its_end() {
    { echo first && sleep 0.5 && echo second; } | fails_with 1 'more than one line' init --token new --pin-file -
    fails_with 1 'binary data' init --token new --pin-file /dev/zero
    fails_with 1 'more than one line' init --token new --pin-file <(echo first && yes '')
}

a_new_secret_is_not_the_rest_of_a_stream() {
    printf '%s\nnew pin\n' "$USER_PIN" >file
    fails_with 1 'a file of its own' pin --token web --pin-file - --new-pin-file - <file
    fails_with 1 'a file of its own' pin --token 'pkcs11:token=web?pin-source=/dev/stdin' --new-pin-file - < <(cat file)
}

# Tokens and backups exist whose secret is a file's first four bytes.
what_part_of_a_file_protects_still_opens() {
    printf 'k\x93\xc1Z\r\x88\x17\xe2' >file
    use_store "$(mktemp -d -p "$scratch")"
    GPUHSM_PIN=$(head -c 4 file) gpuhsm init --token old
    GPUHSM_PASSPHRASE=$(head -c 4 file) gpuhsm backup old
    gpuhsm restore --check --passphrase-file file old
    base64 -w0 file | gpuhsm pin --pin-file file --new-pin-file -
    GPUHSM_PIN=$(base64 -w0 file) gpuhsm generate --label key --type ec
}

longest=$(printf %01024d 7)

check openssl genpkey -algorithm ED25519 -out key
check gpuhsm init --token web
check gives 'no end' 'no end'
check gives 'one\r\ntwo\r\n' one
check gives 'one\rtwo' one
check gives '\n \t\r\n\r \tone  two\f\v \n\0' 'one  two'
check gives '# one\\n\n' '# one\\n'
check gives '\xc2\xa0\xe3\x80\x80voil\xc3\xa0\xe2\x80\x8b\xe2\x80\xaf\n' 'voil\xc3\xa0'
check gives '\xe2\x80\x83one\x1a\xc2\x85\xa0' '\xe2\x80\x83one\x1a\xc2\x85\xa0'
check gives 'k\x93\xc1Z\r\x88\0\x17' 'k\x93\xc1Z'
check gives '\xef\xbb\xbf gr\xfc\xdfe\r\n' 'gr\xfc\xdfe'
check gives '\n\xef\xbb\xbf\n\xef\xbb\xbf\xef\xbb\xbfone' '\xef\xbb\xbfone'
check gives ' \xef\xbb\xbfone' '\xef\xbb\xbfone'
check gives '\n\xff\xfeone' '\xff\xfeone'
check gives '\xff\xfe\r\0\n\0 \0a\0\xe9\0\x3d\xd8\x11\xdd\r\0\n\0\0\xdc!' 'a\xc3\xa9\xf0\x9f\x94\x91'
check gives '\xfe\xff\0a\x0a\x0d\xff\xfe' 'a\xe0\xa8\x8d\xef\xbf\xbe'
check gives '\xff\xfe\xff\xfea\0' '\xef\xbb\xbfa'
check gives '\x3f\x04\x30\x04\n\0' '\x3f\x04\x30\x04'
check gives "$longest\\r\\n" "$longest"
check gives_none ' \r\n\n' 'holds no PIN'
check gives_none " $longest" 'one line of text'
check gives_none 'one\0two\n' 'one line of text'
check gives_none '\xff\xfea\0b' 'one line of text'
check gives_none '\xff\xfea\0\x3d\xd8b\0' 'one line of text'
check gives_none '\xff\xfea\0\x11\xdd\x11\xdd' 'one line of text'
check gives_none '\xff\xfe\0\0a\0\0\0' 'one line of text'
check gives_none 'o\0n\0e\0\n\0' 'UTF-16 without a byte-order mark'
check gives_none '\0o\0n\0e\0\n' 'UTF-16 without a byte-order mark'
check sets 'two words' 'two words'
check sets 'k\x93\xc1\t\x01\xff\n' 'k\x93\xc1\t\x01\xff'
check sets "$longest\\r\\n" "$longest"
check sets 'first\r' first
check sets 'first\r\n\r\n \n' first
check sets '\xef\xbb\xbfmarked\r\n' marked
check sets '\xff\xfe\x3f\x04\x30\x04\r\0\n\0\r\0\n\0' '\xd0\xbf\xd0\xb0'
check sets '\xfe\xff\x04\x3f\x04\x30' '\xd0\xbf\xd0\xb0'
check sets_none '\r\n' 'holds no SO PIN'
check sets_none '\xef\xbb\xbf' 'holds no SO PIN'
check sets_none 'first\nsecond' 'more than one line .*base64'
check sets_none 'first\n\nthird' 'more than one line'
check sets_none '\nsecond\n' 'more than one line'
check sets_none 'first\0second' 'binary data'
check sets_none 'first\n\0' 'more than one line'
check sets_none 'w\0i\0d\0e\0' 'UTF-16 without a byte-order mark'
check sets_none '\xff\xfe\x3f\x04\x30\x04\n\0a\0' 'more than one line'
check sets_none '\xff\xfe\x3f\x04\x30\x04\n\0a' 'more than one line'
check sets_none '\xff\xfe\x3f\x04\x30\x04 \0' 'blank; remove it'
check sets_none '\tindented' 'blank; remove it'
check sets_none 'pasted\xc2\xa0\n' 'blank; remove it'
check sets_none "${longest}x" 'at most 1024'
check no_command_sets_part_of_a_file
check a_pipe_is_read_to_its_end
check a_new_secret_is_not_the_rest_of_a_stream
check what_part_of_a_file_protects_still_opens
finish
