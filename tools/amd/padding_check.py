"""Checks a padded AMD file against its original with only LLVM's tools and pyelftools.

python -m tools.amd.padding_check ORIGINAL PADDED
"""

import io
import re
import struct
import sys
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from elftools.elf.elffile import ELFFile

from tools.amd import llvm
from tools.amd.alignment import NOP, Alignment, LostError, is_branch, southern_lines, target_of

Finding = tuple[str, str]
_SOUTHERN = (0x20, 0x21, 0x22, 0x23, 0x24, 0x25, 0x26, 0x3A, 0x3B)
_JUMPS = b"\x82\xbf", b"\xa0\xbf"
_FROM_GFX11 = (0x41, 0x43, 0x44, 0x46, 0x47, 0x48, 0x4A, 0x4E, 0x54, 0x55, 0x58, 0x59)
_PADDING = (bytes(4), NOP, bytes.fromhex("00009fbf"))
_ROW = re.compile(r"^0x([0-9a-f]{16}) +(\d+ +\d+ +\d+) .*?(end_sequence)?$", re.MULTILINE)
_RANGE = re.compile(r"\[0x([0-9a-f]{16}), +0x([0-9a-f]{16})\)|pc=([0-9a-f]+)\.\.\.([0-9a-f]+)")
_POINT = re.compile(r"(DW_AT_\w*_pc|DW_OP_addr)\s*\(?0x([0-9a-f]+)")
_POINTED = {
    "DT_SYMTAB": ".dynsym",
    "DT_STRTAB": ".dynstr",
    "DT_HASH": ".hash",
    "DT_GNU_HASH": ".gnu.hash",
    "DT_RELA": ".rela.dyn",
}


def check(
    original: Path, padded: Path, marker: bytes = NOP, counts: Counter[str] | None = None
) -> Iterator[Finding]:
    """The kind and the detail of each stale address. `counts` gets how many were checked."""
    files: Any = [ELFFile(io.BytesIO(path.read_bytes())) for path in (original, padded)]
    counts = Counter() if counts is None else counts
    try:
        if files[0]["e_machine"] == "EM_AMDGPU":
            yield from _Check((original, padded), files, marker, counts).findings()
        else:
            yield from _catalyst(files, marker, counts)
    except LostError as error:
        yield "instruction", str(error)


def _branches(
    lines: list[llvm.Line], alignment: Alignment, code: bytes, base: int, counts: Counter[str]
) -> Iterator[Finding]:
    for line in (line for line in lines if is_branch(line) and line.address in alignment.sites):
        site, old = alignment.sites[line.address], target_of(line.code, line.address)
        counts["branches"] += 1
        new = alignment.destination(target_of(code[site - base : site - base + 4], site))
        if new not in (alignment.arrivals.get(old) or alignment.ends.get(old, range(0))):
            yield "branch", f"at {line.address:#x}"
    counts["hops"] += len(alignment.hops)


