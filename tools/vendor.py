"""Finds and runs NVIDIA's command-line tools, which serve as oracles."""

import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from patchkit.inspection.nvidia.oracle import packaged_tool

PACKAGES = {"ptxas": "nvcc", "nvlink": "nvcc"}
_LINE = re.compile(r"/\*([0-9a-f]{4,})\*/ +(.*?) *;")
_PADDING = re.compile("   +")  # before an operand that it aligns to a column
_REJECTED = re.compile(r"at address 0x([0-9a-f]+)")
_NOP = bytes.fromhex("1879000000000000 0000000000c00f00")


@cache
def tool(name: str) -> Path:
    """A tool from its pinned wheel, never from PATH: another version may spell things otherwise."""
    path = packaged_tool(name, PACKAGES.get(name))
    if not path:
        raise FileNotFoundError(f"{name} is not installed: pip install -e '.[test]'")
    return path


def run(
    name: str | Path, *arguments: object, check: bool = True
) -> subprocess.CompletedProcess[str]:
    program = name if isinstance(name, Path) else tool(name)
    environment = os.environ | {"NVDISASM_PATH": str(tool("nvdisasm").parent)}
    result = subprocess.run(
        [program, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=900,
        env=environment,
    )
    if check and result.returncode:
        raise RuntimeError(f"{program.name} failed: {result.stderr[:2000]}")
    return result


def _is_fatal(word: int, arch: str) -> bool:
    """Words over which nvdisasm gives up without naming their address."""
    # On sm_75 two of its patterns match an ALD or AST that is both .P and .PHYS.
    ambiguous = arch == "sm_75" and word & 0xFFF in (0x321, 0x322) and word >> 76 & 3 == 3
    return ambiguous or not word & (1 << 64) - 1


def disassemble(words: Sequence[int], arch: str) -> list[str | None]:
    """nvdisasm's text for each word, the n-th at address 16n; None for a word that it rejects."""
    rejected = {index for index, word in enumerate(words) if _is_fatal(word, arch)}
    code = [word.to_bytes(16, "little") for word in words]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "words.bin")
        while True:
            for index in rejected:
                code[index] = _NOP
            path.write_bytes(b"".join(code))
            result = run("nvdisasm", "-b", arch.replace("sm_", "SM"), "-ndf", path, check=False)
            if not result.returncode:
                break
            # With an illegal word it prints no listing, only the addresses.
            named = {int(address, 16) // 16 for address in _REJECTED.findall(result.stderr)}
            if named <= rejected:
                raise RuntimeError(f"nvdisasm failed: {result.stderr[:2000]}")
            rejected |= named
    texts: list[str | None] = [None] * len(words)
    for address, text in _LINE.findall(result.stdout):
        texts[int(address, 16) // 16] = _PADDING.sub(" ", text) if "   " in text else text
    for index in rejected:
        texts[index] = None
    return texts
