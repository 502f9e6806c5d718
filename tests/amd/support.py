"""What the AMD tests share: samples, and small kernels written as text."""

import pytest

import patchkit
from patchkit.inspection.checks import findings
from patchkit.inspection.equivalence import inequalities
from tests.support import FULL, ROOT, saved, texts
from tools.amd import corpus, llvm
from tools.amd.samples import TARGETS

FOLDER = ROOT / "samples" / "amd"
UNDECODED = FOLDER / "reduce.gfx1250.hsaco"
OBJECT = FOLDER / "addresses.gfx1100.o"
LINKED = sorted(set(FOLDER.glob("*.hsaco")) - {UNDECODED})
SAMPLES = [*LINKED, OBJECT]

needs_llvm = pytest.mark.skipif(
    not FULL and not llvm.is_installed(), reason="apt install llvm-22 clang-22 lld-22"
)
each_target = pytest.mark.parametrize("arch", TARGETS)


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


each_catalyst = each(corpus.catalyst())


def sample(name, arch="gfx90a"):
    return FOLDER / f"{name}.{arch}.hsaco"


def kernel_of(name, arch="gfx90a", pattern=None):
    return patchkit.load(sample(name, arch)).kernel(pattern or name)


def compiled(source, arch="gfx90a"):
    """A kernel whose code is exactly `source`, with `|` between lines, as if a compiler made it."""
    old, isa = kernel_of("gemm", arch).routine.function.data, patchkit.isa(arch)
    code = isa.assemble(source.replace(" | ", "\n"))
    code += isa.assemble("s_endpgm") * ((len(old) - len(code)) // 4)
    return patchkit.load(sample("gemm", arch).read_bytes().replace(old, code)).kernel("gemm")


def listed(kernel, schedule="repair"):
    """The saved code of such a kernel, written the same way. It has to pass `verify`."""
    result = saved(kernel, schedule)
    assert not problems(result.binary)
    lines = texts(result)
    while lines[-1] == "s_endpgm":
        lines.pop()
    return " | ".join(lines)


def problems(binary):
    return findings(binary)[0]


def differences(original, patched):
    return list(inequalities(patchkit.load(original), patchkit.load(patched)))
