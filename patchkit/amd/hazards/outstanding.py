"""Follows memory operations from their issue until a wait makes sure that they are done.

For each queue the state has a mask for each depth: what belongs to operations that have at least so
many later ones behind them, on every path. A wait for n cuts off depth n and all beyond.
"""

from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import zip_longest

from patchkit.amd.counters import Counts, Queue
from patchkit.amd.hazards.draft import Draft
from patchkit.amd.usage import AmdUsage
from patchkit.codec.bits import union
from patchkit.ir.target import Flow

State = dict[Queue, tuple[int, ...]]
_DEEPEST = 64
_STORE_COUNTERS = ("vscnt", "storecnt")


class Outstanding:
    """A subclass says what the masks hold, and may act before each instruction."""

    def __init__(self, draft: Draft) -> None:
        self.draft, self.program = draft, draft.program
        self.entering: dict[int, State] = {block: {} for block in self.program.order}

    def solve(self, start: State) -> None:
        if not self.program.instructions:
            return
        self.entering[0] = start
        work, queued = list(self.program.blocks), set(self.program.order)
        while work:
            queued.remove(block := heappop(work))
            leaving = self.walk(block)
            for successor in self.program.successors[block] if leaving else ():
                merged = _merged(self.entering[successor], leaving)
                if merged != self.entering[successor]:
                    self.entering[successor] = merged
                    if successor not in queued:
                        queued.add(successor)
                        heappush(work, successor)

    def walk(self, block: int) -> State:
        state = self.run(block, dict(self.entering[block]))
        ends = self.program.flow.blocks[block]
        if ends.flow is Flow.CALL and not ends.callees:  # a function waits for all but stores
            return {
                queue: masks for queue, masks in state.items() if queue.counter in _STORE_COUNTERS
            }
        return state

    def run(self, block: int, state: State) -> State:
        raise NotImplementedError

    def steps(self, block: int, state: State) -> Iterator[tuple[int, AmdUsage]]:
        """The instructions of a block, each with its fillers before it under the same index."""
        draft = self.draft
        for index in self.program.spans[block]:
            if index in draft.fillers:
                yield from ((index, filler) for filler in draft.fillers_at(index))
            yield index, draft.usages[index]


def issue(state: State, queue: Queue, mask: int) -> None:
    earlier = state.get(queue, ())
    if not queue.is_ordered:
        state[queue] = (mask | union(earlier),)
    elif len(earlier) < _DEEPEST:
        state[queue] = (mask, *earlier)
    else:
        state[queue] = (mask, *earlier[:-2], earlier[-2] | earlier[-1])


def wait(state: State, counts: Counts) -> None:
    for queue in [queue for queue in state if queue.counter in counts]:
        if not (count := counts[queue.counter]):
            del state[queue]
        else:
            state[queue] = state[queue][:count]


def _merged(first: State, second: State) -> State:
    """Only the least depth of each bit is kept, which lets loops settle at once."""
    merged = dict(first)
    for queue, masks in second.items():
        if masks != (others := first.get(queue, ())):
            seen, least = 0, []
            for one, other in zip_longest(masks, others, fillvalue=0):
                least.append((one | other) & ~seen)
                seen |= one | other
            while len(least) > 1 and not least[-1]:
                least.pop()
            merged[queue] = tuple(least)
    return merged
