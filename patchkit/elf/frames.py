"""The descriptions of stack frames in `.debug_frame`: where each one's rules change."""

from collections.abc import Iterator
from typing import NamedTuple

from patchkit.elf import leb128
from patchkit.elf.units import Unit, units
from patchkit.errors import FormatError

_SHORT_ADVANCE, _OFFSET = 1, 2  # in an opcode's top two bits
_ADVANCE_WIDTHS = {2: 1, 3: 2, 4: 4}
# The operands of the other opcodes: n is a number, b a block that starts with its length.
_OPERANDS = {
    0: "", 5: "nn", 6: "n", 7: "n", 8: "n", 9: "nn", 10: "", 11: "", 12: "nn", 13: "n", 14: "n",
    15: "b", 16: "nb", 17: "nn", 18: "nn", 19: "n", 20: "nn", 21: "nn", 22: "nb",
}  # fmt: skip


class Advance(NamedTuple):
    start: int
    end: int
    distance: int
    """In bytes."""


class Frame(NamedTuple):
    unit: Unit
    common: int
    """Where the entry with its common information starts."""
    step: int
    address_at: int
    """Where its address is: the place of its relocation. The size of its code comes next."""
    size: int


def frames(data: bytes, address_size: int) -> Iterator[Frame]:
    step = 1
    for unit in units(data):
        pointer = data[unit.body : unit.body + unit.width]
        position = unit.body + unit.width
        if pointer == b"\xff" * unit.width:
            # The compiler puts a common entry in front of each frame, so the latest one applies.
            if data[position : position + 2] not in (b"\1\0", b"\3\0", b"\4\0"):
                raise FormatError("frame tables of this version are not understood")
            step = max(leb128.read(data, position + 2 + 2 * (data[position] == 4))[0], 1)
        elif position + 2 * address_size <= unit.end:
            size = data[position + address_size : position + 2 * address_size]
            yield Frame(
                unit,
                int.from_bytes(pointer, "little"),
                step,
                position,
                int.from_bytes(size, "little"),
            )


def advances(data: bytes, frame: Frame, address_size: int) -> Iterator[Advance]:
    position = frame.address_at + 2 * address_size
    while position < frame.unit.end:
        start, (kind, low) = position, divmod(data[position], 64)
        position += 1
        if kind == _SHORT_ADVANCE:
            yield Advance(start, position, low * frame.step)
        elif not kind and low in _ADVANCE_WIDTHS:
            position += _ADVANCE_WIDTHS[low]
            yield Advance(
                start, position, int.from_bytes(data[start + 1 : position], "little") * frame.step
            )
        elif not kind and low not in _OPERANDS:
            raise FormatError(f"opcode {low:#x} of the frame table is not understood")
        else:
            for operand in ("n" if kind == _OFFSET else "") if kind else _OPERANDS[low]:
                value, position = leb128.read(data, position)
                position += value * (operand == "b")


def build_advance(frame: Frame, distance: int) -> bytes:
    """Always the four-byte form, which is the only one that NVIDIA's compiler uses."""
    return b"\4" + (distance // frame.step).to_bytes(4, "little")
