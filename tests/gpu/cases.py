"""Launches of the samples, and edits that have to leave their results as they are."""

import json
from random import Random
from typing import NamedTuple

import numpy as np

import patchkit
from patchkit.ir.target import Flow
from patchkit.recipe import Recipe
from tests.support import ROOT, sample
from tools.survey import edits

TRITON = ROOT / "samples" / "triton"


class Launch(NamedTuple):
    source: str
    grid: tuple[int, int]
    block: int
    arguments: list

    def path(self, arch):
        return sample(self.source, arch)

    def shared_bytes(self, arch):
        return json.loads((TRITON / "shared_bytes.json").read_text()).get(self.path(arch).name, 0)


def launches():
    """By the kernel's name, with seeded random inputs. The first three are long enough to time."""
    generator = np.random.default_rng(1)

    def floats(count, kind=np.float32):
        return generator.uniform(-1, 1, count).astype(kind)

    def integers(count, limit):
        return generator.integers(0, limit, count).astype(np.uint32)

    n, rows = 2048, 16384
    halves = [floats(n * n, np.float16) for _ in range(2)]
    heads = [floats(rows * 64, np.float16) for _ in range(3)]
    # Every case of the switch, for the jump tables and local calls, and one printf at the end.
    program = np.append(generator.permutation(np.arange(24) % 8), 8).astype(np.uint32)
    numbers = [integers(600, 2**32), integers(600, 2**32), integers(1200, 1), 100]
    return {
        "gemm": Launch("gemm", (n // 64, n // 64), 256, [*(floats(n * n) for _ in range(3)), n]),
        "matmul": Launch("triton/matmul", (n // 64, n // 64), 128, [*halves, floats(n * n), n]),
        "attention": Launch(
            "triton/attention", (rows // 64, 1), 128, [*heads, floats(rows * 64), rows]
        ),
        "reduce": Launch("reduce", (4, 1), 256, [floats(10_000), floats(4), 10_000]),
        "mul192": Launch("mul192", (2, 1), 64, numbers),
        "interpret": Launch("hidden_addresses", (1, 1), 32, [program, floats(32), len(program)]),
        "dispatch": Launch(
            "pointers", (1, 1), 64, [integers(64, 3), floats(64) * np.float32(1e-38)]
        ),
        "recurse": Launch("pointers", (1, 1), 32, [integers(32, 9), integers(32, 1)]),
    }


def rewrite_everything(kernel, random):
    """Every instruction again from its text."""
    for site in kernel.instructions:
        kernel.replace(site, site.text)


def bounce_results(kernel, random):
    """Copy each third result away, wipe it and copy it back: any missing wait loses the value."""
    busy = {register for mma in kernel.find("*GMMA") for register in mma.reads | mma.writes}
    if kernel.registers > 250:
        return
    for site in kernel.instructions[::3]:
        register = min((r for r in site.writes - busy - {"R1"} if r.file == "R"), default=None)
        if register and not site.link and site.flow is Flow.NEXT and site.opcode != "LEPC":
            kernel.insert_after(
                site, f"MOV %t, {register}\nMOV {register}, 0xdead\nMOV {register}, %t"
            )


def interleave(kernel, random):
    Recipe("interleave_ffma").apply([kernel], shortest=2)


EDITS = edits.EDITS | {
    "rewritten": (rewrite_everything, "repair"),
    "bounced": (bounce_results, "repair"),
    "bounced, full": (bounce_results, "full"),
    "bounced, serial": (bounce_results, "serial"),
    "interleaved": (interleave, "repair"),
}


def patched(path, name, edit=edits.leave, schedule="repair", seed=0):
    kernel = patchkit.load(path).kernel(name)
    edit(kernel, Random(seed))
    return kernel.binary.to_bytes(schedule=schedule, only=[kernel])
