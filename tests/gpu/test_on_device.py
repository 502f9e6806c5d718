"""Patched kernels on a real GPU. Without one, only the first test runs."""

import struct

import numpy as np
import pytest

import patchkit
from patchkit.inspection.checks import findings
from tests.gpu.cases import EDITS, launches, pad, patched
from tests.support import TARGETS, sample

LAUNCHES = launches()
ARCHS = {7: "sm_75", 8: "sm_80", 9: "sm_90", 10: "sm_100", 12: "sm_120"}


@pytest.mark.parametrize("arch", TARGETS)
@pytest.mark.parametrize("name", LAUNCHES)
def test_the_edits_below_are_accepted_and_sound(name, arch):
    for edit in EDITS:
        data = patched(sample(LAUNCHES[name][0], arch), name, edit)
        assert findings(patchkit.load(data)) == ([], []), edit.__name__


@pytest.fixture(scope="module")
def device():
    from tests.gpu.device import Device

    try:
        found = Device()
    except Exception as error:  # cuda-bindings has no one type for a missing driver
        pytest.skip(f"no GPU ({type(error).__name__})")
    if found.major not in ARCHS:
        pytest.skip(f"no sample is built for compute capability {found.major}")
    return found


def path_for(device, name):
    return sample(LAUNCHES[name][0], ARCHS[device.major])


def results(device, name, edit=lambda kernel: None):
    return device.run(patched(path_for(device, name), name, edit), name, *LAUNCHES[name][1:])


@pytest.mark.gpu
def test_the_original_computes_what_numpy_does(device):
    a, b, c = (
        np.frombuffer(data, np.float32).reshape(128, 128) for data in results(device, "gemm")
    )
    np.testing.assert_allclose(c, a @ b, atol=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("edit", EDITS, ids=lambda edit: edit.__name__)
@pytest.mark.parametrize("name", LAUNCHES)
def test_results_are_bit_identical(device, name, edit):
    assert results(device, name, edit) == results(device, name)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["interpret", "dispatch", "recurse"])
def test_relocations_of_a_patched_object(device, name):
    path = sample(LAUNCHES[name][0], f"{ARCHS[device.major]}.rdc")
    if not path.exists():
        pytest.skip(f"there is no {path.name}")
    binary = patchkit.load(path)
    for kernel in binary.kernels + binary.functions:
        pad(kernel)
    outputs = [
        device.run(device.link(data), name, *LAUNCHES[name][1:])
        for data in (path.read_bytes(), binary.to_bytes())
    ]
    assert outputs[0] == outputs[1]


@pytest.mark.gpu
def test_an_edit_that_is_meant_to_change_a_result_does(device):
    def double(kernel):
        (store,) = kernel.find("STG")
        value = store.operands[-1].registers[0]
        kernel.insert_before(store, f"FADD {value}, {value}, {value}")

    before, after = (
        np.frombuffer(results(device, "reduce", *edit)[1], np.float32) for edit in ([], [double])
    )
    assert before.all() and (after == 2 * before).all()


@pytest.mark.gpu
def test_a_new_store_with_a_supplied_descriptor_and_a_raised_count(device):
    def mark(kernel):
        out = kernel.parameters[2]
        kernel.insert_before(
            kernel.at(0), f"LDC.64 R100, {out}\nMOV %v, 0x1234\nSTG.E [R100.64+0x4], %v\nEXIT"
        )

    assert np.frombuffer(results(device, "mul192", mark)[2], np.uint32)[:3].tolist() == [
        0,
        0x1234,
        0,
    ]


@pytest.mark.gpu
def test_an_edited_constant_is_used(device):
    binary = patchkit.load(path_for(device, "interpret"))
    binary.constants["coefficients"].data = struct.pack("<16f", *[10] * 16)
    arguments = [np.array([5], np.uint32), np.zeros(32, np.float32), 1]
    _, values = device.run(binary.to_bytes(), "interpret", (1, 1), 32, arguments)
    assert (np.frombuffer(values, np.float32) == -10).all()
