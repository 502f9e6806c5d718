"""For the proof: which accesses to memory may issue before an earlier one is done."""

from collections.abc import Sequence

from patchkit.amd.hazards.draft import Draft
from patchkit.amd.hazards.outstanding import Outstanding, State, issue, wait
from patchkit.codec.bits import union
from patchkit.ir.meaning import Kind, Meaning
from patchkit.ir.usage import positions


def with_orderings(draft: Draft, meanings: Sequence[Meaning]) -> list[Meaning]:
    """A wait may be a fence, so the patched code has to wait wherever the original does."""
    orderings = _Orderings(draft, meanings)
    orderings.solve({})
    overtakers: list[list[int]] = [[] for _ in orderings.operations]
    for index, pending in orderings.pending.items():
        for number in positions(pending & orderings.awaited):
            overtakers[number].append(index)
    found = list(meanings)
    for number, index in enumerate(orderings.operations):
        own = frozenset(overtakers[number]) if orderings.awaited >> number & 1 else None
        found[index] = found[index]._replace(overtakers=(own,))
    return found


class _Orderings(Outstanding):
    """Each operation has a bit of its own."""

    def __init__(self, draft: Draft, meanings: Sequence[Meaning]) -> None:
        super().__init__(draft)
        self._meanings = meanings
        # A plain scalar load reads what does not change, so it orders nothing.
        self.operations = [
            index
            for index, (usage, meaning) in enumerate(zip(draft.usages, meanings, strict=False))
            if usage.queues
            and meaning.spaces
            and not (usage.of("smem") and meaning.kind is Kind.LOAD)
        ]
        self._bits = {index: 1 << number for number, index in enumerate(self.operations)}
        self.awaited = 0
        self.pending: dict[int, int] = {}
        """For each access: the operations that may not be done when it issues."""

    def run(self, block: int, state: State) -> State:
        for index, usage in self.steps(block, state):
            if usage.waits:
                before = union(map(union, state.values()))
                wait(state, usage.waits)
                self.awaited |= before & ~union(map(union, state.values()))
            if index < len(self._meanings) and self._meanings[index].spaces:
                # LDS keeps its own operations in order.
                own = usage.queues[0] if usage.of("ds") else None
                self.pending[index] = union(union(m) for queue, m in state.items() if queue != own)
            for queue in usage.queues:
                issue(state, queue, self._bits.get(index, 0))
        return state
