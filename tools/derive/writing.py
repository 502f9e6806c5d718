"""Writes forms in the notation that patchkit.codec.notation reads."""

from itertools import groupby

from patchkit.codec.bits import Bits
from patchkit.codec.form import Form
from patchkit.codec.pieces import Choice, Field, Omissible, Piece
from tools.derive.probing import OPCODE_MASK
from tools.derive.targets import register_files


def form_line(form: Form) -> str:
    marks = [f"{name}{piece_text(field)}" for name, field in form.hidden.items()]
    marks += sorted(form.flags) + settings(form.fill, form.fill)
    fixed = " ".join(settings(form.mask & ~OPCODE_MASK, form.match))
    return f"{fixed} ; {''.join(map(piece_text, form.pieces))} ; {' '.join(marks)}".strip()


def settings(mask: int, word: int) -> list[str]:
    runs = (Bits.of(ones << start) for start, ones, _ in Bits.of(mask).runs)
    return [f"{bits}={bits.read(word):x}" for bits in runs]


def piece_text(piece: Piece) -> str:
    if isinstance(piece, str):
        return piece
    if isinstance(piece, Choice):
        return f"<{choice_text(piece)}>"
    if isinstance(piece, Field):
        words = [piece.kind, str(piece.bits)]
        words += ["signed"] * piece.signed + [f"*{1 << piece.shift}"] * bool(piece.shift)
        words += [f"+{piece.bias}"] * bool(piece.bias) + [f"^{piece.invert:x}"] * bool(piece.invert)
        if access := piece.access:
            words.append(choice_text(access) if len(access.bits) else str(access.texts[0]))
        return f"<{' '.join(words)}>"
    assert isinstance(piece, Omissible)
    return f"<unless {piece.default}>{''.join(map(piece_text, piece.pieces))}<end>"


def choice_text(choice: Choice) -> str:
    entries = ["?" if text is None else text for text in choice.texts]
    listed = []
    for entry, run in groupby(entries):
        count = len(list(run))
        listed += [f"{entry}*{count}"] if count > 2 else [entry] * count
    return f"{choice.bits}={'/'.join(listed)}"


Blocks = dict[int, list[Form]]


def table_text(target: str, blocks: Blocks, parent: tuple[str, Blocks] | None = None) -> str:
    """A whole table, or the blocks in which it differs from its parent's."""
    lines = ["# Derived by `python -m tools.derive`; do not edit. docs/tables.md has the notation."]
    lines += [f"parent {parent[0]}"] if parent else [f"key {Bits.of(OPCODE_MASK)}"]
    for name, size, zero, zero_name in register_files(target).values():
        lines.append(f"registers {name} {size}" + f" {zero} {zero_name}" * bool(zero_name))
    inherited = parent[1] if parent else {}
    for opcode in sorted({*blocks, *inherited}):
        forms = blocks.get(opcode, [])
        body = list(map(form_line, forms))
        if body != list(map(form_line, inherited.get(opcode, []))):
            mnemonics = sorted({form.mnemonic for form in forms if form.pieces})
            lines += ["", f"[{' '.join([f'{opcode:03x}', *mnemonics])}]", *body]
    return "\n".join(lines) + "\n"
