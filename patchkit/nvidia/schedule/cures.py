"""Adds scoreboards, waits and stalls until the checks find nothing, or refuses."""

from collections import defaultdict
from functools import cached_property

from patchkit.analysis.distances import Pair
from patchkit.analysis.flights import Collision, Flights, collisions
from patchkit.codec.bits import union
from patchkit.errors import EditError, context
from patchkit.ir.target import Flow
from patchkit.nvidia.control import EVERY_SCOREBOARD, READ, SCOREBOARDS, STALL, WRITE
from patchkit.nvidia.hazards import check
from patchkit.nvidia.hazards.asynchronous import breaches
from patchkit.nvidia.hazards.spacing import too_close
from patchkit.nvidia.schedule.draft import SET_BY_USER, Draft
from patchkit.nvidia.schedule.orderings import settles
from patchkit.nvidia.schedule.precedents import Precedents
from patchkit.nvidia.schedule.scoreboards import Need, allocate
from patchkit.nvidia.usage import UNKNOWN


class Cures:
    def __init__(self, draft: Draft, *, trusts_input: bool) -> None:
        """With `trusts_input`, two instructions may stay as close as the input has them."""
        self._draft, self._trusts_input = draft, trusts_input
        self._precedents = Precedents(draft)
        self.waits: defaultdict[Need, set[int]] = defaultdict(set)
        """Waits that are wanted whatever the registers need."""

    def apply(self) -> None:
        self._cure_collisions()
        self._cure_distances()
        draft = self._draft
        for index in [index for index, each in enumerate(draft.instructions) if each.pinned]:
            with context(draft.program.name(index)):
                draft.isa.check(draft.words[index])
        for breach in breaches(draft):
            if not self._precedents.has_breach(breach):
                raise EditError(breach.text)

    # Scoreboards

    def _cure_collisions(self) -> None:
        draft, program = self._draft, self._draft.program
        # From scratch, nothing stays in flight across a call: it would seem to reach every caller.
        closed = not self._trusts_input
        if not (
            closed
            or self.waits
            or self._collisions(collisions(program, draft.signals, draft.prompt))
        ):
            return
        while True:
            flights = Flights(program, draft.signals, draft.prompt, closed=closed)
            found = self._collisions(flights.collisions)
            sites, self.waits = self.waits, defaultdict(set)
            if not found and not sites:
                break
            needs = [self._need(collision) for collision in found]
            for need, collision in zip(needs, found, strict=True):
                sites[need].add(collision.site)
            lacking = {need: own for need, own in sites.items() if self._held(need) is None}
            if lacking:
                allocate(draft, lacking, flights)
            self._add_waits(sites, dict(zip(needs, found, strict=True)))
        fresh = (draft.signals[index] for index in draft.fresh)
        if held := (draft.taken | union(s.written | s.read for s in fresh)) & EVERY_SCOREBOARD:
            for index in self.settling:
                draft.wait(index, held)

    @cached_property
    def settling(self) -> list[int]:
        """The instructions across which nothing may stay in flight."""
        return [index for index in self._draft.spaced if settles(self._draft, index)]

    def _held(self, need: Need) -> int | None:
        scoreboard = need.bits.read(self._draft.words[need.origin])
        return scoreboard if scoreboard in SCOREBOARDS else None

    def _need(self, collision: Collision) -> Need:
        """Operands are free sooner than results, so they get a scoreboard of their own."""
        origin = collision.flight.origin
        for bits in (WRITE,) if collision.flight.writes else (READ, WRITE):
            if self._draft.can_hold(origin, bits):
                return Need(origin, bits)
        is_pinned = self._draft.is_pinned(origin, WRITE) or self._draft.is_pinned(origin, READ)
        raise EditError(SET_BY_USER * is_pinned + check.describe_collision(self._draft, collision))

    def _add_waits(self, sites: dict[Need, set[int]], causes: dict[Need, Collision]) -> None:
        draft, program = self._draft, self._draft.program
        for need, own in sites.items():
            for site in own:
                # The code outside cannot wait, so whatever leads to it does.
                lasts = (program.spans[b][-1] for b in program.predecessors[program.outside])
                for index in lasts if site == len(draft.words) else [site]:
                    if not draft.wait(index, 1 << (self._held(need) or 0)) and need in causes:
                        cause = causes[need]._replace(site=site)
                        raise EditError(SET_BY_USER + check.describe_collision(draft, cause))

    def _collisions(self, found: list[Collision]) -> list[Collision]:
        return [c for c in found if not (self._trusts_input and self._precedents.has_collision(c))]

    # Stalls

    def _cure_distances(self) -> None:
        draft = self._draft
        for pair in sorted(too_close(draft, draft.isa.timing), key=lambda p: (p.second, -p.first)):
            least = self._precedents.least(pair) if self._trusts_input else pair.least
            way = self._way(pair)
            if (missing := least - sum(draft.delays[index] for index in way)) > 0:
                self._lengthen(pair, way, missing)

    def _way(self, pair: Pair) -> list[int]:
        """The instructions from the first of a pair up to the second."""
        program = self._draft.program
        ends = [*(last + 1 for last in pair.path), pair.second]
        starts = (
            program.spans[program.block_of[index]].start for index in (*pair.path, pair.second)
        )
        runs = zip([pair.first, *list(starts)[1:]], ends, strict=True)
        return [index for start, end in runs for index in range(start, end)]

    def _lengthen(self, pair: Pair, way: list[int], missing: int) -> None:
        draft = self._draft
        # Cycles are added as late as may be, but in the first one's block: the next may be a loop.
        own = way[: way.index(pair.path[0]) + 1] if pair.path else way
        if not any(map(self._is_cut, way)):
            for index in reversed(own):
                if not (missing := draft.lengthen(index, missing)):
                    return
            is_raw = UNKNOWN in (
                draft.program.usages[pair.first],
                draft.program.usages[pair.second],
            )
            can_fill = draft.traits[pair.first].flow is Flow.NEXT
            if can_fill and (is_raw or not all(draft.is_pinned(index, STALL) for index in own)):
                draft.fill_behind(own[-1], missing)
                return
        raise EditError(SET_BY_USER + check.describe_pair(draft.program, pair, draft.isa.timing))

    def _is_cut(self, index: int) -> bool:
        """Whether the user made one of the compiler's stalls shorter."""
        draft, instruction = self._draft, self._draft.instructions[index]
        if instruction.fresh or not draft.is_pinned(index, STALL):
            return False
        position = (instruction.address or 0) // draft.isa.size(instruction.word)
        return draft.delays[index] < draft.compiled.delays[position]
