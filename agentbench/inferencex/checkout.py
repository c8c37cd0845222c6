"""A checkout's files. Nothing outside it is read, wherever a link or a script points."""

import contextlib
from functools import cached_property
from pathlib import Path

import msgspec

from agentbench.core.errors import InputError
from agentbench.core.yaml_file import MAX_BYTES, read_yaml
from agentbench.shell.syntax import Script, parse
from agentbench.shell.unknown import Place
from agentbench.sweep.rows import ConfigRow, read_rows
from agentbench.sweep.runners import Hardware

MASTERS, RUNNERS, GOLDEN = "configs/*master.yaml", "configs/runners.yaml", "golden_al_distribution"


class RunnersFile(msgspec.Struct):
    labels: dict[str, list[str]] = {}
    hardware: dict[str, Hardware] = {}


def is_checkout(folder: Path) -> bool:
    return any(folder.glob(MASTERS))


class Checkout:
    """Names are relative to its root, with `/`."""

    def __init__(self, root: Path) -> None:
        self.root, self._real_root = root, root.resolve()
        self.endless: set[Place] = set()
        self._data: dict[str, bytes | None] = {}
        self._found: dict[str, Path | None] = {}
        self._scripts: dict[str, Script | None] = {}

    def find(self, name: str) -> Path | None:
        """Its real path, if it exists and lies within."""
        if name not in self._found:
            self._found[name] = None
            with contextlib.suppress(OSError, ValueError, RuntimeError):
                real = (self._real_root / name).resolve()
                if (
                    real.is_relative_to(self._real_root)
                    and ".git" not in real.relative_to(self._real_root).parts
                ):
                    self._found[name] = real if real.exists() else None
        return self._found[name]

    def real_name(self, name: str) -> str:
        return real.relative_to(self._real_root).as_posix() if (real := self.find(name)) else name

    def data(self, name: str, limit_bytes: int = MAX_BYTES) -> bytes | None:
        if name not in self._data:
            self._data[name] = None
            with contextlib.suppress(OSError):
                if (path := self.find(name)) and path.is_file() and path.stat().st_size <= limit_bytes:
                    self._data[name] = path.read_bytes()
        return self._data[name]

    def text(self, name: str) -> str | None:
        """As Latin-1, like the scripts that read it."""
        data = self.data(name)
        return (
            None
            if data is None
            else data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").decode("latin-1")
        )

    def script(self, name: str) -> Script | None:
        if name not in self._scripts:
            text = self.text(name)
            self._scripts[name] = None if text is None else parse(text, self.real_name(name))
        return self._scripts[name]

    def names(self, pattern: str) -> list[str]:
        return sorted(path.relative_to(self.root).as_posix() for path in self.root.glob(pattern))

    def own(self, name: str) -> Path:
        """For a file that other code opens."""
        if not ((found := self.find(name)) and found.is_file()):
            raise InputError(f"{self.root / name}: is not a file within the checkout. Replace the link.")
        return self.root / name

    @cached_property
    def rows(self) -> list[ConfigRow]:
        rows = [row for name in self.names(MASTERS) for row in read_rows(self.own(name))]
        homes: dict[str, Path] = {}
        for row in rows:
            if homes.setdefault(row.key, row.file.path) != row.file.path:
                raise InputError(
                    f"{row.file.find((row.key,))[0]}: {row.key} is in {homes[row.key]} too. Rename one."
                )
        return rows

    @cached_property
    def runners(self) -> RunnersFile:
        return read_yaml(self.own(RUNNERS), RunnersFile) if (self.root / RUNNERS).exists() else RunnersFile()

    @cached_property
    def golden(self) -> Path | None:
        names = self.names(f"{GOLDEN}/*.[yY]*[lL]")
        return self.root / GOLDEN if list(map(self.own, names)) else None

    @cached_property
    def injectors(self) -> list[str]:
        """The Python that rewrites recipes, whose effect we know and do not work out."""
        return [name for name in self.names("runners/**/*.py") if "inject" in name]

    def place(self, row: ConfigRow, *keys: str) -> Place:
        path, _, line = row.locate(keys).removesuffix(": ").rpartition(":")
        return Path(path).relative_to(self.root).as_posix(), int(line)
