"""Compiles a form's template into one f-string, some ten times as fast as walking its pieces.

Only bit positions and generated names go into the source; every text reaches it as a value.
"""

from collections.abc import Callable, Iterable
from functools import cache, partial

from patchkit.codec.bits import Bits
from patchkit.codec.pieces import Choice, Field, Omissible, Piece
from patchkit.memo import Memo


def compile_printer(pieces: Iterable[Piece]) -> Callable[[int, int], str]:
    scope: dict[str, object] = {}

    def named(value: object) -> str:
        scope[name := f"v{len(scope)}"] = value
        return name

    def expression(piece: Piece) -> str:
        if isinstance(piece, str):
            return named(piece)
        if isinstance(piece, Choice):
            return f"{named(piece.texts)}[{_read(piece.bits)}]"
        if isinstance(piece, Field) and piece.kind == "rel":
            return f"hex({named(piece.value)}(word) + address)"
        bits = _bits_of(piece)
        return f"{named(_texts(piece))}[{_read(bits)}]"

    body = "".join(f"{{{expression(piece)}}}" for piece in pieces)
    # An infinity or a NaN brings a trailing space, which is dropped at the end of a line.
    printer: Callable[[int, int], str] = eval(f"lambda word, address: f'{body}'.rstrip()", scope)
    return printer


def _read(bits: Bits) -> str:
    """Python source for `bits.read(word)`."""
    runs = (
        f"(word >> {start} & {ones}) << {offset}" if offset else f"word >> {start} & {ones}"
        for start, ones, offset in bits.runs
    )
    return " | ".join(runs)


def _bits_of(piece: Field | Omissible) -> Bits:
    if isinstance(piece, Field):
        return piece.bits
    mask = 0
    for inner in piece.pieces:
        if isinstance(inner, Field | Choice):
            mask |= inner.bits.mask
    return Bits.of(mask)


@cache
def _texts(piece: Field | Omissible) -> Memo[int, str]:
    """The text for each value of a piece's bits, shared by the forms that have this piece."""
    return Memo(partial(_text, piece, _bits_of(piece)))


def _text(piece: Field | Omissible, bits: Bits, value: int) -> str:
    return show(piece, bits.place(value))


def show(piece: Piece, word: int) -> str:
    if isinstance(piece, str):
        return piece
    if isinstance(piece, Choice):
        return piece.pick(word) or ""
    if isinstance(piece, Field):
        return piece.show(piece.value(word))
    text = "".join([show(inner, word) for inner in piece.pieces])
    return "" if text == piece.default else text
