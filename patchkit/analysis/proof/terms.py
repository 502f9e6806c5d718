"""Symbolic values. Equal terms have one number, so comparing them takes no time."""

from collections.abc import Hashable

Term = int
CHOICE, SYMBOL = "choice", "symbol"
_DEPTH = 3
"""Guarded writes to one register are seldom stacked deeper."""


class Terms:
    def __init__(self) -> None:
        self._numbers: dict[tuple[Hashable, ...], Term] = {}
        self.parts: list[tuple[Hashable, ...]] = []
        """Each term's operator, and then its arguments."""

    def make(self, *parts: Hashable) -> Term:
        term = self._numbers.get(parts)
        if term is None:
            term = self._numbers[parts] = len(self.parts)
            self.parts.append(parts)
        return term

    def arguments(self, term: Term) -> list[Term]:
        return [part for part in self.parts[term][1:] if isinstance(part, int)]

    def given(self, term: Term, condition: Term, value: bool, depth: int = _DEPTH) -> Term:
        """What a term comes to where a condition has this value."""
        if self.parts[term][0] is not CHOICE or not depth:
            return term
        own, *ways = self.arguments(term)
        if own == condition:
            return ways[not value]
        return self.make(CHOICE, own, *(self.given(w, condition, value, depth - 1) for w in ways))

    def choose(self, condition: Term, value: bool, new: Term, old: Term) -> Term:
        """`new` where the condition has this value, and `old` elsewhere."""
        old = self.given(old, condition, not value)
        if new == old:
            return new
        return self.make(CHOICE, condition, *((new, old) if value else (old, new)))
