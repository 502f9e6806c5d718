"""What a save changed."""

from dataclasses import dataclass, field


@dataclass
class KernelReport:
    name: str
    inserted: int = 0
    removed: int = 0
    moved: int = 0
    controls_set: int = 0
    """Instructions of the input whose control bits the recipe changed."""
    controls_repaired: int = 0
    """Instructions of the input whose control bits were changed to make the edits safe."""
    fillers: int = 0
    """NOPs that were added to wait out a slow instruction."""
    resources: dict[str, tuple[int, int]] = field(default_factory=dict)
    """Before and after, for those that changed: bytes, registers, barriers, largest block."""
    followed: dict[str, int] = field(default_factory=dict)
    """How many addresses of each kind were rewritten."""
    notes: list[str] = field(default_factory=list)

    def follow(self, kind: str, count: int = 1) -> None:
        if count:
            self.followed[kind] = self.followed.get(kind, 0) + count

    def lines(self) -> list[str]:
        counts = {
            "inserted": self.inserted,
            "removed": self.removed,
            "moved": self.moved,
            "control words set": self.controls_set,
            "control words repaired": self.controls_repaired,
            "waiting NOPs added": self.fillers,
        }
        lines = [", ".join(f"{count} {what}" for what, count in counts.items() if count)]
        lines.append(
            ", ".join(f"{what} {old} -> {new}" for what, (old, new) in self.resources.items())
        )
        if self.followed:
            lines.append(
                "addresses rewritten: " + ", ".join(f"{n} {k}" for k, n in self.followed.items())
            )
        return [line for line in lines + self.notes if line]


@dataclass
class Report:
    kernels: list[KernelReport] = field(default_factory=list)
    """Those that changed."""
    skipped: dict[str, str] = field(default_factory=dict)
    """The kernels that a recipe did not fit, and why."""
    notes: list[str] = field(default_factory=list)
    changed: bool = False

    def __str__(self) -> str:
        lines = []
        for kernel in self.kernels:
            lines += [f"{printable(kernel.name)}:", *(f"  {line}" for line in kernel.lines())]
        lines += [f"{printable(name)}: skipped: {why}" for name, why in self.skipped.items()]
        lines += self.notes
        return "\n".join(lines if self.changed else [*lines, "Nothing changed."])


def printable(name: str) -> str:
    """A name from a binary, with nothing in it that a terminal or a listing would act on."""
    return name if name.isprintable() else repr(name)[1:-1]
