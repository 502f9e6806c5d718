"""What is known of each chip."""

from functools import cache
from typing import NamedTuple

from patchkit.data import catalogue
from patchkit.errors import FormatError

_TARGETS = catalogue("amd/targets")
CHIPS = _TARGETS["chips"]
BY_MACHINE = {chip["machine"]: name for name, chip in CHIPS.items()}


class Target(NamedTuple):
    name: str
    like: str
    """Its instruction set."""
    wave: int
    generation: int
    file: int
    waves: int
    cdna: int = 0
    sgprs: int = 0
    """The count that the hardware uses whatever a kernel declares; 0 for most chips."""

    @property
    def table(self) -> str:
        return self.like + "-w64" * (self.generation >= 10 and self.wave == 64)

    @property
    def scalar_count(self) -> int:
        """How many numbered scalar registers code can name."""
        return 104 if self.generation < 8 else 102 if self.generation < 10 else 106

    @property
    def is_unified(self) -> bool:
        """Whether VGPRs and AGPRs share one file, in which groups start at even registers."""
        return self.cdna >= 2


def has_tables(name: str) -> bool:
    return "like" in CHIPS.get(name, ())


@cache
def target(name: str, wave: int | None = None) -> Target:
    """Without a wave size, the one that the compiler takes by default."""
    if not has_tables(name):
        raise FormatError(
            f"the code of {name} cannot be decoded or edited. The targets are gfx6 to gfx12.0,"
            " with gfx908, gfx90a, gfx942 and gfx950"
        )
    chip = {key: value for key, value in CHIPS[name].items() if key != "machine"}
    facts = _TARGETS["sets"][chip["like"]] | chip
    sizes = (32, 64) if facts["generation"] >= 10 else (64,)
    if wave and wave not in sizes:
        raise FormatError(f"{name} has no wave{wave}")
    return Target(name, wave=wave or sizes[0], **facts)
