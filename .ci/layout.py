#!/usr/bin/env python3
"""Checks that includes run only downwards through the layers, and that no folder has too many sources."""

import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

# Each may include itself and those before it.
LAYERS = ["include", "common", "crypto", "store", "gpu", "queue", "token", "remote", "pkcs11", "daemon"]
ALLOWED = {layer: LAYERS[: index + 1] for index, layer in enumerate(LAYERS)}
# The command is a client of the module, and sees no more of it than any other.
ALLOWED["tools"] = ["include", "common", "tools"]
# pip builds the Python package apart from the rest.
ALLOWED["python"] = ["python"]

SOURCE_SUFFIXES = {".c", ".h", ".cc", ".cu", ".cuh", ".cl"}
MOST_SOURCES = 25


def faults(files: list[Path]) -> Iterator[str]:
    folders = {file.parts[0] for file in files}
    sources = [
        file
        for file in files
        if file.suffix in SOURCE_SUFFIXES and file.parts[0] not in ("tests", "examples")
    ]
    for file in sources:
        layer = file.parts[0]
        if layer not in ALLOWED:
            yield f"{file}: {layer} is not one of the layers"
            continue
        for number, line in enumerate(file.read_text().splitlines(), 1):
            match = re.match(r'\s*#\s*include\s*["<]([^/">]+)/', line)
            if match and (match[1] in folders or match[1] == "..") and match[1] not in ALLOWED[layer]:
                yield f"{file}:{number}: {layer}/ may not include from {match[1]}/"
    for folder, count in Counter(file.parent for file in sources).items():
        if count > MOST_SOURCES:
            yield f"{folder}/ has {count} sources, more than {MOST_SOURCES}"


def main() -> int:
    listing = subprocess.check_output(
        ["git", "ls-files", "--cached", "--others", "--exclude-standard"], text=True
    )
    found = list(faults([Path(name) for name in listing.splitlines() if Path(name).is_file()]))
    for fault in found:
        print(fault)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
