"""Seams: where edits broke the compiler's schedule, before new or moved code or where code left."""

from functools import cached_property

from patchkit.analysis.flow import Block, ControlFlow
from patchkit.ir.code import Code
from patchkit.ir.instruction import Gap, Instruction
from patchkit.ir.target import Flow


class Seams:
    """A seam is named by the instruction behind it."""

    def __init__(self, code: Code, flow: ControlFlow) -> None:
        self.flow = flow
        self.instructions = code.instructions
        self.fresh = [instruction for instruction in self.instructions if instruction.fresh]
        self.after_gap: set[Instruction] = set()
        for node in code:
            if isinstance(node, Gap):
                following = node.next
                while not isinstance(following, Instruction | Gap) and following is not code.end:
                    following = following.next
                if isinstance(following, Instruction):
                    self.after_gap.add(following)
        # A NOP only makes distances longer, so nothing has to drain for it.
        self.all = self.after_gap.union(i for i in self.fresh if i.opcode != "NOP")

    def concerns_everything(self, seam: Instruction) -> bool:
        """Whether the seam matters to registers that its instruction does not name."""
        return seam in self.after_gap or seam.flow is not Flow.NEXT or not seam.operation.is_known

    @cached_property
    def predecessors(self) -> dict[Block, list[Block]]:
        """With every call before each function, and every return before each return point."""
        blocks = self.flow.blocks
        returns = [block for block in blocks if block.instructions[-1].flow is Flow.RETURN]
        calls = [block for block in blocks if block.instructions[-1].flow is Flow.CALL]
        sources = {block: list(block.predecessors) for block in blocks}
        for entry in self.flow.entries[1:]:
            sources[entry] += calls
        for point in {successor for call in calls for successor in call.successors}:
            sources[point] += returns
        return sources

    @cached_property
    def _places(self) -> dict[Instruction, tuple[Block, int]]:
        return {i: (b, n) for b in self.flow.blocks for n, i in enumerate(b.instructions)}

    def before(self, instruction: Instruction) -> list[Instruction]:
        """What may issue right before it."""
        block, index = self._places[instruction]
        if index:
            return [block.instructions[index - 1]]
        return [other.instructions[-1] for other in self.predecessors[block]]
