"""Gives every instruction its new address, and maps the input's addresses onto the output."""

from collections.abc import Callable
from typing import NamedTuple

from patchkit.errors import EditError, context
from patchkit.ir.code import Code
from patchkit.ir.instruction import Anchor, Instruction, Label, Node, Side
from patchkit.ir.target import InstructionSet


class Schedule(NamedTuple):
    """What a scheduler asks for. The list itself is left alone, so that it can be saved again."""

    words: dict[Instruction, int]
    """Instructions with other control bits."""
    fillers: dict[Instruction, list[int]]
    """Words that go in front of an instruction, on every path into it."""


class Layout:
    def __init__(
        self,
        code: Code,
        isa: InstructionSet,
        schedule: Schedule,
        padding: Callable[[int], list[int]],
    ) -> None:
        self._code, self._isa = code, isa
        self.addresses: dict[Node, int] = {}
        self._arrivals: dict[int, int] = {}
        self.origins: list[tuple[int, int]] = []
        """For each instruction: its new address, and the input address whose source line is its."""
        words: list[int] = []
        linked: list[tuple[int, Instruction]] = []
        address = surroundings = 0
        for node in code:
            if node is code.end:
                filler = padding(address)
                words += filler
                address += sum(map(isa.size, filler))
            assert isinstance(node, Label | Instruction)
            if node.address is not None and not (isinstance(node, Instruction) and node.fresh):
                surroundings = node.address
                # A label has the last word, because it can be moved past its instruction.
                if type(node) is Label or node.address not in self._arrivals:
                    self._arrivals[node.address] = address
            if isinstance(node, Instruction):
                self.origins.append(
                    (address, surroundings if node.address is None else node.address)
                )
                for word in schedule.fillers.get(node, ()):
                    words.append(word)
                    address += isa.size(word)
                if node.link:
                    linked.append((len(words), node))
                words.append(schedule.words.get(node, node.word))
                self.addresses[node] = address
                address += isa.size(node.word)
            else:
                self.addresses[node] = address
        self.size = address
        self.relinked = 0
        for index, instruction in linked:
            old, words[index] = words[index], self._linked(instruction, words[index])
            self.relinked += old != words[index]
        self.code = b"".join([word.to_bytes(isa.size(word), "little") for word in words])
        self.moves_code = address != code.end.address or any(
            self.arrival(old) != old or (self.site(old) and self.address_of_site(old) != old)
            for old in code.originals
        )

    def _linked(self, instruction: Instruction, word: int) -> int:
        assert instruction.link
        place, addressing = instruction.link
        with context(repr(instruction)):
            target = self._address_of(place)
            return self._isa.write_address(word, self.addresses[instruction], addressing, target)

    def _address_of(self, place: Label | Anchor) -> int:
        if isinstance(place, Label):
            return self.addresses[place]
        instruction = self._survivor(place.instruction)
        if instruction:
            return self.addresses[instruction] + self._isa.size(instruction.word) * (
                place.side is Side.AFTER
            )
        if place.instruction not in self._code.gaps:
            raise EditError("it names an instruction that was removed")
        return self.addresses[self._code.gaps[place.instruction]]

    def _survivor(self, instruction: Instruction | None) -> Instruction | None:
        while instruction and instruction not in self.addresses:
            instruction = instruction.heir
        return instruction

    def arrival(self, old: int) -> int:
        """Where control now arrives that arrived at an address of the input."""
        if old not in self._arrivals:
            raise EditError(f"the file names offset {old:#x}, where no instruction starts")
        return self._arrivals[old]

    def site(self, old: int) -> Instruction | None:
        """The instruction from an address of the input, or the one that took its place."""
        self.arrival(old)
        return self._survivor(self._code.originals.get(old))

    def address_of_site(self, old: int) -> int | None:
        instruction = self.site(old)
        return self.addresses[instruction] if instruction else None

    def after(self, old: int) -> int:
        """The address right behind the instruction from an address of the input."""
        self.arrival(old)
        return self._address_of(Anchor(self._code.originals[old], Side.AFTER))