class _Check:
    def __init__(
        self, paths: tuple[Path, Path], files: list[Any], marker: bytes, counts: Counter[str]
    ) -> None:
        self.paths, (self.old, self.new), self.counts = paths, files, counts
        machine = self.old["e_flags"] & 0xFF
        text, new_text = (file.get_section_by_name(".text") for file in files)
        self.code, self.base, start = new_text.data(), new_text["sh_addr"], text["sh_addr"]
        self.text = range(start, start + text["sh_size"])
        self.symbols = [
            pair
            for name in (".symtab", ".dynsym")
            if self.old.get_section_by_name(name)
            for pair in zip(
                *(file.get_section_by_name(name).iter_symbols() for file in files), strict=True
            )
        ]
        self.alignment = Alignment(_JUMPS[machine in _FROM_GFX11], marker)
        self.starts: dict[int, int] = {}
        functions = {
            a["st_value"]: (a, b)
            for a, b in self.symbols
            if a["st_value"] in self.text and a["st_info"]["type"] in ("STT_FUNC", "STT_LOOS")
        }
        listed = [] if machine in _SOUTHERN else llvm.objdump(paths[0])
        addresses, self.lines = [line.address for line in listed], list[llvm.Line]()
        for begin, limit in zip(
            sorted(functions), [*sorted(functions)[1:], self.text.stop], strict=True
        ):
            old, new = functions[begin]
            head = 256 * (old["st_info"]["type"] == "STT_LOOS")
            end = begin + old["st_size"] if old["st_size"] else limit
            own = listed[bisect_left(addresses, begin + head) : bisect_left(addresses, end)]
            own = own or list(
                southern_lines(text.data()[begin + head - start : end - start], begin + head)
            )
            while not old["st_size"] and own[-1].code.strip(b"\0") in (
                b"",
                *_PADDING,
                b"\x80\xbf",
                b"\x9f\xbf",
            ):
                own.pop()
            self.starts[begin] = new["st_value"]
            self.alignment.add(own, self.code, self.base, new["st_value"] + head)
            self.lines += own

    def findings(self) -> Iterator[Finding]:
        yield from _branches(self.lines, self.alignment, self.code, self.base, self.counts)
        for step in (
            self._relatives,
            self._symbols,
            self._data,
            self._loading,
            self._lines,
            self._extents,
        ):
            yield from step()

    def _leads_to(self, old: int, new: int, *, is_end: bool = False) -> bool:
        """Whether two addresses are those of the same thing."""
        if is_end and old in self.alignment.ends:
            return new in self.alignment.ends[old]
        if old in self.starts:
            return new == self.starts[old]
        if self._place(self.old, old - is_end)[0] == ".text" and old <= self.text.stop:
            places = self.alignment.arrivals.get(old) or self.alignment.ends.get(old)
            return (
                new in places
                if places
                else self.text.stop - old == self.base + len(self.code) - new
            )
        return self._place(self.old, old) == self._place(self.new, new)

    def _place(self, file: Any, address: int) -> tuple[str, int]:
        sections = [(s["sh_addr"], s.name) for s in file.iter_sections() if s["sh_flags"] & 2]
        start, name = max((each for each in sections if each[0] <= address), default=(0, ""))
        return name, address - start

    def _relatives(self) -> Iterator[Finding]:
        def distance(halves: list[bytes], sign: int) -> int:
            inline = {128: bytes(4), 193: b"\xff" * 4}
            value: int = struct.unpack(
                "<q", b"".join(inline.get(half[1]) or half[4:8] for half in halves)
            )[0]
            return sign * value

        for pc, *additions in self.alignment.relatives:
            self.counts["addresses relative to the program counter"] += 1
            sign = -1 if "sub" in additions[0].text else 1
            sites = [self.alignment.sites[line.address] - self.base for line in additions]
            old = pc.address + 4 + distance([line.code for line in additions], sign)
            new = (
                self.alignment.sites[pc.address]
                + 4
                + distance([self.code[at : at + 8] for at in sites], sign)
            )
            if not self._leads_to(old, new):
                yield "literal", f"at {pc.address:#x}"

    def _symbols(self) -> Iterator[Finding]:
        for old, new in self.symbols:
            if (
                isinstance(old["st_shndx"], int)
                and self.old.get_section(old["st_shndx"])["sh_flags"] & 2
            ):
                self.counts["symbols"] += 1
                ends = (symbol["st_value"] + symbol["st_size"] for symbol in (old, new))
                is_sized = old["st_size"] and old["st_value"] in self.text
                is_right = (
                    self._leads_to(*ends, is_end=True)
                    if is_sized
                    else old["st_size"] == new["st_size"]
                )
                if (
                    old.name != new.name
                    or not is_right
                    or not self._leads_to(old["st_value"], new["st_value"])
                ):
                    yield "symbol", old.name

    def _data(self) -> Iterator[Finding]:
        contents = [
            {
                s.name: bytearray(s.data())
                for s in file.iter_sections()
                if s["sh_type"] == "SHT_PROGBITS" and s["sh_flags"] & 6 == 2
            }
            for file in (self.old, self.new)
        ]
        for pair in {
            old.name: (old, new) for old, new in self.symbols if old.name.endswith(".kd")
        }.values():
            entries = []
            for file, data, symbol in zip((self.old, self.new), contents, pair, strict=True):
                name, at = self._place(file, symbol["st_value"])
                entries.append(
                    symbol["st_value"] + struct.unpack_from("<q", data[name], at + 16)[0]
                )
                data[name][at + 16 : at + 24] = bytes(8)
                for field, size in ((0, 8), (44, 12)):  # its sizes and counts may have been raised
                    data[name][at + field : at + field + size] = bytes(size)
            self.counts["descriptors"] += 1
            if self.starts.get(entries[0]) != entries[1] or entries[1] % 256:
                yield "descriptor", pair[0].name
        yield from (
            ("data", name) for name in contents[0] if contents[0][name] != contents[1].get(name)
        )

    def _loading(self) -> Iterator[Finding]:
        segments = [s for s in self.new.iter_segments() if s["p_type"] == "PT_LOAD"]
        for section in (s for s in self.new.iter_sections() if s["sh_flags"] & 2 and s["sh_size"]):
            own = [s for s in segments if s.section_in_segment(section)]
            is_mapped = own and (
                section["sh_type"] == "SHT_NOBITS"
                or section["sh_addr"] - own[0]["p_vaddr"]
                == section["sh_offset"] - own[0]["p_offset"]
            )
            if not is_mapped or section["sh_addr"] % max(section["sh_addralign"], 1):
                yield "segment", section.name
        for old, new in zip(self.old.iter_segments(), self.new.iter_segments(), strict=True):
            members = [
                [s.name for s in file.iter_sections() if s["sh_size"] and own.section_in_segment(s)]
                for file, own in ((self.old, old), (self.new, new))
            ]
            if members[0] != members[1] or (new["p_vaddr"] - new["p_offset"]) % max(
                new["p_align"], 1
            ):
                yield "segment", new["p_type"]
        for tag in self.new.get_section_by_name(".dynamic").iter_tags():
            if tag["d_tag"] in _POINTED and self._place(self.new, tag["d_ptr"]) != (
                _POINTED[tag["d_tag"]],
                0,
            ):
                yield "dynamic entry", tag["d_tag"]
        tables = [file.get_section_by_name(".rela.dyn") for file in (self.old, self.new)]
        for old, new in zip(
            *(table.iter_relocations() if table else () for table in tables), strict=True
        ):
            self.counts["relocations"] += 1
            addends = old["r_addend"], new["r_addend"]
            is_right = (
                self._leads_to(*addends) if old["r_info_type"] == 13 else addends[0] == addends[1]
            )
            if not is_right or not self._leads_to(old["r_offset"], new["r_offset"]):
                yield "relocation", hex(old["r_offset"])

    def _dumps(self, section: str, *options: str) -> list[str]:
        if not self.old.get_section_by_name(section):
            return ["", ""]
        return [llvm.run("llvm-dwarfdump", *options, path).stdout for path in self.paths]

    def _lines(self) -> Iterator[Finding]:
        tables = []
        for dump in self._dumps(".debug_line", "--debug-line"):
            rows = [
                (int(address, 16), not end, place * (not end))
                for address, place, end in _ROW.findall(dump)
            ]
            rows.sort(key=lambda row: row[:2])
            tables.append(([-1, *(row[0] for row in rows)], ["", *(row[2] for row in rows)]))
        for line in self.lines if len(tables[0][0]) > 1 else ():
            pairs = zip(tables, (line.address, self.alignment.sites[line.address]), strict=True)
            old, new = (
                places[bisect_right(addresses, at) - 1].split() for (addresses, places), at in pairs
            )
            self.counts["source lines"] += 1
            # A NOP may have been taken for the padding in front of it, and a hint may be gone.
            if (
                old != new
                and line.code != NOP
                and not line.text.startswith(("s_clause", "s_delay"))
            ):
                yield "line", f"at {line.address:#x}: {old} -> {new}"

    def _extents(self) -> Iterator[Finding]:
        dumps = self._dumps(".debug_info", "--debug-info", "--debug-frame", "--debug-aranges")
        for pattern in (_RANGE, _POINT):
            old, new = (pattern.findall(dump) for dump in dumps)
            if len(old) != len(new):
                yield "debug address", f"{len(old)} became {len(new)}"
            for before, after in zip(old, new, strict=False):
                self.counts["addresses in debug information"] += 1
                numbers = [
                    [int(part, 16) for part in own if part and part[0] != "D"]
                    for own in (before, after)
                ]
                for order, (a, b) in enumerate(zip(*numbers, strict=True)):
                    if not self._leads_to(a, b, is_end=bool(order) or "high" in before[0]) and not (
                        order and numbers[0][0] == a and numbers[1][0] == b
                    ):
                        yield "debug address", f"{before} -> {after}"


