"""Compiles a form's template into one f-string with a dictionary look-up for each operand.

Only bit masks and generated names go into the source; every text reaches it as a value.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache

from patchkit.codec.bits import union
from patchkit.codec.pieces import Choice, Field, Omissible, Piece, Token, leaves
from patchkit.memo import Memo


def compile_printer(pieces: Iterable[Piece]) -> Callable[[int, int], str]:
    scope: dict[str, object] = {}
    source = ""
    for run in _runs(pieces):
        name = f"v{len(scope)}"
        if isinstance(run[0], Field) and run[0].kind == "rel":
            scope[name] = run[0].value
            source += f"{{hex({name}(word) + address)}}"
        elif all(isinstance(piece, str) for piece in run):
            scope[name] = _show_all(run, 0)
            source += f"{{{name}}}"
        else:
            # A dict starts from the low bits of a key, so those are made the ones that vary most.
            bits = [leaf.bits for leaf in leaves(run) if not isinstance(leaf, str)]
            mask = union(each.mask for each in bits)
            shift = max(mask & -mask, 1).bit_length() - 1
            scope[name] = _texts(run, shift)
            source += f"{{{name}[word >> {shift} & {mask >> shift}]}}"
    # An infinity or a NaN brings a trailing space, which is dropped at the end of a line.
    printer: Callable[[int, int], str] = eval(f"lambda word, address: f'{source}'.rstrip()", scope)
    return printer


def _runs(pieces: Iterable[Piece]) -> Iterator[tuple[Piece, ...]]:
    """The pieces in runs with few enough different texts to remember: one wide field in each."""
    run: list[Piece] = []
    is_full = False
    for piece in pieces:
        is_alone = isinstance(piece, Token) or (isinstance(piece, Field) and piece.kind == "rel")
        is_wide = any(isinstance(leaf, Field) and len(leaf.bits) > 5 for leaf in leaves([piece]))
        is_separator = isinstance(piece, str) and " " in piece
        if run and (is_alone or (is_full and (is_wide or is_separator)) or _is_head(run, piece)):
            yield tuple(run)
            run, is_full = [], False
        run.append(piece)
        is_full |= is_wide
        if is_alone:
            yield tuple(run)
            run, is_full = [], False
    if run:
        yield tuple(run)


def _is_head(run: list[Piece], piece: Piece) -> bool:
    """Whether the guard and opcode end here, so that operands can be shared between opcodes."""
    first = run[0]
    return isinstance(first, Omissible) and "@" in first.default and isinstance(piece, Field)


@cache
def _texts(run: tuple[Piece, ...], shift: int) -> Memo[int, str]:
    return Memo(lambda key: _show_all(run, key << shift))


def _show_all(pieces: Iterable[Piece], word: int) -> str:
    return "".join([show(piece, word) for piece in pieces])


def show(piece: Piece, word: int) -> str:
    if isinstance(piece, str):
        return piece
    if isinstance(piece, Choice):
        return piece.pick(word) or ""
    if isinstance(piece, Field):
        return piece.show(piece.value(word))
    if isinstance(piece, Token):
        return piece.show(word)
    text = _show_all(piece.pieces, word)
    return "" if text == piece.default else text
