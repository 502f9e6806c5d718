"""Puts into words where a proof failed, by following the values back to where they part."""

from collections.abc import Hashable
from itertools import zip_longest

from patchkit.analysis.proof.side import Cell, Run, Side, State
from patchkit.analysis.proof.terms import SYMBOL, Term, Terms

States = tuple[State, State]
_SIDES = "the original", "the patched code"


class Difference(Exception):  # noqa: N818 (it is a result)
    def __init__(self, is_evident: bool, reason: str) -> None:
        super().__init__(f"{'differs' if is_evident else 'not proved'}: {reason}")


def _unmatched(*sides: list[tuple[int, Term]]) -> list[list[tuple[int, Term]]]:
    common = set.intersection(*({term for _, term in steps} for steps in sides))
    return [[step for step in steps if step[1] not in common] for steps in sides]


class Explainer:
    def __init__(self, terms: Terms, sides: tuple[Side, Side]) -> None:
        self._terms, self._sides = terms, sides
        self.arrivals: dict[Hashable, list[States]] = {}
        self.classes: dict[Hashable, dict[tuple[int, Cell], int]] = {}

    def _name(self, side: int, index: int) -> str:
        return self._sides[side].program.name(index)

    def _both(self, first: int, second: int) -> str:
        return (
            f"the original has {self._name(0, first)}, and the patched code {self._name(1, second)}"
        )

    def unknown(self, side: int, index: int) -> Difference:
        return Difference(
            False, f"what {self._name(side, index)} in {_SIDES[side]} does is not known"
        )

    def paths(self, first: int, second: int) -> Difference:
        return Difference(False, f"the paths part: {self._both(first, second)}")

    def overtaken(self, index: int, access: int | None) -> Difference:
        who = "nothing waits" if access is None else f"{self._name(1, access)} no longer waits"
        return Difference(False, f"{who} for {self._name(1, index)}")

    def exposed(self, index: int, register: int) -> Difference:
        name = self._sides[1].program.isa.space.registers[register]
        return Difference(
            False, f"{self._name(1, index)} writes {name}, which threads on another path may need"
        )

    def effects(self, runs: tuple[Run, Run]) -> Difference:
        only = _unmatched(runs[0].effects, runs[1].effects)
        operators = [[self._terms.parts[term][0] for _, term in own] for own in only]
        if len(only[0]) != len(only[1]):
            side = len(only[1]) > len(only[0])
            pairs = enumerate(zip_longest(*operators))
            index = only[side][next(n for n, (a, b) in pairs if a != b)][0]
            return Difference(
                True, f"only {_SIDES[side]} has {self._name(side, index)} at this point"
            )
        (first, old), (second, new) = only[0][0], only[1][0]
        if operators[0][0] != operators[1][0] and operators[0][0] in operators[1]:
            return Difference(False, f"the order changes: {self._both(first, second)}")
        return self.value((first, second), old, new)

    def loads(self, runs: tuple[Run, Run]) -> Difference:
        old, new = _unmatched(runs[0].loads, runs[1].loads)
        if old and new:
            return self.value((old[0][0], new[0][0]), old[0][1], new[0][1])
        side, index = bool(new), (old or new)[0][0]
        return Difference(
            False, f"only {_SIDES[side]} runs {self._name(side, index)} at this point"
        )

    def value(self, users: tuple[int, int], old: Term, new: Term) -> Difference:
        parts, makers, seen = self._terms.parts, [side.makers for side in self._sides], set()
        while (old, new) not in seen:
            seen.add((old, new))
            if SYMBOL in (parts[old][0], parts[new][0]):
                old, new = self._before_merge(old, new, seen)
                continue
            are_made = old in makers[0] and new in makers[1]
            if parts[old][0] != parts[new][0]:
                if not are_made:
                    break
                indexes = makers[0][old], makers[1][new]
                opcodes = {
                    s.program.traits[i].opcode for s, i in zip(self._sides, indexes, strict=True)
                }
                reason = self._both(*indexes)
                if indexes != users:
                    reason += f", on the way to {self._name(1, users[1])}"
                return Difference(len(opcodes) == 1, reason)
            if are_made:
                users = makers[0][old], makers[1][new]
            pairs = zip(self._terms.arguments(old), self._terms.arguments(new), strict=False)
            old, new = next(((a, b) for a, b in pairs if a != b), (old, new))
        return Difference(False, f"these may get different inputs: {self._both(*users)}")

    def _before_merge(
        self, old: Term, new: Term, seen: set[tuple[Term, Term]]
    ) -> tuple[Term, Term]:
        """What the two were on a path into the merge that made a symbol of either."""
        symbols = [self._terms.parts[term] for term in (old, new)]
        for node, _ in (parts[1] for parts in symbols if parts[0] is SYMBOL):  # type: ignore[misc]
            for states in self.arrivals.get(node, ()):  # type: ignore[has-type]
                terms = [old, new]
                for (side, cell), number in self.classes.get(node, {}).items():  # type: ignore[has-type]
                    if symbols[side] == (SYMBOL, (node, number)):  # type: ignore[has-type]
                        terms[side] = states[side][cell]
                if terms[0] != terms[1] and (terms[0], terms[1]) not in seen:
                    return terms[0], terms[1]
        return old, new
