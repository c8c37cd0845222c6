"""Reviews one row: all its concurrencies at once where they launch alike, or else one by one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from agentbench.inferencex.acceptance import check_written
from agentbench.inferencex.checkout import Checkout
from agentbench.inferencex.follow import follow, follow_recipe
from agentbench.inferencex.found import Found, Subject
from agentbench.inferencex.injected import check_injected, pin_of
from agentbench.inferencex.outcome import Outcome
from agentbench.inferencex.policy import Deprecation, check_entry, check_patches
from agentbench.inferencex.rules import check_outcome
from agentbench.inferencex.workflow import launchers, usual_script, variables, versions
from agentbench.sweep.rows import ConfigRow
from agentbench.sweep.srt.recipe import BadRecipe
from agentbench.sweep.srt.selection import files_of, is_submitted, recipe_for, unknown_keys
from agentbench.sweep.srt.unknown import UnknownKey


@dataclass(frozen=True, slots=True)
class Reviewed:
    """A point."""

    found: list[Found]
    injected: str | None = None  # in words
    unknown: tuple[UnknownKey, ...] = ()  # in its recipe


def outcomes(checkout: Checkout, row: ConfigRow, conc: int | None, *, accuracy: bool) -> list[Outcome]:
    """One for each kind of node that could take the job. Without `conc`, they stand for all of the row's."""
    if is_submitted(checkout, row):
        concs = [conc] if conc else row.concs[:1] if row.entry.multinode else row.concs
        return [_submission(checkout, row, one, accuracy=accuracy) for one in concs]
    env = variables(checkout, row, conc, accuracy=accuracy)
    usual = None if row.entry.multinode else usual_script(checkout, row)
    if checkout.injects and not (launchers(checkout, row) or (usual and checkout.find(usual))):
        return [Outcome(doubt=("it names no recipe, and its launcher is Python", None))]
    scripts: list[tuple[str | None, str]] = [*launchers(checkout, row).items()] or [(usual, "node_0")]
    return [follow(checkout, script, env | {"RUNNER_NAME": node}) for script, node in scripts]


def _submission(checkout: Checkout, row: ConfigRow, conc: int, *, accuracy: bool) -> Outcome:
    try:
        recipe = recipe_for(checkout, row, conc, accuracy=accuracy)
        outcome = follow_recipe(
            checkout, recipe, variables(checkout, row, conc, accuracy=accuracy) | versions(row)
        )
    except BadRecipe as why:
        said = str(why), why.place
        outcome = Outcome(failure=said) if why.is_sure else Outcome(doubt=said)
    outcome.files.update(files_of(checkout, row, accuracy=accuracy))
    outcome.may_stop = not row.entry.multinode  # each concurrency chooses its variant
    return outcome


def review_row(subject: Subject, deprecations: list[Deprecation]) -> dict[int, Reviewed]:
    """At each concurrency."""
    shared = list(check_entry(subject, deprecations))
    throughput, accuracy = (_by_conc(replace(subject, accuracy=accuracy)) for accuracy in (False, True))
    return {
        conc: replace(one, found=shared + _told_once(one.found, accuracy[conc].found))
        for conc, one in throughput.items()
    }


def _by_conc(subject: Subject) -> dict[int, Reviewed]:
    checkout, row = subject.checkout, subject.row

    def at(conc: int | None) -> tuple[Reviewed, bool]:
        jobs = outcomes(checkout, row, conc, accuracy=subject.accuracy)
        found = list(dict.fromkeys(one for job in jobs for one in _check(subject, job)))
        is_open = any(job.may_stop or (job.varies and job.patches) for job in jobs)
        unknown = tuple(unknown_keys(checkout, jobs[0].to_inject)) if jobs[0].to_inject else ()
        return Reviewed(found, _injected(subject, jobs[0]), unknown), is_open or any(
            one.by_conc for one in found
        )

    if len(row.concs) > 1 and (row.entry.multinode or not is_submitted(checkout, row)):
        reviewed, depends = at(None)
        if not depends:
            return dict.fromkeys(row.concs, reviewed)
    return {conc: at(conc)[0] for conc in row.concs}


def _check(subject: Subject, job: Outcome) -> Iterator[Found]:
    yield from check_outcome(subject, job)
    yield from check_injected(subject, job.to_inject) if job.to_inject else check_written(subject, job)
    yield from check_patches(subject, job)


def _injected(subject: Subject, job: Outcome) -> str | None:
    if subject.accuracy or not (pin := pin_of(subject, job)):
        return None
    return f"{pin.length:.2f} for {pin.drafting.draft_tokens} draft tokens ({pin.curve.path.name})"


def _told_once(throughput: list[Found], accuracy: list[Found]) -> list[Found]:
    told = set(map(_gist, throughput))
    return throughput + [one for one in accuracy if _gist(one) not in told]


def _gist(one: Found) -> object:
    code, gist = one.finding.code, one.gist or one.finding.message
    return code if code in ("acceptance-not-real", "launch-missing") else (code, gist)
