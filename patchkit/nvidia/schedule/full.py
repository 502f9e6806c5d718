"""`--schedule full`: makes every control word anew."""

from patchkit.ir.target import Flow
from patchkit.nvidia.control import HELD, REUSE, STALL, STAY
from patchkit.nvidia.hazards.spacing import unit_waits
from patchkit.nvidia.operation import COMMITS
from patchkit.nvidia.schedule.cures import Cures, clear_reuse
from patchkit.nvidia.schedule.draft import Draft, stalling
from patchkit.nvidia.schedule.repair import keep_orderings, start_late
from patchkit.nvidia.usage import bank_of, operand_in

_REUSE_REACH = 5
_ADDEND = 1 << REUSE.positions[2]
# The pipes in which the compiler is seen to keep operands.
_REUSING = frozenset(
    ["alu", "select", "alu64", "fma", "imad", "wide", "half", "double", "mma", "imma"]
)


def regenerate(draft: Draft) -> None:
    cures, program = Cures(draft, trusts_input=False), draft.program
    reached = [index for block in program.blocks for index in program.spans[block]]
    replaced = {old.heir: old.word for old in draft.code.gaps if old.heir}
    for index in reached:
        instruction, traits = draft.instructions[index], draft.traits[index]
        if not traits.form:
            continue
        word = draft.bare(index)
        is_new = instruction.address is None and instruction not in replaced
        if traits.opcode in COMMITS and not is_new:  # an operand of a DEPBAR names its scoreboard
            word = word & ~HELD | replaced.get(instruction, instruction.word) & HELD
        draft.put(index, word)
        if is_new and traits.late_writes:
            start_late(draft, cures, index)
    keep_orderings(draft, cures)
    clear_reuse(draft)
    cures.apply()
    # Hardware would wait for a busy unit by itself, but the compiler spells that out, and so do we.
    for block in program.blocks:
        for index, cycles in unit_waits(draft, program.spans[block], draft.isa.timing):
            draft.lengthen(index - 1, cycles)
    for index in reached:
        draft.put(index, stalling(draft.words[index], STALL.read(draft.words[index])))
    for index in reached:
        _keep_operands(draft, index)


def _keep_operands(draft: Draft, index: int) -> None:
    """Flag each operand that a close instruction of the same pipe takes in the same slot."""
    traits, usages, words = draft.traits[index], draft.program.usages, draft.words
    if traits.pipe not in _REUSING or not traits.is_fixed or draft.is_pinned(index, REUSE):
        return
    stop = min(draft.program.spans[draft.program.block_of[index]].stop, index + _REUSE_REACH)
    for flag, slot in traits.slots.items():
        if not (registers := operand_in(slot, words[index])):
            continue
        if traits.family == "tensor" and flag == _ADDEND:
            continue
        for later in range(index + 1, stop):
            passed, other = later - 1, draft.traits[later]
            if not words[passed] & STAY.mask or usages[passed].writes & registers:
                break
            if later in draft.fillers or other.flow is not Flow.NEXT:
                break
            operand = operand_in(other.slots[flag], words[later]) if flag in other.slots else 0
            is_alike = other.pipe == traits.pipe and usages[index].guard in (0, usages[later].guard)
            if operand == registers and is_alike:
                draft.set(index, words[index] | flag)
            if operand & bank_of(registers):
                break
