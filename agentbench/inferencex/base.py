"""The checkout as it was before a change. Only git's plumbing is used, which runs no hook or filter."""

import io
import os
import subprocess
from fnmatch import fnmatch
from pathlib import Path

from agentbench.core.errors import InputError
from agentbench.inferencex.changelog import CHANGELOG
from agentbench.inferencex.checkout import Checkout
from agentbench.inferencex.policy import WAIVERS
from agentbench.sweep.srt.tree import GOLDEN, MASTERS, MOVED_TO, SUBMITTER

_READ = ("configs", "benchmarks", "runners", *GOLDEN, SUBMITTER, WAIVERS, CHANGELOG)
_MAX_FILE_BYTES = 16 * 2**20
_LINK_MODE = "120000"


def export_base(head: Checkout, ref: str, folder: Path) -> tuple[Checkout, set[str]]:
    """Writes the files of the commit where the change left `ref`. Also gives the names that differ since."""
    commit = _git(head.root, "merge-base", "--end-of-options", ref, "HEAD").decode().strip()
    entries = []
    for line in _listing(head, commit):
        facts, _, name = line.partition("\t")
        mode, kind, blob, digits = facts.split()
        if kind == "blob" and int(digits) <= _MAX_FILE_BYTES and ".." not in name.split("/"):
            entries.append((name, mode, blob, int(digits)))
    blobs = _git(head.root, "cat-file", "--batch=", given="".join(f"{blob}\n" for _, _, blob, _ in entries))
    stream = io.BytesIO(blobs)  # each blob stands between two newlines
    before = {name: (mode == _LINK_MODE, stream.read(size + 2)[1:-1]) for name, mode, _, size in entries}
    # Links come last, so that no file is written through one.
    for name, (is_link, data) in sorted(before.items(), key=lambda item: item[1][0]):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if not is_link:
            (folder / name).write_bytes(data)
        elif (folder / name).parent.resolve() == folder.resolve() / Path(name).parent:
            (folder / name).symlink_to(os.fsdecode(data))
    listed = _git(head.root, "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *_READ)
    names = {*before, *map(os.fsdecode, listed.split(b"\0")[:-1])}
    return Checkout(folder), {name for name in names if before.get(name) != _now(head, name)}


def _listing(head: Checkout, commit: str) -> list[str]:
    """With names from that commit's own root, which may be the one from before the move, or after it."""
    here = os.fsdecode(_git(head.root, "rev-parse", "--show-prefix")).removesuffix("\n")
    for root in (f"{here}{MOVED_TO}/", here, here.removesuffix(f"{MOVED_TO}/")):
        listed = _git(
            head.root,
            "ls-tree",
            "-r",
            "-z",
            "-l",
            "--full-tree",
            commit,
            "--",
            *(root + one for one in _READ),
        )
        lines = [os.fsdecode(line).replace(f"\t{root}", "\t", 1) for line in listed.split(b"\0")[:-1]]
        if any(fnmatch(line, f"*\t{MASTERS}") for line in lines):
            break
    return lines


def _now(head: Checkout, name: str) -> tuple[bool, bytes] | None:
    if (head.root / name).is_symlink():
        return True, os.fsencode((head.root / name).readlink())
    return None if (data := head.data(name, _MAX_FILE_BYTES)) is None else (False, data)


def _git(root: Path, *words: str, given: str = "") -> bytes:
    try:
        command = ["git", "-c", "core.fsmonitor=", "-C", str(root), *words]
        done = subprocess.run(command, input=given.encode(), capture_output=True, check=False)
    except FileNotFoundError:
        raise InputError("--base needs git. Install it.") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        remedy = "Fetch that ref with its history (fetch-depth: 0 in GitHub Actions)."
        raise InputError(f"--base: {said or 'no commit in common with HEAD'}. {remedy}")
    return done.stdout
