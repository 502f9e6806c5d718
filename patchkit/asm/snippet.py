"""Snippets: the assembly text that a recipe puts into a kernel."""

import re
from collections.abc import Callable
from functools import partial

from patchkit.asm.places import assemble_linked
from patchkit.asm.syntax import Statement, statements
from patchkit.errors import AssemblyError, context
from patchkit.ir.code import Code
from patchkit.ir.instruction import Label, Node
from patchkit.ir.target import InstructionSet

_NAME = re.compile(r"%([A-Za-z_]\w*)(?::(\d+))?(?:\[(\d+)\])?")

Complete = Callable[[Statement], list[Statement]]
"""Supplies what a target needs and a writer may leave out."""


class Names:
    """The registers behind `%name`. A name means the same in all of a kernel's snippets."""

    def __init__(self, pick: Callable[[int, str], list[str]]) -> None:
        self._pick = pick
        self.registers: dict[str, list[str]] = {}

    def substitute(self, text: str, snippet: str) -> str:
        """`snippet` is all the text that comes with it, whose own registers a new name avoids."""
        return _NAME.sub(partial(self._register, snippet), text)

    def _register(self, snippet: str, match: re.Match[str]) -> str:
        name, width, part = match[1], int(match[2] or 0), int(match[3] or 0)
        if match[2] and not 0 < width <= 64:
            raise AssemblyError(f"{match[0]} must stand for 1 to 64 registers")
        if name not in self.registers:
            self.registers[name] = self._pick(width or 1, snippet)
        group = self.registers[name]
        if width not in (0, len(group)) or part >= len(group):
            raise AssemblyError(
                f"{match[0]} does not fit %{name}:{len(group)}, as it was first used"
            )
        return group[part]


def assemble_snippet(
    source: str, isa: InstructionSet, code: Code, names: Names, complete: Complete
) -> list[Node]:
    """The nodes for a snippet. Its labels are its own."""
    if not isinstance(source, str):
        raise AssemblyError(f"a snippet is assembly text, not {type(source).__name__}")
    parsed = [statement for line in source.splitlines() for statement in statements(line)]
    labels: dict[str, Label] = {}
    for name in (statement.label for statement in parsed if statement.label):
        if name in labels:
            raise AssemblyError(f"the label {name} stands twice in the snippet")
        labels[name] = Label(name)
    nodes: list[Node] = []
    for statement in parsed:
        nodes += [labels[statement.label]] if statement.label else []
        if statement.text:
            with context(f"`{statement.text}`"):
                for line in complete(
                    statement._replace(text=names.substitute(statement.text, source))
                ):
                    instruction = assemble_linked(isa, code, line.text, line.annotation, labels)
                    isa.check(instruction.word)
                    nodes.append(instruction)
    return nodes
