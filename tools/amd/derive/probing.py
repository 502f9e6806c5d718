"""Runs the learner in a process of its own, because some words crash the disassembler."""

import mmap
import multiprocessing
from multiprocessing.connection import Connection

from patchkit.amd.targets import Target
from tools.amd import llvm
from tools.amd.derive.draft import Draft
from tools.amd.derive.families import Family, families, family_of
from tools.amd.derive.learner import Learner

_WORD_SIZE = 24


def opcodes(target: Target) -> list[tuple[Family, int]]:
    keys = ((family, key) for family in families(target) for key in family.opcodes())
    return [(family, key) for family, key in keys if family_of(target, key) is family]


def learn(target: Target) -> list[Draft]:
    """After a crash it starts again at that opcode, with the word taken as invalid."""
    disassemble = llvm.Disassembler(target.like, target.wave)
    last_word = mmap.mmap(-1, _WORD_SIZE)
    fatal: set[int] = set()

    def guarded(word: int) -> tuple[str, int]:
        last_word[:] = word.to_bytes(_WORD_SIZE, "little")
        return ("", 0) if word in fatal else disassemble(word)

    def work(pipe: Connection) -> None:
        learner = Learner(target, guarded)
        for family, key in wanted[len(found) :]:
            pipe.send(list(learner.forms(family, key)))

    wanted = opcodes(target)
    found: list[list[Draft]] = []
    while len(found) < len(wanted):
        receiver, sender = multiprocessing.Pipe(duplex=False)
        process = multiprocessing.get_context("fork").Process(target=work, args=(sender,))
        process.start()
        sender.close()
        try:
            while True:
                found.append(receiver.recv())
        except EOFError:
            process.join()
        if process.exitcode and process.exitcode > 0:
            raise RuntimeError(f"the learner failed on {wanted[len(found)][1]:#x}")
        fatal.add(int.from_bytes(last_word, "little"))
    return [draft for drafts in found for draft in drafts]
