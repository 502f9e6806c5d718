"""Options that several verbs share."""

import click

from patchkit.binary import SCHEDULES

kernels = click.option(
    "-k", "--kernel", "patterns", multiple=True, metavar="GLOB",
    help="Only kernels whose name, mangled or not, matches. May be repeated.",
)  # fmt: skip
schedule = click.option(
    "--schedule",
    type=click.Choice(SCHEDULES, case_sensitive=False),
    default=SCHEDULES[0],
    show_default=True,
    help="Add what edits need, make all control words anew, or let nothing overlap an edit.",
)
all_loops = click.option(
    "--all-loops", is_flag=True, help="Give the cost of the loops in every kernel, however many."
)
dry_run = click.option(
    "--dry-run", is_flag=True, help="Report what would change, and write nothing."
)
source = click.argument("source", metavar="IN")
output = click.argument("output", metavar="OUT")
