"""A table whose opcodes lie elsewhere in each encoding family, and whose words vary in size."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from patchkit.amd.codec.numbers import FORMATS, Number
from patchkit.amd.codec.operand import Source
from patchkit.amd.codec.patterns import Size, instruction_pattern, opcode_patterns
from patchkit.amd.registers import Names
from patchkit.amd.targets import Target
from patchkit.codec.notation import read_setting
from patchkit.codec.pieces import Token
from patchkit.codec.table import Table
from patchkit.data import FORMATS as FOLDER
from patchkit.memo import Memo

TABLES = FOLDER / "amd" / "tables"
_FAMILY_SHIFT, _FAMILY_BITS = 23, 0x1FF
_SUFFIX = re.compile(r"(_e32|_e64|_sdwa|_dpp)+$")


def stem(mnemonic: str) -> str:
    """Without the suffix that names its encoding."""
    return _SUFFIX.sub("", mnemonic)


class Family(NamedTuple):
    name: str
    mask: int
    match: int
    key_mask: int


def fixed_bits(settings: list[str]) -> tuple[int, int]:
    """The mask and the value of settings such as `26-31=34`."""
    mask = match = 0
    for bits, value in map(read_setting, settings):
        mask, match = mask | bits.mask, bits.write(match, value)
    return mask, match


def token_reader(target: Target) -> Callable[[str], Token]:
    names = Names(target)

    def read(text: str) -> Token:
        is_number = text.split()[1] in FORMATS
        return Number(text) if is_number else Source(text, names, target.generation)

    return read


class FamilyTable(Table):
    def __init__(self, target: Target) -> None:
        self._families: list[Family] = []
        self._sizes: list[Size] = []
        self.aliases: dict[str, str] = {}
        """Older names that the assembler still takes, without the suffix of the encoding."""
        self._by_top_bits = Memo(self._family)
        super().__init__(TABLES / f"{target.table}.txt", token_reader(target))

    def _declare(self, words: list[str]) -> None:
        match words:
            case ["family", name, fixed, key]:
                mask, match = fixed_bits([fixed])
                self._families.append(Family(name, mask, match, mask | fixed_bits([f"{key}=0"])[0]))
            case ["size", size, *settings]:
                self._sizes.append(Size(int(size), *fixed_bits(settings)))
            case ["alias", old, new]:
                self.aliases[old] = new
            case ["key", _]:  # a table that declares these replaces those of its parent
                self._families, self._sizes = [], []
        super()._declare(words)

    def _family(self, top_bits: int) -> Family:
        word = top_bits << _FAMILY_SHIFT
        return next((f for f in self._families if word & f.mask == f.match), Family("", 0, 0, -1))

    def family(self, word: int) -> str:
        return self._by_top_bits[word >> _FAMILY_SHIFT & _FAMILY_BITS].name

    def key_mask(self, word: int) -> int:
        return self._by_top_bits[word >> _FAMILY_SHIFT & _FAMILY_BITS].key_mask

    @cached_property
    def instruction(self) -> re.Pattern[bytes]:
        return instruction_pattern(self._sizes)

    def finder(self, mnemonics: str) -> list[re.Pattern[bytes]]:
        names = filter(re.compile(mnemonics).fullmatch, self.mnemonics)
        keys = (key for name in names for key in self.opcodes(name))
        return opcode_patterns(Size(4, self.key_mask(key), key) for key in keys)
