"""What one word does to registers and counters."""

import re

from patchkit.amd import counters
from patchkit.amd.counters import Counts, Queue
from patchkit.amd.opcodes import DS, SMEM, UNKNOWN, VALU, VMEM, AmdTraits, classes, passes
from patchkit.amd.registers import EXEC, LANES, M0, SCALARS, SGPRS, SPACE, VCC, VECTORS, VGPRS
from patchkit.amd.targets import Target
from patchkit.codec.bits import Bits
from patchkit.ir.usage import Usage

DEPENDENCES = {
    "sa-sdst": "0",
    "va-vcc": "1",
    "vm-vsrc": "2-4",
    "va-sdst": "9-11",
    "va-vdst": "12-15",
}
_RETURNS = re.compile(r" (glc|sc0|th:TH_ATOMIC_(\w+_)?RE?T\w*)\b")
_COHERENT = re.compile(r" (glc|dlc|scc|sc0|sc1|scope:)")
_BUSY = (
    classes("dpp sdwa mfma waitcnt depctr nop interp message")
    | SMEM
    | DS
    | VMEM
    | classes("exp ldsdir")
)
_INDEXES = classes("indexes-vectors indexes-scalars")
_MORE_COORDINATES = 0xFFF
"""Before gfx10, an image operation may read this many registers from its first address."""


class AmdUsage(Usage):
    """`reads` has all that may matter to the result, which includes what a partial write keeps."""

    __slots__ = (
        "classes", "lock", "named", "needs", "operands", "queues", "results", "states", "waits",
    )  # fmt: skip
    traits: AmdTraits

    def __init__(self, traits: AmdTraits, reads: int = 0, writes: int = 0) -> None:
        super().__init__(traits, 0, reads, writes, [], [], 0)
        self.classes = traits.classes
        self.named = 0
        """The registers that its text names."""
        self.needs, self.results = reads, writes
        """What has to be there when it issues, and what it is sure to write."""
        self.operands: dict[str, int] = {}
        self.queues: tuple[Queue, ...] = ()
        self.lock: Queue | None = None
        self.waits: Counts = {}
        self.states = 1
        """How many wait states it makes."""

    def of(self, names: str) -> bool:
        return bool(self.classes & classes(names))


OUTSIDE = AmdUsage(AmdTraits("outside", UNKNOWN.flow), SPACE.everything, SPACE.everything)
OUTSIDE.needs = OUTSIDE.results = 0
UNDECODED = AmdUsage(UNKNOWN, SPACE.everything, SPACE.everything)
UNDECODED.kills = UNDECODED.needs = UNDECODED.results = 0
NOTHING = AmdUsage(AmdTraits("nothing", UNKNOWN.flow))
NOTHING.states = 0


def usage_of(traits: AmdTraits, word: int, text: str, target: Target) -> AmdUsage:
    reads, writes, kept, named = traits.hidden_reads, traits.hidden_writes, 0, 0
    operands = {}
    for source, access in traits.sources:
        operands[source.name] = mask = source.registers(word)
        named |= mask
        if access != "r":
            writes |= mask
        if access == "m":
            kept |= mask
        elif access != "w":
            reads |= mask
    usage = AmdUsage(traits, reads, writes)
    usage.named, usage.operands = named, operands
    if traits.classes & _BUSY or (traits.classes & VALU and target.cdna >= 3):
        kept |= _refine(usage, word, text, target)
    if traits.classes & VALU and usage.results & SCALARS:
        usage.classes |= classes("sgpr-result")
    if traits.classes & VALU and target.generation == 11 and target.wave == 64:
        is_scalar = any(access == "r" and s.is_scalar_read(word) for s, access in traits.sources)
        usage.classes |= classes("reads-scalar") * bool(is_scalar or usage.needs & VCC)
    usage.kills = usage.results & ~kept
    usage.reads, usage.writes = usage.needs | kept, usage.results
    if traits.classes & _INDEXES:
        usage.reads |= VGPRS if traits.of("indexes-vectors") else SGPRS
    if usage.writes & EXEC:
        usage.writes |= LANES
        usage.kills |= LANES
    usage.touches = usage.reads | usage.writes
    return usage


