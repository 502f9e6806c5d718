"""Finds the code addresses in a function's instructions, and in the tables that they read.

Plain immediates are found by following values back from the instruction that uses them as an
address, never by what they equal. Whatever cannot be followed becomes an obstacle to moving code.
"""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from patchkit.elf.image import Section
from patchkit.ir.instruction import Side
from patchkit.ir.target import Addressing, Flow
from patchkit.nvidia.attributes import entries_of
from patchkit.nvidia.function import Function
from patchkit.nvidia.operation import SassOperation
from patchkit.nvidia.sass import SIZE
from patchkit.nvidia.text import ENTRY, Holder, Text, constant

_BANK_LOAD = re.compile(r"(?:U?LDCU?|U?MOV|IMAD\.MOV)\S* .*\bc\[(0x\w+)\]\[(.*)\]")
_NULL_POINTER = 1  # the first entry of a table of functions: a misaligned address, which traps
_INDEX_BIAS = 0x8000  # relocatable code adds this to a table's index, and takes it off the offset
_CLOSERS = ("BSYNC", "ENDCOLLECTIVE")


class Place(NamedTuple):
    address: int
    """Of the instruction that it is bound to, if `side` is set."""
    side: Side | None = None


class Operand(NamedTuple):
    place: Place
    addressing: Addressing
    role: str


class TableEntry(NamedTuple):
    bank: Section
    offset: int
    address: int
    role: str


