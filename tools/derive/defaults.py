"""Chooses the bits that a form's text leaves open, such as the predicates that it does not use.

nvdisasm ignores these bits but hardware need not, so they are set as the compiler sets them. A form
that the compiler was not seen to use takes each bit from the most similar form that it was.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from patchkit.codec.bits import Bits
from patchkit.codec.form import Form
from patchkit.codec.pieces import Field
from patchkit.codec.table import Table
from patchkit.elf.schema import ET_REL
from patchkit.nvidia.control import SCHEDULE
from patchkit.nvidia.cubin import Cubin
from patchkit.nvidia.sass import split
from tools.derive.probing import FAMILY_MASK, OPCODE_MASK, PROBED_MASK
from tools.derive.targets import number
from tools.derive.writing import form_line

_DEFAULT_DESCRIPTOR = 4
_TRUE = 7


class Evidence:
    """For one form: how often each open bit was clear, and how often set."""

    def __init__(self, form: Form, family: int) -> None:
        self.form, self.family = form, family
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


def _identity(target: str, form: Form) -> tuple[int, int, str]:
    return _family(target), form.match & OPCODE_MASK, form_line(form)


def set_defaults(tables: dict[str, Table], cubins: Iterable[tuple[str, Path]]) -> None:
    """Give every form its `fill`. A form that targets of one family share pools their evidence."""
    evidence = _gather(tables, cubins)
    by_mnemonic: dict[str, list[Evidence]] = defaultdict(list)
    for _, item in sorted(evidence.items()):
        by_mnemonic[item.form.mnemonic].append(item)
    for target, table in tables.items():
        for form in (form for block in table.blocks().values() for form in block if form.pieces):
            own = evidence.get(_identity(target, form))
            relatives = sorted(
                by_mnemonic[form.mnemonic],
                key=lambda e: (e is not own, e.family != _family(target), _distance(form, e.form)),
            )
            form.fill = _fill(form, relatives, table.forms(form.mnemonic))
            form.flags |= {"compiled"} if own else set()


def _gather(
    tables: dict[str, Table], cubins: Iterable[tuple[str, Path]]
) -> dict[tuple[int, int, str], Evidence]:
    words: dict[str, set[bytes]] = defaultdict(set)
    for target, path in cubins:
        cubin = Cubin(path.read_bytes())
        # The libraries' relocatable files come from some other assembler, with other habits.
        for section in cubin.code_sections if cubin.image.header.type != ET_REL else ():
            words[target].update(word[:14] for word in set(split(section.data)))
    evidence: dict[tuple[int, int, str], Evidence] = {}
    for target, seen in words.items():
        shapes: Counter[tuple[Form, int]] = Counter()
        wide: dict[Form, int] = {}
        for word in {int.from_bytes(word, "little") & ~SCHEDULE.mask for word in seen}:
            if form := tables[target].find(word):
                if form not in wide:
                    wide[form] = (
                        form.numbers
                        & ~form.mask
                        & ~sum({f.bits.mask for f in _predicates(form)[1:]})
                    )
                shapes[form, word & ~wide[form]] += 1
        owners = {form: _identity(target, form) for form in wide}
        for (form, word), times in shapes.items():
            evidence.setdefault(owners[form], Evidence(form, _family(target))).count(word, times)
    return evidence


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
