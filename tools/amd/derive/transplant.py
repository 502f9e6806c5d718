"""The forms of gfx6 and gfx7, which LLVM assembles but cannot disassemble.

Each is a form of gfx803 with some bits moved. The assembler gives its opcode, and the trials then
check every part of it.
"""

import copy
import re
from collections.abc import Iterator

from patchkit.amd.targets import Target, target
from patchkit.codec.bits import Bits
from patchkit.codec.pieces import Choice
from tools.amd import llvm
from tools.amd.derive.draft import Draft, Spec
from tools.amd.derive.families import family_of
from tools.amd.derive.trials import Trials, plain_word

DONOR = target("gfx803")
_MOVED_BITS = {"VOP3": {15: 11}, "DS": {16: 17}, "MUBUF": {17: 54}}
# What gfx8 lacks or calls otherwise, as patterns for its mnemonics and what they become.
_RELATIVES = {
    r"v_(add|sub|subrev)_u32": [r"v_\1_i32"],
    r"v_cmp(x?)_(\w+_f(?:32|64))": [r"v_cmps\1_\2"],
    r"(buffer|flat|image)_atomic_s(min|max)(\w*)": [r"\1_atomic_f\2\3"],
    r"(buffer|flat|image)_atomic_cmpswap(\w*)": [r"\1_atomic_fcmpswap\2"],
    r"(image)_atomic_sub": [r"\1_atomic_rsub"],
    r"buffer_wbinvl1": ["buffer_wbinvl1_sc"],
    r"v_(lshl|lshr|ashr)rev_([bi]32)": [r"v_\1_\2"],
    r"v_ldexp_f64": ["v_lshl_b64", "v_lshr_b64", "v_ashr_i64"],
    r"v_(log|rcp|rsq)_(f32|f64)": [r"v_\1_clamp_\2", r"v_\1_legacy_\2"],
    r"v_(mac|min|max)_f32": [r"v_\1_legacy_f32"],
    r"v_mul_lo_u32": ["v_mul_lo_i32"],
    r"v_mad_f32": ["v_mullit_f32"],
}
# On gfx8 these have only the long encoding.
_ALSO_SHORT = re.compile(
    r"v_(ldexp_f32|bfm_b32|bcnt_u32_b32|mbcnt_\w+|cvt_pk(accum|norm|rtz|_[ui]16)\w+)"
)
_INDEXING, _ADDRESS_64 = 3 << 12, 1 << 15


def transplant(chip: Target, donors: list[Draft]) -> list[Draft]:
    candidates = [*_scalar_loads(chip), *_lane_moves(), *_adapted(donors)]
    trials = Trials(chip)
    forms = [trials.form(draft) for _, draft in candidates]
    texts = [form.print(plain_word(form), 0) for form in forms]
    drafts, names = [], dict[int, str]()
    for (name, draft), code in zip(candidates, llvm.assemble(texts, chip.like, 64), strict=True):
        word = int.from_bytes(code or b"", "little")
        if code and (family := family_of(chip, word)).name == name:
            draft.key_mask, draft.key = family.key_mask, word & family.key_mask
            # The assembler also takes gfx8's name for a renamed opcode. The first is the real one.
            if names.setdefault(draft.key, draft.mnemonic) == draft.mnemonic:
                drafts.append(draft)
    return drafts


def _adapted(donors: list[Draft]) -> Iterator[tuple[str, Draft]]:
    plain = next(draft for draft in donors if draft.mnemonic == "v_and_b32_e32")
    for donor in donors:
        family = family_of(DONOR, donor.key).name
        if family == "SMEM" or (
            family in ("VOP1", "VOP2", "VOPC")
            and donor.mask & 0x1FF == 0x1FF
            and donor.match & 0x1FF
        ):
            continue
        stem, suffix = re.findall(r"(\w+?)(_e32|_e64|)$", donor.mnemonic)[0]
        if _ALSO_SHORT.fullmatch(stem):
            suffix = "_e64"
            yield "VOP2", _moved(plain, "VOP2", f"{stem}_e32")
        names = [
            m.expand(new)
            for old, news in _RELATIVES.items()
            if (m := re.fullmatch(old, stem))
            for new in news
        ]
        for name in (*names, stem):
            draft = _moved(donor, family, name + suffix)
            yield family, draft
            if family in ("MUBUF", "MTBUF"):
                yield from ((family, wide) for wide in _with_address_64(draft))


