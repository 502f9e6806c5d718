"""What stands in the way of moving a function's code: anything that may hold an address unseen."""

from collections.abc import Iterator

from patchkit.nvidia.function import Function
from patchkit.nvidia.operation import FLOWS
from patchkit.nvidia.sass import SIZE
from patchkit.nvidia.text import NAMING_PLACES, Text


def obstacles(function: Function, text: Text) -> Iterator[str]:
    """Those in the file. `References.obstacles` has the ones in the code."""
    cubin = function.cubin
    for section in cubin.unknown_sections:
        hint = " (build with -lineinfo instead of -G)" * ("debug" in section.name)
        yield f"section {section.name!r} is not understood{hint}"
    for attribute in (*function.attributes, *cubin.opaque_shared_attributes):
        if attribute.may_hide_addresses:
            yield f"{attribute.full_name} is not understood"
    table = text.isa.table
    harmless = {
        opcode
        for mnemonic in set(table.mnemonics) - {*FLOWS, *NAMING_PLACES}
        for opcode in table.opcodes(mnemonic)
    }
    for index, word in enumerate(text.isa.words(text.code)):
        if word & table.key.mask not in harmless and not text.isa.operation(word).is_known:
            yield f"the word at {index * SIZE:#x} is not understood"
