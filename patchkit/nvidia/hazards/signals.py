"""Control words as the analyses take them: delays, and the counters that are held and waited on."""

import re

from patchkit.analysis.flights import COUNTERS, Signals
from patchkit.analysis.program import Program
from patchkit.memo import Memo
from patchkit.nvidia.control import HELD, NO_SCOREBOARD, READ, SCHEDULE, WAIT, WRITE
from patchkit.nvidia.operation import SassOperation, operation_of
from patchkit.nvidia.pipes import optional_pipes
from patchkit.nvidia.usage import traits_of

DRAIN = 32
"""The cycles that a stall of 0 counts for."""
WARPGROUP = 6
"""The counter of warpgroup MMAs, which is numbered behind the scoreboards."""
_SHIFT, _ONES = SCHEDULE.positions[0], SCHEDULE.ones
_COUNTED, _DRAINED = re.compile(r"(?:SB(\d)|gsb0), (0x\w+)"), re.compile(r"\{.*\}")
_SPELLERS = frozenset(["DEPBAR", "WARPGROUP", "BGMMA", "HGMMA", "IGMMA", "QGMMA"])


def delay_of(word: int) -> int:
    return word >> _SHIFT & 15 or DRAIN


def _signals(schedule: int) -> Signals:
    word = SCHEDULE.place(schedule)
    held = (bits.read(word) for bits in (WRITE, READ))
    return Signals(WAIT.read(word), *(0 if n == NO_SCOREBOARD else 1 << n for n in held))


_SIGNALS = Memo(_signals)


def spelt_signals(operation: SassOperation) -> Signals:
    """What an instruction waits for or holds by its operands."""
    if operation.opcode.endswith("GMMA"):
        return Signals(0, operation.spelling.endswith("gsb0") << WARPGROUP, 0)
    text, waits = operation.spelling * (not operation.is_guarded), 0
    if match := _COUNTED.search(text):
        waits = 1 << COUNTERS * int(match[2], 16) + int(match[1] or WARPGROUP)
    drained = re.findall(r"\d", "".join(_DRAINED.findall(text)))
    return Signals(waits | sum(1 << int(number) for number in drained), 0, 0)


class Controls:
    """The words of a program, with what the analyses need of each. They change through `set`."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.words = [instruction.word for instruction in program.instructions]
        schedules = self.schedules()
        self.delays = [schedule & 15 or DRAIN for schedule in schedules] + [DRAIN]
        """Cycles from each instruction to the next."""
        self.signals = [*map(_SIGNALS.__getitem__, schedules), Signals(0, 0, 0)]
        traits = traits_of(program)
        self.spaced = [index for index, own in enumerate(traits) if own.is_spaced]
        self.spelt = {
            index: spelt_signals(operation_of(program.instructions[index]))
            for index in self.spaced
            if traits[index].opcode in _SPELLERS
        }
        for index in self.spelt:
            self.set(index, self.words[index])
        self.prompt = frozenset(filter(self._is_built_prompt, optional_pipes(program.isa.name)))
        """The pipes that this kernel takes to need no scoreboard."""

    def _is_built_prompt(self, pipe: str) -> bool:
        instructions = self.program.instructions
        own = (index for index, traits in enumerate(self.program.traits) if traits.pipe == pipe)
        compiled = [index for index in own if instructions[index].address is not None]
        return bool(compiled) and not any(self.signals[index].written for index in compiled)

    def schedules(self) -> list[int]:
        return [word >> _SHIFT & _ONES for word in self.words]

    def holders(self) -> list[int]:
        """The instructions that take a scoreboard."""
        return [index for index, word in enumerate(self.words) if word & HELD != HELD]

    def waits(self, index: int) -> int:
        """The scoreboards that control words wait for, as an instruction issues."""
        return WAIT.read(self.words[index]) if index < len(self.words) else 0

    def set(self, index: int, word: int) -> None:
        self.delays[index] += delay_of(word) - delay_of(self.words[index])
        self.words[index] = word
        signals = _SIGNALS[word >> _SHIFT & _ONES]
        if spelt := self.spelt.get(index):
            signals = Signals(*map(int.__or__, signals, spelt))
        self.signals[index] = signals
