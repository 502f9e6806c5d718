import click

from patchkit.binary import load
from patchkit.cli import options
from patchkit.inspection.checks import findings
from patchkit.inspection.oracle import oracle_findings


@click.command("verify")
@options.source
@click.option("--oracle", is_flag=True, help="Also compare our listing with cuobjdump's.")
def command(source: str, oracle: bool) -> None:
    """Check a binary's structure, references and resources."""
    binary = load(source)
    problems, notes = findings(binary)
    if oracle:
        problems += oracle_findings(binary)
    for line in (*(f"note: {note}" for note in notes), *problems):
        click.echo(line)
    if problems:
        raise click.ClickException(
            f"{source}: {len(problems)} problem{'s' * (len(problems) > 1)} found"
        )
    checked = "structure, references and resources" + ", and cuobjdump agrees" * oracle
    click.echo(f"{source}: OK ({checked})")
