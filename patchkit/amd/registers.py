"""The registers, and the codes by which operands name them.

A code is as in a source operand: scalar registers and constants below 256, then the VGPRs. The
AGPRs come behind those.
"""

import re

from patchkit.amd.targets import Target
from patchkit.errors import AssemblyError
from patchkit.ir.operands import Register
from patchkit.ir.usage import RegisterSpace

VGPR, AGPR, VECTOR_COUNT = 256, 512, 256
_PAIRS = ("vcc", "exec", "flat_scratch", "xnack_mask", "tba", "tma")
_SCALARS: dict[str, int | None] = {"s": 106, "ttmp": 16}
_SCALARS |= dict.fromkeys(
    [*(f"{pair}_{half}" for pair in _PAIRS for half in ("lo", "hi")), "m0", "scc", "mode"]
)
SPACE = RegisterSpace(
    {**_SCALARS, "lanes": None, "v": VECTOR_COUNT, "a": VECTOR_COUNT}, shared=tuple(_SCALARS)
)
"""`mode` stands for all hardware registers, and `lanes` for EXEC as the guard of one lane."""

SGPRS, VGPRS, AGPRS, M0, SCC, MODE, LANES = (
    SPACE.files[file] for file in ("s", "v", "a", "m0", "scc", "mode", "lanes")
)
VCC, EXEC = (SPACE.files[f"{pair}_lo"] * 3 for pair in ("vcc", "exec"))
RETURN_ADDRESS = 3 << 30
"""s[30:31], by the calling convention."""
VECTORS = VGPRS | AGPRS
SCALARS = SPACE.shared & ~SCC & ~MODE

_NUMBERED = re.compile(r"(v|a|acc|s|ttmp)(?:(\d{1,9})|\[(\d{1,9})(?::(\d{1,9}))?\])")
_APERTURES = ("shared_base", "shared_limit", "private_base", "private_limit")
_STATES = {251: ("src_vccz", VCC), 252: ("src_execz", EXEC), 253: ("src_scc", SCC)}


def count_in(mask: int, file: int) -> int:
    """One more than the number of a file's highest register in a mask."""
    return ((mask & file) // (file & -file)).bit_length()


class Names:
    """One target's spellings."""

    def __init__(self, target: Target) -> None:
        generation = target.generation
        self._aligns_vectors = target.is_unified
        self._files = {
            "v": range(VGPR, AGPR),
            "a": range(AGPR, AGPR + VECTOR_COUNT),
            "s": range(target.scalar_count),
            "ttmp": range(112 if generation < 9 else 108, 124),
        }
        pairs = {106: "vcc", 126: "exec"}
        if generation < 9:
            pairs |= {108: "tba", 110: "tma"}
        if generation == 7:
            pairs[104] = "flat_scratch"
        if generation in (8, 9):
            pairs[102] = "flat_scratch"
        if generation in (8, 9) and target.like != "gfx803":
            pairs[104] = "xnack_mask"
        self._names = {(code, 2): name for code, name in pairs.items()}
        for code, name in pairs.items():
            self._names |= {(code, 1): f"{name}_lo", (code + 1, 1): f"{name}_hi"}
        self._names[124 + (generation >= 11), 1] = "m0"
        self._masks = {
            code: SPACE.files[name] for (code, width), name in self._names.items() if width == 1
        }
        for file, codes in self._files.items():
            self._masks |= {c: SPACE.bits[Register.of(file, n)] for n, c in enumerate(codes)}
        sources = {
            code: name
            for code, (name, _) in _STATES.items()
            if generation < 11 or name == "src_scc"
        }
        if generation >= 9:
            sources |= {235 + n: f"src_{name}" for n, name in enumerate(_APERTURES)}
        if generation in (9, 10):
            sources[239] = "src_pops_exiting_wave_id"
        if generation >= 10:
            sources[125 - (generation >= 11)] = "null"
        self._sources = sources
        """What has one name at any width, and is no register."""
        self._codes = {name: (code, width) for (code, width), name in self._names.items()}
        for code, name in sources.items():
            self._codes[name] = self._codes[name.removeprefix("src_")] = code, 0

    def _alignment(self, code: int, width: int) -> int:
        return (
            1
            if width == 1
            else 1 + self._aligns_vectors
            if code >= VGPR
            else 2
            if width == 2
            else 4
        )

    def show(self, code: int, width: int) -> str | None:
        for file, codes in self._files.items():
            if code in codes:
                first = code - codes.start
                if code + width > codes.stop or first % self._alignment(code, width):
                    return None
                return f"{file}{first}" if width == 1 else f"{file}[{first}:{first + width - 1}]"
        return self._names.get((code, width)) or self._sources.get(code)

    def parse(self, text: str) -> tuple[int, int] | None:
        """The code and the width, which is 0 where any will do. None if it is no register."""
        if not (match := _NUMBERED.fullmatch(text)):
            return self._codes.get(text)
        file, first = match[1].replace("acc", "a"), int(match[2] or match[3])
        width, codes = int(match[4] or first) - first + 1, self._files[file]
        if width < 1 or first + width > len(codes):
            raise AssemblyError(f"{text} does not fit: the last is {file}{len(codes) - 1}")
        if first % (alignment := self._alignment(codes.start, width)):
            raise AssemblyError(
                f"{text} is misaligned: it has to start at a multiple of {alignment}"
            )
        return codes[first], width

    def mask(self, code: int, width: int) -> int:
        """The registers that an operand uses."""
        if code in _STATES:
            return _STATES[code][1]
        first = self._masks.get(code, 0)
        return first * ((1 << width) - 1) & SPACE.everything
