"""Makes all of a file's DWARF follow its code, where the code has addresses of its own."""

from collections.abc import Iterable
from typing import Protocol

from patchkit.elf import dies, frames, leb128, lines
from patchkit.elf.dies import Entry, Value
from patchkit.elf.image import Section
from patchkit.elf.revision import Revision
from patchkit.elf.units import Shifts, Splices, Unit, units
from patchkit.errors import FormatError, context

FOLLOWED = tuple(
    f".debug_{name}"
    for name in [
        "info",
        "addr",
        "ranges",
        "loc",
        "rnglists",
        "loclists",
        "aranges",
        "line",
        "frame",
    ]
)
_LOW, _HIGH, _LINES, _RANGES, _ADDRESS_BASE, _RANGE_BASE, _LOCATION_BASE = (
    0x11,
    0x12,
    0x10,
    0x55,
    0x73,
    0x74,
    0x8C,
)
_LOCATIONS = (0x02, 0x19, 0x2A, 0x38, 0x40, 0x48, 0x4A, 0x4D)
_OTHER_ADDRESSES = (0x52, 0x7D, 0x81)  # where it is entered, and where a call returns and stands
_WANTED = frozenset(
    (
        _LOW,
        _HIGH,
        _LINES,
        _RANGES,
        _ADDRESS_BASE,
        _RANGE_BASE,
        _LOCATION_BASE,
        *_LOCATIONS,
        *_OTHER_ADDRESSES,
    )
)
_PUSH_ADDRESS = 0x03
# What each kind of entry in a list holds: an index, an address, a length or an offset.
_RANGE_ENTRIES = {1: "i", 2: "ii", 3: "il", 4: "oo", 5: "a", 6: "aa", 7: "al"}
_LOCATION_ENTRIES = {1: "i", 2: "ii", 3: "il", 4: "oo", 5: "", 6: "a", 7: "aa", 8: "al"}
_LIST_HEADER = 8


class Moves(Protocol):
    def address(self, old: int) -> int: ...
    def end(self, old: int) -> int:
        """For the address behind a range, which may also be the start of other code."""

    def origins(self, start: int, end: int, rows: Iterable[int]) -> list[tuple[int, int]]:
        """New addresses within a range, each with the old one whose source line it has."""


class _Table:
    """A debug section: read as a linker would see it, and written where no relocation is."""

    def __init__(self, revision: Revision, section: Section, relocated: dict[int, bytes]) -> None:
        self._revision, self.section, self._relocated = revision, section, relocated
        data = bytearray(section.data)
        for position, value in relocated.items():
            data[position : position + len(value)] = value
        self.data, self.splices, self.visited = bytes(data), Splices(), set[int]()

    def read(self, position: int, size: int) -> int:
        if position + size > len(self.data):
            raise FormatError(f"{self.section.name} is cut short")
        return int.from_bytes(self.data[position : position + size], "little")

    def write(self, position: int, size: int, value: int) -> None:
        if position not in self._relocated:
            if not 0 <= value < 1 << 8 * size:
                raise FormatError(f"a new value does not fit its place in {self.section.name}")
            self._revision.content(self.section)[position : position + size] = value.to_bytes(
                size, "little"
            )

    def unit_at(self, position: int) -> Unit:
        for unit in units(self.data):
            if position < unit.end:
                return unit
        raise FormatError(f"an offset lies outside {self.section.name}")


