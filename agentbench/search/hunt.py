"""Searches the arms one after another, each on its launch."""

import contextlib
import math
from dataclasses import dataclass, field, replace
from pathlib import Path

from agentbench.core.errors import InputError
from agentbench.core.groups import grouped
from agentbench.core.text import number, tell
from agentbench.results.attempts import replacement, set_aside
from agentbench.results.bracket import Guess, Verdicts, bracket, meets_target, next_conc
from agentbench.results.folder import ATTEMPTS
from agentbench.results.summary import Summary
from agentbench.runner.prepare import Job, allow_connections
from agentbench.runner.resume import stored_points
from agentbench.runner.sweep import Session, SweepResult
from agentbench.runner.target import Sweep
from agentbench.search.budget import POINTS_KEPT, Budget
from agentbench.search.start import Forecast, forecast
from agentbench.sweep.planned import Planned

Arm = list[Planned]  # the points that were listed for it
# Points that neither met nor missed. One may be past what the server survives; a second is a fault to mend.
_MOST_UNDECIDED = 2
_OF_A_DEATH = ("process-died", "warmup-failed")
_HOPELESS = ("launch-failed", "stopped-early")


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    gpu_hours: float | None
    fresh_server: bool
    fail_fast: bool


@dataclass(frozen=True, slots=True)
class Searched:
    job: Job  # with the points that it came to
    outcome: SweepResult
    open_arms: int
    gpu_hours: float
    is_over_budget: bool


def arms_of(job: Job) -> list[Arm]:
    if any(traces[0].open_loop for traces in job.traces.values()):
        raise InputError("These traces set their own load, so --conc auto has nothing to vary. Leave it out.")
    return list(grouped(job.planned, lambda one: one.point.arm).values())


def found_points(sweep: Sweep, arms: list[Arm], out: Path) -> list[Planned]:
    """Those of these arms that have a folder, whichever command chose their concurrencies."""
    concs, points = {point.conc for point in stored_points(out).values()}, []
    for arm, conc in ((arm, conc) for arm in arms for conc in sorted(concs)):
        with contextlib.suppress(InputError):
            points.append(sweep.at_conc(arm, conc))
    return [one for one in points if (out / one.point.name).exists()]


async def search(
    sweep: Sweep, job: Job, stored: list[Planned], done: dict[str, Summary], limits: Limits
) -> Searched:
    """`done` has the summaries of those of `stored` that stand."""
    arms, found = arms_of(job), 0
    order = [arm[0].point.arm for arm in arms]
    async with Session(job, done) as session:
        hunt = _Hunt(
            sweep, job, session, limits, Budget(limits.gpu_hours), [p for p in stored if p.point.name in done]
        )
        # What was interrupted or set aside has cost its hours too.
        for folder, point in (stored_points(job.out) | stored_points(job.out, f"{ATTEMPTS}/*")).items():
            with contextlib.suppress(InputError):
                if point.arm in order:
                    hunt.budget.pay(folder)
        for place, arm in enumerate(arms):
            later = [other for other in arms[place + 1 :] if next_conc(hunt.verdicts(other[0]), None)]
            found += await hunt.follow(arm, f"arm {place + 1}/{len(arms)}", later)
            if session.interrupted.is_set() or (limits.fail_fast and found <= place):
                break
    points = sorted(hunt.points, key=lambda one: (order.index(one.point.arm), one.point.conc))
    return Searched(
        replace(job, planned=points),
        session.outcome,
        len(arms) - found,
        hunt.budget.spent_gpu_hours,
        hunt.is_over_budget,
    )


