"""The addresses in a routine's instructions, in a form that two versions of a file can agree on."""

from collections.abc import Hashable

from patchkit.amd.isa import DWORD
from patchkit.amd.routine import AmdRoutine


def landmarks(routine: AmdRoutine) -> dict[int, Hashable]:
    """By the index of each instruction that holds one, but for the branches inside the routine."""
    function, references = routine.function, routine.references
    found: dict[int, Hashable] = {}
    for offset, filled in function.relocations.items():
        goal = (
            (filled.symbol, filled.addend)
            if filled.goal is None
            else function.landmark(filled.goal)
        )
        found[references.containing(offset)] = filled.type, goal
    for offset, target in references.far_branches.items():
        found[references.containing(offset)] = function.landmark(function.address + target)
    for relative in references.relatives:
        for order, offset in enumerate(relative[1:3]):
            own, address = function.relocations.get(offset + DWORD), references.goal(relative)
            if relative.target in references.jumps.values() and not own:
                place: Hashable = "its own code"  # the proof follows the jump itself
            elif relative.target in references.local_functions and not own:
                place = "its own function", references.local_functions.index(relative.target)
            elif own and address is None:
                place = own.type, own.symbol, own.addend - (offset - relative.pc)
            else:
                place = function.landmark(address or 0)
            found[references.containing(offset)] = order, relative.sign, place
    return found
