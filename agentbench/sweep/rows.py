"""Reads a config into its rows, each checked against InferenceX's rules."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from agentbench.core.errors import InputError, Keys, Refusal, choice, choices_hint
from agentbench.core.mistakes import Mistakes, together
from agentbench.core.point import engine_of
from agentbench.core.scenario import AGENTIC, FIXED
from agentbench.core.terms import Terms
from agentbench.core.yaml_file import YamlFile
from agentbench.offload import BACKENDS
from agentbench.sweep.grid import check_dcp
from agentbench.sweep.planned import located
from agentbench.sweep.schema import Entry, FixedGroup, Geometry, Group, Row, WorkerKeys
from agentbench.sweep.srt.master import is_inferencex_s, read_entry
from agentbench.sweep.srt.unknown import UnknownKey

# Where one of these cannot be read, a row would seem to break rules that it keeps.
_ROWS_REST_ON = {
    "dram-gb",
    "dram-utilization",
    "runner",
    "model-prefix",
    "speculative",
    "kv-block-size",
    "args",
}
_ALL_RESTS_ON = {"framework", "multinode"}
_PLAIN_ROW = Row(tp=1, conc_list=[1])


@dataclass(frozen=True, slots=True, kw_only=True)
class ConfigRow:
    file: YamlFile
    keys: Keys  # entry, "scenarios", kind, group, "search-space", row
    entry: Entry
    group: Group
    row: Row
    unknown: tuple[UnknownKey, ...] = ()  # in it, its group or its entry

    @property
    def key(self) -> str:
        return str(self.keys[0])

    @property
    def kind(self) -> str:
        return str(self.keys[2])

    @property
    def geometry(self) -> Geometry:
        """A multinode row is labelled by its prefill worker."""
        return self.row.prefill or self.row

    @property
    def geometries(self) -> Sequence[Geometry]:
        return [*self.workers] if self.workers else [self.row]

    @property
    def offload(self) -> str:
        backend = self.row.kv_offload_backend
        name = backend.name.strip().lower().replace("_", "-") if backend else "none"
        meant = (
            one.name for one in BACKENDS.values() if name in one.aliases and self.engine in one.configure
        )
        return next(meant, name)

    @property
    def spec_decoding(self) -> str:
        return (self.row.spec_decoding or "none").strip().lower()

    @property
    def lengths(self) -> str | None:
        """Such as 8k1k."""
        group = self.group
        return f"{group.isl / 1024:g}k{group.osl / 1024:g}k" if isinstance(group, FixedGroup) else None

    @property
    def engine(self) -> str:
        return engine_of(self.entry.framework)

    @property
    def workers(self) -> list[WorkerKeys]:
        return [worker for worker in (self.row.prefill, self.row.decode) if worker]

    @property
    def settings(self) -> dict[str, str]:
        """InferenceX's workflow exports prefill's `additional-settings`, and then decode's."""
        items = [item for worker in self.workers for item in worker.additional_settings or ()]
        try:
            pairs = [word.partition("=") for word in shlex.split(" ".join(items))]
        except ValueError as error:
            raise InputError(f"{self.locate(())}additional-settings: {error}. Close the quote.") from None
        return {name: value for name, _, value in pairs}

    @property
    def terms(self) -> Terms:
        return Terms(**{name: getattr(self.entry, name) for name in Terms.__struct_fields__})

    @property
    def has_recipe(self) -> bool:
        return bool(self.entry.server or self.row.server or any(worker.server for worker in self.workers))

    @property
    def concs(self) -> list[int]:
        """A range doubles, and always includes its end."""
        if self.row.conc_list:
            return self.row.conc_list
        concs, end = [self.row.conc_start or 1], self.row.conc_end or 1
        while concs[-1] < end:
            concs.append(min(2 * concs[-1], end))
        return concs

    def plain(self) -> list["ConfigRow"]:
        """In place of a row that is wrong, one by which its entry and its group can still be checked."""
        return [] if self.entry.multinode else [replace(self, row=_PLAIN_ROW)]

    def locate(self, keys: Keys, variant: str | None = None) -> str:
        """Where these keys are set for this row: in its variant, itself, its group or its entry."""
        tries = [(*base, *keys) for base in (self.keys, self.keys[:4], self.keys[:1])]
        if keys == ("dram-gb",):
            tries.append((*self.keys[:4], "dram-utilization"))
        if variant and keys[:1] == ("server",):
            tries.insert(0, (*self.keys, "variants", variant, *keys[1:]))
        for place, whole in map(self.file.find, tries):
            if whole:
                return f"{place}: "
        return self.locate(keys[:-1], variant)


def is_chosen(key: str, patterns: Sequence[str]) -> bool:
    return not patterns or any(fnmatchcase(key, pattern) for pattern in patterns)


def with_keys(rows: list[ConfigRow], patterns: Sequence[str]) -> list[ConfigRow]:
    names = {row.key for row in rows}
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise InputError(f"--key {pattern} matches no entry. {choices_hint(pattern, names)}")
    return [row for row in rows if is_chosen(row.key, patterns)]


