"""Long branches. One that cannot reach its label goes there by way of `s_branch` hops.

The compiler's long branch takes a pair of SGPRs and overwrites SCC, and neither need be free. Hops
take nothing. They stand in stations, which the code around them jumps over.
"""

from bisect import bisect_left, bisect_right
from itertools import accumulate

from patchkit.amd.hazards.check import FATAL_OFFSET, has_offset_bug
from patchkit.amd.hazards.draft import Draft
from patchkit.amd.isa import DWORD, REACH
from patchkit.ir.instruction import Label
from patchkit.ir.target import Addressing

_STRIDE = REACH - REACH // 8
"""How far a hop goes at most. The rest of the reach is room for the stations themselves."""
_SPACING = _STRIDE // 2
_CHOICE = 512
"""Among so many instructions, a station goes behind one that control does not pass."""
_LONGEST_CLAUSE = 65


class Hops:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        program = draft.program
        self._branches = {
            index: program.flow.position[instruction.link.place]
            for index, instruction in enumerate(program.instructions)
            if instruction.link and isinstance(instruction.link.place, Label)
        }
        self._stations: dict[int, dict[int, int | None]] = {}
        """By the index behind each: for each far target, the next station."""
        self._first_stops: dict[int, int] = {}
        self.detours: dict[int, int] = {}
        self._measure()
        if any(not -REACH <= self._distance(index) < REACH for index in self._branches):
            self._plan()
        while has_offset_bug(draft) and self._avoid_fatal_offsets():
            self._measure()
        self._write()

    @property
    def count(self) -> int:
        return sum(map(len, self._stations.values()))

    def _measure(self) -> None:
        draft = self._draft
        spans = list(map(draft.isa.size, draft.words))
        for index, fillers in draft.fillers.items():
            spans[index] += len(draft.isa.encode(fillers))
        self._fronts = list(accumulate(spans, initial=0))

    def _distance(self, index: int) -> int:
        """From the end of a branch to where it goes."""
        target = self._branches[index]
        return self._address(self._first_stops.get(index), target) - self._fronts[index + 1]

    def _address(self, station: int | None, target: int) -> int:
        if station is None:
            return self._fronts[target]
        return self._fronts[station] + DWORD * (
            len(self._lead()) + list(self._stations[station]).index(target)
        )

    def _lead(self) -> list[str]:
        # On gfx10.1 a branch between LDS and memory operations is a hazard of its own.
        return [*["s_waitcnt_vscnt null, 0"] * has_offset_bug(self._draft), "s_branch 0"]

    def _plan(self) -> None:
        fronts = self._fronts
        places = [self._site(bisect_left(fronts, a)) for a in range(_SPACING, fronts[-1], _SPACING)]
        addresses = [fronts[place] for place in places]

        def next_stop(start: int, target: int) -> int | None:
            if abs(fronts[target] - start) <= _STRIDE:
                return None
            if fronts[target] > start:
                return places[bisect_right(addresses, start + _STRIDE) - 1]
            return places[bisect_left(addresses, start - _STRIDE)]

        for index, target in self._branches.items():
            station = next_stop(fronts[index + 1], target)
            if station is not None:
                self._first_stops[index] = station
            while station is not None and target not in self._stations.setdefault(station, {}):
                self._stations[station][target] = following = next_stop(fronts[station], target)
                station = following
        for station, hops in self._stations.items():
            words = map(self._draft.isa.word, self._lead() + ["s_branch 0"] * len(hops))
            self._draft.fillers[station] = [*words, *self._draft.fillers.get(station, ())]
        self._measure()

    def _site(self, near: int) -> int:
        usages = self._draft.usages
        candidates = range(min(near, len(usages) - 2), max(near - _CHOICE, 0), -1)
        behind = next((i for i in candidates if usages[i - 1].of("jump exit")), None)
        clauses = (i for i in candidates[:_LONGEST_CLAUSE] if usages[i].of("clause"))
        return behind or self._draft.front_of(next(clauses, candidates[0]))

    def _avoid_fatal_offsets(self) -> bool:
        fatal = [i for i in self._branches if self._distance(i) == DWORD * FATAL_OFFSET]
        for index in fatal[:1]:
            self._draft.fillers.setdefault(index + 1, []).append(self._draft.isa.word("s_nop 0"))
        return bool(fatal)

    def _write(self) -> None:
        isa, lead = self._draft.isa, len(self._lead())
        for station, hops in self._stations.items():
            words, front = self._draft.fillers[station], self._fronts[station]
            goals = [front + DWORD * (lead + len(hops))]
            goals += (self._address(following, target) for target, following in hops.items())
            for slot, goal in enumerate(goals, lead - 1):
                words[slot] = isa.write_address(
                    words[slot], front + DWORD * slot, Addressing.TARGET, goal
                )
        for index, station in self._first_stops.items():
            self.detours[index] = self._address(station, self._branches[index])
