"""`verify --oracle`: has cuobjdump read the file, and compares its view with ours."""

import importlib.metadata
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from patchkit.emit.report import printable
from patchkit.errors import PatchkitError
from patchkit.inspection.outside import first_few, run_on
from patchkit.nvidia.container import CubinFile
from patchkit.nvidia.function import Function
from patchkit.nvidia.sass import SIZE

_FUNCTION = re.compile(r"^\s*Function : (.*)$", re.MULTILINE)
_INSTRUCTION = re.compile(
    r"/\*([0-9a-f]{4,})\*/ +(.*?) *; */\* 0x(\w{16}) \*/\s+/\* 0x(\w{16}) \*/"
)


def packaged_tool(name: str, package: str | None = None) -> Path | None:
    """A tool from NVIDIA's wheel, if that is installed beside patchkit."""
    try:
        files = importlib.metadata.files(f"nvidia-cuda-{package or name}") or []
    except importlib.metadata.PackageNotFoundError:
        return None
    return next((Path(str(file.locate())) for file in files if file.stem == name), None)


def _tool(name: str) -> Path:
    found = packaged_tool(name) or shutil.which(name)
    if not found:
        raise PatchkitError(
            f"--oracle needs {name}: put it on PATH, or `pip install nvidia-cuda-{name}`"
        )
    return Path(found)


def _cuobjdump(data: bytes, option: str) -> subprocess.CompletedProcess[str]:
    environment = {"NVDISASM_PATH": str(_tool("nvdisasm").parent), **os.environ}
    return run_on(data, [_tool("cuobjdump"), option], environment)


def oracle_findings(cubin: CubinFile) -> Iterator[str]:
    for option in ("-elf", "-sass"):
        result = _cuobjdump(cubin.image.data, option)
        if result.returncode:
            yield f"cuobjdump {option} rejects the file: {printable(result.stderr.strip()[:500])}"
            return
    _, *parts = _FUNCTION.split(result.stdout)
    listings: dict[str, list[str]] = {}
    for name, body in zip(parts[::2], parts[1::2], strict=True):
        listings.setdefault(name.strip(), []).append(body)
    for routine in cubin.routines:
        bodies = listings.get(routine.name)
        problems = (
            _compare(routine.function, bodies.pop(0)) if bodies else ["cuobjdump does not list it"]
        )
        yield from first_few(routine.name, problems)


def _compare(function: Function, body: str) -> Iterator[str]:
    text = function.text()
    theirs = {int(m[1], 16): (m[2], int(m[4] + m[3], 16)) for m in _INSTRUCTION.finditer(body)}
    for index in range(len(text.words)):
        address, word = index * SIZE, text.word(index)
        ours = text.isa.text(word, address)
        spelling, bits = theirs.get(address, ("nothing", word))
        if bits != word:
            yield f"at {address:#x} cuobjdump reads other bytes"
        elif spelling.split() != ours.split():
            yield f"at {address:#x} cuobjdump reads `{printable(spelling)}`, and we read `{ours}`"
