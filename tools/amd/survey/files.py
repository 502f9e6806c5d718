"""Whole files: round trips, `verify`, and padding."""

import tempfile
from pathlib import Path

import patchkit
from patchkit.elf.revision import Revision
from patchkit.elf.writer import write
from patchkit.inspection.checks import findings
from patchkit.inspection.equivalence import inequalities
from patchkit.listing.reader import apply_listing
from patchkit.listing.writer import listing
from patchkit.recipe import Recipe
from tools.amd import padding_check
from tools.survey.tally import Tally


def round_trip(path: Path) -> Tally:
    data, tally = path.read_bytes(), Tally()
    binary = patchkit.load(data)
    tally.add("files")
    # A save with no change hands back the input, so the writer is also run by itself.
    if binary.to_bytes() != data or write(Revision(binary.container.image)) != data:
        tally.add("changed by load and save", 1, path.name)
    text = "".join(listing(binary))
    tally.add("instructions", text.count("\n    /*"))
    if raw := text.count("*/  .long "):
        tally.add(
            "lines that are raw words",
            raw,
            f"{path.name} {text[text.index('  .long ') :][:90].splitlines()[0]}",
        )
    apply_listing(binary, text)
    if any(routine.is_edited for routine in binary.routines) or binary.to_bytes() != data:
        tally.add("changed by disasm and asm", 1, path.name)
    return tally


def verified(path: Path, most: int = 1000) -> Tally:
    """Of a file with more kernels than `most`, every n-th."""
    binary, tally = patchkit.load(path), Tally()
    kernels = binary.kernels + binary.functions
    kernels = kernels[:: 1 + len(kernels) // most]
    problems, notes = findings(binary, kernels)
    tally.add("kernels and functions", len(kernels))
    tally.add("instructions", sum(len(kernel.instructions) for kernel in kernels))
    tally.add("files with findings", bool(problems))
    for kind, found in (("findings", problems), ("notes", notes)):
        for finding in found:
            tally.add(kind, 1, f"{path.name} ...{finding[-260:]}")
    return tally


def padded(path: Path, *, prove: bool = False) -> Tally:
    binary, tally = patchkit.load(path), Tally()
    kernels = binary.kernels + binary.functions
    tally.add("files")
    tally.add("kernels and functions", len(kernels))
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "padded")
        try:
            Recipe("pad").apply(kernels)
            binary.save(output)
        except patchkit.PatchkitError as error:
            tally.add("refused", 1, f"{path.name} ...{str(error)[-200:]}")
            return tally
        for kind, detail in padding_check.check(path, output, counts=tally.counts):
            tally.add(f"stale {kind}", 1, f"{path.name} ...{detail[-150:]}")
        for difference in inequalities(patchkit.load(path), patchkit.load(output)) if prove else ():
            tally.add("not proved", 1, f"{path.name} ...{difference[-250:]}")
    return tally
