"""Follows addresses through integer arithmetic, far enough to tell which loads read public memory."""

import re
from collections.abc import Callable
from functools import reduce
from math import gcd
from typing import NamedTuple

from listing import CONSTANT_LOADS, Instruction, UnknownCodeError

# Where a kernel's arguments begin in constant bank 0, by the major number of the architecture.
ARGUMENTS = {8: 0x160, 9: 0x210, 10: 0x380, 11: 0x380, 12: 0x380}


class Layout(NamedTuple):
    """In bytes: two pointers' places in struct gpu_launch, a slot's size, and its public fields' end."""

    slot_numbers: int
    slots: int
    slot_size: int
    public_bytes: int


class Form(NamedTuple):
    """A public word: the pointer that is argument `base`, if any, plus offset, plus some multiple of step."""

    base: int | None
    offset: int
    step: int


UNKNOWN = Form(None, 0, 1)
Lookup = Callable[[str], Form]


def number(value: int) -> Form:
    return Form(None, value, 0)


def either(a: Form, b: Form) -> Form:
    return Form(a.base, a.offset, gcd(a.step, b.step, a.offset - b.offset)) if a.base == b.base else UNKNOWN


def add(a: Form, b: Form) -> Form:
    if a.base is not None and b.base is not None:
        return UNKNOWN
    return Form(b.base if a.base is None else a.base, a.offset + b.offset, gcd(a.step, b.step))


def multiply(a: Form, b: Form) -> Form:
    if number(1) in (a, b):
        return b if a == number(1) else a
    if a.base is not None or b.base is not None:
        return UNKNOWN
    return Form(None, a.offset * b.offset, gcd(a.step * b.offset, b.step * a.offset, a.step * b.step))


class Pointers:
    def __init__(self, architecture: int, layout: Layout | None):
        """With no layout, all memory is secret."""
        if architecture // 10 not in ARGUMENTS:
            raise UnknownCodeError(f"sm_{architecture}")
        self.arguments = ARGUMENTS[architecture // 10]
        self.layout = layout

    def operand(self, text: str, lookup: Lookup, word: int = 0) -> Form:
        if text in ("RZ", "URZ"):
            return number(0)
        if register := re.fullmatch(r"(U?R)(\d+)(\.64|\.U32)?", text):
            return lookup(f"{register[1]}{int(register[2]) + word}")
        if re.fullmatch(r"-?0x[0-9a-f]+", text) and not word:
            return number((int(text, 16) + 2**31) % 2**32 - 2**31)
        if (constant := re.fullmatch(r"c\[0x0\]\[(0x[0-9a-f]+)\]", text)) and self.layout:
            place = int(constant[1], 16) + 4 * word - self.arguments
            if place in (self.layout.slot_numbers, self.layout.slots):
                return Form(place, 0, 0)
        return UNKNOWN

    def result(self, instruction: Instruction, lookup: Lookup, word: int) -> Form:
        """One of the registers that an instruction with public inputs writes. Carries are not followed."""
        opcode, inputs = instruction.opcode, instruction.inputs
        if not instruction.outputs[0].lstrip("U").startswith("R") or "P" in instruction.writes[word]:
            return UNKNOWN
        if opcode in CONSTANT_LOADS or opcode in ("MOV", "R2UR"):
            return self.operand(inputs[0], lookup, word)
        if word or {"X", "HI"} & set(instruction.modifiers):
            return UNKNOWN
        terms = [self.operand(text, lookup) for text in inputs[:3]]
        if opcode in ("IADD", "IADD3", "VIADD"):
            return reduce(add, terms)
        if opcode == "IMAD":
            return add(multiply(terms[0], terms[1]), terms[2])
        if opcode == "LEA":
            return add(multiply(terms[0], number(1 << terms[2].offset)), terms[1])
        if opcode == "SHF" and instruction.modifiers == ["L", "U32"] and inputs[1].startswith("0x"):
            return multiply(terms[0], number(1 << terms[1].offset))
        return UNKNOWN

    def loads_public(self, instruction: Instruction, lookup: Lookup) -> bool:
        operand = instruction.memory_operand()
        if instruction.opcode != "LDG" or not operand or not self.layout:
            return False
        terms = operand[operand.rindex("[") + 1 : -1].split("+")
        base, offset, step = reduce(add, (self.operand(term, lookup) for term in terms))
        end = offset % self.layout.slot_size + 4 * instruction.data_words()
        in_public_fields = step % self.layout.slot_size == 0 and end <= self.layout.public_bytes
        return base == self.layout.slot_numbers or (base == self.layout.slots and in_public_fields)
