"""The ELF notes in which the toolkit describes itself."""

from typing import Any

from construct import ConstructError, GreedyBytes, Int16ul, Int32ul, Struct

from patchkit.elf.image import Note

_STRINGS = ["object", "tool", "release", "build", "arguments"]
_TOOL = Struct("version" / Int32ul, "offsets" / Int32ul[len(_STRINGS)], "strings" / GreedyBytes)
_CUDA = Struct("version" / Int16ul, "virtual_sm" / Int16ul, "toolkit" / Int32ul)


def describe_note(note: Note) -> Any:
    """Its fields, or its bytes in hexadecimal if it is not understood."""
    try:
        if note.section.name == ".note.nv.tkinfo":
            tool = _TOOL.parse(note.data)
            texts = (tool.strings[offset:].partition(b"\0")[0] for offset in tool.offsets)
            strings = (text.decode(errors="replace").strip() for text in texts)
            return {"version": tool.version, **dict(zip(_STRINGS, strings, strict=True))}
        if note.section.name in (".note.nv.cuinfo", ".note.nv.cuver"):
            return {name: value for name, value in _CUDA.parse(note.data).items() if name != "_io"}
    except ConstructError:
        pass
    return note.data.hex()
