"""perf-changelog.yaml: its history stays as it is, and a change's entries follow it."""

import re
from collections import Counter
from collections.abc import Iterator
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from agentbench.core.yaml_file import YamlFault, YamlFile, without_unknown
from agentbench.inferencex.found import Found, found_at
from agentbench.sweep.srt.unknown import UnknownKey

CHANGELOG = "perf-changelog.yaml"
MAX_BYTES = 16 * 2**20

_PULLS = "https://github.com/SemiAnalysisAI/InferenceX/pull/"
_PLACEHOLDERS = ("XXX", f"{_PULLS}XXX")
_LINK_LINE = re.compile(r"(?m)^ *pr-link: *(.*)$")

_Texts = Annotated[list[str], Meta(min_length=1)]


class Entry(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, rename="kebab"):
    config_keys: _Texts
    description: _Texts
    pr_link: str
    evals_only: bool = False
    all_evals: bool = False
    no_evals: bool = False
    append_only: bool = False
    eval_min_prefill_ep: Annotated[int, Meta(ge=1)] | None = None
    scenario_type: _Texts | None = None

    def covers(self, key: str, scenario: str) -> bool:
        is_named = any(fits(pattern, key) for pattern in self.config_keys)
        return is_named and (not self.scenario_type or scenario in self.scenario_type)


Entries = dict[int, Entry]  # by line


def fits(pattern: str, key: str) -> bool:
    """`*` is the only wildcard."""
    return fnmatchcase(key, re.sub(r"([?\[])", r"[\1]", pattern))


def read_changelog(
    before: bytes, now: bytes, known: set[str], pr: int | None
) -> tuple[Entries, list[Found], list[UnknownKey]]:
    """The new entries, what is wrong with the file, and the keys that were passed over."""
    old, new = (data.decode(errors="replace") for data in (before, now))
    found: list[Found] = []
    if now.startswith(before):
        added = _blocks(new[len(old) :], old.count("\n") + 1)
        if added and not added[0][1].startswith("-") and old.strip():
            found.append(_flaw("Text was added to its last entry.", added.pop(0)[0], "changelog-history"))
        start = "-" if old.endswith("\n\n") or not old else "\n-"
        if added and not found and not new[len(old) :].startswith(start):
            found.append(_flaw("Put exactly one blank line before the first new entry.", added[0][0]))
    else:
        added, found = _rewritten(old, new)
    if added and (not new.endswith("\n") or new.endswith("\n\n")):
        found.append(_flaw("The file must end with exactly one newline.", new.count("\n")))
    entries: Entries = {}
    passed_over: list[UnknownKey] = []
    for number, (line, text) in enumerate(added):
        found += _layout(text, line, is_last=number == len(added) - 1)
        try:
            keys, unknown = _entry(text, line)
        except YamlFault as fault:
            found.append(_flaw(f"In this entry, {fault.problem}", line + (fault.line or 1) - 1))
            continue
        except ValueError:
            found.append(_flaw("This is not one entry.", line))
            continue
        entries[line] = keys
        passed_over += unknown
        found += _content(keys, text, line, known, pr)
    return entries, found, passed_over


def _entry(text: str, line: int) -> tuple[Entry, list[UnknownKey]]:
    file = YamlFile(Path(CHANGELOG), text)
    value, left_out = without_unknown(file.data, list[Entry])
    (entry,) = file.convert(list[Entry], value=value)
    return entry, [
        UnknownKey(keys, CHANGELOG, line + file.line(keys) - 1, item) for keys, item in left_out.items()
    ]


def _blocks(text: str, line: int) -> list[tuple[int, str]]:
    blocks = []
    for block in re.split(r"(?m)^(?=-)", text):
        if re.sub(r"(?m)^\s*+#.*", "", block).strip():
            blocks.append((line, block))
        line += block.count("\n")
    return blocks


def _rewritten(old: str, new: str) -> tuple[list[tuple[int, str]], list[Found]]:
    old_lines, new_lines = old.split("\n"), new.split("\n")
    differing = [n for n, (a, b) in enumerate(zip(old_lines, new_lines, strict=False)) if a != b]
    links = [_LINK_LINE.fullmatch(new_lines[n]) for n in differing if _LINK_LINE.fullmatch(old_lines[n])]
    # An old entry's link may be corrected, in a change that adds nothing.
    are_links = all(x and re.fullmatch(rf"""["']?{re.escape(_PULLS)}[0-9]+["']?""", x[1]) for x in links)
    if len(old_lines) == len(new_lines) and len(links) == len(differing) and are_links:
        return [], []
    old_texts, blocks = Counter(text.strip() for _, text in _blocks(old, 1)), _blocks(new, 1)
    gone = old_texts - Counter(text.replace("\r", "").strip() for _, text in blocks)
    added = [(line, text) for line, text in blocks if text.replace("\r", "").strip() not in old_texts]
    line = differing[0] + 1 if differing else len(new_lines)
    if "\r" in new or new.startswith("\ufeff"):
        seen, added = "The file was saved with CRLF line ends or a byte-order mark.", []
    elif gone:
        # The first of them are old entries as they now stand.
        seen, added = "An old entry was changed or removed.", added[gone.total() :]
    elif added and added[0][0] < blocks[-len(added)][0]:
        seen, line = "A new entry comes before old ones.", added[0][0]
    else:
        seen = "The blanks, comments or order of old entries changed."
    return added, [_flaw(seen, line, "changelog-history")]


def _flaw(seen: str, line: int, code: str = "changelog-entry") -> Found:
    return found_at((CHANGELOG, line), code, "error", seen)


def _layout(text: str, line: int, *, is_last: bool) -> Iterator[Found]:
    if not text.startswith("- config-keys:"):
        yield _flaw("An entry begins with `- config-keys:`. Put that key first.", line)
    if re.search("[\t\r\0\ufffd]", text):
        yield _flaw("This entry has a tab, a CR, a NUL, or bytes that are not UTF-8. Remove them.", line)
    elif not is_last and (not text.endswith("\n\n") or text.endswith("\n\n\n")):
        yield _flaw("Put exactly one blank line after this entry.", line)


def _content(keys: Entry, text: str, line: int, known: set[str], pr: int | None) -> Iterator[Found]:
    def line_of(words: str) -> int:
        return line + text.count("\n", 0, max(0, text.find(words)))

    for pattern in keys.config_keys:
        if not any(fits(pattern, key) for key in known):
            nearest = get_close_matches(pattern, sorted(known), n=1)
            hint = f"Did you mean {nearest[0]}?" if nearest else "Name a key of the master configs."
            yield _flaw(f"No key is called {pattern}. {hint}", line_of(pattern))
    link = re.fullmatch(rf"{re.escape(_PULLS)}([0-9]{{1,9}})", keys.pr_link)
    if keys.pr_link not in _PLACEHOLDERS and not (link and pr in (None, int(link[1]))):
        fault = f"names pull request {link[1]}, not {pr}" if link else "is no link to a pull request"
        yield _flaw(f"pr-link {fault}. Write {_PULLS}{pr or 'NUMBER'}, or XXX.", line_of("pr-link:"))
    if keys.append_only and (keys.evals_only or keys.all_evals or keys.eval_min_prefill_ep):
        seen = "append-only does not go with the keys that choose evals. Remove one."
        yield _flaw(seen, line_of("append-only:"))
