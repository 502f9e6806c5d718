"""Chooses the vendor's part of each inspection."""

import importlib
from typing import Any

from patchkit.binary import Binary


def vendor_part(binary: Binary, name: str) -> Any:
    """The module of that name in `amd` or `nvidia`. The two have the same functions."""
    vendor = "amd" if binary.container.is_amd else "nvidia"
    return importlib.import_module(f"{__package__}.{vendor}.{name}")
