"""A table whose opcodes lie elsewhere in each encoding family, and whose words vary in size."""

import re
from collections.abc import Callable
from functools import cache, cached_property
from typing import NamedTuple

from patchkit.amd.codec.numbers import FORMATS, Number
from patchkit.amd.codec.operand import Source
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
_TOP_BYTE = 0xFF << 24


def stem(mnemonic: str) -> str:
    """Without the suffix that names its encoding."""
    return _SUFFIX.sub("", mnemonic)


class Family(NamedTuple):
    name: str
    mask: int
    match: int
    key_mask: int


class Size(NamedTuple):
    """The first of these that a word matches gives its size."""

    size: int
    mask: int
    match: int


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
        """Matches the bytes of one instruction, so that `findall` splits code at C speed."""
        by_rules: dict[tuple[Size, ...], list[int]] = {}
        for top in range(256):
            rules = [s for s in self._sizes if not (top << 24 ^ s.match) & s.mask & _TOP_BYTE]
            last = next(
                (n for n, rule in enumerate(rules) if not rule.mask & ~_TOP_BYTE), len(rules)
            )
            by_rules.setdefault(tuple(rules[: last + 1]), []).append(top)
        branches = []
        for own, tops in by_rules.items():
            ways = b"|".join([*map(_pattern, own), b"...."])
            branches.append(b"(?=...%s)(?:%s)" % (byte_class(tuple(tops)), ways))
        return re.compile(b"|".join(branches), re.DOTALL)

    def finder(self, mnemonics: str) -> re.Pattern[bytes]:
        """Matches the fourth byte of whatever looks like one of these opcodes, aligned or not."""
        names = filter(re.compile(mnemonics).fullmatch, self.mnemonics)
        rules = [Size(4, self.key_mask(key), key) for name in names for key in self.opcodes(name)]
        by_top: dict[int, list[bytes]] = {}
        for rule in rules:
            by_top.setdefault(rule.match >> 24, []).append(_pattern(rule))
        ways = (b"\\x%02x(?<=%s)" % (top, b"|".join(own)) for top, own in by_top.items())
        return re.compile(b"|".join(ways), re.DOTALL)


def _pattern(rule: Size) -> bytes:
    masks, matches = (bits.to_bytes(rule.size, "little") for bits in rule[1:])
    return b"".join(map(_byte_pattern, masks, matches))


@cache
def _byte_pattern(mask: int, match: int) -> bytes:
    return byte_class(tuple(b for b in range(256) if b & mask == match)) if mask else b"."


def byte_class(values: tuple[int, ...]) -> bytes:
    """A pattern for one of these bytes, in ranges where they are adjacent."""
    starts = [value for value in values if value - 1 not in values]
    ends = [value for value in values if value + 1 not in values]
    return b"[%s]" % b"".join(b"\\x%02x-\\x%02x" % pair for pair in zip(starts, ends, strict=True))
