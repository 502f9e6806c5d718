"""The control words that `--schedule serial` writes."""

import pytest

import patchkit
from tests.support import compiled, listed

ALL = "wait=0,1,2,3,4,5"


def test_a_nop_leaves_its_neighbours_alone():
    kernel = compiled("FADD R0, R1, R2 {stall=4}\nFADD R3, R0, R0\nEXIT")
    kernel.insert_before(kernel.at(0x10), "NOP")
    assert listed(kernel)[:3] == [
        "FADD R0, R1, R2 {stall=4}",
        f"NOP {{stall=15 yield {ALL}}}",
        "FADD R3, R0, R0 {stall=1}",
    ]


def test_new_code_waits_for_what_came_before_and_is_waited_for():
    kernel = compiled("FADD R0, R1, R2\nFADD R3, R4, R4\nEXIT")
    kernel.insert_after(kernel.at(0x0), "MUFU.RCP R4, R0\nSTS [R0], R3")
    assert listed(kernel) == [
        "FADD R0, R1, R2 {stall=15 yield}",
        f"MUFU.RCP R4, R0 {{stall=15 yield write=5 {ALL}}}",
        f"STS [R0], R3 {{stall=15 yield read=5 {ALL}}}",
        "FADD R3, R4, R4 {stall=1 wait=5}",
        "EXIT {stall=1}",
    ]


def test_every_path_into_new_code_stalls():
    kernel = compiled("@P0 BRA join {stall=5}\nFADD R0, R1, R2\njoin:\nEXIT")
    kernel.insert_before(kernel.at(0x20), "MOV R3, R0")
    assert listed(kernel)[:2] == [
        "@P0 BRA 0x20 {stall=15 yield}",
        "FADD R0, R1, R2 {stall=15 yield}",
    ]


def test_a_removed_instruction_leaves_its_wait_and_stall_behind():
    kernel = compiled("""
        LDS R0, [R1] {write=2}
        FADD R2, R3, R3
        MOV R5, R6 {stall=4 wait=2}
        FADD R4, R0, R2
        EXIT
    """)
    kernel.remove(kernel.at(0x20))
    assert listed(kernel)[1:3] == [
        "FADD R2, R3, R3 {stall=15 yield}",
        f"FADD R4, R0, R2 {{stall=1 {ALL}}}",
    ]


QUEUE = "LDS R0, [R8]\nLDS R1, [R9] {stall=2 write=2}\nFADD R2, R0, R1 {wait=2}\nEXIT"


def test_earlier_loads_get_a_scoreboard_when_the_last_of_their_queue_goes():
    kernel = compiled(QUEUE)
    kernel.remove(kernel.at(0x10))
    assert listed(kernel)[:2] == [
        "LDS R0, [R8] {stall=15 yield write=5}",
        f"FADD R2, R0, R1 {{stall=1 {ALL}}}",
    ]


def test_or_when_new_code_needs_their_result_first():
    kernel = compiled(QUEUE)
    kernel.insert_before(kernel.at(0x10), "MOV R3, R0")
    assert listed(kernel)[0] == "LDS R0, [R8] {stall=15 yield write=5}"


def test_a_store_gets_a_scoreboard_only_if_new_code_overwrites_its_operand():
    for target, scoreboard in (("R1", " read=5"), ("R2", "")):
        kernel = compiled("STS [R0], R1\nMOV R7, R7\nEXIT")
        kernel.insert_before(kernel.at(0x20), f"MOV {target}, RZ")
        assert listed(kernel)[0] == f"STS [R0], R1 {{stall=1{scoreboard}}}"


def test_code_that_is_done_before_the_edit_or_never_reaches_it_is_left_alone():
    kernel = compiled(
        "LDS R0, [R8]\n@P0 BRA on\non:\nFADD R2, R0, R1\nNOP\nNOP\nLDS R4, [R8]\nEXIT"
    )
    kernel.remove(kernel.at(0x30))
    assert [line for line in listed(kernel) if "LDS" in line] == [
        "LDS R0, [R8] {stall=1}",
        "LDS R4, [R8] {stall=1}",
    ]


def test_a_load_may_reach_the_edit_round_a_loop():
    kernel = compiled("top:\nNOP\nFADD R2, R0, R1\nLDS R0, [R8]\n@P0 BRA top\nEXIT")
    kernel.insert_before(kernel.at(0x10), "MOV R3, R0")
    assert "LDS R0, [R8] {stall=1 write=5}" in listed(kernel)


