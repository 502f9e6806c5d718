"""The control words that `--schedule serial` writes."""

from tests.support import compiled, listed

ALL = "wait=0,1,2,3,4,5"
EXIT = "\nEXIT {stall=5}"


def test_a_nop_leaves_its_neighbours_alone():
    kernel = compiled("FADD R0, R1, R2 {stall=4}\nFADD R3, R0, R0" + EXIT)
    kernel.insert_before(kernel.at(0x10), "NOP")
    assert listed(kernel, "serial")[:3] == [
        "FADD R0, R1, R2 {stall=4}",
        f"NOP {{stall=15 yield {ALL}}}",
        "FADD R3, R0, R0 {stall=1}",
    ]


def test_new_code_waits_for_what_came_before_and_is_waited_for():
    kernel = compiled("FADD R0, R1, R2\nFADD R6, R7, R7" + EXIT)
    kernel.insert_after(kernel.at(0x0), "MUFU.RCP R4, R0\nSTS [R0], R3")
    assert listed(kernel, "serial")[:4] == [
        "FADD R0, R1, R2 {stall=15 yield}",
        f"MUFU.RCP R4, R0 {{stall=15 yield write=0 {ALL}}}",
        f"STS [R0], R3 {{stall=15 yield read=1 {ALL}}}",
        "FADD R6, R7, R7 {stall=1 wait=1}",
    ]


def test_every_path_into_new_code_stalls():
    kernel = compiled("@P0 BRA join {stall=5}\nFADD R0, R1, R2\njoin:" + EXIT)
    kernel.insert_before(kernel.at(0x20), "MOV R3, R0")
    assert listed(kernel, "serial")[:2] == [
        "@P0 BRA 0x20 {stall=15 yield}",
        "FADD R0, R1, R2 {stall=15 yield}",
    ]


def test_everything_drains_where_an_instruction_left():
    kernel = compiled("FADD R2, R3, R3\nMOV R5, R6\nFADD R4, R0, R0" + EXIT)
    kernel.remove(kernel.at(0x10))
    assert listed(kernel, "serial")[:2] == [
        "FADD R2, R3, R3 {stall=15 yield}",
        f"FADD R4, R0, R0 {{stall=1 {ALL}}}",
    ]


def test_a_moved_load_keeps_its_scoreboard():
    kernel = compiled("MOV R3, R4\nLDS R0, [R1] {stall=2 write=2}\nFADD R2, R0, R0 {wait=2}" + EXIT)
    kernel.move_before(kernel.at(0x10), kernel.at(0x0))
    assert listed(kernel, "serial")[:2] == [
        f"LDS R0, [R1] {{stall=15 yield write=2 {ALL}}}",
        "MOV R3, R4 {stall=15 yield wait=2}",
    ]


def test_a_nop_waits_for_an_instruction_that_cannot():
    kernel = compiled("WARPGROUP.DEPBAR.LE gsb0, 0x0" + EXIT, "sm_90a")
    kernel.insert_before(kernel.at(0x0), "LDS R2, [R3]")
    assert listed(kernel, "serial")[1:3] == [
        "NOP {stall=2 wait=0}",
        "WARPGROUP.DEPBAR.LE gsb0, 0x0 {stall=1}",
    ]
