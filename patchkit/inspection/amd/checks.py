"""What `verify` checks in AMD's files: code addresses, register counts and hazards."""

from collections.abc import Iterator

from patchkit.amd import resources
from patchkit.amd.containers.base import AmdFile
from patchkit.amd.hazards.check import findings
from patchkit.amd.hazards.draft import Draft
from patchkit.amd.routine import AmdRoutine
from patchkit.analysis.flow import falls_through
from patchkit.codec.bits import union


def file_findings(file: AmdFile) -> Iterator[str]:
    return file.findings()


def routine_findings(routine: AmdRoutine, notes: list[str]) -> Iterator[str]:
    references, draft = routine.references, routine.draft()
    obstacles = (*references.obstacles, *routine.function.find_obstacles())
    notes += (f"code cannot move, because {o}" for o in obstacles if o not in references.faults)
    yield from references.faults
    yield from _reached_code(draft)
    yield from _registers(routine)
    yield from findings(draft, notes)


def _reached_code(draft: Draft) -> Iterator[str]:
    program = draft.program
    reached = [index for block in program.blocks for index in program.spans[block]]
    for index in [index for index in reached if draft.usages[index].of("unknown")][:1]:
        yield f"{program.name(index)} is no instruction of {draft.target.name}"
    last = program.instructions[-1]
    # Nothing stands behind a call or a trap that never comes back.
    if (
        reached[-1] == len(draft.words) - 1
        and falls_through(last)
        and last.opcode not in ("s_swappc_b64", "s_trap")
    ):
        yield f"control runs on past {program.name(reached[-1])}, out of the code"


def _registers(routine: AmdRoutine) -> Iterator[str]:
    if not (launch := routine.function.launch):
        return
    used = union(each.used_before for each in (routine, *routine.kin().callees))
    # LLVM 14 leaves no room for XNACK's mask in code that is for either setting.
    reserved = resources.reserved_sgprs(used, routine.isa.target, xnack=False)
    needed = resources.needed(used, reserved * launch.counts_reserved)
    for name, count, room in zip(("VGPRs", "AGPRs", "SGPRs"), needed, launch.room, strict=False):
        if count > room:
            yield f"it needs {count} {name}, but is given {room}"
    if (
        launch.is_group_fixed
        and resources.largest_group(launch.sizes, launch, routine.isa.target) < launch.largest_group
    ):
        yield f"{launch.largest_group} threads cannot launch with {launch.sizes.vgprs} VGPRs"
