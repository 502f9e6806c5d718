"""Operands and modifiers that hold a number, in LLVM's many spellings."""

import re
from collections.abc import Callable
from typing import NamedTuple

from patchkit.amd.codec import swizzle
from patchkit.amd.codec.constants import Constants, float_bits, integer, is_number, signed
from patchkit.amd.codec.operand import Placed
from patchkit.codec.bits import Bits, union
from patchkit.codec.pieces import Token, UnspeltError
from patchkit.errors import AssemblyError
from patchkit.memo import Memo

_CALL = re.compile(r"(\w+)\(([^()]*)\)")
_DEPENDENCES = (
    "NO_DEP",
    *(f"VALU_DEP_{n}" for n in (1, 2, 3, 4)),
    *(f"TRANS32_DEP_{n}" for n in (1, 2, 3)),
    "FMA_ACCUM_CYCLE_1",
    *(f"SALU_CYCLE_{n}" for n in (1, 2, 3)),
)
DELAY_FIELDS = {
    "instid0": (Bits.parse("0-3"), _DEPENDENCES),
    "instskip": (Bits.parse("4-6"), ("SAME", "NEXT", *(f"SKIP_{n}" for n in (1, 2, 3, 4)))),
    "instid1": (Bits.parse("7-10"), _DEPENDENCES),
}
_WORDS = Constants("b32", 8)


class Number(Token):
    """Written `<name format bits options>`; docs/tables.md has the options."""

    def __init__(self, text: str) -> None:
        text, _, names = text.partition(" names=")
        self.name, self.format, bits, *words = text.split()
        options = dict(word.partition("=")[::2] for word in words)
        self.bits = Bits.parse(bits)
        self.key = options.pop("key", "")
        """The word in front of a modifier's colon. An operand has none."""
        self.is_omitted, self.is_signed = (options.pop(o, 0) == "" for o in ("omit", "signed"))
        self.counters = {name: Bits.parse(bits) for name, bits in options.items()}
        entries = (entry.split(":") for entry in names.split("/") if entry)
        self.names = {int(value): name for value, name in entries}
        self.values = {name.lower().replace(" ", ""): value for value, name in self.names.items()}
        self._format = FORMATS[self.format]
        self.read = Memo(self._read)

    def value(self, word: int) -> int:
        value = self.bits.read(word)
        return signed(value, len(self.bits)) if self.is_signed else value

    def show(self, word: int) -> str:
        value = self.value(word)
        if self.is_omitted and not value:
            return ""
        name = None if self.format == "hwreg" else self.names.get(value)
        text = name or self._format.show(self, value)
        return f" {self.key}:{text}" if self.key else " " * self.is_omitted + text

    def _read(self, text: str) -> Placed:
        size = 16 if self.format == "half" else len(self.bits)
        if self.format != "hwreg" and text in self.values:
            value = self.values[text]
        elif self._format.parse and not text.lstrip("-").isdigit() and "0x" not in text[:3]:
            value = self._format.parse(self, text)
        else:
            value = integer(text)
        # A whole immediate is the same bits whether it is read as signed or not. An offset is not.
        wraps = self.name in ("immediate", "constant")
        low = -(1 << size - 1) if self.is_signed or wraps else 0
        high = 1 << size - (self.is_signed and not wraps)
        if not low <= value < high:
            raise AssemblyError(f"{text} does not fit: the range is {low} to {high - 1}")
        return Placed(self.bits.mask, self.bits.place(value % (1 << size)))

    def outline(self) -> str:
        what = " ".join(f"{name}(n)" for name in self.counters) or self._format.outline
        text = f" {self.key}:{what}" if self.key else " " * self.is_omitted + what
        return "{" + text + "}" if self.is_omitted else text


def _arguments(text: str, function: str) -> list[str]:
    match = _CALL.fullmatch(text)
    if not match or match[1] != function:
        raise AssemblyError(f"{text} is neither a number nor {function}(...)")
    return match[2].split(",")


def _pack(text: str, *parts: tuple[int, int]) -> int:
    """Values with their sizes in bits, the lowest first."""
    value = 0
    for part, size in reversed(parts):
        if not 0 <= part < 1 << size:
            raise AssemblyError(f"a value in {text} is out of range")
        value = value << size | part
    return value


def _settings(text: str, known: object) -> dict[str, str]:
    """Of text such as `vmcnt(0) & lgkmcnt(0)`."""
    settings = dict(pairs := _CALL.findall(text))
    assert isinstance(known, dict)
    if _CALL.sub("", text).strip(" &|") or len(settings) < len(pairs) or settings.keys() - known:
        raise AssemblyError(f"{text} is not a list of {', '.join(f'{n}(...)' for n in known)}")
    return settings


def _show_counts(number: Number, value: int) -> str:
    counts = {name: bits.read(value) for name, bits in number.counters.items()}
    waited = {name: n for name, n in counts.items() if n != number.counters[name].ones}
    return " ".join(f"{name}({count})" for name, count in (waited or counts).items())


def _show_dependences(number: Number, value: int) -> str:
    is_known = not value & ~union(bits.mask for bits in number.counters.values())
    return _show_counts(number, value) if is_known else hex(value)


def _parse_counts(number: Number, text: str) -> int:
    value = union(bits.mask for bits in number.counters.values())
    for name, count in _settings(text, number.counters).items():
        bits = number.counters[name]
        value = bits.write(value, _pack(text, (integer(count), len(bits))))
    return value


