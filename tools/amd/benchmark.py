"""python -m tools.amd.benchmark: patchkit beside llvm-objdump and llvm-mc, timed as for cubins."""

import compileall
import shutil
import sys
import tempfile
from itertools import accumulate
from pathlib import Path

import click

import patchkit
from tools.amd import corpus, llvm, samples
from tools.benchmark import ASSEMBLE, EDIT, PATCHKIT, TEXTS, Command, compare, measure

LARGE = 1_000_000
TARGETS = ("gfx942", "gfx1030", "gfx1201")


def instruction_count(path: Path) -> int:
    return sum(len(routine.function.chunks) for routine in patchkit.load(path).routines)


def _largest_first(arch: str) -> list[Path]:
    paths = (path for path in corpus.objects("xla") if path.name.startswith(f"{arch}-"))
    return sorted(paths, key=lambda path: -path.stat().st_size)


def merged(arch: str, folder: Path) -> Path:
    """No library has an object of a million instructions, so XLA's distinct kernels make one."""
    counts: dict[bytes, int] = {}
    for path in _largest_first(arch):
        if sum(counts.values()) < LARGE:
            functions = (routine.function for routine in patchkit.load(path).routines)
            counts |= {function.data: len(function.chunks) for function in functions}
    (code := folder / "code").write_bytes(b"".join(counts))
    source = "".join(
        f".p2align 8\n.type f{n},@function\nf{n}:\n"
        f'.incbin "{code}",{n},{len(data)}\n.size f{n},.-f{n}\n'
        for data, n in zip(counts, accumulate(map(len, counts), initial=0), strict=False)
    )
    llvm.run("llvm-mc", *_options(arch), "-o", code.with_suffix(".o"), text=source)
    llvm.run("ld.lld", "-shared", code.with_suffix(".o"), "-o", output := folder / f"{arch}-merged")
    return output


def _options(arch: str) -> list[str]:
    return [f"-triple={llvm.TRIPLE}", f"-mcpu={arch}", "-filetype=obj"]


def _time(path: Path, folder: Path, runs: int) -> None:
    python, binary = [sys.executable, "-c"], patchkit.load(path)
    out, lines, listing = (folder / name for name in ("out", "lines.s", "listing.txt"))
    commands: dict[str, Command] = {
        "llvm-objdump -d": [shutil.which("llvm-objdump-22"), "-d", path],
        "disasm": [*PATCHKIT, "disasm", path],
    }
    for name in (kernel.name for kernel in binary.kernels[:1]):
        measure([*PATCHKIT, "disasm", path, "-o", listing])
        commands |= {
            "every .text by the API": [*python, TEXTS, path],
            "asm": [*PATCHKIT, "asm", listing, path, out],
            "verify": [*PATCHKIT, "verify", path],
            "apply pad, all kernels": [*PATCHKIT, "apply", "pad", path, out],
            "apply pad, one kernel": [*PATCHKIT, "apply", "pad", path, out, "-k", name],
            "the same by the API": [*python, EDIT, path, name, out],
        }
    compare(f"{path.name}: {instruction_count(path):,} instructions", commands, runs)
    own = binary.kernels + binary.functions
    lines.write_text("\n".join(i.text for kernel in own for i in kernel.instructions))
    commands = {
        "llvm-mc": [shutil.which("llvm-mc-22"), *_options(binary.arch), lines, "-o", out],
        "isa.assemble": [*python, ASSEMBLE, binary.arch, lines],
    }
    compare("their text", commands, runs)


@click.command()
@click.argument("targets", nargs=-1)
@click.option("--runs", default=3, show_default=True)
def main(targets: tuple[str, ...], runs: int) -> None:
    compileall.compile_dir(Path(patchkit.__file__).parent, quiet=1)  # as an installation has it
    with tempfile.TemporaryDirectory() as name:
        _time(samples.FOLDER / "gemm.gfx90a.hsaco", folder := Path(name), runs)
        for arch in targets or TARGETS:
            _time(max(_largest_first(arch)[:5], key=instruction_count), folder, runs)
            _time(merged(arch, folder), folder, runs)


if __name__ == "__main__":
    main()
