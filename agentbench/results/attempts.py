"""The folders of one point in a run: the one that counts, its replacement under way, and earlier ones.

Each step is one rename, and all but the folder that counts lie in `attempts/`. So a kill loses nothing, and
no reader sees a point twice.
"""

import contextlib
import re
from itertools import count
from pathlib import Path

import msgspec

from agentbench.core.errors import InputError
from agentbench.results.folder import ATTEMPTS, MANIFEST, read_json, read_manifest, write_json

_OUTDATED = "outdated.json"


class Outdated(msgspec.Struct, frozen=True):
    """The mark of a point whose run has gone on with other settings."""

    changes: list[str]
    beside: list[str]  # the nonces of the run's points at that time: any other has the new settings


def replacement(folder: Path) -> Path:
    return folder.parent / ATTEMPTS / f"{folder.name}.next"


def place_to_measure(folder: Path) -> Path:
    return replacement(folder) if folder.exists() else folder


def attempts_of(folder: Path) -> list[Path]:
    """The latest first."""
    name = re.compile(rf"{re.escape(folder.name)}\.([0-9]+)")
    found = {int(m[1]): p for p in folder.parent.glob(f"{ATTEMPTS}/*") if (m := name.fullmatch(p.name))}
    return [*filter(Path.exists, [replacement(folder)]), *(found[n] for n in sorted(found, reverse=True))]


def set_aside(folder: Path, attempt: Path) -> Path:
    """`attempt` is the point's folder itself, or its replacement."""
    (attempts := folder.parent / ATTEMPTS).mkdir(exist_ok=True)
    return attempt.rename(next(p for n in count(1) if not (p := attempts / f"{folder.name}.{n}").exists()))


def put_in_place(folder: Path, attempt: Path) -> None:
    if folder.exists():
        set_aside(folder, folder)
    attempt.rename(folder)


def read_outdated(folder: Path) -> Outdated | None:
    return read_json(path, Outdated) if (path := folder / _OUTDATED).exists() else None


def mark_outdated(changes: dict[Path, list[str]]) -> None:
    """Of points of one run."""
    nonces = []
    for file in next(iter(changes)).parent.glob(f"*/{MANIFEST}") if changes else ():
        with contextlib.suppress(InputError):
            nonces.append(read_manifest(file.parent).nonce)
    for folder, changed in changes.items():
        earlier = read_outdated(folder)
        write_json(folder / _OUTDATED, Outdated(changed, earlier.beside if earlier else nonces))


def unmark(folder: Path) -> None:
    (folder / _OUTDATED).unlink(missing_ok=True)