@dataclass(slots=True)
class _Hunt:
    sweep: Sweep
    job: Job
    session: Session
    limits: Limits
    budget: Budget
    points: list[Planned]
    last: dict[bool, tuple[int, Forecast | None]] = field(default_factory=dict)  # by whether the arm offloads
    is_over_budget: bool = False

    async def follow(self, arm: Arm, count: str, later: list[Arm]) -> bool:
        """Whether its capacity was found."""
        top, undecided = max(arm, key=lambda one: one.point.conc), dict[int, bool]()
        expected, fitted, guess = None, None, None
        while next_conc(verdicts := self.verdicts(top) | undecided, None):
            has_times = bool(self.job.target.profile or self._valid_folders(top))
            if fitted is None or has_times > fitted:  # it is made once more when there are real times to fit
                expected, fitted = await self._forecast(top), has_times
                guess = _within(self._guess(top, expected), verdicts)
            conc = next_conc(verdicts, guess)
            assert conc
            if not (summary := await self._measure(arm, conc, count, later, len(verdicts))):
                return False
            if meets_target(summary) is None:
                undecided[conc] = False
                is_hopeless = summary.valid or any(map(summary.has_finding, _HOPELESS))
                if is_hopeless or self.limits.fail_fast or len(undecided) == _MOST_UNDECIDED:
                    return False
        self.last[top.point.offloads] = bracket(verdicts).met or 1, expected
        return not next_conc(self.verdicts(top), None)

    def verdicts(self, of: Planned) -> Verdicts:
        own = (one.point for one in self.points if one.point.arm == of.point.arm)
        found = {point.conc: meets_target(self.session.outcome.summaries[point.name]) for point in own}
        return {conc: meets for conc, meets in found.items() if meets is not None}

    def _valid_folders(self, like: Planned) -> tuple[str, ...]:
        """Of its model on its GPUs."""
        alike = (
            one.point
            for one in self.points
            if (one.point.key, one.point.model) == (like.point.key, like.point.model)
        )
        return tuple(
            str(self.job.out / p.name) for p in alike if self.session.outcome.summaries[p.name].valid
        )

    async def _forecast(self, one: Planned) -> Forecast | None:
        if found := await forecast(self.job, one, self._valid_folders(one)):
            tell(
                f"The forecast is {found.conc} agents{'' if found.is_timed else ', with generic step times'}."
            )
        return found

    def _guess(self, one: Planned, expected: Forecast | None) -> Guess | None:
        """A forecast is mended by how far out that of a like arm was. Without one, that arm is the guess."""
        served, its_forecast = self.last.get(one.point.offloads, (None, None))
        if expected and expected.conc:
            bias = served / its_forecast.conc if served and its_forecast and its_forecast.conc else 1
            return Guess(expected.conc * bias, expected.is_timed)
        if served:
            return Guess(served, True)
        return Guess(max(conc for conc, _ in self.last.values()), False) if self.last else None

    async def _measure(self, arm: Arm, conc: int, count: str, later: list[Arm], tried: int) -> Summary | None:
        """None if it could not begin."""
        try:
            one = replace(self.sweep.at_conc(arm, conc), position=arm[0].position)
            allow_connections(conc)
        except InputError as error:
            tell(f"The search cannot continue to concurrency {conc}. {error}")
            return None
        target, budget = self.job.target, self.budget
        due = budget.gpu_hours(one, target, loads=not self.session.is_up_for(one.point))
        kept = sum(budget.gpu_hours(a[0], target, loads=not n) for a in later for n in range(POINTS_KEPT))
        if not budget.allows(due + kept * (tried >= POINTS_KEPT)):
            spent = f"{number(budget.spent_gpu_hours)} of --max-gpu-hours {budget.most_gpu_hours:g} are spent"
            rest = ", and later arms need the rest" * budget.allows(due)
            self.is_over_budget = True
            tell(f"{one.point.name} is not run: it takes about {number(due)} GPU-hours, {spent}{rest}.")
            return None
        is_reused = bool(self.session.is_up_for(one.point) and not target.url)
        if not (summary := await self.session.measure(one, count, keep=not self.limits.fresh_server)):
            return None
        folder = self.job.out / one.point.name
        budget.pay(attempt := replacement(folder) if replacement(folder).exists() else folder)
        has_died = any(map(summary.has_finding, _OF_A_DEATH)) and not self.session.interrupted.is_set()
        if has_died and is_reused and not self.session.is_up_for(one.point):
            tell("  Its server failed, which an earlier point may have caused. It gets a new launch.")
            set_aside(folder, attempt)
            return await self._measure(arm, conc, count, later, tried)
        self.points.append(one)
        tell(_verdict_line(summary))
        return summary


def _within(guess: Guess | None, verdicts: Verdicts) -> Guess | None:
    """One that the points have overtaken still says that the capacity is near them."""
    found = bracket(verdicts)
    return guess and replace(guess, conc=min(max(guess.conc, found.met or 0), found.missed or math.inf))


def _verdict_line(summary: Summary) -> str:
    slo, meets = summary.figures.slo, meets_target(summary)
    if meets is None or not slo:
        errors = ", ".join(found.code for found in summary.findings if found.level == "error")
        return f"  It says nothing of the target ({errors or 'a figure of it was not observed'})."
    if meets:
        return "  It meets the target."
    return f"  It misses {slo.tightest.condition}{', and was left early' * summary.left_early}."
