"""The types of a cubin's relocations, and the addends that they keep in place."""

from functools import cache
from typing import NamedTuple

from patchkit.codec.bits import Bits
from patchkit.data import catalogue
from patchkit.elf.image import Image, Relocation

_WIDEST = 16


class RelocationType(NamedTuple):
    name: str
    bits: str = ""
    scale: int = 1
    operand: bool = True
    """Whether it puts the symbol's address in its place."""

    def read(self, data: bytes | bytearray, offset: int) -> int:
        stored = int.from_bytes(data[offset : offset + _WIDEST], "little")
        return Bits.parse(self.bits).read(stored) * self.scale

    def write(self, data: bytearray, offset: int, addend: int) -> None:
        old = data[offset : offset + _WIDEST]
        new = Bits.parse(self.bits).write(int.from_bytes(old, "little"), addend // self.scale)
        data[offset : offset + len(old)] = new.to_bytes(_WIDEST, "little")[: len(old)]


@cache
def relocation_type(number: int) -> RelocationType:
    listed = catalogue("cubin")["relocations"].get(str(number), {"name": f"TYPE_{number}"})
    return RelocationType(**listed | {"name": f"R_CUDA_{listed['name']}"})


def addend_of(image: Image, relocation: Relocation) -> int | None:
    """None where it is kept in bits whose place is not known."""
    if relocation.addend is not None:
        return relocation.addend
    kind, section = relocation_type(relocation.type), image.section(relocation.table.header.info)
    if not kind.bits or relocation.offset >= section.file_size:
        return None
    return kind.read(image.data, section.header.offset + relocation.offset)
