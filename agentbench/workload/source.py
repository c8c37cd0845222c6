"""Finds the files of a source of traces, and their format."""

import os
from dataclasses import dataclass
from pathlib import Path

from agentbench.core.errors import InputError
from agentbench.core.files import user_path
from agentbench.core.groups import grouped
from agentbench.workload.documents import suffix_of
from agentbench.workload.formats import choose
from agentbench.workload.formats.format import Format
from agentbench.workload.tally import Tally

HUB = "hf://"
_SUFFIXES = (".json", ".jsonl", ".ndjson")


@dataclass(frozen=True, slots=True)
class Source:
    name: str
    format: Format
    files: list[Path]


def find_source(typed: str, named_format: str | None, tally: Tally) -> Source:
    direct, nested, others = trace_files(typed)
    chosen, files = choose(typed, direct, nested, named_format)
    for what, unread in (
        (
            f"files that are no {chosen.title}" if chosen.is_log else "files in subfolders",
            {*direct, *nested} - {*files},
        ),
        (
            "linked folders and files that do not end in .json, .jsonl or .ndjson",
            others if chosen.is_log else (),
        ),
    ):
        if unread:
            tally.skipped[f"{what}, such as {min(unread)}"] += len(unread)
    return Source(typed, chosen, files)


def trace_files(source: str) -> tuple[list[Path], list[Path], list[Path]]:
    """Those that lie directly in it, those of its subfolders, and whatever else is there."""
    if source.startswith(HUB):
        return download(source), [], []
    path = user_path(source)
    if not path.exists():
        raise InputError(f"{source}: no such file or folder. Give a folder, a JSONL file or hf://OWNER/NAME.")
    if not path.is_dir():  # Claude Code keeps a session's subagents in a folder of its name
        return [path], sorted((path.parent / path.name.partition(".")[0] / "subagents").glob("*.jsonl*")), []
    found = sorted(file for file in path.rglob("[!.]*") if file.is_symlink() or not file.is_dir())
    kinds = grouped(
        found, lambda file: file.parent == path if suffix_of(file) in _SUFFIXES and file.is_file() else None
    )
    if not kinds.keys() - {None}:
        raise InputError(f"{source}: no .json or .jsonl file lies in this folder.")
    return kinds.get(True, []), kinds.get(False, []), kinds.get(None, [])


def download(source: str) -> list[Path]:
    """hf://OWNER/NAME[@REVISION][/FILE], through the Hub's own cache."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import snapshot_download

    owner, _, rest = source.removeprefix(HUB).removeprefix("datasets/").partition("/")
    name, _, file = rest.partition("/")
    name, _, revision = name.partition("@")
    pattern = file or "*.jsonl"
    try:
        folder = snapshot_download(
            f"{owner}/{name}", repo_type="dataset", revision=revision or None, allow_patterns=pattern
        )
    except Exception as error:  # the Hub raises its own errors and those of its HTTP library
        raise InputError(
            f"{source}: cannot be fetched: {' '.join(str(error).split())[:400]} "
            "Check the name and HF_TOKEN, or download the file and give its path."
        ) from None
    files = sorted(Path(folder).glob(file) if file else Path(folder).rglob(pattern))
    if not files:
        raise InputError(f"{source}: the data set has no {pattern} file.")
    return files
