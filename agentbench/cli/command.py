"""The command of a run's folder, which a bare `--resume --out DIR` continues.

A command can run any program and send our keys anywhere, and folders are passed around. So one is continued
unasked only under a seal, which takes a key of this user's and holds for the folder's place alone.
"""

import contextlib
import hmac
import os
import secrets
import shlex
import sys
from pathlib import Path

import msgspec

from agentbench.core.errors import InputError
from agentbench.core.files import user_path
from agentbench.core.text import one_line, tell
from agentbench.results.folder import MANIFEST, read_json, read_manifest, write_json

_RECORD = ".command"
_KEY_BYTES = 32
# They choose no points, so --resume is still bare beside them.
_SWITCHES = ("--slurm", "--fail-fast")


class Command(msgspec.Struct, frozen=True):
    invocation: list[str]  # with its secrets masked
    cwd: str | None = None
    points: dict[str, str] = {}  # each one's name, and a digest of its settings
    seal: str = ""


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
    if _is_ours(command, out) and os.path.isdir(command.cwd or ""):
        tell(f"Continuing: {line}")
    else:
        _ask_about(out, line, command)
    if cwd:
        os.chdir(cwd)
        os.environ["PWD"] = cwd
    return whole


def _ask_about(out: Path, line: str, command: Command) -> None:
    doubt = (
        f"Nothing shows that you started the run in {out} here, and a command or its config can run anything."
    )
    if not os.path.isdir(command.cwd or ""):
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
    """Without a record, it is that of the folder's latest point."""
    with contextlib.suppress(InputError):
        return read_json(out / _RECORD, Command)
    manifests = []
    for file in out.glob(f"*/{MANIFEST}"):
        with contextlib.suppress(InputError):
            manifests.append(read_manifest(file.parent))
    runs = [manifest for manifest in manifests if manifest.invocation[:1] == ["run"]]
    return Command(max(runs, key=lambda manifest: manifest.started_at).invocation) if runs else None


def keep_command(out: Path, masked: list[str], points: dict[str, str]) -> None:
    earlier = read_command(out)
    if earlier and points.items() < earlier.points.items() and _is_ours(earlier, out):
        return  # it runs a part of that one, whose rest is still wanted
    command = Command(masked, os.fsencode(os.getcwd()).decode(errors="replace"), points)
    write_json(out / _RECORD, msgspec.structs.replace(command, seal=_seal(command, out)))


def flags_left_out(out: Path, words: list[str]) -> list[str]:
    """Those of the folder's command that `words` lack, and its config if that came first."""

    def flags(some: list[str]) -> list[str]:
        config = [word for word in some[1:2] if not word.startswith("-")]
        return config + [word.partition("=")[0] for word in some if word.startswith("--") and word != "--"]

    earlier, given = read_command(out), (*words, *flags(words), *_SWITCHES)
    return [flag for flag in dict.fromkeys(flags(earlier.invocation if earlier else [])) if flag not in given]


def _is_ours(command: Command, out: Path) -> bool:
    return bool(command.seal) and hmac.compare_digest(command.seal.encode(), _seal(command, out).encode())


def _seal(command: Command, out: Path) -> str:
    """Empty for a user who can keep no key."""
    path = user_path(os.getenv("XDG_STATE_HOME") or "~/.local/state") / "agentbench" / "key"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            if not file.tell():
                file.write(secrets.token_bytes(_KEY_BYTES))
        key = path.read_bytes()[:_KEY_BYTES]  # of two runs that both wrote one, the first's
    except OSError:
        return ""
    sealed = msgspec.json.encode((os.fsencode(out.resolve()), command.invocation, command.cwd))
    return hmac.new(key, sealed, "sha256").hexdigest()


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
