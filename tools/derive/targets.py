"""The targets that have a table, and the parent from which each table differs."""

from patchkit.codec.pieces import RegisterFile

PARENTS = {
    "sm_75": None,
    "sm_80": "sm_75",
    "sm_86": "sm_80",
    "sm_87": "sm_86",
    "sm_89": "sm_86",
    "sm_90": "sm_89",
    "sm_100": "sm_90",
    "sm_103": "sm_100",
    "sm_107": "sm_103",
    "sm_110": "sm_103",
    "sm_120": "sm_100",
    "sm_121": "sm_120",
}


def number(target: str) -> int:
    return int(target.removeprefix("sm_"))


def widest_variant(target: str) -> str:
    """The name under which nvdisasm and ptxas accept every instruction of a chip."""
    return target + "a" * (number(target) >= 90)


def register_files(target: str) -> dict[str, RegisterFile]:
    # Blackwell widens uniform register fields from 6 to 8 bits, and its compiler goes past UR63.
    uniform = (80, 255) if number(target) >= 100 else (63, 63)
    files = [
        RegisterFile("R", 255, 255, "RZ"),
        RegisterFile("UR", *uniform, "URZ"),
        RegisterFile("P", 7, 7, "PT"),
        RegisterFile("UP", 7, 7, "UPT"),
        RegisterFile("B", 16),
    ]
    return {file.name: file for file in files}
