"""Where the threads of a warp may be on different paths."""

from collections.abc import Iterator

from patchkit.analysis.loops import dominators
from patchkit.analysis.program import Program
from patchkit.ir.target import Flow


def divergent_regions(program: Program) -> Iterator[tuple[set[int], set[int]]]:
    """For each branch that may part the threads: the blocks until they meet, and where they do."""
    blocks, number = program.flow.blocks, program.number
    meeting = _post_dominators(program)
    for block in program.blocks:
        if blocks[block].flow is not Flow.BRANCH:
            continue
        asked = program.usages[program.spans[block][-1]].reads & ~program.isa.space.shared
        if len(blocks[block].successors) < 2 or not asked:
            continue
        end = {meeting[block]} if block in meeting else set()
        region, work = set(), [number[successor] for successor in blocks[block].successors]
        while work:
            if (other := work.pop()) not in region and other not in end:
                region.add(other)
                work += (number[b] for b in (*blocks[other].successors, *blocks[other].callees))
        yield region, end


def _post_dominators(program: Program) -> dict[int, int]:
    """The first block that every path from a block to its function's end goes through."""
    blocks = program.flow.blocks
    ends = [block for block in blocks if not block.successors]
    order = program.flow.reverse_postorder(ends, backwards=True) if ends else []
    rank = {block: position for position, block in enumerate(order, 1)}
    found = dominators(order, rank, set(ends), lambda block: block.successors)
    number = program.number
    return {
        number[order[own - 1]]: number[order[other - 1]] for own, other in found.items() if other
    }
