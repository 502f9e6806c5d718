"""Where each encoding family keeps its fields, as AMD's ISA manuals give it.

These are only places to look. Which fields an opcode has, their widths, types and spellings are
what the learner finds out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from patchkit.amd.codec.patterns import Size
from patchkit.amd.codec.table import fixed_bits
from patchkit.amd.targets import Target

NO_RESULT = "0-7=7e"
"""From gfx10 on, v_cmpx writes only EXEC. LLVM wants its code here, and used to write zero."""


class Shape(NamedTuple):
    """One way to fill a family's words."""

    operands: Sequence[str] = ()
    """A name and bits, then scales, and bits that may modify the operand."""
    numbers: Sequence[str] = ()
    groups: Sequence[str] = ()
    """Bits that are tried together at every value, or at those below a limit."""
    splits: Sequence[Sequence[str]] = ()
    """Each combination of one setting from each list may be a form of its own."""


@dataclass
class Family:
    name: str
    fixed: str
    key: str
    size: int
    shapes: Sequence[Shape]
    longer: Sequence[tuple[str, int]] = ()
    """Settings that make a word longer, with the size."""

    @cached_property
    def sizes(self) -> list[Size]:
        rules = [*self.longer, ("", self.size)]
        return [Size(size, *fixed_bits([self.fixed, *rule.split()])) for rule, size in rules]

    def size_of(self, word: int) -> int:
        return next(rule.size for rule in self.sizes if word & rule.mask == rule.match)

    def holds(self, word: int) -> bool:
        return word & self.sizes[-1].mask == self.sizes[-1].match

    @cached_property
    def key_mask(self) -> int:
        return fixed_bits([self.fixed, f"{self.key}=0"])[0]

    def opcodes(self) -> Iterator[int]:
        """The words with nothing set but the family's bits and a key."""
        for key in range(1 << fixed_bits([f"{self.key}=0"])[0].bit_count()):
            yield fixed_bits([self.fixed, f"{self.key}={key:x}"])[1]


def family_of(target: Target, word: int) -> Family:
    return next(family for family in families(target) if family.holds(word))


@cache
def families(target: Target) -> list[Family]:
    """The special ones come before those whose fixed bits they share."""
    return [*_scalar(target.generation), *_vector(target), *_memory(target)]


def _values(bits: str, *values: int) -> list[str]:
    return [f"{bits}={value:x}" for value in values]


def _longer(size: int, *settings: str) -> list[tuple[str, int]]:
    return [(setting, size) for setting in settings]


def _scalar(generation: int) -> Iterator[Family]:
    destination, first, second = "sdst 16-22", "src0 0-7", "src1 8-15"
    immediate, constant = "immediate 0-15", "constant 32-63"
    literals = _longer(8, "0-7=ff", "8-15=ff")
    yield Family(
        "SOP1", "23-31=17d", "8-15", 4, [Shape([destination, first], ["message 0-7"])], literals[:1]
    )
    yield Family("SOPC", "23-31=17e", "16-22", 4, [Shape([first, second], ["mode 8-15"])], literals)
    yield Family("SOPP", "23-31=17f", "16-22", 4, [Shape([], [immediate])])
    with_word = _values(
        "23-27", 0x13 if generation > 10 else 0x14 if generation in (8, 9) else 0x15
    )
    shape = Shape([destination], [immediate, constant])
    yield Family("SOPK", "28-31=b", "23-27", 4, [shape], _longer(8, *with_word))
    literals += _longer(8, *_values("23-29", 0x45, 0x46) * (generation > 10))
    yield Family(
        "SOP2", "30-31=2", "23-29", 4, [Shape([destination, first, second], [constant])], literals
    )

    base, literal = "sbase 0-5 scale=2", _longer(8, "0-8=ff") * (generation == 7)
    operands = ["sdata 6-12", base, "soffset 57-63"]
    if generation < 8:
        yield Family("SMEM", "27-31=18", "22-26", 4, [], literal)
    elif generation < 10:
        numbers = ["probe 6-12", "offset 32-52" if generation == 9 else "offset 32-51"]
        splits = [["17=1 14=0", "17=0 14=0", "17=1 14=1"][: generation - 6]]
        shape = Shape([*operands, "soffset 32-38"], numbers, ["16"], splits)
        yield Family("SMEM", "26-31=30", "18-25", 8, [shape])
    elif generation < 12:
        splits = [[f"57-63={0x7D - (generation == 11):x}", ""]]
        shape = Shape(operands, ["probe 6-12", "offset 32-52"], ["13", "14", "16"], splits)
        yield Family("SMEM", "26-31=3d", "18-25", 8, [shape])
    else:
        shape = Shape(
            operands,
            ["probe 6-12", "probe 6-10", "probe 6-8", "offset 32-55"],
            ["20", "21-24"],
            [["57-63=7c", ""]],
        )
        yield Family("SMEM", "26-31=3d", "13-18", 8, [shape])


