"""The differences between two binaries, apart from addresses that only shifted."""

from collections.abc import Iterator, Sequence

from patchkit.analysis.alignment import align
from patchkit.asm.places import name_of
from patchkit.binary import Binary
from patchkit.elf.schema import STT_FUNC
from patchkit.emit.report import printable
from patchkit.errors import PatchkitError
from patchkit.inspection.contents import attribute_value
from patchkit.inspection.tables import show
from patchkit.nvidia.control import CONTROL
from patchkit.nvidia.cubin import bank_number, is_mercury
from patchkit.nvidia.references import Place
from patchkit.nvidia.relocations import relocation_type
from patchkit.nvidia.routine import CubinRoutine
from patchkit.nvidia.sass import SIZE

CONTEXT = 2


def differences(first: Binary, second: Binary, patterns: Sequence[str] = ()) -> Iterator[str]:
    if first.arch != second.arch:
        raise PatchkitError(f"the files are for different targets: {first.arch} and {second.arch}")
    chosen = first.routines_of(first.select(*patterns)) if patterns else first.routines
    unmatched: dict[str, list[CubinRoutine]] = {}
    for routine in second.routines:
        unmatched.setdefault(routine.name, []).append(routine)
    for routine in chosen:
        if not unmatched.get(routine.name):
            yield f"only in A: {printable(routine.name)}"
        elif lines := list(_kernel(routine, unmatched[routine.name].pop(0))):
            yield from (f"{printable(routine.name)}:", *lines)
    if not patterns:
        yield from (f"only in B: {printable(name)}" for name, left in unmatched.items() if left)
        yield from _constants(first, second)
        yield from data_differences(first, second)
        counts = [sum(map(is_mercury, binary.cubin.image.sections)) for binary in (first, second)]
        if counts[0] != counts[1]:
            yield f"Mercury sections: {counts[0]} -> {counts[1]}"


def _constants(first: Binary, second: Binary) -> Iterator[str]:
    for name, constant in first.constants.items():
        if (other := second.constants.get(name)) and other.data != constant.data:
            yield f"constant {printable(name)}: {_change(constant.data, other.data)}"


def data_differences(first: Binary, second: Binary) -> Iterator[str]:
    before, after = map(_data_sections, (first, second))
    for name in before | after:
        if name not in before or name not in after:
            yield f"only in {'A' if name in before else 'B'}: section {printable(name)}"
        elif before[name] != after[name]:
            yield f"section {printable(name)}: {_change(before[name], after[name])}"


def _data_sections(binary: Binary) -> dict[str, bytes]:
    """What kernels read and write, with the code addresses in it blanked."""
    cubin = binary.cubin
    sections = {
        section: bytearray(section.data.ljust(min(section.header.size, 1 << 20), b"\0"))
        for section in cubin.image.sections
        if bank_number(section) is not None or section.name.startswith((".nv.global", ".nv.shared"))
    }
    for routine in binary.routines:
        for bank, offset, _, _ in routine.references.tables:
            sections[bank][offset : offset + 4] = bytes(4)
    for relocation in cubin.image.relocations:
        section, kind = (
            cubin.image.section(relocation.table.header.info),
            relocation_type(relocation.type),
        )
        if section in sections and kind.bits and relocation.symbol.type == STT_FUNC:
            kind.write(sections[section], relocation.offset, 0)
    return {section.name: bytes(data) for section, data in sections.items()}


def _change(old: bytes, new: bytes) -> str:
    if len(old) != len(new):
        return f"{len(old)} -> {len(new)} bytes"
    at = next(index for index in range(len(old)) if old[index] != new[index]) // 4 * 4
    return f"at byte {at:#x}, {old[at : at + 16].hex(' ', -4)} -> {new[at : at + 16].hex(' ', -4)}"


class _View:
    """A kernel's words with the code addresses taken out of them."""

    def __init__(self, routine: CubinRoutine) -> None:
        self.routine, self.isa = routine, routine.isa
        self.originals = routine.isa.words(routine.function.section.data)
        self.words = list(self.originals)
        self.places: dict[int, list[Place]] = {}
        for index, (place, addressing, _) in routine.references.operands.items():
            self.words[index] = self.isa.write_address(self.words[index], 0, addressing, 0)
            self.places[index] = [place]
        for index, targets in routine.references.jumps.items():
            self.places.setdefault(index, []).extend(map(Place, targets))
        self.symbols = {
            r.offset // SIZE: (relocation_type(r.type).name, r.symbol.name)
            for r in routine.function.relocations
        }
        # The padding at the end comes and goes with the size.
        while len(self.words) > 1 and self.isa.operation(self.words[-1]).opcode == "NOP":
            self.words.pop()

    def line(self, sign: str, index: int) -> str:
        name = name_of(*self.places[index][0]) if index in self.routine.references.operands else ""
        line = self.isa.line(self.originals[index], index * SIZE, name)
        return f"{sign} /*{index * SIZE:04x}*/  {line}"


def _kernel(first: CubinRoutine, second: CubinRoutine) -> Iterator[str]:
    before, after = _facts(first), _facts(second)
    for name in before | after:
        if before.get(name) != after.get(name):
            yield f"  {name}: {before.get(name, 'absent')} -> {after.get(name, 'absent')}"
    if (
        first.function.section.data != second.function.section.data
        or first.references.jumps != second.references.jumps
    ):
        yield from _hunks(_View(first), _View(second))


def _facts(routine: CubinRoutine) -> dict[str, str]:
    function = routine.function
    facts = {
        "registers": str(function.registers),
        "section flags": hex(function.section.header.flags),
    }
    for attribute in function.attributes:
        if attribute.kind and attribute.kind.having("site"):
            value = f"{len(attribute.entries or ())} listed"
        else:
            value = (
                show("", attribute_value(function.cubin, attribute)).replace("\n", "; ")
                or "present"
            )
        known = facts.get(attribute.full_name)
        facts[attribute.full_name] = f"{known}; {value}" if known else value
    return facts


def _hunks(old: _View, new: _View) -> Iterator[str]:
    pairs = align([word & ~CONTROL for word in old.words], [word & ~CONTROL for word in new.words])
    # How many paired instructions lie before each index: places that agree on it are the same.
    ranks: tuple[dict[int, int], dict[int, int]] = ({}, {})
    count = 0
    for pair in pairs:
        for rank, index in zip(ranks, pair, strict=True):
            if index is not None:
                rank[index] = count
        count += None not in pair

    def meaning(view: _View, rank: dict[int, int], index: int) -> object:
        places = [(rank.get(p.address // SIZE, count), p.side) for p in view.places.get(index, ())]
        return view.words[index], places, view.symbols.get(index)

    changed = {
        row
        for row, (a, b) in enumerate(pairs)
        if a is None or b is None or meaning(old, ranks[0], a) != meaning(new, ranks[1], b)
    }
    shown = {row + step for row in changed for step in range(-CONTEXT, CONTEXT + 1)}
    for row, (a, b) in enumerate(pairs):
        if row in shown and row - 1 not in shown:
            yield "  ..."
        if row in changed:
            yield from (
                view.line(sign, i)
                for sign, view, i in (("-", old, a), ("+", new, b))
                if i is not None
            )
        elif row in shown and b is not None:
            yield new.line(" ", b)
