"""Snippets: the assembly text that a recipe puts into a kernel."""

import re
from collections.abc import Callable
from functools import partial

from patchkit.asm.places import assemble_linked
from patchkit.asm.syntax import Statement, statements
from patchkit.errors import AssemblyError, context
from patchkit.ir.code import Code
from patchkit.ir.instruction import Instruction, Label, Node
from patchkit.ir.target import InstructionSet

_NAME = re.compile(r"%([A-Za-z_]\w*)(?::(\d+))?(?:\[(\d+)\])?")

Pick = Callable[[int, str, str], list[str]]
"""Registers for a new name, given how many, all the snippet, and the line up to the name."""
Complete = Callable[[Statement], list[Statement]]
"""Supplies what a target needs and a writer may leave out."""


class Names:
    """The registers behind `%name`. A name means the same in all of a kernel's snippets."""

    def __init__(self, isa: InstructionSet, pick: Pick) -> None:
        self._isa, self._pick = isa, pick
        self.registers: dict[str, list[str]] = {}

    def substitute(self, text: str, snippet: str) -> str:
        """`snippet` is all the text that comes with it, whose own registers a new name avoids."""
        return _NAME.sub(partial(self._register, snippet), text)

    def _register(self, snippet: str, match: re.Match[str]) -> str:
        name, width, part = match[1], int(match[2] or 0), int(match[3] or 0)
        if match[2] and not 0 < width <= 64:
            raise AssemblyError(f"{match[0]} must stand for 1 to 64 registers")
        if name not in self.registers:
            self.registers[name] = self._pick(width or 1, snippet, match.string[: match.start()])
        group = self.registers[name]
        if width not in (0, len(group)) or part >= len(group):
            raise AssemblyError(
                f"{match[0]} does not fit %{name}:{len(group)}, as it was first used"
            )
        return group[part] if match[3] else self._isa.group(group)


class Snippets:
    """Assembles the snippets of one kernel."""

    def __init__(self, isa: InstructionSet, code: Code, pick: Pick) -> None:
        self._isa, self._code, self._names = isa, code, Names(isa, pick)
        self._repeatable: dict[str, list[tuple[int, int]]] = {}
        """The words, and what is pinned in them, of those that are the same in every place."""

    def assemble(self, source: str, complete: Complete) -> list[Node]:
        """The nodes for a snippet. Its labels are its own."""
        if not isinstance(source, str):
            raise AssemblyError(f"a snippet is assembly text, not {type(source).__name__}")
        if source in self._repeatable:
            return [
                Instruction(self._isa, word, None, pinned)
                for word, pinned in self._repeatable[source]
            ]
        lines = source.removeprefix("\ufeff").splitlines()
        parsed = [each for line in lines for each in statements(line, self._isa.comment)]
        labels: dict[str, Label] = {}
        for name in (statement.label for statement in parsed if statement.label):
            if name in labels:
                raise AssemblyError(f"the label {name} stands twice in the snippet")
            labels[name] = Label(name)
        nodes: list[Node] = []
        plain = []
        for statement in parsed:
            nodes += [labels[statement.label]] if statement.label else []
            if statement.text:
                with context(f"`{statement.text}`"):
                    named = statement._replace(text=self._names.substitute(statement.text, source))
                    for line in complete(named):
                        new = assemble_linked(
                            self._isa, self._code, line.text, line.annotation, labels
                        )
                        self._isa.check(new.word)
                        nodes.append(new)
                        plain += [(new.word, new.pinned)] * (line == named and not new.link)
        if len(plain) == len(nodes):
            self._repeatable[source] = plain
        return nodes
