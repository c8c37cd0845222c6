"""A checkout under review: its files, with its scripts parsed."""

from functools import cache, cached_property
from pathlib import Path

from agentbench.shell.syntax import Script, parse
from agentbench.shell.unknown import Place
from agentbench.sweep.rows import ConfigRow
from agentbench.sweep.srt.injection import INJECTOR
from agentbench.sweep.srt.tree import GOLDEN, Tree


class Checkout(Tree):
    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self.endless: set[Place] = set()
        self.script = cache(self._script)

    def _script(self, name: str) -> Script | None:
        return None if (text := self.text(name)) is None else parse(text, self.real_name(name))

    @cached_property
    def injectors(self) -> list[str]:
        """The Python that puts lengths into recipes, whose effect we know and do not work out."""
        in_runners = [name for name in self.names("runners/**/*.py") if "inject" in name]
        return [*in_runners, *self.names(INJECTOR), *self.names(f"{GOLDEN[0]}/*.py")]

    def name_of(self, path: str | Path) -> str:
        return Path(path).relative_to(self.root).as_posix()

    def place(self, row: ConfigRow, *keys: str) -> Place:
        path, _, line = row.locate(keys).removesuffix(": ").rpartition(":")
        return self.name_of(path), int(line)
