"""The classes of formats/amd/opcodes.toml, as bits, and what all words of a form have in common."""

import re
from dataclasses import dataclass
from functools import cache

from patchkit.amd.codec.operand import Source
from patchkit.amd.codec.table import stem
from patchkit.amd.registers import EXEC, LANES, M0, MODE, SCC, SPACE, VCC
from patchkit.amd.targets import Target
from patchkit.codec.form import Form
from patchkit.data import catalogue
from patchkit.ir.target import Flow
from patchkit.ir.usage import Traits

_OPCODES = catalogue("amd/opcodes")
_UNITS = {
    "salu": "SOP1 SOP2 SOPC SOPK SOPP",
    "smem": "SMEM",
    "valu": "VOP1 VOP2 VOPC VOP3 VOP3P VOPD VINTRP VINTERP",
    "ds": "DS",
    "vmem": "MUBUF MTBUF MIMG FLAT",
    "exp": "EXP",
    "ldsdir": "LDSDIR",
    "sopp": "SOPP",
    "buffer": "MUBUF MTBUF",
    "image": "MIMG",
    "flat": "FLAT",
}
_OF_WORDS = (
    "dpp sdwa gds dma coherent wide-store scalar-offset odd-offset long-nsa partial xdl sgpr-result"
    " pass2 pass4 pass8 pass16 unknown dealloc in-place breaks-smem reads-scalar"
    " sa-sdst va-sdst va-vcc va-vdst vm-vsrc lgkm-zero vs-zero all-zero"
)
"""Classes that depend on more than the mnemonic. The last line's are waits for those counters."""
_NAMES = (*_UNITS, *_OPCODES["classes"], *_OF_WORDS.split())
_BITS = {name: 1 << index for index, name in enumerate(_NAMES)}
_DESTINATIONS = ("vdst", "vdsty", "sdst")
_FLAT_SCRATCH = SPACE.files["flat_scratch_lo"] * 3


@cache
def classes(names: str) -> int:
    """The bits of the classes in a space-separated list."""
    return sum(_BITS[name] for name in names.split())


SALU, SMEM, VALU, DS, VMEM = map(classes, ("salu", "smem", "valu", "ds", "vmem"))
LANE_UNITS = classes("valu ds vmem exp ldsdir")


@cache
def _patterns() -> re.Pattern[str]:
    """One match tells all the classes: each is an optional lookahead with a group of its own."""
    lists = _OPCODES["classes"].items()
    return re.compile(
        "".join(f"(?=(?P<c{n}>(?:{'|'.join(p)})$)|)" for n, (_, p) in enumerate(lists))
    )


@cache
def _classes_of(opcode: str) -> int:
    match = _patterns().match(opcode)
    assert match
    return sum(_BITS[name] for n, name in enumerate(_OPCODES["classes"]) if match[f"c{n}"])


@dataclass(eq=False, slots=True)
class AmdTraits(Traits):
    form: Form | None = None
    classes: int = 0
    sources: tuple[tuple[Source, str], ...] = ()
    """Each with its access: `r` read, `w` written, `x` both, `m` written in part."""
    hidden_reads: int = 0
    hidden_writes: int = 0

    def of(self, names: str) -> bool:
        """Whether it is of one of these classes."""
        return bool(self.classes & classes(names))


UNKNOWN = AmdTraits(".long", Flow.NEXT, classes=classes("unknown"))


