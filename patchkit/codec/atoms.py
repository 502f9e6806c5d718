"""Atoms: the registers and numbers in a line of assembly, which fields encode.

What remains of a line when each atom gives way to a placeholder is its skeleton. Lines with the
same skeleton are encoded the same way.
"""

import re

ATOM = re.compile(
    r"""(?<![\w.?])
    (   U?R(?:\d{1,9}|Z) | U?P(?:\d{1,9}|T) | B\d{1,9}
      | -?0x[0-9a-f]+ | [-+]?(?:INF|[QS]NAN) | -?\d+(?:\.\d*)?(?:e[-+]?\d+)?
    ) (?![\w?] | [\d,]*})""",  # the lookahead leaves out sets of scoreboards, such as {4,3}
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_FILE = re.compile(r"U?[RP]|B|")


def file_of(atom: str) -> str:
    """The register file that an atom names, or "" for a number."""
    match = _FILE.match(atom.upper())
    assert match
    return match[0]


def squeeze(text: str) -> str:
    """Text without what a writer may vary: spacing and letter case."""
    return "".join(text.split()).upper()


def skeleton(text: str) -> str:
    """`-R4.reuse, 0x10` gives `-R#.REUSE,#`."""
    return squeeze(ATOM.sub(lambda atom: file_of(atom[0]) + "#", text))


def integer(text: str) -> int:
    """A hexadecimal or decimal atom. Raises ValueError for any other."""
    return int(text, 16 if "x" in text or "X" in text else 10)
