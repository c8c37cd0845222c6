"""The next command worth running, once there is a target."""

from agentbench.compare.answer import Step
from agentbench.compare.capacity import Capacity
from agentbench.inputs.result import Result
from agentbench.results.bracket import next_conc


def next_step(slo: str, arms: list[Capacity], chosen: Capacity | None, peers: list[Capacity]) -> Step | None:
    """To search what is open, then to try smaller budgets, or to repeat the points that decide."""
    for one in arms:
        if one.sample.results[0].predicted or not one.bracket.is_tight:
            return search_step(one.sample.results[0], slo, next_conc(one.verdicts, None))
    if not (chosen and chosen.at):
        return None
    result, is_repeated = chosen.at.results[0], len(chosen.at.results) > 1
    point, budget_gb = result.point, None if "--url" in result.invocation else result.point.dram_gb
    if budget_gb and not chosen.arm.labels["dram_gb"] and (is_repeated or not peers):
        smaller = {"--offload": point.offload or "", "--dram-gb": f"{budget_gb / 4:.6g},{budget_gb / 2:.6g}"}
        return Step(result, search_step(result, slo, None).flags | smaller)
    flags, deciding = {"--conc": str(point.conc), "--repeats": "3", "--slo": slo}, (chosen, *peers)
    if budget_gb:
        flags["--offload"] = ",".join(
            dict.fromkeys(one.sample.results[0].point.offload or "none" for one in deciding)
        )
    if budget_gb and chosen.arm.labels["dram_gb"]:
        flags["--dram-gb"] = ",".join(dict.fromkeys(f"{o.budget_gb:.12g}" for o in deciding if o.budget_gb))
    return None if is_repeated else Step(result, flags)


def search_step(after: Result, slo: str, conc: int | None) -> Step:
    """Slurm jobs take no search, so they get its next concurrency."""
    is_listed = "--slurm" in after.invocation
    return Step(after, {"--conc": str(conc or after.point.conc) if is_listed else "auto", "--slo": slo})