def _lanes(
    source: str, at: int, generation: int, plain: Shape, operands: list[str]
) -> Iterator[Shape]:
    """DPP and DPP8: the first source moves to a word that starts at bit `at`."""
    groups = [f"{at + 8}-{at + 16}", *(str(at + bit) for bit in (18, 19))]
    groups += [f"{at + 24}-{at + 27}", f"{at + 28}-{at + 31}"]
    yield Shape(
        operands,
        plain.numbers,
        [*plain.groups, *groups],
        [[f"{source}=fa {at + 8}-{at + 16}=151", f"{source}=fa"][::-1]],
    )
    if generation >= 10:
        low = int(source.partition("-")[0])
        numbers = [*plain.numbers, f"lanes {at + 8}-{at + 31}"]
        yield Shape(operands, numbers, [*plain.groups, f"{low}-{low + 1}"], [[f"{source}=e9"]])


def _short_vector(name: str, generation: int) -> list[Shape]:
    destination = ["vdst 17-24 hi=24"] * (name != "VOPC")

    def second(marks: str = "") -> list[str]:
        return [f"src1 9-16 hi=16 {marks}"] * (name != "VOP1")

    plain = Shape([*destination, "src0 0-8 hi=7", *second()], ["constant 32-63"] * (name == "VOP2"))
    shapes: list[Shape] = []
    if generation >= 8:
        operands = [*destination, "src0 32-39 hi=39 neg=52 abs=53", *second("neg=54 abs=55")]
        shapes += _lanes("0-8", 32, generation, Shape(), operands)
    if 8 <= generation <= 10:
        operands = [*destination, "src0 32-39 sext=51 neg=52 abs=53 scalar=55"]
        operands += second("sext=59 neg=60 abs=61 scalar=63")
        groups, splits = ["48-50 7", "56-58 7"], [["0-8=f9"]]
        if name == "VOPC" and generation > 8:
            operands, splits = ["sdst 40-46", *operands], [*splits, ["47=0 40-46=0", "47=1"]]
        else:
            groups += ["40-42 7", "43-44 3", "45", "46-47"]
            # A result of two registers has to be written whole.
            splits += [["", "40-42=6"]] * (name == "VOP1" and generation == 9)
        shapes.append(Shape(operands, [], groups, splits))
    return [*shapes, plain]


def _vector(target: Target) -> Iterator[Family]:
    generation = target.generation
    extensions = [0xF9] * (8 <= generation <= 10) + [0xFA] * (generation >= 8)
    extensions += [0xE9, 0xEA] * (generation >= 10)
    longer = _longer(8, *_values("0-8", 0xFF, *extensions))
    with_word = {8: (0x17, 0x18, 0x24, 0x25), 9: (0x17, 0x18, 0x24, 0x25)}.get(generation) or (
        (0x20, 0x21) * (generation <= 10) + (0x2C, 0x2D, 0x37, 0x38) * (generation >= 10)
    )
    yield Family("VOP1", "25-31=3f", "9-16", 4, _short_vector("VOP1", generation), longer)
    yield Family("VOPC", "25-31=3e", "17-24", 4, _short_vector("VOPC", generation), longer)
    longer = longer + _longer(8, *_values("25-30", *with_word))
    yield Family("VOP2", "31=0", "25-30", 4, _short_vector("VOP2", generation), longer)
    yield from _long_vector(target)
    if generation <= 10:
        shape = Shape(["vdst 18-25", "src0 0-7"], ["slot 0-7", "attribute 8-15"])
        yield Family(
            "VINTRP", "26-31=35" if generation in (8, 9) else "26-31=32", "16-17", 4, [shape]
        )
        return
    sources = [f"src{n} {32 + 9 * n}-{40 + 9 * n} neg={61 + n} hi={11 + n}" for n in range(3)]
    shape = Shape(["vdst 0-7 hi=14", *sources], [], ["8-10", "11-14", "15"])
    yield Family("VINTERP", "24-31=cd", "16-22", 8, [shape])
    shape = Shape(["vdst 0-7"], ["attribute 8-15"], ["16-19", "23"])
    yield Family("LDSDIR", "24-31=ce", "20-21", 4, [shape])
    operands = ["vdst 56-63", "src0 0-8", "src1 9-16", "src0y 32-40", "src1y 41-48"]
    shape = Shape(["vdsty 56,49-55 invert=1", *operands], ["constant 64-95"])
    literals = ["0-8=ff", "32-40=ff", *_values("17-21", 1, 2), *_values("22-25", 1, 2)]
    yield Family("VOPD", "26-31=32", "17-25", 8, [shape], _longer(12, *literals))


