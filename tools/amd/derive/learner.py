"""Learns an opcode's forms by asking the disassembler what each of its family's fields does."""

import re
from collections.abc import Callable, Iterator
from graphlib import TopologicalSorter
from itertools import pairwise, product, takewhile

from patchkit.amd.codec.constants import LITERAL, TYPES, Constants
from patchkit.amd.codec.table import fixed_bits
from patchkit.amd.registers import VGPR
from patchkit.amd.targets import Target
from patchkit.codec.bits import Bits, union
from patchkit.codec.pieces import Choice
from tools.amd.derive.choices import modifier_choices, smallest
from tools.amd.derive.draft import Draft, Spec
from tools.amd.derive.families import NO_RESULT, Family, Shape
from tools.amd.derive.reply import Reply, key_of, register_in
from tools.amd.derive.spelling import Speller, samples

_ONE, _ONE_POINT_ZERO, _INVERSE_TWO_PI = 129, 242, 248
_TELLING_LITERALS = (0, 0xFFFF, 0x3C00, 0x3F80, 0x3F800000, 0x12345678)
_MARKED = {"neg": "-{}", "abs": "|{}|", "sext": "sext({})"}
_LARGE_GROUP = 7
_VCC = 106


class Learner:
    def __init__(self, target: Target, disassemble: Callable[[int], tuple[str, int]]) -> None:
        self.target, self.disassemble = target, disassemble
        self.speller = Speller()
        self.large_groups: dict[object, list[Choice]] = {}
        """Most opcodes share their DPP controls and buffer formats, which are slow to list."""

    def ask(self, word: int) -> Reply:
        return Reply(*self.disassemble(word))

    def forms(self, family: Family, key: int) -> list[Draft]:
        key_mask = family.key_mask
        drafts: list[Draft] = []
        for shape in family.shapes:
            for split in product(*shape.splits):
                mask, match = fixed_bits(" ".join(split).split())
                seed = key | match
                if (key ^ match) & mask & key_mask or any(_accepts(d, seed) for d in drafts):
                    continue
                if self.disassemble(seed)[1] == family.size_of(seed):
                    draft = _Study(self, family, shape, seed, mask, key_mask).draft()
                    if draft and not any(_accepts(other, seed) for other in drafts):
                        drafts.append(draft)
        _share_types(drafts)
        return drafts


def _share_types(drafts: list[Draft]) -> None:
    """Without literals, 16-bit floats look like 32-bit ones. The plain form (the last) tells."""
    specs = [
        [p for p in draft.pieces if isinstance(p, Spec) and "c" in p.kind and p.widths]
        for draft in drafts
    ]
    types = {spec.name: spec.options.get("type") for own in specs[-1:] for spec in own}
    for spec in (spec for own in specs[:-1] for spec in own if "type" not in spec.options):
        if name := types.get(spec.name, types.get("src0")):
            spec.options["type"] = name


def _accepts(draft: Draft, word: int) -> bool:
    choices = (piece for piece in draft.pieces if isinstance(piece, Choice))
    return word & draft.mask == draft.match and all(c.pick(word) is not None for c in choices)


