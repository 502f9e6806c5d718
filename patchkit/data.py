"""Where the shipped data lies: inside the package in a wheel, beside it in a checkout."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE if (_PACKAGE / "formats").is_dir() else _PACKAGE.parent

FORMATS = _ROOT / "formats"
RECIPES = _ROOT / "recipes"


@cache
def catalogue(name: str) -> dict[str, Any]:
    """The content of `formats/<name>.toml`."""
    return tomllib.loads((FORMATS / f"{name}.toml").read_text("utf-8"))
