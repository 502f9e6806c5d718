"""Basic blocks and the edges between them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from patchkit.ir.code import Code
from patchkit.ir.instruction import Instruction, Label
from patchkit.ir.target import Flow


class Block:
    __slots__ = ("callees", "instructions", "predecessors", "successors")

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self.successors: list[Block] = []
        """Within the function: a call's successor is its return point."""
        self.predecessors: list[Block] = []
        self.callees: list[Block] = []

    def __repr__(self) -> str:
        return f"<Block at {self.instructions[0]!r}>"


def falls_through(instruction: Instruction) -> bool:
    return instruction.flow in (Flow.NEXT, Flow.CALL) or instruction.operation.is_conditional


class ControlFlow:
    """A snapshot of the graph: later edits do not change it."""

    def __init__(self, code: Code) -> None:
        nodes = list(code)
        transfers = {n for n in nodes if isinstance(n, Instruction) and n.flow is not Flow.NEXT}
        roots = [code.start, *code.functions]
        arrivals = {*roots, *(label for transfer in transfers for label in transfer.targets)}
        self.blocks: list[Block] = []
        at: dict[Label, Block] = {}
        block = Block()
        for node in nodes:
            if isinstance(node, Instruction):
                block.instructions.append(node)
            if block.instructions and (node in transfers or node in arrivals):
                self.blocks.append(block)
                block = Block()
            if node in arrivals and isinstance(node, Label):
                at[node] = block
        if block.instructions:
            self.blocks.append(block)

        def blocks_at(labels: Iterable[Label]) -> list[Block]:
            return [at[label] for label in labels if label in at and at[label].instructions]

        for index, block in enumerate(self.blocks):
            last = block.instructions[-1]
            following = self.blocks[index + 1 : index + 2] if falls_through(last) else []
            if last.flow is Flow.CALL:
                block.callees = blocks_at(last.targets)
            else:
                following += blocks_at(last.targets)
            block.successors = list(dict.fromkeys(following))
            for successor in block.successors:
                successor.predecessors.append(block)
        callees = [callee for block in self.blocks for callee in block.callees]
        self.entries = list(dict.fromkeys(blocks_at(roots) + callees))
        """The first block of the kernel and of each function in it."""

    def reverse_postorder(self) -> list[Block]:
        """The blocks that an entry reaches, each before its successors but for back edges."""
        order: list[Block] = []
        seen = set()
        stack: list[tuple[Block | None, Iterator[Block]]] = [(None, iter(self.entries))]
        while stack:
            block, rest = stack[-1]
            following = next((other for other in rest if other not in seen), None)
            if following:
                seen.add(following)
                stack.append((following, iter(following.successors)))
            else:
                stack.pop()
                if block:
                    order.append(block)
        return order[::-1]
