"""The code as the checks see it and the schedulers change it. The editable list is left alone."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from patchkit.amd.isa import AmdIsa
from patchkit.amd.opcodes import classes
from patchkit.amd.usage import OUTSIDE, AmdUsage
from patchkit.analysis.program import Program

_PREFIXES = classes("clause delay")


class Hazard(NamedTuple):
    what: str
    first: int | None
    site: int
    """The indexes of the two instructions. The first is None where it takes a search to tell."""
    registers: int
    cure: tuple[str, ...]
    """What would do, in front of the site."""
    missing: int = 1
    """How many wait states it lacks."""
    is_quiet: bool = False
    is_note: bool = False


Handler = Callable[[Hazard], bool]
"""Is told of each hazard, and says whether it has been cured."""


class Draft:
    def __init__(self, program: Program, isa: AmdIsa, *, is_kernel: bool, xnack: bool) -> None:
        self.program, self.isa, self.target = program, isa, isa.target
        self.is_kernel, self.xnack = is_kernel, xnack
        self.words = [instruction.word for instruction in program.instructions]
        self.usages: list[AmdUsage] = [*isa.usages(self.words), OUTSIDE]
        self.fillers: dict[int, list[int]] = {}
        """Words that go in front of an instruction, on every path into it."""

    def set(self, index: int, word: int) -> None:
        self.words[index], self.usages[index] = word, self.isa.usage(word)

    def front_of(self, index: int) -> int:
        """Where fillers for an instruction go: a hint stays right in front of its subject."""
        block_of = self.program.block_of
        while (
            index
            and self.usages[index - 1].classes & _PREFIXES
            and block_of[index - 1] == block_of[index]
        ):
            index -= 1
        return index

    def add(self, index: int, texts: Iterable[str]) -> None:
        self.fillers.setdefault(self.front_of(index), []).extend(map(self.isa.word, texts))

    def fillers_at(self, index: int) -> list[AmdUsage]:
        return self.isa.usages(self.fillers.get(index, ()))
