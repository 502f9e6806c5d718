"""What a SASS word does: its opcode, flow, timing class and registers."""

from functools import cache, cached_property

from patchkit.codec.bits import Bits
from patchkit.codec.form import Form, group_of
from patchkit.codec.pieces import Field
from patchkit.data import catalogue
from patchkit.ir.instruction import Instruction
from patchkit.ir.operands import Effects, Register
from patchkit.ir.target import Flow
from patchkit.nvidia.control import READ, WRITE
from patchkit.nvidia.pipes import pipe_of

_OPCODES = catalogue("sass/opcodes")
FLOWS = {opcode: Flow(name) for name, opcodes in _OPCODES["flow"].items() for opcode in opcodes}
SIGNALS, COMMITS, SETTLES, UNORDERED = (
    frozenset(_OPCODES["order"][name]) for name in ("signals", "commits", "settles", "unordered")
)
RAW = ".raw"

_GUARD, _ALWAYS = 0xF000, 0x7000
_NO_EFFECTS = Effects(frozenset(), frozenset())
# These take the predicates as one operand, PR or UPR, which `nvdisasm -plr` does not look into.
PREDICATE_MOVES = {
    "P2R": ("P", "r"),
    "UP2UR": ("UP", "r"),
    "R2P": ("P", "w"),
    "UR2UP": ("UP", "w"),
}


@cache
def _weight(opcode: str) -> int:
    weights: dict[str, int] = _OPCODES["weight"]
    return next((weight for end, weight in weights.items() if opcode.endswith(end)), 1)


@cache
def scoreboard_for(form: Form) -> Bits | None:
    """The scoreboard field that tells when an instruction is done, if it needs one."""
    pipe = pipe_of(form.mnemonic, [])
    if not pipe.late and not pipe.also_late:
        return None
    fields = form.register_fields
    codes = (code for field in fields if field.access for code in field.access.texts if code)
    signals = form.mnemonic in SIGNALS
    if (signals or any(code[0] == "w" for code in codes)) and "no-write" not in form.flags:
        return WRITE
    has_operands = any(field.kind in ("R", "UR") for field in fields)
    return READ if (signals or has_operands) and "no-read" not in form.flags else None


def use_of(field: Field, word: int) -> tuple[str, int]:
    """The tables follow `nvdisasm -plr`, which says that a load writes the predicate that it takes.

    The compiler uses that predicate again with no wait, so it is only read.
    """
    letter, width = field.use(word)
    return "r" if letter == "x" and field.kind == "P" else letter, width


class SassOperation:
    def __init__(self, form: Form | None, word: int) -> None:
        self.form, self.word = form, word
        self.opcode = form.mnemonic if form else RAW
        self.flow = FLOWS.get(self.opcode, Flow.NEXT)
        self.distance = form.target.value(word) if form and form.target else None
        """From its own address to the place that its operand names."""

    @property
    def is_direct_call(self) -> bool:
        return self.flow is Flow.CALL and self.distance is not None and not self.registers("r")

    @property
    def is_indirect(self) -> bool:
        return self.pointer is not None

    @property
    def is_strong(self) -> bool:
        """Whether it is a volatile or atomic access."""
        return "STRONG" in self.modifiers or "MMIO" in self.modifiers

    @property
    def weight(self) -> int:
        return _weight(self.opcode)

    @property
    def is_guarded(self) -> bool:
        return self.word & _GUARD != _ALWAYS

    @cached_property
    def spelling(self) -> str:
        """The text without its guard, as at address 0."""
        text = self.form.print(self.word, 0) if self.form else RAW
        return text.partition(" ")[2] if text[0] == "@" else text

    @cached_property
    def modifiers(self) -> list[str]:
        return self.spelling.partition(" ")[0].split(".")[1:]

    @cached_property
    def asks_only_guard(self) -> bool:
        """Branches also take predicates as operands, and BRA.DIV asks about the warp."""
        operands = self.spelling.partition(" ")[2]
        return not ("P" in operands or "DIV" in self.modifiers or "CONV" in self.modifiers)

    @property
    def is_conditional(self) -> bool:
        return self.is_guarded or (self.flow is not Flow.NEXT and not self.asks_only_guard)

    @cached_property
    def effects(self) -> Effects:
        if not self.form:
            return _NO_EFFECTS
        reads, writes = self.form.effects(self.word)
        if self.opcode.startswith("LD"):
            writes -= {r for group in self.registers("x", ("P",)) for r in group}
        if self.opcode in PREDICATE_MOVES:
            file, letter = PREDICATE_MOVES[self.opcode]
            mask = None if "[" in self.spelling else self.immediate
            chosen = {Register.of(file, n) for n in range(7) if mask is None or mask >> n & 1}
            if letter == "r" or mask is None:  # under a mask in a register, any may keep its value
                reads |= chosen
            if letter == "w":
                writes |= chosen
        return Effects(reads, writes)

    def fields(self, kind: str) -> list[Field]:
        return [field for field in self.form.fields if field.kind == kind] if self.form else []

    @property
    def immediate_field(self) -> Field | None:
        """The widest integer field, which is the offset if the instruction has an address."""
        return max(self.fields("int"), key=lambda field: len(field.bits), default=None)

    @property
    def immediate(self) -> int | None:
        field = self.immediate_field
        return field.value(self.word) if field else None

    @property
    def pointer(self) -> Register | None:
        """The register that an indirect branch, call or return takes its target from."""
        return next((group[0] for group in self.registers("r") if group), None)

    def registers(self, letters: str, files: tuple[str, ...] = ("R", "UR")) -> list[list[Register]]:
        """The groups of registers with one of these access letters, in the order of the text."""
        fields = self.form.register_fields if self.form else []
        chosen = (f for f in fields if f.kind in files and f.use(self.word)[0] in letters)
        return [group_of(field, self.word) for field in chosen]


def operation_of(instruction: Instruction) -> SassOperation:
    operation = instruction.operation
    assert isinstance(operation, SassOperation)
    return operation