def _refine(usage: AmdUsage, word: int, text: str, target: Target) -> int:
    """Add what depends on modifiers. Returns the registers whose old value may stay or matter."""
    traits = usage.traits
    if traits.of("nop"):
        usage.states = (word & (7 if target.generation < 8 else 15)) + 1
    elif traits.of("depctr"):
        waited = (name for name, bits in DEPENDENCES.items() if not Bits.parse(bits).read(word))
        usage.classes |= classes(" ".join(waited))
    elif traits.of("waitcnt interp"):
        _add_waits(usage, word, target)
    if traits.of("valu"):
        return _refine_vector(usage, text, target)
    return (
        0
        if traits.of("salu") and not traits.of("message")
        else _refine_memory(usage, word, text, target)
    )


def _add_waits(usage: AmdUsage, word: int, target: Target) -> None:
    if usage.named and not usage.of("valu"):  # the count in a register is not known
        return
    for name, bits in counters.wait_fields(usage.traits, target).items():
        if (count := bits.read(word)) <= counters.largest_count(name, target):
            usage.waits[name] = count
    zero = {name for name, count in usage.waits.items() if not count}
    flags = {"lgkm-zero": "lgkmcnt" in zero, "vs-zero": "vscnt" in zero, "all-zero": len(zero) > 2}
    usage.classes |= classes(" ".join(name for name, is_set in flags.items() if is_set))


def _refine_vector(usage: AmdUsage, text: str, target: Target) -> int:
    traits, result = usage.traits, usage.operands.get("vdst", 0) & VECTORS
    if traits.of("mfma"):
        is_xdl = not traits.of("dgemm") and not (traits.of("sgemm") and target.cdna >= 3)
        # With 4- and 6-bit inputs on both sides, it takes half as long.
        is_quick = "f8f6f4" in traits.opcode and len(re.findall("(cbsz|blgp):[234]", text)) == 2
        count = passes(traits.opcode, target.cdna) // (1 + is_quick)
        usage.classes |= classes(f"pass{count}") | classes("xdl") * is_xdl
    is_high = traits.form and traits.form.match >> 23 & 0x1FF != 0x1A7 and _HIGH_RESULT.search(text)
    is_byte = re.match(r"v_cvt_.*(sr_[bf][fp]8.*op_sel:\[.,.,1|fp4_)", text)
    if is_high or is_byte or re.search("dst_sel:[BW]", text):
        usage.classes |= classes("partial")
    is_whole = "bound_ctrl" in text and "row_mask:0xf bank_mask:0xf" in text
    keeps = (traits.of("dpp") and not is_whole) or re.search("dst_sel:[BW].*PRESERVE", text)
    return result if keeps else 0


_HIGH_RESULT = re.compile(r"op_sel:\[[01,]*1\]")


def _refine_memory(usage: AmdUsage, word: int, text: str, target: Target) -> int:
    traits, operands = usage.traits, usage.operands
    data = operands.get("vdata", 0) | operands.get("sdata", 0)
    returns = traits.of("atomic") and _RETURNS.search(text)
    if returns and "vdst" not in operands:
        half = data.bit_count() // (1 + ("cmpswap" in traits.opcode))
        usage.results |= (data & -data) * ((1 << half) - 1)
    is_dma = " lds" in text or "_load_lds_" in text
    if is_dma and traits.of("load"):
        usage.results = 0
    flags = {
        "gds": " gds" in text,
        "dma": is_dma and traits.of("load"),
        "coherent": _COHERENT.search(text),
        "wide-store": traits.of("flat buffer")
        and traits.of("store atomic")
        and data.bit_count() > 2,
        "scalar-offset": operands.get("soffset"),
        "odd-offset": traits.of("buffer") and word & 6,
        "long-nsa": traits.of("image") and target.generation == 10 and word & 4,
        "dealloc": "DEALLOC_VGPRS" in text,
        "in-place": usage.needs & usage.results,
    }
    usage.classes |= classes(" ".join(name for name, is_set in flags.items() if is_set))
    usage.needs |= M0 * (is_dma or " gds" in text)
    if not usage.of("dealloc"):
        usage.queues = counters.queues(traits, usage.classes, bool(usage.results), target)
    usage.lock = counters.lock(traits, usage.classes, target)
    kept = usage.results if " tfe" in text or " lwe" in text else 0
    if any(source.is_loose for source, _ in traits.sources):
        address = operands["vaddr"]
        kept |= (address & -address) * _MORE_COORDINATES & VGPRS
    return kept