class Dwarf:
    def __init__(
        self, revision: Revision, moves: Moves, relocated: dict[int, dict[int, bytes]]
    ) -> None:
        """`relocated` has what relocations put in each section, by its index and the offset."""
        self._revision, self._moves = revision, moves
        sections = {s.name: s for s in revision.image.sections if s.name.startswith(".debug_")}
        self._tables = {
            name.removeprefix(".debug_"): _Table(revision, s, relocated.get(s.index, {}))
            for name, s in sections.items()
            if name in FOLLOWED or name == ".debug_abbrev"
        }
        self._pointers: list[tuple[str, int, int, str]] = []
        """The section, place and size of each offset into a section that may change in size."""
        self._unit: dict[int, Value] = {}
        self._base = self._address_size = 0
        self.rows = 0

    def follow(self) -> dict[int, Shifts]:
        """Returns how the bytes of each section have shifted, by its index."""
        steps = {"info": self._entries, "addr": self._addresses, "aranges": self._extents}
        steps |= {"line": self._lines, "frame": self._frames}
        for name, step in steps.items():
            if name in self._tables:
                with context(f".debug_{name}"):
                    step(self._tables[name])
        shifts = {name: table.splices.shifts() for name, table in self._tables.items()}
        for name in self._tables.keys() & {"rnglists", "loclists"}:
            self._offset_tables(self._tables[name], shifts[name])
        for holder, position, size, name in self._pointers:
            table = self._tables[holder]
            table.write(position, size, shifts[name].moved(table.read(position, size)))
        for table in self._tables.values():
            table.splices.apply(self._revision.content(table.section))
        return {self._tables[name].section.index: own for name, own in shifts.items()}

    def _table(self, name: str) -> _Table:
        if name not in self._tables:
            raise FormatError(f"it refers to .debug_{name}, which is missing")
        return self._tables[name]

    def _length(self, start: int, length: int) -> int:
        return max(self._moves.end(start + length) - self._moves.address(start), 0) if length else 0

    # .debug_info, and the lists that it refers to

    def _entries(self, info: _Table) -> None:
        for entry in dies.entries(info.data, self._table("abbrev").data, _WANTED):
            if entry.is_unit:
                self._unit, self._address_size = entry.values, entry.address_size
                self._base = self._address(entry.values[_LOW]) if _LOW in entry.values else 0
            for attribute, value in entry.values.items():
                self._attribute(info, entry, attribute, value)

    def _address(self, value: Value) -> int:
        return self._indexed(value.number) if value.form in dies.ADDRESS_INDEXES else value.number

    def _unit_value(self, attribute: int) -> int:
        if attribute not in self._unit:
            raise FormatError("a unit uses an index, but has no table for it")
        return self._unit[attribute].number

    def _indexed(self, index: int) -> int:
        size = self._address_size
        return self._table("addr").read(self._unit_value(_ADDRESS_BASE) + index * size, size)

    def _attribute(self, info: _Table, entry: Entry, attribute: int, value: Value) -> None:
        form, position, size, number = value
        # Before version 4, an offset into another section is a plain number.
        is_offset = form == dies.SECTION_OFFSET or (entry.version < 4 and form in (6, 7))
        pointed = {_LINES: "line", _RANGE_BASE: "rnglists", _LOCATION_BASE: "loclists"}
        if form == dies.ADDRESS:
            info.write(
                position,
                size,
                (self._moves.end if attribute == _HIGH else self._moves.address)(number),
            )
        elif attribute == _HIGH and form not in dies.ADDRESS_INDEXES and _LOW in entry.values:
            info.write(position, size, self._length(self._address(entry.values[_LOW]), number))
        elif attribute in pointed and pointed[attribute] in self._tables:
            self._pointers.append(("info", position, size, pointed[attribute]))
        elif attribute in (_RANGES, *_LOCATIONS) and (
            is_offset or form in (dies.RANGE_INDEX, dies.LOCATION_INDEX)
        ):
            self._list(value, is_ranges=attribute == _RANGES, is_new=entry.version == 5)
        elif (
            attribute in _LOCATIONS
            and size == 1 + entry.address_size
            and info.data[position] == _PUSH_ADDRESS
        ):
            info.write(
                position + 1, size - 1, self._moves.address(info.read(position + 1, size - 1))
            )

    def _list(self, value: Value, *, is_ranges: bool, is_new: bool) -> None:
        name = (
            ("rnglists" if is_ranges else "loclists")
            if is_new
            else "ranges"
            if is_ranges
            else "loc"
        )
        table, position = self._table(name), value.number
        if value.form in (dies.RANGE_INDEX, dies.LOCATION_INDEX):
            offsets = self._unit_value(_RANGE_BASE if is_ranges else _LOCATION_BASE)
            width = table.unit_at(offsets - 1).width
            position = offsets + table.read(offsets + value.number * width, width)
        elif is_new:
            self._pointers.append(("info", value.position, value.size, name))
        if position not in table.visited:
            table.visited.add(position)
            (self._new_list if is_new else self._old_list)(table, position, not is_ranges)

    def _old_list(self, table: _Table, position: int, has_expressions: bool) -> None:
        base, size, moves = self._base, self._address_size, self._moves
        while True:
            start, end = table.read(position, size), table.read(position + size, size)
            if not start and not end:
                return
            if start == (1 << 8 * size) - 1:
                table.write(position + size, size, moves.address(base := end))
            else:
                if (
                    start < end < 1 << 8 * size - 1
                ):  # a linker marks what it dropped with an empty range
                    offset = moves.address(base + start) - moves.address(base)
                    table.write(position, size, offset)
                    table.write(
                        position + size,
                        size,
                        offset + max(self._length(base + start, end - start), not offset),
                    )
                position += 2 + table.read(position + 2 * size, 2) if has_expressions else 0
            position += 2 * size

    def _new_list(self, table: _Table, position: int, has_expressions: bool) -> None:
        base, size, moves, unit = (
            self._base,
            self._address_size,
            self._moves,
            table.unit_at(position),
        )
        kinds = _LOCATION_ENTRIES if has_expressions else _RANGE_ENTRIES
        while kind := table.read(position, 1):
            if kind not in kinds:
                raise FormatError(
                    f"an entry of kind {kind} in {table.section.name} is not understood"
                )
            position, start = position + 1, 0
            for order, part in enumerate(kinds[kind]):
                value, end = (
                    (table.read(position, size), position + size)
                    if part == "a"
                    else leb128.read(table.data, position)
                )
                move = moves.end if order else moves.address
                if part == "a":
                    table.write(position, size, move(value))
                elif part != "i":
                    new = (
                        self._length(start, value)
                        if part == "l"
                        else max(move(base + value) - moves.address(base), 0)
                    )
                    if new != value:
                        table.splices.replace(unit, position, end, leb128.build(new))
                start, position = self._indexed(value) if part == "i" else value, end
            if len(kinds[kind]) == 1:
                base = start
            elif has_expressions:
                length, position = leb128.read(table.data, position)
                position += length

    def _offset_tables(self, table: _Table, shifts: Shifts) -> None:
        for unit in units(table.data):
            start = unit.body + _LIST_HEADER
            for index in range(table.read(start - 4, 4)):
                old = table.read(position := start + index * unit.width, unit.width)
                table.write(position, unit.width, shifts.moved(start + old) - shifts.moved(start))

    # The sections that stand on their own

    def _addresses(self, table: _Table) -> None:
        for unit in units(table.data):
            size = max(table.read(unit.body + 2, 1), 1)
            for position in range(unit.body + 4, unit.end, size):
                table.write(position, size, self._moves.address(table.read(position, size)))

    def _extents(self, table: _Table) -> None:
        for unit in units(table.data):
            size = max(table.read(header := unit.body + 2 + unit.width, 1), 1)
            first = header + 2 + -(header + 2 - unit.start) % (2 * size)
            for position in range(first, unit.end, 2 * size):
                self._extent(table, position, size)

    def _extent(self, table: _Table, position: int, size: int) -> int:
        start = table.read(position, size)
        table.write(position, size, self._moves.address(start))
        table.write(position + size, size, self._length(start, table.read(position + size, size)))
        return start

    def _lines(self, table: _Table) -> None:
        moves = self._moves
        for sequence in lines.sequences(table.data):
            if not sequence.address_at:
                continue
            size = sequence.start - sequence.address_at
            old = table.read(sequence.address_at, size)
            table.write(sequence.address_at, size, new := moves.address(old))
            # One that goes on with another address has no end of its own.
            extent = sequence.size if sequence.size >= 0 else sequence.rows[-1].offset + 1
            origins = moves.origins(old, old + extent, (old + row.offset for row in sequence.rows))
            length = self._length(old, extent)
            if length != extent or any(now - new != then - old for now, then in origins):
                rows = lines.follow(
                    sequence.rows, ((now - new, then - old) for now, then in origins)
                )
                ending = length if sequence.size >= 0 or not rows else rows[-1].offset
                table.splices.replace(
                    sequence.unit, sequence.start, sequence.end, lines.build(sequence, rows, ending)
                )
                self.rows += len(rows)

    def _frames(self, table: _Table) -> None:
        size = self._revision.image.schema.bits // 8
        for frame in frames.frames(table.data, size):
            self._pointers.append(("frame", frame.unit.body, frame.unit.width, "frame"))
            old = self._extent(table, frame.address_at, size)
            for advance in frames.advances(table.data, frame, size):
                distance = self._length(old, advance.distance)
                if distance != advance.distance:
                    table.splices.replace(
                        frame.unit,
                        advance.start,
                        advance.end,
                        frames.build_advance(frame, distance),
                    )
                old += advance.distance
