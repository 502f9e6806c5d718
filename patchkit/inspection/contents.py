"""What `dump` shows, as plain data: each part is a list of rows with the same keys."""

import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from patchkit.binary import Binary
from patchkit.elf.schema import ET_REL, SectionType
from patchkit.inspection.addresses import debug_extents, held_addresses
from patchkit.names import demangle
from patchkit.nvidia import resources
from patchkit.nvidia.attributes import Attribute, Format
from patchkit.nvidia.cubin import SHT_COMPAT, SHT_INFO, Cubin, bank_number
from patchkit.nvidia.notes import describe_note
from patchkit.nvidia.relocations import addend_of, relocation_type
from patchkit.nvidia.routine import CubinRoutine

Row = dict[str, Any]
Routines = list[CubinRoutine]
FORMAT_VERSION = 1
_SYMBOL_TYPES = {0: "NOTYPE", 1: "OBJECT", 2: "FUNC", 3: "SECTION", 4: "FILE", 13: "CUDA_OBJECT"}
_BINDINGS = {0: "LOCAL", 1: "GLOBAL", 2: "WEAK"}
_SECTION_TYPES = {kind.value: kind.name for kind in SectionType} | {
    SHT_INFO: "CUDA_INFO",
    SHT_COMPAT: "CUDA_COMPAT",
}


def contents(binary: Binary, parts: Sequence[str], patterns: Sequence[str] = ()) -> dict[str, Any]:
    image = binary.cubin.image
    routines = binary.routines_of(binary.select(*patterns)) if patterns else binary.routines
    found: dict[str, Any] = {
        "format": FORMAT_VERSION,
        "arch": binary.arch,
        "class": f"ELF{image.schema.bits}",
        "abi": image.abi_version,
        "type": "ET_REL" if image.header.type == ET_REL else "ET_EXEC",
        "kernels": list(_kernels(binary, routines)),
    }
    for part in parts:
        found |= {name: list(rows(binary, routines)) for name, rows in PARTS[part].items()}
    return found


def _kernels(binary: Binary, routines: Routines) -> Iterator[Row]:
    sizes = {section.name: section.header.size for section in binary.cubin.image.sections}
    for function in (routine.function for routine in routines):
        yield {
            "kind": "kernel" if function.is_kernel else "function",
            "bytes": function.section.file_size,
            "registers": function.registers,
            "barriers": resources.barriers_declared(function),
            "shared": sizes.get(f".nv.shared.{function.name}", 0),
            "parameters": len(function.parameters),
            "name": function.name,
            "demangled": demangle(function.name),
        }


def _others(binary: Binary, routines: Routines) -> set[int]:
    """The code sections that were not asked for."""
    return {routine.function.section.index for routine in set(binary.routines) - set(routines)}


def _attributes(binary: Binary, routines: Routines) -> Iterator[Row]:
    cubin, others = binary.cubin, _others(binary, routines)
    owners = {routine.function.info: routine.name for routine in routines}
    for section in cubin.image.of_type(SHT_INFO, SHT_COMPAT):
        for attribute in cubin.attributes(section) if section.header.info not in others else ():
            yield {
                "section": section.name,
                "kernel": owners.get(section),
                "id": attribute.id,
                "attribute": attribute.full_name,
                "value": attribute_value(cubin, attribute),
            }


def attribute_value(cubin: Cubin, attribute: Attribute) -> Any:
    """Nothing, a number, fields, a list of fields, or hexadecimal bytes if not understood."""
    kind, entries = attribute.kind, attribute.entries
    if attribute.format != Format.PAYLOAD:
        return None if attribute.format == Format.NONE else attribute.value
    if entries is None or not kind:
        return attribute.payload.hex()
    symbols = cubin.image.symbols
    for entry in entries:
        for name in kind.having("symbol"):
            entry[name] = symbols[entry[name]].name if entry[name] < len(symbols) else entry[name]
        entry.update({name: list(entry[name]) for name in kind.having("target")})
    if kind.head:
        return {kind.head: struct.unpack_from("<I", attribute.payload)[0], "entries": entries}
    return entries if kind.is_list else entries[0]


def _sections(binary: Binary, _: Routines) -> Iterator[Row]:
    for section in binary.cubin.image.sections[1:]:
        header = section.header
        fields = ("flags", "offset", "size", "link", "info", "alignment")
        kind = _SECTION_TYPES.get(header.type, hex(header.type))
        yield {
            "index": section.index,
            "type": kind,
            **{f: getattr(header, f) for f in fields},
            "name": section.name,
        }


def _symbols(binary: Binary, _: Routines) -> Iterator[Row]:
    for symbol in binary.cubin.image.symbols[1:]:
        yield {
            "index": symbol.number,
            "type": _SYMBOL_TYPES.get(symbol.type, str(symbol.type)),
            "binding": _BINDINGS.get(symbol.entry.info >> 4, str(symbol.entry.info >> 4)),
            "section": symbol.section,
            "value": symbol.value,
            "size": symbol.size,
            "name": symbol.name,
            "demangled": demangle(symbol.name),
        }


def _relocations(binary: Binary, _: Routines) -> Iterator[Row]:
    image = binary.cubin.image
    for relocation in image.relocations:
        yield {
            "offset": relocation.offset,
            "type": relocation_type(relocation.type).name,
            "addend": addend_of(image, relocation),
            "section": image.section(relocation.table.header.info).name,
            "symbol": relocation.symbol.name,
        }


def _banks(binary: Binary, routines: Routines) -> Iterator[Row]:
    others = _others(binary, routines)
    for section in binary.cubin.image.sections:
        if (bank := bank_number(section)) is not None and section.header.info not in others:
            yield {
                "bank": bank,
                "size": section.header.size,
                "section": section.name,
                "data": section.data.hex(),
            }


def _constants(binary: Binary, _: Routines) -> Iterator[Row]:
    for name, constant in binary.constants.items():
        where = {"bank": constant.bank, "offset": constant.offset, "size": constant.size}
        yield {
            **where,
            "name": name,
            "demangled": demangle(constant.name),
            "data": constant.data.hex(),
        }


def _notes(binary: Binary, _: Routines) -> Iterator[Row]:
    for note in binary.cubin.image.notes:
        yield {
            "section": note.section.name,
            "owner": note.owner,
            "type": note.type,
            "value": describe_note(note),
        }


def _references(binary: Binary, routines: Routines) -> Iterator[Row]:
    held = {routine.function.section.index: list(held_addresses(routine)) for routine in routines}
    for section, extent in debug_extents(binary.cubin):
        held.get(section, []).append(extent)
    for routine in routines:
        for kind, holder, address in held[routine.function.section.index]:
            yield {"kernel": routine.name, "address": address, "kind": kind, "holder": holder}


PARTS: dict[str, dict[str, Callable[[Binary, Routines], Iterator[Row]]]] = {
    "eiattr": {"eiattr": _attributes},
    "sections": {"sections": _sections},
    "symbols": {"symbols": _symbols, "relocations": _relocations},
    "banks": {"banks": _banks, "constants": _constants},
    "notes": {"notes": _notes},
    "refs": {"refs": _references},
}
