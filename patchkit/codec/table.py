"""The forms of one target, read from formats/ an opcode at a time as they are needed."""

import re
from collections.abc import Callable
from functools import cache, cached_property
from itertools import groupby
from pathlib import Path

from patchkit.codec.bits import Bits
from patchkit.codec.form import Form
from patchkit.codec.notation import Notation
from patchkit.codec.pieces import RegisterFile, Token
from patchkit.memo import Memo

_BLOCK = re.compile(r"^\[(\w+) ?(.*)\]\n", re.MULTILINE)


@cache
def _layouts(folder: Path) -> dict[str, str]:
    lines = (folder / "layouts.txt").read_text("ascii").splitlines()
    return dict(line.split(" = ", 1) for line in lines if line and line[0] != "#")


class Table:
    key: Bits
    """The bits that select an opcode's block of forms."""

    def __init__(self, path: Path, token: Callable[[str], Token] | None = None) -> None:
        self.files: dict[str, RegisterFile] = {}
        self._blocks: dict[int, tuple[list[str], str]] = {}
        self._read(path)
        self._key_mask = self.key.mask
        self._notation = Notation(self.files, _layouts(path.parent), token)
        self._forms = Memo(self._parse)
        self._by_mask = Memo(self._group)

    def _read(self, path: Path) -> None:
        header, *blocks = _BLOCK.split(path.read_text("ascii"))
        for words in map(str.split, header.splitlines()):
            if words[:1] == ["parent"]:
                self._read(path.with_stem(words[1]))
            else:
                self._declare(words)
        place = self.key.place
        for opcode, mnemonics, body in zip(*[iter(blocks)] * 3, strict=True):
            self._blocks[place(int(opcode, 16))] = mnemonics.split(), body

    def _declare(self, words: list[str]) -> None:
        match words:
            case ["key", bits]:
                self.key = Bits.parse(bits)
            case ["registers", name, size]:
                self.files[name] = RegisterFile(name, int(size))
            case ["registers", name, size, zero, zero_name]:
                self.files[name] = RegisterFile(name, int(size), int(zero), zero_name)

    def key_mask(self, word: int) -> int:
        """The bits that select this word's block."""
        return self._key_mask

    @cached_property
    def _opcodes(self) -> dict[str, list[int]]:
        opcodes: dict[str, list[int]] = {}
        for opcode, (mnemonics, _) in sorted(self._blocks.items()):
            for mnemonic in mnemonics:
                opcodes.setdefault(mnemonic, []).append(opcode)
        return opcodes

    def _parse(self, opcode: int) -> list[Form]:
        lines = self._blocks.get(opcode, ((), ""))[1].splitlines()
        return [self._notation.form(line, self.key_mask(opcode), opcode) for line in lines if line]

    def _group(self, opcode: int) -> list[tuple[int, dict[int, list[Form]]]]:
        """Each run of forms with one mask, by their match. The table's order is kept."""
        groups = []
        for mask, forms in groupby(self._forms[opcode], key=lambda form: form.mask):
            by_match: dict[int, list[Form]] = {}
            for form in forms:
                by_match.setdefault(form.match, []).append(form)
            groups.append((mask, by_match))
        return groups

    def find(self, word: int) -> Form | None:
        for mask, by_match in self._by_mask[word & self.key_mask(word)]:
            for form in by_match.get(word & mask, ()):
                if not form.holes or form.is_whole[word & form.holes]:
                    return form if form.pieces else None  # one with no text forbids its words
        return None

    def blocks(self) -> dict[int, list[Form]]:
        """Every form, by opcode."""
        return {code: self._forms[code] for code in sorted(self._blocks) if self._forms[code]}

    def opcodes(self, mnemonic: str) -> list[int]:
        return self._opcodes.get(mnemonic, [])

    @property
    def mnemonics(self) -> list[str]:
        return list(self._opcodes)

    def forms(self, mnemonic: str) -> list[Form]:
        forms = (form for code in self.opcodes(mnemonic) for form in self._forms[code])
        return [form for form in forms if form.mnemonic == mnemonic]
