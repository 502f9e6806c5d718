"""Which of the compiler's instructions may still be at work when control reaches a seam."""

from patchkit.analysis.flow import Block, ControlFlow
from patchkit.errors import EditError
from patchkit.ir.instruction import Instruction
from patchkit.ir.operands import Effects
from patchkit.nvidia.operation import ASYNCHRONOUS
from patchkit.nvidia.schedule.seams import Seams

_NOTHING = Effects(frozenset(), frozenset())


def unfinished(seams: Seams) -> set[Instruction]:
    """Those that reach a seam that they may matter to, by a path on which nothing waits for them.

    The compiler has waited for an instruction by the time that its result is read, or one of its
    registers is overwritten. So this goes backwards from the seams, collecting what is sure to be.
    """
    touched = _NOTHING
    for seam in seams.all:
        touched = _either(touched, seam.operation.effects)
    everything = any(map(seams.concerns_everything, seams.all))
    found: set[Instruction] = set()
    at_end: dict[Block, Effects] = {}
    work = [block for block in seams.flow.blocks if not seams.all.isdisjoint(block.instructions)]
    while work:
        block = work.pop()
        sure = at_end.get(block)
        for instruction in reversed(block.instructions):
            if instruction in seams.all:
                sure = _NOTHING
            elif sure:
                effects = instruction.operation.effects
                if not _is_waited_for(effects, sure) and (everything or effects.conflicts(touched)):
                    found.add(instruction)
                if not instruction.operation.is_conditional:
                    sure = _either(sure, effects)
        assert sure
        for earlier in seams.predecessors[block]:
            old = at_end.get(earlier)
            new = Effects(old.reads & sure.reads, old.writes & sure.writes) if old else sure
            if new != old:
                at_end[earlier] = new
                work.append(earlier)
    return found


def _is_waited_for(effects: Effects, later: Effects) -> bool:
    if effects.writes:
        return not effects.writes.isdisjoint(later.reads)
    return any(register.file == "R" for register in effects.reads & later.writes)


def refuse_asynchronous_conflicts(flow: ControlFlow) -> None:
    """No control word can wait for a warpgroup MMA: only its DEPBAR does."""
    pending = {
        b: _NOTHING for b in flow.blocks if any(i.opcode in ASYNCHRONOUS for i in b.instructions)
    }
    work = list(pending)
    while work:
        block = work.pop()
        busy = pending[block]
        for instruction in block.instructions:
            effects = instruction.operation.effects
            if instruction.opcode in ASYNCHRONOUS:
                general = (frozenset(r for r in some if r.file == "R") for some in effects)
                busy = _either(busy, Effects(*general))
            elif instruction.opcode == "WARPGROUP" and instruction.text.endswith("gsb0, 0x0"):
                busy = busy if instruction.operation.is_conditional else _NOTHING
            elif instruction.fresh and busy.conflicts(effects):
                raise EditError(
                    f"{instruction!r} uses registers that a warpgroup MMA may still be using."
                    " Put it behind `WARPGROUP.DEPBAR.LE gsb0, 0x0`"
                )
        for successor in block.successors + block.callees:
            old = pending.get(successor, _NOTHING)
            if (new := _either(busy, old)) != old:
                pending[successor] = new
                work.append(successor)


def _either(first: Effects, second: Effects) -> Effects:
    return Effects(first.reads | second.reads, first.writes | second.writes)
