"""The wait counters: which ones an operation counts on, and the instructions that wait for them."""

import re
from typing import NamedTuple

from patchkit.amd.codec.numbers import Number
from patchkit.amd.opcodes import AmdTraits, classes
from patchkit.amd.targets import Target
from patchkit.codec.bits import Bits

Counts = dict[str, int]
"""For some counters, how many operations may still be outstanding."""

_LIMITS = {"expcnt": 7, "kmcnt": 31, "bvhcnt": 7}
# On gfx12 the old `s_waitcnt` waits for everything, whatever it says.
_RDNA4 = ("loadcnt", "storecnt", "samplecnt", "bvhcnt", "dscnt", "kmcnt", "expcnt")


class Queue(NamedTuple):
    """Operations that count on one counter and, if it is ordered, finish in the order of issue."""

    counter: str
    name: str
    is_ordered: bool = True


def counters(target: Target) -> tuple[str, ...]:
    if target.generation >= 12:
        return _RDNA4
    return ("vmcnt", "lgkmcnt", "expcnt", *["vscnt"] * (target.generation >= 10))


def largest_count(counter: str, target: Target) -> int:
    """The largest that waits at all: all ones means not to wait."""
    is_short = target.generation < {"vmcnt": 9, "lgkmcnt": 10}.get(counter, 0)
    return _LIMITS.get(counter, 15 if is_short else 63) - 1


def queues(traits: AmdTraits, own: int, has_result: bool, target: Target) -> tuple[Queue, ...]:
    """Where an operation counts until it is done. `own` has the classes of its word."""
    generation = target.generation
    shared, scalar = ("dscnt", "kmcnt") if generation >= 12 else ("lgkmcnt", "lgkmcnt")
    if traits.of("smem message"):
        return (
            () if traits.of("prefetch") and generation >= 12 else (Queue(scalar, "scalar", False),)
        )
    if traits.of("ds"):
        return (Queue(shared, "gds" if own & classes("gds") else "lds"),)
    if traits.of("ldsdir"):
        return (Queue("expcnt", "parameter"),)
    if not traits.of("vmem") or (traits.of("cache") and generation < 12):
        return ()
    is_load = has_result or own & classes("dma") or traits.opcode == "global_inv"
    if generation >= 12:
        kind = "sample" if traits.of("sampler") else "bvh" if traits.of("bvh") else "load"
        counter = f"{kind}cnt" if is_load else "storecnt"
    else:
        counter = "vmcnt" if is_load or generation < 10 else "vscnt"
    if not traits.of("generic"):
        return (Queue(counter, "memory"),)
    # A generic address may lie in LDS. Before gfx10 the counter that it did not need drops early.
    if generation < 10:
        either = Queue(counter, "generic", False), Queue(shared, "generic", False)
        # Before gfx9 there are no other loads through a pointer, so as a rule it is a global one.
        return (Queue(counter, "memory"), *either) if generation < 9 else either
    return Queue(counter, "memory"), Queue(shared, "lds")


def lock(traits: AmdTraits, own: int, target: Target) -> Queue | None:
    """Where an operation counts until it has read its data, if it reads that late."""
    if traits.of("exp"):
        return Queue("expcnt", "export", False)
    if own & classes("gds"):
        return Queue("expcnt", "gds")
    is_late = target.generation == 6 and traits.of("vmem") and traits.of("store atomic")
    return Queue("expcnt", "store") if is_late else None


def wait_fields(traits: AmdTraits, target: Target) -> dict[str, Bits]:
    """Where a word keeps the count for each counter that it waits on."""
    assert traits.form
    if traits.opcode.startswith("v_interp") and target.generation > 10:
        return {"expcnt": Bits.parse("8-10")}
    if not traits.of("waitcnt"):
        return {}
    if traits.opcode == "s_wait_idle" or (traits.opcode == "s_waitcnt" and target.generation >= 12):
        return dict.fromkeys(counters(target), Bits(()))
    immediate = traits.form.tokens[-1]
    assert isinstance(immediate, Number)
    names = re.findall(r"_([a-z]+cnt)", traits.opcode.removeprefix("s_waitcnt"))
    places = ["0-5"] if len(names) == 1 else ["8-13", "0-5"]
    return immediate.counters or dict(zip(names, map(Bits.parse, places), strict=True))


def wait_texts(counts: Counts, target: Target) -> list[str]:
    """The instructions that wait for these counts."""
    counts = {name: min(count, largest_count(name, target)) for name, count in counts.items()}
    if target.generation >= 12:
        return [f"s_wait_{name} {count}" for name, count in counts.items()]
    stores = [f"s_waitcnt_vscnt null, {counts.pop('vscnt')}"] if "vscnt" in counts else []
    listed = " ".join(f"{name}({count})" for name, count in counts.items())
    return [f"s_waitcnt {listed}"] * bool(counts) + stores
