"""The lane patterns of `ds_swizzle_b32`.

In the basic mode a lane reads from `(lane & and_mask | or_mask) ^ xor_mask`, with five bits each.
"""

from patchkit.amd.codec.constants import integer
from patchkit.errors import AssemblyError

_QUAD, _ROTATE, _FFT = 0x8000, 0xC000, 0xE000
_ALL = 31
_GROUPS = (2, 4, 8, 16, 32)
_BY_LETTER = {"0": 0, "1": 1 << 5, "p": 1, "i": 1 | 1 << 10}


def show(value: int, *, rotates: bool) -> str:
    """Rotations and FFT patterns came with gfx9."""
    if value >= _FFT and rotates:
        return f"swizzle(FFT,{value & _ALL})"
    if value >= _ROTATE and rotates:
        return f"swizzle(ROTATE,{value >> 10 & 1},{value >> 5 & _ALL})"
    if value >> 8 == _QUAD >> 8:
        return f"swizzle(QUAD_PERM,{','.join(str(value >> 2 * lane & 3) for lane in range(4))})"
    if value >= _QUAD:
        return str(value)
    kept, added, flipped = value & _ALL, value >> 5 & _ALL, value >> 10
    if kept == _ALL and not added and flipped.bit_count() == 1:
        return f"swizzle(SWAP,{flipped})"
    if kept == _ALL and not added and flipped + 1 in _GROUPS:
        return f"swizzle(REVERSE,{flipped + 1})"
    if 32 - kept in _GROUPS and added < 32 - kept and not flipped:
        return f"swizzle(BROADCAST,{32 - kept},{added})"
    zeros, ones = added ^ flipped, (kept | added) ^ flipped
    letters = ("0pi1"[2 * (zeros >> bit & 1) + (ones >> bit & 1)] for bit in (4, 3, 2, 1, 0))
    return f'swizzle(BITMASK_PERM,"{"".join(letters)}")'


def parse(arguments: list[str]) -> int:
    mode, *rest = arguments
    letters = rest[0].strip('"') if len(rest) == 1 else ""
    if mode == "bitmask_perm" and len(letters) == 5 and set(letters) <= _BY_LETTER.keys():
        return sum(_BY_LETTER[letter] << bit for bit, letter in enumerate(reversed(letters)))
    match mode, [integer(text) for text in rest]:
        case "quad_perm", lanes if len(lanes) == 4 and all(0 <= lane < 4 for lane in lanes):
            return _QUAD | sum(lane << 2 * index for index, lane in enumerate(lanes))
        case "swap", [size] if 2 * size in _GROUPS:
            return _ALL | size << 10
        case "reverse", [size] if size in _GROUPS:
            return _ALL | size - 1 << 10
        case "broadcast", [size, lane] if size in _GROUPS and 0 <= lane < size:
            return 32 - size | lane << 5
        case "rotate", [0 | 1 as direction, count] if 0 <= count <= _ALL:
            return _ROTATE | direction << 10 | count << 5
        case "fft", [pattern] if 0 <= pattern <= _ALL:
            return _FFT | pattern
    raise AssemblyError(f"swizzle({','.join(arguments)}) is not a pattern")
