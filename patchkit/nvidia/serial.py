"""`--schedule serial`: control words that make edits safe by letting nothing overlap with them.

A seam is a place where an edit broke the compiler's schedule: before new or moved code, and where
an instruction left. At a seam everything drains: the instruction before it stalls in full, and the
one behind it waits on all scoreboards. docs/scheduling.md gives the reasons for each rule.
"""

import re
from collections import Counter
from collections.abc import Iterator

from patchkit.analysis.flow import Block, ControlFlow
from patchkit.emit.layout import Schedule
from patchkit.errors import EditError
from patchkit.ir.code import Code
from patchkit.ir.instruction import Gap, Instruction
from patchkit.ir.operands import Effects, Register
from patchkit.ir.target import Flow
from patchkit.nvidia import control
from patchkit.nvidia.control import FULL_STALL, NO_SCOREBOARD, READ, REUSE, STALL, STAY, WAIT, WRITE
from patchkit.nvidia.operation import ASYNCHRONOUS, SLOW, SLOW_CYCLES, operation_of, scoreboard_for
from patchkit.nvidia.sass import Sass

_REUSED = re.compile(r"\b(R\d+)[^,]*\.reuse")


def serialise(code: Code, flow: ControlFlow, isa: Sass) -> Schedule:
    return _Serialiser(code, flow, isa).schedule()


