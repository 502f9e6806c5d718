import click

from patchkit.binary import load
from patchkit.cli import options
from patchkit.inspection.compare import differences


@click.command("diff")
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@options.kernels
@click.option("--exit-code", is_flag=True, help="Exit with 1 if the files differ.")
def command(first: str, second: str, patterns: tuple[str, ...], exit_code: bool) -> None:
    """Show how two binaries differ, address shifts aside."""
    lines = list(differences(load(first), load(second), patterns))
    click.echo("\n".join(lines) or "No differences.")
    raise SystemExit(int(exit_code and bool(lines)))
