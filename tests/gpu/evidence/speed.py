"""The end-to-end benchmark: gpuhsm bench under each load of the performance page, and OpenSSL beside it."""

import json
import re
from typing import Any, NamedTuple

from runner import CORES, Outcome, Runner

SIZES = (2048, 3072, 4096)
ALL_SIZES = "--bits 2048,3072,4096"
BATCHES = "--interface batch --batch-threads 2 --seconds 1"
FEW_THREADS = f"--interface blocking --threads 1,4,16,32,64,256 {ALL_SIZES} --seconds 0.4 --warm-up 0.2"
MANY_THREADS = "--interface blocking --seconds 0.7 --threads"

Result = dict[str, Any]


class Load(NamedTuple):
    options: str
    engine: str = "cuda"
    kernel: str = "auto"
    on_gpu: bool = True  # or else the run fails


LOADS = (
    Load(f"{BATCHES} {ALL_SIZES} --keys 8 --lone", "auto"),
    Load(f"{BATCHES} --keys 1000 --lone", "auto"),
    Load("--interface batch --batch-threads 1 --batch-size 64,512,4096,131072 --seconds 0.7"),
    Load(f"{BATCHES} --operation verify --keys 4000"),
    Load("--interface async --batch-threads 4 --sessions 8192 --seconds 1"),
    Load(FEW_THREADS),
    Load(FEW_THREADS, "cpu", on_gpu=False),
    Load(FEW_THREADS, "auto", on_gpu=False),
    Load(f"{MANY_THREADS} 1024,2048", "auto"),
    Load(f"{MANY_THREADS} 2048 --keys 64", "auto"),
    Load(f"{MANY_THREADS} 2048 --bits 3072,4096", "auto"),
    Load(f"{BATCHES} {ALL_SIZES} --batch-size 32768", kernel="sdpf"),
    Load(f"{BATCHES} --operation decrypt --batch-size 32768", "opencl"),
    Load(f"--curve P-256,Ed25519 --threads 1,{CORES} --seconds 0.4", "auto", on_gpu=False),
    Load(f"--interface libcrypto --threads 1,4,{CORES} --seconds 0.4", "cpu", on_gpu=False),
)


def openssl_rates(runner: Runner, outcome: Outcome) -> dict[int, float]:
    """Signatures a second on all cores, by the key's size."""
    command = ["openssl", "speed", "-mr", "-seconds", "1", "-multi", str(CORES)]
    _, output = runner.run(outcome, command + [f"rsa{bits}" for bits in SIZES])
    rates = {
        int(bits): float(rate) for bits, rate in re.findall(r"^\+F2:\d+:(\d+):([\d.]+)", output, re.MULTILINE)
    }
    if sorted(rates) != list(SIZES) or not all(rates.values()):
        outcome.problems.append("openssl speed gave no rates")
        return {}
    return rates


def measure_load(runner: Runner, outcome: Outcome, load: Load) -> list[Result]:
    command = [runner.program("gpuhsm"), "bench", "--json", "--check", "512", *load.options.split()]
    succeeded, output = runner.run(outcome, command, GPUHSM_ENGINE=load.engine, GPUHSM_KERNEL=load.kernel)
    results: list[Result] = json.loads(output) if succeeded else []
    for result in results:
        if "faults" in result["engine"] or (load.on_gpu and not result["device"]):
            outcome.problems.append(f"{load.options}: ran on {result['engine']}")
        else:
            outcome.passed += 1
    return results


HEADING = (
    "Engine Interface Work    Bits  Keys Threads In flight  A second OpenSSL   p50 ms   p99 ms "
    "Lone p99 Cores   MiB Ran on"
)


def row(load: Load, result: Result, openssl: dict[int, float]) -> str:
    comparable = result["operation"] == "sign" and result["bits"] in openssl
    ratio = f"{result['per_second'] / openssl[result['bits']]:.2f}x" if comparable else ""
    lone = f"{result['lone_p99_ms']:.3f}" if result["lone_p99_ms"] else ""
    return (
        "{:6} {interface:9} {operation:7} {bits:4} {keys:5} {threads:7} {in_flight:9} {per_second:9.0f} "
        "{:>7} {p50_ms:8.3f} {p99_ms:8.3f} {:>8} {cores:5.1f} {peak_mib:5.0f} {engine}"
    ).format(load.engine, ratio, lone, **result)


def compare_engines(results: dict[Load, list[Result]]) -> list[str]:
    rates = {
        load.engine: {(result["bits"], result["threads"]): result["per_second"] for result in found}
        for load, found in results.items()
        if load.options == FEW_THREADS
    }
    if not all(rates.values()):
        return []
    share, (bits, threads) = min(
        (rate / max(rates["cpu"][setting], rates["cuda"][setting]), setting)
        for setting, rate in rates["auto"].items()
    )
    return [
        f"auto against the better of cpu and cuda: {share:.2f} at worst, for {threads} threads of RSA-{bits}"
    ]


def measure(runner: Runner, outcome: Outcome) -> None:
    openssl = openssl_rates(runner, outcome)
    results = {load: measure_load(runner, outcome, load) for load in LOADS}
    outcome.notes += [
        f"openssl speed on {CORES} cores, RSA-{bits}: {rate:.0f} a second" for bits, rate in openssl.items()
    ]
    outcome.notes += [HEADING] + [row(load, result, openssl) for load in LOADS for result in results[load]]
    outcome.notes += compare_engines(results)
