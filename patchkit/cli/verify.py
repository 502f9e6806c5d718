import click

from patchkit.binary import load
from patchkit.cli import options
from patchkit.inspection.checks import findings
from patchkit.inspection.equivalence import inequalities
from patchkit.inspection.oracle import oracle_findings


@click.command("verify")
@options.source
@click.option("--against", metavar="ORIGINAL", help="Also prove that it does what this file does.")
@click.option("--oracle", is_flag=True, help="Also compare our listing with the vendor tool's.")
def command(source: str, against: str | None, oracle: bool) -> None:
    """Check a binary's structure, references, resources and hazards."""
    binary, original = load(source), load(against) if against else None
    problems, notes = findings(binary)
    if original:
        problems += inequalities(original, binary)
    if oracle:
        problems += oracle_findings(binary)
    for line in (*(f"note: {note}" for note in notes), *problems):
        click.echo(line)
    if problems:
        raise click.ClickException(
            f"{source}: {len(problems)} problem{'s' * (len(problems) > 1)} found"
        )
    tool = "llvm-objdump" if binary.container.is_amd else "cuobjdump"
    checked = ["structure, references, resources and hazards"]
    checked += [f"proved equal to {against}"] * bool(against) + [f"{tool} agrees"] * oracle
    click.echo(f"{source}: OK ({'; '.join(checked)})")
