"""Finds dependent instructions that issue closer together than a fixed latency allows."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from patchkit.analysis.program import Program
from patchkit.ir.usage import Port, Usage

Figures = Mapping[tuple[Port, Port], int]
"""The least distance in cycles from one port to another."""


class Pair(NamedTuple):
    first: int
    second: int
    registers: int
    ports: tuple[Port, Port]
    distance: int
    least: int
    path: tuple[int, ...]
    """The last instruction of each block that control left between the two."""


def close_pairs(program: Program, delays: Sequence[int], figures: Figures) -> Iterator[Pair]:
    """In the order of the first instruction. `delays` has the cycles from each to the next."""
    usages = program.usages
    touches = [usage.touches for usage in usages]
    for block in program.order:
        span = program.spans[block]
        stop = span.stop
        for first in span:
            usage, distance = usages[first], delays[first]
            reach = usage.traits.reach
            second = first + 1
            # Almost all time is spent here, so the common case has a loop of its own. It only
            # rules out pairs; `_search` decides on the rest.
            if distance < usage.traits.read_reach and (
                second == stop or distance > 1 or usages[second].writes & usage.reads
                or usage.traits.read_reach > 2
            ):  # fmt: skip
                yield from _search(program, delays, figures, block, first)
                continue
            watched = usage.writes
            while distance < reach:
                if second == stop or (
                    touches[second] & watched
                    and _is_close(usage, usages[second], distance, figures)
                ):
                    yield from _search(program, delays, figures, block, first)
                    break
                distance += delays[second]
                second += 1


def _is_close(usage: Usage, later: Usage, distance: int, figures: Figures) -> bool:
    write_port = later.traits.write_ports[usage.guard != 0]
    for written, source in usage.outputs:
        if written & later.writes and distance < figures[source, write_port]:
            return True
        for read, port in later.inputs:
            if written & read and distance < figures[source, port]:
                return True
    return False


def _search(
    program: Program, delays: Sequence[int], figures: Figures, block: int, first: int
) -> Iterator[Pair]:
    """Follow every path from an instruction for as long as its timing matters."""
    usages, usage = program.usages, program.usages[first]
    traits = usage.traits
    reach, read_reach = max(traits.reach, traits.read_reach), traits.read_reach
    seen = set()
    work: list[tuple[int, int, int, int, int, tuple[int, ...]]]
    work = [(block, first + 1, delays[first], usage.writes, usage.guard, ())]
    while work:
        block, second, distance, watched, guard, path = work.pop()
        stop = program.spans[block].stop
        while second < stop and distance < reach:
            later = usages[second]
            if not guard or later.guard != -guard:
                overwritten = later.writes & usage.reads if distance < read_reach else 0
                if overwritten or later.touches & watched:
                    for registers, ports in _dependences(usage, later, watched, overwritten):
                        if distance < (least := figures[ports]):
                            yield Pair(first, second, registers, ports, distance, least, path)
                    watched &= ~(later.writes if later.guard == guard else later.kills)
            if abs(guard) & later.writes:
                guard = 0
            distance += delays[second]
            second += 1
        if distance < reach:
            for successor in program.successors[block]:
                if (state := (successor, distance, watched, guard)) not in seen:
                    seen.add(state)
                    start = program.spans[successor].start
                    work.append((successor, start, distance, watched, guard, (*path, stop - 1)))


def _dependences(
    usage: Usage, later: Usage, watched: int, overwritten: int
) -> Iterator[tuple[int, tuple[Port, Port]]]:
    for written, source in usage.outputs:
        for read, port in later.inputs:
            if registers := written & watched & read:
                yield registers, (source, port)
        if registers := written & watched & later.writes:
            yield registers, (source, later.traits.write_ports[usage.guard != 0])
    for read, port in usage.inputs if overwritten else ():
        if registers := read & overwritten:
            yield registers, _overwrite(usage, port, later)


def _overwrite(usage: Usage, port: Port, later: Usage) -> tuple[Port, Port]:
    """When an operand may be overwritten goes by family and register file, not by pipe."""
    file = port.partition(".")[2]
    file = file if file.endswith(("P", "UR")) else "R"
    return port and f"{usage.traits.family}.{file}", f"{later.traits.family}-overwrite"
