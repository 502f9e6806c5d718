"""The variable-length integers of DWARF."""

from patchkit.errors import FormatError

_LONGEST = 10


def read(data: bytes | bytearray, position: int, *, signed: bool = False) -> tuple[int, int]:
    """The value, and the position behind it."""
    value = 0
    for count, byte in enumerate(data[position : position + _LONGEST], 1):
        value |= (byte & 0x7F) << 7 * (count - 1)
        if byte < 0x80:
            return value - (1 << 7 * count if signed and byte & 0x40 else 0), position + count
    raise FormatError("a number in the debug information is cut short")


def build(value: int, *, signed: bool = False) -> bytes:
    bits = (~value if value < 0 else value).bit_length() + signed
    groups = [value >> shift & 0x7F for shift in range(0, max(bits, 1), 7)]
    return bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])
