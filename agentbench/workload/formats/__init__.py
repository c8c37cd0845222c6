"""A module for each format of traces or logs, and the choice among them."""

import contextlib
import json
from itertools import islice
from pathlib import Path

import msgspec

from agentbench.core.errors import InputError, choice
from agentbench.core.groups import grouped
from agentbench.core.text import listed
from agentbench.workload.documents import documents
from agentbench.workload.formats import claude_code, codex, mooncake, otel, request_log, weka
from agentbench.workload.formats.format import Format

# The more particular ones come first.
_MODULES = (
    weka,
    claude_code,
    codex,
    otel,
    request_log,
    mooncake,
)
FORMATS: dict[str, Format] = {module.FORMAT.name: module.FORMAT for module in _MODULES}
_FIRST_DOCUMENTS = 200  # a log may open with many lines of other kinds


def format_of(file: Path) -> Format | None:
    for _, text in islice(documents(file), _FIRST_DOCUMENTS):
        with contextlib.suppress(ValueError, RecursionError):  # a trace is large, and its keys tell enough
            if weka.FORMAT.recognises(msgspec.json.decode(text, type=dict[str, msgspec.Raw])):
                return weka.FORMAT
        try:
            first = json.loads(text)  # msgspec refuses half a surrogate pair, which a cut string can end in
        except (ValueError, RecursionError):
            continue
        first = first[0] if isinstance(first, list) and first else first
        if isinstance(first, dict) and (found := [one for one in FORMATS.values() if one.recognises(first)]):
            return found[0]
    return None


def _format_among(file: Path) -> Format | None:
    """A folder of logs may hold anything else."""
    try:
        return format_of(file)
    except InputError:
        return None


def choose(
    source: str, direct: list[Path], nested: list[Path], typed: str | None
) -> tuple[Format, list[Path]]:
    """The format and its files. `direct` lie in the source itself, and `nested` in its subfolders."""
    named = FORMATS[choice(typed, FORMATS, "--format")] if typed else None
    # A corpus can have thousands of large files, so its first speaks for all.
    if (
        direct
        and (first := named or _format_among(direct[0]))
        and not (first.is_log and (nested or direct[1:]))
    ):
        return first, direct
    found = grouped(sorted(direct + nested), _format_among)
    known = [one for one in found if one]
    if not (named or known) and direct:
        return weka.FORMAT, direct  # whose reader names the line that is wrong
    if not named and len(known) > 1:
        kinds = listed(f"{one.title} ({found[one][0]})" for one in known)
        raise InputError(f"{source} holds {kinds}. Choose one with `agentbench traces --format`.")
    chosen = named or next(iter(known), None)
    if not chosen or chosen not in found:
        titles = [chosen.title] if chosen else [one.title for one in FORMATS.values()]
        raise InputError(f"{source}: no file here is of {listed(titles, 'or')}.")
    if not chosen.is_log:
        if not direct:
            raise InputError(f"{source}: no .json or .jsonl file lies directly in this folder.")
        return chosen, direct
    return chosen, found[chosen]