def traits_of(form: Form, family: str, target: Target) -> AmdTraits:
    opcode = stem(form.mnemonic)
    text = "".join(piece for piece in form.pieces if isinstance(piece, str))
    halves = [opcode, *re.findall(r":: (\w+)", text)]
    own = [_classes_of(half) for half in halves]
    found = (
        own[0] | own[-1] | classes(" ".join(u for u, f in _UNITS.items() if family in f.split()))
    )
    if found & VALU:
        found &= ~classes("load store")
        wording = {key for c in form.choices for t in c.texts[:1] if t for key in t.split(":")[:1]}
        is_dpp = " row_mask" in wording or any(getattr(t, "key", "") == "dpp8" for t in form.tokens)
        found |= classes("dpp") * is_dpp | classes("sdwa") * (" src0_sel" in wording)
    if found & SALU and not found & classes("sopp waitcnt hint"):
        found |= classes("breaks-smem")
    traits = AmdTraits(opcode, Flow.NEXT, form=form, classes=found)
    flows = (flow for flow in Flow if flow is not Flow.NEXT and traits.of(flow.value))
    traits.flow = next(flows, Flow.NEXT)
    traits.is_collective = traits.of("dpp mfma wmma permlane readlane lane-select shuffle interp")
    traits.sources = tuple(
        (token, _access(token, traits, own[-token.name.endswith("y")], target))
        for token in form.tokens
        if isinstance(token, Source)
    )
    traits.hidden_reads, traits.hidden_writes = _hidden(traits, target)
    return traits


def _access(source: Source, traits: AmdTraits, own: int, target: Target) -> str:
    """`own` has the classes of the half of a dual operation that the operand belongs to."""
    is_result = source.name in _DESTINATIONS or (
        source.name in ("vdata", "sdata") and traits.of("load") and not traits.of("ds")
    )
    if traits.of("swaps") or (source.name == "vaddr" and traits.opcode.startswith("ds_bvh")):
        return "x"
    if not is_result or traits.of("only-reads"):
        return "r"
    if own & classes("accumulates"):
        return "x"
    is_vector = source.kinds[0] in "va"
    # From gfx9 on, a 16-bit result may leave the other half of its register alone.
    is_half = traits.of("valu") and target.generation >= 9 and _HALF_RESULT.fullmatch(traits.opcode)
    return "m" if traits.of("merges") or (is_vector and is_half) else "w"


_HALF_RESULT = re.compile(
    r"v_cvt_(norm_)?b?[fiu]16_.*|v_(frexp_exp_i16_f16|sat_pk_u8_i16|dot2_b?f16_b?f16|interp_.*f16.*)"
    r"|v_(?!pk_|pack_|cvt_|dot|dual_|.?[mw]f?ma|swmmac|sad_|mad_[iu]32).*_[bfiu]16"
)


def _hidden(traits: AmdTraits, target: Target) -> tuple[int, int]:
    is_wide = traits.opcode.endswith("_b64") if "exec_" in traits.opcode else target.wave == 64
    lanes, carry = (pair if is_wide else pair & -pair for pair in (EXEC, VCC))
    uses_lanes = traits.classes & LANE_UNITS and not traits.of("ignores-exec cache")
    # Up to gfx8, M0 holds the limit of every LDS address.
    is_limited = traits.of("ds") and target.generation < 9 and not traits.of("shuffle")
    has_base = traits.of("generic private") and target.generation < 10 and target.cdna < 3
    reads = {
        lanes | LANES * bool(uses_lanes): uses_lanes or traits.of("reads-exec"),
        carry: traits.of("reads-vcc"),
        SCC: traits.of("reads-scc"),
        M0: traits.of("reads-m0") or is_limited,
        MODE: traits.of("valu getreg writes-mode") or re.search(r"^s_.*_f(16|32)", traits.opcode),
        _FLAT_SCRATCH: has_base,
    }
    writes = {
        lanes: traits.of("writes-exec"),
        SCC: traits.of("writes-scc"),
        M0: traits.of("writes-m0"),
        MODE: traits.of("writes-mode"),
    }
    return sum(m for m, on in reads.items() if on), sum(m for m, on in writes.items() if on)


@cache
def passes(opcode: str, cdna: int) -> int:
    table = _OPCODES["passes"][str(cdna)]
    return next(int(count) for pattern, count in table.items() if re.fullmatch(pattern, opcode))