def read_rows(path: Path, mistakes: Mistakes | None = None) -> tuple[list[ConfigRow], list[UnknownKey]]:
    """Only InferenceX's own entries may have unknown keys.

    Once `mistakes` holds one, the rows serve only to find more.
    """
    file = YamlFile(path)
    rows, unknown = list[ConfigRow](), list[UnknownKey]()
    with together(mistakes) as found:
        for key in file.data if isinstance(file.data, dict) else ():
            # As in Docker Compose, a name that begins with x- only holds anchors.
            if not str(key).startswith("x-"):
                with found.noted():
                    value, passed_over = _entry(file, key)
                    rows += () if value is None else _entry_rows(file, key, value, passed_over, found)
                    unknown += passed_over
        if not (rows or any(one.is_scenario for one in unknown)):
            raise InputError(
                f"{path}: holds no entries. A config maps names to entries; see docs/reference/config.md."
            )
    return rows, unknown


def _entry(file: YamlFile, key: str) -> tuple[Any, list[UnknownKey]]:
    place = file.find((key,))[0]
    if not isinstance(key, str) or not key or "*" in key:
        raise InputError(f"{place}: an entry's name must be text without `*`. Rename it.")
    if is_inferencex_s(file, key):
        return read_entry(file, key)
    if not isinstance(file.data[key], dict):
        raise InputError(
            f"{place}: {key} is not an entry. Put model and scenarios under a name of your choice."
        )
    return file.data[key], []


def _entry_rows(
    file: YamlFile, key: str, value: Any, unknown: list[UnknownKey], mistakes: Mistakes
) -> Iterator[ConfigRow]:
    lost: list[Keys] = []
    entry: Entry | None = file.salvage(Entry, (key,), value, mistakes, lost)
    if not entry or any(_ALL_RESTS_ON.intersection(one[1:2]) for one in lost):
        return
    kinds: dict[str, Sequence[Group]]
    kinds = {FIXED: entry.scenarios.fixed_seq_len, AGENTIC: entry.scenarios.agentic_coding}
    if not (lost or any(kinds.values()) or any(one.is_scenario for one in unknown)):
        place = file.find((key,))[0]
        raise InputError(f"{place}: {key} has no rows. Add {AGENTIC} or {FIXED} to its scenarios.")
    for kind, groups in kinds.items():
        for group_number, group in enumerate(groups):
            for number, row in enumerate(group.search_space if group else ()):
                keys = (key, "scenarios", kind, group_number, "search-space", number)
                near = tuple(one for one in unknown if one.is_near(keys))
                found = ConfigRow(file=file, keys=keys, entry=entry, group=group, row=row, unknown=near)
                is_whole = not any(one[:6] == keys for one in lost) and _check_row(found, mistakes)
                above = (one[1:] for one in lost if one[1:2] != ("scenarios",) or one[:-1] == keys[:4])
                yield from (
                    [found] if is_whole and all(map(_ROWS_REST_ON.isdisjoint, above)) else found.plain()
                )


def _check_row(found: ConfigRow, mistakes: Mistakes) -> bool:
    """Whether it has the geometry that points need."""
    has_geometry = False
    with mistakes.noted(), located(found.locate):
        _check_geometry(found)
        has_geometry = True
        for geometry in found.geometries:
            check_dcp(geometry.tp or 1, geometry.dcp_size)
    with mistakes.noted(), located(found.locate):
        _check_concurrency(found.row)
    with mistakes.noted(), located(found.locate):
        _check_offload(found)
    return has_geometry


def _check_geometry(found: ConfigRow) -> None:
    row = found.row
    if found.entry.multinode and not (row.prefill and row.decode and row.tp is None):
        raise InputError("A multinode row has prefill and decode, and tp only within them. Move or add them.")
    if not found.entry.multinode and (row.prefill or row.decode):
        raise InputError("prefill and decode need `multinode: true` on the entry.")
    if any(geometry.tp is None for geometry in found.geometries):
        raise InputError("The key tp is missing. Add it.")


def _check_concurrency(row: Row) -> None:
    ends = (row.conc_start, row.conc_end)
    if (row.conc_list and any(ends)) or not (row.conc_list or all(ends)):
        raise InputError("Give either conc-list, or both conc-start and conc-end.")
    if (row.conc_start or 0) > (row.conc_end or 0):
        raise Refusal("conc-start is above conc-end. Swap them.", "conc-start")
    if row.conc_list and len(set(row.conc_list)) < len(row.conc_list):
        raise Refusal("conc-list has a value twice. Give each once, and use --repeats.", "conc-list")


def _check_offload(found: ConfigRow) -> None:
    row, group = found.row, found.group
    tier = choice(row.kv_offloading or "none", ("none", "dram"), "kv-offloading")
    if (tier == "dram") != (found.offload != "none"):
        message = "`kv-offloading: dram` and kv-offload-backend go together. Give both or neither."
        raise Refusal(message, "kv-offloading")
    if group.dram_gb and group.dram_utilization:
        raise Refusal("Give dram-gb or dram-utilization, not both.", "dram-gb")