class _Study:
    """One form, from a word of it."""

    def __init__(
        self, learner: Learner, family: Family, shape: Shape, seed: int, split: int, key_mask: int
    ) -> None:
        self.learner, self.family, self.shape, self.ask = learner, family, shape, learner.ask
        self.seed, self.key_mask = seed, key_mask
        self.size = family.size_of(seed)
        self.closed = key_mask | -1 << 8 * self.size | split
        """Bits that can be no further field."""
        self.claimed = 0
        self.specs: dict[int, Spec] = {}
        """By the position of their operand."""
        self.modifiers: list[Spec | Choice] = []
        self.groups: list[Bits] = []
        self.valid: dict[int, set[int]] = {}
        """The values of each group, by its mask."""
        self.orders: list[list[str]] = []

    def draft(self) -> Draft | None:
        fields = [
            (text.split()[0], Bits.parse(text.split()[1]), text.split()[2:])
            for text in self.shape.operands
        ]
        # A number that is zero may be left out, or change the spelling.
        for name, bits, options in fields:
            self._find_register(name, bits, dict(option.split("=") for option in options))
        for text in self.shape.numbers:
            self._find_number(text.split()[0], Bits.parse(text.split()[1]))
        self.reply = self.ask(self.seed)
        if not self.reply.is_clean:
            return None
        for position, spec in self.specs.items():
            if spec.widths:
                self._describe_register(position, spec)
        everything = self.seed
        for text in self.shape.groups:
            group, limit = f"{text} 0".split()[:2]
            everything = self._try_group(Bits.parse(group), int(limit), everything)
        self.orders += [self.reply.modifiers, self.ask(everything).modifiers]
        for bits in (bits for bits in self.groups if len(bits) < _LARGE_GROUP):
            replies = (self.ask(bits.write(everything, value)) for value in self.valid[bits.mask])
            self.orders += [reply.modifiers for reply in replies if self._is_same_form(reply)]
        pieces = [*self._operands(), *self._ordered_modifiers()]
        mask = self._fixed()
        if self.reply.mnemonic.startswith("v_cmpx") and self.family.name == "VOP3":
            mask &= ~fixed_bits([NO_RESULT])[0]
        return Draft(
            self.reply.mnemonic,
            self.key_mask,
            self.seed & self.key_mask,
            mask,
            self.seed & mask,
            pieces,
            self.groups,
        )

    def _is_open(self, bits: Bits) -> bool:
        return not bits.mask & self.closed

    def _take(self, mask: int) -> None:
        self.closed |= mask
        self.claimed |= mask

    def _find_register(self, name: str, bits: Bits, options: dict[str, str]) -> None:
        is_shared = name == "vdst" and "invert" not in options and self.family.name == "VOPD"
        if not self._is_open(bits) and not is_shared:
            return
        scale, invert = int(options.get("scale", 1)), int(options.get("invert", 0))
        before = self.ask(self.seed)
        for base in (VGPR, 0) if len(bits) == 9 else (0,):
            words = [bits.write(self.seed, (base + n) // scale) for n in (32, 64)]
            first, second = map(self.ask, words)
            if not (first.is_like(before) and second.is_like(before)):
                continue
            pairs = enumerate(zip(first.operands, second.operands, strict=True))
            changed = [position for position, (one, other) in pairs if one != other]
            found = changed and register_in(text := first.operands[changed[0]])
            if (
                found
                and found.number == 32 ^ invert
                and "?" not in text
                and changed[0] not in self.specs
            ):
                self.seed = words[0]
                self._take(bits.mask)
                spec = Spec(name, found.file, bits, Choice(Bits(()), (str(found.width),)), options)
                self.specs |= dict.fromkeys(changed, spec)
                return

    def _operand_at(self, position: int, word: int) -> str | None:
        reply = self.ask(word)
        fits = (
            reply.is_clean and reply.is_like(self.reply) and reply.size == self.family.size_of(word)
        )
        return reply.operands[position] if fits else None

    def _describe_register(self, position: int, spec: Spec) -> None:
        if any(other is spec and at < position for at, other in self.specs.items()):
            return
        text, candidates = self.reply.operands[position], spec.options
        spec.options = {
            name: candidates.pop(name) for name in ("scale", "invert") if name in candidates
        }
        expected = {mark: pattern.format(text) for mark, pattern in _MARKED.items()}
        expected |= {"hi": text.replace(".l", ".h"), "acc": text.replace("v", "a")}
        expected["scalar"] = text.replace("v", "s")
        for mark, bit in candidates.items():
            flipped = self._operand_at(position, self.seed ^ 1 << int(bit))
            if flipped == expected[mark] != text:
                spec.options[mark] = bit
                self.claimed |= 1 << int(bit)
                self.closed |= (mark != "hi") << int(bit)
            elif (
                mark == "hi" and not flipped and spec.bits.mask >> int(bit) & 1 and spec.kind == "v"
            ):
                spec.options["low"] = ""
        if text.endswith(".l"):
            spec.options["half"] = ""
        spec.kind += "a" * ("acc" in spec.options)
        if spec.kind == "s" or len(spec.bits) == 9 or "scalar" in spec.options:
            self._describe_scalars(position, spec)

    def _describe_scalars(self, position: int, spec: Spec) -> None:
        literal_at = 8 * self.family.size
        seed = self.seed | ("scalar" in spec.options) << int(spec.options.get("scalar", 0))

        def text(code: int, literal: int = 0) -> str | None:
            word = spec.bits.write(seed, code)
            if code == LITERAL:
                word = word & ~(0xFFFFFFFF << literal_at) | literal << literal_at
            return self._operand_at(position, word)

        if spec.kind != "s" and text(32):
            spec.kind += "s"
        if len(spec.bits) < 8 or text(_ONE) != "1":
            return
        spec.kind += "c"
        codes = (_ONE_POINT_ZERO, _INVERSE_TWO_PI)
        seen = [text(code) for code in codes]
        word = spec.bits.write(seed, LITERAL)
        if (
            self.family.size_of(word) > self.family.size
            and "scalar" not in spec.options
            and text(LITERAL, 0x1234) == "0x1234"
        ):
            spec.kind += "l"
            spec.options["lit"] = str(literal_at)
        # Literals tell the types apart, also where the disassembler alone takes them.
        replies = (
            self.ask(word & ~(0xFFFFFFFF << literal_at) | value << literal_at)
            for value in _TELLING_LITERALS
        )
        seen += [r.operands[position] for r in takewhile(self.reply.is_like, replies)]

        def misses(name: str) -> int:
            constants = Constants(name, self.learner.target.generation)
            texts = [
                *map(constants.inline.get, codes),
                *map(constants.show_literal, _TELLING_LITERALS),
            ]
            return sum(ours != theirs for ours, theirs in zip(texts, seen, strict=False))

        # Where nothing tells, the mnemonic does.
        is_half = self.reply.mnemonic.removesuffix("_e64").endswith("_f16")
        if (
            name := min(["f16"] * is_half * (len(seen) == len(codes)) + [*TYPES], key=misses)
        ) != "b32":
            spec.options["type"] = name

    def _find_number(self, name: str, bits: Bits) -> None:
        if not self._is_open(bits):
            return
        words = [bits.write(self.seed, value) for value in (1, 2)]
        first, second = map(self.ask, words)
        if not first.is_like(second) or len(first.modifiers) != len(second.modifiers):
            return
        keys = [key_of(a) for a, b in zip(first.modifiers, second.modifiers, strict=True) if a != b]
        pairs = enumerate(zip(first.operands, second.operands, strict=True))
        places = [position for position, (one, other) in pairs if one != other]
        expected = {"table": "bitop3", "lanes": "dpp8"}.get(name, name)
        if (keys != [expected] or places) and (keys or len(places) != 1 or places[0] in self.specs):
            return

        def observe(value: int) -> str | None:
            reply = self.ask(bits.write(self.seed, value))
            if not reply.is_clean or reply.mnemonic != first.mnemonic:
                return None
            if places:
                return "".join(reply.operands[places[0] : places[0] + 1])
            return "".join(m.partition(":")[2] for m in reply.modifiers if key_of(m) == keys[0])

        invalid = [observe(value) is None for value in samples(len(bits))]
        if all(invalid) or (name == "probe" and any(invalid)):
            return
        spec = self.learner.speller.spec(name, bits, "".join(keys), observe)
        if re.match(r"s_c?branch|s_call|s_subvector", first.mnemonic) and spec.kind == "decimal":
            spec.kind = "target"
        if spec.kind == "float" and first.mnemonic.endswith("k_f16"):
            spec.kind = "half"
        self.seed = words[0]
        self._take(bits.mask)
        if places:
            self.specs[places[0]] = spec
        else:
            self.modifiers.append(spec)

    def _try_group(self, group: Bits, limit: int, everything: int) -> int:
        """Returns a word that has as many modifiers as will go together."""
        halves = union(1 << int(s.options["hi"]) for s in self.specs.values() if "hi" in s.options)
        bits = Bits.of(
            group.mask & ~self.key_mask & ~(self.claimed & ~halves) & (1 << 8 * self.size) - 1
        )
        if not bits.mask or bits.mask & union(spec.bits.mask for spec in self.specs.values()):
            return everything

        def replies(values: range) -> dict[int, Reply]:
            found = {value: self.ask(bits.write(self.seed, value)) for value in values}
            return {v: r for v, r in found.items() if self._is_same_form(r)}

        if len(bits) >= _LARGE_GROUP and self.family.name != "MIMG":
            seen = replies(range(1, bits.ones + 1, 14))
            own = set(self.reply.modifiers)
            signature = str(bits), *((v, *sorted(own ^ set(r.modifiers))) for v, r in seen.items())
            if signature not in self.learner.large_groups:
                listed = {v: r.modifiers for v, r in replies(range(bits.ones + 1)).items()}
                self.learner.large_groups[signature] = modifier_choices(bits, listed)
            choices = self.learner.large_groups[signature]
        else:
            seen = replies(range(limit or bits.ones + 1))
            choices = modifier_choices(
                bits, {value: reply.modifiers for value, reply in seen.items()}
            )
            widths = {value: reply.widths() for value, reply in seen.items()}
            for position, spec in self.specs.items():
                if spec.widths and len({own[position] for own in widths.values()}) > 1:
                    spec.widths = smallest(
                        bits, {v: str(own[position]) for v, own in widths.items()}
                    )
                    self.claimed |= spec.widths.bits.mask
        self.modifiers += choices
        if used := union(choice.bits.mask for choice in choices):
            self.claimed |= used
            self.groups.append(kept := Bits.of(used))
            self.valid[used] = {kept.read(bits.place(value)) for value in seen}
        self.orders += [reply.modifiers for reply in seen.values()]
        if not seen or not choices:
            return everything
        richer = bits.write(everything, max(seen, key=lambda value: len(seen[value].modifiers)))
        return richer if self._is_same_form(self.ask(richer)) else everything

    def _is_same_form(self, reply: Reply) -> bool:
        def bare(text: str) -> str:
            return re.sub(r"\[(\d+):\d+\]", r"\1", text).replace(".h", ".l")

        return (
            reply.is_clean
            and reply.size == self.size
            and reply.is_like(self.reply)
            and list(map(bare, reply.operands)) == list(map(bare, self.reply.operands))
        )

    def _operands(self) -> Iterator[str | Spec]:
        has_read = False
        for position, (gap, text) in enumerate(
            zip(self.reply.gaps, self.reply.operands, strict=True)
        ):
            spec = self.specs.get(position)
            if not spec and text in ("vcc", "vcc_lo"):
                widths = Choice(Bits(()), ("2" if text == "vcc" else "1",))
                spec = Spec(
                    "carry" if has_read else "sdst", "s", Bits(()), widths, {"code": str(_VCC)}
                )
            has_read |= bool(spec and spec.name.startswith("src"))
            yield from [spec] if spec and "omit" in spec.options else [gap, spec or text]

    def _ordered_modifiers(self) -> list[Spec | Choice]:
        pieces: dict[str, Spec | Choice] = {}
        limits = []
        for piece in self.modifiers:
            if isinstance(piece, Spec):
                pieces[piece.options["key"]] = piece
            elif any(piece.texts):
                pieces |= {key_of(text.strip()): piece for text in piece.texts if text}
            else:
                limits.append(piece)
        for text in self.reply.modifiers:
            pieces.setdefault(key_of(text), Choice(Bits(()), (f" {text}",)))
        distinct = list({id(piece): piece for piece in pieces.values()}.values())
        numbers = {
            key: next(n for n, p in enumerate(distinct) if p is piece)
            for key, piece in pieces.items()
        }
        sorter: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(range(len(distinct)), ()))
        for order in dict.fromkeys(tuple(map(key_of, order)) for order in self.orders):
            for earlier, later in pairwise(numbers[key] for key in order if key in numbers):
                sorter.add(later, earlier)
        return [distinct[number] for number in sorter.static_order()] + list(limits)

    def _fixed(self) -> int:
        """The bits that are left over, but not ignored."""
        rest = Bits.of((1 << 8 * self.size) - 1 & ~self.claimed & ~self.key_mask).positions
        own = self.reply.text, self.size
        return union(
            1 << bit for bit in rest if self.learner.disassemble(self.seed ^ 1 << bit) != own
        )
