#!/usr/bin/env python3
"""Runs the tests and benchmarks that need a GPU, and writes one log that ends in a summary.

The status is 0 only if there is a GPU and every case passed. docs/internals/testing.md describes the parts.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.dont_write_bytecode = True

import speed  # noqa: E402
from runner import CORES, SOURCE, Outcome, Runner, real_program  # noqa: E402

Part = Callable[[Runner, Outcome], None]

RESULTS = "tests/gpu/device/results"
SANITIZER = (
    shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer",
    "--error-exitcode",
    "1",
)
# The sanitizer is slow. These cases, with the self-tests before them, reach every CUDA kernel at every size.
SANITIZED = "tile_agrees|sdpf_agrees|thousands_of_keys"
MACHINE_CODE = "tests/gpu/timing/machine_code.sh"
PYTHON_BENCH, PYTHON_SITE = "tests/bench/python.py", "python-site"
SCRIPTS = ("tests/gpu/evidence/*.py", "tests/gpu/timing/sass/*.py", MACHINE_CODE, "tests/support/tap.sh")
FATBINS = ("gpu/*.fatbin", "tests/gpu/timing/leaky.fatbin")
LIBRARIES = (".libs/libgpuhsm.so", ".libs/libgpuhsm-bigint.so.0")


def each_case(program: str, only: str = "", tool: tuple[str, ...] = (), **settings: str) -> Part:
    """A process for each case, since a case makes its keys on one core and then waits for the GPU."""

    def part(runner: Runner, outcome: Outcome) -> None:
        def run_case(case: str) -> None:
            runner.test(outcome, [*tool, runner.program(program), case], **settings)

        cases = [case for case in runner.cases(outcome, program) if re.search(only, case)]
        with ThreadPoolExecutor(CORES) as pool:
            list(pool.map(run_case, cases))

    return part


def whole(program: str, *cases: str, summarized: bool = False, **settings: str) -> Part:
    def part(runner: Runner, outcome: Outcome) -> None:
        output = runner.test(outcome, [runner.program(program), *cases], **settings)
        outcome.notes += [line[2:] for line in output.splitlines() if summarized and line.startswith("# ")]

    return part


def machine_code(runner: Runner, outcome: Outcome) -> None:
    runner.test(outcome, ["bash", str(SOURCE / MACHINE_CODE)])


def kernels(runner: Runner, outcome: Outcome) -> None:
    for engine in ("cuda", "opencl"):
        whole("tests/bench/kernels", summarized=True, GPUHSM_ENGINE=engine)(runner, outcome)
    whole("tests/bench/bigint", summarized=True)(runner, outcome)


def python(runner: Runner, outcome: Outcome) -> None:
    succeeded, output = runner.run(
        outcome,
        [sys.executable, str(SOURCE / PYTHON_BENCH)],
        PATH=f"{Path(runner.program('gpuhsm')).parent}:{os.defpath}",
        PYTHONPATH=str(runner.build / PYTHON_SITE),
    )
    outcome.passed += succeeded
    outcome.notes += output.splitlines()


# These measure nothing, so they run side by side.
CHECKS: dict[str, Part] = {
    "results": each_case(RESULTS),
    "sanitizer": each_case(RESULTS, SANITIZED, SANITIZER, TEST_GPU_RESULTS="1000"),
    "flipped": each_case("tests/gpu/device/flipped"),
    "wiping": whole("tests/gpu/device/wiping"),
    "guest": whole("tests/gpu/device/guest"),
    "bigint": whole("tests/gpu/bigint/bigint"),
    "machine-code": machine_code,
}
# Each of these has the machine to itself.
MEASUREMENTS: dict[str, Part] = {
    "timing": whole("tests/gpu/timing/measure", summarized=True, TEST_TIMEOUT="0"),
    "speed": speed.measure,
    "kernels": kernels,
    "daemon": whole("tests/bench/daemon", summarized=True),
    "python": python,
}
PARTS = CHECKS | MEASUREMENTS


def run_parts(runner: Runner, names: list[str]) -> dict[str, Outcome]:
    outcomes = {name: Outcome() for name in PARTS if name in names}

    def run_part(name: str) -> None:
        start = time.monotonic()
        PARTS[name](runner, outcomes[name])
        outcomes[name].seconds = time.monotonic() - start
        runner.write(verdict(name, outcomes[name]))

    with ThreadPoolExecutor(len(CHECKS)) as pool:
        list(pool.map(run_part, [name for name in outcomes if name in CHECKS]))
    for name in outcomes:
        if name in MEASUREMENTS:
            run_part(name)
    return outcomes


def has_passed(outcome: Outcome) -> bool:
    return outcome.passed > 0 and not outcome.problems


def verdict(name: str, outcome: Outcome) -> str:
    word = "PASS" if has_passed(outcome) else "FAIL"
    heading = f"{word} {name:12} {outcome.passed:3} passed in {outcome.seconds:3.0f} s"
    return "\n     ".join([heading, *outcome.problems])


def collect(runner: Runner, names: list[str]) -> bool:
    runner.write(f"{time.strftime('%F %T %Z')}, on {CORES} cores: {' '.join(names)}")
    running, status = runner.run(Outcome(), [runner.program("gpuhsm"), "status"], GPUHSM_ENGINE="cuda")
    if not running:
        runner.write("FAILED: CUDA cannot run here, so nothing was tested. The log has the reason.")
        return False
    for command in (["nvidia-smi"], ["openssl", "version"], ["lscpu"]):
        runner.run(Outcome(), command)

    outcomes = run_parts(runner, names)
    runner.write(f"\n==== Summary\n{status}")
    for name, outcome in outcomes.items():
        if outcome.notes:
            runner.write("\n".join([f"---- {name}", *outcome.notes, ""]))
    for name, outcome in outcomes.items():
        runner.write(verdict(name, outcome))
    passed = all(map(has_passed, outcomes.values()))
    runner.write(f"{'PASSED' if passed else 'FAILED'}, with {len(outcomes)} of the {len(PARTS)} parts run")
    return passed


def pack(build: Path, archive: str, programs: list[str]) -> None:
    """The archive holds one folder, which stands for both the source and the build tree."""
    with tempfile.TemporaryDirectory() as folder:

        def copy(file: Path, name: Path | str) -> str:
            (folder / Path(name)).parent.mkdir(parents=True, exist_ok=True)
            return str(shutil.copy(file, Path(folder, name)))

        for root, patterns in ((SOURCE, (*SCRIPTS, PYTHON_BENCH)), (build, FATBINS)):
            for file in (file for pattern in patterns for file in root.glob(pattern)):
                copy(file, file.relative_to(root))
        if (build / PYTHON_SITE).is_dir():
            shutil.copytree(build / PYTHON_SITE, Path(folder, PYTHON_SITE))
        binaries = [copy(real_program(build, name), name) for name in (*programs, *LIBRARIES)]
        subprocess.run(["strip", *binaries], check=True)
        with tarfile.open(archive, "w:gz", compresslevel=3) as tar:
            tar.add(folder, "gpu-evidence")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"by default all of: {' '.join(PARTS)}")
    packed = (SOURCE / ".libs").is_dir()
    parser.add_argument("--build", type=Path, default=SOURCE if packed else SOURCE / "build", metavar="DIR")
    parser.add_argument("--log", type=Path, default=Path("gpu-evidence.log"), metavar="FILE")
    parser.add_argument("--pack", nargs="+", metavar=("FILE", "PROGRAM"), help="for make gpu-evidence-pack")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}; the parts are {', '.join(PARTS)}")
    build = arguments.build.resolve()
    if not real_program(build, "gpuhsm").exists():
        parser.error(f"{build} has no gpuhsm; name the build tree with --build")
    try:
        if arguments.pack:
            pack(build, arguments.pack[0], arguments.pack[1:])
            return 0
        with arguments.log.open("w") as log, tempfile.TemporaryDirectory() as scratch:
            return 0 if collect(Runner(build, log, Path(scratch)), arguments.parts or list(PARTS)) else 1
    except OSError as error:
        print(error, file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
