"""An engine's command, with its flags as argparse would read them. Any value in it may be unknown."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from agentbench.core.arguments import spells, split_argument
from agentbench.shell.unknown import UNKNOWN, Kind, first_mark, is_harmless, kind_of

# After any other flag, an unknown word could be more flags.
_TAKES_ONE_VALUE = re.compile(
    r"[-_](port|host|size|len|length|name|model|path|tokens|seqs|requests|utilization|static|dtype|key|[tdep]p"
    r"|config|backend|parser|template|addr)$"
)


class Unreadable(Exception):
    """The text does not settle what would run. The message says why."""

    def __init__(self, why: str, cause: str | None = None) -> None:
        super().__init__(why)
        self.cause = cause  # the mark of what is unknown


@dataclass(frozen=True, slots=True)
class SettingsFile:
    text: str = ""
    is_whole: bool = False  # else it is only a text that may show some of the file

    def get(self, name: str) -> str | None:
        """From YAML, or from a log that shows it. One that has several values is unknown."""
        return _setting(self.text, name)


@dataclass(frozen=True, slots=True)
class EngineCommand:
    engine: str
    model: str
    options: tuple[tuple[str, str, str], ...]  # flag, dotted key, value
    env: Mapping[str, str]
    settings: SettingsFile = SettingsFile()  # that it names, for an engine which is set up so
    sidecars: tuple[tuple[str, ...], ...] = ()  # the commands of those that were started before it
    store: str = ""  # the text of its backend's own config

    def given(self, name: str) -> str | None:
        """The value of its last use, known or not. argparse takes any beginning of a flag."""
        for flag, key, value in reversed(self.options):
            if not key and spells(flag, name):
                return value
        return None

    def has(self, name: str) -> bool:
        return any(flag == name for flag, _, _ in self.options)

    def value(self, name: str) -> str | None:
        return (given := self.given(name)) and known(given, name)

    def variable(self, name: str) -> str | None:
        return known(self.env.get(name, ""), name) or None

    def transfer_values(self, key: str) -> list[str]:
        """By pattern, since other values in that JSON, such as ports, may be unknown."""
        flag = "--kv-transfer-config"
        dotted = [v for name, path, v in self.options if name == flag and path.split(".")[-1] == key]
        if '"kv_connector"' not in (whole := self.given(flag) or ""):
            known(whole, flag)
        return [known(value, key) for value in dotted or re.findall(rf'"{key}"\s*:\s*"?([^",}}\s]+)', whole)]

    @property
    def is_prefill(self) -> bool:
        """Then it is the decode worker that decides what is accepted."""
        produces = "kv_producer" in (self.given("--kv-transfer-config") or "")
        return self.has("--is-prefill-worker") or produces or self.value("--disaggregation-mode") == "prefill"


def known(value: str, name: str) -> str:
    if cause := first_mark(value):
        raise Unreadable(f"the value of {name} is only known at run time", cause)
    return value


def parse_launch(engine: str, words: Sequence[str], env: Mapping[str, str]) -> EngineCommand:
    options, model = [], ""
    for before, word, after in zip((None, *words), words, (*words[1:], ""), strict=False):
        if is_flag(word):
            flag, key, value = split_argument(word)
            known(flag + key, "a flag")
            options.append((flag, key, ("" if is_flag(after) else after) if value is None else value))
        elif before is None:
            model = word
        if (cause := first_mark(word[:1])) and not is_harmless(cause):
            is_value = before is None or len(word) > 1 or _TAKES_ONE_VALUE.search(before)
            if kind_of(cause) == Kind.WORDS or not is_value:
                raise Unreadable("some of its arguments are only known at run time", cause)
    return EngineCommand(engine, model, tuple(options), env)


@lru_cache(maxsize=4096)
def is_flag(word: str) -> bool:
    name = word.removeprefix("-").removeprefix("-")[:1]
    return word.startswith("-") and (name.isalpha() or bool(first_mark(name)))


@lru_cache(maxsize=64)
def _setting(text: str, name: str) -> str | None:
    pattern = rf"""(?m)^[ \t]*+#.*|\b{name}["']?[ \t]*[:=][ \t]*["']?([^\s"',)}}]+)"""
    typed = set(re.findall(pattern, text) if name in text else ()) - {"", "None", "null"}
    return UNKNOWN if len(typed) > 1 or "$" in "".join(typed) else next(iter(typed), None)
