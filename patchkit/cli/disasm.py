import os

import click

from patchkit.binary import load
from patchkit.cli import options
from patchkit.files import write_atomically
from patchkit.listing.writer import listing


@click.command("disasm")
@options.source
@options.kernels
@click.option("-o", "--output", metavar="LISTING", help="Write to this file.")
@click.option("--live", is_flag=True, help="Show the registers that are live before each line.")
def command(source: str, patterns: tuple[str, ...], output: str | None, live: bool) -> None:
    """Print a listing that can be edited and given to `asm`."""
    binary = load(source)
    kernels = binary.select(*patterns) if patterns else None
    chunks = (text.encode() for text in listing(binary, kernels, live=live))
    if not output:
        for chunk in chunks:
            click.echo(chunk, nl=False)
    elif os.path.exists(output) and os.path.samefile(source, output):
        raise click.UsageError("the listing would overwrite the binary")
    else:
        write_atomically(output, chunks)
