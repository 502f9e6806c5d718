"""A CAL image: the inner ELF file with one OpenCL 1.2 kernel.

It has one or more encodings of the kernel, each with notes and sections of its own. Older drivers
write AMD IL first, and then the machine's code.
"""

from typing import Any, NamedTuple

from construct import GreedyRange, Int32ul, Struct

from patchkit.amd.containers.catalyst import CATALYST
from patchkit.elf import schema
from patchkit.elf.image import Image, Section
from patchkit.elf.schema import NOTES, PT_LOAD, PT_NOTE, Segment
from patchkit.errors import FormatError

ENCODINGS = GreedyRange(
    Struct(
        "machine" / Int32ul,
        "type" / Int32ul,
        "offset" / Int32ul,
        "size" / Int32ul,
        "flags" / Int32ul,
    )
)
KEYS = CATALYST["keys"]
PROGINFO, SCRATCH_BUFFERS = 1, 13
_PT_ENCODINGS, _IL = 0x70000002, 25
_USER_ELEMENT = ("CLASS", "SLOT", "FIRST_SGPR", "SGPRS")
_KEY_NAMES = {key: name for name, key in KEYS.items()} | {
    KEYS["USER_ELEMENTS"] + 1 + 4 * element + position: f"USER_{element}_{name}"
    for element in range(16)
    for position, name in enumerate(_USER_ELEMENT)
}
_CONSTANT_BUFFER, _ARGUMENTS = 2, 1


class Encoding(NamedTuple):
    entry: Any
    notes: list[Any]
    sections: list[Section]

    @property
    def is_il(self) -> bool:
        return bool(self.entry.machine == _IL)


def entries_of(note: Any) -> list[Any]:
    _, *fields = CATALYST["notes"].get(str(note.type), ["", "value"])
    return list(GreedyRange(Struct(*(field / Int32ul for field in fields))).parse(note.data))


def describe(note: Any) -> tuple[str, Any]:
    name, entries = CATALYST["notes"].get(str(note.type), [""])[0], entries_of(note)
    if note.type == PROGINFO:
        return name, {_KEY_NAMES.get(entry.key, hex(entry.key)): entry.value for entry in entries}
    return name, [{key: value for key, value in entry.items() if key != "_io"} for entry in entries]


class CalImage:
    def __init__(self, data: bytes) -> None:
        self.image = image = Image(data)
        listed = b"".join(self._bytes(s) for s in image.segments if s.type == _PT_ENCODINGS)
        self.encodings = [self._encoding(entry) for entry in ENCODINGS.parse(listed)]
        machine = [encoding for encoding in self.encodings if not encoding.is_il] or self.encodings
        texts = (
            [section for section in machine[-1].sections if section.name == ".text"]
            if machine
            else []
        )
        if not texts or image.schema.bits != 32:
            raise FormatError("a kernel's CAL image has no code")
        self.encoding, self.text = machine[-1], texts[0]
        notes = (note for note in self.encoding.notes if note.type == PROGINFO)
        self.values = {entry.key: entry.value for note in notes for entry in entries_of(note)}

    def _bytes(self, segment: Segment) -> bytes:
        return self.image.data[segment.offset : segment.offset + segment.file_size]

    def _encoding(self, entry: Any) -> Encoding:
        span = range(entry.offset, entry.offset + entry.size)
        notes = b"".join(
            self._bytes(s) for s in self.image.segments if s.type == PT_NOTE and s.offset in span
        )
        sections = [section for section in self.image.sections if section.header.offset in span]
        return Encoding(entry, list(NOTES.parse(notes)), sections)

    def value(self, name: str) -> int:
        return int(self.values.get(KEYS[name], 0))

    @property
    def arguments(self) -> int:
        """The mask of the four SGPRs with the arguments' buffer, if the kernel starts with them."""
        for element in range(min(self.value("USER_ELEMENTS"), 16)):
            first = KEYS["USER_ELEMENTS"] + 1 + 4 * element
            kind, slot, register = (self.values.get(first + position, 0) for position in range(3))
            if (kind, slot) == (_CONSTANT_BUFFER, _ARGUMENTS) and register < 16:
                return int(15 << register)
        return 0

    def build(self, code: bytes, values: dict[str, int]) -> bytes:
        """With this code and these settings, and with no other encoding."""
        image, records, encoding = self.image, self.image.schema, self.encoding
        names = image.sections[image.names_index]
        kept = [image.sections[0], names, *encoding.sections]
        contents = [code if section is self.text else section.data for section in encoding.sections]
        notes = NOTES.build([self._note(note, values) for note in encoding.notes])
        listed = image.header.size + 3 * records.segment.size
        table = listed + len(ENCODINGS.build([encoding.entry])) + names.file_size
        start = table + len(kept) * records.section.size
        loaded, size = start + len(notes), sum(map(len, contents))

        numbers = {section.index: number for number, section in enumerate(kept)}
        headers, offset = (
            [kept[0].header, names.header._replace(offset=table - names.file_size)],
            loaded,
        )
        for section, content in zip(encoding.sections, contents, strict=True):
            headers.append(
                section.header._replace(
                    offset=offset, size=len(content), link=numbers.get(section.header.link, 0)
                )
            )
            offset += len(content)
        entry = ENCODINGS.build([{**encoding.entry, "offset": start, "size": len(notes) + size}])
        segments = [
            Segment(_PT_ENCODINGS, 0, listed, 0, 0, len(entry), 0, 0),
            Segment(PT_NOTE, 0, start, 0, 0, len(notes), 0, 0),
            Segment(PT_LOAD, 0, loaded, 0, 0, size, size, 0),
        ]
        header = image.header._replace(
            segments_offset=image.header.size,
            segment_count=3,
            sections_offset=table,
            section_count=len(kept),
            names_index=1,
        )
        front = (
            image.data[: schema.IDENT_SIZE]
            + records.header.build([header])
            + records.segment.build(segments)
        )
        return b"".join(
            [front, entry, names.data, records.section.build(headers), notes, *contents]
        )

    def _note(self, note: Any, values: dict[str, int]) -> dict[str, Any]:
        data = note.data
        if note.type == PROGINFO:
            new = {KEYS[name]: value for name, value in values.items()}
            pairs = [(entry.key, new.get(entry.key, entry.value)) for entry in entries_of(note)]
            pairs += (pair for pair in new.items() if pair[0] not in self.values)
            data = Int32ul[2][len(pairs)].build(pairs)
        elif note.type == SCRATCH_BUFFERS and "SCRATCH_DWORDS" in values:
            data = Int32ul.build(values["SCRATCH_DWORDS"]) + data[4:]
        return {**note, "data": data, "size": len(data)}
