"""All the checks together, and their findings in words."""

from collections.abc import Iterator

from patchkit.amd.hazards.draft import Draft, Handler, Hazard
from patchkit.amd.hazards.forwarding import check_forwarding
from patchkit.amd.hazards.rules import check_rules
from patchkit.amd.hazards.scalars import check_scalars
from patchkit.amd.hazards.waits import MEMORY, Waits, origin
from patchkit.amd.isa import DWORD, branch_target
from patchkit.amd.opcodes import classes
from patchkit.amd.registers import SPACE
from patchkit.amd.usage import AmdUsage

CLAUSE_LENGTH = 0x3F
FATAL_OFFSET = 0x3F
"""A branch of gfx10.1 with this offset goes astray."""
_KINDS = classes("smem vmem ds valu")


def check_spacing(draft: Draft, handle: Handler) -> None:
    """All but the wait counters. These come last, since any filler adds a wait state."""
    check_scalars(draft, handle)
    check_rules(draft, handle)
    check_forwarding(draft, handle)


def hazards(draft: Draft) -> list[Hazard]:
    """With nothing cured."""
    found: dict[tuple[str, int | None, int], Hazard] = {}

    def record(hazard: Hazard) -> bool:
        known = found.get(hazard[:3], hazard)
        worst = max(hazard, known, key=lambda each: (-each.is_quiet, -each.is_note, each.missing))
        found[hazard[:3]] = worst._replace(registers=hazard.registers | known.registers)
        return False

    Waits(draft, record).check()
    check_spacing(draft, record)
    return sorted(found.values(), key=lambda hazard: hazard.site)


def findings(draft: Draft, notes: list[str]) -> Iterator[str]:
    reported = set()
    for hazard in hazards(draft):
        if not hazard.is_quiet and (hazard.what, hazard.site) not in reported:
            reported.add((hazard.what, hazard.site))
            if hazard.is_note:
                notes.append(describe(draft, hazard))
            else:
                yield describe(draft, hazard)
    for index, usage in enumerate(draft.usages):
        if usage.of("clause") and clause_length(draft, index) <= draft.words[index] & CLAUSE_LENGTH:
            yield f"{draft.program.name(index)} covers an instruction of another kind"
        if is_fatal_branch(draft, index):
            yield f"{draft.program.name(index)} has the offset 0x3f, which gfx10.1 gets wrong"


def is_fatal_branch(draft: Draft, index: int) -> bool:
    is_branch = has_offset_bug(draft) and draft.usages[index].of("branch")
    return is_branch and branch_target(draft.words[index], -DWORD) == DWORD * FATAL_OFFSET


def has_offset_bug(draft: Draft) -> bool:
    return draft.target.like.startswith("gfx101")


def clause_length(draft: Draft, index: int) -> int:
    """How many of the instructions that an `s_clause` covers can be in it."""
    stop = min(index + 2 + (draft.words[index] & CLAUSE_LENGTH), len(draft.words))
    # On gfx10.1, LLVM may put the wait for its LDS hazard behind the `s_clause`.
    start = index + 1 + (stop > index + 1 and draft.usages[index + 1].of("vs-zero"))
    for member in range(start, stop):
        if member in draft.fillers or not _can_follow(draft.usages[start], draft.usages[member]):
            return member - index - 1
    return stop - index - 1


def _can_follow(first: AmdUsage, usage: AmdUsage) -> bool:
    kinds = _KINDS | classes("generic sampler bvh")
    is_alike = first.classes & kinds == usage.classes & kinds and bool(first.results) == bool(
        usage.results
    )
    return bool(first.classes & _KINDS) and (is_alike or usage.of("nop"))


def describe(draft: Draft, hazard: Hazard) -> str:
    program, first = draft.program, hazard.first
    if hazard.what == MEMORY:
        first = origin(draft, hazard)
    shown = SPACE.describe(hazard.registers & SPACE.everything)
    text = f"{hazard.what}{f' ({shown})' * bool(shown)}: {program.name(hazard.site)} comes too soon"
    text += "" if first is None else f" after {program.name(first)}"
    return f"{text}. Put `{'`, `'.join(hazard.cure)}` in front of it"
