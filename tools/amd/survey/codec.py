"""Our text and our bytes against LLVM's."""

import random
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

import patchkit
from patchkit.amd.codec.numbers import Number
from patchkit.amd.codec.operand import Source
from patchkit.amd.isa import DWORD, RAW, AmdIsa, instruction_set
from patchkit.amd.targets import Target
from patchkit.codec.form import Form
from patchkit.errors import AssemblyError
from tools.amd import llvm
from tools.survey.tally import Tally

_NAMED_TARGET = re.compile(r"(s_c?branch\w*|s_call_b64 \S+) [A-Za-z_.]\S*")
_CODES = [
    *range(0, 128, 4),
    106,
    107,
    124,
    125,
    126,
    128,
    192,
    193,
    208,
    235,
    240,
    242,
    248,
    251,
    253,
    255,
    255,
]
_LITERALS = [0, 1, 65, 0x3C00, 0x3F80, 0xFFFF, 0x3F800000, 0x3FF00000, 0xFFFFFFFF, 0x80000000]


def compare_file(path: Path) -> Tally:
    """Every instruction that llvm-objdump lists in a function: what lies between is no code."""
    functions = [routine.function for routine in patchkit.load(path).routines]
    if not functions:
        return Tally()
    isa = functions[0].isa
    inside = {a for f in functions for a in range(f.address, f.address + len(f.data), DWORD)}
    lines = llvm.objdump(path, isa.target.wave)
    listed = Counter(line[1:] for line in lines if line.address in inside)
    tally, texts = Tally(), Counter[str]()
    for (code, theirs), count in listed.items():
        ours = " ; ".join(map(isa.text, isa.words(code)))
        # Where a symbol lies at a branch's target, llvm-objdump prints it in place of the offset.
        if named := _NAMED_TARGET.fullmatch(theirs):
            theirs = f"{named[1]} {int.from_bytes(code[:2], 'little')}"
        tally.add("instructions", count)
        if ours != theirs:
            tally.add("printed otherwise", count, f"{path.name}: {theirs} | {ours}")
        texts[theirs] += count
    _compare_encodings(isa, texts, tally)
    return tally


def reassembled(path: Path) -> Tally:
    """gfx6 and gfx7, which LLVM cannot print: llvm-mc's bytes for our text, against the file's."""
    binary, tally = patchkit.load(path), Tally()
    isa = binary.routines[0].isa
    assert isinstance(isa, AmdIsa)
    words = Counter(i.word for own in binary.kernels + binary.functions for i in own.instructions)
    codes = llvm.assemble(list(map(isa.text, words)), isa.target.like, isa.target.wave)
    for (word, count), code in zip(words.items(), codes, strict=True):
        tally.add("instructions", count)
        theirs, example = int.from_bytes(code or b"", "little"), f"{word:#x} {isa.text(word)}"
        if not code:
            tally.add("refused by LLVM", count, example)
        elif theirs == word:
            tally.add("the same bits", count)
        elif isa.text(theirs) == isa.text(word) and isa.size(theirs) == isa.size(word):
            tally.add("the same but for bits that the form does not use", count)
        else:
            tally.add("other bits", count, f"{example}: {theirs:#x}")
    return tally


def _compare_encodings(isa: AmdIsa, texts: Mapping[str, int], tally: Tally) -> None:
    codes = llvm.assemble(list(texts), isa.target.like, isa.target.wave)
    for (text, count), theirs in zip(texts.items(), codes, strict=True):
        try:
            ours, why = isa.assemble(text, 0)[0], ""
        except AssemblyError as error:
            ours, why = None, str(error).partition("\n")[0]
        example = f"{isa.target.table}: {text}"
        if ours == theirs:
            tally.add(
                "encoded alike" if ours else "refused by both", count, None if ours else example
            )
        elif ours and theirs and _reads_back(isa.target, ours, theirs) == [text]:
            tally.add(
                "encoded otherwise, and LLVM reads only our bytes as that text", count, example
            )
        elif ours and theirs:
            tally.add("encoded wrongly", count, f"{example}: {ours.hex()} {theirs.hex()}")
        else:
            tally.add(
                "refused only by LLVM" if ours else "refused only by us", count, f"{example}: {why}"
            )


def _reads_back(chip: Target, ours: bytes, theirs: bytes) -> list[str]:
    """LLVM's text for our bytes, unless it has the same for its own."""
    if chip.generation < 8:
        return []
    disassemble = llvm.Disassembler(chip.like, chip.wave)
    first, second = (disassemble(int.from_bytes(code, "little"))[0] for code in (ours, theirs))
    return [first] * (first != second)


def random_words(isa: AmdIsa, each: int, seed: int) -> Iterator[int]:
    """For every form, words with random operands and modifiers that we take as valid."""
    rng = random.Random(seed)
    for form in (form for forms in isa.table.blocks().values() for form in forms):
        words = (
            isa.words(_random_word(form, rng).to_bytes(20, "little"))[0] for _ in range(8 * each)
        )
        valid = (word for word in words if not isa.text(word).startswith(RAW))
        yield from (word for _, word in zip(range(each), valid, strict=False))


def _random_word(form: Form, rng: random.Random) -> int:
    word = form.fill | rng.getrandbits(160) & rng.getrandbits(160) & form.claimed
    for choice in form.choices:
        values = [value for value, text in enumerate(choice.texts) if text is not None]
        if choice.pick(word) is None or rng.random() < 0.5:
            word = choice.bits.write(word, rng.choice(values))
    for token in form.tokens:
        if isinstance(token, Source):
            is_vector = token.kinds[0] in "va" and (len(token.field) < 9 or rng.random() < 0.6)
            codes = [c for c in _CODES if token.kind(c) in token.kinds] or _CODES
            code = (
                256 + rng.randrange(0, 200, rng.choice([1, 2])) if is_vector else rng.choice(codes)
            )
            word = token.field.write(word, code & token.field.ones)
            if rng.random() < 0.3:
                word = token.literal.write(word, rng.choice(_LITERALS))
        elif isinstance(token, Number) and token.names and rng.random() < 0.5:
            word = token.bits.write(word, rng.choice(list(token.names)))
    return word & ~form.mask | form.match


def compare_forms(chip: Target, each: int, seed: int) -> Tally:
    """Words of every form. LLVM cannot print gfx6 and gfx7, so there only the bytes count."""
    isa, tally = instruction_set(chip), Tally()
    words = list(random_words(isa, each, seed))
    disassemble = llvm.Disassembler(chip.like, chip.wave) if chip.generation >= 8 else None
    for word in words:
        tally.add("instructions")
        if disassemble and (theirs := disassemble(word)[0]) != isa.text(word):
            tally.add(
                "printed otherwise", 1, f"{chip.table} {word:#x}: {theirs} | {isa.text(word)}"
            )
    _compare_encodings(isa, Counter(map(isa.text, words)), tally)
    return tally
