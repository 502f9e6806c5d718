"""The ways in which patchkit refuses."""

from collections.abc import Iterator
from contextlib import contextmanager


class PatchkitError(Exception):
    """Base of every refusal. The message is meant for the user as it stands."""


class FormatError(PatchkitError):
    """A file is damaged, or is not of a kind that patchkit reads."""


class AssemblyError(PatchkitError):
    """Text names no instruction of the target, or an operand does not fit."""


class EditError(PatchkitError):
    """An edit is impossible, or patchkit cannot be sure that its result would be right."""


class Skip(PatchkitError):  # noqa: N818 (it is not always an error)
    """A recipe does not fit a kernel. `apply` then leaves that kernel as it is, and says why."""


@contextmanager
def context(where: object) -> Iterator[None]:
    """Put `where` in front of the message of any refusal that passes through."""
    try:
        yield
    except PatchkitError as error:
        error.args = (f"{where}: {error}",)
        raise
