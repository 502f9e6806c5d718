"""The 128-bit SASS of sm_75 and newer: the table engine, joined to control bits and annotations."""

import re
import struct
from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from patchkit.codec.bits import Bits
from patchkit.codec.encoder import Encoder
from patchkit.codec.form import Form
from patchkit.codec.operands import split_operands
from patchkit.codec.pieces import Field
from patchkit.codec.table import Table
from patchkit.data import FORMATS, catalogue
from patchkit.errors import AssemblyError, FormatError
from patchkit.ir.instruction import Instruction
from patchkit.ir.operands import Operand
from patchkit.ir.target import Addressing, Flow, Spelt
from patchkit.ir.usage import Usage
from patchkit.memo import LIMIT, Memo
from patchkit.nvidia import control
from patchkit.nvidia.control import CONTROL, REUSE, SCHEDULE, STAY, Control
from patchkit.nvidia.operation import RAW, SassOperation, scoreboard_for
from patchkit.nvidia.timing import Timing, timing
from patchkit.nvidia.usage import OUTSIDE, SPACE, SassTraits, Usages

SIZE = 16
_TARGETS = catalogue("sass/targets")
_BODY = (1 << 128) - 1 & ~SCHEDULE.mask
_BODY_WITHOUT_REUSE = _BODY & ~REUSE.mask
_STAY, _REUSE, _SCHEDULE = STAY.mask, REUSE.mask, SCHEDULE.mask
_SAFE = control.with_stall(control.IDLE | control.WAIT.mask, control.FULL_STALL)
_SAFE_WITH_REUSE = control.with_stall(control.IDLE | control.WAIT.mask, control.LONGEST_STAY)
_SCHEDULE_SHIFT = SCHEDULE.positions[0]
# By the length of a text: the spaces that bring its annotation to one column.
_GAPS: Memo[int, str] = Memo(lambda length: " " * max(55 - length, 1))


@cache
def sass(arch: str) -> "Sass":
    chip = re.fullmatch(r"(sm_\d+)[af]?", arch)
    if not chip or chip[1] not in _TARGETS:
        raise FormatError(f"{arch} is not supported. The targets are {', '.join(_TARGETS)}")
    target = _TARGETS[chip[1]]
    return Sass(arch, _table(target["table"]), target.get("descriptor"))


@cache
def _table(name: str) -> Table:
    return Table(FORMATS / "sass" / f"{name}.txt")