def _catalyst_code(file: Any) -> dict[str, bytes]:
    """Each kernel's machine code, found as the format's description has it."""
    text, found = file.get_section_by_name(".text").data(), {}
    if text.startswith(b"\x7fELF\2"):
        inner: Any = ELFFile(io.BytesIO(text))
        code = inner.get_section_by_name(".hsatext").data()
        kernels = (s for s in inner.get_section_by_name(".symtab").iter_symbols() if s["st_size"])
        return {s.name: code[s["st_value"] + 256 : s["st_value"] + s["st_size"]] for s in kernels}
    for symbol in file.get_section_by_name(".symtab").iter_symbols():
        part = text[symbol["st_value"] : symbol["st_value"] + symbol["st_size"]]
        if symbol.name.endswith("_binary"):
            stub, size = (
                struct.unpack_from("<I", part, 0x9A0)[0],
                struct.unpack_from("<I", part, 0x9AC)[0],
            )
            found[symbol.name] = part[stub + 256 : stub + size]
        elif symbol.name.endswith("_kernel"):
            inner = ELFFile(io.BytesIO(part))
            *_, (_, _, start, size, _) = struct.iter_unpack("<5I", inner.get_segment(0).data())
            (load,) = (
                s
                for s in inner.iter_segments()
                if s["p_type"] == "PT_LOAD"
                and start <= s["p_offset"] == start + size - s["p_filesz"]
            )
            (found[symbol.name],) = (
                s.data()
                for s in inner.iter_sections()
                if s.name == ".text" and s["sh_offset"] == load["p_offset"]
            )
    return found


def _catalyst(files: list[Any], marker: bytes, counts: Counter[str]) -> Iterator[Finding]:
    old, new = map(_catalyst_code, files)
    for name, code in old.items():
        alignment, lines = Alignment(_JUMPS[0], marker), list(southern_lines(code, 0))
        alignment.add(lines, new[name], 0, 0)
        counts["symbols"] += 1
        if len(new[name]) not in alignment.ends[len(code)]:
            yield "symbol", name
        yield from _branches(lines, alignment, new[name], 0, counts)


if __name__ == "__main__":
    for finding in check(Path(sys.argv[1]), Path(sys.argv[2])):
        print(*finding, sep=": ")
