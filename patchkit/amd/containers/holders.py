"""Makes the symbols, relocations, dynamic section and DWARF of a code object follow its code."""

import struct
from collections.abc import Container

from patchkit.amd.containers.placement import Placement, address_of, base_of
from patchkit.elf.image import Image, Relocation
from patchkit.elf.revision import Revision
from patchkit.elf.schema import ET_REL, STT_SECTION, SectionType

RELOCATION_TYPES = {
    0: "NONE", 1: "ABS32_LO", 2: "ABS32_HI", 3: "ABS64", 4: "REL32", 5: "REL64", 6: "ABS32",
    7: "GOTPCREL", 8: "GOTPCREL32_LO", 9: "GOTPCREL32_HI", 10: "REL32_LO", 11: "REL32_HI",
    13: "RELATIVE64", 14: "REL16",
}  # fmt: skip
THROUGH_GOT = (7, 8, 9)
ENTRY_FIELD = 16
"""Where a descriptor has the offset of its code, which counts from the descriptor's start."""
_ABSOLUTE_SIZES, _RELATIVE = {3: 8, 6: 4}, 13
_DYNAMIC = struct.Struct("<QQ")
_DYNAMIC_ADDRESSES = (
    3,
    4,
    5,
    6,
    7,
    12,
    13,
    17,
    23,
    25,
    26,
    32,
    36,
    0x6FFFFEF5,
    0x6FFFFFF0,
    0x6FFFFFFC,
    0x6FFFFFFE,
)


def site_of(image: Image, relocation: Relocation) -> int:
    """The address that it fills in."""
    if image.header.type != ET_REL:
        return relocation.offset
    return base_of(image, image.section(relocation.table.header.info)) + relocation.offset


def goal_of(image: Image, relocation: Relocation) -> int | None:
    """Its symbol plus its addend, if that is an address in the file."""
    if relocation.type == _RELATIVE:
        return relocation.addend
    symbol = address_of(image, relocation.symbol.section, relocation.symbol.value)
    return (
        None
        if symbol is None or relocation.type in THROUGH_GOT
        else symbol + (relocation.addend or 0)
    )


def follow_addresses(revision: Revision, placement: Placement, entries: Container[int]) -> int:
    """`entries` are the addresses of descriptors' entry fields. Counts the line rows written."""
    rows = _follow_dwarf(revision, placement)
    _follow_symbols(revision, placement)
    for relocation in revision.image.relocations:
        _follow_relocation(revision, placement, relocation, entries)
    for section in revision.image.of_type(SectionType.DYNAMIC):
        for index, (tag, value) in enumerate(
            _DYNAMIC.iter_unpack(section.data[: section.file_size // 16 * 16])
        ):
            if tag in _DYNAMIC_ADDRESSES:
                _DYNAMIC.pack_into(
                    revision.content(section), index * _DYNAMIC.size, tag, placement.address(value)
                )
    return rows


def _follow_dwarf(revision: Revision, placement: Placement) -> int:
    image = revision.image
    if not any(section.name.startswith(".debug_") for section in image.sections):
        return 0
    from patchkit.elf.dwarf import Dwarf

    relocated: dict[int, dict[int, bytes]] = {}
    for relocation in image.relocations if image.header.type == ET_REL else ():
        if size := _ABSOLUTE_SIZES.get(relocation.type):
            value = ((goal_of(image, relocation) or 0) % (1 << 8 * size)).to_bytes(size, "little")
            relocated.setdefault(relocation.table.header.info, {})[relocation.offset] = value
    dwarf = Dwarf(revision, placement, relocated)
    placement.spliced = dwarf.follow()
    return dwarf.rows


def _follow_symbols(revision: Revision, placement: Placement) -> None:
    image = revision.image
    for table in image.of_type(SectionType.SYMTAB, SectionType.DYNSYM):
        for symbol in image.symbols_of(table):
            if (old := address_of(image, symbol.section, symbol.value)) is not None:
                new = _moved_symbol(image, placement, symbol.type, old)
                size = symbol.size and placement.end(old + symbol.size) - new
                if (new, size) != (old, symbol.size):
                    revision.set_symbol(symbol, value=symbol.value + new - old, size=size)


def _moved_symbol(image: Image, placement: Placement, kind: int, old: int) -> int:
    section = placement.section_at(old)
    return (
        placement.new_base(section) if kind == STT_SECTION and section else placement.address(old)
    )


def _follow_relocation(
    revision: Revision, placement: Placement, relocation: Relocation, entries: Container[int]
) -> None:
    image = revision.image
    old = site_of(image, relocation)
    piece = placement.piece_at(old)
    new = piece.literal(old) if piece else placement.address(old)
    if new is None:
        if image.header.type == ET_REL:
            revision.drop_relocation(relocation)
        else:  # the dynamic section gives the size of the table
            revision.set_relocation(relocation, offset=0, info=0, addend=0)
        return
    # The part of an addend that only makes up for where the relocation itself lies.
    before, after = piece.bases.get(old, (0, 0)) if piece else (ENTRY_FIELD * (old in entries),) * 2
    addend = (relocation.addend or 0) + after - before
    if (goal := goal_of(image, relocation)) is not None:
        symbol = address_of(image, relocation.symbol.section, relocation.symbol.value)
        shift = (
            0
            if symbol is None
            else _moved_symbol(image, placement, relocation.symbol.type, symbol) - symbol
        )
        addend += placement.address(goal - before) - (goal - before) - shift
    revision.set_relocation(relocation, offset=relocation.offset + new - old, addend=addend)