class _Serialiser:
    def __init__(self, code: Code, flow: ControlFlow, isa: Sass) -> None:
        self.flow, self.isa = flow, isa
        self.instructions = code.instructions
        self.fresh = [instruction for instruction in self.instructions if instruction.fresh]
        self.words: dict[Instruction, int] = {}
        self.fillers: dict[Instruction, list[int]] = {}
        self.after_gap: set[Instruction] = set()
        gap = False
        for node in code:
            if isinstance(node, Instruction) and gap:
                self.after_gap.add(node)
            gap = isinstance(node, Gap) or (gap and not isinstance(node, Instruction))
        # A NOP only makes distances longer, so nothing has to drain for it.
        self.active = [instruction for instruction in self.fresh if instruction.opcode != "NOP"]
        self.seams = self.after_gap.union(self.active)

    def schedule(self) -> Schedule:
        for instruction in self.fresh:
            self._set(instruction, self._stalled(instruction) | WAIT.mask)
            self._clear_reuse(instruction)
        self._clear_separated_reuse()
        if self.seams:
            self.places = {
                i: (b, n) for b in self.flow.blocks for n, i in enumerate(b.instructions)
            }
            self.callers = self._callers()
            self.scoreboard = self._spare_scoreboard()
            self._refuse_asynchronous_conflicts()
            self._track_untracked()
            for instruction, following in zip(
                self.instructions, self.instructions[1:], strict=False
            ):
                if instruction.fresh:
                    self._finish_before(instruction, following)
            for seam in self.seams:
                self._drain(seam)
            self._wait_out_slow()
        self._wait_in_front()
        return Schedule({i: word for i, word in self.words.items() if word != i.word}, self.fillers)

    def _word(self, instruction: Instruction) -> int:
        return self.words.get(instruction, instruction.word)

    def _set(self, instruction: Instruction, word: int) -> None:
        """On new and moved code, what the user set stands."""
        kept = instruction.pinned if instruction.fresh else 0
        self.words[instruction] = word & ~kept | instruction.word & kept

    def _stalled(self, instruction: Instruction) -> int:
        word = self._word(instruction)
        if instruction.fresh and instruction.pinned & STALL.mask:
            return word
        if instruction.fresh and instruction.pinned & word & STAY.mask:
            return control.with_stall(word, control.LONGEST_STAY)
        return (
            control.with_stall(word, FULL_STALL) if STALL.read(word) else word
        )  # 0 drains already

    # Reuse flags

    def _clear_reuse(self, instruction: Instruction) -> None:
        if (word := self._word(instruction)) & STAY.mask:
            self._set(instruction, word & ~REUSE.mask)

    def _clear_separated_reuse(self) -> None:
        """Clear each flag whose register is not read again before the next edit."""
        reads: set[Register] | None = None
        for instruction in reversed(self.instructions):
            if reads is not None and control.visible(instruction.word) & REUSE.mask:
                flagged = _REUSED.findall(instruction.text)
                if not flagged or not reads.issuperset(flagged):
                    self._clear_reuse(instruction)
            if instruction.fresh or instruction in self.after_gap:
                reads = set()
            elif reads is not None:
                reads |= instruction.reads

    # Scoreboards

    def _spare_scoreboard(self) -> int:
        """The least used one. DEPBAR counts what is on its scoreboard, so that one is left out."""
        uses = Counter(bits.read(i.word) for i in self.instructions for bits in (WRITE, READ))
        texts = " ".join(i.text for i in self.instructions if i.opcode == "DEPBAR")
        spare = [number for number in control.SCOREBOARDS if f"SB{number}" not in texts]
        if not spare:
            raise EditError("DEPBAR counts every scoreboard, so that none is left for new code")
        return min(reversed(spare), key=uses.__getitem__)

    def _track(self, instruction: Instruction) -> None:
        """Have some scoreboard held until the instruction is done with its registers."""
        operation, word = operation_of(instruction), self._word(instruction)
        bits = operation.form and scoreboard_for(operation.form, writes=bool(instruction.writes))
        if instruction.address is None:  # what the assembler gave it was meant for bare code
            word |= WRITE.mask | READ.mask
        if bits and WRITE.read(word) == bits.read(word) == NO_SCOREBOARD:
            word = bits.write(word, self.scoreboard)
        self._set(instruction, word)

    def _finish_before(self, instruction: Instruction, following: Instruction) -> None:
        self._track(instruction)
        held = {bits.read(self._word(instruction)) for bits in (WRITE, READ)} - {NO_SCOREBOARD}
        if held:
            self._set(following, self._word(following) | WAIT.place(sum(1 << n for n in held)))

    def _track_untracked(self) -> None:
        """The compiler leaves the scoreboard off an instruction if a later one of its queue has
        one, or if nothing touches its registers again. Waiting at a seam would miss those."""
        effects = [instruction.operation.effects for instruction in self.active]
        touched = (
            Effects(*(frozenset().union(*sets) for sets in zip(*effects, strict=True)))
            if effects
            else None
        )
        anything = self.after_gap or any(_is_wild(instruction) for instruction in self.active)
        for block in self.flow.blocks:
            for instruction in self._unfinished(block):
                if anything or (touched and touched.conflicts(instruction.operation.effects)):
                    self._track(instruction)

    def _unfinished(self, block: Block) -> Iterator[Instruction]:
        """Compiled instructions that nothing waits for before a seam or the block's end."""
        used: set[Register] = set()
        for instruction in reversed(block.instructions):
            if not instruction.fresh and used.isdisjoint(instruction.writes):
                yield instruction
            if instruction.fresh or instruction in self.after_gap:
                used = set()
            elif not instruction.operation.is_conditional:
                used |= instruction.reads

    def _wait_in_front(self) -> None:
        """A NOP does the waiting for an instruction that cannot."""
        for instruction, word in self.words.items():
            form = operation_of(instruction).form
            if word & WAIT.mask and form and "no-wait" in form.flags:
                self.words[instruction] = word & ~WAIT.mask
                self.fillers.setdefault(instruction, [self.isa.parse("NOP").word])

    # Stalls

    def _callers(self) -> dict[Block, list[Block]]:
        """The blocks that control can come from by a call, or by a return from one."""
        returns = [b for b in self.flow.blocks if b.instructions[-1].flow is Flow.RETURN]
        calls = [b for b in self.flow.blocks if b.instructions[-1].flow is Flow.CALL]
        sources = dict.fromkeys(self.flow.entries[1:], calls)
        return sources | {successor: returns for call in calls for successor in call.successors}

    def _before(self, instruction: Instruction) -> list[Instruction]:
        block, index = self.places[instruction]
        if index:
            return [block.instructions[index - 1]]
        return [
            other.instructions[-1] for other in block.predecessors + self.callers.get(block, [])
        ]

    def _drain(self, seam: Instruction) -> None:
        self._set(seam, self._word(seam) | WAIT.mask)
        for instruction in self._before(seam):
            self._set(instruction, self._stalled(instruction))

    def _wait_out_slow(self) -> None:
        """Tensor results take longer than one stall, so NOPs make up the difference."""
        if not any(instruction.opcode in SLOW for instruction in self.instructions):
            return
        nop = self.isa.parse("NOP").word
        for previous, instruction in zip(
            [None, *self.instructions], self.instructions, strict=False
        ):
            behind_fresh = bool(previous and previous.fresh and previous.opcode in SLOW)
            if behind_fresh or instruction in self.seams:
                everything = behind_fresh or instruction in self.after_gap or _is_wild(instruction)
                if (missing := self._cycles_missing(instruction, everything)) > 0:
                    self.fillers[instruction] = [nop] * -(-missing // FULL_STALL)

    def _cycles_missing(self, seam: Instruction, everything: bool) -> int:
        missing, work, nearest = 0, [(seam, 0)], {seam: 0}
        while work:
            later, cycles = work.pop()
            cycles += FULL_STALL * len(self.fillers.get(later, ()))
            for instruction in self._before(later):
                distance = cycles + (STALL.read(self._word(instruction)) or FULL_STALL)
                if distance < nearest.get(instruction, SLOW_CYCLES) or instruction is seam:
                    if instruction.opcode in SLOW and (
                        everything
                        or instruction.operation.effects.conflicts(seam.operation.effects)
                    ):
                        missing = max(missing, SLOW_CYCLES - distance)
                    if instruction is not seam:
                        nearest[instruction] = distance
                        work.append((instruction, distance))
        return missing

    # What no control word can wait for

    def _refuse_asynchronous_conflicts(self) -> None:
        none = Effects(frozenset(), frozenset())
        pending = {
            b: none
            for b in self.flow.blocks
            if any(i.opcode in ASYNCHRONOUS for i in b.instructions)
        }
        work = list(pending)
        while work:
            block = work.pop()
            busy = pending[block]
            for instruction in block.instructions:
                effects = instruction.operation.effects
                if instruction.opcode in ASYNCHRONOUS:
                    busy = _joined(
                        busy,
                        Effects(*(frozenset(r for r in rs if r.file == "R") for rs in effects)),
                    )
                elif instruction.opcode == "WARPGROUP" and instruction.text.endswith("gsb0, 0x0"):
                    busy = busy if instruction.operation.is_conditional else none
                elif instruction.fresh and busy.conflicts(effects):
                    raise EditError(
                        f"{instruction!r} uses registers that a warpgroup MMA may still be using."
                        " Put it behind `WARPGROUP.DEPBAR.LE gsb0, 0x0`"
                    )
            for successor in block.successors + block.callees:
                if (joined := _joined(busy, pending.get(successor, none))) != pending.get(
                    successor, none
                ):
                    pending[successor] = joined
                    work.append(successor)


def _is_wild(instruction: Instruction) -> bool:
    """Whether it matters to registers that it does not name."""
    return instruction.flow is not Flow.NEXT or not instruction.operation.is_known


def _joined(first: Effects, second: Effects) -> Effects:
    return Effects(first.reads | second.reads, first.writes | second.writes)
