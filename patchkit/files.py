"""Reading inputs, and writing outputs whole or not at all."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from patchkit.errors import FormatError, PatchkitError

PathLike = str | os.PathLike[str]


def read_bytes(path: PathLike) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise PatchkitError(f"cannot read {path}: {error.strerror}") from None


def read_text(path: PathLike) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise FormatError(f"{path} is not UTF-8 text") from None


def write_atomically(path: PathLike, chunks: Iterable[bytes]) -> None:
    """On any error an existing file stays as it was. It keeps its mode, and a link is followed."""
    try:
        mode = os.stat(path).st_mode if os.path.exists(path) else None
        if mode is not None and not stat.S_ISREG(mode):  # a pipe or a device cannot be replaced
            Path(path).write_bytes(b"".join(chunks))
            return
        target = Path(path).resolve()
        scratch = target.with_name(f".patchkit-{os.urandom(6).hex()}")
        try:
            with scratch.open("xb") as file:
                if mode is not None:
                    scratch.chmod(stat.S_IMODE(mode))
                file.writelines(chunks)
                file.flush()
                os.fsync(file.fileno())
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise PatchkitError(f"cannot write {path}: {error.strerror}") from None
