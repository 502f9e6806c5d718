"""`--schedule serial`: makes edits safe by letting nothing overlap with them.

At a seam everything drains: what comes before it stalls in full, and what comes behind it waits on
all scoreboards.
"""

import re
from collections import Counter
from itertools import pairwise

from patchkit.analysis.flow import ControlFlow
from patchkit.emit.layout import Schedule
from patchkit.errors import EditError
from patchkit.ir.code import Code
from patchkit.ir.instruction import Instruction
from patchkit.nvidia import control
from patchkit.nvidia.control import FULL_STALL, NO_SCOREBOARD, READ, REUSE, STALL, STAY, WAIT, WRITE
from patchkit.nvidia.operation import SLOW, SLOW_CYCLES, operation_of, scoreboard_for
from patchkit.nvidia.sass import Sass
from patchkit.nvidia.schedule.in_flight import refuse_asynchronous_conflicts, unfinished
from patchkit.nvidia.schedule.seams import Seams

_REUSED = re.compile(r"\bR(\d+)[^,]*\.reuse")
_SCOREBOARDS = WRITE.mask | READ.mask


def serialise(code: Code, flow: ControlFlow, isa: Sass) -> Schedule:
    return _Serialiser(code, Seams(code, flow), isa).schedule()


class _Serialiser:
    def __init__(self, code: Code, seams: Seams, isa: Sass) -> None:
        self.code, self.seams, self.nop = code, seams, isa.parse("NOP").word
        self.words: dict[Instruction, int] = {}
        self.fillers: dict[Instruction, list[int]] = {}

    def schedule(self) -> Schedule:
        seams = self.seams
        for instruction in seams.fresh:
            self._set(instruction, self._stalled(instruction) | WAIT.mask)
            self._clear_reuse(instruction)
        self._clear_separated_reuse()
        if seams.all:
            refuse_asynchronous_conflicts(seams.flow)
            self._give_scoreboards()
            for seam in seams.all:
                self._set(seam, self._word(seam) | WAIT.mask)
                for instruction in seams.before(seam):
                    self._set(instruction, self._stalled(instruction))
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
        word, kept = self._word(instruction), instruction.pinned if instruction.fresh else 0
        if kept & STALL.mask or not word & STALL.mask:  # a stall of 0 drains already
            return word
        return control.with_stall(
            word, control.LONGEST_STAY if kept & word & STAY.mask else FULL_STALL
        )

    # Reuse flags

    def _clear_reuse(self, instruction: Instruction) -> None:
        if (word := self._word(instruction)) & STAY.mask:
            self._set(instruction, word & ~REUSE.mask)

    def _clear_separated_reuse(self) -> None:
        """Clear each flag whose operand does not come again, in its place, before the next edit."""
        coming: set[tuple[int, int]] | None = None
        for instruction in reversed(self.seams.instructions):
            if coming is not None and control.visible(instruction.word) & REUSE.mask:
                flagged = set(map(int, _REUSED.findall(instruction.text)))
                kept = {
                    source for source in operation_of(instruction).sources if source[1] in flagged
                }
                if not kept or not kept <= coming:
                    self._clear_reuse(instruction)
            if instruction.fresh or instruction in self.seams.after_gap:
                coming = set()
            elif coming is not None:
                coming |= operation_of(instruction).sources

    # Scoreboards

    def _give_scoreboards(self) -> None:
        spare = self._spare_scoreboard()
        # The compiler leaves the scoreboard off an instruction if a later one of its queue has one,
        # or if nothing touches its registers again. Waiting at a seam would miss those.
        for instruction in unfinished(self.seams):
            self._track(instruction, spare)
        # A replacement holds what the compiler's instruction held, which a DEPBAR may be counting.
        held = {old.heir: old.word for old in self.code.gaps if old.heir}
        for instruction, following in pairwise(self.seams.instructions):
            if instruction.fresh and (form := operation_of(instruction).form):
                if instruction.address is None:
                    word = self._word(instruction) & ~_SCOREBOARDS
                    word |= held.get(instruction, _SCOREBOARDS) & _SCOREBOARDS
                    self._set(
                        instruction,
                        word | _SCOREBOARDS * bool(control.illegal(word & ~WAIT.mask, form.flags)),
                    )
                self._track(instruction, spare)
                numbers = {bits.read(self._word(instruction)) for bits in (WRITE, READ)}
                if wait := sum(1 << number for number in numbers - {NO_SCOREBOARD}):
                    self._set(following, self._word(following) | WAIT.place(wait))

    def _spare_scoreboard(self) -> int:
        """The least used one. DEPBAR counts what is on its scoreboard, so that one is left out."""
        compiled = self.code.originals.values()
        uses = Counter(bits.read(i.word) for i in compiled for bits in (WRITE, READ))
        texts = " ".join(i.text for i in self.seams.instructions if i.opcode == "DEPBAR")
        spare = [number for number in control.SCOREBOARDS if f"SB{number}" not in texts]
        if not spare:
            raise EditError("DEPBAR counts every scoreboard, so that none is left for new code")
        return min(reversed(spare), key=uses.__getitem__)

    def _track(self, instruction: Instruction, scoreboard: int) -> None:
        """Have some scoreboard held until the instruction is done with its registers."""
        form, word = operation_of(instruction).form, self._word(instruction)
        bits = scoreboard_for(form) if form else None
        if bits and WRITE.read(word) == bits.read(word) == NO_SCOREBOARD:
            self._set(instruction, bits.write(word, scoreboard))

    def _wait_in_front(self) -> None:
        """A NOP does the waiting for an instruction that cannot."""
        for instruction, word in self.words.items():
            form = operation_of(instruction).form
            if word & WAIT.mask and form and "no-wait" in form.flags:
                self.words[instruction] = word & ~WAIT.mask
                self.fillers.setdefault(instruction, [self.nop])

    # Tensor results take longer than one stall, so NOPs make up the difference.

    def _wait_out_slow(self) -> None:
        seams = self.seams
        if not any(instruction.opcode in SLOW for instruction in seams.instructions):
            return
        behind_fresh = {b for a, b in pairwise(seams.instructions) if a.fresh and a.opcode in SLOW}
        for instruction in seams.instructions:
            if instruction in behind_fresh or instruction in seams.all:
                everything = instruction in behind_fresh or seams.concerns_everything(instruction)
                if missing := self._cycles_missing(instruction, everything):
                    self.fillers[instruction] = [self.nop] * -(-missing // FULL_STALL)

    def _cycles_missing(self, seam: Instruction, everything: bool) -> int:
        missing, work = 0, [(seam, 0)]
        nearest: dict[Instruction, int] = {}
        while work:
            later, cycles = work.pop()
            cycles += FULL_STALL * len(self.fillers.get(later, ()))
            for instruction in self.seams.before(later):
                distance = cycles + (STALL.read(self._word(instruction)) or FULL_STALL)
                if distance < nearest.get(instruction, SLOW_CYCLES):
                    nearest[instruction] = distance
                    work.append((instruction, distance))
                    effects = instruction.operation.effects
                    if instruction.opcode in SLOW and (
                        everything or effects.conflicts(seam.operation.effects)
                    ):
                        missing = max(missing, SLOW_CYCLES - distance)
        return missing