def test_a_replacement_holds_the_scoreboard_that_a_depbar_counts():
    kernel = compiled("UTMACMDFLUSH {read=0}\nDEPBAR.LE SB0, 0x0\nEXIT")
    kernel.replace(kernel.at(0x0), "UTMACMDFLUSH")
    assert "read=0" in listed(kernel)[0]


def test_a_scoreboard_that_depbar_counts_is_not_used():
    kernel = compiled("DEPBAR.LE SB5, 0x1\nEXIT")
    kernel.insert_before(kernel.at(0x0), "LDS R0, [R1]")
    assert "write=4" in listed(kernel)[0]


def test_a_moved_load_keeps_its_scoreboard():
    kernel = compiled("MOV R3, R4\nLDS R0, [R1] {stall=2 write=2}\nFADD R2, R0, R0 {wait=2}\nEXIT")
    kernel.move_before(kernel.at(0x10), kernel.at(0x0))
    assert listed(kernel)[:2] == [
        f"LDS R0, [R1] {{stall=15 yield write=2 {ALL}}}",
        "MOV R3, R4 {stall=15 yield wait=2}",
    ]


def test_reuse_flags_go_where_an_edit_separates_the_two_reads():
    source = """
        FADD R0, R8.reuse, R9
        FADD R1, R8.reuse, R9
        MUFU.RCP R5, R6 {write=0}
        FADD R2, R8.reuse, R9
        FADD R3, R8, R9
        EXIT
    """
    kernel = compiled(source)
    kernel.insert_before(kernel.at(0x30), "NOP")
    assert [".reuse" in line for line in listed(kernel)[:6]] == [
        True,
        False,
        False,
        False,
        True,
        False,
    ]


def test_what_the_user_sets_stands():
    kernel = compiled("FADD R0, R1, R2\nEXIT")
    _, second = kernel.insert_before(
        kernel.at(0x10), "NOP {stall=2 wait=none}\nLDS R0, [R1] {write=3}"
    )
    second.control.stall = 7
    assert listed(kernel)[1:] == [
        "NOP {stall=2}",
        f"LDS R0, [R1] {{stall=7 yield write=3 {ALL}}}",
        "EXIT {stall=1 wait=3}",
    ]


def test_illegal_control_values_are_refused():
    kernel = compiled("STS [R0], R1\nEXIT")
    with pytest.raises(patchkit.PatchkitError, match="stall 16 does not fit"):
        kernel.at(0x0).control.stall = 16
    kernel.at(0x0).control.write = 0
    with pytest.raises(patchkit.PatchkitError, match="takes no write scoreboard"):
        kernel.binary.to_bytes()


TENSOR = "HMMA.16816.F32 R4, R8, R12, R4 {stall=8}\nMOV R20, R21\nEXIT"


def test_nops_wait_out_a_tensor_result_only_where_it_is_used():
    for source, waiting in (("R4", 3), ("R22", 0)):
        kernel = compiled(TENSOR)
        kernel.insert_before(kernel.at(0x20), f"MOV R0, {source}")
        opcodes = [line.split()[0] for line in listed(kernel)]
        assert opcodes[1:] == ["MOV", *["NOP"] * waiting, "MOV", "EXIT"]


def test_new_tensor_code_is_waited_out():
    kernel = compiled("FADD R0, R4, R5\nEXIT")
    kernel.insert_before(kernel.at(0x0), "HMMA.16816.F32 R4, R8, R12, R4")
    assert [line.split()[0] for line in listed(kernel)[1:5]] == ["NOP", "NOP", "NOP", "FADD"]


WARPGROUP = (
    "HGMMA.64x8x16.F32 R24, gdesc[UR4], R24, gsb0\nMOV R0, R1\nWARPGROUP.DEPBAR.LE gsb0, 0x0\nEXIT"
)


def test_registers_of_a_running_warpgroup_mma_are_out_of_bounds():
    kernel = compiled(WARPGROUP, "sm_90a")
    kernel.insert_before(kernel.at(0x30), "MOV R2, R25")
    kernel.binary.to_bytes()
    kernel.insert_before(kernel.at(0x10), "MOV R2, R25")
    with pytest.raises(patchkit.EditError, match="warpgroup MMA may still be using"):
        kernel.binary.to_bytes()


def test_a_nop_waits_for_an_instruction_that_cannot():
    kernel = compiled(WARPGROUP, "sm_90a")
    kernel.insert_before(kernel.at(0x20), "LDS R2, [R3]")
    assert listed(kernel)[3:5] == [
        f"NOP {{stall=15 yield {ALL}}}",
        "WARPGROUP.DEPBAR.LE gsb0, 0x0 {stall=1}",
    ]
