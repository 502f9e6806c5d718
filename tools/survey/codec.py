"""The decoder, encoder and def/use against nvdisasm."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from random import Random

import patchkit
from patchkit.codec.form import Form
from patchkit.codec.pieces import Field
from patchkit.nvidia.control import REUSE, SCHEDULE, visible
from patchkit.nvidia.sass import SIZE, Sass, sass
from tools.corpus import read_cubin
from tools.derive.probing import CONTROL, OPCODE_MASK, PROBED_MASK, is_valid
from tools.life_ranges import life_ranges
from tools.survey.tally import Tally
from tools.vendor import disassemble

NOT_VALID = "printed, though nvdisasm rejects it"
CALLS = "calls, for which it shows the calling convention"
_HAS_DESCRIPTOR = 1 << 76


def words_of(cubins: Iterable[Path]) -> Counter[int]:
    words: Counter[int] = Counter()
    for path in cubins:
        cubin = read_cubin(path)
        for section in cubin.code_sections:
            words.update(cubin.isa.words(section.data))
    return words


def compare_words(arch: str, words: Mapping[int, int], *, compiled: bool) -> Tally:
    """Print each word, and encode nvdisasm's text for it. `words` says how often each occurs.

    nvdisasm has to read our encoding as the same text. For `compiled` words it also has to be the
    same bits, apart from the two things that text cannot hold: a descriptor and a NaN's payload.
    """
    isa, tally = sass(arch), Tally()
    texts = disassemble(list(words), arch)
    encoded: dict[int, int] = {}
    for index, ((word, count), theirs) in enumerate(zip(words.items(), texts, strict=True)):
        ours = isa.text(word, index * SIZE)
        if not compiled and not is_valid(theirs):
            if not ours.startswith(".raw"):
                tally.add(
                    NOT_VALID,
                    count,
                    f"{arch} {word:#x} {ours} | {theirs}",
                )
            continue
        tally.add("instructions", count)
        if ours != theirs:
            tally.add("printed differently", count, f"{arch} {word:#x} {ours} | {theirs}")
        try:
            encoded[index] = isa.parse(theirs or "", "", index * SIZE).word
        except patchkit.AssemblyError as error:
            tally.add("refused", count, f"{arch} {theirs}: {str(error)[:80]}")
    again = disassemble([encoded.get(index, word) for index, word in enumerate(words)], arch)
    for index, (word, count) in enumerate(words.items()):
        if index not in encoded:
            continue
        untold = _untold(isa, word) | _untold(isa, encoded[index])
        differing = (visible(word) ^ encoded[index]) & ~SCHEDULE.mask & ~untold
        if again[index] != texts[index]:
            tally.add("encoded wrongly", count, f"{arch} {texts[index]} | {again[index]}")
        elif compiled and differing:
            tally.add(
                "encoded with other unprinted bits", count, f"{arch} {texts[index]} {differing:#x}"
            )
    return tally


def _untold(isa: Sass, word: int) -> int:
    form = isa.operation(word).form
    fields = (
        [*form.hidden.values(), *(f for f in form.fields if "NAN" in f.show(f.value(word)))]
        if form
        else []
    )
    untold = sum(field.bits.mask for field in fields)
    # Nor does the text say whether a copy has a descriptor at all. cuBLAS has both kinds.
    if form and form.mnemonic == "LDGSTS" and isa.name[:4] == "sm_8":
        untold |= _HAS_DESCRIPTOR
    # Reuse flags that do not print are control bits like any other.
    return untold | REUSE.mask & ~(form.claimed if form else 0)


def random_encodings(arch: str, each: int, seed: int) -> dict[int, int]:
    """Words of every form, with registers that hardware accepts and every other bit at random."""
    isa, random = sass(arch), Random(seed)
    forms = [form for block in isa.table.blocks().values() for form in block if form.pieces]
    words = (_random_encoding(form, random) for form in forms for _ in range(each))
    return dict.fromkeys((word | CONTROL for word in words if word), 1)


def _random_encoding(form: Form, random: Random) -> int | None:
    for _ in range(200):
        word = form.match | random.getrandbits(128) & PROBED_MASK & ~form.mask
        for choice in form.choices:
            word = word & ~choice.bits.mask | random.choice(
                random.choice([*choice.bits_by_text.values()])
            )
        for field in form.fields:
            if not field.file and random.random() < 0.2:
                word = field.bits.write(word, random.choice((0, 1, field.bits.ones)))
        for field in form.register_fields:
            assert field.file
            number = (
                field.file.zero if random.random() < 0.15 else random.randrange(field.file.size)
            )
            with suppress(patchkit.AssemblyError):
                word = word & ~field.bits.mask | field.place(_legal(field, word, number))
        if form.accepts(word) and all(_is_legal(field, word) for field in form.register_fields):
            return word
    return None


def _legal(field: Field, word: int, number: int) -> int:
    assert field.file
    return (
        number
        if number == field.file.zero or field.use(word)[1] < 2
        else number // 4 * 4 + field.bias % 4
    )


def _is_legal(field: Field, word: int) -> bool:
    try:
        field.parse(field.show(field.value(word)), field.use(word)[1])
    except patchkit.AssemblyError:
        return False
    return True


def blind_words(arch: str, each: int, seed: int) -> dict[int, int]:
    """Random bits behind every opcode, chosen without the forms, to find what those lack."""
    random, opcodes = Random(seed), sass(arch).table.blocks()
    counts = {code: each if code in opcodes else 2 for code in range(1, OPCODE_MASK + 1)}
    masks = (
        PROBED_MASK & random.getrandbits(128) & (random.getrandbits(128) | -(n % 2)) | code
        for code, count in counts.items()
        for n in range(count)
    )
    return dict.fromkeys((word | CONTROL for word in masks), 1)


def compare_effects(path: Path, nvdisasm: str | Path = "nvdisasm") -> Tally:
    """Def/use against `nvdisasm -plr`, which shows less in a few known ways."""
    cubin, tally = read_cubin(path), Tally()
    words = {section.name: cubin.isa.words(section.data) for section in cubin.code_sections}
    for section, address, marks in life_ranges(path, nvdisasm):
        operation = cubin.isa.operation(words[section][address // SIZE])
        if operation.opcode == "CALL":
            tally.add(CALLS)
            continue
        # It has no column for convergence barriers or past UR62, and does not look into PR.
        unseen = {"B"} | ({"P", "UP"} if "PR," in operation.spelling else set())
        ours = [
            {
                (r.file, r.number)
                for r in registers
                if r.file not in unseen and not (r.file == "UR" and r.number > 62)
            }
            for registers in operation.effects
        ]
        # It marks the predicate that a load takes as written too.
        ours[1] |= {(r.file, r.number) for group in operation.registers("x", ("P",)) for r in group}
        theirs = [
            {r for r, mark in marks.items() if mark in letters and r[0] not in unseen}
            for letters in ("rx", "wx")
        ]
        tally.add("instructions")
        if ours != theirs:
            differing = sorted((ours[0] ^ theirs[0]) | (ours[1] ^ theirs[1]))
            tally.add("with other def/use", 1, f"{cubin.arch} {operation.spelling} {differing[:6]}")
    return tally
