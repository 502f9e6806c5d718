"""gfx11 in wave64: a vector operation with inputs from just before and just after a new EXEC."""

from collections.abc import Callable, Iterator

from patchkit.amd.hazards.cures import dependence_wait
from patchkit.amd.hazards.draft import Draft, Handler, Hazard
from patchkit.amd.registers import EXEC, VGPRS

# In vector operations: between the two writes, and from the second to the read.
_BETWEEN_WRITES, _TO_READ = 2, 4


def check_forwarding(draft: Draft, handle: Handler) -> None:
    if draft.target.generation != 11 or draft.target.wave != 64:
        return
    usages, program = draft.usages, draft.program
    for index, usage in enumerate(usages[:-1]):
        if not (usage.results & EXEC and usage.of("salu")):
            continue
        for first, before, kept in list(_near(draft, index, program.preceding, _BETWEEN_WRITES)):
            for second, _, since in _near(
                draft, index, program.following, _BETWEEN_WRITES - before
            ):
                for site, _, later in _near(draft, second, program.following, _TO_READ):
                    read = usages[site].needs | usages[site].results * usages[site].of("dpp")
                    read, new = read & VGPRS & ~later, usages[second].results
                    old = read & usages[first].results & ~(kept | since | new)
                    sources = [m for m in usages[site].operands.values() if m & read]
                    if any(m & old and not m & new for m in sources) and read & new:
                        cure = dependence_wait(["va-vdst"], draft.target)
                        handle(Hazard("a result from before a new EXEC", first, site, old, cure))


def _near(
    draft: Draft, start: int, onward: Callable[[int], list[int]], most: int
) -> Iterator[tuple[int, int, int]]:
    """Vector operations with at most so many on the way; each with that count and their results."""
    work, seen = [(index, 0, 0) for index in onward(start)], set()
    while work:
        index, count, written = step = work.pop()
        usage = draft.usages[index]
        steps = (*draft.fillers_at(draft.front_of(index)), usage)
        if (
            step in seen
            or index == len(draft.words)
            or any(u.of("vmem ds exp va-vdst") for u in steps)
        ):
            continue
        seen.add(step)
        if usage.of("valu"):
            yield step
            count, written = count + 1, written | usage.results
        work += [(other, count, written) for other in onward(index)] * (count <= most)
