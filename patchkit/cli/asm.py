import click

from patchkit.binary import load
from patchkit.cli import options
from patchkit.errors import context
from patchkit.files import read_text
from patchkit.listing.reader import apply_listing


@click.command("asm")
@click.argument("listing")
@options.source
@options.output
@options.schedule
@options.dry_run
def command(listing: str, source: str, output: str, schedule: str, dry_run: bool) -> None:
    """Assemble an edited LISTING of IN, and write OUT."""
    binary, text = load(source), read_text(listing)
    with context(listing):
        apply_listing(binary, text)
    click.echo(
        binary.build(schedule=schedule)[1] if dry_run else binary.save(output, schedule=schedule)
    )
    click.echo("Dry run: nothing was written." if dry_run else f"Wrote {output}")
