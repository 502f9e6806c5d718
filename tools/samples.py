"""python -m tools.samples: build the binaries in samples/ from their sources."""

import re
import tempfile
from pathlib import Path

from tools.corpus import old_ptxas
from tools.vendor import run

SAMPLES = Path(__file__).parents[1] / "samples"
TARGETS = ["sm_75", "sm_80", "sm_90", "sm_100", "sm_120"]
WITH_LINES = ["hidden_addresses", "reduce"]
RELOCATABLE = {"hidden_addresses": ["sm_80", "sm_90"], "pointers": ["sm_90"]}


def compile_cubin(
    source: Path, arch: str, output: Path, *, lines: bool = False, rdc: bool = False
) -> None:
    """Goes through PTX, to take the folder of the source out of the line table."""
    with tempfile.TemporaryDirectory() as folder:
        ptx = Path(folder, f"{source.stem}.ptx")
        common = [f"-arch={arch}", *["-lineinfo"] * lines]
        run("nvcc", "-ptx", *common, f"-rdc={str(rdc).lower()}", source, "-o", ptx)
        text = re.sub(r'(\.file\s+\d+ ")[^"]*/', r"\1", ptx.read_text())
        ptx.write_text(re.sub(r"(?m)^\s*//.*\n", "", text))
        run("ptxas", *common, *["-c"] * rdc, ptx, "-o", output)


def main() -> None:
    for source in sorted(SAMPLES.glob("*.cu")):
        lines = source.stem in WITH_LINES
        for arch in TARGETS:
            compile_cubin(source, arch, source.with_suffix(f".{arch}.cubin"), lines=lines)
        for arch in RELOCATABLE.get(source.stem, []):
            compile_cubin(
                source, arch, source.with_suffix(f".{arch}.rdc.cubin"), lines=lines, rdc=True
            )
    wide = (SAMPLES / "legacy.ptx").read_text()
    for bits in ("32", "64"):
        text = wide.replace("64", bits)
        output = SAMPLES / f"legacy.sm_75.elf{bits}.cubin"
        run(old_ptxas(), "-arch=sm_75", f"-m{bits}", "--input-as-string", text, "-o", output)


if __name__ == "__main__":
    main()
