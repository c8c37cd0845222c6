"""A plan, as text."""

import shlex
from typing import Any

from agentbench.core.groups import grouped
from agentbench.core.text import columns, printable, tokens_text

Item = dict[str, Any]


def render(items: list[Item]) -> str:
    groups = grouped(items, lambda item: (item["launch"] is None, item["launch"] or item["reason"]))
    lines: list[str] = []
    for (listed_only, name), group in groups.items():
        first = group[0]
        lines.append(f"Not launched: {name}" if listed_only else f"Launch {name}")
        lines += (f"  {row}" for row in columns([_row(item) for item in group], left=3))
        lines += (f"  {file}: {text}" for file, text in first["files"].items())
        if first["env"] and "workers" not in first["point"]:  # whose commands hold their own
            lines.append(f"  $ export {shlex.join(f'{key}={value}' for key, value in first['env'].items())}")
        lines += (*(f"  $ {shlex.join(command)}" for command in first["commands"]), "")

    launched = [item for item in items if item["launch"]]
    lines.append(f"{_total(launched)} in {max((item['launch'] for item in launched), default=0)} launches.")
    if listed := [item for item in items if not item["launch"]]:
        lines.append(f"Not launched: {_total(listed)} if each had a launch of its own.")
    if searches := [item["search"] for item in launched if "search" in item]:
        most = sum(search["most_gpu_hours"] for search in searches)
        lines.append(
            f"That is a search of {searches[0]['points']} points an arm, of which one is shown. Without a "
            f"forecast it may take {searches[0]['most_points']}, and {most:,.1f} GPU-hours."
        )
    lines.append("Loading and warm-up are estimates (server.load-estimate, server.warmup-estimate).")
    lines.append("A run picks free ports in place of those shown.")
    return printable("\n".join(lines))


def _row(item: Item) -> list[str]:
    point = item["point"]
    length = point["acceptance_length"]
    drafts = f"acceptance {length:g}" if length else "real verification" if point["draft_tokens"] else ""
    budget = f"{point['dram_gb']:g} GB" if point["dram_gb"] else ""
    if host_tokens := item["capacity"]["host_tokens"]:
        budget += f" ({tokens_text(host_tokens)} tokens{' an engine' * bool(point['dp_attn'])})"
    return [point["name"], budget, drafts, f"{point['gpus']} GPUs", f"{item['gpu_hours']:,.1f} GPU-hours"]


def _total(items: list[Item]) -> str:
    hours = {
        part: sum(item["seconds"][part] for item in items) / 3600 for part in ("load", "warmup", "measure")
    }
    return (
        f"{sum(item.get('search', {}).get('points', 1) for item in items)} points, "
        f"{sum(item['gpu_hours'] for item in items):,.1f} GPU-hours, "
        f"{sum(hours.values()):,.1f} h ({hours['load']:,.1f} loading, {hours['warmup']:,.1f} warm-up)"
    )
