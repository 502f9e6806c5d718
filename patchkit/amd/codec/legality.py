"""Rules on several operands at once. The hardware computes nonsense where one is broken."""

from patchkit.amd.codec.constants import LITERAL
from patchkit.amd.opcodes import AmdTraits
from patchkit.amd.registers import EXEC, M0, VCC, VGPR
from patchkit.amd.targets import Target
from patchkit.errors import AssemblyError

_BANKS = 4
_SINGLE_BUS = ("v_lshlrev_b64", "v_lshrrev_b64", "v_ashrrev_i64")
_SEPARATE_RESULT = ("v_qsad", "v_mqsad")


def check_operands(traits: AmdTraits, word: int, target: Target) -> None:
    if traits.of("valu"):
        _check_constant_bus(traits, word, target)
        if traits.opcode.startswith(("v_dual", *_SEPARATE_RESULT)) or traits.of("mfma wmma"):
            _check_overlaps(traits, word, target)
    elif traits.of("smem"):
        if any(s.name == "sdata" and s.registers(word) & (M0 | EXEC) for s, _ in traits.sources):
            raise AssemblyError("a scalar memory operation cannot have M0 or EXEC as its data")
    elif traits.of("waitcnt") and target.generation > 10:
        if any(source.registers(word) for source, _ in traits.sources):
            raise AssemblyError(f"on {target.name} its register has to be null")
    else:
        _check_addresses(traits, word, target)


def _check_addresses(traits: AmdTraits, word: int, target: Target) -> None:
    is_paired = target.is_unified and (traits.of("image") or traits.opcode.startswith("ds_gws"))
    for source, _ in traits.sources:
        mask = source.registers(word)
        if (source.name == "saddr" and mask & EXEC) or (
            source.name in ("srsrc", "ssamp") and not mask
        ):
            raise AssemblyError(f"{source.show(word)} cannot be its {source.name}")
        if is_paired and source.kinds[0] == "v" and source.code(word) % 2:
            raise AssemblyError(f"{source.show(word)} is misaligned: it has to be an even register")


def _check_constant_bus(traits: AmdTraits, word: int, target: Target) -> None:
    assert traits.form
    read = [s for s, access in traits.sources if access == "r" and s.is_scalar_read(word)]
    values = {(code := s.code(word), code != LITERAL and s.width(word)) for s in read}
    values |= {
        (LITERAL, False) for token in traits.form.tokens if getattr(token, "name", "") == "constant"
    }
    hidden = traits.hidden_reads & (VCC | M0)
    if hidden and all(source.registers(word) != hidden for source in read):
        values.add((-1, False))
    limit = 1 if target.generation < 10 or traits.opcode in _SINGLE_BUS else 2
    # The lane number may come from M0 without using the bus.
    if traits.opcode == "v_writelane_b32" and any(s.registers(word) == M0 for s in read):
        limit = 2
    if len(values) > limit:
        raise AssemblyError(
            f"it reads {len(values)} different scalar registers or literals, but the constant bus"
            f" takes {limit}"
        )


def _check_overlaps(traits: AmdTraits, word: int, target: Target) -> None:
    sources = {source.name: source for source, _ in traits.sources}
    if "vdsty" in sources:
        assert traits.form
        # On gfx12 the second of two moves reads through a port of its own.
        if target.generation >= 12 and traits.form.print(word, 0).count("v_dual_mov_b32") == 2:
            return
        banks = [_banks(traits, word, half) for half in ("", "y")]
        if any(first is not None and first == second for first, second in zip(*banks, strict=True)):
            raise AssemblyError("the two halves read a source from the same bank of VGPRs")
        return
    masks = {name: source.registers(word) for name, source in sources.items()}
    result, addend = masks.pop("vdst"), masks.get("src2", 0)
    if traits.opcode.startswith(_SEPARATE_RESULT) and any(result & mask for mask in masks.values()):
        raise AssemblyError("its result must not overlap a source")
    is_chained = traits.of("mfma") and not traits.of("accumulates") and result.bit_count() > 4
    if is_chained and result & addend and result != addend:
        raise AssemblyError("its result and its last source have to be the same, or apart")


def _banks(traits: AmdTraits, word: int, half: str) -> list[int | None]:
    """For the three places that a half can read from. The third has two banks, the rest four."""
    assert traits.form
    own = {
        s.name.removesuffix("y"): (s, a)
        for s, a in traits.sources
        if s.name.endswith("y") == bool(half)
    }
    codes = {name: code for name, (source, _) in own.items() if (code := source.code(word)) >= VGPR}
    text = traits.form.print(word, 0).split("::")[bool(half)]
    if "fmamk" in text:
        codes["src2"] = codes.pop("src1")
    elif own["vdst"][1] == "x":
        codes["src2"] = codes["vdst"]
    sizes = {"src0": _BANKS, "src1": _BANKS, "src2": 2}
    return [codes[name] % size if name in codes else None for name, size in sizes.items()]
