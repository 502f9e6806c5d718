"""Launches of the samples, and edits that have to leave their results as they are."""

import random

import numpy as np

import patchkit
from patchkit.ir.target import Flow
from patchkit.recipe import Recipe


def launches():
    """For each kernel: its sample, grid, block and arguments, with seeded random inputs."""
    generator = np.random.default_rng(1)

    def floats(count):
        return generator.uniform(-1, 1, count).astype(np.float32)

    def integers(count, limit):
        return generator.integers(0, limit, count).astype(np.uint32)

    # Every case of the switch, for the jump tables and local calls, and one printf at the end.
    program = np.append(generator.permutation(np.arange(24) % 8), 8).astype(np.uint32)
    return {
        "gemm": (
            "gemm",
            (2, 2),
            256,
            [floats(128 * 128), floats(128 * 128), floats(128 * 128), 128],
        ),
        "reduce": ("reduce", (4, 1), 256, [floats(10_000), floats(4), 10_000]),
        "mul192": (
            "mul192",
            (2, 1),
            64,
            [integers(600, 2**32), integers(600, 2**32), integers(1200, 1), 100],
        ),
        "interpret": ("hidden_addresses", (1, 1), 32, [program, floats(32), len(program)]),
        "dispatch": ("pointers", (1, 1), 64, [integers(64, 3), floats(64) * np.float32(1e-38)]),
        "recurse": ("pointers", (1, 1), 32, [integers(32, 9), integers(32, 1)]),
    }


def pad(kernel):
    Recipe("pad").apply([kernel])


def pad_everywhere(kernel):
    Recipe("pad").apply([kernel], every=1)


def rewrite_everything(kernel):
    """Every instruction again from its text, with control words from the scheduler alone."""
    for site in kernel.instructions:
        kernel.replace(site, site.text)


def bounce_results(kernel):
    """Copy each third result away, wipe it and copy it back: any missing wait loses the value."""
    for site in kernel.instructions[::3]:
        register = min((r for r in site.writes if r.file == "R"), default=None)
        if (
            register
            and register != "R1"
            and not site.link
            and site.flow is Flow.NEXT
            and site.opcode != "LEPC"
        ):
            kernel.insert_after(
                site, f"MOV %t, {register}\nMOV {register}, 0xdead\nMOV {register}, %t"
            )


def swap_neighbours(kernel):
    generator = random.Random(1)
    for block in kernel.blocks:
        for first, second in zip(block.instructions[::2], block.instructions[1::2], strict=False):
            arithmetic = second.opcode in ("FFMA", "FADD", "FMUL", "IMAD", "IADD3", "LOP3", "LEA")
            independent = not first.operation.effects.conflicts(second.operation.effects)
            if arithmetic and independent and generator.random() < 0.7:
                kernel.move_before(second, first)


def probe(kernel):
    for site in kernel.instructions[::7]:
        kernel.insert_before(site, "CS2R %clock:2, SR_CLOCKLO")


def interleave(kernel):
    Recipe("interleave_ffma").apply([kernel], shortest=2)


EDITS = [
    pad,
    pad_everywhere,
    rewrite_everything,
    bounce_results,
    swap_neighbours,
    probe,
    interleave,
]


def patched(path, name, edit):
    binary = patchkit.load(path)
    edit(binary.kernel(name))
    return binary.to_bytes()
