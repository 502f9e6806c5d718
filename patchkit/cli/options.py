"""Options that several verbs share."""

import click

from patchkit.binary import SCHEDULES

kernels = click.option(
    "-k", "--kernel", "patterns", multiple=True, metavar="GLOB",
    help="Only kernels whose name, mangled or not, matches. May be repeated.",
)  # fmt: skip
schedule = click.option(
    "--schedule", type=click.Choice(SCHEDULES, case_sensitive=False), default=SCHEDULES[0],
    show_default=True, help="How new and moved code gets its control words.",
)  # fmt: skip
dry_run = click.option(
    "--dry-run", is_flag=True, help="Report what would change, and write nothing."
)
source = click.argument("source", metavar="IN")
output = click.argument("output", metavar="OUT")
