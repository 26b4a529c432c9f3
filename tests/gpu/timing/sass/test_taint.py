"""The analysis, on programs small enough to judge by eye."""

import unittest

from listing import UnknownCodeError, read_kernels
from pointers import Layout
from taint import analyse

LAYOUT = Layout(slot_numbers=0, slots=8, slot_size=0x100, public_bytes=0x20)
SECRET_IN_R0 = "LDS R0, [RZ]"
SLOT_IN_R2 = "LDC.64 R4, c[0x0][0x210]; LDG.E R6, [R4.64]; LDC.64 R2, c[0x0][0x218]; IMAD.WIDE R2, R6, {}, R2"
BRANCH_ON_R0 = "ISETP.NE.AND P0, PT, R0, RZ, PT; @P0 EXIT"


def findings(*parts: str) -> list[str]:
    """Instructions are parted by semicolons, and are 0x10 bytes long."""
    code = "; ".join([*parts, "EXIT"]).split("; ")
    lines = [f"/*{0x10 * i:04x}*/ {text} ;" for i, text in enumerate(code)]
    (kernel,) = read_kernels("\n".join(["code for sm_90", "Function : sample", *lines]))
    return [finding.kind for finding in analyse(kernel, LAYOUT)]


class Taint(unittest.TestCase):
    def test_only_a_secret_may_not_steer(self):
        self.assertEqual(findings(SECRET_IN_R0, BRANCH_ON_R0), ["secret branch"])
        self.assertEqual(findings("S2R R0, SR_TID.X", BRANCH_ON_R0), [])
        self.assertEqual(findings(SECRET_IN_R0, "MOV R0, 0x1", BRANCH_ON_R0), [])

    def test_a_secret_may_choose_a_value_but_not_an_access(self):
        test = f"{SECRET_IN_R0}; ISETP.NE.AND P1, PT, R0, RZ, PT; MOV R0, RZ"
        self.assertEqual(findings(test, "@P1 MOV R0, 0x1"), [])
        self.assertEqual(findings(test, "@P1 MOV R0, 0x1", BRANCH_ON_R0), ["secret branch"])
        self.assertEqual(findings(test, "@P1 LDS R1, [RZ]"), ["secret branch"])

    def test_a_secret_may_index_shared_memory_alone(self):
        self.assertEqual(findings(SECRET_IN_R0, "LDS R1, [R0]"), [])
        for access in ("LDG.E R1, [R0.64]", "STG.E [R0.64], RZ", "LDC R1, c[0x3][R0]"):
            self.assertEqual(findings(SECRET_IN_R0, access), ["secret address"])
        self.assertEqual(findings("LDS R3, [RZ]", "LDG.E R1, desc[UR4][R2.64]"), ["secret address"])

    def test_any_local_memory_is_found(self):
        self.assertEqual(findings("STL [R1], RZ", "LDL R0, [R1]"), ["local memory"] * 2)

    def test_secrets_pass_through_every_kind_of_register(self):
        for path in (
            "LDS.128 R8, [RZ]; MOV R0, R11",
            "LDS R9, [RZ]; IMAD.WIDE.U32 R6, R2, R3, R8; MOV R0, R7",
            "LDS R9, [RZ]; DADD R6, R8, 1; F2I.F64 R0, R6",
            "LDS R9, [RZ]; IADD3 RZ, P2, R9, 0x1, RZ; IADD3.X R0, RZ, RZ, RZ, P2, !PT",
            "LDS R9, [RZ]; R2UR UR4, R9; MOV R0, UR4",
            "LDS R9, [RZ]; SHFL.BFLY PT, R0, R9, 0x1, 0x1f",
            "LDS R9, [RZ]; ISETP.NE.AND P2, PT, R9, RZ, PT; VOTE.ANY R0, PT, P2",
            "LDS R9, [RZ]; R2P PR, R9, 0x6; P2R R0, PR, RZ, 0x4",
            "LDS R11, [RZ]; IMMA.16832.U8.U8 R4, R8.ROW, R12.COL, RZ; MOV R0, R7",
        ):
            self.assertEqual(findings(path, BRANCH_ON_R0), ["secret branch"], path)

    def test_a_secret_survives_a_write_that_may_not_happen(self):
        self.assertEqual(findings(SECRET_IN_R0, "@P1 MOV R0, RZ", BRANCH_ON_R0), ["secret branch"])
        self.assertEqual(findings(SECRET_IN_R0, "@P1 MOV R0, RZ", "@!P1 MOV R0, 0x1", BRANCH_ON_R0), [])
        self.assertEqual(
            findings(SECRET_IN_R0, "@P1 BRA 0x30", "MOV R0, RZ", BRANCH_ON_R0), ["secret branch"]
        )

    def test_a_predicate_that_changes_is_another_one(self):
        halves = (SECRET_IN_R0, "@P1 MOV R0, RZ; {}; @!P1 MOV R0, 0x1", BRANCH_ON_R0)
        for between, expected in (
            ("@P2 BRA 0x30", []),
            ("ISETP.NE.AND P1, PT, R5, RZ, PT", ["secret branch"]),
        ):
            self.assertEqual(findings(*(part.format(between) for part in halves)), expected)

    def test_a_subroutine_returns_to_its_own_caller(self):
        calls = (
            f"MOV R0, RZ; CALL.REL 0x90; {BRANCH_ON_R0}; {SECRET_IN_R0}; CALL.REL 0x90; {BRANCH_ON_R0}; EXIT"
        )
        self.assertEqual(findings(calls, "RET.REL R20 0x0"), ["secret branch"])

    def test_a_secret_comes_round_a_loop(self):
        loop = "MOV R0, R1; MOV R1, R2; LDS R2, [RZ]; @P1 BRA 0x0"
        self.assertEqual(findings(loop, BRANCH_ON_R0), ["secret branch"])

    def test_only_the_start_of_a_slot_is_public(self):
        for stride, load, expected in (
            ("0x100", "LDG.E R0, [R2.64+0x1c]", []),
            ("0x100", "LDG.E R0, [R2.64+0x20]", ["secret branch"]),
            ("0x100", "LDG.E.64 R0, [R2.64+0x1c]", ["secret branch"]),
            ("0x80", "LDG.E R0, [R2.64]", ["secret branch"]),
        ):
            self.assertEqual(findings(SLOT_IN_R2.format(stride), load, BRANCH_ON_R0), expected, load)

    def test_an_unknown_instruction_stops_the_check(self):
        for text in ("BRX R0 -0x10", "HGMMA.64x8x16.F16 R4, gdesc[UR4], R4"):
            with self.assertRaises(UnknownCodeError):
                findings(text)


if __name__ == "__main__":
    unittest.main()
