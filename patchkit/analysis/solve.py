"""Solves a data-flow problem whose facts are bits that only ever get set."""

from collections.abc import Callable
from heapq import heappop, heappush

from patchkit.analysis.program import Program

Transfer = Callable[[int, int], int]
"""From a block and the facts at its start, to those at its end."""


def forwards(program: Program, transfer: Transfer, start: int = 0) -> list[int]:
    """The facts at the start of each block. `start` holds where the code is entered."""
    facts = [0] * len(program.spans)
    facts[0] = start
    work, queued = list(program.order), set(program.order)
    while work:
        queued.remove(block := heappop(work))
        result = transfer(block, facts[block])
        for other in program.successors[block]:
            if result & ~facts[other]:
                facts[other] |= result
                if other not in queued:
                    queued.add(other)
                    heappush(work, other)
    return facts
