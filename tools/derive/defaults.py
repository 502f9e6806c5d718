"""Chooses the bits that a form's text leaves open, such as the predicates that it does not use.

nvdisasm ignores these bits but hardware need not, so they are set as the compiler sets them. A form
that the compiler was not seen to use takes each bit from the most similar form that it was.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from patchkit.codec.bits import Bits, union
from patchkit.codec.form import Form
from patchkit.codec.pieces import Field
from patchkit.codec.table import Table
from patchkit.elf.schema import ET_REL
from patchkit.memo import Memo
from patchkit.nvidia.control import SCHEDULE
from patchkit.nvidia.cubin import Cubin
from patchkit.nvidia.sass import split
from tools.derive.probing import FAMILY_MASK, OPCODE_MASK, PROBED_MASK
from tools.derive.targets import number
from tools.derive.writing import form_line

_DEFAULT_DESCRIPTOR = 4
_TRUE = 7
Identity = tuple[int, int, str]


class Evidence:
    """For one form: how often each open bit was clear, and how often set."""

    def __init__(self, form: Form, target: str) -> None:
        self.form, self.target, self.identity = form, target, _identity(target, form)
        self.votes: Counter[tuple[int, int]] = Counter()

    def count(self, word: int, times: int) -> None:
        # A predicate that this form prints as PT shows what a form that lacks it should hold.
        idle = 0
        for field in _predicates(self.form):
            if field.value(word) == _TRUE:
                negation = field.bits.mask << 1 & self.form.claimed & ~self.form.numbers
                idle |= field.bits.mask | negation
        for bit in Bits.of(_open_bits(self.form, word) | idle).positions:
            self.votes[bit, word >> bit & 1] += times

    def verdict(self, bit: int) -> bool | None:
        clear, set_ = self.votes[bit, 0], self.votes[bit, 1]
        return set_ > clear if clear or set_ else None


def _predicates(form: Form) -> list[Field]:
    return [field for field in form.fields if field.kind in ("P", "UP") and len(field.bits) == 3]


def _open_bits(form: Form, word: int | None = None) -> int:
    """The unclaimed bits, and those in which two values of a choice with one text differ."""
    mask = ~form.claimed
    for choice in form.choices:
        for ways in choice.bits_by_text.values():
            if word is None or word & choice.bits.mask in ways:
                for way in ways:
                    mask |= way ^ ways[0]
    return mask & PROBED_MASK & ~sum(field.bits.mask for field in form.hidden.values())


def _family(target: str) -> int:
    """Blackwell gave new meaning to bits that earlier chips ignore, with no change in the text."""
    return number(target) // 100


def _identity(target: str, form: Form) -> Identity:
    return _family(target), form.match & OPCODE_MASK, form_line(form)


def set_defaults(tables: dict[str, Table], cubins: Iterable[tuple[str, Path]]) -> None:
    """Give every form its `fill`."""
    by_mnemonic: dict[str, list[Evidence]] = defaultdict(list)
    for item in sorted(_gather(tables, cubins), key=lambda item: (item.target, item.identity)):
        by_mnemonic[item.form.mnemonic].append(item)
    for target, table in tables.items():
        for form in (form for block in table.blocks().values() for form in block if form.pieces):
            identity = _identity(target, form)
            relatives = sorted(
                by_mnemonic[form.mnemonic], key=partial(_remoteness, target, form, identity)
            )
            form.fill = _fill(form, relatives, table.forms(form.mnemonic))
            if any(relative.identity == identity for relative in relatives):
                form.flags |= {"compiled"}


def _gather(tables: dict[str, Table], cubins: Iterable[tuple[str, Path]]) -> Iterator[Evidence]:
    words: dict[str, set[bytes]] = defaultdict(set)
    for target, path in cubins:
        cubin = Cubin(path.read_bytes())
        # The libraries' relocatable files come from some other assembler, with other habits.
        for section in cubin.code_sections if cubin.image.header.type != ET_REL else ():
            words[target].update(word[:14] for word in set(split(section.data)))
    for target, seen in words.items():
        shapes: dict[Form, Counter[int]] = defaultdict(Counter)
        irrelevant = Memo(_irrelevant_bits)
        for word in {int.from_bytes(word, "little") & ~SCHEDULE.mask for word in seen}:
            if form := tables[target].find(word):
                shapes[form][word & ~irrelevant[form]] += 1
        for form, counts in shapes.items():
            evidence = Evidence(form, target)
            for word, times in counts.items():
                evidence.count(word, times)
            yield evidence


def _irrelevant_bits(form: Form) -> int:
    """Its numbers, registers and guard."""
    return form.numbers & ~form.mask & ~union(field.bits.mask for field in _predicates(form)[1:])


def _remoteness(target: str, form: Form, identity: Identity, other: Evidence) -> tuple[int, ...]:
    """The same form comes first, and on the same target before all: habits differ between chips."""
    family = _family(other.target) != _family(target)
    apart = abs(number(other.target) - number(target))
    return other.identity != identity, family, *_distance(form, other.form), apart


def _distance(first: Form, second: Form) -> tuple[int, ...]:
    differing = (first.match ^ second.match) & first.mask & second.mask
    opcode = differing & OPCODE_MASK
    return (
        bool(opcode & FAMILY_MASK),
        (differing & ~OPCODE_MASK).bit_count(),
        bool(opcode),
        (first.claimed ^ second.claimed).bit_count(),
    )


def _fill(form: Form, relatives: list[Evidence], siblings: list[Form]) -> int:
    # Without any evidence, a predicate that only a sibling form has is made the true one.
    fill = 0
    for sibling in siblings:
        for field in _predicates(sibling):
            if not field.bits.mask & form.claimed:
                fill |= field.place(_TRUE)
    for bit in Bits.of(_open_bits(form)).positions:
        verdicts = (relative.verdict(bit) for relative in relatives)
        if (verdict := next((v for v in verdicts if v is not None), None)) is not None:
            fill = fill & ~(1 << bit) | verdict << bit
    return fill | sum(field.place(_DEFAULT_DESCRIPTOR) for field in form.hidden.values())
