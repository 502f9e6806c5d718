"""Solves a data-flow problem whose facts are bits that only ever get set."""

from collections.abc import Callable, Sequence
from heapq import heapify, heappop, heappush

from patchkit.analysis.program import Program

Transfer = Callable[[int, int], int]
"""From a block and the facts at one of its ends, to those at the other."""


def forwards(program: Program, transfer: Transfer, start: int = 0) -> list[int]:
    """The facts at the start of each block. `start` holds where the code is entered."""
    facts = [0] * len(program.spans)
    facts[0] = start
    return _solve(facts, program.order, program.successors, transfer, 1)


def backwards(program: Program, transfer: Transfer) -> list[int]:
    """The facts at the end of each block."""
    return _solve([0] * len(program.spans), program.order, program.predecessors, transfer, -1)


def _solve(
    facts: list[int], blocks: list[int], edges: Sequence[list[int]], transfer: Transfer, sign: int
) -> list[int]:
    work, queued = [sign * block for block in blocks], set(blocks)
    heapify(work)
    while work:
        queued.remove(block := sign * heappop(work))
        result = transfer(block, facts[block])
        for other in edges[block]:
            if result & ~facts[other]:
                facts[other] |= result
                if other not in queued:
                    queued.add(other)
                    heappush(work, sign * other)
    return facts
