"""A loaded GPU binary."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cached_property

from patchkit.elf.schema import MAGIC
from patchkit.emit.report import Report, printable
from patchkit.errors import FormatError, PatchkitError, context
from patchkit.files import PathLike, read_bytes, write_atomically
from patchkit.kernel import Kernel
from patchkit.names import demangle
from patchkit.nvidia.constants import Constant, constants_of
from patchkit.nvidia.cubin import Cubin
from patchkit.nvidia.function import Function
from patchkit.nvidia.rewrite import rewrite
from patchkit.nvidia.routine import CubinRoutine
from patchkit.nvidia.schedule.modes import MODES

SCHEDULES = tuple(MODES)
_FATBIN = b"\x50\xed\x55\xba"
_NAMES_SHOWN = 8


def load(source: PathLike | bytes | bytearray | memoryview) -> "Binary":
    """Load a cubin from a path or from memory. No kernel is lifted until it is asked about."""
    if isinstance(source, bytes | bytearray | memoryview):
        return Binary(bytes(source))
    data = read_bytes(source)
    with context(source):
        return Binary(data)


class Binary:
    def __init__(self, data: bytes) -> None:
        if data.startswith(_FATBIN):
            raise FormatError("this is a fatbin. `cuobjdump -xelf all` takes the cubins out of it")
        if not data.startswith(MAGIC):
            is_ptx = b".version" in data[:4096] and b".target" in data[:4096]
            raise FormatError(
                "this is PTX. `ptxas` compiles it to a cubin" if is_ptx else "this is not a cubin"
            )
        self.cubin = Cubin(data)
        self.arch = self.cubin.arch
        self.routines = [CubinRoutine(Function(self.cubin, s)) for s in self.cubin.code_sections]
        self._wrappers = {routine: Kernel(self, routine) for routine in self.routines}

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for routine, kernel in self._wrappers.items() if routine.is_kernel]

    @property
    def functions(self) -> list[Kernel]:
        """Device functions with a section of their own, as in `-rdc` objects."""
        return [kernel for routine, kernel in self._wrappers.items() if not routine.is_kernel]

    def select(self, *patterns: str) -> list[Kernel]:
        """The kernels and functions whose name, mangled or not, matches one of the globs."""
        chosen: set[Kernel] = set()
        everything = list(self._wrappers.values())
        for pattern in patterns:
            found = [k for k in everything if k.name == pattern or fnmatchcase(k.name, pattern)]
            found = found or [k for k in everything if _matches_demangled(k.name, pattern)]
            if not found:
                raise PatchkitError(f"no kernel matches {pattern!r}. {_listed(everything)}")
            chosen.update(found)
        return [kernel for kernel in everything if kernel in chosen]

    def kernel(self, pattern: str = "*") -> Kernel:
        """The one kernel that matches a glob."""
        found = self.select(pattern)
        found = [self._wrappers[r] for r in self.routines_of(found) if r.is_kernel] or found
        if len(found) > 1:
            raise PatchkitError(f"{pattern!r} matches more than one kernel. {_listed(found)}")
        return found[0]

    def routines_of(self, kernels: Iterable[Kernel]) -> list[CubinRoutine]:
        chosen = set(kernels)
        return [routine for routine, kernel in self._wrappers.items() if kernel in chosen]

    def require_arch(self, arch: str) -> None:
        """`sm_90` also stands for its variants."""
        if arch.strip().lower() not in (self.arch, self.arch.rstrip("af")):
            raise PatchkitError(f"the file holds code for {self.arch}, not for {arch}")

    @cached_property
    def constants(self) -> dict[str, Constant]:
        """The variables in constant banks. A name that repeats gets `#2`, `#3` and so on."""
        constants: dict[str, Constant] = {}
        for constant in constants_of(self.cubin):
            name, count = constant.name, 1
            while name in constants:
                name = f"{constant.name}#{(count := count + 1)}"
            constants[name] = constant
        return constants

    def build(
        self, *, schedule: str = "repair", only: Iterable[Kernel] | None = None
    ) -> tuple[bytes, Report]:
        """The file with the edits so far, and what changed. Editing can go on afterwards.

        A full schedule also covers the unedited kernels: all of them, or those in `only`.
        """
        if schedule not in SCHEDULES:
            raise PatchkitError(
                f"the schedule {schedule!r} is not available. Use one of {', '.join(SCHEDULES)}"
            )
        constants = self.constants.values() if "constants" in vars(self) else ()
        is_full = schedule == "full"
        chosen = set(self.routines if only is None else self.routines_of(only))
        routines = [r for r in self.routines if r.is_changed or (is_full and r in chosen)]
        return rewrite(self.cubin, routines, constants, schedule)

    def to_bytes(self, *, schedule: str = "repair", only: Iterable[Kernel] | None = None) -> bytes:
        return self.build(schedule=schedule, only=only)[0]

    def save(
        self, path: PathLike, *, schedule: str = "repair", only: Iterable[Kernel] | None = None
    ) -> Report:
        """Write the file, whole or not at all."""
        data, report = self.build(schedule=schedule, only=only)
        write_atomically(path, [data])
        return report


def _matches_demangled(name: str, pattern: str) -> bool:
    signature = demangle(name)
    bare = signature.removeprefix("void ").replace("(anonymous namespace)::", "").partition("(")[0]
    spellings = (
        signature,
        bare,
        bare.partition("<")[0],
        bare.partition("<")[0].rpartition("::")[2],
    )
    return any(spelling == pattern or fnmatchcase(spelling, pattern) for spelling in spellings)


def _listed(kernels: Iterable[Kernel]) -> str:
    names = [printable(kernel.name) for kernel in kernels]
    more = f"\n    and {len(names) - _NAMES_SHOWN} more" * (len(names) > _NAMES_SHOWN)
    return (
        "There are:" + "".join(f"\n    {name}" for name in names[:_NAMES_SHOWN]) + more
        if names
        else "There are none"
    )
