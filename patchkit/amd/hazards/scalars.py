"""gfx12: a scalar register that a vector operation has ever read needs `s_wait_alu` after a write.

The hardware keeps pairs of them in a cache. Three masks are followed: the pairs that may be in it,
and the registers with a write under way from a scalar and from a vector operation.
"""

from patchkit.amd.hazards.cures import dependence_wait
from patchkit.amd.hazards.draft import Draft, Handler, Hazard
from patchkit.amd.opcodes import SALU, SMEM, VALU, classes
from patchkit.amd.registers import SGPRS, SPACE, VCC
from patchkit.amd.usage import AmdUsage
from patchkit.analysis.solve import forwards
from patchkit.ir.target import Flow

_CACHED = SGPRS | SPACE.files["ttmp"] | VCC
_SHIFT = _CACHED.bit_length()
_EVEN = _CACHED & int("01" * _SHIFT, 2)
_CLEARING, _WAIT = SMEM | classes("buffer image"), classes("depctr")

Masks = tuple[int, int, int]


def check_scalars(draft: Draft, handle: Handler) -> None:
    if draft.target.generation < 12:
        return
    program = draft.program

    def transfer(block: int, facts: int, handle: Handler | None = None) -> int:
        masks = facts & _CACHED, facts >> _SHIFT & _CACHED, facts >> 2 * _SHIFT
        for index in program.spans[block]:
            for usage in draft.fillers_at(index) if index in draft.fillers else ():
                masks = _step(masks, usage)[0]
            usage = draft.usages[index]
            if (usage.needs | usage.results) & _CACHED or usage.classes & (_CLEARING | _WAIT):
                masks, late, names = _step(masks, usage)
                if late and handle:
                    cure = dependence_wait(names, draft.target)
                    handle(Hazard("a cached scalar register", None, index, late, cure))
        return masks[0] | masks[1] << _SHIFT | masks[2] << 2 * _SHIFT

    entering = forwards(program, transfer, 0 if draft.is_kernel else _CACHED)
    for block in program.blocks:
        transfer(block, entering[block], handle)


def _after_wait(masks: Masks, names: list[str]) -> Masks:
    cached, scalar, vector = masks
    vector &= ~(VCC * ("va-vcc" in names) | (_CACHED & ~VCC) * ("va-sdst" in names))
    return cached, 0 if "sa-sdst" in names else scalar, vector


def _step(masks: Masks, usage: AmdUsage) -> tuple[Masks, int, list[str]]:
    """The masks afterwards, as if it had waited; the registers that it had to wait for, and how."""
    if usage.classes & _CLEARING:
        return (masks[0], 0, 0), 0, []
    if usage.classes & _WAIT:
        return (
            _after_wait(masks, [n for n in ("sa-sdst", "va-sdst", "va-vcc") if usage.of(n)]),
            0,
            [],
        )
    if not usage.classes & (SALU | VALU):
        return masks, 0, []
    cached, scalar, vector = masks
    leaves = usage.traits.flow in (Flow.CALL, Flow.RETURN)
    read, is_vector = _CACHED if leaves else usage.needs & cached, usage.classes & VALU
    if not is_vector and not leaves:  # a scalar read waits for the vector unit by itself
        # LLVM counts a read of a trap register as one of s0.
        waits = read & ~VCC or (usage.needs & SPACE.files["ttmp"] and cached & 1)
        vector &= ~(VCC * bool(read & VCC) | (_CACHED & ~VCC) * bool(waits))
    late = read & (scalar | vector)
    needs = {
        "sa-sdst": read & scalar,
        "va-vcc": read & vector & VCC,
        "va-sdst": read & vector & ~VCC,
    }
    names = [name for name, registers in needs.items() if registers] if late else []
    cached, scalar, vector = _after_wait((cached, scalar, vector), names)
    if usage.traits.flow is Flow.CALL:
        cached = _CACHED
    elif is_vector:
        cached |= ((usage.needs | usage.needs >> 1) & _EVEN) * 3
    written = usage.results & cached
    if is_vector:
        return (cached, scalar & ~(VCC * bool(written & VCC)), vector | written), late, names
    return (cached, scalar | written, vector & ~(VCC * bool(written & VCC))), late, names
