"""Drops waits and NOPs that the compiler put in, to see whether `verify` notices."""

import random
import re
from collections.abc import Iterator
from pathlib import Path

import patchkit
from patchkit.amd.hazards.check import findings
from patchkit.amd.hazards.draft import Draft
from patchkit.amd.isa import DROPPED
from tools.survey.tally import Tally

_GROUP = re.compile(r"\b([vas])(?:(\d+)|\[(\d+):(\d+)\])")
_LOADS = {
    "vmcnt": r"(global|buffer|scratch)_(load|atomic.* (glc|sc0))",
    "lgkmcnt": r"(ds_(read|load|swizzle|bpermute)|s_(buffer_)?load)",
    "loadcnt": r"(global|buffer|scratch)_load",
    "dscnt": r"ds_(load|swizzle|bpermute)",
    "kmcnt": r"s_(buffer_)?load",
}
_TRANSFERS = ("s_branch", "s_cbranch", "s_endpgm", "s_setpc", "s_swappc")
_DEEPEST = 13
"""No counter is so small that it is full with this many operations outstanding."""


def _registers(text: str) -> set[tuple[str, int]]:
    found = (
        (file, int(one or first), int(one or last))
        for file, one, first, last in _GROUP.findall(text)
    )
    return {(file, number) for file, first, last in found for number in range(first, last + 1)}


def waits_in(text: str) -> dict[str, int]:
    if text.startswith("s_waitcnt "):
        return {name: int(count) for name, count in re.findall(r"(\w+)\((\d+)\)", text)}
    if match := re.fullmatch(r"s_wait(?:cnt)?_([a-z]+cnt)(?:_(dscnt))? (?:null, )?(\w+)", text):
        count = int(match[3], 0)
        return {match[1]: count >> 8, match[2]: count & 63} if match[2] else {match[1]: count}
    return {}


def is_needed(texts: list[str], index: int) -> bool:
    """From the text alone: whether a result that only it covers is read before the next wait."""
    for counter in waits_in(texts[index]).keys() & _LOADS.keys():
        results: set[tuple[str, int]] = set()
        count = 0
        for text in reversed(texts[max(index - 200, 0) : index]):
            count += text.startswith(("global", "buffer", "scratch", "flat", "ds_", "image"))
            if counter in waits_in(text) or text.startswith(_TRANSFERS) or count > _DEEPEST:
                break
            if re.match(_LOADS[counter], text) and " lds" not in text and "_lds_" not in text:
                results |= _registers(text.partition(",")[0])
        for text in texts[index + 1 : index + 200]:
            if counter in waits_in(text) or text.startswith(_TRANSFERS):
                break
            if results & _registers(text.partition(",")[2]):
                return True
    return False


def _is_needed_nop(texts: list[str], index: int, generation: int) -> bool:
    """Not those that align loops, nor those of LLVM's for which the manuals give no reason."""
    before, after = texts[index - 1], texts[index + 1]
    if generation >= 10 or before.startswith("v_pk_"):  # it takes a packed result for a partial one
        return False
    if after.startswith("v_accvgpr_read"):  # it waits for the latest MFMA, whatever that writes
        latest = next((text for text in reversed(texts[:index]) if "v_mfma" in text), "")
        return bool(_registers(latest.partition(",")[0]) & _registers(after.partition(",")[2]))
    return not (before.startswith("buffer_store") and after.startswith("buffer_store"))


def _sites(texts: list[str], reached: set[int], generation: int) -> Iterator[tuple[str, int]]:
    for index in sorted(reached):
        text = texts[index]
        if text.startswith("s_nop") and _is_needed_nop(texts, index, generation):
            yield "s_nop", index
        elif text.startswith(("s_waitcnt_depctr", "s_wait_alu", "v_nop")):
            yield "s_wait_alu", index
        elif text.startswith("s_wait") and is_needed(texts, index):
            yield "wait", index


def _reported(draft: Draft) -> set[str]:
    notes: list[str] = []
    return {*findings(draft, notes), *notes}


def plant(path: Path, each: int = 5, most: int = 4) -> Tally:
    """Up to `each` of every kind in `most` kernels of a file."""
    tally, rng = Tally(), random.Random(path.name)
    routines = [
        routine for routine in patchkit.load(path).routines if len(routine.function.data) < 40_000
    ]
    for routine in rng.sample(routines, min(most, len(routines))):
        draft = routine.draft()
        texts, before = [i.text for i in draft.program.instructions], _reported(draft)
        reached = {index for block in draft.program.blocks for index in draft.program.spans[block]}
        by_kind: dict[str, list[int]] = {}
        for kind, index in _sites(texts, reached, draft.target.generation):
            by_kind.setdefault(kind, []).append(index)
        for kind, indexes in by_kind.items():
            for index in rng.sample(indexes, min(each, len(indexes))):
                word = draft.words[index]
                draft.set(index, DROPPED)
                tally.add(f"dropped: {kind}")
                if _reported(draft) <= before:
                    around = " ; ".join(texts[max(index - 3, 0) : index + 3])
                    tally.add(
                        f"missed: {kind}",
                        1,
                        f"{path.name} {routine.function.offsets[index]:#x}: {around}",
                    )
                draft.set(index, word)
    return tally
