"""Finds the code addresses in a function's instructions, and in the tables that they read.

Plain immediates are found by following values back from the instruction that uses them as an
address, never by what they equal. Whatever cannot be followed becomes an obstacle to moving code.
"""

from patchkit.ir.instruction import Side
from patchkit.ir.target import Addressing, Flow
from patchkit.nvidia.function import Function
from patchkit.nvidia.operation import SassOperation
from patchkit.nvidia.references.calls import Calls
from patchkit.nvidia.references.found import Place, References, TableEntry
from patchkit.nvidia.references.tables import follow_indirect_branch, read_recorded_targets
from patchkit.nvidia.sass import SIZE

__all__ = ["Place", "References", "TableEntry", "find_references"]

_CLOSERS = ("BSYNC", "ENDCOLLECTIVE")


def find_references(function: Function) -> References:
    found = References(function)
    addressed = found.text.addressed
    read_recorded_targets(found)
    for index, operation in addressed.items():
        if operation.distance is not None and index not in found.relocated:
            _link_target(found, index, operation, index * SIZE + operation.distance)
    calls = Calls(found)
    for index, operation in addressed.items():
        if operation.flow is Flow.CALL:
            calls.follow(index, operation)
        elif operation.distance is None and operation.flow is Flow.BRANCH:
            follow_indirect_branch(found, index, operation)
        elif operation.distance is None and "LEPC" in operation.opcode:
            calls.follow_program_counter(index, operation)
    calls.check_returns()
    return found


def _link_target(found: References, index: int, operation: SassOperation, target: int) -> None:
    text = found.text
    if operation.flow is Flow.BRANCH:
        found.link(index, target, Addressing.TARGET, "branch")
    elif operation.flow is Flow.NEXT:
        # Where threads meet again, or come back from a call, is right behind an instruction.
        before = text.operation(target // SIZE - 1) if target and found.is_place(target) else None
        is_bound = before and (before.opcode in _CLOSERS or before.flow is Flow.CALL)
        role = "return point" if "LEPC" in operation.opcode else "rejoin"
        found.link(index, target, Addressing.TARGET, role, Side.AFTER if is_bound else None)
    elif operation.is_direct_call:
        found.link(index, target, Addressing.TARGET, "call")
        if index in found.operands and text.is_jump(index):
            found.jumps[index] = [target]
    else:
        found.link_base(index, target, Addressing.TARGET)
