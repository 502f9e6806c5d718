"""Code objects and Catalyst binaries: what they hold, and what follows an edit."""

import io
import json
import random
from contextlib import suppress

import msgpack
import pytest
from click.testing import CliRunner
from elftools.elf.elffile import ELFFile

import patchkit
from patchkit.cli import cli
from patchkit.recipe import Recipe
from tests import support as nvidia
from tests.amd.support import (
    SAMPLES,
    UNDECODED,
    differences,
    each,
    each_catalyst,
    each_target,
    kernel_of,
    problems,
    sample,
)  # fmt: skip
from tests.support import saved
from tools.amd import corpus
from tools.amd.survey import files


def run(*arguments, status=0):
    result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def metadata(data):
    """Read without patchkit."""
    (note,) = ELFFile(io.BytesIO(data)).get_section_by_name(".note").iter_notes()
    return {k[".name"]: k for k in msgpack.unpackb(note["n_descdata"])["amdhsa.kernels"]}


def descriptor(data, name):
    elf = ELFFile(io.BytesIO(data))
    (symbol,) = elf.get_section_by_name(".dynsym").get_symbol_by_name(f"{name}.kd")
    (offset,) = elf.address_offsets(symbol["st_value"])
    return memoryview(data[offset : offset + 64]).cast("I")


@each([*SAMPLES, *corpus.catalyst()])
def test_every_command(path, tmp_path):
    assert not (tally := files.round_trip(path)).examples, str(tally)
    shown = json.loads(run("dump", path, "--notes", "--refs", "--symbols", "--json"))
    assert {row["name"] for row in shown["kernels"]} >= {
        k.name for k in patchkit.load(path).kernels
    }
    assert run("dump", path, "--notes", "--sections") and run("disasm", path, "--live")
    run("verify", path)
    run("apply", "pad", path, out := tmp_path / "out", "--set", "every=3")
    run("verify", out, "--against", path)
    assert "s_nop 0" in run("diff", path, out, "--exit-code", status=1)
    run("apply", "pad", path, out, "--schedule", "full")
    run("verify", out, "--against", path)


