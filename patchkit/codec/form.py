"""A form: the words that share fixed bits and one text template."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from patchkit.codec.pieces import Choice, Field, Omissible, Piece
from patchkit.codec.printer import compile_printer
from patchkit.ir.operands import Effects, Register


def leaves(pieces: Iterable[Piece]) -> Iterator[str | Choice | Field]:
    for piece in pieces:
        if isinstance(piece, Omissible):
            yield from leaves(piece.pieces)
        else:
            yield piece


class Form:
    def __init__(
        self,
        mnemonic: str,
        mask: int,
        match: int,
        pieces: tuple[Piece, ...],
        *,
        hidden: dict[str, Field] | None = None,
        fill: int = 0,
        flags: frozenset[str] = frozenset(),
    ) -> None:
        self.mnemonic, self.mask, self.match, self.pieces = mnemonic, mask, match, pieces
        self.hidden = hidden or {}
        """Registers that the instruction uses and the vendor's text leaves out, by name."""
        self.fill = fill
        """What the encoder puts in the bits that the text leaves open."""
        self.flags = flags
        self.fields = [piece for piece in leaves(pieces) if isinstance(piece, Field)]
        self.choices = [piece for piece in leaves(pieces) if isinstance(piece, Choice)]
        self.target = next((field for field in self.fields if field.kind == "rel"), None)
        self._partial = [choice for choice in self.choices if None in choice.texts]
        self.has_holes = bool(self._partial)

    @cached_property
    def claimed(self) -> int:
        """The bits that the form fixes or that its text depends on."""
        claimed = self.mask
        for bits in [field.bits for field in self.fields] + [c.bits for c in self.choices]:
            claimed |= bits.mask
        return claimed

    def accepts(self, word: int) -> bool:
        if word & self.mask != self.match:
            return False
        for choice in self._partial:  # noqa: SIM110 (a loop is twice as fast as all())
            if choice.texts[choice.bits.read(word)] is None:
                return False
        return True

    @cached_property
    def print(self) -> Callable[[int, int], str]:
        """`print(word, address)` gives the text of a word that the form accepts."""
        return compile_printer(self.pieces)

    @cached_property
    def register_fields(self) -> list[Field]:
        return [field for field in (*self.fields, *self.hidden.values()) if field.file]

    def effects(self, word: int) -> Effects:
        reads: list[Register] = []
        writes: list[Register] = []
        for field in self.register_fields:
            registers = group_of(field, word)
            letter = field.use(word)[0]
            if letter in "rx":
                reads += registers
            if letter in "wx":
                writes += registers
        return Effects(frozenset(reads), frozenset(writes))


def group_of(field: Field, word: int) -> list[Register]:
    """All the registers that a field stands for in a word: two for a pair, none for RZ."""
    assert field.file
    first = field.value(word)
    last = min(first + field.use(word)[1], field.file.size)
    return [Register.of(field.kind, number) for number in range(first, last)]
