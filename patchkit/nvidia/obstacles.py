"""What stands in the way of moving a function's code: anything that may hold an address unseen."""

from collections.abc import Iterator
from functools import cache

from patchkit.nvidia.function import Function
from patchkit.nvidia.operation import FLOWS
from patchkit.nvidia.sass import SIZE, Sass
from patchkit.nvidia.text import NAMING_PLACES, Text
from patchkit.nvidia.usage import UNKNOWN


def obstacles(function: Function, text: Text) -> Iterator[str]:
    """Those in the file. `References.obstacles` has the ones in the code."""
    cubin = function.cubin
    for section in cubin.unknown_sections:
        hint = " (build with -lineinfo instead of -G)" * ("debug" in section.name)
        yield f"section {section.name!r} is not understood{hint}"
    for attribute in (*function.attributes, *cubin.opaque_shared_attributes):
        if attribute.may_hide_addresses:
            yield f"{attribute.full_name} is not understood"
    # The first two bytes hold the opcode, so only a few words have to be decoded.
    heads, harmless = memoryview(text.code).cast("H")[:: SIZE // 2].tolist(), _harmless(text.isa)
    suspects = {head for head in set(heads) if head & text.isa.table.key.mask not in harmless}
    for index in [index for index, head in enumerate(heads) if head in suspects]:
        if text.isa.usages([text.word(index)]) == [UNKNOWN]:
            yield f"the word at {index * SIZE:#x} is not understood"


@cache
def _harmless(isa: Sass) -> set[int]:
    """The opcodes under which no instruction names a place."""
    mnemonics = set(isa.table.mnemonics) - {*FLOWS, *NAMING_PLACES}
    return {opcode for mnemonic in mnemonics for opcode in isa.table.opcodes(mnemonic)}
