"""Registers that are touched while a memory operation may still write or read them."""

from patchkit.amd import counters
from patchkit.amd.counters import Counts, Queue
from patchkit.amd.hazards.draft import Draft, Handler, Hazard
from patchkit.amd.hazards.outstanding import Outstanding, State, issue, wait
from patchkit.amd.registers import RETURN_ADDRESS, SCALARS, SGPRS, SPACE, VECTORS
from patchkit.amd.usage import AmdUsage
from patchkit.codec.bits import union
from patchkit.ir.target import Flow

PRESENT = SPACE.everything + 1
"""Stands in a mask for the operation itself, which may have no result."""
MEMORY = "a memory operation"
_LOCKS = ("export", "gds", "store")
_SAMPLED = Queue("", "sampled", False)
"""No counter: the registers whose latest load went through the sampler."""


def is_lock(queue: Queue) -> bool:
    return queue.counter == "expcnt" and queue.name in _LOCKS


class Waits(Outstanding):
    def __init__(self, draft: Draft, handle: Handler, *, is_thorough: bool = False) -> None:
        """`is_thorough` also keeps two LDS loads of one register apart, as LLVM does."""
        super().__init__(draft)
        self._handle, self._is_thorough = handle, is_thorough
        self.watched: list[int] | None = None
        """If it is a list, it gets what is in flight before each instruction."""

    def check(self) -> None:
        self.solve({} if self.draft.is_kernel else self._from_caller())

    def _from_caller(self) -> State:
        """A function starts with its caller's loads outstanding."""
        if self.draft.target.generation >= 12:
            names = {"loadcnt": "memory", "samplecnt": "memory", "bvhcnt": "memory", "dscnt": "lds"}
            scalar = "kmcnt"
        else:
            names, scalar = {"vmcnt": "memory", "lgkmcnt": "lds"}, "lgkmcnt"
        state: State = {Queue(*queue): (VECTORS | PRESENT,) for queue in names.items()}
        return state | {Queue(scalar, "scalar", False): (SGPRS | PRESENT,)}

    def run(self, block: int, state: State) -> State:
        results, locked = _summary(state)
        for index, usage in self.steps(block, state):
            if self.watched is not None:
                self.watched[index] = (results | locked) & SPACE.everything
            if usage.waits and state:
                wait(state, usage.waits)
                results, locked = _summary(state)
            needs = usage.needs
            if usage.traits.flow is Flow.RETURN and usage.named == RETURN_ADDRESS:
                needs = SCALARS | VECTORS
            if (needs | usage.results) & results or usage.results & locked:
                self._collide(index, usage, needs, state)
                results, locked = _summary(state)
            if usage.queues or usage.lock:
                self._issue(usage, state)
                results |= usage.results
                locked |= _data(usage) if usage.lock else 0
        return state

    def _issue(self, usage: AmdUsage, state: State) -> None:
        for queue in usage.queues:
            issue(state, queue, usage.results | PRESENT)
        if usage.lock:
            issue(state, usage.lock, _data(usage) | PRESENT)
        if self.draft.target.generation >= 10 and usage.of("sampler bvh"):
            issue(state, _SAMPLED, usage.results)
        elif _SAMPLED in state:
            state[_SAMPLED] = (state[_SAMPLED][0] & ~usage.results,)

    def _collide(self, index: int, usage: AmdUsage, needs: int, state: State) -> None:
        counts: Counts = {}
        registers, is_sure, target = 0, False, self.draft.target
        for queue, masks in state.items():
            touched = usage.results & ~self._in_order(usage, queue, state)
            touched |= 0 if is_lock(queue) else needs
            if queue.counter and (hit := touched & union(masks)):
                depth = next(depth for depth, mask in enumerate(masks) if mask & touched)
                # LLVM does not count on the order while anything else shares the counter.
                is_mixed = sum(other.counter == queue.counter for other in state) > 1
                counts[queue.counter] = 0 if is_mixed else depth
                registers |= hit
                # A full counter holds up the next operation, and Catalyst counts on that.
                is_pushed_out = depth > counters.largest_count(queue.counter, target)
                is_sure |= not is_pushed_out and not (
                    queue.name == "generic" and target.generation < 9
                )
        if not counts:
            return
        if self.cure(index, registers, counts, is_sure):
            wait(state, counts)
        else:
            state.update({q: tuple(m & ~registers for m in masks) for q, masks in state.items()})

    def cure(self, index: int, registers: int, counts: Counts, is_sure: bool) -> bool:
        texts = tuple(counters.wait_texts(counts, self.draft.target))
        return self._handle(Hazard(MEMORY, None, index, registers, texts, 1 + is_sure, not is_sure))

    def _in_order(self, usage: AmdUsage, queue: Queue, state: State) -> int:
        """The registers that a load may write again without a wait: its result comes later."""
        if queue not in usage.queues or not queue.is_ordered or len(usage.queues) == 2:
            return 0
        if queue.name != "memory":
            return 0 if self._is_thorough else -1
        sampled = union(state.get(_SAMPLED, ()))
        return (
            0
            if self.draft.target.generation >= 12
            else sampled
            if usage.of("sampler bvh")
            else ~sampled
        )


def _data(usage: AmdUsage) -> int:
    if usage.of("vmem"):
        return usage.operands.get("vdata", 0)
    return usage.needs & VECTORS


def _summary(state: State) -> tuple[int, int]:
    """The registers that none may touch, and those that none may write."""
    results = locked = 0
    for queue, masks in state.items():
        if is_lock(queue):
            locked |= union(masks)
        elif queue.counter:
            results |= union(masks)
    return results, locked


def in_flight(draft: Draft) -> list[int]:
    waits = Waits(draft, lambda _: False)
    waits.check()
    waits.watched = [0] * len(draft.words)
    for block in draft.program.blocks:
        waits.walk(block)
    return waits.watched


def origin(draft: Draft, hazard: Hazard) -> int | None:
    """The nearest earlier operation on the registers of a hazard, for its message."""
    seen, frontier = set[int](), [hazard.site]
    while frontier:
        frontier = [
            i for index in frontier for i in draft.program.preceding(index) if i not in seen
        ]
        seen.update(frontier)
        for index in (frontier := list(dict.fromkeys(frontier))):
            usage = draft.usages[index]
            own = (usage.results if usage.queues else 0) | (_data(usage) if usage.lock else 0)
            if own & hazard.registers:
                return index
    return None
