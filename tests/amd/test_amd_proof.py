"""Liveness and `verify --against`, with the state that no operand shows."""

import pytest

from tests.amd.support import compiled, differences

STORE = "global_store_dword v0, v1, s[0:1]"
HALF = "s_and_saveexec_b64 s[8:9], vcc | {} | s_mov_b64 exec, s[8:9]"


def compared(old, new):
    return differences(*(compiled(source).binary.to_bytes() for source in (old, new)))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (f"v_mov_b32 v2, 1 | v_add_u32 v1, v2, v0 | {STORE}", f"v_mov_b32 v7, 1 | v_add_u32 v1, v7, v0 | {STORE}"),
        (f"s_mov_b32 s9, 1 | v_mov_b32 v2, 2 | v_add_u32 v1, s9, v2 | {STORE}", f"v_mov_b32 v2, 2 | s_mov_b32 s9, 1 | v_add_u32 v1, s9, v2 | {STORE}"),
        (f"v_mov_b32 v1, 1 | {STORE}", f"v_mov_b32 v9, 5 | s_add_u32 s9, 1, 2 | v_mov_b32 v1, 1 | {STORE}"),
    ],
    ids=["renamed", "reordered", "probed"],
)  # fmt: skip
def test_proved(old, new):
    assert not compared(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (f"v_mov_b32 v1, 1 | {STORE}", f"v_mov_b32 v1, 2 | {STORE}"),
        (f"{HALF.format('v_mov_b32 v1, 1')} | {STORE}", f"v_mov_b32 v1, 1 | {HALF.format('s_nop 0')} | {STORE}"),
        (f"v_mov_b32 v1, 0 | {HALF.format('v_mov_b32 v1, 1')} | {STORE}", f"{HALF.format('v_mov_b32 v1, 1')} | {STORE}"),
        (f"s_cmp_eq_u32 s2, 0 | s_cselect_b32 s0, 1, 2 | {STORE}", f"s_cmp_eq_u32 s2, 0 | s_add_u32 s9, s9, 1 | s_cselect_b32 s0, 1, 2 | {STORE}"),
        (f"v_add_f32 v1, v0, v0 | s_setreg_b32 hwreg(HW_REG_MODE), s2 | {STORE}", f"s_setreg_b32 hwreg(HW_REG_MODE), s2 | v_add_f32 v1, v0, v0 | {STORE}"),
        ("ds_write_b32 v0, v1 | s_waitcnt lgkmcnt(0) | s_barrier", "ds_write_b32 v0, v1 | s_barrier"),
        (f"{STORE} | s_barrier", f"s_barrier | {STORE}"),
    ],
    ids=["constant", "EXEC", "idle lanes", "SCC", "rounding", "fence", "barrier"],
)  # fmt: skip
def test_not_proved(old, new):
    assert compared(old, new)


def test_a_register_that_idle_lanes_need_is_live():
    kernel = compiled(
        f"v_mov_b32 v1, 0 | {HALF.format('v_mov_b32 v1, 1')} | v_mov_b32 v3, 0 | {STORE}"
    )
    live = kernel.live(kernel.instructions[1])
    assert "v1" in live and "v3" not in live
