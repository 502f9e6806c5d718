"""Makes all the waits on counters anew.

What registers need is worked out afresh. But a wait may also be a fence, and nothing else in the
code says so. So each wait of the input is owed until the next instruction that could tell, and is
left out only if by then it would wait for nothing, or for nothing but constants.
"""

from collections.abc import Iterator

from patchkit.amd import counters
from patchkit.amd.counters import Counts
from patchkit.amd.hazards.draft import Draft
from patchkit.amd.hazards.outstanding import State
from patchkit.amd.hazards.waits import Waits
from patchkit.amd.isa import DROPPED
from patchkit.amd.meaning import is_computation
from patchkit.amd.usage import NOTHING, AmdUsage


def regenerate_waits(draft: Draft) -> None:
    dropped = {
        i: usage.waits
        for i, usage in enumerate(draft.usages)
        if usage.of("waitcnt") and usage.waits
    }
    for index in dropped:
        draft.set(index, DROPPED)
    regeneration = _Regeneration(draft, dropped)
    regeneration.check()
    for index, counts in regeneration.made.items():
        draft.add(index, counters.wait_texts(counts, draft.target))


def _tighten(counts: Counts, more: Counts) -> None:
    counts.update({name: min(count, counts.get(name, count)) for name, count in more.items()})


def _counts_unseen(usage: AmdUsage) -> bool:
    """Whether a wait may be for it, though the state does not show it as more than a constant."""
    is_constant = usage.of("load") and not usage.of("coherent clock")
    is_scalar = usage.of("smem message") and not is_constant and not usage.of("dealloc")
    return is_scalar or usage.of("cache call unknown indexes-scalars")


class _Regeneration(Waits):
    def __init__(self, draft: Draft, dropped: dict[int, Counts]) -> None:
        super().__init__(draft, lambda _: True, is_thorough=True)
        self._dropped = dropped
        self._owed: Counts = {}
        self._has_unseen = not draft.is_kernel or any(map(_counts_unseen, set(draft.usages)))
        self.made: dict[int, Counts] = {}

    def steps(self, block: int, state: State) -> Iterator[tuple[int, AmdUsage]]:
        span = self.program.spans[block]
        for index in span:
            usage = self.draft.usages[index]
            _tighten(self._owed, self._dropped.get(index, {}))
            if self._owed and (index == span[-1] or not is_computation(usage)):
                due = {name: n for name, n in self._owed.items() if self._may_order(name, state)}
                if due:
                    _tighten(self.made.setdefault(index, {}), due)
                self._owed = {}
            if index in self.made:
                made = AmdUsage(NOTHING.traits)
                made.waits = self.made[index]
                self._owed = {n: c for n, c in self._owed.items() if c < made.waits.get(n, c + 1)}
                yield index, made
            yield index, usage

    def _may_order(self, counter: str, state: State) -> bool:
        queues = [queue for queue in state if queue.counter == counter]
        return self._has_unseen or any(queue.name != "scalar" for queue in queues)

    def cure(self, index: int, registers: int, counts: Counts, is_sure: bool) -> bool:
        _tighten(counts, {name: self._owed.pop(name) for name in counts if name in self._owed})
        _tighten(self.made.setdefault(index, {}), counts)
        return True
