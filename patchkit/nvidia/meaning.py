"""What each SASS instruction means to the proof."""

import re
from collections.abc import Hashable
from functools import lru_cache

from patchkit.analysis.program import Program
from patchkit.codec.bits import Bits
from patchkit.data import catalogue
from patchkit.ir.meaning import ZERO, Kind, Meaning
from patchkit.ir.operands import Register
from patchkit.ir.target import Flow
from patchkit.ir.usage import Usage, positions
from patchkit.memo import LIMIT
from patchkit.nvidia.control import CONTROL, READ, WRITE
from patchkit.nvidia.function import Function
from patchkit.nvidia.hazards.signals import Controls
from patchkit.nvidia.landmarks import Landmarks
from patchkit.nvidia.operation import PREDICATE_MOVES, SassOperation, use_of
from patchkit.nvidia.pipes import PIPES
from patchkit.nvidia.schedule.orderings import Pending, is_ordered
from patchkit.nvidia.usage import SPACE, SassTraits

_MEANING = catalogue("sass/opcodes")["meaning"]
_LOADS, _STORES = (
    {op: tuple(s.split()) for s, ops in _MEANING[kind].items() for op in ops}
    for kind in ("loads", "stores")
)
_EVERY_SPACE = ("global", "shared", "local", "control", "warp")
_POSITION = {register: position for position, register in enumerate(SPACE.registers)}
_GUARD = Bits.parse("12-15").mask
_COPY = re.compile(r"(U?MOV U?R\d+|IMAD\.(MOV|U32)\S* R\d+, RZ, RZ), U?R\d+")
_TEST = re.compile(r"(!?)\b(U?P\d)\b")


def meanings(function: Function, program: Program) -> list[Meaning]:
    found = [
        _meaning(instruction.word & ~CONTROL, usage)
        for instruction, usage in zip(program.instructions, program.usages, strict=False)
    ]
    places = Landmarks(function, program)
    for index, instruction in enumerate(program.instructions):
        if found[index].operator is not None and (instruction.link or index in places.relocations):
            found[index] = found[index]._replace(
                operator=places.operator(index, found[index].operator)
            )
        if instruction.jumps and instruction.opcode == "CALL":
            found[index] = found[index]._replace(operator=None)
    for index, stages in _overtakers(Controls(program), found).items():
        found[index] = found[index]._replace(overtakers=stages)
    return found


@lru_cache(LIMIT)
def _meaning(word: int, usage: Usage) -> Meaning:
    assert isinstance(usage.traits, SassTraits)
    form = usage.traits.form
    operation = SassOperation(form, word)
    if not form:
        return Meaning(Kind.UNKNOWN, None, (), ())
    if operation.is_guarded and not usage.guard and word >> 15 & 1:  # @!PT
        return Meaning(Kind.NOTHING, None, (), ())
    arguments: list[int] = []
    results: list[int] = []
    named = _GUARD
    for field in form.register_fields:
        letter, width = use_of(field, word)
        if letter != "-" and not field.bits.mask & _GUARD:
            named |= field.bits.mask
            assert field.file
            numbers = range(field.value(word), field.value(word) + width)
            size = field.file.size
            group = [_POSITION[Register.of(field.kind, n)] if n < size else ZERO for n in numbers]
            arguments += group * (letter in "rx")
            results += group * (letter in "wx")
    if operation.opcode in PREDICATE_MOVES:
        file = PREDICATE_MOVES[operation.opcode][0]
        arguments += sorted(
            _POSITION[r]
            for r in operation.effects.reads
            if r.file == file and (SPACE.bits[r] != abs(usage.guard) or _moves(operation, r))
        )
        results += positions(usage.writes & SPACE.files[file])
    tests = [(abs(usage.guard).bit_length() - 1, usage.guard > 0)] * bool(usage.guard)
    operator: Hashable = operation.opcode, word & ~named
    kind, spaces = _kind(operation, usage)
    if kind is Kind.COPY:
        arguments = arguments[-1:]
    if operation.opcode == "BRA" and _is_plain_branch(operation):
        tests += ((_POSITION[name], not sign) for sign, name in _TEST.findall(operation.spelling))
        operator, arguments = None, []
    return Meaning(kind, operator, tuple(arguments), tuple(results), spaces, tuple(tests))


def _moves(operation: SassOperation, predicate: Register) -> bool:
    """Whether its guard is also among the predicates that it reads as one operand."""
    return (
        predicate in SassOperation(operation.form, operation.word & ~_GUARD | 0x7000).effects.reads
    )


def _is_plain_branch(operation: SassOperation) -> bool:
    """`.U` before sm_90 is taken only if all threads agree, which a uniform predicate ensures."""
    operands = operation.spelling.partition(" ")[2]
    is_uniform = operation.modifiers == ["U"] and "UP" in operands and not operation.is_guarded
    return (is_uniform or not operation.modifiers) and "PT" not in operands and "R" not in operands


def _kind(operation: SassOperation, usage: Usage) -> tuple[Kind, tuple[str, ...]]:
    opcode, traits = operation.opcode, usage.traits
    if operation.flow is not Flow.NEXT:
        return Kind.TRANSFER, ()
    if opcode == "NOP":
        return Kind.NOTHING, ()
    if opcode in _LOADS or opcode in _STORES:
        spaces = _LOADS.get(opcode) or _STORES[opcode]
        if not operation.is_strong:
            # A last use may drop what it has read.
            is_plain = opcode in _LOADS and "LU" not in operation.modifiers
            return Kind.LOAD if is_plain else Kind.EFFECT, spaces
    elif special := re.search(r"\bSR_(\w+)", operation.spelling):
        return Kind.PURE if special[1] in _MEANING["steady"] else Kind.CLOCK, ()
    elif _COPY.fullmatch(operation.spelling):
        return Kind.COPY, ()
    elif opcode in _MEANING["pure"]:
        return Kind.PURE, ()
    elif opcode in _MEANING["collective"]:
        return Kind.COLLECTIVE, ()
    elif PIPES[traits.pipe].worst and traits.pipe not in ("branch", "rpcmov"):
        return Kind.PURE, ()
    return Kind.EFFECT, _EVERY_SPACE


def _overtakers(
    controls: Controls, found: list[Meaning]
) -> dict[int, tuple[frozenset[int] | None, ...]]:
    """The stages are when an operation is done, and when it has read its operands."""
    effects = (index for index, meaning in enumerate(found) if meaning.kind is Kind.EFFECT)
    ordered = [index for index in effects if is_ordered(controls, index)]
    if not ordered:
        return {}
    pending = Pending(controls)
    accesses: list[list[int]] = [[] for _ in pending.fields]
    awaited = 0
    for index, released, left in pending:
        awaited |= released
        if index < len(found) and found[index].spaces:
            for number in positions(left & pending.ordered):
                accesses[number].append(index)
    numbers = positions(awaited & pending.ordered)
    by_field = {pending.fields[number]: frozenset(accesses[number]) for number in numbers}
    stages: dict[int, tuple[frozenset[int] | None, ...]] = {}
    for index in ordered:
        done, read = by_field.get((index, WRITE)), by_field.get((index, READ))
        stages[index] = done, done if read is None else read if done is None else read & done
    return stages
