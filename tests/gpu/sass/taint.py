"""Finds what a kernel does with secrets that could show in its timing or outlast it.

Whatever comes from memory is secret unless pointers.py shows that it is public, and so is whatever is computed
from a secret. The analysis covers every path, until nothing changes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from heapq import heappop, heappush

from listing import CONSTANT_LOADS, CONTROL, JUMPS, LOADS, STORES, Instruction, Kernel, registers
from pointers import UNKNOWN, Form, Layout, Pointers, either

Value = Form | None  # None is a secret
State = dict[str, Value]  # a register that is missing has not been written

SHARED_ACCESSES = {"LDS", "LDSM", "STS", "ATOMS"}
ACCESSES = LOADS | STORES | CONSTANT_LOADS


@dataclass(frozen=True, order=True)
class Finding:
    address: int
    kind: str
    text: str


def merge(a: Value, b: Value) -> Value:
    return a if a == b else either(a, b) if a and b else None


class Block:
    """The registers on the way through straight-line code."""

    def __init__(self, state: State, pointers: Pointers):
        self.state = dict(state)
        self.pointers = pointers
        # What a register holds if the guard of the instruction that last wrote it was true.
        self.guarded: dict[str, tuple[str, Value]] = {}
        self.guard: str | None = None

    def value(self, register: str) -> Value:
        if self.guard and (last := self.guarded.get(register)) and last[0] == self.guard:
            return last[1]
        return self.state.get(register, UNKNOWN)

    def form(self, register: str) -> Form:
        return self.value(register) or UNKNOWN

    def any_secret(self, names: list[str]) -> bool:
        return any(self.value(name) is None for name in names)

    def write(self, register: str, value: Value) -> None:
        last = self.guarded.pop(register, None)
        if self.guard:
            opposite = last and last[0] != self.guard and last[0].lstrip("!") == self.guard.lstrip("!")
            otherwise = last[1] if last and opposite else self.state.get(register, value)
            self.guarded[register] = (self.guard, value)
            value = merge(value, otherwise)
        self.state[register] = value
        if "P" in register:
            self.guarded = {r: g for r, g in self.guarded.items() if g[0].lstrip("!") != register}

    def faults(self, instruction: Instruction, secret_guard: bool) -> Iterator[str]:
        opcode = instruction.opcode
        if opcode in CONTROL and (secret_guard or self.any_secret(instruction.reads)):
            yield "secret branch"
        if opcode in ACCESSES and secret_guard:
            yield "secret branch"
        if opcode in ("LDL", "STL"):
            yield "local memory"
        address = instruction.memory_operand()
        if address and opcode not in SHARED_ACCESSES and self.any_secret(registers(address)):
            yield "secret address"

    def run(self, instruction: Instruction) -> list[Finding]:
        self.guard = None
        secret_guard = self.any_secret(registers(instruction.guard or ""))
        self.guard = instruction.guard
        kinds = list(self.faults(instruction, secret_guard))
        secret = secret_guard or self.any_secret(instruction.reads)
        if instruction.opcode in LOADS:
            secret = secret or not self.pointers.loads_public(instruction, self.form)
        secret = secret or instruction.opcode == "IGMMA"  # which reads shared memory
        words = range(len(instruction.writes))
        values = [None if secret else self.pointers.result(instruction, self.form, word) for word in words]
        for register, value in zip(instruction.writes, values, strict=True):
            self.write(register, value)
        return [Finding(instruction.address, kind, instruction.text) for kind in kinds]


def find_successors(code: list[Instruction]) -> dict[int, list[int]]:
    """For each instruction that ends a block, by index. A subroutine may return to any of its callers."""
    index = {instruction.address: i for i, instruction in enumerate(code)}
    returns = [i + 1 for i, instruction in enumerate(code) if instruction.opcode == "CALL"]
    successors: dict[int, list[int]] = {}
    for i, jump in enumerate(code):
        if jump.opcode in JUMPS:
            named = jump.opcode in ("BRA", "CALL")
            targets = [index[int(jump.inputs[-1], 16)]] if named else returns if jump.opcode == "RET" else []
            conditional = jump.guard or len(jump.inputs) > 1
            successors[i] = targets + ([i + 1] if conditional else [])
    for target in {target for targets in successors.values() for target in targets if target}:
        successors.setdefault(target - 1, [target])
    return successors


def analyse(kernel: Kernel, layout: Layout | None) -> list[Finding]:
    code, pointers = kernel.instructions, Pointers(kernel.architecture, layout)
    successors = find_successors(code)
    entries: dict[int, State] = {0: {}}
    findings: dict[int, list[Finding]] = {}
    waiting = [0]
    while waiting:
        i = heappop(waiting)
        block = Block(entries[i], pointers)
        findings[i] = block.run(code[i])
        while i not in successors:
            i += 1
            findings[i] = block.run(code[i])
        for target in successors[i]:
            old = entries.get(target)
            new = dict(old or {})
            for register, value in block.state.items():
                new[register] = merge(new.get(register, value), value)
            if new != old and target not in waiting:
                heappush(waiting, target)
            entries[target] = new
    return sorted(finding for found in findings.values() for finding in found)
