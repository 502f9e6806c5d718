"""Turns a wanted order of instructions and labels into edits."""

from collections.abc import Mapping

from patchkit.analysis.alignment import longest_rising
from patchkit.asm.places import name_of
from patchkit.errors import AssemblyError
from patchkit.ir.code import Code
from patchkit.ir.instruction import Instruction, Label, Node


def rearrange(code: Code, nodes: list[Node], replaced: Mapping[Node, Instruction]) -> None:
    """Edit the list until it holds these nodes, moving as few instructions as will do."""
    old = [node for node in nodes if isinstance(node, Instruction) and node.owner]
    staying = {old[index] for index in longest_rising([i.address or 0 for i in old])}
    needed = {*code.functions, *(t for n in nodes if isinstance(n, Instruction) for t in n.targets)}
    for label in needed - {*nodes, code.start, code.end}:
        name = name_of(label.address or 0)
        raise AssemblyError(f"the label {name} is missing: the code still needs it")
    for instruction in code.originals.values():
        if instruction not in staying:
            code.remove(instruction)
    cursor: Node = code.start
    for node in nodes:
        if node is code.start:
            if cursor is not code.start:
                raise AssemblyError(f"the label {name_of(0)} has to stay at the start")
        elif node in staying:
            cursor = node
        elif isinstance(node, Label) and node.owner:
            cursor = node if _is_next(code, cursor, node) else code.move_label(node, cursor)
        else:
            if node in replaced and _is_next(code, cursor, gap := code.gaps[replaced[node]]):
                cursor = gap
            code.insert_after(cursor, [node])
            cursor = node


def _is_next(code: Code, cursor: Node, label: Label) -> bool:
    """Whether only labels lie between the two."""
    while cursor is not label and cursor is not code.end and isinstance(cursor.next, Label):
        cursor = cursor.next
    return cursor is label
