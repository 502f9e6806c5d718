"""Variables in constant banks, read and edited by name."""

from patchkit.elf.image import Section, Symbol
from patchkit.elf.revision import Revision
from patchkit.elf.schema import STT_FUNC, STT_SECTION
from patchkit.errors import EditError, FormatError
from patchkit.nvidia.cubin import Cubin, bank_number


class Constant:
    """A `__constant__` variable. It formats as its operand; assign to `data` to change it."""

    def __init__(self, cubin: Cubin, section: Section, symbol: Symbol) -> None:
        self._cubin, self._section = cubin, section
        self.name, self.offset, self.size = symbol.name, symbol.value, symbol.size
        self.bank = bank_number(section) or 0
        self._new: bytes | None = None

    @property
    def _original(self) -> bytes:
        if self.offset + self.size > self._section.file_size:
            raise FormatError(f"constant {self.name!r} lies outside its bank")
        start = self._section.header.offset + self.offset
        return self._cubin.image.data[start : start + self.size]

    @property
    def data(self) -> bytes:
        return self._original if self._new is None else self._new

    @data.setter
    def data(self, data: bytes) -> None:
        new = bytes(memoryview(data))  # takes any buffer, such as a NumPy array, but not a number
        if len(new) != self.size:
            raise EditError(f"constant {self.name!r} has {self.size} bytes, not {len(new)}")
        for relocation in self._cubin.relocations_in[self._section.index]:
            at = relocation.offset - self.offset
            if 0 <= at < self.size and new[at : at + 8] != self._original[at : at + 8]:
                raise EditError(
                    f"the loader overwrites byte {at} of constant {self.name!r} with an address"
                )
        self._new = new

    def write(self, revision: Revision) -> bool:
        if self._new is None or self._new == self._original:
            return False
        revision.content(self._section)[self.offset : self.offset + self.size] = self._new
        return True

    def __str__(self) -> str:
        return f"c[{self.bank:#x}][{self.offset:#x}]"

    def __repr__(self) -> str:
        return f"<Constant {self.name} at {self}, {self.size} bytes>"


def constants_of(cubin: Cubin) -> list[Constant]:
    """Bank 0 is left out: the launch fills it with the parameters."""
    return [
        Constant(cubin, section, symbol)
        for section in cubin.image.sections
        if bank_number(section)
        for symbol in cubin.symbols_in[section.index]
        if symbol.size and symbol.type not in (STT_SECTION, STT_FUNC)
    ]
