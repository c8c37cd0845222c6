"""The script's own globs and regular expressions, refused where matching could take for ever."""

import re
import warnings
from functools import lru_cache

_MOST_STEPS = 10**9  # a bound that real matches stay far below
_CLASSES = {"space": r"\s", "blank": r" \t", "digit": "0-9", "alpha": "A-Za-z", "alnum": "A-Za-z0-9"}
_CLASSES |= {"upper": "A-Z", "lower": "a-z"}
_GLOB = re.compile(r"\\(.)|(\*+)|(\?)|\[[!^]?\]?(?:\[:\w+:\]|[^\]]){0,200}\]|.", re.DOTALL)


def escape_glob(text: str) -> str:
    return re.sub(r"([*?\[\\])", r"\\\1", text)


@lru_cache(maxsize=4096)
def from_glob(glob: str, *, shortest: bool = False) -> str:
    def part(found: re.Match[str]) -> str:
        if found[2] or found[3]:
            return "." if found[3] else ".*?" if shortest else ".*"
        is_set = len(found[0]) > 2
        return re.sub(r"^\[!", "[^", found[0]) if is_set else re.escape(found[1] or found[0])

    return "(?s:" + _GLOB.sub(part, glob) + ")"


def from_basic(expression: str) -> str:
    """sed's and grep's, in which a backslash turns these operators on, and not off."""
    return re.sub(
        r"\\([(){}+?|])|([(){}+?|])|\\.", lambda m: m[1] or ("\\" + m[2] if m[2] else m[0]), expression
    )


def compiled(expression: str, subject_chars: int) -> re.Pattern[str] | None:
    pattern, repeats = _compile(expression)
    return pattern if max(2, subject_chars) ** repeats <= _MOST_STEPS else None


@lru_cache(maxsize=4096)
def _compile(expression: str) -> tuple[re.Pattern[str] | None, int]:
    expression = re.sub(r"\[:(\w+):\]", lambda name: _CLASSES.get(name[1], "\\"), expression)
    bare = re.sub(r"\\.|\[\^?\]?[^\]]*\]", "x", expression)
    if re.search(r"\)[*+{]", bare) or bare.count("?") + bare.count("|") > 24:
        return None, 0
    try:
        with warnings.catch_warnings(action="ignore"):  # about sets that later Pythons may read otherwise
            return re.compile(expression), min(64, len(re.findall(r"[*+{]", bare)))
    except (re.error, OverflowError, RecursionError):
        return None, 0
