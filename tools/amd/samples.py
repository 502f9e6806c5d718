"""python -m tools.amd.samples: build samples/amd again, with Debian's clang-22 and clang-14."""

import hashlib
import os
from pathlib import Path

from patchkit.amd.targets import Target, target
from tools.amd import llvm
from tools.packages import CACHE

FOLDER = Path(__file__).parents[2] / "samples" / "amd"
WORKLOADS = Path(__file__).with_name("workloads.cl")
TARGETS = ["gfx700", "gfx803", "gfx90a", "gfx950", "gfx1030", "gfx1100", "gfx1200"]
INSTRUCTION_SETS = [
    *(target(f"gfx{name}") for name in (600, 700, 803, 900, 906, 908, "90a", 942, 950)),
    *(target(f"gfx{name}", wave) for name in (1010, 1030, 1100, 1150, 1200) for wave in (32, 64)),
]
_PRELOAD = ["-mllvm", "-amdgpu-kernarg-preload-count=4"]
_UNROLLED = ["-mllvm", "-pragma-unroll-threshold=1000000"]
# By the end of the file's name: the target, the version of clang, and its options.
VARIANTS = {
    "addresses.gfx900-v2.hsaco": ("gfx900", 14, ["-mcode-object-version=2"]),
    "addresses.gfx900-v3.hsaco": ("gfx900", 14, ["-mcode-object-version=3", "-gdwarf-4"]),
    "addresses.gfx1100.o": ("gfx1100", 22, ["-c", "-g"]),
    "reduce.gfx942-preload.hsaco": ("gfx942", 22, _PRELOAD),
    "reduce.gfx1100-wave64.hsaco": ("gfx1100", 22, ["-mwavefrontsize64"]),
    "reduce.gfx1250.hsaco": ("gfx1250", 22, []),
}


def compile_opencl(source: Path, output: Path, chip: str, *options: str, version: int = 22) -> Path:
    # Line tables name the source, and must not name the machine that it lay on.
    where = [f"-ffile-prefix-map={source.parent}=.", "-fdebug-compilation-dir=."]
    language = ["-x", "cl", "-cl-std=CL2.0", "-nogpulib", "-O2"]
    target = ["-target", llvm.TRIPLE, f"-mcpu={chip}"]
    llvm.run("clang", *language, *target, *where, *options, source, "-o", output, version=version)
    return output


def workload(chip: Target, seed: int) -> Path:
    """Compiled once, and kept beside the libraries."""
    digest = hashlib.sha256(WORKLOADS.read_bytes()).hexdigest()[:10]
    path = CACHE / f"workloads-{digest}" / f"{chip.table}-{seed}.hsaco"
    if not path.exists():
        options = [f"-DSEED={seed}", *_UNROLLED, *["-mwavefrontsize64"] * (chip.wave == 64)]
        path.parent.mkdir(parents=True, exist_ok=True)
        compile_opencl(WORKLOADS, path.with_suffix(f".{os.getpid()}"), chip.name, *options).rename(
            path
        )
    return path


def workloads(seeds: int = 10) -> list[Path]:
    return [workload(chip, seed) for chip in INSTRUCTION_SETS for seed in range(seeds)]


if __name__ == "__main__":
    for path in sorted(FOLDER.glob("*.cl")):
        for name in TARGETS:
            compile_opencl(
                path,
                FOLDER / f"{path.stem}.{name}.hsaco",
                name,
                *["-g"] * (path.stem == "addresses"),
            )
    for file, (name, release, extra) in VARIANTS.items():
        compile_opencl(
            FOLDER / f"{file.partition('.')[0]}.cl", FOLDER / file, name, *extra, version=release
        )
