"""Splits an instruction's text into operands."""

from collections.abc import Mapping

from patchkit.codec.atoms import ATOM, file_of, integer
from patchkit.codec.pieces import RegisterFile
from patchkit.ir.operands import Operand, OperandKind, Register


def split_operands(text: str, files: Mapping[str, RegisterFile]) -> tuple[Operand, ...]:
    """`text` starts with the opcode."""
    operands = text.partition(" ")[2]
    return tuple(_operand(operand.strip(), files) for operand in operands.split(", ") if operand)


def _operand(text: str, files: Mapping[str, RegisterFile]) -> Operand:
    registers: list[Register] = []
    value: int | float | None = None
    kind: OperandKind = "name"
    for atom in ATOM.findall(text):
        if name := file_of(atom):
            kind = "register"
            if atom != files[name].zero_name:
                registers.append(Register.of(name, int(atom[len(name) :])))
        else:
            kind = "immediate" if kind == "name" else kind
            value = _number(atom)
    if "[" in text:
        kind = "constant" if text.lstrip("-~|").startswith("c") else "memory"
        offsets = [atom for atom in ATOM.findall(text.rpartition("[")[2]) if not file_of(atom)]
        value = integer(offsets[-1]) if offsets else 0
    return Operand(text, kind, tuple(registers), value)


def _number(atom: str) -> int | float:
    if "0x" in atom:
        return integer(atom)
    return float(atom.replace("QNAN", "nan").replace("SNAN", "nan"))
