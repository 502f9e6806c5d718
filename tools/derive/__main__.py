"""python -m tools.derive [--work DIR]: derive every table in formats/sass again."""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import click

from patchkit.codec.table import Table
from patchkit.data import FORMATS
from tools import corpus
from tools.derive.defaults import set_defaults
from tools.derive.layouts import share_layouts
from tools.derive.stages import probe
from tools.derive.targets import PARENTS, widest_variant
from tools.derive.writing import table_text
from tools.vendor import run


def compiler_output(folder: Path) -> Iterator[tuple[str, Path]]:
    """Code that shows the compiler's habits. cuRAND is left out, to measure the tables on."""
    for path in corpus.cubins("nvjpeg") + corpus.cubins("cublas"):
        if (target := corpus.arch_of(path).rstrip("af")) in PARENTS:
            yield target, path
    for target in PARENTS:
        path = folder / f"{target}.cubin"
        source = Path(__file__).with_name("showcase.cu")
        run("nvcc", "-cubin", f"-arch={widest_variant(target)}", "-w", source, "-o", path)
        yield target, path


@click.command()
@click.option("--work", type=Path, help="Keep each finished stage here, and resume from it.")
def main(work: Path | None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = work or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "layouts.txt").touch()
        with ProcessPoolExecutor() as pool:
            paths = pool.map(partial(probe, folder=folder), PARENTS)
            tables = {target: Table(path) for target, path in zip(PARENTS, paths, strict=True)}
        set_defaults(tables, compiler_output(folder))
    texts = {
        target: table_text(
            target, tables[target].blocks(), (parent, tables[parent].blocks()) if parent else None
        )
        for target, parent in PARENTS.items()
    }
    for name, text in share_layouts(texts).items():
        (FORMATS / "sass" / f"{name}.txt").write_text(text)


if __name__ == "__main__":
    main()
