"""Against LLVM 22 and AMD's libraries. `python -m tools.amd.survey` does the same for more."""

import io

import pytest
from elftools.elf.elffile import ELFFile

import patchkit
from patchkit.recipe import Recipe
from tests.amd.support import (
    LINKED,
    OBJECT,
    differences,
    each,
    each_catalyst,
    needs_llvm,
    problems,
    sample,
)  # fmt: skip
from tests.amd.test_amd_files import run
from tests.support import needs_full
from tools.amd import corpus, llvm, padding_check
from tools.amd.samples import INSTRUCTION_SETS, workload
from tools.amd.survey import codec, files, mutants, waits

pytestmark = needs_llvm
each_set = pytest.mark.parametrize("chip", INSTRUCTION_SETS, ids=lambda chip: chip.table)


def clean(tally, what):
    assert tally.counts[what] and not tally.examples, str(tally)


def text_agrees(path):
    is_southern = patchkit.load(path).arch[3] in "67"
    clean((codec.reassembled if is_southern else codec.compare_file)(path), "instructions")


def against_llvm(path):
    text_agrees(path)
    clean(files.round_trip(path), "instructions")
    clean(files.verified(path), "instructions")
    clean(files.padded(path, prove=True), "symbols")
    clean(mutants.plant(path), "dropped: wait")
    tally = waits.regenerated(path)
    assert tally.counts["the same"] and set(tally.examples) <= {"stricter"}, str(tally)


@each(LINKED)
def test_samples(path):
    text_agrees(path)
    clean(files.padded(path), "branches")
    if "gfx700" not in path.name:
        run("verify", path, "--oracle")


@each_set
def test_a_mix_of_all_that_has_hazards(chip):
    against_llvm(workload(chip, seed=0))


@each_catalyst
def test_catalyst(path):
    text_agrees(path)
    clean(files.padded(path), "symbols")


@needs_full
@pytest.mark.parametrize(
    "arch", ["gfx908", "gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1151", "gfx1201"]
)
def test_jax(arch):
    paths = [path for path in corpus.objects("jax") if path.name.startswith(f"{arch}-")]
    against_llvm(sorted(paths, key=lambda path: path.stat().st_size)[len(paths) // 2])


def stale(original, binary, folder, marker=padding_check.NOP):
    binary.save(padded := folder / "padded")
    return list(padding_check.check(original, padded, marker))


def test_a_relocatable_object_still_links_right(tmp_path):
    binary = patchkit.load(OBJECT)
    Recipe("pad").apply(binary.kernels + binary.functions)
    binary.save(tmp_path / "padded.o")
    for source, name in ((OBJECT, "old"), (tmp_path / "padded.o", "new")):
        llvm.run("ld.lld", "-shared", source, "-o", tmp_path / name)
    assert not list(padding_check.check(tmp_path / "old", tmp_path / "new"))


@pytest.mark.parametrize("arch", ["gfx700", "gfx90a", "gfx1030", "gfx1200"])
def test_long_branches_and_a_longer_note(arch, tmp_path):
    path, marker = sample("addresses", arch), "s_mov_b32 s90, 0"
    binary = patchkit.load(path)
    kernel = binary.kernel("scale")
    kernel.insert_after(kernel.hot_loop().find("v_*")[0], f"{marker}\n" * 70_000)
    kernel.resources.vgprs = 200
    assert not stale(path, binary, tmp_path, patchkit.isa(arch).assemble(marker))
    result = patchkit.load(data := binary.to_bytes())
    assert len(result.kernel("scale").find("s_branch")) > len(kernel.find("s_branch")) + 2
    old, new = (
        ELFFile(io.BytesIO(each)).get_section_by_name(".note") for each in (path.read_bytes(), data)
    )
    assert next(new.iter_notes())["n_descsz"] > next(old.iter_notes())["n_descsz"]
    assert not problems(result) and not differences(path, data)


@pytest.mark.parametrize(
    ("step", "kind"),
    [
        ("patchkit.amd.containers.holders._follow_dwarf", "line"),
        ("patchkit.amd.containers.holders._follow_relocation", "relocation"),
    ],
)
def test_the_padding_check_notices_what_is_left_stale(step, kind, tmp_path, monkeypatch):
    monkeypatch.setattr(step, lambda *_: 0)
    binary = patchkit.load(path := sample("addresses"))
    Recipe("pad").apply(binary.kernels + binary.functions)
    assert kind in dict(stale(path, binary, tmp_path))


@pytest.mark.parametrize(
    ("opcode", "kind"), [("s_cbranch*", "branch"), ("s_add_u32 *0x*", "literal")]
)
def test_the_padding_check_notices_a_wrong_operand(opcode, kind, tmp_path):
    binary = patchkit.load(path := sample("addresses"))
    Recipe("pad").apply(binary.kernels)
    data = binary.to_bytes()
    site = patchkit.load(data).kernel("scale").find(opcode)[-1]
    old = site.isa.encode([site.word])
    new = site.isa.encode([site.word ^ 8 << 8 * (len(old) - 4)])
    (tmp_path / "wrong").write_bytes(data.replace(old, new))
    assert kind in dict(padding_check.check(path, tmp_path / "wrong"))
