"""A checkout's files. Nothing outside it is read, wherever a link or a script points."""

import contextlib
from functools import cache, cached_property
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
        # Thousands of jobs read the same few files.
        self.find, self.data, self.script = cache(self._find), cache(self._data), cache(self._script)

    def _find(self, name: str) -> Path | None:
        """Its real path, if it exists and lies within."""
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            real = (self._real_root / name).resolve()
            if ".git" not in real.relative_to(self._real_root).parts and real.exists():
                return real
        return None

    def real_name(self, name: str) -> str:
        return real.relative_to(self._real_root).as_posix() if (real := self.find(name)) else name

    def _data(self, name: str, limit_bytes: int = MAX_BYTES) -> bytes | None:
        with contextlib.suppress(OSError):
            if (path := self.find(name)) and path.is_file() and path.stat().st_size <= limit_bytes:
                return path.read_bytes()
        return None

    def text(self, name: str) -> str | None:
        """As Latin-1, like the scripts that read it."""
        if (data := self.data(name)) is None:
            return None
        return data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").decode("latin-1")

    def _script(self, name: str) -> Script | None:
        return None if (text := self.text(name)) is None else parse(text, self.real_name(name))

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
                place = row.file.find((row.key,))[0]
                raise InputError(f"{place}: {row.key} is in {homes[row.key]} too. Rename one.")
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
