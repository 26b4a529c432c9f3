"""Runs the programs of a build tree, and keeps the log."""

import os
import re
import shlex
import subprocess
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

SOURCE = Path(__file__).resolve().parents[3]
CORES = len(os.sched_getaffinity(0))


def real_program(build: Path, name: str) -> Path:
    """Where libtool has left a wrapper, the program itself is in .libs."""
    wrapped = (build / name).parent / ".libs" / Path(name).name
    return wrapped if wrapped.exists() else build / name


@dataclass
class Outcome:
    """Of one part."""

    passed: int = 0
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # for the summary
    seconds: float = 0


class Runner:
    """Several threads may use it at once."""

    def __init__(self, build: Path, log: TextIO, scratch: Path):
        self.build, self.log, self.lock = build, log, threading.Lock()
        # The user's own settings, store and daemon take no part.
        self.environment = {name: text for name, text in os.environ.items() if not name.startswith("GPUHSM_")}
        libraries = [str(build / ".libs"), os.environ.get("LD_LIBRARY_PATH", "")]
        self.environment |= {
            "GPUHSM_CONF": os.devnull,
            "GPUHSM_SOCKET": "none",
            "GPUHSM_STORE": str(scratch / "store"),
            "LD_LIBRARY_PATH": ":".join(filter(None, libraries)),
            "TEST_BUILDDIR": str(build),
            "TEST_MODULE": str(build / ".libs/libgpuhsm.so"),
        }

    def program(self, name: str) -> str:
        return str(real_program(self.build, name))

    def write(self, text: str, show: bool = True) -> None:
        with self.lock:
            print(text, file=self.log, flush=True)
            if show:
                print(text, flush=True)

    def run(self, outcome: Outcome, command: list[str], **settings: str) -> tuple[bool, str]:
        """Returns whether the command succeeded, and its output."""
        line = shlex.join([*(f"{name}={text}" for name, text in settings.items()), *command])
        line = line.replace(f"{self.build}/", "")
        start = time.monotonic()
        try:
            done = subprocess.run(
                command,
                env=self.environment | settings,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                check=False,
            )
        except OSError as error:
            done = subprocess.CompletedProcess(command, 127, "", f"{error}\n")
        ending = f"status {done.returncode} after {time.monotonic() - start:.1f} s"
        self.write(f"$ {line}\n{done.stdout}{done.stderr}[{ending}]\n", show=False)
        if done.returncode != 0:
            outcome.problems.append(f"{line}: {ending}")
        return done.returncode == 0, done.stdout

    def test(self, outcome: Outcome, command: list[str], **settings: str) -> str:
        """For a program that prints TAP. A case that skips has shown nothing, so it counts as failed."""
        succeeded, output = self.run(outcome, command, **settings)
        cases = re.findall(r"^(?:not )?ok .*", output, re.MULTILINE)
        bad = [case for case in cases if case.startswith("not") or "# SKIP" in case]
        if succeeded and not cases:
            bad = [f"{command[0]} ran no case"]
        with self.lock:
            outcome.passed += len(set(cases) - set(bad))
            outcome.problems += bad
        return output

    def cases(self, outcome: Outcome, program: str) -> list[str]:
        return self.run(outcome, [self.program(program), "--list"])[1].split()
