import click

from patchkit.binary import load
from patchkit.cli import options
from patchkit.recipe import OptionError, Recipe


@click.command("apply")
@click.argument("recipe_name", metavar="RECIPE")
@options.source
@options.output
@options.kernels
@click.option("--arch", metavar="ARCH", help="Refuse unless the code is for this target.")
@click.option(
    "--set", "settings", multiple=True, metavar="NAME=VALUE", help="An option of the recipe."
)
@options.schedule
@options.all_loops
@options.dry_run
def command(
    recipe_name: str,
    source: str,
    output: str,
    patterns: tuple[str, ...],
    arch: str | None,
    settings: tuple[str, ...],
    schedule: str,
    all_loops: bool,
    dry_run: bool,
) -> None:
    """Run a recipe on the kernels of IN, and write OUT.

    RECIPE is a Python file or the name of a bundled recipe. OUT may be IN.
    """
    if malformed := [setting for setting in settings if "=" not in setting]:
        raise click.UsageError(f"--set takes NAME=VALUE, not {malformed[0]!r}")
    recipe = Recipe(recipe_name)
    try:
        pairs = (setting.split("=", 1) for setting in settings)
        values = recipe.convert(
            {name.strip().replace("-", "_"): text.strip() for name, text in pairs}
        )
    except OptionError as error:
        raise click.UsageError(str(error)) from None
    binary = load(source)
    if arch:
        binary.require_arch(arch)
    kernels = binary.select(*patterns) if patterns else binary.kernels
    skipped = recipe.apply(kernels, **values)
    only = [kernel for kernel in kernels if kernel.name not in skipped]
    if dry_run:
        report = binary.build(schedule=schedule, only=only)[1]
    else:
        report = binary.save(output, schedule=schedule, only=only)
    report.skipped = skipped
    click.echo(report.summary(all_loops=all_loops))
    click.echo("Dry run: nothing was written." if dry_run else f"Wrote {output}")
