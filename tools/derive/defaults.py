"""Chooses the bits that a form's text leaves open, such as the predicates that it does not use.

nvdisasm ignores these bits but hardware need not, so they are set as the compiler sets them. A form
that the compiler was not seen to use takes each bit from the most similar form that it was.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from patchkit.codec.bits import Bits
from patchkit.codec.form import Form
from patchkit.codec.table import Table
from patchkit.elf.image import Image
from patchkit.elf.schema import SHF_EXECINSTR
from patchkit.nvidia.sass import split
from tools.derive.probing import OPCODE_MASK, PROBED_MASK
from tools.derive.writing import form_line

_DEFAULT_DESCRIPTOR = 4
_OPERAND_KINDS = 0xE00  # the opcode bits that only say where operands B and C come from


class Evidence:
    """For one form: how often each open bit was clear, and how often set."""

    def __init__(self, form: Form) -> None:
        self.form = form
        self.votes: Counter[tuple[int, int]] = Counter()

    def count(self, word: int, times: int) -> None:
        for bit in Bits.of(_open_bits(self.form, word)).positions:
            self.votes[bit, word >> bit & 1] += times

    def verdict(self, bit: int) -> bool | None:
        clear, set_ = self.votes[bit, 0], self.votes[bit, 1]
        return set_ > clear if clear or set_ else None


def _open_bits(form: Form, word: int | None = None) -> int:
    """The unclaimed bits, and those in which two values of a choice with one text differ."""
    mask = ~form.claimed
    for choice in form.choices:
        for ways in choice.bits_by_text.values():
            if word is None or word & choice.bits.mask in ways:
                for way in ways:
                    mask |= way ^ ways[0]
    return mask & PROBED_MASK & ~sum(field.bits.mask for field in form.hidden.values())


def _identity(form: Form) -> tuple[int, str]:
    return form.match & OPCODE_MASK, form_line(form)


def set_defaults(tables: dict[str, Table], cubins: Iterable[tuple[str, Path]]) -> None:
    """Give every form its `fill`. A form that several targets share pools their evidence."""
    words: dict[str, set[bytes]] = defaultdict(set)
    for target, path in cubins:
        for section in Image(path.read_bytes(), frozenset([0x70000007, 0x7000000A])).sections:
            if section.header.flags & SHF_EXECINSTR:
                words[target].update(word[:14] for word in set(split(section.data)))
    evidence: dict[tuple[int, str], Evidence] = {}
    for target, seen in words.items():
        shapes: Counter[tuple[Form, int]] = Counter()
        numbers: dict[Form, int] = {}
        for word in {int.from_bytes(word, "little") & (1 << 105) - 1 for word in seen}:
            if form := tables[target].find(word):
                if form not in numbers:
                    numbers[form] = sum({f.bits.mask for f in form.fields}) & ~form.mask
                shapes[form, word & ~numbers[form]] += 1
        for (form, word), times in shapes.items():
            evidence.setdefault(_identity(form), Evidence(form)).count(word, times)

    by_mnemonic: dict[str, list[Evidence]] = defaultdict(list)
    for _, item in sorted(evidence.items()):
        by_mnemonic[item.form.mnemonic].append(item)
    forms = [(t, f) for t in tables.values() for b in t.blocks().values() for f in b if f.pieces]
    for (table, form), own in [(pair, evidence.get(_identity(pair[1]))) for pair in forms]:
        relatives = sorted(by_mnemonic[form.mnemonic], key=lambda e: (e is not own, _distance(form, e.form)))
        form.fill = _fill(form, relatives, table.forms(form.mnemonic))
        if own:
            form.flags |= {"compiled"}


def _distance(first: Form, second: Form) -> tuple[int, ...]:
    differing = (first.match ^ second.match) & first.mask & second.mask
    opcode = differing & OPCODE_MASK
    return (
        bool(opcode & ~_OPERAND_KINDS),
        (differing & ~OPCODE_MASK).bit_count(),
        bool(opcode),
        (first.claimed ^ second.claimed).bit_count(),
    )


def _fill(form: Form, relatives: list[Evidence], siblings: list[Form]) -> int:
    # Without any evidence, a predicate that only a sibling form has is made the true one.
    fill = 0
    for sibling in siblings:
        for field in sibling.fields:
            if field.kind in ("P", "UP") and len(field.bits) == 3 and not field.bits.mask & form.claimed:
                fill |= field.place(7)
    for bit in Bits.of(_open_bits(form)).positions:
        verdicts = (relative.verdict(bit) for relative in relatives)
        if (verdict := next((v for v in verdicts if v is not None), None)) is not None:
            fill = fill & ~(1 << bit) | verdict << bit
    return fill | sum(field.place(_DEFAULT_DESCRIPTOR) for field in form.hidden.values())
