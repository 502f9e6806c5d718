"""Regenerated waits against LLVM's."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import patchkit
from patchkit.inspection.checks import findings
from patchkit.inspection.equivalence import inequalities
from patchkit.kernel import Kernel
from tools.amd.survey.mutants import waits_in
from tools.survey.tally import Tally

_UNBOUNDED = 1000
_LEFT_OUT = ("s_nop", "s_delay_alu", "s_clause", "s_wait_alu", "s_waitcnt_depctr")


class _Site(NamedTuple):
    text: str
    waits: dict[str, int]
    """Those right in front of it."""
    bounds: dict[str, int]
    """How many operations may be outstanding on each counter, as far as its block shows."""
    counters: set[str]


def _sites(kernel: Kernel) -> Iterator[_Site]:
    for block in kernel.blocks:
        waits: dict[str, int] = {}
        bounds: dict[str, int] = {}
        for instruction in block.instructions:
            operation: Any = instruction.operation
            if own := waits_in(text := instruction.text):
                waits |= {name: min(count, waits.get(name, count)) for name, count in own.items()}
                bounds |= {name: min(count, bounds.get(name, count)) for name, count in own.items()}
            elif not text.startswith(_LEFT_OUT):
                counters = {queue.counter for queue in operation.usage.queues}
                yield _Site(text, waits, dict(bounds), counters)
                waits, bounds = (
                    {},
                    {name: bound + (name in counters) for name, bound in bounds.items()},
                )


def _compare(name: str, theirs: Kernel, ours: Kernel, tally: Tally) -> None:
    for old, new in zip(_sites(theirs), _sites(ours), strict=True):
        tally.add("LLVM's waits", len(old.waits))
        for counter, count in new.waits.items():
            tally.add("our waits")
            bound = old.bounds.get(counter, _UNBOUNDED)
            if count > old.waits.get(counter, count):
                tally.add(
                    "weaker",
                    1,
                    f"{name}: {counter}({count}) for ({old.waits[counter]}) at {old.text}",
                )
            elif count == old.waits.get(counter):
                tally.add("the same")
            elif count < bound:
                tally.add("stricter", 1, f"{name}: {counter}({count}) for ({bound}) at {old.text}")
            else:
                tally.add("later")


def regenerated(path: Path, *, stripped: bool = False, most: int = 6) -> Tally:
    """With `stripped`, LLVM's waits are taken out first, so that only the registers tell."""
    original, binary, tally = patchkit.load(path), patchkit.load(path), Tally()
    kernels = (binary.kernels + binary.functions)[:: 1 + len(binary.routines) // most]
    for kernel in kernels if stripped else ():
        for instruction in kernel.instructions:
            if waits_in(instruction.text):
                kernel.remove(instruction)
    result = patchkit.load(binary.to_bytes(schedule="full", only=kernels))
    for kernel in kernels:
        tally.add("kernels and functions")
        _compare(path.name, original.kernel(kernel.name), result.kernel(kernel.name), tally)
    for finding in findings(result, [result.kernel(kernel.name) for kernel in kernels])[0]:
        tally.add("findings", 1, f"{path.name} ...{finding[-250:]}")
    for difference in () if stripped else inequalities(original, result):
        tally.add("not proved", 1, f"{path.name} ...{difference[-250:]}")
    return tally
