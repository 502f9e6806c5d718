"""What a line of a snippet may leave to patchkit: labels, `kernarg`, and the file of a `%name`."""

import re
from collections.abc import Callable

from patchkit.amd.codec.constants import integer, is_number
from patchkit.amd.isa import AmdIsa
from patchkit.amd.registers import SPACE
from patchkit.asm.places import name_of
from patchkit.asm.syntax import Statement
from patchkit.errors import AssemblyError
from patchkit.ir.code import Code
from patchkit.ir.instruction import Label

_BRANCH = re.compile(
    r"((?:s_c?branch(?!_g_|_j)|s_call_|s_subvector_)\w*\s+(?:.*,\s*)?)([^\s,`]+)", re.I
)
_KERNARG = re.compile(r"\bkernarg\b", re.IGNORECASE)


def complete(
    statement: Statement, isa: AmdIsa, code: Code, arguments: int, address: Callable[[], int]
) -> Statement:
    """`arguments` are the registers that `kernarg` stands for."""
    if branch := _BRANCH.fullmatch(statement.text):
        return statement._replace(text=f"{branch[1]}`({_label(branch[2], code, address)})")
    if not _KERNARG.search(statement.text):
        return statement
    if not arguments:
        raise AssemblyError("this code is not given the address of any arguments")
    text = _KERNARG.sub(isa.group(list(SPACE.members(arguments))), statement.text)
    return statement._replace(text=text, annotation=f"{statement.annotation} kernarg")


def _label(operand: str, code: Code, address: Callable[[], int]) -> str:
    """An offset is taken only as the text of the branch being edited: it names its target."""
    if not is_number(operand.lower()):
        return operand
    site = code.originals.get(address())
    if (
        site
        and site.link
        and isinstance(site.link.place, Label)
        and not (site.word ^ integer(operand.lower())) & 0xFFFF
    ):
        return name_of(site.link.place.address or 0)
    raise AssemblyError(
        "an offset would not follow the code. Name a label: your own, or one such as .L_0040 for"
        " an address of the input"
    )
