"""The rules of asynchronous copies and warpgroup MMAs that no register in flight shows."""

from collections.abc import Iterator
from typing import NamedTuple

from patchkit.analysis.solve import forwards
from patchkit.nvidia.hazards.signals import Controls
from patchkit.nvidia.operation import COMMITS, operation_of
from patchkit.nvidia.usage import GENERAL, SPACE


class Breach(NamedTuple):
    site: int
    text: str


def breaches(controls: Controls) -> Iterator[Breach]:
    traits = controls.program.traits
    yield from _commits(controls, [i for i in controls.spaced if traits[i].opcode in COMMITS])
    if any(traits[index].pipe == "warpgroup" for index in controls.spelt):
        yield from _unfenced(controls)


def _commits(controls: Controls, commits: list[int]) -> Iterator[Breach]:
    for index in commits:
        if not controls.signals[index].written | controls.signals[index].read:
            yield Breach(
                index,
                f"{controls.program.name(index)} ends a group of copies that nothing can wait for."
                " Give it the scoreboard that the DEPBAR names",
            )


def _unfenced(controls: Controls) -> Iterator[Breach]:
    """A warpgroup MMA sees what other instructions wrote only behind a WARPGROUP.ARRIVE."""
    program, found = controls.program, {}

    def walk(block: int, written: int) -> int:
        for index in program.spans[block]:
            usage = program.usages[index]
            if usage.traits.pipe == "warpgroup":
                if registers := usage.reads & written & GENERAL:
                    found[index] = registers
            elif usage.traits.opcode == "WARPGROUP":
                written *= "ARRIVE" not in operation_of(program.instructions[index]).modifiers
            else:
                written |= usage.writes
        return written

    forwards(program, walk)
    for index, registers in found.items():
        yield Breach(
            index,
            f"read after write on {SPACE.describe(registers)}: {program.name(index)} may not see"
            " what was written since the last `WARPGROUP.ARRIVE`. Put one in front of it",
        )
