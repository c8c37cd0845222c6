"""A module for each engine, which writes its command and reads one back. Add a new one to _ALL."""

import re
from collections.abc import Iterable, Sequence

from agentbench.core.errors import NewerFormat
from agentbench.core.point import SIMULATOR, VLLM
from agentbench.core.prometheus import Values
from agentbench.core.records import ServerInfo
from agentbench.engines import atom, sglang, simulator, trtllm, vllm
from agentbench.engines.engine import Engine, Monitor
from agentbench.shell.command import EngineCommand

_ALL = (vllm, sglang, trtllm, atom, simulator)
ENGINES: dict[str, Engine] = {module.ENGINE.name: module.ENGINE for module in _ALL}
LAUNCHERS = {name: engine.launcher for name, engine in ENGINES.items() if engine.launcher}
READERS = {name: engine.reader for name, engine in ENGINES.items() if engine.reader}
MONITORS = {name: engine.monitor for name, engine in ENGINES.items() if engine.monitor}
VARIABLES = tuple(name for reader in READERS.values() for name in reader.variables)
# A group for each of READERS.
PROGRAM = re.compile(rf"(?<![\w.-])(?:{'|'.join(f'({one.program})' for one in READERS.values())})(?!\S)")


def titles(names: Iterable[str]) -> list[str]:
    return [ENGINES[name].title for name in names if name != SIMULATOR]


def monitor_of(info: ServerInfo) -> Monitor:
    if (name := info.engine or VLLM) not in MONITORS:
        raise NewerFormat(f"This release does not know the engine {name}. Upgrade agentbench.")
    return MONITORS[name]


def engine_behind(values: Values) -> str | None:
    """Whose series these are."""
    prefixes = {key.partition(":")[0] for key in values}
    return next((name for name in MONITORS if name in prefixes), None)


def translated(values: Values) -> Values:
    """With vLLM's series beside another engine's."""
    return values | MONITORS[engine_behind(values) or VLLM].translate(values)


def engine_words(words: Sequence[str]) -> tuple[str, int, Sequence[str]] | None:
    """The engine, the number of words before it, and its arguments."""
    if not PROGRAM.search(" ".join(words)):
        return None
    # With no blank within a word, a place in the joined text tells the word.
    joined = " ".join("_".join(word.split()) for word in words)
    *_, start = None, *PROGRAM.finditer(joined)
    if not start:
        return None
    before, end = (joined.count(" ", 0, place) for place in start.span())
    return list(READERS)[(start.lastindex or 1) - 1], before, words[end + 1 :]


def settings_name(command: EngineCommand) -> str | None:
    """The file that its engine takes most of its settings from, if it is of that kind."""
    flags = READERS[command.engine].settings_flags
    return next((value for flag, _, value in reversed(command.options) if flag in flags), None)
