"""Divides a section of code into kernels, functions, data and padding."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from patchkit.amd.isa import DWORD

_PADDING = rb"(?:\x00\x00\x00\x00|\x00\x00\x80\xbf|\x00\x00\x9f\xbf)*"
"""Zeros, `s_nop` and `s_code_end`."""
_LEADING = re.compile(_PADDING)
_FILLERS = {bytes(4), bytes.fromhex("000080bf"), bytes.fromhex("00009fbf")}
_SCALAR_TOPS = (0xBE, 0xBF)


class Stretch(NamedTuple):
    start: int
    end: int
    is_named: bool
    """If not, no symbol covers it: in a stripped file, it is a function."""


def stretches(data: bytes, sizes: dict[int, int]) -> Iterator[Stretch]:
    """`sizes` has what the symbols say, by offset. Kernels in assembly often have size 0."""
    starts = sorted(start for start in sizes if 0 <= start < len(data))
    done = 0
    for start, limit in zip(
        [*starts, len(data)], [*starts[1:], len(data), len(data)], strict=False
    ):
        padding = _LEADING.match(data, done, start)
        assert padding
        if padding.end() < start:
            yield Stretch(padding.end(), _without_padding(data, padding.end(), start), False)
        if start < len(data):
            done = (
                min(start + sizes[start], limit)
                if sizes[start]
                else _without_padding(data, start, limit)
            )
            yield Stretch(start, done, True)


def _without_padding(data: bytes, start: int, limit: int) -> int:
    end = limit
    while end - DWORD > start and data[end - DWORD : end] in _FILLERS:
        end -= DWORD
    # Code ends with a branch or the like. Otherwise the zeros may belong to the last instruction.
    return end if data[end - 1] in _SCALAR_TOPS else limit
