"""Keeps `s_clause` and `s_delay_alu` true. Both count the instructions around them."""

from patchkit.amd.codec.numbers import DELAY_FIELDS
from patchkit.amd.hazards.check import CLAUSE_LENGTH, clause_length
from patchkit.amd.hazards.draft import Draft
from patchkit.amd.isa import DROPPED
from patchkit.amd.opcodes import VALU, classes
from patchkit.amd.usage import AmdUsage
from patchkit.ir.code import Code

_FIRST, _SKIP, _SECOND = (bits for bits, _ in DELAY_FIELDS.values())
_TRANS, _HINTS = classes("trans"), classes("clause delay")
_VALU_DEPENDENCES, _TRANS_DEPENDENCES = range(1, 5), range(5, 8)
_LONGEST_SKIP = 5
_HORIZON = 64
"""How far back a producer is looked for."""


def follow_hints(draft: Draft, code: Code) -> int:
    """Returns how many changed."""
    hints = [index for index, usage in enumerate(draft.usages) if usage.classes & _HINTS]
    delays = _Delays(draft, code) if hints else None
    changed = 0
    for index in hints:
        assert delays
        word = _clause(draft, index) if draft.usages[index].of("clause") else delays.word(index)
        if word != draft.words[index]:
            draft.set(index, word)
            changed += 1
    return changed


def _clause(draft: Draft, index: int) -> int:
    """It ends in front of the first instruction that cannot be in it."""
    length = clause_length(draft, index)
    is_whole = length > draft.words[index] & CLAUSE_LENGTH
    while not is_whole and length and draft.usages[index + length].of("nop"):
        length -= 1
    if is_whole:
        return draft.words[index]
    return draft.words[index] & ~CLAUSE_LENGTH | length - 1 if length > 1 else DROPPED


class _Delays:
    """A delay names its producers by counting back from the instructions that it is for."""

    def __init__(self, draft: Draft, code: Code) -> None:
        self._draft = draft
        self._old = list(code.originals.values())
        self._old_usages = draft.isa.usages(instruction.word for instruction in self._old)
        self._old_index = {instruction: index for index, instruction in enumerate(self._old)}
        self._new_index = {each: index for index, each in enumerate(draft.program.instructions)}

    def _now(self, old: int) -> int | None:
        instruction = self._old[old] if old < len(self._old) else None
        while instruction and instruction not in self._new_index:
            instruction = instruction.heir
        return self._new_index[instruction] if instruction else None

    def word(self, index: int) -> int:
        draft, delay = self._draft, self._draft.program.instructions[index]
        word = draft.words[index]
        if delay.address is None:
            return word
        old = self._old_index[delay] + 1
        first = self._dependence(_FIRST.read(word), old) if self._now(old) == index + 1 else 0
        old += _SKIP.read(word)
        skip = second = 0
        if (new := self._now(old)) is not None and 0 < new - index <= _HORIZON:
            between = range(index + 2, new + 1)
            skip = sum(len(draft.fillers.get(i, ())) + (draft.words[i] != DROPPED) for i in between)
            second = self._dependence(_SECOND.read(word), old) if skip <= _LONGEST_SKIP else 0
        if not first and not second:
            return DROPPED if _FIRST.read(word) or _SECOND.read(word) else word
        return _SECOND.write(_SKIP.write(_FIRST.write(word, first), skip * bool(second)), second)

    def _dependence(self, code: int, consumer: int) -> int:
        """Its new code; 0 once the producer is too far back to matter."""
        codes = next((own for own in (_VALU_DEPENDENCES, _TRANS_DEPENDENCES) if code in own), None)
        if not codes:
            return code
        kind = VALU if codes is _VALU_DEPENDENCES else VALU | _TRANS

        def counts(usage: AmdUsage) -> bool:
            return usage.classes & (VALU | _TRANS) == kind

        earlier = (
            i
            for i in range(consumer - 1, max(consumer - _HORIZON, -1), -1)
            if counts(self._old_usages[i])
        )
        producer = next((old for n, old in zip(codes, earlier, strict=False) if n == code), None)
        if producer is None:  # it lies on another path
            return code
        start, stop = self._now(producer), self._now(consumer)
        if start is None or stop is None or not 0 < stop - start <= 4 * _HORIZON:
            return 0
        distance = sum(map(counts, self._draft.usages[start:stop]))
        return codes[distance - 1] if 0 < distance <= len(codes) else 0
