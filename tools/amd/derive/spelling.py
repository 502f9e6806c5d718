"""Finds the format in which a number field is printed."""

import random
from collections.abc import Callable, Iterator
from functools import cache

from patchkit.amd.codec.numbers import Number
from patchkit.codec.bits import Bits
from patchkit.codec.pieces import UnspeltError
from tools.amd.derive.draft import Spec

_DEPENDENCES = "depctr_sa_sdst=0 depctr_va_vdst=12-15 depctr_va_sdst=9-11 depctr_va_ssrc=8"
_DEPENDENCES += " depctr_va_vcc=1 depctr_vm_vsrc=2-4"
_FORMATS = {
    "immediate": [
        "decimal",
        "decimal omit",
        "hex",
        "small",
        "counts vmcnt=0-3 expcnt=4-6 lgkmcnt=8-11",
        "counts vmcnt=0-3,14-15 expcnt=4-6 lgkmcnt=8-11",
        "counts vmcnt=0-3,14-15 expcnt=4-6 lgkmcnt=8-13",
        "counts vmcnt=10-15 expcnt=0-2 lgkmcnt=4-9",
        f"dependences {_DEPENDENCES}",
        f"dependences depctr_hold_cnt=7 {_DEPENDENCES}",
        "delay",
        "hwreg",
        "message",
        "message8",
    ],
    "offset": [
        *(
            f"{base}{sign}{omit}"
            for base in ("decimal", "hex")
            for sign in ("", " signed")
            for omit in ("", " omit")
        ),
        "swizzle omit",
        "swizzle9 omit",
    ],
    "offset0": ["decimal omit"],
    "offset1": ["decimal omit"],
    "constant": ["float", "word"],
    "table": ["table omit"],
    "lanes": ["lanes"],
    "attribute": ["attribute"],
    "message": ["message8"],
    "mode": ["hex"],
    "probe": ["small"],
    "slot": ["named"],
    "export": ["named"],
}
_NAMED = 1024
_WHOLE_REGISTER = 31 << 11

Observe = Callable[[int], str | None]
"""The text for a value: empty if it is left out, and None if the word is not valid."""


@cache
def samples(size: int) -> list[int]:
    rng = random.Random(size)
    values = [
        0,
        1,
        2,
        10,
        11,
        64,
        65,
        0x41F,
        0xC420,
        0xFF1E,
        0xFF9E,
        0x3F800000,
        -1,
        -2,
        1 << size - 1,
    ]
    values += [rng.getrandbits(rng.randint(1, size)) for _ in range(10)]
    return sorted({value % (1 << size) for value in values})


def _shown(number: Number, value: int) -> str | None:
    try:
        return number.show(number.bits.place(value)).strip().removeprefix(f"{number.key}:")
    except UnspeltError:
        return None


def _candidates(name: str, bits: Bits, key: str) -> Iterator[Spec]:
    for candidate in _FORMATS[name]:
        kind, *words = candidate.split()
        options = dict(word.partition("=")[::2] for word in words) | ({"key": key} if key else {})
        yield Spec(name, kind, bits, None, options)


class Speller:
    def __init__(self) -> None:
        self._known: dict[object, Spec] = {}

    def spec(self, name: str, bits: Bits, key: str, observe: Observe) -> Spec:
        seen = {value: observe(value) for value in samples(len(bits))}
        signature = name, str(bits), key, *seen.values()
        if signature not in self._known:
            self._known[signature] = _best(name, bits, key, seen, observe)
        found = self._known[signature]
        return Spec(name, found.kind, bits, None, dict(found.options))


def _best(name: str, bits: Bits, key: str, seen: dict[int, str | None], observe: Observe) -> Spec:
    """The format that is wrong least often, with names for the values where it is."""

    def misses(spec: Spec, texts: dict[int, str | None]) -> list[int]:
        number = Number(str(spec))
        return [value for value, text in texts.items() if _shown(number, value) != text]

    spec = min(_candidates(name, bits, key), key=lambda spec: len(misses(spec, seen)))
    if spec.kind == "hwreg":
        texts = {
            n: str(observe(n | _WHOLE_REGISTER)).removeprefix("hwreg(")[:-1] for n in range(64)
        }
        names = {number: text for number, text in texts.items() if not text.isdigit()}
    elif misses(spec, seen) or spec.kind.startswith("message"):
        more = seen | {value: observe(value) for value in range(min(_NAMED, bits.ones + 1))}
        # The flags of s_version stand in the top three bits.
        more |= {
            v: observe(v)
            for n in range(8)
            for low in range(16)
            if (v := n << 13 | low) <= bits.ones
        }
        spec = min(_candidates(name, bits, key), key=lambda spec: len(misses(spec, more)))
        names = {
            v: text
            for v in sorted(misses(spec, more))
            if (text := more[v]) and "invalid" not in text
        }
    else:
        names = {}
    # Some spare bits are ignored, which gives a name twice.
    names = {
        value: text
        for value, text in names.items()
        if value == min(v for v in names if names[v] == text)
    }
    if names:
        spec.options["names"] = "/".join(f"{value}:{text}" for value, text in names.items())
    return spec
