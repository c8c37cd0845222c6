"""A checkout's files, in any of its layouts. Nothing outside it is read, wherever a link points."""

import contextlib
from functools import cache, cached_property
from pathlib import Path

from agentbench.core.errors import InputError
from agentbench.core.yaml_file import MAX_BYTES
from agentbench.sweep.rows import ConfigRow, read_rows
from agentbench.sweep.runners import Runners, budget_gb
from agentbench.sweep.srt.unknown import UnknownKey

MASTERS, RUNNERS = "configs/*master.yaml", "configs/runners.yaml"
MOVED_TO = "inferencex-e2e"  # all but .github/ lies within it in the later layout
GOLDEN = ("infx/golden_al_distribution", "golden_al_distribution")
SUBMITTER = "infx/srt_slurm"


def tree_root(folder: Path) -> Path | None:
    """Where its master configs are, if it is a checkout."""
    places = [folder] if (folder / MOVED_TO).is_symlink() else [folder / MOVED_TO, folder]
    return next((place for place in places if any(place.glob(MASTERS))), None)


def root_above(file: Path) -> Path | None:
    """Relative, if the file's name is and reaches it."""
    return next((one for one in (*file.parents, *file.absolute().parents) if any(one.glob(MASTERS))), None)


class Tree:
    """Names are relative to its root, with `/`."""

    def __init__(self, root: Path, runners: Runners | None = None) -> None:
        self.root, self._real_root, self._runners = root, root.resolve(), runners
        # Thousands of points read the same few files.
        self.find, self.data, self.text = cache(self._find), cache(self._data), cache(self._text)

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

    def _text(self, name: str) -> str | None:
        """As Latin-1, like the scripts that read it."""
        if (data := self.data(name)) is None:
            return None
        return data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").decode("latin-1")

    def names(self, pattern: str) -> list[str]:
        return sorted(path.relative_to(self.root).as_posix() for path in self.root.glob(pattern))

    def own(self, name: str) -> Path:
        """For a file that other code opens."""
        if not ((found := self.find(name)) and found.is_file()):
            raise InputError(f"{self.root / name}: is not a file within the checkout. Replace the link.")
        return self.root / name

    @cached_property
    def masters(self) -> tuple[list[ConfigRow], list[UnknownKey]]:
        read = [read_rows(self.own(name)) for name in self.names(MASTERS)]
        rows, homes = [row for rows, _ in read for row in rows], dict[str, Path]()
        for row in rows:
            if homes.setdefault(row.key, row.file.path) != row.file.path:
                place = row.file.find((row.key,))[0]
                raise InputError(f"{place}: {row.key} is in {homes[row.key]} too. Rename one.")
        return rows, [one for _, unknown in read for one in unknown]

    @property
    def rows(self) -> list[ConfigRow]:
        return self.masters[0]

    @cached_property
    def runners(self) -> Runners:
        path = self.root / RUNNERS
        return self._runners or Runners(self.own(RUNNERS) if path.exists() else path)

    @cached_property
    def curves(self) -> list[str]:
        return next(filter(None, (self.names(f"{folder}/*.[yY]*[lL]") for folder in GOLDEN)), [])

    @cached_property
    def golden(self) -> Path | None:
        return min(map(self.own, self.curves)).parent if self.curves else None

    @cached_property
    def injects(self) -> bool:
        """Whether the golden length is put into recipes as they are submitted."""
        return bool(self.find(SUBMITTER) or self.find(GOLDEN[0]))

    def budget_gb(self, row: ConfigRow) -> int | None:
        """None where the checkout does not settle it."""
        if row.offload == "none":
            return 0
        node, share = self.runners.hardware.get(row.entry.runner or ""), row.group.dram_utilization
        if not (node and share):
            return None
        try:
            return budget_gb(node, share, row.geometry.gpus, multinode=row.entry.multinode)
        except InputError:
            return None
