"""The entries of `.debug_info` (DWARF 2 to 5), as far as it takes to find the addresses in them.

pyelftools reads these too, but builds an object for each attribute, which takes 30 times as long.
"""

from collections.abc import Iterator
from typing import NamedTuple

from patchkit.elf import leb128
from patchkit.elf.units import units
from patchkit.errors import FormatError

ADDRESS, SECTION_OFFSET, EXPRESSION = 0x01, 0x17, 0x18
LOCATION_INDEX, RANGE_INDEX = 0x22, 0x23
ADDRESS_INDEXES = (0x1B, 0x29, 0x2A, 0x2B, 0x2C)
_IMPLICIT, _STRING = 0x21, 0x08
_SIZES = {
    0x05: 2, 0x06: 4, 0x07: 8, 0x0B: 1, 0x0C: 1, 0x11: 1, 0x12: 2, 0x13: 4, 0x14: 8, 0x19: 0,
    0x1C: 4, 0x1E: 16, 0x20: 8, 0x21: 0, 0x24: 8, 0x25: 1, 0x26: 2, 0x27: 3, 0x28: 4, 0x29: 1,
    0x2A: 2, 0x2B: 3, 0x2C: 4,
}  # fmt: skip
_OFFSETS = (0x0E, 0x10, 0x17, 0x1D, 0x1F)
_NUMBERS = (0x0D, 0x0F, 0x15, 0x1A, 0x1B, 0x22, 0x23)
_BLOCKS = {0x03: 2, 0x04: 4, 0x0A: 1, 0x09: 0, 0x18: 0}
"""The size of each block's length; 0 where it varies."""
_TYPE_UNITS, _SPLIT_UNITS = (2, 6), (4, 5)


class Value(NamedTuple):
    form: int
    position: int
    size: int
    """Where its bytes are. Those of a block are its content."""
    number: int


class Entry(NamedTuple):
    version: int
    address_size: int
    is_unit: bool
    values: dict[int, Value]
    """By attribute."""


def entries(info: bytes, abbreviations: bytes, wanted: frozenset[int]) -> Iterator[Entry]:
    """Each unit's own entry, and the others that have some of the wanted attributes."""
    for unit in units(info):
        position = unit.body + 2
        version = _fixed(info, unit.body, 2)
        if not 2 <= version <= 5:
            raise FormatError(f"debug information of version {version} is not understood")
        if version == 5:
            kind, address_size, table = info[position], info[position + 1], position + 2
            position += 8 * (kind in _SPLIT_UNITS) + (8 + unit.width) * (kind in _TYPE_UNITS) + 1
        else:
            table, address_size = position, _fixed(info, position + unit.width, 1)
        position += unit.width + 1
        layouts = _abbreviations(abbreviations, _fixed(info, table, unit.width))
        sizes = _SIZES | dict.fromkeys(_OFFSETS, unit.width) | {ADDRESS: address_size}
        is_unit = True
        while position < unit.end:
            code, position = leb128.read(info, position)
            if code and code not in layouts:
                raise FormatError("an entry of the debug information has no layout")
            values = {}
            for attribute, form in layouts.get(code, ()):
                start, size, number = (
                    (position, sizes[form], -1) if form in sizes else _varying(info, position, form)
                )
                if attribute in wanted:
                    values[attribute] = Value(
                        form, start, size, _fixed(info, start, size) if number < 0 else number
                    )
                position = start + size
            if values or is_unit:
                yield Entry(version, address_size, is_unit, values)
            is_unit = False


def _fixed(data: bytes, position: int, size: int) -> int:
    return int.from_bytes(data[position : position + size], "little")


def _varying(info: bytes, position: int, form: int) -> tuple[int, int, int]:
    if form in _NUMBERS:
        number, end = leb128.read(info, position)
        return position, end - position, number
    if form == _STRING and (end := info.find(0, position)) >= 0:
        return position, end + 1 - position, 0
    if form not in _BLOCKS:
        raise FormatError(f"form {form:#x} of the debug information is not understood")
    if width := _BLOCKS[form]:
        return position + width, _fixed(info, position, width), 0
    size, start = leb128.read(info, position)
    return start, size, 0


def _abbreviations(data: bytes, position: int) -> dict[int, list[tuple[int, int]]]:
    layouts: dict[int, list[tuple[int, int]]] = {}
    while True:
        code, position = leb128.read(data, position)
        if not code:
            return layouts
        position = leb128.read(data, position)[1] + 1  # its tag, and whether it has children
        layout = layouts[code] = []
        while True:
            attribute, position = leb128.read(data, position)
            form, position = leb128.read(data, position)
            if form == _IMPLICIT:
                position = leb128.read(data, position)[1]
            if not attribute:
                break
            layout.append((attribute, form))
