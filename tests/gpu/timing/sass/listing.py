"""Reads cuobjdump's listing of machine code, and works out which registers each instruction touches."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from string import ascii_lowercase


def names(text: str) -> set[str]:
    return set(text.split())


# An opcode that is in none of these sets stops the check, so that nothing is analysed by guesswork.
JUMPS = {"BRA", "CALL", "RET", "EXIT"}
CONTROL = JUMPS | names(
    """BAR BPT BREAK BSSY BSYNC CCTL CGAERRBAR DEPBAR ENDCOLLECTIVE ERRBAR FENCE MEMBAR NANOSLEEP NOP
    WARPGROUP WARPSYNC YIELD"""
)
STORES = {"ST", "STG", "STL", "STS", "RED", "REDG"}
LOADS = {"LD", "LDG", "LDL", "LDS", "LDSM", "ATOM", "ATOMG", "ATOMS"}
CONSTANT_LOADS = {"LDC", "ULDC", "LDCU"}
DOUBLES = {"DADD", "DFMA", "DMUL", "DSETP"}
CONVERSIONS = {"F2F", "F2I", "FRND", "I2F", "I2FP"}
ARITHMETIC = names(
    """BMSK BREV CREDUX CS2R FADD FFMA FLO FMUL FSEL FSETP HADD2 HFMA2 IABS IADD IADD3 IGMMA IMAD IMMA
    IMNMX ISETP LEA LOP3 MOV MUFU P2R PLOP3 POPC PRMT R2P R2UR REDUX S2R S2UR SEL SGXT SHF SHFL VIADD
    VIADDMNMX VIMNMX VIMNMX3 VOTE VOTEU"""
)
KNOWN = CONTROL | STORES | LOADS | CONSTANT_LOADS | DOUBLES | CONVERSIONS | ARITHMETIC

LINE = re.compile(r"\n[ \t]*/\*([0-9a-f]{4,})\*/[ \t]+([^\s;][^;\n]*);")
PARTS = re.compile(r"(?:@(\S+)\s+)?(\S+)\s*(.*)")
REGISTER = re.compile(r"\b(U?[RP])(\d+)\b(\.64)?")
PREDICATE = re.compile(r"U?P[T\d]")


class UnknownCodeError(Exception):
    pass


@dataclass(eq=False, slots=True)
class Instruction:
    """There is one for each text, wherever that stands."""

    text: str
    guard: str | None  # such as "P0" or "!P0"
    opcode: str  # without the U of an instruction on uniform registers
    modifiers: list[str]
    outputs: list[str]  # operands
    inputs: list[str]
    writes: list[str] = field(default_factory=list)  # registers
    reads: list[str] = field(default_factory=list)

    def data_words(self) -> int:
        """How many registers an access to memory moves."""
        if self.opcode == "LDSM":
            return int(self.modifiers[-1]) if self.modifiers[-1] in ("2", "4") else 1
        return next((int(m) // 32 for m in self.modifiers if m in ("64", "128", "256")), 1)

    def memory_operand(self) -> str | None:
        return next((operand for operand in self.inputs if operand.endswith("]")), None)


@dataclass
class Kernel:
    name: str
    architecture: int
    addresses: tuple[int, ...]
    instructions: tuple[Instruction, ...]


@cache
def registers(operand: str, width: int = 1) -> tuple[str, ...]:
    """An operand names the first of its registers. Those in brackets say their own width."""
    found = []
    for bank, number, pair in REGISTER.findall(operand):
        count = 1 if bank.endswith("P") else 2 if pair else 1 if "[" in operand else width
        found += [f"{bank}{int(number) + i}" for i in range(count)]
    return tuple(found)


def count_outputs(opcode: str, operands: list[str]) -> int:
    if opcode in CONTROL or opcode in STORES:
        return 0
    if opcode in ("VOTE", "VOTEU"):
        return len(operands) - 1
    if opcode.endswith("SETP") or opcode == "PLOP3":
        return 2
    # One register, with any number of predicates before and after it.
    others = [i for i, operand in enumerate(operands) if not PREDICATE.fullmatch(operand)]
    return others[1]


def conversion_widths(instruction: Instruction) -> tuple[int, list[int]]:
    real = [2 if m == "F64" else 1 for m in instruction.modifiers if m in ("F16", "F32", "F64")] or [1]
    integer = 2 if {"U64", "S64"} & set(instruction.modifiers) else 1
    if instruction.opcode == "F2I":
        return integer, real
    return real[0], [integer if instruction.opcode.startswith("I2F") else real[-1]]


def widths(instruction: Instruction) -> tuple[int, list[int]]:
    """The registers in the output and in each of the first inputs. Further inputs have one."""
    opcode, modifiers = instruction.opcode, instruction.modifiers
    if opcode in LOADS or opcode in STORES or opcode in CONSTANT_LOADS:
        return instruction.data_words(), [instruction.data_words()] * 3
    if opcode in CONVERSIONS:
        return conversion_widths(instruction)
    if opcode == "IMAD" and {"WIDE", "HI"} & set(modifiers):
        return 2 if "WIDE" in modifiers else 1, [1, 1, 2]
    if opcode == "IMMA" and modifiers[0] == "16832":
        return 4, [4, 2, 4]
    if opcode == "IMMA" and modifiers[0] == "16816":
        return 4, [2, 1, 4]
    if opcode == "IGMMA":
        sums = int(modifiers[0].split("x")[1]) // 2
        return sums, [4, 1, sums]
    if opcode == "IMMA":
        raise UnknownCodeError(instruction.text)
    if opcode == "CS2R":
        return 1 if "32" in modifiers else 2, []
    if opcode in DOUBLES or (opcode != "SHF" and {"64", "U64", "S64"} & set(modifiers)):
        return 2, [2, 2, 2]
    return 1, []


def packed_predicates(instruction: Instruction) -> list[str]:
    bank = "UP" if "UPR" in instruction.text else "P"
    return [f"{bank}{bit}" for bit in range(7) if int(instruction.inputs[-1], 16) >> bit & 1]


@cache
def decode(text: str) -> Instruction:
    guard, name, rest = PARTS.findall(text)[0]
    opcode, *modifiers = name.split(".")
    if opcode == "HGMMA" and not REGISTER.search(rest):
        opcode = "NOP"  # an empty product, with which the assembler ends a group
    if opcode not in KNOWN:
        opcode = {"UP2UR": "P2R", "UR2UP": "R2P"}.get(opcode, opcode.removeprefix("U"))
    if opcode not in KNOWN:
        raise UnknownCodeError(text)
    operands = [operand.strip() for operand in rest.replace(".reuse", "").split(",") if operand]
    count = count_outputs(opcode, operands)
    new = Instruction(text, guard or None, opcode, modifiers, operands[:count], operands[count:])

    output_width, input_widths = widths(new)
    for operand in new.outputs:
        new.writes += packed_predicates(new) if operand.endswith("PR") else registers(operand, output_width)
    for i, operand in enumerate(new.inputs):
        width = input_widths[i] if i < len(input_widths) else 1
        new.reads += packed_predicates(new) if operand.endswith("PR") else registers(operand, width)
    return new


def read_kernels(listing: str) -> Iterator[Kernel]:
    architecture = 0
    parts = re.split(r"(code for sm_|Function : )(\S+)", listing)
    for heading, name, body in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        if heading == "code for sm_":
            architecture = int(name.rstrip(ascii_lowercase))
        else:
            lines = LINE.findall(body)
            addresses = tuple(int(address, 16) for address, _ in lines)
            yield Kernel(name, architecture, addresses, tuple(decode(text.rstrip()) for _, text in lines))
