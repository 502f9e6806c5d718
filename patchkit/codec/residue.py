"""The bits of a word that its text does not give back: what a listing has to add."""

from functools import cache

from patchkit.codec.encoder import Encoder
from patchkit.codec.form import Form, leaves
from patchkit.codec.pieces import Field, Omissible
from patchkit.errors import AssemblyError
from patchkit.memo import LIMIT


class Residues:
    """Encoding every word again would double the cost of a listing. But words that differ only in
    their numbers have one skeleton, hence one plan and one residue, and that is remembered."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._known: dict[int, int] = {}

    def of(self, form: Form, word: int, text: str, address: int) -> int | None:
        """`word` xor the encoding of its text. None if the encoder refuses the text."""
        key = word & _shape_mask(form)
        residue = self._known.get(key)
        if residue is None or "NAN" in text:  # a NaN prints without its payload
            try:
                residue = word ^ self._encoder.encode(text, address)[1]
            except AssemblyError:
                return None
            if self._encoder.plans(text.split())[0].form is form and "NAN" not in text:
                if len(self._known) >= LIMIT:
                    self._known.clear()
                self._known[key] = residue
        return residue


@cache
def _shape_mask(form: Form) -> int:
    """The bits on which the skeleton, or the encoder's refusal, may depend."""
    omissible = [p for p in form.pieces[1:] if isinstance(p, Omissible)]
    numbers = sum({field.bits.mask for field in form.fields})
    for field in leaves(omissible):
        if isinstance(field, Field) and field.file:
            numbers &= ~field.bits.mask
    return ~numbers | form.mask