def _moved(donor: Draft, family: str, mnemonic: str) -> Draft:
    moves = _MOVED_BITS.get(family, {})
    specs = [copy.deepcopy(piece) if isinstance(piece, Spec) else piece for piece in donor.pieces]
    has_carry = any(isinstance(spec, Spec) and spec.name == "sdst" for spec in specs)

    def move(bits: Bits) -> Bits:
        return Bits(moves.get(bit, bit) for bit in bits.positions)

    # The carry's register lies where the clamp bit would.
    lost = {1 << 15} if family == "VOP3" and has_carry else set()
    pieces = [
        Choice(move(piece.bits), piece.texts) if isinstance(piece, Choice) else piece
        for piece in specs
        if not (isinstance(piece, Choice) and piece.bits.mask in lost)
    ]
    for spec in pieces:
        if (
            isinstance(spec, Spec)
            and mnemonic.endswith(("b64", "i64"))
            and spec.options.get("type") == "f64"
        ):
            spec.options["type"] = "b64"
    groups = [move(group) for group in donor.groups if group.mask not in lost]
    # Drivers leave anything in the fields that an opcode does not use, so only modes stay fixed.
    modes = Bits.of(donor.mask & (-1 if family == "EXP" else sum(g.mask for g in donor.groups)))
    mask, match = move(modes).mask, move(modes).place(modes.read(donor.match))
    return Draft(mnemonic, donor.key_mask, donor.key, mask, match, pieces, groups)


def _with_address_64(draft: Draft) -> Iterator[Draft]:
    wide = copy.deepcopy(draft)
    draft.mask |= _ADDRESS_64
    for place, piece in enumerate(wide.pieces):
        if isinstance(piece, Spec) and piece.name == "vaddr":
            piece.widths = Choice(Bits(()), ("2",))
        elif isinstance(piece, Choice) and piece.bits.mask & _INDEXING:
            wide.pieces[place] = Choice(Bits(()), (" addr64",)) if " idxen" in piece.texts else ""
    if any(isinstance(piece, Spec) and piece.name == "vaddr" for piece in wide.pieces):
        wide.mask, wide.match = wide.mask | _INDEXING | _ADDRESS_64, wide.match | _ADDRESS_64
        wide.groups = [group for group in wide.groups if not group.mask & _INDEXING]
        yield wide


def _register(name: str, kinds: str, bits: str, width: int = 1, **options: str) -> Spec:
    return Spec(name, kinds, Bits.parse(bits), Choice(Bits(()), (str(width),)), options)


def _written(mnemonic: str, operands: list[Spec], mask: int = 0, match: int = 0) -> Draft:
    pieces = [piece for n, spec in enumerate(operands) for piece in (", " if n else " ", spec)]
    return Draft(mnemonic, 0, 0, mask, match, list(pieces))


def _scalar_loads(chip: Target) -> Iterator[tuple[str, Draft]]:
    for prefix, base in (("s_load_dword", 2), ("s_buffer_load_dword", 4)):
        for width in (1, 2, 4, 8, 16):
            offsets = [(Spec("immediate8", "hex", Bits.parse("0-7")), 0x100, 0x100)]
            if chip.generation == 7:
                offsets.append((Spec("constant", "hex", Bits.parse("32-63")), 0x1FF, 0xFF))
            for offset, mask, match in (*offsets, (_register("soffset", "s", "0-7"), 0x100, 0)):
                data = _register("sdata", "s", "15-21", width)
                operands = [data, _register("sbase", "s", "9-14", base, scale="2"), offset]
                yield "SMEM", _written(prefix + f"x{width}" * (width > 1), operands, mask, match)
    yield "SMEM", _written("s_memtime", [_register("sdata", "s", "15-21", 2)])
    yield from (("SMEM", _written(name, [])) for name in ("s_dcache_inv", "s_dcache_inv_vol"))


def _lane_moves() -> Iterator[tuple[str, Draft]]:
    for mnemonic, result, value in (("v_readlane_b32", "s", "v"), ("v_writelane_b32", "v", "scl")):
        source = _register("src0", value, "0-8")
        source.options |= {"lit": "32"} if "l" in value else {}
        operands = [_register("vdst", result, "17-24"), source, _register("src1", "sc", "9-16")]
        yield "VOP2", _written(mnemonic, operands)
