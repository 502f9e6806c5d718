"""A form while it is being derived, and its line in a table."""

from dataclasses import dataclass, field

from patchkit.codec.bits import Bits
from patchkit.codec.pieces import Choice
from tools.derive.writing import choice_text, settings


@dataclass
class Spec:
    """A token: a register operand if it has widths, or else a number."""

    name: str
    kind: str
    bits: Bits
    widths: Choice | None = None
    options: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        words = [self.name, self.kind, str(self.bits) or "-"]
        if self.widths:
            words.append(choice_text(self.widths).removeprefix("="))
        ordered = sorted(self.options.items(), key=lambda option: option[0] == "names")
        return " ".join(words + [f"{name}={value}" if value else name for name, value in ordered])


@dataclass
class Draft:
    mnemonic: str
    key_mask: int
    key: int
    mask: int
    """Its fixed bits, without those of the key."""
    match: int
    pieces: list[str | Spec | Choice]
    """What follows the mnemonic."""
    groups: list[Bits] = field(default_factory=list)
    """Bits whose values are allowed or not as a whole."""
    allowed: dict[Bits, dict[int, str | None]] = field(default_factory=dict)
    """For the values of each group: empty text if the assembler takes it, or else None."""
    fill: int = 0

    def forbid(self, limit: Choice) -> None:
        """Add a choice with no text, in the shortest way that there is to say the same."""
        for place, own in enumerate(self.pieces):
            if isinstance(own, Choice) and any(own.texts) and not limit.bits.mask & ~own.bits.mask:
                picks = (limit.pick(own.bits.place(value)) for value in range(len(own.texts)))
                texts = (
                    t if pick == "" else None for t, pick in zip(own.texts, picks, strict=True)
                )
                self.pieces[place] = Choice(own.bits, tuple(texts))
                return
        self.pieces += [limit] * (None in limit.texts)

    def tidy(self) -> None:
        """Turn a choice that has no text and one value into fixed bits."""
        for choice in [piece for piece in self.pieces if isinstance(piece, Choice)]:
            if [text for text in choice.texts if text is not None] == [""]:
                self.pieces.remove(choice)
                self.mask |= choice.bits.mask
                self.match = choice.bits.write(self.match, choice.texts.index(""))

    def __str__(self) -> str:
        template = "".join(
            f"<{choice_text(p)}>"
            if isinstance(p, Choice)
            else f"<{p}>"
            if isinstance(p, Spec)
            else p
            for p in self.pieces
        )
        fixed, marks = (
            " ".join(settings(m, w)) for m, w in ((self.mask, self.match), (self.fill, self.fill))
        )
        return f"{fixed} ; {self.mnemonic}{template} ; {marks}".strip()
