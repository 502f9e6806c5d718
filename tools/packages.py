"""Fetches packages by name, and keeps what is wanted of each in a cache outside the checkout."""

import os
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

CACHE = Path(os.environ.get("PATCHKIT_CACHE") or Path.home() / ".cache" / "patchkit")
DEBIAN = "debian:"
_PLATFORMS = [
    "manylinux1_x86_64",
    "manylinux2014_x86_64",
    "manylinux_2_24_x86_64",
    "manylinux_2_27_x86_64",
]
_TIME_LIMIT = 1800

Files = Iterator[tuple[str, bytes]]
"""Names and contents."""


def unpacked(package: str, pick: Callable[[Files], Files]) -> Path:
    """The folder with what `pick` takes from a wheel's files, or from `debian:<name>`."""
    folder = CACHE / package.replace("==", "-").replace(":", "-")
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            fetch = _debian_files if package.startswith(DEBIAN) else _wheel_files
            (staging := Path(scratch, "unpacked")).mkdir()
            for name, content in pick(fetch(package.removeprefix(DEBIAN), Path(scratch))):
                (staging / name).write_bytes(content)
            if not folder.exists():  # another test process may have been faster
                staging.rename(folder)
    return folder


def _wheel_files(requirement: str, scratch: Path) -> Files:
    platforms = [f"--platform={platform}" for platform in _PLATFORMS]
    options = ["--quiet", "--no-deps", "--python-version=3.11", *platforms, "-d", str(scratch)]
    command = [sys.executable, "-m", "pip", "download", *options, requirement]
    subprocess.run(command, check=True, timeout=_TIME_LIMIT)
    with zipfile.ZipFile(next(scratch.glob("*.whl"))) as archive:
        yield from ((name, archive.read(name)) for name in archive.namelist())


def _debian_files(name: str, scratch: Path) -> Files:
    subprocess.run(
        ["apt-get", "-qq", "download", name], cwd=scratch, check=True, timeout=_TIME_LIMIT
    )
    command = ["dpkg-deb", "--fsys-tarfile", str(next(scratch.glob("*.deb")))]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE) as process,
        tarfile.open(fileobj=process.stdout, mode="r|") as archive,
    ):
        for member in archive:
            if member.isfile() and (content := archive.extractfile(member)):
                yield member.name, content.read()
