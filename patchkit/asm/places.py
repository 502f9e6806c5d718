"""How assembly text names places in the code, and the links that such names become."""

import re
from collections.abc import Mapping
from functools import lru_cache

from patchkit.asm.syntax import split_place
from patchkit.errors import AssemblyError
from patchkit.ir.code import Code
from patchkit.ir.instruction import Anchor, Instruction, Label, Link, Side
from patchkit.ir.target import Addressing, InstructionSet
from patchkit.memo import LIMIT

_INPUT_PLACE = re.compile(r"(?:\.L_|(at|after)\s+0x)([0-9a-f]+)", re.IGNORECASE)


@lru_cache(LIMIT)
def name_of(address: int, side: Side | None = None) -> str:
    """`.L_0040` is where control arrives; `after 0x40` stays bound to the instruction there."""
    return f"{side.value} {address:#x}" if side else f".L_{address:04x}"


def input_place(name: str, code: Code) -> Label | Anchor | None:
    """The place in the input that a name from `name_of` stands for."""
    match = _INPUT_PLACE.fullmatch(name)
    if not match:
        return None
    address = int(match[2], 16)
    if not match[1]:
        return code.label_at(address)
    if address not in code.originals:
        raise AssemblyError(f"no instruction starts at {address:#x}")
    return Anchor(code.originals[address], Side(match[1].lower()))


def assemble_linked(
    isa: InstructionSet,
    code: Code,
    text: str,
    annotation: str,
    labels: Mapping[str, Label],
) -> Instruction:
    """A new instruction. A numeric branch target is taken as an address of the input."""
    text, name = split_place(text, labels)
    word, pinned = isa.parse(text, annotation)
    instruction = Instruction(isa, word, None, pinned)
    addressing = isa.addressing(word)
    if name is not None:
        place = labels.get(name) or input_place(name, code)
        if not place:
            raise AssemblyError(f"there is no label {name}")
        instruction.word = isa.write_address(word, 0, addressing, place.address or 0)
        instruction.link = Link(place, addressing)
    elif addressing is Addressing.TARGET:
        if text[0] == ".":
            raise AssemblyError(
                "this word has a branch target: write it as text, so that it can follow the code"
            )
        instruction.link = Link(
            code.label_at(isa.read_address(word, 0, addressing) or 0), addressing
        )
    return instruction
