"""The control words that `--schedule full` writes."""

import pytest

import patchkit
from tests.support import SAMPLES, TARGETS, TRITON, compiled, kernel_of, listed, sample, saved
from tools.survey import schedules

EXIT = "\nEXIT {stall=5}"


@pytest.mark.parametrize("path", SAMPLES + TRITON, ids=lambda path: path.stem)
def test_the_result_is_sound_and_stalls_no_longer_than_the_compilers(path):
    tally = schedules.regenerated(path)
    assert not tally.examples, str(tally)
    chip = patchkit.load(path).container.isa.chip
    ours, theirs = (tally.counts[f"{chip}: stall cycles, {who}"] for who in ("ours", "vendor"))
    assert 0 < ours <= 1.02 * theirs


@pytest.mark.parametrize("arch", TARGETS)
def test_the_old_control_words_play_no_part(arch):
    """The same kernel with every stall, scoreboard, wait and flag wiped gets the same schedule."""
    data, kernel = sample("mul192", arch).read_bytes(), kernel_of("mul192", arch)
    start, wiped = kernel.routine.function.section.header.offset, bytearray(data)
    for instruction in kernel.instructions:
        if instruction.opcode not in ("NOP", "BRA"):
            word = instruction.word & (1 << 105) - 1 | 0x7F1 << 105
            at = start + instruction.address
            wiped[at : at + 16] = word.to_bytes(16, "little")
    assert wiped != data
    assert patchkit.load(wiped).to_bytes(schedule="full") == kernel.binary.to_bytes(schedule="full")


def test_a_load_stays_in_flight_into_the_next_trip():
    kernel = compiled(
        """
        top:
        STS [R2], R0
        LDG.E R0, desc[UR4][R8.64]
        LDS R4, [R3]
        FADD R5, R5, R4
        @P0 BRA top"""
        + EXIT
    )
    store, far, near, user, branch = saved(kernel, "full").instructions[:5]
    assert far.control.write in store.control.wait
    assert user.control.wait == {near.control.write} != {far.control.write}
    assert not branch.control.wait


def test_operands_are_kept_for_reuse_but_never_stale():
    kernel = compiled("FFMA R0, R8, R9, R0\nFFMA R8, R8, R10, R1\nNOP\nFFMA R2, R8, R10, R2" + EXIT)
    lines = listed(kernel, "full")
    assert lines[0].startswith("FFMA R0, R8.reuse, R9, R0") and "R8.reuse" not in lines[1]


def test_the_hot_loop_of_a_gemm_reuses_as_much_as_the_compilers():
    kernel = kernel_of("gemm")
    counts = [
        sum(len(i.control.reuse) for i in k.hot_loop().instructions)
        for k in (kernel, saved(kernel, "full"))
    ]
    assert counts[1] >= 0.9 * counts[0] > 50


def test_waits_that_order_memory_are_kept():
    kernel = compiled(
        "LDG.E.STRONG.GPU R0, desc[UR4][R8.64] {stall=2 write=3}\nNOP {wait=3}\nLDGDEPBAR {write=0}"
        + EXIT
    )
    load, fence, commit = saved(kernel, "full").instructions[:3]
    assert fence.control.wait == {load.control.write} and commit.control.write == 0


def test_only_the_chosen_kernels_are_regenerated():
    binary = patchkit.load(sample("pointers"))
    report = binary.build(schedule="full", only=[binary.kernel("recurse")])[1]
    assert [kernel.name for kernel in report.kernels] == ["recurse"]
