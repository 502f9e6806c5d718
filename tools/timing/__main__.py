"""python -m tools.timing: writes formats/sass/timing/. cuRAND and NPP are kept out of it."""

import tempfile
import tomllib
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import groupby, product
from pathlib import Path

import click

from patchkit.data import catalogue
from patchkit.ir.usage import Port
from patchkit.nvidia.pipes import PIPES
from patchkit.nvidia.timing import FOLDER, ISSUE, LEAST, USUAL
from tools import corpus
from tools.derive.targets import PARENTS, widest_variant
from tools.timing.chains import compile_chains
from tools.timing.mine import Sightings, mine
from tools.vendor import run

_ROOT = Path(__file__).parents[2]
_SOURCES = [
    _ROOT / "tools/derive/showcase.cu",
    _ROOT / "tools/timing/workloads.cu",
    *sorted((_ROOT / "samples").glob("*.cu")),
]
# Each of these runs the code of another unchanged, so it cannot need longer distances.
_RUNS = {"sm_86": "sm_80", "sm_89": "sm_86", "sm_103": "sm_100", "sm_121": "sm_120"}
_PUBLISHED_AS = {"sm_87": "sm_80"}
# An addend is not needed before the factors, and no code outside reads sooner than these ports.
_NO_LATER = {
    "wide.R": ["wide.C0", "wide.C1"],
    "mma.R": ["outside.R"],
    "guard.P": ["outside.P"],
    "guard.UP": ["outside.UP"],
    "uldc.UR": ["outside.UR"],
    "uconstant.UR": ["outside.UR"],
}
_PLAIN = [f"{name}.R" for name, pipe in PIPES.items() if pipe.family in ("plain", "half")]
_SAMPLED = ("cufft", "cusolver", "cusparse")
_BATCH, _CUBINS, _PER_CUBIN = 40, 700, 20_000
_HABIT, _LONGEST_ISSUE = 50, 32
_HEADER = """\
# Least distances in cycles on {chip}, from the port in brackets to each port below it.
# Written by `python -m tools.timing`. docs/timing.md explains the ports and the sources.
"""

Figures = dict[tuple[Port, Port], tuple[int, str]]
Found = tuple[str, str, Sightings]


def _from_library(path: Path) -> Found:
    chip = catalogue("sass/targets")[corpus.arch_of(path).rstrip("af")]["table"]
    return chip, "library", mine(path.read_bytes(), _PER_CUBIN)


def _from_chains(chip: str, first: int) -> Found:
    sightings = Sightings()
    for cubin in compile_chains(chip, range(first, first + _BATCH)):
        sightings.update(mine(cubin))
    return chip, "ptxas", sightings


def _from_source(chip: str, source: Path, relocatable: bool) -> Found:
    options = ["-cubin", "-w", f"-arch={widest_variant(chip)}", f"-rdc={str(relocatable).lower()}"]
    with tempfile.NamedTemporaryFile() as cubin:
        run("nvcc", *options, source, "-o", cubin.name)
        return chip, "ptxas", mine(Path(cubin.name).read_bytes())


def _published(chip: str) -> Iterator[tuple[tuple[Port, Port], int]]:
    tables = tomllib.loads(Path(__file__).with_name("published.toml").read_text())
    for table in tables.get(_PUBLISHED_AS.get(chip, chip), ()):
        for sources, row in table["rows"].items():
            for targets, cycles in zip(table["columns"], row, strict=True):
                for source, target in product(sources.split(), targets.split()):
                    yield (source, target), cycles


def _figures(chip: str, seen: dict[str, Sightings], inherited: Figures) -> Figures:
    """The least of all that is known, with every source that gives just that."""
    claims: defaultdict[tuple[Port, Port], defaultdict[int, list[str]]]
    claims = defaultdict(lambda: defaultdict(list))
    habits: defaultdict[tuple[Port, Port], Counter[int]] = defaultdict(Counter)
    for ports, cycles in _published(chip):
        claims[ports][cycles].append("published")
    for origin, sightings in sorted(seen.items()):
        for (source, target, cycles), count in sightings.items():
            if target != ISSUE:
                claims[source, target][cycles].append(f"{origin}:{count}")
            if target == LEAST or (target == ISSUE and origin == "library"):
                habits[source, USUAL if target == LEAST else ISSUE][cycles] += count
    for ports, counts in habits.items():
        cycles = max(sorted(counts), key=counts.__getitem__)
        if ports[1] == USUAL or (counts[cycles] >= _HABIT and cycles <= _LONGEST_ISSUE):
            claims[ports][cycles].append(f"commonest:{counts[cycles]}")
    for ports, (cycles, _) in inherited.items():
        if ports[1] not in (USUAL, ISSUE) or ports not in claims:
            claims[ports][cycles].append(_RUNS[chip])
    for (source, target), by in list(claims.items()):
        # Every published table has a tensor result reach all the plain pipes at once.
        is_tensor = target == "alu.R" and "MMA" in source
        for other in _PLAIN if is_tensor else _NO_LATER.get(target, ()):
            claims[source, other][min(by)].append(target)
    return {ports: (min(by), " ".join(by[min(by)])) for ports, by in claims.items()}


def _text(chip: str, figures: Figures) -> str:
    text = _HEADER.format(chip=chip)
    for source, rows in groupby(sorted(figures.items()), key=lambda item: item[0][0]):
        text += f"\n[{source}]\n"
        text += "".join(f"{ports[1]:<17} {cycles:>2}  {why}\n" for ports, (cycles, why) in rows)
    return text


def survey(kernels: int) -> dict[str, dict[str, Sightings]]:
    seen: dict[str, dict[str, Sightings]] = {chip: defaultdict(Sightings) for chip in PARENTS}
    with ProcessPoolExecutor() as pool:
        jobs = [
            pool.submit(_from_source, *job) for job in product(PARENTS, _SOURCES, (False, True))
        ]
        batches = product(PARENTS, range(0, kernels, _BATCH))
        jobs += (pool.submit(_from_chains, *batch) for batch in batches)
        paths = corpus.cubins("cublas") + corpus.cubins("nvjpeg")
        paths += (path for library in _SAMPLED for path in corpus.sample(library, _CUBINS))
        jobs += (pool.submit(_from_library, path) for path in paths)
        for job in jobs:
            chip, origin, sightings = job.result()
            seen[chip][origin].update(sightings)
    return seen


def write(seen: dict[str, dict[str, Sightings]]) -> None:
    figures: dict[str, Figures] = {}
    for chip in PARENTS:
        figures[chip] = _figures(chip, seen[chip], figures.get(_RUNS.get(chip, ""), {}))
        (FOLDER / f"{chip}.txt").write_text(_text(chip, figures[chip]))
        click.echo(f"{chip}: {len(figures[chip])} figures")


@click.command()
@click.option("--kernels", default=1600, show_default=True, help="Micro-kernels for each chip.")
def main(kernels: int) -> None:
    write(survey(kernels))


if __name__ == "__main__":
    main()
