"""Register and barrier counts, and the limits on them."""

from collections.abc import Iterable
from math import prod

from patchkit.analysis.flow import Block, ControlFlow
from patchkit.codec.bits import union
from patchkit.errors import EditError
from patchkit.ir.usage import Usage
from patchkit.nvidia.attributes import entries_of, value_of
from patchkit.nvidia.function import Function
from patchkit.nvidia.operation import SassOperation, operation_of
from patchkit.nvidia.usage import GENERAL, SPACE, UNKNOWN

SPARE_REGISTERS = 3
"""The count is the highest register plus this: hardware keeps two for itself."""
MOST_REGISTERS, MOST_BARRIERS, LARGEST_BLOCK = 255, 16, 1024
BARRIERS_SHIFT, BARRIERS_MASK = 20, 0x7F
"""Where older files keep the barrier count in the code section's flags."""
_WARP, _PARTITIONS, _PARTITION_REGISTERS, _GRANULE = 32, 4, 16384, 8


def registers_needed(usages: Iterable[Usage]) -> int:
    used = union([usage.touches for usage in set(usages) if usage is not UNKNOWN]) & GENERAL
    return SPACE.registers[used.bit_length() - 1].number + SPARE_REGISTERS if used else 0


def barriers_needed(operations: Iterable[SassOperation]) -> int:
    needed = 0
    for operation in operations:
        if operation.opcode == "BAR" and "SYNCALL" not in operation.modifiers:
            number = operation.spelling.split()[1].rstrip(",")
            needed = max(needed, int(number, 16) + 1 if "0x" in number else MOST_BARRIERS)
    return needed


def barriers_declared(function: Function) -> int:
    flagged = function.section.header.flags >> BARRIERS_SHIFT & BARRIERS_MASK
    return max(flagged, value_of(function.attributes, "NUM_BARRIERS") or 0)


def resident_warps(registers: int) -> int:
    """How many warps with this many registers a thread fit in a multiprocessor's register file."""
    per_warp = -(-max(registers, 1) // _GRANULE) * _GRANULE * _WARP
    return _PARTITION_REGISTERS // per_warp * _PARTITIONS


def largest_block(registers: int) -> int:
    return min(LARGEST_BLOCK, resident_warps(registers) * _WARP)


def check_growth(function: Function, count: int, *, requested: int) -> None:
    """Refuse a register count under which the kernel could not launch as it was built to."""
    if count > MOST_REGISTERS:
        highest = MOST_REGISTERS - SPARE_REGISTERS
        raise EditError(
            f"the code needs {count} registers, but the highest that it can use is R{highest}"
        )
    for bound in entries_of(function.attributes, "MAX_THREADS", "REQNTID"):
        threads = prod(bound.values())
        if largest_block(count) < min(threads, largest_block(function.registers)):
            raise EditError(
                f"with {count} registers only {largest_block(count)} threads fit in a block,"
                f" but the launch bounds promise {threads}"
            )
    cap = value_of(function.attributes, "MAXREG_COUNT")
    if cap and count > max(cap, requested):
        raise EditError(
            f"the code needs {count} registers, but it was compiled for at most {cap}."
            f" Set `kernel.registers = {count}` to give up the occupancy that this limit protects"
        )


def check_reallocations(flow: ControlFlow, count: int) -> None:
    """Under `setmaxnreg` each stretch of code has its own register count, which cannot grow."""
    limits: dict[Block, int] = {flow.entries[0]: count}
    work = [flow.entries[0]]
    while work:
        block = work.pop()
        limit = limits[block]
        for index, instruction in zip(block.span, block.instructions, strict=True):
            usage = flow.usages[index]
            if instruction.fresh and (needed := registers_needed([usage])) > limit:
                raise EditError(
                    f"{instruction!r} needs {needed} registers,"
                    f" but setmaxnreg leaves this code {limit}"
                )
            if usage.traits.opcode == "USETMAXREG":
                limit = operation_of(instruction).immediate or 0
        for successor in block.successors + block.callees:
            if limit < limits.get(successor, MOST_REGISTERS + 2):
                limits[successor] = limit
                work.append(successor)
