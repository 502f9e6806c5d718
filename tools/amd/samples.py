"""python -m tools.amd.samples: build samples/amd again, with Debian's clang-22 and clang-14."""

from pathlib import Path

from tools.amd import llvm

FOLDER = Path(__file__).parents[2] / "samples" / "amd"
WORKLOADS = Path(__file__).with_name("workloads.cl")
TARGETS = ["gfx700", "gfx803", "gfx90a", "gfx950", "gfx1030", "gfx1100", "gfx1200"]
_PRELOAD = ["-mllvm", "-amdgpu-kernarg-preload-count=4"]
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


def workload(folder: Path, chip: str, wave: int, seed: int) -> Path:
    options = [f"-DSEED={seed}", *["-mwavefrontsize64"] * (wave == 64)]
    return compile_opencl(WORKLOADS, folder / f"{chip}-w{wave}-{seed}.hsaco", chip, *options)


if __name__ == "__main__":
    for path in sorted(FOLDER.glob("*.cl")):
        for name in TARGETS:
            compile_opencl(path, FOLDER / f"{path.stem}.{name}.hsaco", name, *["-g"] * (path.stem == "addresses"))
    for file, (name, release, extra) in VARIANTS.items():
        compile_opencl(FOLDER / f"{file.partition('.')[0]}.cl", FOLDER / file, name, *extra, version=release)
