"""The probing of one target: first its forms, then what their registers are used for."""

from functools import partial
from pathlib import Path
from random import Random

from patchkit.codec.bits import Bits
from patchkit.codec.form import Form
from patchkit.codec.table import Table
from tools.derive.access import learn_access, random_word
from tools.derive.explore import Explorer, explore_all
from tools.derive.probing import CONTROL, OPCODE_MASK, PROBED_MASK, ask, complete, together
from tools.derive.scoreboards import mark_scoreboards
from tools.derive.targets import register_files, widest_variant
from tools.derive.tidy import tidy
from tools.derive.writing import table_text
from tools.life_ranges import marks_of


def probe(target: str, folder: Path) -> Path:
    """Write the target's table, still without the compiler's defaults. Finished stages are kept."""
    forms, marked = folder / f"{target}-forms.txt", folder / f"{target}.txt"
    if not forms.exists():
        forms.write_text(_forms(target))
    if not marked.exists():
        marked.write_text(_access(target, Table(forms)))
    return marked


def _forms(target: str) -> str:
    explorers = [Explorer(opcode, register_files(target)) for opcode in range(OPCODE_MASK + 1)]
    found = complete(explore_all(explorers), partial(ask, widest_variant(target)))
    for explorer in explorers:
        for reply in explorer.unexplained[:3]:
            print(f"{target}: no form explains {reply.word:#x}: {reply.text}", flush=True)
    return table_text(target, {opcode: tidy(forms) for opcode, forms in enumerate(found)})


def _access(target: str, table: Table) -> str:
    arch, blocks = widest_variant(target), table.blocks()
    for block in blocks.values():
        block[:] = [own for form in block if (own := _reachable(form, table))]
    mark_scoreboards(table, arch)
    forms = [form for block in blocks.values() for form in block if form.pieces]
    tasks = together(learn_access(form, table) for form in forms)
    learnt = complete(tasks, lambda words: marks_of(arch, [word | CONTROL for word in words]))
    marked = dict(zip(forms, learnt, strict=True))
    return table_text(
        target, {code: [marked.get(f, f) for f in block] for code, block in blocks.items()}
    )


def _reachable(form: Form, table: Table) -> Form | None:
    """With invalid words gone, some forms lie wholly behind others, or do unless a bit is set."""
    if not form.pieces or random_word(form, table, Random(form.match)):
        return form
    for bit in Bits.of(PROBED_MASK & ~form.claimed).positions:
        narrow = Form(form.mnemonic, form.mask | 1 << bit, form.match | 1 << bit, form.pieces)
        if random_word(narrow, table, Random(form.match), decoded_as=form):
            form.mask, form.match = narrow.mask, narrow.match
            del form.claimed
            return form
    return None
