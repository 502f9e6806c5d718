"""What a vendor's part of the writer gives for one kernel."""

from collections.abc import Sequence
from typing import NamedTuple


class Body(NamedTuple):
    lines: list[str]
    addresses: Sequence[int]
    labels: dict[int, str]
    """By address: the comment behind each label."""
    general: int
    """The registers that count towards a thread's total."""
