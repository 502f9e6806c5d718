"""Finds each instruction of a function again in its padded copy, without patchkit."""

import struct
from collections.abc import Iterator, Sequence

from tools.amd.llvm import Line

NOP = bytes.fromhex("000080bf")
_HINTS = ("s_clause", "s_delay_alu")
_ADDITIONS = (
    "s_add_u32",
    "s_addc_u32",
    "s_add_co_u32",
    "s_add_co_ci_u32",
    "s_sub_u32",
    "s_subb_u32",
)


class LostError(Exception):
    pass


def is_branch(line: Line) -> bool:
    return line.text.startswith(("s_branch", "s_cbranch"))


def target_of(code: bytes, address: int) -> int:
    offset: int = struct.unpack_from("<h", code)[0]
    return address + 4 + 4 * offset


def southern_lines(code: bytes, address: int) -> Iterator[Line]:
    """gfx6 and gfx7, which LLVM cannot disassemble: sizes, and the text that the checks read."""
    position = 0
    while position < len(code):
        (word,) = struct.unpack_from("<I", code, position)
        top, low, second = word >> 23, word & 0xFF, word >> 8 & 0xFF
        text = ""
        if top == 0x17F:
            is_long, opcode = False, word >> 16 & 0x7F
            text = "s_branch" if opcode == 2 else "s_cbranch" if 4 <= opcode <= 9 else ""
        elif top == 0x17D:
            is_long, text = low == 255, "s_getpc_b64" * (second == 0x1F)
        elif word >> 28 == 0xB and top != 0x17E:
            is_long = top == 0x175
        elif word >> 30 == 2:
            is_long, text = (
                255 in (low, second),
                {0x100: "s_add_u32", 0x104: "s_addc_u32"}.get(top, ""),
            )
        elif not word >> 31:
            is_long = word & 0x1FF == 255 or word >> 25 in (0x20, 0x21)
        else:
            is_long = word & 0x1FF == 255 if word >> 27 == 0x18 else word >> 26 != 0x32
        yield Line(address + position, code[position : position + 4 + 4 * is_long], text)
        position += 4 + 4 * is_long


class Alignment:
    """`sites` has where each instruction is now, and `arrivals` where control may arrive for it."""

    def __init__(self, jump: bytes, marker: bytes = NOP) -> None:
        """`jump` is the upper half of an `s_branch`, and `marker` what was put in."""
        self._jump, self._marker = jump, marker
        self.sites: dict[int, int] = {}
        self.arrivals: dict[int, range] = {}
        self.ends: dict[int, range] = {}
        self.hops: dict[int, int] = {}
        self.relatives: list[tuple[Line, Line, Line]] = []

    def add(self, lines: Sequence[Line], code: bytes, base: int, start: int) -> None:
        """`code` is the new section, which lies at `base`. The function now starts at `start`."""
        position = front = start - base
        parts = self._relative_parts(lines)
        for line in lines:
            reached = position
            while not self._matches(
                line, code[position : position + len(line.code)], line in parts
            ) or self._station(code, position):
                skip = self._station(code, position, base) or 4 * _is_filler(
                    code[position : position + 4], self._marker
                )
                if not skip or (
                    line.text.startswith(_HINTS) and code[position : position + 4] != self._marker
                ):
                    break
                position += skip
            # The padding cannot be told from a NOP that was there before.
            last = position if front != reached or line.code == self._marker else reached
            self.sites[line.address] = base + position
            self.arrivals[line.address] = range(base + front, base + last + 1)
            if self._matches(line, code[position : position + len(line.code)], line in parts):
                position += len(line.code)
                front = front if line.code == self._marker else position
            elif not line.text.startswith(_HINTS):  # which may have been dropped
                raise LostError(
                    f"`{line.text}` at {line.address:#x} is not at {base + position:#x}"
                )
        stop = position
        while front != position and code[stop : stop + 4] == self._marker:
            stop += 4
        self.ends[lines[-1].address + len(lines[-1].code)] = range(base + position, base + stop + 1)

    def _relative_parts(self, lines: Sequence[Line]) -> set[Line]:
        parts = set()
        for index, line in enumerate(lines):
            if line.text.startswith("s_getpc_b64"):
                low, high, *_ = (
                    later
                    for later in lines[index : index + 40]
                    if later.text.startswith(_ADDITIONS)
                )
                self.relatives.append((line, low, high))
                parts |= {low, high}
        return parts

    def _matches(self, line: Line, code: bytes, is_part: bool) -> bool:
        if is_branch(line) or line.text.startswith(_HINTS):
            return code[2:] == line.code[2:]
        return code[:4] == line.code[:4] if is_part else code == line.code

    def _station(self, code: bytes, position: int, base: int | None = None) -> int:
        """The size of a jump over jumps that stands here. With `base`, its hops are noted."""
        count = int.from_bytes(code[position : position + 2], "little")
        slots = range(position, position + 4 * count + 4, 4)
        if not 0 < count < 2000 or any(code[slot + 2 : slot + 4] != self._jump for slot in slots):
            return 0
        if all(abs(target_of(code[slot : slot + 4], 0)) < 8192 for slot in slots[1:]):
            return 0
        if base is not None:
            self.hops |= {
                base + slot: target_of(code[slot : slot + 4], base + slot) for slot in slots[1:]
            }
        return 4 * len(slots)

    def destination(self, address: int) -> int:
        while address in self.hops:
            address = self.hops[address]
        return address


def _is_filler(dword: bytes, marker: bytes) -> bool:
    """The padding, or what repair may add: `s_nop`, and on gfx10.1 `s_waitcnt_vscnt null, 0`."""
    return dword == marker or dword[2:] == NOP[2:] or dword == bytes.fromhex("0000fdbb")
