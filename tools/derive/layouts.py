"""Names the stretches of template that many forms share, so that a form fits on a line."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Sequence

_SHORTEST = 20
_PIECE = r"<(?!unless|end)[^<>]*>"
# Long choices first; then whole operands, which may hold those.
_PATTERNS = [
    re.compile(r"<\d[^<>]{28,}>|(?<= )\d[\d,-]*=[rwx?-][^<> ]{28,}(?=>)"),
    re.compile(rf"<unless [^<>]*>.*?<end>|(?:{_PIECE})*<(?:U?R|U?P|int) [^<>]*>(?:{_PIECE})*"),
]


def _name(text: str) -> str:
    """What it is and where, then a digest that stays the same when other layouts come and go."""
    if field := re.search(r"<(U?R|U?P|B|int) (\d+)", text):
        stem = "guard" if "@" in text else field[1] + field[2]
    else:
        word = re.search(r"[A-Za-z]\w*", text)
        stem = "width" if text[0] != "<" else word[0] if word else "limit"
    return f"{stem}_{hashlib.sha256(text.encode()).hexdigest()[:4]}"


def share_layouts(
    texts: dict[str, str],
    patterns: Sequence[re.Pattern[str]] = _PATTERNS,
    name: Callable[[str], str] = _name,
    tool: str = "tools.derive",
) -> dict[str, str]:
    """The texts with `$name` for what repeats, and a text "layouts" that defines the names."""
    layouts: dict[str, str] = {}
    for pattern in patterns:
        counts = Counter(found for text in texts.values() for found in pattern.findall(text))
        names = {text: name(text) for text, n in counts.items() if n > 2 and len(text) >= _SHORTEST}
        layouts |= {name: text for text, name in names.items()}
        if len(set(names.values())) != len(names):
            raise RuntimeError("two layouts have one name")

        def use(match: re.Match[str], names: dict[str, str] = names) -> str:
            if match[0] not in names:
                return match[0]
            runs_on = re.match(r"\w", match.string[match.end()])
            return f"${{{names[match[0]]}}}" if runs_on else f"${names[match[0]]}"

        texts = {target: pattern.sub(use, text) for target, text in texts.items()}
    lines = [
        f"# Derived by `python -m {tool}`; do not edit. What `$name` stands for in the tables."
    ]
    lines += [f"{name} = {text}" for name, text in sorted(layouts.items())]
    return texts | {"layouts": "\n".join(lines) + "\n"}
