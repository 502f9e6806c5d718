"""Writes a listing of the input, straight from its bytes."""

from collections.abc import Iterable, Iterator

from patchkit.asm.places import name_of
from patchkit.binary import Binary
from patchkit.emit.report import printable
from patchkit.errors import context
from patchkit.kernel import Kernel
from patchkit.listing.header import directives
from patchkit.memo import Memo
from patchkit.names import demangle
from patchkit.nvidia.function import Function
from patchkit.nvidia.references import find_references
from patchkit.nvidia.relocations import addend_of, relocation_type
from patchkit.nvidia.routine import CubinRoutine
from patchkit.nvidia.sass import SIZE
from patchkit.nvidia.usage import GENERAL, SPACE

_REMARK_COLUMN = 90


def listing(
    binary: Binary, kernels: Iterable[Kernel] | None = None, *, live: bool = False
) -> Iterator[str]:
    """The text, a kernel at a time."""
    isa = binary.cubin.isa
    yield "".join(f"{name} {value}\n" for name, value in directives(binary).items())
    lines: Memo[bytes, str] = Memo(lambda word: isa.line(int.from_bytes(word, "little"), 0))
    addresses: list[str] = []
    for routine in binary.routines if kernels is None else binary.routines_of(kernels):
        function = routine.function
        count = function.section.file_size // SIZE
        addresses += (f"\n    /*{index * SIZE:04x}*/  " for index in range(len(addresses), count))
        name, signature = printable(function.name), printable(demangle(function.name))
        yield f"\n.kernel {function.section.index} {name}" + f"\n// {signature}" * (
            signature != name
        )
        with context(name):
            remarks = _liveness(routine) if live else []
            yield _body(function, addresses[:count], lines, remarks) + "\n"


def _liveness(routine: CubinRoutine) -> list[str]:
    """Of the input, whatever has been edited since."""
    describe = Memo(SPACE.describe)
    return [
        f"  // live {(live & GENERAL).bit_count()}: {describe[live]}".rstrip()
        + (f"; in flight: {describe[busy]}" if busy else "")
        for _, live, busy in CubinRoutine(routine.function).liveness()
    ]


def _body(function: Function, heads: list[str], lines: Memo[bytes, str], remarks: list[str]) -> str:
    references = find_references(function)
    text, isa = references.text, references.text.isa
    words = list(text.words)
    special = {}
    labels = {address: "" for targets in references.jumps.values() for address in targets}
    for index in text.addressed.keys() | references.operands.keys():
        name = ""
        if index in references.operands:
            place = references.operands[index].place
            name = name_of(*place)
            if not place.side:
                labels[place.address] = ""
        special[index] = isa.line(text.word(index), index * SIZE, name)
        words[index] = words[0]
    body = list(map(lines.__getitem__, words))
    for index, line in special.items():
        body[index] = line

    for index, targets in references.jumps.items():
        if index in special and text.addressed[index].registers("r"):
            body[index] += "  // to " + " ".join(map(name_of, dict.fromkeys(targets)))
    for relocation in function.relocations:
        if relocation.offset < len(text.code):
            addend = addend_of(function.cubin.image, relocation)
            target = printable(relocation.symbol.name) + (f"{addend:+#x}" if addend else "")
            body[relocation.offset // SIZE] += (
                f"  // {relocation_type(relocation.type).name} {target}"
            )
    for index, remark in enumerate(remarks):
        body[index] = body[index].ljust(_REMARK_COLUMN) + remark
    labels |= {s.value: f"  // {printable(s.name)}" for s in function.symbols if s.value}
    for address, comment in labels.items():
        if not address % SIZE and address < len(text.code):
            heads[address // SIZE] = f"\n{name_of(address)}:{comment}{heads[address // SIZE]}"

    parts = heads * 2
    parts[::2], parts[1::2] = heads, body
    return "".join(parts)
