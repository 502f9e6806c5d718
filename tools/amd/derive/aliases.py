"""Older names that the assembler still takes for an instruction, such as `global_load_dword`."""

import re

from patchkit.amd.codec.table import stem
from patchkit.amd.isa import AmdIsa, instruction_set
from patchkit.amd.targets import Target, target
from patchkit.errors import AssemblyError
from tools.amd import llvm
from tools.amd.derive.trials import plain_word

_ELDERS = ("gfx700", "gfx803", "gfx900", "gfx90a", "gfx1030", "gfx1150")


def aliases(chip: Target) -> dict[str, str]:
    """Only where the two names give the same bytes with the same operands."""
    isa, texts = instruction_set(chip), list[str]()
    known = {stem(mnemonic) for mnemonic in isa.table.mnemonics}
    for name in _ELDERS:
        elder = instruction_set(target(name, chip.wave if name.startswith("gfx1") else 64))
        forms = (form for own in elder.table.blocks().values() for form in own)
        texts += (
            form.print(plain_word(form), 0) for form in forms if stem(form.mnemonic) not in known
        )
    found: dict[str, str] = {}
    for text, code in zip(texts, llvm.assemble(texts, chip.like, chip.wave), strict=True):
        if code and "::" not in text:
            old, new = stem(text.split()[0]), isa.usage(isa.words(code)[0]).traits.opcode
            if _encodes(isa, re.sub(f"^{old}", new, text), code):
                found.setdefault(old, new)
    return found


def _encodes(isa: AmdIsa, text: str, code: bytes) -> bool:
    try:
        return isa.assemble(text, 0)[0] == code
    except AssemblyError:
        return False
