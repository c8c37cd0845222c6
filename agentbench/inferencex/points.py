"""Reviews one row: all its concurrencies at once where they launch alike, or else one by one."""

from dataclasses import replace

from agentbench.inferencex.checkout import Checkout
from agentbench.inferencex.follow import follow
from agentbench.inferencex.outcome import Outcome
from agentbench.inferencex.policy import Deprecation, check_entry, check_patches
from agentbench.inferencex.rules import Found, Subject, check_outcome
from agentbench.inferencex.workflow import launchers, usual_script, variables
from agentbench.sweep.rows import ConfigRow


def outcomes(checkout: Checkout, row: ConfigRow, conc: int | None, *, accuracy: bool) -> list[Outcome]:
    """One for each kind of node that could take the job."""
    env = variables(checkout, row, conc, accuracy=accuracy)
    usual = None if row.entry.multinode else usual_script(checkout, row)
    scripts: list[tuple[str | None, str]] = [*launchers(checkout, row).items()] or [(usual, "node_0")]
    return [follow(checkout, script, env | {"RUNNER_NAME": node}) for script, node in scripts]


def review_row(subject: Subject, deprecations: list[Deprecation]) -> dict[int, list[Found]]:
    """The findings at each concurrency."""
    shared = list(check_entry(subject, deprecations))
    throughput, accuracy = (_by_conc(replace(subject, accuracy=accuracy)) for accuracy in (False, True))
    return {conc: shared + _told_once(throughput[conc], accuracy[conc]) for conc in subject.row.concs}


def _by_conc(subject: Subject) -> dict[int, list[Found]]:
    def at(conc: int | None) -> tuple[list[Found], bool]:
        jobs = outcomes(subject.checkout, subject.row, conc, accuracy=subject.accuracy)
        found = [one for job in jobs for rule in (check_outcome, check_patches) for one in rule(subject, job)]
        is_open = any(job.may_stop or (job.varies and job.patches) for job in jobs)
        return list(dict.fromkeys(found)), is_open or any(one.by_conc for one in found)

    concs = subject.row.concs
    if len(concs) > 1:
        found, depends = at(None)
        if not depends:
            return dict.fromkeys(concs, found)
    return {conc: at(conc)[0] for conc in concs}


def _told_once(throughput: list[Found], accuracy: list[Found]) -> list[Found]:
    told = set(map(_gist, throughput))
    return throughput + [one for one in accuracy if _gist(one) not in told]


def _gist(one: Found) -> object:
    code, gist = one.finding.code, one.gist or one.finding.message
    return code if code in ("acceptance-not-real", "launch-missing") else (code, gist)