def _long_vector(target: Target) -> Iterator[Family]:
    generation = target.generation
    fields = ["32-40", "41-49", "50-58"]
    codes = _values(fields[0], 0xFA, 0xE9, 0xEA) * (generation > 10)
    longer = _longer(12, *(f"{bits}=ff" for bits in fields), *codes) * (generation >= 10)

    def shapes(marks: list[str], rest: Shape) -> list[Shape]:
        def operands(first: str) -> list[str]:
            own = (f"src{n} {bits} {marks[n]}" for n, bits in enumerate([first, *fields[1:]]))
            return [*rest.operands, *own]

        lanes = _lanes(fields[0], 64, generation, rest, operands("64-71")) if codes else ()
        own = [*lanes, rest._replace(operands=operands(fields[0]))]
        return (
            [shape._replace(splits=[*shape.splits, ["", NO_RESULT]]) for shape in own]
            if generation >= 10
            else own
        )

    if generation >= 9:
        marks = [f"neg={61 + n} abs={8 + n} acc={(59, 60, 15)[n]}" for n in range(3)]
        rest = Shape(["vdst 0-7 acc=15"], [], ["8-10", "11-13", "14,59-60", "15", "61-63"])
        own = shapes(marks, rest)
        if generation >= 12:  # where op_sel_hi means nothing, it has to be all ones
            own += [shape._replace(splits=[*shape.splits, ["14=1 59-60=3"]]) for shape in own]
        if target.cdna:  # a matrix operation keeps other things in the same bits
            groups = ["8-10", "11-14", "61-63"]
            own.insert(
                0,
                own[0]._replace(groups=groups, splits=[_values("22", 1) + _values("21,20,19", 7)]),
            )
        if target.cdna >= 4:  # with a prefix that loads scales, it is one instruction of 16 bytes
            operands = ["vdst 64-71 acc=79", "src0 96-104 acc=123", "src1 105-113 acc=124"]
            operands += ["src2 114-122 acc=79", "scale0 32-40", "scale1 41-49"]
            scaled = [f"16-22=2c 75=1 80-95={opcode:x}" for opcode in (0xD3AD, 0xD3AE)]
            own.insert(0, Shape(operands, [], ["11-12", "59-60", "72-74", "125-127"], [scaled]))
            longer = _longer(16, *scaled)
        fixed = "23-31=1a7" if generation == 9 else "23-31=198"
        yield Family("VOP3P", fixed, "16-22", 8, own, longer)
    marks = [f"neg={61 + n} sext={61 + n} abs={8 + n} hi={11 + n}" for n in range(3)]
    numbers = ["table 61-63,8-10,59-60", "attribute 38-39,32-37", "slot 41-49"]
    rest = Shape(["vdst 0-7 hi=14", "sdst 8-14"], numbers, ["11-14", "15", "59-60", "40"])
    fixed, key = (
        "26-31=35" if generation >= 10 else "26-31=34",
        "16-25" if generation >= 8 else "17-25",
    )
    yield Family("VOP3", fixed, key, 8, shapes(marks, rest), longer * (generation >= 10))


def _memory(target: Target) -> Iterator[Family]:
    generation = target.generation
    is_vega = generation in (8, 9)
    shared, acc = "16" if is_vega else "17", " acc=25" * target.is_unified
    operands = [
        "vaddr 32-39",
        *(
            f"{name} {bits}{acc}"
            for name, bits in (("vdata", "40-47"), ("vdata1", "48-55"), ("vdst", "56-63"))
        ),
    ]
    shape = Shape(
        operands, ["offset 0-15", "offset0 0-7", "offset1 8-15"], [shared], [_values(shared, 0, 1)]
    )
    yield Family("DS", "26-31=36", "17-24" if is_vega else "18-25", 8, [shape])
    sources = [f"src{n} {32 + 8 * n}-{39 + 8 * n}" for n in range(4)]
    splits = [_values("0-3", *range(16)), _values("10", *range(1 + (generation <= 10)))]
    shape = Shape(sources, ["export 4-9"], ["10", "11", "12", "13"], splits)
    yield Family("EXP", "26-31=31" if is_vega else "26-31=3e", "", 8, [shape])
    yield from _rdna4_memory() if generation >= 12 else _older_memory(target)


