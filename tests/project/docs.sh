# shellcheck shell=bash
# The manual's links lead somewhere, and the files that it names exist.
# shellcheck source=../support/tap.sh
source "$(dirname "$0")/../support/tap.sh"

# prose PAGE: without its fenced code.
prose() {
    awk '/^```/ { code = !code; next } !code' "$1"
}

# anchors PAGE: those that GitHub makes of its headings.
anchors() {
    prose "$1" | sed -nE '/^#+ / { s/^#+ //; s/[^[:alnum:] _-]//g; s/ /-/g; s/.*/\L&/p }'
}

# broken_links PAGE
broken_links() {
    local link file
    for link in $(prose "$1" | grep -oP '\]\(\K[^):]+(?=\))'); do
        file=${1%/*}/${link%#*}
        [[ $link != \#* ]] || file=$1
        if [[ ! -e $file ]] || { [[ $link == *\#* ]] && ! grep -qxF -- "${link#*\#}" <(anchors "$file"); }; then
            echo "$1: $link"
        fi
    done
}

# missing_paths PAGE: those in backticks that start with one of the project's folders. A test program may be named
# as it is built, without its source's suffix.
missing_paths() {
    local path
    # shellcheck disable=SC2016 # The backticks are Markdown's.
    for path in $(prose "$1" | grep -oP '`[^`]+`' | grep -oP '[` ](build/(?=tests/))?\K[\w.]+/[\w./-]*'); do
        [[ $path == [.]/* || $path == ../* || $path == build*/* || ! -d $top/${path%%/*} ]] && continue
        [[ -e $top/$path || -e $top/$path.c || -e $top/$path.cc ]] || echo "$1: $path"
    done
}

# no_page_has FINDER
no_page_has() {
    local page
    for page in "$top"/*.md "$top"/docs/*/*.md; do
        [[ -f $page ]]
        "$1" "$page"
    done >found
    diff /dev/null found
}

faults_are_found() {
    cat >page.md <<'END'
# A `real` heading: here
[a](page.md) [b](#a-real-heading-here) [c](page.md#absent) [d](absent.md) [e](https://example.org/)
`tests/support/tap.sh`, `build/tests/module/pins word`, `and/or`, `tests/absent.c`, `run build/tests/absent`
END
    diff <(broken_links ./page.md) <(printf './page.md: %s\n' page.md#absent absent.md)
    diff <(missing_paths ./page.md) <(printf './page.md: %s\n' tests/absent.c tests/absent)
}

check faults_are_found
check no_page_has broken_links
check no_page_has missing_paths
finish
