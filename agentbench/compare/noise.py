"""From the noise within and between runs to the margin of a ratio. Variances are of its logarithm."""

from dataclasses import dataclass
from math import exp, inf, log1p, sqrt

# Runs of one server on four B200s were this far apart, pooled over TTFT, TPOT and throughput.
RUN_SPREAD = 0.05
ERROR_RATE = 0.05
# Beside repeats, the assumed spread counts as much as this many degrees of freedom.
_ASSUMED_FREEDOM = 2
_LEAST_MARGIN = 1.001  # the last digit that is shown
_MOST_LOG_MARGIN = 50.0  # one degree of freedom can ask for more than a float holds


@dataclass(frozen=True, slots=True, order=True)
class Variance:
    value: float
    freedom: float = inf  # its degrees of freedom


@dataclass(frozen=True, slots=True)
class Noise:
    within: Variance  # as the requests show it
    repeats: Variance | None  # as the repeats show it, which includes their requests' noise
    runs_factor: float  # 1/m + 1/n, for m runs against n


@dataclass(frozen=True, slots=True)
class Standard:
    """What all the intervals of one comparison are held to."""

    run_spread: float  # the standard deviation of a figure from run to run, as a share of it
    intervals: int  # which share the error rate equally (Bonferroni)


def margin(noise: Noise, standard: Standard) -> float:
    """The interval is the ratio, divided and multiplied by this."""
    error_rate = ERROR_RATE / standard.intervals
    assumed = _sum(noise.within, Variance(log1p(standard.run_spread) ** 2 * noise.runs_factor))
    if not noise.repeats:
        return _margin(assumed, error_rate)
    # Few repeats alone give a t so large that three runs would decide less than one.
    measured = max(noise.repeats, noise.within)
    weight = noise.repeats.freedom / (noise.repeats.freedom + _ASSUMED_FREEDOM)
    both = _sum(
        Variance(weight * measured.value, measured.freedom),
        Variance((1 - weight) * assumed.value, assumed.freedom),
    )
    moderated = Variance(max(both.value, measured.value), both.freedom)
    return min(_margin(moderated, error_rate), measured_margin(noise, error_rate))


def measured_margin(noise: Noise, error_rate: float = ERROR_RATE) -> float:
    """With nothing assumed."""
    return max(_margin(variance, error_rate) for variance in (noise.within, noise.repeats) if variance)


def _sum(*parts: Variance) -> Variance:
    """With Satterthwaite's degrees of freedom."""
    value, doubt = sum(part.value for part in parts), sum(part.value**2 / part.freedom for part in parts)
    return Variance(value, value**2 / doubt if doubt else inf)


def _margin(variance: Variance, error_rate: float) -> float:
    from scipy.special import stdtrit  # slow to import, and a run of one arm never needs it

    t = float(stdtrit(min(max(variance.freedom, 1), 1e6), 1 - error_rate / 2))
    return max(exp(min(t * sqrt(variance.value), _MOST_LOG_MARGIN)), _LEAST_MARGIN)
