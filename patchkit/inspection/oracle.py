"""`verify --oracle`: has the vendor's tool read the file, and compares its view with ours."""

from collections.abc import Iterator

from patchkit.binary import Binary
from patchkit.inspection.vendor import vendor_part


def oracle_findings(binary: Binary) -> Iterator[str]:
    yield from vendor_part(binary, "oracle").oracle_findings(binary.container)
