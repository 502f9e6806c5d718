"""The bits in which a word differs from what its text encodes to.

Encoding every word again would take most of a listing's time. But the numbers of ordinary registers
and offsets always read back, so words that differ only in those share an answer.
"""

from collections.abc import Callable
from functools import cache

from patchkit.amd.codec.constants import LITERAL, ZERO
from patchkit.amd.codec.encoder import Encoder
from patchkit.amd.codec.numbers import Number
from patchkit.amd.codec.operand import Source
from patchkit.amd.registers import VGPR
from patchkit.codec.form import Form
from patchkit.codec.pieces import Token, UnspeltError
from patchkit.errors import AssemblyError
from patchkit.memo import Memo

_PLAIN_FORMATS = ("decimal", "hex", "target")


@cache
def _ordinary_bits(token: Token) -> tuple[int, Memo[int, int]]:
    """A mask, and by those bits of a word, the ones that always read back."""
    if isinstance(token, Number):
        return 0, Memo(lambda _: token.bits.mask * (token.format in _PLAIN_FORMATS))
    assert isinstance(token, Source)

    def bits(word: int) -> int:
        code = token.code(word)
        if code == LITERAL:
            return token.literal.mask * (token.constants.name == "b32")
        count = 128 if code >= VGPR else 64 if code & ~63 in (0, ZERO) else 1
        return token.field.place(token.field.ones & count - 1)

    return token.field.mask | token.marks.get("scalar", 0), Memo(bits)


class Flips:
    def __init__(self, encoder: Encoder, size: Callable[[int], int]) -> None:
        self._encoder, self._size = encoder, size
        self._tokens: Memo[Form, list[tuple[int, Memo[int, int]]]] = Memo(
            lambda form: list(map(_ordinary_bits, form.tokens))
        )
        self._known: Memo[tuple[Form, int, int], int | None] = Memo(self._compute)

    def of(self, form: Form, word: int, size: int) -> int | None:
        """None if no text stands for the word: its own is refused, or reads back as another."""
        ordinary = 0
        for mask, bits in self._tokens[form]:
            ordinary |= bits[word & mask]
        return self._known[form, word ^ word & ordinary, size]

    def _compute(self, key: tuple[Form, int, int]) -> int | None:
        form, word, size = key
        try:
            own, plain = self._encoder.encode(text := form.print(word, 0), checked=False)
        except (AssemblyError, UnspeltError):
            return None
        is_alike = self._size(plain) == size and (plain == word or own.print(plain, 0) == text)
        return plain ^ word if is_alike else None
