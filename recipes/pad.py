"""Put a NOP before every `every`-th instruction.

It changes no result but moves almost every address, which makes it the first thing to try on a new
kind of file. It also shows how much a kernel depends on the instruction cache.
"""

from patchkit import Kernel


def patch(kernel: Kernel, *, every: int = 5) -> None:
    for instruction in kernel.instructions[::every]:
        kernel.insert_before(instruction, "NOP")