def _show_delay(_: Number, value: int) -> str:
    parts = [(name, bits.read(value), texts) for name, (bits, texts) in DELAY_FIELDS.items()]
    if any(index >= len(texts) for _, index, texts in parts):
        raise UnspeltError
    return " | ".join(f"{name}({texts[index]})" for name, index, texts in parts if index) or "0"


def _parse_delay(_: Number, text: str) -> int:
    value = 0
    for name, choice in _settings(text, DELAY_FIELDS).items():
        bits, texts = DELAY_FIELDS[name]
        if choice.upper() not in texts:
            raise AssemblyError(f"{name} takes one of {', '.join(texts)}")
        value |= bits.place(texts.index(choice.upper()))
    return value


def _show_hardware_register(number: Number, value: int) -> str:
    name, offset, size = (
        number.names.get(value & 63, value & 63),
        value >> 6 & 31,
        (value >> 11) + 1,
    )
    return f"hwreg({name})" if (offset, size) == (0, 32) else f"hwreg({name}, {offset}, {size})"


def _parse_hardware_register(number: Number, text: str) -> int:
    name, *rest = _arguments(text, "hwreg")
    if len(rest) not in (0, 2):
        raise AssemblyError("hwreg takes a register, or a register, an offset and a size")
    offset, size = map(integer, rest) if rest else (0, 32)
    register = number.values[name] if name in number.values else integer(name)
    return _pack(text, (register, 6), (offset, 5), (size - 1, 5))


def _show_message(_: Number, value: int) -> str:
    is_plain = value & ~0x37F
    return str(value) if is_plain else f"sendmsg({value & 15}, {value >> 4 & 7}, {value >> 8})"


def _parse_message(number: Number, text: str) -> int:
    if text.replace(")", ",0)") in number.values:  # the stream may be left out
        return number.values[text.replace(")", ",0)")]
    message, operation, stream, *rest = [*map(integer, _arguments(text, "sendmsg")), 0, 0]
    if len(rest) > 2:
        raise AssemblyError("sendmsg takes a message, an operation and a stream")
    if number.format == "message8":
        return _pack(text, (message, 8), (operation, 0), (stream, 0))
    return _pack(text, (message, 4), (operation, 3), (0, 1), (stream, 2))


def _parse_attribute(_: Number, text: str) -> int:
    if not (match := re.fullmatch(r"attr([12]?\d|3[0-2])\.([xyzw])", text)):
        raise AssemblyError(f"{text} is not one of attr0.x to attr32.w")
    return _pack(text, ("xyzw".index(match[2]), 2), (int(match[1]), 6))


def _parse_lanes(_: Number, text: str) -> int:
    if not re.fullmatch(r"\[\d(,\d){7}\]", text):
        raise AssemblyError(f"{text} is not a list of eight lanes")
    return _pack(text, *((int(lane), 3) for lane in text[1::2][:8]))


def _parse_float(number: Number, text: str) -> int:
    if not is_number(text):
        raise AssemblyError(f"{text} is not a number")
    return float_bits(text, "f16" if number.format == "half" else "f32")


def _only_named(*_: object) -> str:
    raise UnspeltError


def _parse_name(number: Number, text: str) -> int:
    raise AssemblyError(f"{text} is not one of {', '.join(list(number.names.values())[:12])}")


class _Format(NamedTuple):
    show: Callable[[Number, int], str]
    parse: Callable[[Number, str], int] | None = None
    """For text that is not an integer."""
    outline: str = "number"


FORMATS = {
    "decimal": _Format(lambda _, value: str(value)),
    "target": _Format(lambda _, value: str(value), outline="target"),
    "hex": _Format(lambda _, value: hex(value)),
    "float": _Format(lambda _, value: hex(value), _parse_float),
    "half": _Format(lambda _, value: hex(value), _parse_float),
    "small": _Format(lambda _, value: str(value) if 0 <= value <= 64 else hex(value)),
    "table": _Format(lambda _, value: str(value) if value <= 10 else hex(value)),
    "word": _Format(
        lambda _, value: _WORDS.inline.get(_WORDS.parse(hex(value))[0], hex(value)), _parse_float
    ),
    "counts": _Format(_show_counts, _parse_counts),
    "dependences": _Format(_show_dependences, _parse_counts),
    "delay": _Format(_show_delay, _parse_delay, "instid0(..) | instskip(..) | instid1(..)"),
    "hwreg": _Format(_show_hardware_register, _parse_hardware_register, "hwreg(...)"),
    "message": _Format(_show_message, _parse_message, "sendmsg(...)"),
    "message8": _Format(
        lambda _, value: str(value) if value >> 8 else f"sendmsg({value}, 0, 0)",
        _parse_message,
        "sendmsg(...)",
    ),
    "attribute": _Format(
        lambda _, value: f"attr{value >> 2}.{'xyzw'[value & 3]}", _parse_attribute, "attribute"
    ),
    "lanes": _Format(
        lambda _, value: f"[{','.join(str(value >> 3 * lane & 7) for lane in range(8))}]",
        _parse_lanes,
        "[lanes]",
    ),
    "swizzle": _Format(
        lambda _, value: swizzle.show(value, rotates=False),
        lambda _, text: swizzle.parse(_arguments(text, "swizzle")),
    ),
    "swizzle9": _Format(
        lambda _, value: swizzle.show(value, rotates=True),
        lambda _, text: swizzle.parse(_arguments(text, "swizzle")),
    ),
    "named": _Format(_only_named, _parse_name, "name"),
}