def _older_memory(target: Target) -> Iterator[Family]:
    generation, acc = target.generation, " acc=55" * target.is_unified
    operands = ["vaddr 32-39", f"vdata 40-47{acc}", "srsrc 48-52 scale=4", "soffset 56-63"]
    indexing = "54-55" if generation == 11 else "12-13"
    groups = [
        indexing,
        "14",
        "15",
        "16",
        "17",
        "53",
        *(["12", "13"] if generation == 11 else ["54", "55"]),
    ]
    splits = [_values(indexing, 0, 1), _values("16", 0, 1), _values("14", 0, 1)]
    shape = Shape(operands, ["offset 0-11"], groups, splits)
    yield Family("MUBUF", "26-31=38", "18-25" if generation >= 10 else "18-24", 8, [shape])
    splits = [splits[0], _values("53", 0, 1)]
    shape = Shape(operands, ["offset 0-11"], [*groups, "19-25"], splits)
    yield Family("MTBUF", "26-31=3a", "15-18" if generation in (8, 9, 11) else "16-18", 8, [shape])
    yield _images(target)
    if generation == 6:
        return
    operands = ["vaddr 32-39", f"vdata 40-47{acc}", f"vdst 56-63{acc}", "saddr 48-54"]
    if generation < 9:
        shape = Shape(operands, [], ["16", "17"], [_values("16", 0, 1)])
    elif generation < 11:
        nulls = _values("48-54", *((0x7F,) if generation == 9 else (0x7D, 0x7F)))
        splits = [[*nulls, ""], _values("16", 0, 1), _values("13", 0, 1)]
        offset = "offset 0-12" if generation == 9 else "offset 0-11"
        shape = Shape(operands, [offset], ["12", "13", "16", "17", "25"], splits)
    else:
        splits = [["48-54=7c", ""], _values("14", 0, 1), _values("55", 0, 1)]
        shape = Shape(operands, ["offset 0-12"], ["13", "14", "15"], splits)
    key = "18-24" if generation < 9 else "14-15,18-24" if generation < 11 else "16-24"
    yield Family("FLAT", "26-31=37", key, 8, [shape])


def _images(target: Target) -> Family:
    generation = target.generation
    operands = ["vaddr 32-39", "vdata 40-47" + " acc=16" * target.is_unified, "srsrc 48-52 scale=4"]
    masks = _values("8-11", 1, 3, 15)
    if generation < 10:
        groups = ["8-11,16,63", "7", "12", "13", "14", "15", "17", "25"]
        shape = Shape([*operands, "ssamp 53-57 scale=4"], [], groups, [masks])
        return Family("MIMG", "26-31=3c", "0,18-24", 8, [shape])
    operands += [f"vaddr{n} {56 + 8 * n}-{63 + 8 * n}" for n in range(1, 13)]
    if generation == 10:
        groups = ["8-11,16,63", "3-5,62", "7", "12", "13", "15", "17", "25"]
        splits = [
            _values("1-2", 0, 1, 2, 3),
            _values("3-5,62", *range(16)),
            [masks[0], "8-11=f 12=1 15=1"],
        ]
        shape = Shape([*operands, "ssamp 53-57 scale=4"], [], groups, splits)
        longer = [(f"1-2={n}", 8 + 4 * n) for n in (1, 2, 3)]
        return Family("MIMG", "26-31=3c", "0,18-24", 8, [shape], longer)
    groups = ["8-11,17,53", "2-4,16", "7", "12", "13", "14", "15", "54"]
    splits = [_values("0", 0, 1), _values("2-4,16", *range(16)), [masks[0], "8-11=f 7=1 15=1"]]
    shape = Shape([*operands, "ssamp 58-62 scale=4"], [], groups, splits)
    return Family("MIMG", "26-31=3c", "18-25", 8, [shape], _longer(12, "0=1"))


def _rdna4_memory() -> Iterator[Family]:
    policy, offset, returns = ["7", "50-54"], ["offset 72-95"], _values("52", 0, 1)
    operands = ["vdst 32-39", "vdata 55-62", "vaddr 64-71", "saddr 0-6"]
    shape = Shape(operands, offset, policy, [["0-6=7c", ""], returns, _values("49", 0, 1)])
    yield Family("FLAT", "26-31=3b", "14-21,24-25", 12, [shape])
    operands = ["vdata 32-39", "srsrc 41-47"]
    splits = [_values("62-63", 0, 1), returns]
    shape = Shape(
        [*operands, "vaddr 64-71", "soffset 0-6"], offset, [*policy, "22", "55-61", "62-63"], splits
    )
    yield Family("MUBUF", "26-31=31", "14-21", 12, [shape])
    operands += ["vaddr 64-71", "vaddr1 72-79", "vaddr2 80-87", "vaddr3 88-95"]
    groups = [*policy, "0-2,6", "4"]
    splits = [_values("0-2,6", *range(16)), ["22-25=1", "22-25=f 4=1"]]
    shape = Shape([*operands, "vaddr4 56-63"], [], [*groups, "5,22-25,55"], splits)
    yield Family("MIMG", "26-31=34", "14-21", 12, [shape])
    shape = Shape([*operands, "ssamp 55-61"], [], [*groups, "3,5,22-25", "13", "40"], splits)
    yield Family("MIMG", "26-31=39", "14-21", 12, [shape])
