"""The examples in the manual run as they stand."""

import re

import patchkit
from patchkit.recipe import Recipe
from tests.support import ROOT, kernel_of, saved

RECIPE, SCRIPT, CODEC = re.findall(
    r"```python\n(.*?)```", (ROOT / "docs" / "recipes.md").read_text(), re.DOTALL
)


def test_the_recipe(tmp_path):
    (path := tmp_path / "recipe.py").write_text(RECIPE)
    Recipe(path).apply([kernel := kernel_of("gemm")])
    assert len(saved(kernel).hot_loop().find("CS2R * SR_CLOCKLO")) == 16


def test_the_script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "samples").symlink_to(ROOT / "samples")
    exec(SCRIPT, {})
    assert (
        len(patchkit.load("out.cubin").kernel().find("FADD"))
        == len(kernel_of("reduce").find("FADD")) + 1
    )


def test_the_codec(capsys):
    exec(CODEC, {})
    assert capsys.readouterr().out == "['FFMA R0, R1, R2, R0', '@P0 BRA 0x0']\n"


def test_the_amd_script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "samples").symlink_to(ROOT / "samples")
    exec(re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "amd.md").read_text(), re.S)[0], {})
    kernel = patchkit.load("out.hsaco").kernel("reduce")
    assert kernel.instructions[0].opcode == "s_load_dword" and kernel.resources.lds == 1280
