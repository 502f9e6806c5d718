"""Code addresses that no label shows."""

import re

import pytest

import patchkit
from patchkit.inspection.checks import findings
from patchkit.nvidia import rewrite
from patchkit.nvidia.holders import debug, records, symbols, tables
from patchkit.nvidia.references import References
from patchkit.recipe import Recipe
from tests.support import SAMPLES, compiled, kernel_of, sample, saved, texts, with_records
from tools import padding_check
from tools.vendor import run


def padded(path, tmp_path, every=5):
    binary = patchkit.load(path)
    Recipe("pad").apply(binary.kernels, every=every)
    binary.save(tmp_path / "padded.cubin")
    return padding_check.check(path, tmp_path / "padded.cubin", every)


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_padding_leaves_every_address_right(path, tmp_path):
    assert padded(path, tmp_path, every=1 if "sm_80" in path.name else 5) == []
    assert findings(patchkit.load(tmp_path / "padded.cubin")) == ([], [])


def test_lists_that_the_samples_lack_follow_too(tmp_path):
    lists = [(key, [0x50, 0x90]) for key in (0x1D, 0x25, 0x27, 0x2D, 0x31, 0x47, 0x57, 0x59, 0x65)]
    structured = [
        (0x2E, [0x50, 3]),
        (0x39, [0x50, 0xFF, 0x60, 0x90100]),
        (0x40, [0x50, 0x103, 0x60]),
        (0x44, [0x50, 0xF0]),
        (0x55, [1, 0x50]),
    ]
    (path := tmp_path / "in.cubin").write_bytes(with_records(sample("gemm"), *lists, *structured))
    assert padded(path, tmp_path) == []


def forget(role):
    """Sabotage: leave the operands with a role, such as return addresses, as they are."""

    def sabotage(monkeypatch):
        link = References.link
        monkeypatch.setattr(References, "link", lambda *args: args[4] == role or link(*args))

    return sabotage


def skip(module, name, *result):
    return lambda monkeypatch: monkeypatch.setattr(
        module, name, lambda *_: result[0]() if result else None
    )


@pytest.mark.parametrize(
    ("name", "arch", "sabotage", "kind"),
    [
        ("gemm", "sm_90", forget("branch"), "branch"),
        ("hidden_addresses", "sm_90", forget("rejoin"), "branch"),
        ("hidden_addresses", "sm_90", forget("return point"), "return point"),
        ("pointers", "sm_120", forget("return point"), "return point"),
        ("hidden_addresses", "sm_80", forget("program counter"), "program counter"),
        ("hidden_addresses", "sm_90", forget("base"), "base"),
        ("hidden_addresses", "sm_90", skip(tables, "follow_tables"), "table"),
        ("pointers", "sm_90", skip(tables, "follow_tables"), "table"),
        ("mul192", "sm_90", skip(records, "follow_records"), "attribute"),
        ("pointers", "sm_90", skip(symbols, "follow_symbols"), "symbol"),
        ("pointers", "sm_90.rdc", skip(symbols, "follow_relocated_instructions"), "relocation"),
        ("pointers", "sm_90.rdc", skip(symbols, "follow_addends"), "addend"),
        ("hidden_addresses", "sm_80", skip(symbols, "follow_addends"), "addend"),
        ("reduce", "sm_90", skip(debug, "_splice_lines", debug.Splices), "line"),
        ("gemm", "sm_90", skip(debug, "_splice_frames", debug.Splices), "frame"),
    ],
)
def test_the_checker_notices_each_kind_of_stale_address(
    name, arch, sabotage, kind, tmp_path, monkeypatch
):
    sabotage(monkeypatch)
    monkeypatch.setattr(rewrite, "_check_result", lambda *_: None)
    assert kind in {problem.kind for problem in padded(sample(name, arch), tmp_path)}


CALL = """
    MOV R5, 0x40
    MOV R4, 0x40
    MOV R6, 0x40
    CALL.REL.NOINC function
    EXIT
function:
    MOV R8, R4
    RET.REL.NODEC R8 0x0
"""


def test_a_return_address_is_found_by_dataflow_not_by_its_value():
    kernel = compiled(CALL)
    kernel.insert_before(kernel.at(0x0), "NOP")
    assert texts(saved(kernel))[1:5] == [
        "MOV R5, 0x40",
        "MOV R4, 0x50",
        "MOV R6, 0x40",
        "CALL.REL.NOINC 0x60",
    ]


def test_code_behind_a_call_runs_on_return():
    kernel = compiled(CALL)
    kernel.insert_after(kernel.at(0x30), "MOV R0, 0x1")
    assert texts(saved(kernel))[1::3][:2] == ["MOV R4, 0x40", "MOV R0, 0x1"]


def test_a_return_address_written_again_still_follows():
    kernel = compiled(CALL)
    kernel.replace(kernel.at(0x10), "NOP\nMOV R4, 0x40")
    assert texts(saved(kernel))[2] == "MOV R4, 0x50"


