"""What to tell a user whose instruction matches no form."""

from collections.abc import Sequence

from patchkit.codec.atoms import skeleton
from patchkit.codec.form import Form
from patchkit.codec.pieces import Choice, Field, Leaf, Omissible, Piece, Token, leaves
from patchkit.codec.table import Table
from patchkit.errors import AssemblyError

_LONGEST_CHOICE = 44


def no_such_form(
    table: Table, target: str, mnemonic: str, text: str, forms: Sequence[Form] = ()
) -> AssemblyError:
    """`forms` are those that the mnemonic stands for, if it is a short one."""
    import difflib  # here, so that only a refusal pays for the import

    if forms := forms or table.forms(mnemonic):
        problem = f"{mnemonic} has no such form on {target}"
    else:
        problem = f"{target} has no instruction {mnemonic or text.strip()}"
        names = difflib.get_close_matches(mnemonic, table.mnemonics)
        forms = [form for name in names for form in table.forms(name)]
    wanted = skeleton(text[:200])

    def likeness(form: Form) -> float:
        closest = "".join(_closest(piece, wanted) for piece in leaves(form.pieces[1:]))
        return difflib.SequenceMatcher(None, skeleton(closest), wanted).ratio()

    nearest = list(dict.fromkeys(map(outline, sorted(forms, key=likeness, reverse=True))))[:3]
    hint = "".join(f"\n    {line}" for line in nearest)
    return AssemblyError(f"{problem}. The nearest forms are:{hint}" if nearest else problem)


def _closest(piece: Leaf, wanted: str) -> str:
    if isinstance(piece, Choice):
        return max((text for text in piece.bits_by_text if text in wanted), key=len, default="")
    if isinstance(piece, Field):
        return f"{piece.kind}0" if piece.file else "0"
    return piece.outline() if isinstance(piece, Token) else piece


def outline(form: Form) -> str:
    """A form as a manual would put it: `FADD{.FTZ}{.RM|.RP|.RZ} R, R, float`."""
    text = "".join(map(_outline, form.pieces))
    return text[text.index(form.mnemonic) :]


def _outline(piece: Piece) -> str:
    if isinstance(piece, str):
        return piece
    if isinstance(piece, Token):
        return piece.outline()
    if isinstance(piece, Omissible):
        return "{" + "".join(map(_outline, piece.pieces)) + "}"
    if isinstance(piece, Field):
        names = {"int": "integer", "rel": "target"}
        return piece.kind if piece.file else names.get(piece.kind, "float")
    texts = [text for text in dict.fromkeys(piece.texts) if text]
    if all(text in ("-", "~", "!", "|", ".reuse") for text in texts):
        return ""
    shown = "|".join(texts)
    if len(shown) > _LONGEST_CHOICE:
        shown = shown[:_LONGEST_CHOICE].rpartition("|")[0] + "|..."
    return "{" + shown + "}" if "" in piece.texts else f"({shown})"
