"""The pipes of formats/sass/pipes.toml."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from patchkit.data import catalogue

_CATALOGUE = catalogue("sass/pipes")
WORST: dict[str, int] = _CATALOGUE["worst"]
WORST_READ: dict[str, int] = _CATALOGUE["worst_read"]


@dataclass(frozen=True, eq=False)
class Pipe:
    name: str
    opcodes: list[str]
    family: str = "late"
    port: str = ""
    source: str = ""
    worst: int = 0
    late: bool | list[str] = False
    also_late: Sequence[str] = ()
    optional: Sequence[str] = ()
    queue: str = ""
    read_queue: str = ""
    drains: str = ""
    prompt: bool = False
    unit: str = ""
    cycles: int = 0
    halves: bool = False
    variants: bool = False
    chains: bool = False
    spaced: bool = False

    def is_fixed(self, chip: str) -> bool:
        return not (self.late if isinstance(self.late, bool) else chip in self.late)

    def is_late(self, chip: str) -> bool:
        return chip in self.also_late or not self.is_fixed(chip)


PIPES = {name: Pipe(name, **{"unit": name} | entry) for name, entry in _CATALOGUE["pipes"].items()}
_BY_OPCODE = {opcode: pipe for pipe in PIPES.values() for opcode in pipe.opcodes}


def pipe_of(opcode: str, modifiers: list[str]) -> Pipe:
    names = (*(f"{opcode}.{modifier}" for modifier in modifiers), opcode)
    return next((_BY_OPCODE[name] for name in names if name in _BY_OPCODE), PIPES["other"])


@cache
def optional_pipes(arch: str) -> list[str]:
    return [name for name, pipe in PIPES.items() if arch.rstrip("af") in pipe.optional]
