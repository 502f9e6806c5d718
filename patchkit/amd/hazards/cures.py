"""The instructions that make up for a hazard."""

from collections.abc import Iterable

from patchkit.amd.targets import Target
from patchkit.amd.usage import DEPENDENCES
from patchkit.codec.bits import Bits, union

_LONGEST_NOP = 8
"""Later chips take 16, but all take this."""


def nops(states: int) -> tuple[str, ...]:
    whole, rest = divmod(states, _LONGEST_NOP)
    return (f"s_nop {_LONGEST_NOP - 1}",) * whole + (f"s_nop {rest - 1}",) * bool(rest)


def dependence_wait(names: Iterable[str], target: Target) -> tuple[str, ...]:
    waited = union(Bits.parse(DEPENDENCES[name]).mask for name in names)
    mnemonic = "s_wait_alu" if target.generation >= 12 else "s_waitcnt_depctr"
    return (f"{mnemonic} {0xFFFF & ~waited:#x}",)
