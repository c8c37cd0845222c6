"""Every setting in which the arms differ, those that their labels do not explain first."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import get_args

from agentbench.compare.arms import Contest
from agentbench.core.groups import grouped
from agentbench.inputs.result import Kind
from agentbench.inputs.settings import same_setting
from agentbench.offload import BACKENDS

_ABSENT: dict[Kind, str] = {"server": "not reported", "version": "not recorded", "label": "not stated"}
# What a label sets, by the name that it has in a command, a version list or the server's info.
_FOLLOWS = {
    "offload": rf"(--kv-transfer-config|{'|'.join(BACKENDS)}).*|(--)?(lazy.)?offload|(--)?dram.gb"
    r"|backend_version|connector|host_kv_tokens|chunk_tokens|PYTHONHASHSEED",
    "dram_gb": rf"(--kv-transfer-config|{'|'.join(BACKENDS)}).*|(--)?dram.gb"
    r"|host_kv_tokens|--kv-offloading-size",
    "draft_tokens": r"--speculative-config.*|(--)?(spec|draft|acceptance).*|gpu_kv_tokens",
    "dcp": r"--decode-context-parallel-size|(--)?dcp|(\S+ --)?chunk.*|(gpu|host)_kv_tokens",
    "layout": r"--.*parallel.*|(--)?tp|dp|pp|pcp|engines|expert_parallel|(gpu|host)_kv_tokens"
    r"|\S+ --max-workers|--kv-transfer-config.*cpu_bytes.*",
    "drafting": r"--speculative-config.*|(--)?(spec|draft|acceptance).*|synthetic|verification"
    r"|varying_drafts|golden curve",
    "model": r"(--)?model|command|--served-model-name|weights_name",
    "hardware": "runner",
    "framework": "framework",
    "precision": "precision",
}


@dataclass(frozen=True, slots=True)
class Difference:
    kind: Kind
    name: str
    values: tuple[tuple[str, str], ...]  # each arm's
    labelled: bool  # it follows from what the arms' names say
    concs: tuple[int, ...]


def find_differences(contests: list[Contest]) -> list[Difference]:
    found: dict[tuple[Kind, str, bool], list[Difference]] = {}
    for contest in contests:
        for new in _in_contest(contest):
            alike = found.setdefault((new.kind, new.name, new.labelled), [])
            # One that holds at several concurrencies is told once, though some may lack an arm.
            old = next((old for old in alike if _within(old, new) or _within(new, old)), None)
            if old:
                values = max(old.values, new.values, key=len)
                alike[alike.index(old)] = replace(old, values=values, concs=old.concs + new.concs)
            else:
                alike.append(new)
    merged = (difference for alike in found.values() for difference in alike)
    return sorted(merged, key=lambda one: (one.labelled, get_args(Kind).index(one.kind), one.name))


def _within(part: Difference, whole: Difference) -> bool:
    arms = {arm for arm, _ in part.values}
    return set(part.values) == {(arm, value) for arm, value in whole.values if arm in arms}


def _in_contest(contest: Contest) -> Iterator[Difference]:
    arms = {result: side.arm for side in contest.sides for result in side.results}
    for kind in get_args(Kind):
        known = {result: result.settings[kind] for result in arms if kind in result.settings}
        for name in sorted({name for settings in known.values() for name in settings}):
            # A published result states a few of these, which says nothing of the rest.
            values = {
                result: settings.get(name, _ABSENT.get(kind, "not set"))
                for result, settings in known.items()
                if name in settings or (result.records and kind != "workload")
            }
            if len(set(values.values())) > 1:
                causes = [label for label, names in _FOLLOWS.items() if re.fullmatch(names, name)]
                alike = grouped(values, lambda r: tuple(arms[r].labels[c] for c in causes))  # noqa: B023
                labelled = all(same_setting(name, {values[r] for r in same}) for same in alike.values())
                held = dict.fromkeys((arms[result].name, value) for result, value in values.items())
                yield Difference(kind, name, tuple(held), labelled, (contest.conc,))