def split(code: bytes) -> tuple[bytes, ...]:
    if len(code) % SIZE:
        raise FormatError(f"{len(code)} bytes of code are not a whole number of instructions")
    return struct.Struct(f"{SIZE}s" * (len(code) // SIZE)).unpack(code)


class Sass:
    # As the compiler ends a kernel: instructions are fetched ahead, and must find something there.
    trailer = ".L_trailer: BRA .L_trailer" + "\nNOP" * 8
    comment, control_bits = "", CONTROL
    space, outside = SPACE, OUTSIDE

    def __init__(self, name: str, table: Table, descriptor_load: str | None = None) -> None:
        self.name, self.table, self.descriptor_load = name, table, descriptor_load
        self._encoder = Encoder(table, name)
        self._find = table.find
        self._by_body: Memo[int, SassOperation] = Memo(
            lambda body: SassOperation(table.find(body), body)
        )
        self._operations: Memo[int, SassOperation] = Memo(
            lambda word: self._by_body[word & ~CONTROL]
        )
        self.chip = name.rstrip("af")
        self.most_warps: int = _TARGETS[self.chip]["warps"]
        self._usages = Memo(Usages(self._find_for_analysis, self.chip).of)
        self._schedules: Memo[int, str] = Memo(lambda bits: control.describe(SCHEDULE.place(bits)))
        self._hidden: defaultdict[Form, dict[int, str]] = defaultdict(dict)
        self._annotations = Memo(_read_annotation)

    @property
    def timing(self) -> Timing:
        return timing(_TARGETS[self.chip]["table"])

    def _find_for_analysis(self, word: int) -> Form | None:
        if form := self._find(word):
            return form
        for mnemonic, table in _TARGETS[self.chip].get("unlisted", {}).items():
            if (form := _table(table).find(word)) and form.mnemonic == mnemonic:
                return form
        return None

    # Words to meaning

    def words(self, code: bytes) -> list[int]:
        return [int.from_bytes(word, "little") for word in split(code)]

    def encode(self, words: Iterable[int]) -> bytes:
        return b"".join([word.to_bytes(SIZE, "little") for word in words])

    def size(self, word: int) -> int:
        return SIZE

    def operation(self, word: int) -> SassOperation:
        return self._operations[word]

    def usages(self, words: Iterable[int]) -> list[Usage]:
        known = self._usages
        return [known[word & _BODY_WITHOUT_REUSE] for word in words]

    def control(self, instruction: Instruction) -> Control:
        return Control(instruction)

    def text(self, word: int, address: int) -> str:
        form = self._operations[word].form
        return form.print(control.visible(word), address) if form else f"{RAW} {word:#034x}"

    def operands(self, word: int, address: int) -> tuple[Operand, ...]:
        text = self.text(word, address)
        return split_operands(text.partition(" ")[2] if text[0] == "@" else text, self.table.files)

    def line(self, word: int, address: int = 0, label: str = "") -> str:
        """Text and annotation, from which `parse` gives back every bit.

        A label takes the place of the number that names it.
        """
        body = word & _BODY if word & _STAY else word & _BODY_WITHOUT_REUSE
        if form := self._find(body):
            text = form.print(body, address)
            hidden = self._hidden[form].get(body & form.shape)
            if hidden is None or "NAN" in text:
                hidden = self._describe_hidden(form, body, text, address)
            if hidden is not None:
                if (word ^ body) & _REUSE:
                    hidden += f" flip={word & _REUSE:#x}"
                if label:
                    text = _LAST_NUMBER.sub(f"`({label})", text)
                schedule = self._schedules[(word & _SCHEDULE) >> _SCHEDULE_SHIFT]
                return f"{text} ;{_GAPS[len(text)]}{{{schedule}{hidden}}}"
        return f"{RAW} {word:#034x} ;"

    def _describe_hidden(self, form: Form, body: int, text: str, address: int) -> str | None:
        """The items for the bits that the text does not give back. None if it cannot be encoded.

        Encoding every word again would double the cost of a listing. But words of one shape have
        one skeleton, hence one plan and the same bits left over, so the answer is remembered.
        """
        try:
            chosen, encoded = self._encoder.encode(text, address)
        except AssemblyError:
            return None
        hidden, residue = "", body ^ encoded
        for name, field in form.hidden.items() if chosen is form else ():
            hidden += f" {name}={field.show(field.value(body))}"
            residue &= ~field.bits.mask
        hidden += f" flip={residue:#x}" * bool(residue)
        # A NaN prints without its payload, and only the first plan is sure to win for all numbers.
        if (
            "NAN" not in text
            and self._encoder.plans(text.split())[0].form is form
            and len(self._hidden[form]) < LIMIT
        ):
            self._hidden[form][body & form.shape] = hidden
        return hidden

    # Text to words

    def parse(
        self, text: str, annotation: str = "", address: int = 0, *, whole: bool = False
    ) -> Spelt:
        """Encode one instruction. Control bits that the annotation leaves out get safe values.

        With `whole` they are off instead, as in a listing.
        """
        if text[:1] == "." and text[: len(RAW)].lower() == RAW:
            return Spelt(_raw_word(text[len(RAW) :].strip()), CONTROL)
        form, body = self._encoder.encode(text, address)
        if not annotation:
            return Spelt(body | _safe_control(form, bool(body & _REUSE)), 0)
        pinned, bits, hidden, flips = self._annotations[annotation]
        reuses = bool(body & _REUSE)
        default = control.IDLE if whole else _safe_control(form, reuses)
        word = body | default & ~pinned | bits
        if not whole and pinned & control.STALL.mask and not pinned & _STAY:
            word = control.with_stall(word | _STAY, control.STALL.read(word))
        if reuses and not word & _STAY:
            raise AssemblyError("an instruction that yields cannot have .reuse operands")
        for name, register in hidden:
            word = _set_hidden(form, word, name, register)
        if flips:
            before = self.text(word, address)
            word ^= flips
            if self.text(word, address) != before or flips & SCHEDULE.mask:
                raise AssemblyError(f"flip={flips:#x} would change what the text says: take it out")
        return Spelt(word, CONTROL if whole else pinned)

    def assemble(self, text: str, address: int) -> tuple[bytes, bool]:
        form, body = self._encoder.encode(text, address)
        word = body | _safe_control(form, body & _REUSE != 0)
        return word.to_bytes(SIZE, "little"), form.target is not None

    def annotates(self, annotation: str, word: int) -> bool:
        pinned, bits, _, _ = self._annotations[annotation]
        return control.IDLE & ~pinned | bits == word & SCHEDULE.mask

    def group(self, registers: list[str]) -> str:
        return registers[0]

    def check(self, word: int) -> None:
        """Refuse control bits that hardware does not take."""
        traits = self._usages[word & _BODY_WITHOUT_REUSE].traits
        assert isinstance(traits, SassTraits)
        if traits.form and (problem := control.illegal(word, traits.flags)):
            raise AssemblyError(problem)

    # Operands that name places in the code

    def addressing(self, word: int) -> Addressing:
        """How this word would spell a label."""
        operation = self._operations[word]
        if operation.form and operation.form.target:
            return Addressing.TARGET
        return Addressing.DISTANCE if operation.flow is Flow.BRANCH else Addressing.OFFSET

    def _address_field(
        self, word: int, address: int, addressing: Addressing
    ) -> tuple[Field | None, int]:
        """The field, and the address from which it counts."""
        operation = self._operations[word]
        if addressing is Addressing.TARGET:
            return operation.form.target if operation.form else None, address
        origin = address + SIZE if addressing is Addressing.DISTANCE else 0
        return operation.immediate_field, origin

    def read_address(self, word: int, address: int, addressing: Addressing) -> int | None:
        field, origin = self._address_field(word, address, addressing)
        return origin + field.value(word) if field else None

    def write_address(self, word: int, address: int, addressing: Addressing, target: int) -> int:
        field, origin = self._address_field(word, address, addressing)
        if not field:
            raise AssemblyError("this instruction has no operand that can hold a label")
        return word & ~field.bits.mask | field.place(target - origin)


_LAST_NUMBER = re.compile(r"-?0x[0-9a-f]+(?!.*0x)")


@cache
def _safe_control(form: Form, reuses: bool) -> int:
    """Right for straight-line code: wait for everything, and let the next instruction do so too."""
    word = _SAFE_WITH_REUSE if reuses else _SAFE
    if "no-wait" in form.flags:
        word &= ~control.WAIT.mask
    scoreboard = scoreboard_for(form)
    return scoreboard.write(word, 0) if scoreboard else word


def _read_annotation(annotation: str) -> tuple[int, int, list[tuple[str, str]], int]:
    """The control bits that it sets and their values, its hidden registers, and its flips."""
    pinned = word = flips = 0
    hidden = []
    for item in re.sub(r"\s*([=,])\s*", r"\1", annotation.lower()).split():
        name, _, value = item.partition("=")
        found: tuple[Bits, int] | None = control.setting(name, value)
        if found:
            pinned, word = pinned | found[0].mask, found[0].write(word, found[1])
        elif name == "flip":
            flips ^= _raw_word(value)
        else:
            hidden.append((name, value))
    return pinned, word, hidden, flips


def _set_hidden(form: Form, word: int, name: str, register: str) -> int:
    field = form.hidden.get(name)
    if not field:
        known = ", ".join(["stall", "yield", "write", "read", "wait", "flip", *form.hidden])
        raise AssemblyError(f"{name!r} is not one of {known}")
    if not re.fullmatch(rf"{field.kind}(\d+|Z)", register.upper()):
        raise AssemblyError(f"{name} takes a register such as {field.kind}4, not {register!r}")
    return word & ~field.bits.mask | field.place(field.parse(register, field.use(word)[1]))


def _raw_word(text: str) -> int:
    if not re.fullmatch(rf"0[xX][0-9a-fA-F]{{1,{2 * SIZE}}}", text):
        raise AssemblyError(f"{text!r} is not a hexadecimal word of at most {8 * SIZE} bits")
    return int(text, 16)
