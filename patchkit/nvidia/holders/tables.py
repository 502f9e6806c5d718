"""Jump tables and tables of functions, which lie in constant banks among real constants."""

from patchkit.nvidia.holders.change import Change
from patchkit.nvidia.references import TableEntry


def follow_tables(change: Change, entries: list[TableEntry]) -> None:
    for bank, offset, old, role in set(entries):
        if (new := change.layout.arrival(old)) != old:
            change.revision.content(bank)[offset : offset + 4] = new.to_bytes(4, "little")
            change.report.follow(f"in {role}s")