def test_one_recipe_runs_on_both_vendors():
    for path, nop in ((sample("gemm"), "s_nop"), (nvidia.sample("gemm"), "NOP")):
        kernel = patchkit.load(path).kernel("gemm")
        count, nops = len(kernel.instructions), len(kernel.find(nop))
        Recipe("pad").apply([kernel])
        assert len(kernel.find(nop)) == nops + -(-count // 5)
        assert not differences(path, kernel.binary.to_bytes())


def test_a_target_without_tables_is_kept_but_not_edited():
    binary = patchkit.load(UNDECODED)
    assert binary.arch == "gfx1250" and binary.to_bytes() == UNDECODED.read_bytes()
    assert "reduce" in run("dump", UNDECODED, "--notes")
    with pytest.raises(patchkit.PatchkitError, match="gfx1250"):
        Recipe("pad").apply(binary.kernels)


@each_target
def test_a_higher_register_raises_every_copy_of_the_count(arch):
    kernel = kernel_of("reduce", arch)
    kernel.insert_before(kernel.instructions[0], "v_mov_b32 v58, 0\ns_mov_b32 s70, 0")
    data = kernel.binary.to_bytes()
    entry, rsrc1 = metadata(data)["reduce"], descriptor(data, "reduce")[12]
    granule = 4 if arch in ("gfx700", "gfx803") else 8
    assert entry[".vgpr_count"] == 59 and (rsrc1 & 63) + 1 == -(-59 // granule)
    assert entry[".sgpr_count"] >= 73
    assert len(arch) == 7 or ((rsrc1 >> 6 & 15) + 1) * 8 >= entry[".sgpr_count"]
    assert not problems(patchkit.load(data))


def test_accumulators_move_up_behind_more_vgprs():
    kernel = kernel_of("reduce")
    kernel.insert_before(kernel.instructions[0], "v_mov_b32 v41, 0\nv_accvgpr_write_b32 a9, 0")
    data = kernel.binary.to_bytes()
    entry, fields = metadata(data)["reduce"], descriptor(data, "reduce")
    assert (entry[".agpr_count"], entry[".vgpr_count"]) == (10, 54)
    assert (fields[11] & 63, fields[12] & 63) == (44 // 4 - 1, 56 // 8 - 1)


def test_lds_and_scratch_follow():
    kernel = kernel_of("reduce", "gfx1100")
    kernel.resources.lds, kernel.resources.scratch = 40_000, 64
    data = kernel.binary.to_bytes()
    entry, fields = metadata(data)["reduce"], descriptor(data, "reduce")
    assert (entry[".group_segment_fixed_size"], entry[".private_segment_fixed_size"]) == (
        40_000,
        64,
    )
    assert (fields[0], fields[1], fields[13] & 1) == (40_000, 64, 1)


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [("lds", 8, "only be raised"), ("lds", 70_000, "at most 65536"), ("vgprs", 257, "at most 256")],
)
def test_sizes_that_cannot_be(name, size, message):
    with pytest.raises(patchkit.EditError, match=message):
        setattr(kernel_of("reduce").resources, name, size)


@each_target
def test_the_callers_of_an_edited_function_follow(arch):
    binary = patchkit.load(sample("addresses", arch))
    (weigh,) = (function for function in binary.functions if function.name == "weigh")
    weigh.insert_after(weigh.instructions[0], "v_mov_b32 v99, 0")
    counts = {name: k[".vgpr_count"] for name, k in metadata(binary.to_bytes()).items()}
    assert counts["scale"] == counts["halve"] == 100 > counts["pick"]


def test_an_unknown_section_stops_code_from_moving():
    data = sample("reduce").read_bytes().replace(b".comment\0", b".mystery\0")
    kernel = patchkit.load(data).kernel("reduce")
    kernel.replace(kernel.find("s_barrier")[0], "s_nop 0")
    assert len(kernel.binary.to_bytes()) == len(data)
    kernel.insert_before(kernel.instructions[0], "s_nop 0")
    with pytest.raises(patchkit.EditError, match=r"\.mystery"):
        kernel.binary.to_bytes()


@each_catalyst
def test_an_edited_catalyst_file_has_new_sizes_and_nothing_to_rebuild_from(path):
    kernel = patchkit.load(path).kernels[0]
    old = kernel.resources.now()
    kernel.insert_before(kernel.instructions[0], f"v_mov_b32 v{old.vgprs + 4}, 0")
    kernel.resources.sgprs = sgprs = min(old.sgprs + 9, 102)
    result = saved(kernel)
    assert result.resources.now() == old._replace(vgprs=old.vgprs + 5, sgprs=sgprs)
    assert not problems(result.binary)
    elf = ELFFile(io.BytesIO(result.binary.to_bytes()))
    kept = {section.name for section in elf.iter_sections() if section["sh_size"]}
    assert not kept & {".source", ".llvmir", ".amdil", ".spir", ".brig", ".cg"}


@each([sample("addresses", "gfx1100"), sample("addresses", "gfx900-v2"), *corpus.catalyst()[-4::2]])
def test_damage_gives_a_refusal_or_a_result(path):
    rng, original, refusals = random.Random(1), path.read_bytes(), 0
    for _ in range(150):
        data = bytearray(original[: rng.choice([None] * 9 + [rng.randrange(len(original))])])
        for _ in range(6):
            data[rng.randrange(len(data))] = rng.choice([0, 0xFF, rng.randrange(256)])
        refusals += 1
        with suppress(patchkit.PatchkitError):
            binary = patchkit.load(bytes(data))
            Recipe("pad").apply(binary.kernels)
            binary.to_bytes()
            refusals -= 1
    assert 0 < refusals < 150
