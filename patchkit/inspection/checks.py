"""What `verify` checks: structure, code addresses, resource counts and hazards."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from math import prod

from patchkit.analysis.program import Program
from patchkit.binary import Binary
from patchkit.elf.schema import SectionType
from patchkit.emit.report import printable
from patchkit.errors import PatchkitError
from patchkit.inspection.addresses import debug_extents, held_addresses
from patchkit.kernel import Kernel
from patchkit.nvidia import resources
from patchkit.nvidia.attributes import entries_of
from patchkit.nvidia.cubin import SHT_COMPAT, SHT_INFO, Cubin
from patchkit.nvidia.function import REGISTERS_SHIFT, Function
from patchkit.nvidia.hazards.check import hazards
from patchkit.nvidia.hazards.signals import Controls
from patchkit.nvidia.obstacles import obstacles
from patchkit.nvidia.routine import CubinRoutine
from patchkit.nvidia.sass import SIZE
from patchkit.nvidia.text import Text

# What each list's offsets have to lead to.
_LISTED = {
    "EXIT_INSTR_OFFSETS": ("EXIT",),
    "S2RCTAID_INSTR_OFFSETS": ("S2R",),
    "SYSCALL_OFFSETS": ("CALL",),
    "INDIRECT_BRANCH_TARGETS": ("BRX", "BRXU", "JMX", "JMXU"),
}


def findings(
    binary: Binary, kernels: Iterable[Kernel] | None = None
) -> tuple[list[str], list[str]]:
    """The problems, and notes on what may be sound: what stops code from moving, for one."""
    binary.cubin.isa  # noqa: B018 (a target without tables is refused, not found faulty)
    problems: list[str] = []
    notes: list[str] = []

    def collect(found: list[str], prefix: str, *checks: Iterator[str]) -> None:
        try:
            for check in checks:
                found.extend(prefix + finding for finding in check)
        except PatchkitError as error:
            problems.append(prefix + str(error))

    collect(problems, "", _structure(binary.cubin), _debug_tables(binary.cubin))
    for routine in binary.routines if kernels is None else binary.routines_of(kernels):
        prefix = f"{printable(routine.name)}: "
        collect(notes, prefix, _obstacles(routine))
        collect(problems, prefix, _function(routine, notes))
    return list(dict.fromkeys(problems)), notes


def _structure(cubin: Cubin) -> Iterator[str]:
    image = cubin.image
    for section in image.sections:
        header, name = section.header, printable(section.name)
        if header.link >= len(image.sections):
            yield f"section {name} is linked to section {header.link}, which does not exist"
        if section.file_size and header.alignment > 1 and header.offset % header.alignment:
            yield f"section {name} is not aligned to {header.alignment} bytes"
        if header.type in (SHT_INFO, SHT_COMPAT):
            cubin.attributes(section)
    solid = sorted(
        {(s.header.offset, s.header.offset + s.file_size) for s in image.sections if s.file_size}
    )
    for (_, end), (start, later_end) in pairwise(solid):
        if start < end < later_end:
            yield f"two sections overlap in part, at {start:#x}"
    for segment in image.segments:
        if segment.offset + segment.file_size > len(image.data):
            yield f"the segment at {segment.offset:#x} lies past the end of the file"
    for relocation in image.relocations:
        section = image.section(relocation.table.header.info)
        if section.header.type != SectionType.NOBITS and relocation.offset >= section.header.size:
            yield f"a relocation lies past the end of section {printable(section.name)}"


def _debug_tables(cubin: Cubin) -> Iterator[str]:
    for index, (kind, holder, address) in debug_extents(cubin):
        section = cubin.image.section(index)
        if section.is_code and (address % SIZE or address > section.file_size):
            yield f"{holder} ({kind}) names {address:#x}, outside {printable(section.name)}"


def _obstacles(routine: CubinRoutine) -> Iterator[str]:
    for obstacle in obstacles(routine.function, routine.function.text()):
        yield f"code cannot move, because {obstacle}"


def _function(routine: CubinRoutine, notes: list[str]) -> Iterator[str]:
    function, text = routine.function, routine.function.text()
    yield from routine.references.obstacles
    for kind, holder, address in held_addresses(routine):
        if address % SIZE or not 0 <= address <= len(text.code):
            yield f"{printable(holder)} ({kind}) names {address:#x}, where no instruction starts"
    if function.is_kernel and function.symbol and function.symbol.size not in (0, len(text.code)):
        yield f"its symbol has {function.symbol.size} bytes, but its code {len(text.code)}"
    yield from _lists(function, text)
    program = routine.program()
    yield from _resources(function, text, program)
    is_hand_written = function.cubin.is_hand_assembled
    for hazard in hazards(Controls(program), routine.isa.timing, is_hand_written=is_hand_written):
        if hazard.doubt:
            notes.append(f"{printable(routine.name)}: {hazard.text}. {hazard.doubt}")
        else:
            yield hazard.text


def _lists(function: Function, text: Text) -> Iterator[str]:
    for name, opcodes in _LISTED.items():
        listed = {entry["offset"] for entry in entries_of(function.attributes, name)}
        present = {index * SIZE for index in text.find(*opcodes)}
        for address in sorted(listed - present):
            yield f"EIATTR_{name} lists {address:#x}, which is no {opcodes[0]}"
        for address in sorted(present - listed) if name == "EXIT_INSTR_OFFSETS" and listed else ():
            yield f"EIATTR_{name} lacks the EXIT at {address:#x}"


def _resources(function: Function, text: Text, program: Program) -> Iterator[str]:
    declared = function.registers
    reallocated = [op.immediate or 0 for op in text.find("USETMAXREG").values()]
    needed = resources.registers_needed(program.usages[:-1])
    if declared and needed > max([declared, *reallocated]):
        highest = needed - resources.SPARE_REGISTERS
        yield f"it uses R{highest}, which takes {needed} registers, but declares {declared}"
    copies = {function.section.header.info >> REGISTERS_SHIFT, function.recorded_registers} - {0}
    if len(copies) > 1:
        yield f"its two register counts differ: {min(copies)} and {max(copies)}"
    numbered = [op for op in text.find("BAR").values() if " 0x" in op.spelling.partition(",")[0]]
    needed, declared_barriers = (
        resources.barriers_needed(numbered),
        resources.barriers_declared(function),
    )
    if function.is_kernel and needed > declared_barriers:
        yield f"it uses barrier {needed - 1}, but declares {declared_barriers} barriers"
    for bound in entries_of(function.attributes, "REQNTID"):
        if prod(bound.values()) > resources.largest_block(declared):
            yield f"{prod(bound.values())} threads cannot launch with {declared} registers"
