"""The directives that tie a listing to the file that it was made from."""

import hashlib

from patchkit.binary import Binary

VERSION = "1"


def directives(binary: Binary) -> dict[str, str]:
    digest = hashlib.sha256(binary.container.image.data).hexdigest()[:32]
    return {".patchkit": VERSION, ".target": binary.arch, ".source": digest}
