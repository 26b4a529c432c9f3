# shellcheck shell=bash
# gpuhsm bench: what it reports and draws, what it leaves alone, and that it catches wrong results. No speed is tested.
# shellcheck source=../support/tap.sh
source "$(dirname "$0")/../support/tap.sh"
need pkcs11-tool python3
need_plain_module

build=$(dirname "$TEST_MODULE")/..
export TEST_MODULE GPUHSM_PIN=$USER_PIN GPUHSM_ENGINE=cpu TMPDIR=$scratch/tmp
mkdir "$TMPDIR"

bench() {
    "$build/gpuhsm" bench --bits 1024 --seconds 0.05 --warm-up 0.01 "$@"
}

measures_every_combination() {
    bench --interface blocking,batch,async,libcrypto --operation sign,verify,decrypt,encrypt --keys 1,7 \
        --threads 1,3 --batch-threads 2 --batch-size 10 --sessions 5 --check 20 --lone --json >all.json
    python3 - <<'END'
import json
results = json.load(open("all.json"))
loads = [("blocking", 1, 1), ("blocking", 3, 3), ("batch", 2, 20), ("async", 2, 5), ("libcrypto", 1, 1), ("libcrypto", 3, 3)]
assert [(r["operation"], r["keys"], r["interface"], r["threads"], r["in_flight"]) for r in results] == [
    (operation, keys, *load)
    for operation in ("sign", "verify", "decrypt", "encrypt") for keys in (1, 7) for load in loads]
for r in results:
    in_module = r["interface"] != "libcrypto"
    assert 0 < r["checked"] <= (20 if r["operation"] in ("sign", "encrypt") else r["operations"]), r
    assert abs(r["per_second"] * r["seconds"] / r["operations"] - 1) < 1e-4 and r["seconds"] >= 0.05, r
    assert 0 < r["p50_ms"] <= r["p99_ms"] <= 1010 * r["seconds"] and r["cores"] > 0 and r["peak_mib"] > 0, r
    assert r["engine"] == ("cpu" if in_module else "") and (r["lone_p99_ms"] > 0) == in_module, r
END
}

bench_curves() {
    "$build/gpuhsm" bench --seconds 0.05 --warm-up 0.01 --check 100 "$@"
}

measures_curves() {
    bench_curves --curve P-256,P-384,Ed25519 --interface blocking,batch,async --keys 3 --threads 2 >out
    [[ $(awk 'NR > 1 && $12 > 0 { print $3 }' out | xargs) == '256 256 256 384 384 384 255 255 255' ]]
}

catches_wrong_signatures_on() {
    refuses bench_curves --curve "$1" --module "$build/tests/command/.libs/faulty_module.so" --token clients \
        --seconds 1 --check 4096 2>errors
    grep "wrong result.*$1" errors
}

leaves_the_users_store_and_no_scratch() {
    bench
    [[ ! -e $GPUHSM_STORE && -z $(ls -A "$TMPDIR") ]]
    refuses timeout --preserve-status 1 "$build/gpuhsm" bench --bits 1024 --seconds 600
    [[ -z $(ls -A "$TMPDIR") ]]
}

names_the_portable_kernel() {
    GPUHSM_ENGINE=opencl bench --interface blocking --threads 1 | grep 'opencl, 100.0% portable$'
}

fails_if_a_named_engine_cannot_run() {
    CUDA_VISIBLE_DEVICES='' GPUHSM_ENGINE=cuda refuses bench >out
    [[ ! -s out ]]
}

measures_a_named_token_and_adds_nothing_to_it() {
    make_token
    bench --module "$TEST_MODULE" --token clients --name 'a <b> & "c"' --json >named.json
    user_tool --list-objects >listing
    refuses grep Object listing
}

# SoftHSM exports the same names as the module that the command is linked with.
measures_softhsm() {
    export SOFTHSM2_CONF=$scratch/softhsm.conf
    echo "directories.tokendir = $(mktemp -d)" >"$SOFTHSM2_CONF"
    softhsm2-util --init-token --free --label clients --pin "$USER_PIN" --so-pin "$SO_PIN"
    bench --module "$1" --token clients --operation sign,verify,decrypt >out
    [[ $(grep -c ' SoftHSM$' out) == 3 ]]
    refuses bench --module "$1" --token clients --interface batch
}

catches_wrong_results() {
    refuses bench --module "$build/tests/command/.libs/faulty_module.so" --token clients --seconds 1 --operation "$1" >out 2>errors
    grep 'wrong result' errors
    [[ ! -s out ]]
}

reads_its_own_reports() {
    sed 's/$/\r/' all.json | iconv -t UTF-16 >windows.json
    bench --json windows.json | diff all.json -
    head -c 500 all.json >cut.json
    sed 's/"bits": 1024/"bits": "many"/' all.json >odd.json
    for file in cut.json odd.json /dev/null missing.json; do
        refuses bench $file 2>errors
        grep "^gpuhsm: $file: " errors
    done
}

draws_a_labelled_curve_for_each_series() {
    bench --svg plot.svg all.json named.json
    python3 - <<'END'
from xml.etree import ElementTree
svg = ElementTree.parse("plot.svg").getroot()
labels = svg.findall("{*}g/{*}text")
assert len(labels) == 4 * 4 * 2 + 1 and 'a <b> & "c", blocking, sign, 1 key' in [label.text for label in labels]
heights = sorted(float(label.get("y")) for label in labels)
assert all(below - above > 30 for above, below in zip(heights, heights[1:])) and heights[-1] < float(svg.get("height"))
assert len(svg.findall("{*}g/{*}circle")) == 48 + 1
END
    refuses bench --svg /dev/full all.json
}

refuses_options() {
    local status=0
    bench "$@" || status=$?
    ((status == 2))
}

check measures_every_combination
check measures_curves
check leaves_the_users_store_and_no_scratch
if GPUHSM_ENGINE=opencl "$build/gpuhsm" status >/dev/null 2>&1; then
    check names_the_portable_kernel
fi
check fails_if_a_named_engine_cannot_run
check measures_a_named_token_and_adds_nothing_to_it
for operation in sign verify decrypt encrypt; do
    check catches_wrong_results $operation
done
check catches_wrong_signatures_on P-256
check catches_wrong_signatures_on Ed25519
softhsm=/usr/lib/softhsm/libsofthsm2.so
if [[ -e $softhsm ]]; then
    check measures_softhsm $softhsm
else
    echo "ok $((++cases)) # SKIP SoftHSM is not installed"
fi
check reads_its_own_reports
check draws_a_labelled_curve_for_each_series
check refuses_options --module "$TEST_MODULE"
check refuses_options --curve P-256
check refuses_options --threads 1,,2
check refuses_options --interface fast
check refuses_options --seconds nan
check refuses_options --threads 1024 --batch-size 1000000
finish
