"""The bare codec: bytes to instructions and text to bytes, with no container and no analysis."""

import re
from collections.abc import Mapping

from patchkit.asm.syntax import Statement, split_place, statements
from patchkit.errors import AssemblyError, context
from patchkit.ir.instruction import Instruction
from patchkit.nvidia.sass import SIZE, Sass, sass

_NOT_PLAIN = re.compile(r"^\.|[/#{;`]")


def isa(arch: str) -> "Isa":
    """The codec of a target, such as `sm_90a`."""
    return Isa(sass(arch.strip().lower()))


class Isa:
    def __init__(self, codec: Sass) -> None:
        self._codec = codec
        self.name = codec.name

    def disassemble(self, code: bytes) -> list[Instruction]:
        """The instructions from address 0. A word that no form matches has the opcode `.raw`."""
        codec, words = self._codec, self._codec.words(bytes(code))
        return [Instruction(codec, word, index * SIZE) for index, word in enumerate(words)]

    def assemble(self, text: str) -> bytes:
        """The bytes from address 0. Control bits that no annotation gives are made safe."""
        lines = text.removeprefix("\ufeff").splitlines()
        labels = _labels(lines) if ":" in text else {}
        known: dict[str, bytes] = {}  # the lines whose bytes do not depend on where they stand
        code = bytearray()
        number = 0
        try:
            for number, line in enumerate(lines, 1):  # noqa: B007 (the handler reads it)
                word = known.get(line)
                if word:
                    code += word
                elif labels or _NOT_PLAIN.search(plain := line.strip(" \t;")) or not plain:
                    for statement in statements(line):
                        code += self._encode(statement, len(code), labels)
                else:
                    word, is_relative = self._codec.assemble(plain, len(code))
                    code += word
                    if not is_relative:
                        known[line] = word
        except AssemblyError as error:
            raise AssemblyError(f"line {number}: `{lines[number - 1].strip()}`: {error}") from None
        return bytes(code)

    def _encode(self, statement: Statement, address: int, labels: Mapping[str, int]) -> bytes:
        if not statement.text:
            return b""
        codec = self._codec
        text, name = split_place(statement.text, labels)
        word, pinned = codec.parse(text, statement.annotation, address)
        if name is not None:
            if name not in labels:
                raise AssemblyError(f"there is no label {name}")
            word = codec.write_address(word, address, codec.addressing(word), labels[name])
        if pinned and text[0] != ".":
            codec.check(word)
        return word.to_bytes(SIZE, "little")


def _labels(lines: list[str]) -> dict[str, int]:
    labels: dict[str, int] = {}
    address = 0
    for number, line in enumerate(lines, 1):
        with context(f"line {number}"):
            for statement in statements(line):
                if statement.label in labels:
                    raise AssemblyError(f"the label {statement.label} stands twice")
                if statement.label:
                    labels[statement.label] = address
                address += SIZE * bool(statement.text)
    return labels
