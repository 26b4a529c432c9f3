"""Checks every kernel in a fatbin for secret branches, secret addresses and local memory.

The status is 0 if it found none, 1 if it found some, and 2 if it could not tell.
"""

import argparse
import gc
import subprocess
import sys

from listing import UnknownCodeError, read_kernels
from pointers import Layout
from taint import analyse

MOST_SHOWN = 5  # findings of one kind in one kernel


def check(fatbin: str, layout: Layout | None) -> int:
    listing = subprocess.run(["cuobjdump", "-sass", fatbin], check=True, stdout=subprocess.PIPE, text=True)
    kernels = list(read_kernels(listing.stdout))
    if not kernels or not all(kernel.instructions for kernel in kernels):
        raise UnknownCodeError("a listing with no machine code")
    total = 0
    for kernel in kernels:
        findings = analyse(kernel, layout)
        total += len(findings)
        for kind in sorted({finding.kind for finding in findings}):
            for finding in [finding for finding in findings if finding.kind == kind][:MOST_SHOWN]:
                print(f"sm_{kernel.architecture} {kernel.name}+{finding.address:#x}: {kind}: {finding.text}")
    instructions = sum(len(kernel.instructions) for kernel in kernels)
    print(f"{total} findings in {len(kernels)} kernels of {instructions} instructions")
    return 1 if total else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fatbin")
    parser.add_argument(
        "layout",
        nargs="*",
        type=int,
        help="what tests/gpu/timing/public_fields prints; without it all memory is secret",
    )
    arguments = parser.parse_args()
    if len(arguments.layout) not in (0, len(Layout._fields)):
        parser.error(f"a layout is {len(Layout._fields)} numbers")
    gc.disable()  # it would walk the instructions again and again, and there are no cycles to free
    try:
        return check(arguments.fatbin, Layout(*arguments.layout) if arguments.layout else None)
    except UnknownCodeError as error:
        print(f"the check does not know this code: {error}", file=sys.stderr)
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"cannot list {arguments.fatbin}: {error}", file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main())
