"""The schedulers, by the name that users choose them with."""

from collections.abc import Callable

from patchkit.nvidia.schedule.draft import Draft
from patchkit.nvidia.schedule.full import regenerate
from patchkit.nvidia.schedule.repair import repair
from patchkit.nvidia.schedule.serial import serialise

MODES: dict[str, Callable[[Draft], None]] = {
    "repair": repair,
    "full": regenerate,
    "serial": serialise,
}