@pytest.mark.parametrize(
    "edit",
    [
        lambda kernel: kernel.remove(kernel.at(0x10)),
        lambda kernel: kernel.insert_before(kernel.at(0x30), "MOV R4, RZ"),
        lambda kernel: kernel.insert_before(kernel.at(0x40), "CALL.REL.NOINC 0x50"),
        lambda kernel: kernel.insert_before(kernel.at(0x40), "@P0 BRX R2 -0x50"),
    ],
    ids=["its MOV removed", "overwritten", "a new call without one", "a new indirect branch"],
)
def test_an_edit_that_breaks_a_call_is_refused(edit):
    kernel = compiled(CALL)
    edit(kernel)
    with pytest.raises(patchkit.EditError, match="after the edits"):
        kernel.binary.to_bytes()


def test_a_function_may_hold_its_own_return_address():
    source = "CALL.REL.NOINC function\nEXIT\nfunction:\nMOV R8, 0x10\nRET.REL.NODEC R8 0x0"
    kernel = compiled(source)
    kernel.insert_before(kernel.at(0x0), "NOP")
    assert texts(saved(kernel))[3] == "MOV R8, 0x20"
    kernel.insert_before(kernel.at(0x10), "CALL.REL.NOINC 0x20")
    with pytest.raises(patchkit.EditError, match="always returns to another place"):
        kernel.binary.to_bytes()


def test_nothing_comes_between_a_call_and_the_lepc_that_its_return_counts_from():
    kernel = compiled("LEPC R4\nCALL.REL function\nEXIT\nfunction:\nRET.ABS R4 0x20", "sm_80")
    kernel.insert_before(kernel.at(0x10), "MOV R0, 0x1")
    kernel.insert_after(kernel.at(0x0), "MOV R0, 0x2")
    assert texts(saved(kernel))[:4] == ["MOV R0, 0x1", "MOV R0, 0x2", "LEPC R4", "CALL.REL 0x50"]
    kernel.replace(kernel.at(0x10), "NOP\nCALL.REL 0x30")
    with pytest.raises(patchkit.EditError, match="after the edits, `LEPC R4`"):
        kernel.binary.to_bytes()


def test_a_new_call_can_name_its_return_point():
    kernel = compiled(CALL)
    kernel.insert_before(kernel.at(0x40), "MOV R4, `(back)\nCALL.REL.NOINC 0x50\nback:")
    assert texts(saved(kernel))[4:7] == ["MOV R4, 0x60", "CALL.REL.NOINC 0x70", "EXIT"]


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (CALL.replace("MOV R4, 0x40", "IADD3 R4, R5, RZ, RZ"), "is not given its return point"),
        (CALL.replace("MOV R8, R4", "LDS R8, [R4]"), "return address cannot be followed"),
        (CALL.replace("CALL.REL", "@P0 CALL.REL"), "is reached without a call"),
        ("BRX R2 -0x10\nEXIT", "places that the file does not list"),
        ("LEPC R2\nEXIT", "reads the program counter"),
        ("BRA 0x4000\nEXIT", "names no instruction"),
        ("CALL.REL.NOINC R2 0x0\nEXIT", "something other than a table of functions"),
    ],
)
def test_an_address_that_cannot_be_followed_stops_code_from_moving(source, reason):
    kernel = compiled(source, "sm_80")
    kernel.insert_before(kernel.at(0x0), "NOP")
    with pytest.raises(patchkit.EditError, match=f"code cannot move, because .*{reason}"):
        kernel.binary.to_bytes()


def source_lines(path):
    """Each instruction with the chain of inlined calls that nvdisasm gives for it."""
    found, chain, fresh = [], [], True
    for line in run("nvdisasm", "-c", "-gi", path).stdout.splitlines():
        if "//##" in line:
            chain, fresh = [*chain * (not fresh), line.strip()], False
        elif match := re.search(r"\*/ +(.*?) *;", line):
            found.append((re.sub(r"`\(.*|\.reuse", "", match[1]), chain))
            fresh = True
    return [row for row in found if row[0] != "NOP"]


def test_a_moved_instruction_takes_its_source_line_along(tmp_path):
    kernel = kernel_of("reduce")
    expected = source_lines(sample("reduce"))
    for site, other in (
        (kernel.find("SHFL")[-1], kernel.instructions[2]),
        (kernel.find("LDG")[0], kernel.find("STG")[0]),
    ):
        order = [i for i in kernel.instructions if i.opcode != "NOP"]
        row = expected.pop(order.index(site))
        order.remove(site)
        expected.insert(order.index(other), row)
        kernel.move_before(site, other)
    kernel.binary.save(tmp_path / "out.cubin")
    assert "inlined at" in expected[2][1][0]
    assert source_lines(tmp_path / "out.cubin") == expected
