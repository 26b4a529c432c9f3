"""Finds what a kernel does with secrets that could show in its timing or outlast it.

Whatever comes from memory is secret unless pointers.py shows that it is public, and so is whatever is
computed from a secret. The analysis covers every path, until nothing changes.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from heapq import heappop, heappush
from typing import NamedTuple

from listing import (
    CONSTANT_LOADS,
    CONTROL,
    JUMPS,
    LOADS,
    STORES,
    Instruction,
    Kernel,
    UnknownCodeError,
    registers,
)
from pointers import UNKNOWN, Form, Layout, Pointers, either

Value = Form | None  # None is a secret
Place = tuple[int, tuple[int, ...]]  # an instruction's index, and those that the calls under way return to

SHARED_ACCESSES = {"LDS", "LDSM", "STS", "ATOMS"}
ACCESSES = LOADS | STORES | CONSTANT_LOADS


@dataclass(frozen=True, order=True)
class Finding:
    address: int
    kind: str
    text: str


def merge(a: Value, b: Value) -> Value:
    return a if a == b else either(a, b) if a and b else None


class Cell(NamedTuple):
    """What a register holds. Compilers fill one under a predicate, and then under its opposite."""

    if_true: Value
    if_false: Value
    predicate: str = ""

    def under(self, guard: str | None) -> Value:
        if guard == self.predicate:
            return self.if_true
        return self.if_false if guard == f"!{self.predicate}" else merge(self.if_true, self.if_false)


def cell(if_true: Value, if_false: Value, predicate: str) -> Cell:
    return Cell(if_true, if_false, "" if if_true == if_false else predicate)


def plain(value: Value) -> Cell:
    return Cell(value, value)


SECRET = plain(None)


def join(a: Cell, b: Cell) -> Cell:
    if a.predicate and b.predicate and a.predicate != b.predicate:
        return plain(merge(a.under(None), b.under(None)))
    return cell(merge(a.if_true, b.if_true), merge(a.if_false, b.if_false), a.predicate or b.predicate)


State = dict[str, Cell]  # a register that is missing has not been written


@cache
def may_be_faulty(instruction: Instruction) -> bool:
    opcode = instruction.opcode
    return opcode in CONTROL or opcode in ACCESSES or instruction.memory_operand() is not None


class Block:
    """The registers on the way through straight-line code."""

    def __init__(self, state: State, pointers: Pointers):
        self.state = dict(state)
        self.pointers = pointers
        self.guard: str | None = None
        self.predicates = {held.predicate for held in state.values()}  # all that a cell may name

    def value(self, register: str) -> Value:
        return self.state[register].under(self.guard) if register in self.state else UNKNOWN

    def form(self, register: str) -> Form:
        return self.value(register) or UNKNOWN

    def any_secret(self, names: Iterable[str]) -> bool:
        for name in names:
            held = self.state.get(name)
            if held is SECRET or (held and held.under(self.guard) is None):
                return True
        return False

    def write(self, register: str, value: Value) -> None:
        if not self.guard:
            self.state[register] = plain(value) if value else SECRET
            return
        old, predicate = self.state.get(register, plain(value)), self.guard.removeprefix("!")
        self.predicates.add(predicate)
        if self.guard == predicate:
            self.state[register] = cell(value, old.under(f"!{predicate}"), predicate)
        else:
            self.state[register] = cell(old.under(predicate), value, predicate)

    def forget(self, predicate: str) -> None:
        self.predicates.discard(predicate)
        for register, held in self.state.items():
            if held.predicate == predicate:
                self.state[register] = plain(held.under(None))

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

    def run(self, instruction: Instruction) -> list[str]:
        """Returns the kinds of its faults."""
        opcode, guard, writes = instruction.opcode, instruction.guard, instruction.writes
        self.guard = None
        secret_guard = guard is not None and self.any_secret(registers(guard))
        self.guard = guard
        kinds = list(self.faults(instruction, secret_guard)) if may_be_faulty(instruction) else []
        if (
            secret_guard
            or opcode == "IGMMA"  # which reads shared memory
            or self.any_secret(instruction.reads)
            or (opcode in LOADS and not self.pointers.loads_public(instruction, self.form))
        ):
            for register in writes:
                self.write(register, None)
        else:
            values = [self.pointers.result(instruction, self.form, word) for word in range(len(writes))]
            for register, value in zip(writes, values, strict=True):
                self.write(register, value)
        for register in writes:
            if register in self.predicates:
                self.forget(register)
        return kinds


class Flow:
    """Where control can go. A subroutine is followed anew for each call."""

    def __init__(self, kernel: Kernel):
        self.code = code = kernel.instructions
        index = {address: i for i, address in enumerate(kernel.addresses)}
        self.targets = {
            i: index[int(jump.inputs[-1], 16)]
            for i, jump in enumerate(code)
            if jump.opcode in ("BRA", "CALL")
        }
        self.block_ends = {i for i, jump in enumerate(code) if jump.opcode in JUMPS}
        self.block_ends |= {target - 1 for target in self.targets.values()}

    def successors(self, i: int, returns: tuple[int, ...]) -> Iterator[Place]:
        last = self.code[i]
        # The assembler leaves a long loop by a conditional call that never returns.
        if last.opcode == "BRA" or (last.opcode == "CALL" and last.guard):
            yield self.targets[i], returns
        elif last.opcode == "CALL" and i + 1 not in returns:
            yield self.targets[i], (*returns, i + 1)
        elif last.opcode == "RET" and returns:
            yield returns[-1], returns[:-1]
        elif last.opcode in ("CALL", "RET"):
            raise UnknownCodeError(last.text)
        if last.opcode not in JUMPS or last.guard or len(last.inputs) > 1:
            yield i + 1, returns


def analyse(kernel: Kernel, layout: Layout | None) -> list[Finding]:
    code, pointers, flow = kernel.instructions, Pointers(kernel.architecture, layout), Flow(kernel)
    entries: dict[Place, State] = {(0, ()): {}}
    findings: dict[Place, list[Finding]] = {}
    waiting = list(entries)
    while waiting:
        i, returns = place = heappop(waiting)
        block = Block(entries[place], pointers)
        findings[place] = []
        while True:
            for kind in block.run(code[i]):
                findings[place].append(Finding(kernel.addresses[i], kind, code[i].text))
            if i in flow.block_ends:
                break
            i += 1
        for target in flow.successors(i, returns):
            old = entries.get(target)
            new = dict(old or {})
            for register, held in block.state.items():
                if new.setdefault(register, held) != held:
                    new[register] = join(new[register], held)
            if new != old and target not in waiting:
                heappush(waiting, target)
            entries[target] = new
    return sorted({finding for found in findings.values() for finding in found})
