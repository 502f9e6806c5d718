"""Jump tables and tables of functions, which lie in constant banks with no relocation."""

import re
import struct
from collections.abc import Iterator

from patchkit.elf.image import Section
from patchkit.ir.target import Addressing
from patchkit.nvidia.attributes import entries_of
from patchkit.nvidia.operation import SassOperation
from patchkit.nvidia.references.found import References, TableEntry
from patchkit.nvidia.sass import SIZE
from patchkit.nvidia.text import ENTRY, Holder

_BANK_LOAD = re.compile(r"(?:U?LDCU?|U?MOV|IMAD\.MOV)\S* .*\bc\[(0x\w+)\]\[(.*)\]")
_NULL_POINTER = 1  # the first entry of a table of functions: a misaligned address, which traps
_INDEX_BIAS = 0x8000  # relocatable code adds this to a table's index, and takes it off the offset


def _loads(found: References, index: int, holder: Holder) -> Iterator[tuple[Section, int] | None]:
    """The bank and offset of each load that a value comes from. None for any other origin."""
    for origin, _ in found.text.origins(index, holder):
        match = origin != ENTRY and _BANK_LOAD.fullmatch(found.text.operation(origin).spelling)
        if match and origin in found.relocated:
            symbol = found.relocated[origin].symbol
            yield found.function.cubin.image.section(symbol.section), symbol.value
        elif match and (bank := found.function.bank(int(match[1], 16))):
            offset = int(match[2].rpartition("+")[2], 16) if "0x" in match[2] else 0
            yield bank, offset + _INDEX_BIAS * (offset < 0)
        else:
            yield None


def _words(load: tuple[Section, int] | None, count: int) -> list[int]:
    if not load or not 0 <= load[1] <= load[0].file_size - 4 * count:
        return []
    return list(struct.unpack_from(f"<{count}I", load[0].data, load[1]))


def read_recorded_targets(found: References) -> None:
    """Do this first: the flow of control depends on it."""
    text = found.text
    if not any(op.opcode.startswith(("BRX", "JMX")) for op in text.addressed.values()):
        return
    for entry in entries_of(found.function.attributes, "INDIRECT_BRANCH_TARGETS"):
        index, targets = entry["offset"] // SIZE, list(entry["targets"])
        if index in text.addressed and not any(targets):
            # For sm_90, CUDA 11.8 records only how many there are.
            loads = _loads(found, index, text.addressed[index].pointer or "RZ")
            targets = _words(next(loads, None), len(targets))
        if targets and all(found.is_place(t) and t < len(text.code) for t in targets):
            found.jumps[index] = targets
    text.set_jump_tables({i: [t // SIZE for t in targets] for i, targets in found.jumps.items()})


def follow_indirect_branch(found: References, index: int, operation: SassOperation) -> None:
    is_relocated, targets = index in found.relocated, found.jumps.get(index)
    if is_relocated and not operation.pointer:
        return
    if not targets or not operation.pointer:
        found.obstacle(index, "goes to places that the file does not list")
        return
    if operation.opcode.startswith("BRX") and not is_relocated:
        base = found.text.isa.read_address(
            found.text.word(index), index * SIZE, Addressing.DISTANCE
        )
        found.link_base(index, base, Addressing.DISTANCE)
    for load in _loads(found, index, operation.pointer):
        if load and _words(load, len(targets)) == targets:
            bank, start = load
            found.tables += (
                TableEntry(bank, start + 4 * n, t, "jump table") for n, t in enumerate(targets)
            )
        elif not found.function.has_relocated_table(targets):
            found.obstacle(index, "takes its target from something other than its listed table")


def follow_function_pointer(found: References, call: int, pointer: Holder) -> list[int]:
    """A function pointer indexes a table of local functions. Returns their addresses."""
    starts = {index * SIZE for index in found.text.function_starts} - {0}
    entries: list[TableEntry] = []
    for load in _loads(found, call, pointer):
        table = _functions_around(*load, starts) if load else []
        if not table:
            found.obstacle(call, "takes its target from something other than a table of functions")
        entries += table
    found.tables += entries
    return sorted({entry.address for entry in entries})


def _functions_around(bank: Section, offset: int, starts: set[int]) -> list[TableEntry]:
    """The table at or around an offset: 64-bit entries, a null pointer and then function starts."""
    data = bank.data

    def entry(at: int) -> int:
        return int.from_bytes(data[at : at + 8], "little") if 0 <= at <= len(data) - 8 else 0

    while entry(offset) in starts:
        offset -= 8
    if entry(offset) != _NULL_POINTER:
        return []
    table = []
    while (address := entry(offset := offset + 8)) in starts:
        table.append(TableEntry(bank, offset, address, "function table"))
    return table
