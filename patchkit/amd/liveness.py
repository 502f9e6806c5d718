"""Which registers hold a value that is still needed, in any lane that new code could overwrite."""

from functools import cached_property

from patchkit.amd.registers import LANES, SPACE, VECTORS, VGPRS
from patchkit.analysis.liveness import Liveness
from patchkit.analysis.program import Program

INPUTS = SPACE.shared | LANES | (VGPRS & -VGPRS) * 7
"""What a kernel may start with: scalar registers, and a thread's number in up to three VGPRs."""


class LaneLiveness(Liveness):
    """A vector write ends a value only in the active lanes. The others may need it later."""

    def __init__(self, program: Program, *, is_kernel: bool) -> None:
        super().__init__(program, is_kernel=is_kernel, inputs=INPUTS)

    def _lanes(self, block: int, active: int, idle: int) -> list[tuple[int, int]]:
        """What the active and the idle lanes need before each instruction, last first."""
        before = []
        for index in reversed(self._program.spans[block]):
            usage = self._program.usages[index]
            if usage.writes & LANES:
                active = idle = active | idle
            active = active & ~usage.kills | usage.reads & VECTORS
            if usage.traits.is_collective:
                idle |= usage.reads & VECTORS
            before.append((active, idle))
        return before

    @cached_property
    def before(self) -> list[int]:
        program = self._program
        leaving = dict.fromkeys(program.order, (0, 0))
        work = list(program.order)
        queued = set(work)
        while work:
            queued.remove(block := work.pop())
            active, idle = (
                (VECTORS, VECTORS)
                if block == program.outside
                else self._lanes(block, *leaving[block])[-1]
            )
            for other in program.predecessors[block]:
                merged = leaving[other][0] | active, leaving[other][1] | idle
                if merged != leaving[other]:
                    leaving[other] = merged
                    work += [other] * (other not in queued)
                    queued.add(other)
        live = list(self._per_thread)
        for block in program.blocks:
            defined, needs = self._defined[block], self._lanes(block, *leaving[block])
            for index in program.spans[block]:
                live[index] |= needs.pop()[0] & defined
                defined |= program.usages[index].writes
        return live
