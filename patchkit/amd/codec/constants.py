"""Inline constants and literals, whose spelling depends on the type of the operand."""

import math
import re
import struct
from typing import NamedTuple

from patchkit.codec.floats import FLOATS
from patchkit.errors import AssemblyError

ZERO, LITERAL, INVERSE_TWO_PI = 128, 255, 248
_FIRST_FLOAT = 240
_INTEGERS = {ZERO + n: n for n in range(65)} | {192 + n: -n for n in range(1, 17)}
_CODES = {value: code for code, value in _INTEGERS.items()}
_FLOATS = ("0.5", "-0.5", "1.0", "-1.0", "2.0", "-2.0", "4.0", "-4.0")
_INTEGER = re.compile(r"[-+]?(0x[0-9a-f]{1,40}|0b[01]{1,64}|0|[1-9]\d{0,19})")
_FLOAT = re.compile(r"[-+]?(\d+\.\d*|\.\d+|\d+(?=e))(e[-+]?\d{1,4})?")


def integer(text: str) -> int:
    if not _INTEGER.fullmatch(text):
        # LLVM reads a leading zero as octal, which few would expect.
        raise AssemblyError(
            f"{text} is not an integer" + ": drop the leading zero" * text.isdigit()
        )
    return int(text, 0)


def is_number(text: str) -> bool:
    return bool(_INTEGER.fullmatch(text) or _FLOAT.fullmatch(text) or text.isdigit())


def signed(value: int, size: int) -> int:
    return (value + (1 << size - 1)) % (1 << size) - (1 << size - 1)


def float_bits(text: str, kind: str) -> int:
    if kind != "f64":
        return FLOATS[kind].parse(text if "." in text else text.replace("e", ".e"))
    return int.from_bytes(struct.pack("<d", float(text)), "little")


class Type(NamedTuple):
    size: int
    """How many bits of a number count."""
    float: str
    """The format of its inline floats."""
    shown: int = 32
    """How many bits of a literal are printed."""
    has_inverse: bool = True
    """Whether 1/(2 pi) is an inline constant, as it is from gfx8 on."""

    def inline_code(self, value: int) -> int | None:
        """The constant that has these bits."""
        value %= 1 << self.size
        code = _CODES.get(signed(value, self.size)) or _FLOAT_CODES[self.float].get(value)
        return code if code != INVERSE_TWO_PI or self.has_inverse else None


def _float_codes(kind: str) -> dict[int, int]:
    # The hardware's 1/(2 pi) is cut short, not rounded, as a double and as a bfloat.
    inverse = {"f64": 0x3FC45F306DC9C882, "bf16": 0x3E22}.get(kind)
    patterns = [float_bits(text, kind) for text in _FLOATS]
    patterns.append(inverse or float_bits(repr(0.5 / math.pi), kind))
    return {bits: code for code, bits in enumerate(patterns, _FIRST_FLOAT)}


_FLOAT_CODES = {kind: _float_codes(kind) for kind in ("f16", "bf16", "f32", "f64")}
TYPES = {
    "b32": Type(32, "f32"),
    "f64": Type(64, "f64"),
    "b64": Type(64, "f64"),
    "f16": Type(16, "f16", 16),
    "b16": Type(32, "f32", 16),
    "bf16": Type(16, "bf16"),
    "f16x2": Type(32, "f16"),
    "bf16x2": Type(32, "bf16"),
}


class Constants:
    """Those of one type on one target."""

    def __init__(self, name: str, generation: int) -> None:
        self.name, self._type = name, TYPES[name]._replace(has_inverse=generation >= 8)
        floats = [*_FLOATS, "0.15915494309189532" if self._type.size == 64 else "0.15915494"]
        if name == "b16":
            floats = [hex(bits) for bits in _FLOAT_CODES["f16"]]
        self.inline = {code: str(value) for code, value in _INTEGERS.items()}
        self.inline |= enumerate(floats[: 8 + self._type.has_inverse], _FIRST_FLOAT)

    def show_literal(self, literal: int) -> str:
        if self.name == "f64":  # the literal is the upper half
            return self.inline.get(self._type.inline_code(literal << 32) or 0, hex(literal))
        if self._type.inline_code(literal):
            return f"lit({literal:#x})"
        return hex(literal % (1 << self._type.shown))

    def parse(self, text: str) -> tuple[int, int]:
        """The code and, if that is LITERAL, the literal."""
        is_forced = text.startswith("lit(") and text.endswith(")")
        number = text[4:-1] if is_forced else text
        size, kind, shown, _ = self._type
        if _FLOAT.fullmatch(number):
            value = float_bits(number, kind)
            if kind == "bf16" and abs(float(number) * 2 * math.pi - 1) < 1e-6:
                value = 0x3E22
            if self.name == "f64" and not value % (1 << 32):
                literal = value >> 32
            elif (size == 64 or self.name == "b16") and (
                is_forced or not self._type.inline_code(value)
            ):
                raise AssemblyError(f"{number} does not fit a 32-bit literal here")
            else:
                literal = value
        else:
            value = integer(number)
            bits = 32 if is_forced or size == 64 or value >> 16 not in (0, -1) else shown
            fits = -(1 << max(bits, min(size, 32)) - 1) <= value < 1 << 32
            if shown == 16 and not is_forced and not -0x8000 <= value <= 0xFFFF:
                fits = False
            if size == 16 and value > 0xFFFF:
                is_forced = True
            if not fits and not (size == 64 and self._type.inline_code(value)):
                raise AssemblyError(f"{number} does not fit in {shown} bits")
            literal = value % (1 << bits)
        code = None if is_forced else self._type.inline_code(value)
        return (code, 0) if code else (LITERAL, literal)
