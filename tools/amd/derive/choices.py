"""Turns what was seen at each value of a group of bits into choices on as few bits as will do."""

from collections.abc import Mapping, Sequence

from patchkit.codec.bits import Bits
from patchkit.codec.pieces import Choice
from tools.amd.derive.reply import key_of


def smallest(bits: Bits, texts: Mapping[int, str | None]) -> Choice:
    """`texts` is by value. At a value that it lacks, any text will do."""
    words = {bits.place(value): text for value, text in texts.items()}
    mask = bits.mask
    for position in bits.positions:
        fewer = mask & ~(1 << position)
        merged: dict[int, str | None] = {}
        if all(merged.setdefault(word & fewer, text) == text for word, text in words.items()):
            mask = fewer
    kept = Bits.of(mask)
    by_value = {kept.read(word): text for word, text in words.items()}
    return Choice(kept, tuple(by_value.get(value) for value in range(kept.ones + 1)))


def modifier_choices(bits: Bits, seen: Mapping[int, Sequence[str]]) -> list[Choice]:
    """A choice for each modifier that varies, and one more if those allow a value not seen."""
    always = set.intersection(*map(set, seen.values()))
    varying = {value: {key_of(m): m for m in own if m not in always} for value, own in seen.items()}
    keys = list(dict.fromkeys(key for own in varying.values() for key in own))
    # Where only one stands at a time, like mul and div, they share a place in the text.
    is_single = keys and all(len(own) < 2 for own in varying.values())
    slots = [set(keys)] if is_single else [{key} for key in keys]
    choices = [
        smallest(
            bits,
            {v: "".join(f" {own[k]}" for k in slot & own.keys()) for v, own in varying.items()},
        )
        for slot in slots
    ]
    allowed = (
        v for v in range(bits.ones + 1) if all(c.pick(bits.place(v)) is not None for c in choices)
    )
    limit = smallest(bits, {value: "" if value in seen else None for value in allowed})
    if len(choices) == 1 and not limit.bits.mask & ~choices[0].bits.mask:
        return choices
    return choices + [limit] * (None in limit.texts)
