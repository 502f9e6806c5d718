"""Has the assembler try each form, and takes away what it refuses: the disassembler is laxer."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from patchkit.amd.codec.encoder import solutions
from patchkit.amd.codec.numbers import Number
from patchkit.amd.codec.operand import Source
from patchkit.amd.codec.table import token_reader
from patchkit.amd.targets import Target
from patchkit.codec.bits import Bits
from patchkit.codec.form import Form
from patchkit.codec.notation import Notation
from patchkit.codec.pieces import UnspeltError
from tools.amd import llvm
from tools.amd.derive.choices import smallest
from tools.amd.derive.draft import Draft, Spec
from tools.amd.derive.families import family_of
from tools.amd.derive.reply import key_of

_NULL = 124
_LISTED = 7
"""A group with more bits than this is tried once for each keyword."""


class _Trial(NamedTuple):
    word: int
    take_away: Callable[[], None] | None
    """None for the word that the others are variations of."""


def plain_word(form: Form) -> int:
    """A word of the form with few modifiers, and registers that do not overlap."""
    needs = []
    for choice in form.choices:
        values = [value for value, text in enumerate(choice.texts) if text is not None]
        # An image operation needs some channel.
        channels = " dmask:0x3" if "cmpswap" in form.mnemonic else " dmask:0x1"
        values = [value for value in values if choice.texts[value] == channels] or values
        bare = [value for value in values if not choice.texts[value]]
        needs.append(
            [
                (choice.bits.mask, [choice.bits.place(v) for v in own])
                for own in (bare or values, values)
            ]
        )
    fill = form.fill
    ways = (
        next(solutions([need[n] for need in needs], form.mask, form.match, fill), None)
        for n in (0, 1)
    )
    return with_operands(form, next((word for word in ways if word is not None), form.match))


def with_operands(form: Form, word: int, like: int | None = None) -> int:
    """Each is of the kind that it has in `like`, or else a vector register if it can be."""
    free = {"v": 0, "a": 0, "s": 4}
    for token in form.tokens:
        if isinstance(token, Number):
            value = (
                next(iter(token.names))
                if token.format == "named"
                else 0x1234 * (token.name == "constant") or 4
            )
            word = token.bits.write(word, value)
        elif isinstance(token, Source) and token.field.mask:
            kinds = "vacs" if like is None else token.kind(token.code(like))
            kind = next(kind for kind in kinds if kind in token.kinds)
            word = _with_kind(token, word, kind, free.get(kind, 0) + token.name.endswith("y"))
            free[kind] = free.get(kind, 0) + (token.width(word) + 3) // 4 * 4
    return word


def _with_kind(source: Source, word: int, kind: str, number: int) -> int:
    width = source.width(word)
    text = {"c": "1", "l": "0x1234"}.get(kind) or f"{kind}[{number}:{number + max(width, 1) - 1}]"
    known, bits, _ = source.read[text]
    return word & ~known | bits


class Trials:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._notation = Notation({}, {}, token_reader(target))
        self.dropped: list[str] = []

    def form(self, draft: Draft) -> Form:
        return self._notation.form(str(draft), draft.key_mask, draft.key)

    def prune(self, drafts: list[Draft]) -> list[Draft]:
        """Those of which it takes some word."""
        bases = {id(draft): plain_word(self.form(draft)) for draft in drafts}
        waiting, passed = drafts, set()
        for _ in range(2):
            forms = [self.form(draft) for draft in waiting]
            trials = [
                [t for t in _trials(draft, form, bases[id(draft)]) if _text(form, t.word)]
                for draft, form in zip(waiting, forms, strict=True)
            ]
            texts = [
                _text(form, t.word) for form, own in zip(forms, trials, strict=True) for t in own
            ]
            results = iter(llvm.assemble(texts, self._target.like, self._target.wave))
            again = []
            for draft, form, own in zip(waiting, forms, trials, strict=True):
                codes = [next(results) for _ in own]
                agrees = [
                    self._agrees(form, t.word, code) for t, code in zip(own, codes, strict=True)
                ]
                if own and not own[0].take_away and agrees[0]:
                    passed.add(id(draft))
                    draft.fill = (
                        int.from_bytes(codes[0] or b"", "little") & ~form.claimed & ~draft.key
                    )
                    for trial, is_taken in zip(own, agrees, strict=True):
                        if trial.take_away and not is_taken:
                            trial.take_away()
                    for group, allowed in draft.allowed.items():
                        draft.forbid(smallest(group, allowed))
                    draft.tidy()
                elif any(agrees):
                    bases[id(draft)] = own[agrees.index(True)].word
                    again.append(draft)
                else:
                    self.dropped.append(_text(form, bases[id(draft)]) or str(draft))
            waiting = again
        return [draft for draft in drafts if id(draft) in passed]

    def _agrees(self, form: Form, word: int, code: bytes | None) -> bool:
        if code is None or len(code) != family_of(self._target, word).size_of(word):
            return False
        return _text(form, int.from_bytes(code, "little")) == _text(form, word)


def _text(form: Form, word: int) -> str:
    try:
        return form.print(word, 0) if form.accepts(word) else ""
    except UnspeltError:
        return ""


def _trials(draft: Draft, form: Form, base: int) -> Iterator[_Trial]:
    yield _Trial(base, None)
    specs = [piece for piece in draft.pieces if isinstance(piece, Spec)]
    for spec, token in zip(specs, form.tokens, strict=True):
        if isinstance(token, Source) and token.field.mask:
            for kind in token.kinds:
                number = (
                    128 if kind in "va" and token.width(base) > 8 else 64
                )  # clear of the others
                word = _with_kind(token, base, kind, number + token.name.endswith("y"))
                yield _Trial(word, partial(_drop_kind, spec, kind))
            if form.mnemonic.startswith("s_waitcnt_"):  # from gfx11 on it takes nothing else
                yield _Trial(token.field.write(base, _NULL), None)
            for mark in token.marks.keys() & {"neg", "abs", "sext"}:
                yield _Trial(base | token.marks[mark], partial(_drop_mark, draft, spec, mark))
        elif spec.name == "offset":
            yield _Trial(base | 1 << spec.bits.positions[-1], partial(_drop_top_bit, draft, spec))
    for group in draft.groups:
        own = [choice for choice in form.choices if choice.bits.mask & group.mask]
        classes: dict[object, list[int]] = {}
        for value in range(group.ones + 1):
            texts = [choice.pick(group.write(base, value)) for choice in own]
            if None not in texts:
                key = key_of("".join(map(str, texts))) if len(group) > _LISTED else value
                classes.setdefault(key, []).append(value)
        allowed: dict[int, str | None] = {v: "" for values in classes.values() for v in values}
        draft.allowed[group] = allowed
        for values in classes.values():
            word = with_operands(form, group.write(base, values[-1]), base)
            yield _Trial(word, partial(allowed.update, dict.fromkeys(values)))


def _drop_kind(spec: Spec, kind: str) -> None:
    spec.kind = spec.kind.replace(kind, "") or kind
    if kind == "l":
        spec.options.pop("lit", None)


def _drop_mark(draft: Draft, spec: Spec, mark: str) -> None:
    if mark in spec.options:
        draft.mask |= 1 << int(spec.options.pop(mark))


def _drop_top_bit(draft: Draft, spec: Spec) -> None:
    draft.mask |= 1 << spec.bits.positions[-1]
    spec.bits = Bits(spec.bits.positions[:-1])
    spec.options.pop("signed", None)
