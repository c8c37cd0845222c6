"""The command of a run's folder, which a bare `--resume --out DIR` continues.

A command can run any program and send our keys anywhere, and folders are passed around. So what a folder
says of its command is never run unasked: each user keeps a record of their own, outside it.
"""

import contextlib
import hashlib
import os
import shlex
import sys
from pathlib import Path

import msgspec

from agentbench.core.errors import InputError
from agentbench.core.files import user_path
from agentbench.core.records import Manifest
from agentbench.core.text import one_line, tell
from agentbench.results.folder import ATTEMPTS, MANIFEST, read_json, read_manifest, write_json

# They choose no points, so --resume is still bare beside them.
_SWITCHES = ("--slurm", "--fail-fast")


class Command(msgspec.Struct, frozen=True):
    invocation: list[str]  # with its secrets masked
    cwd: str | None = None  # None: it is only the folder's word
    points: dict[str, str] = {}  # each one's name, and a digest of its settings
    known: list[
        list[str]
    ] = []  # the invocations that the folder's points may have, while it is the same folder


def invocation(words: list[str]) -> list[str]:
    """As it would be typed to measure the same again, in a new folder."""
    end = words.index("--") if "--" in words else len(words)
    ours = [
        word
        for before, word in zip(["", *words], words[:end], strict=False)
        if before != "--out" and word.partition("=")[0] not in ("--out", "--resume", "--json")
    ]
    return ours + words[end:]


def continued(words: list[str]) -> list[str]:
    """The arguments that a bare --resume stands for, after a move to where they were typed."""
    added, typed = invocation(words)[1:], _out(words)
    if not (typed.strip() and set(added) <= set(_SWITCHES)):
        return words
    out = user_path(typed)
    if not (command := read_command(out)):
        raise InputError(f"{out} records no command to continue. Check --out, or give the whole command.")
    if command.cwd and os.path.isdir(command.cwd) and not os.path.samefile(command.cwd, "."):
        out, cwd = out.absolute(), command.cwd
    else:
        cwd = None
    ours = [word for word in (*added, "--json") if word in words and word not in command.invocation]
    whole = ["run", "--resume", "--out", str(out), *ours, *invocation(command.invocation)[1:]]
    line = one_line((f"cd {shlex.quote(cwd)} && " if cwd else "") + shlex.join(["agentbench", *whole]))
    if any("***" in word for word in command.invocation):
        raise InputError(
            f"The command of {out} had a secret, which is not kept. Put it in for ***:\n  {line}"
        )
    if os.path.isdir(command.cwd or ""):
        tell(f"Continuing: {line}")
    else:
        _ask_about(out, line, command)
    if cwd:
        os.chdir(cwd)
        os.environ["PWD"] = cwd
    return whole


def _ask_about(out: Path, line: str, command: Command) -> None:
    doubt = (
        f"The run in {out} was started in {one_line(command.cwd)}, which is gone."
        if command.cwd
        else f"Nothing shows that you started the run in {out}, and a command or its config can run anything."
    )
    doubt += " Its relative paths would be taken from the working folder."
    if not can_ask():
        raise InputError(f"{doubt} If you trust it, run it yourself:\n  {line}")
    tell(f"{doubt} Its command is:\n  {line}")
    confirm("Run it?")


def _out(words: list[str]) -> str:
    pairs = zip(["", *words], words, strict=False)
    given = [w.removeprefix("--out=") for before, w in pairs if before == "--out" or w.startswith("--out=")]
    return given[-1] if given else ""


def read_command(out: Path) -> Command | None:
    """Without a record of ours, it is that of the folder's latest point."""
    manifests = _manifests(out, "*")
    with contextlib.suppress(InputError):
        ours = read_json(_record(out), Command)
        if any(out.glob("[!.]*")) and all(manifest.invocation in ours.known for manifest in manifests):
            return ours
    runs = [manifest for manifest in manifests if manifest.invocation[:1] == ["run"]]
    return Command(max(runs, key=lambda manifest: manifest.started_at).invocation) if runs else None


def keep_command(out: Path, masked: list[str], points: dict[str, str]) -> None:
    earlier, command = read_command(out), Command(masked, os.getcwd(), points)
    if earlier and points.items() < earlier.points.items():
        command = earlier  # this one runs a part of it, and the rest is still wanted
    stored = (manifest.invocation for manifest in (*_manifests(out, "*"), *_manifests(out, f"{ATTEMPTS}/*")))
    known = {tuple(words): words for words in (masked, *stored, *(earlier.known if earlier else ()))}
    with contextlib.suppress(OSError, UnicodeError):  # a bare --resume then asks
        _record(out).unlink(missing_ok=True)
        _record(out).parent.mkdir(0o700, parents=True, exist_ok=True)
        write_json(_record(out), msgspec.structs.replace(command, known=list(known.values())))


def _record(out: Path) -> Path:
    state = user_path(os.getenv("XDG_STATE_HOME") or "~/.local/state")
    return state / "agentbench" / f"{hashlib.sha256(os.fsencode(out.resolve())).hexdigest()}.json"


def _manifests(out: Path, folders: str) -> list[Manifest]:
    manifests = []
    for file in out.glob(f"{folders}/{MANIFEST}"):
        with contextlib.suppress(InputError):
            manifests.append(read_manifest(file.parent))
    return manifests


def flags_left_out(out: Path, words: list[str]) -> list[str]:
    """Those of the folder's command that `words` lack, and its config if that came first."""

    def flags(some: list[str]) -> list[str]:
        config = [word for word in some[1:2] if not word.startswith("-")]
        return config + [word.partition("=")[0] for word in some if word.startswith("--") and word != "--"]

    earlier, given = read_command(out), (*words, *flags(words), *_SWITCHES)
    return [flag for flag in dict.fromkeys(flags(earlier.invocation if earlier else [])) if flag not in given]


def can_ask() -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        return False
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()  # a read would stop a background job
    except OSError:
        return True


def confirm(question: str) -> None:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if not sys.stderr.isatty():  # else we would seem to hang
        with contextlib.suppress(OSError):
            os.write(sys.stdin.fileno(), f"\n{question} [y/N] ".encode())
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise InputError("Nothing was run, and nothing was moved.")
