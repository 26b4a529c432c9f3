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
finish