class References:
    def __init__(self, function: Function, text: Text) -> None:
        self._function, self._text = function, text
        self.operands: dict[int, Operand] = {}
        """By the index of their instruction."""
        self.tables: list[TableEntry] = []
        self.jumps: dict[int, list[int]] = {}
        """The addresses that each indirect branch, or call that is really a jump, may go to."""
        self.obstacles: list[str] = []
        self._return_registers: dict[int, set[Holder] | None] = {}

        self._relocated = relocated = function.relocated_operands()
        self._read_recorded_targets()
        for index, operation in text.addressed.items():
            if index not in relocated:
                self._operand(index, operation)
        for index, operation in text.addressed.items():
            if operation.flow is Flow.CALL and index not in self.jumps:
                self._call(index, operation)
            elif operation.flow is Flow.BRANCH and not (operation.form and operation.form.target):
                self._indirect_branch(index, operation)
            elif operation.opcode == "LEPC" and index not in self.operands:
                self._program_counter(index, operation)

    def _obstacle(self, index: int, problem: str) -> None:
        text = self._text.isa.text(self._text.word(index), index * SIZE)
        self.obstacles.append(f"`{text}` at {index * SIZE:#x} {problem}")

    def _is_place(self, address: int) -> bool:
        return not address % SIZE and 0 <= address <= len(self._text.code)

    def _link(
        self, index: int, address: int, addressing: Addressing, role: str, side: Side | None = None
    ) -> None:
        if self._is_place(address):
            place = Place(address - SIZE if side is Side.AFTER else address, side)
            self.operands[index] = Operand(place, addressing, role)
        else:
            self._obstacle(index, "names no instruction of this section")

    def _read_recorded_targets(self) -> None:
        if any(op.opcode.startswith(("BRX", "JMX")) for op in self._text.addressed.values()):
            for entry in entries_of(self._function.attributes, "INDIRECT_BRANCH_TARGETS"):
                targets = list(entry["targets"])
                if all(self._is_place(t) and t < len(self._text.code) for t in targets):
                    self.jumps[entry["offset"] // SIZE] = targets
                    self._text.jump_tables[entry["offset"] // SIZE] = [t // SIZE for t in targets]

    def _operand(self, index: int, operation: SassOperation) -> None:
        text = self._text
        if (target := text.target(index)) is None:
            return
        if operation.flow is Flow.BRANCH:
            self._link(index, target, Addressing.TARGET, "branch")
        elif operation.flow is Flow.NEXT:
            # Where threads meet again, or come back from a call, is right behind an instruction.
            before = (
                text.operation(target // SIZE - 1) if target and self._is_place(target) else None
            )
            bound = before and (before.opcode in _CLOSERS or before.flow is Flow.CALL)
            role = "return point" if "LEPC" in operation.opcode else "rejoin"
            self._link(index, target, Addressing.TARGET, role, Side.AFTER if bound else None)
        elif operation.registers("r"):
            self._link(index, target, Addressing.TARGET, "base")
            if target:
                self._obstacle(index, "counts from somewhere other than the start of the section")
        else:
            self._link(index, target, Addressing.TARGET, "call")
            if index in self.operands and text.is_jump(index):
                self.jumps[index] = [target]

    # Calls

    def _call(self, index: int, operation: SassOperation) -> None:
        if "REL" not in operation.modifiers or index in self._relocated:
            return  # the return address is absolute: relocated, or computed from LEPC
        if pointer := operation.registers("r"):
            callees = self._function_table(index, pointer[0][0]) if pointer[0] else []
        else:
            callees = [self.operands[index].place.address] if index in self.operands else []
        for callee in callees:
            registers = self._return_register(callee // SIZE)
            if registers is None:
                self._obstacle(index, "calls a function whose return address cannot be followed")
            for register in registers or ():
                self._return_address(index, register)

    def _return_register(self, start: int) -> set[Holder] | None:
        """Where a function expects its relative return address. Empty if it takes none."""
        if start not in self._return_registers:
            text = self._text
            body = text.reach([start]) if start < len(text.words) else set()
            returns = [
                i for i in body if i in text.addressed and text.addressed[i].flow is Flow.RETURN
            ]
            origins = {
                origin
                for index in returns
                if "REL" in text.addressed[index].modifiers
                for group in text.addressed[index].registers("r")
                for origin in text.origins(index, group[0])
            }
            followed = all(index == ENTRY for index, _ in origins)
            self._return_registers[start] = {holder for _, holder in origins} if followed else None
        return self._return_registers[start]

    def _return_address(self, call: int, register: Holder) -> None:
        for index, _ in self._text.origins(call, register):
            address = None if index == ENTRY else constant(self._text.operation(index))
            if address != (call + 1) * SIZE:
                self._obstacle(call, f"is not given its return point, as a constant, in {register}")
            elif address:
                self._link(index, address, Addressing.OFFSET, "return point", Side.AFTER)

    def _program_counter(self, index: int, operation: SassOperation) -> None:
        """Before sm_90 LEPC has no offset. Code adds `return point - LEPC`, as two constants."""
        text, counter = self._text, operation.registers("w")[0][:1]
        later = range(index + 1, len(text.words))
        end = next((i for i in later if text.operation(i).flow is not Flow.NEXT), index)
        for adder in range(index + 1, end):
            addition = text.operation(adder)
            if addition.opcode == "IADD3" and addition.effects.reads.intersection(counter):
                terms = (
                    group[0] for group in addition.registers("r") if group and group != counter
                )
                origins = {i for term in terms for i, _ in text.origins(adder, term) if i != ENTRY}
                values = {constant(text.operation(origin)): origin for origin in origins}
                here, back = index * SIZE, (end + 1) * SIZE
                if len(origins) == 2 and values.keys() == {here, back}:
                    self._link(values[here], here, Addressing.OFFSET, "program counter", Side.AT)
                    self._link(values[back], back, Addressing.OFFSET, "return point", Side.AFTER)
                    return
        self._obstacle(index, "reads the program counter in a way that is not understood")

    # Tables in constant banks

    def _loads(self, index: int, register: Holder) -> Iterator[tuple[Section, int] | None]:
        """The bank and offset of each load that a value comes from, leaving out its index."""
        for origin, _ in self._text.origins(index, register):
            match = origin != ENTRY and _BANK_LOAD.fullmatch(self._text.operation(origin).spelling)
            symbol = self._relocated[origin].symbol if origin in self._relocated else None
            if match and symbol:
                yield self._function.cubin.image.section(symbol.section), symbol.value
            elif match and (bank := self._function.bank(int(match[1], 16))):
                offset = int(match[2].rpartition("+")[2], 16) if "0x" in match[2] else 0
                yield bank, offset + _INDEX_BIAS * (offset < 0)
            else:
                yield None

    def _indirect_branch(self, index: int, operation: SassOperation) -> None:
        if index in self._relocated and not operation.registers("r"):
            return
        targets, pointer = self.jumps.get(index), operation.registers("r")
        if targets is None or not pointer or not pointer[0]:
            self._obstacle(index, "goes to places that the file does not list")
            return
        if operation.opcode.startswith("BRX") and index not in self._relocated:
            base = self._text.isa.read_address(
                self._text.word(index), index * SIZE, Addressing.DISTANCE
            )
            if base != 0:
                self._obstacle(index, "counts from somewhere other than the start of the section")
                return
            self._link(index, 0, Addressing.DISTANCE, "base")
        expected = struct.pack(f"<{len(targets)}I", *targets)
        for load in self._loads(index, pointer[0][0]):
            if load and load[0].data[load[1] : load[1] + len(expected)] == expected:
                bank, start = load
                self.tables += [
                    TableEntry(bank, start + 4 * n, t, "jump table") for n, t in enumerate(targets)
                ]
            elif not self._function.has_relocated_table(targets):
                self._obstacle(index, "takes its target from something other than its listed table")

    def _function_table(self, call: int, pointer: Holder) -> list[int]:
        """A function pointer indexes a table of local functions. Returns their addresses."""
        starts = {index * SIZE for index in self._text.function_starts} - {0}
        entries: list[TableEntry] = []
        for load in self._loads(call, pointer):
            table = _functions_around(*load, starts) if load else []
            if not table:
                self._obstacle(
                    call, "takes its target from something other than a table of functions"
                )
            entries += table
        self.tables += entries
        return sorted({entry.address for entry in entries})


def _functions_around(bank: Section, offset: int, starts: set[int]) -> list[TableEntry]:
    """The table at or around an offset: 64-bit entries, a null pointer and then function starts."""
    data = bank.data

    def entry(at: int) -> int | None:
        return int.from_bytes(data[at : at + 8], "little") if 0 <= at <= len(data) - 8 else None

    while entry(offset) in starts:
        offset -= 8
    if entry(offset) != _NULL_POINTER:
        return []
    table = []
    while (address := entry(offset := offset + 8)) in starts:
        assert address
        table.append(TableEntry(bank, offset, address, "function table"))
    return table
