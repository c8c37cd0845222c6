"""The table of metrics, which summaries, comparisons, the gate, reports and exports all read.

A new latency takes a row in LATENCIES, and a field of its name in `Figures`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Literal

from agentbench.results.columns import Columns, Floats
from agentbench.results.summary import Figures

PERCENTS = (50, 90)  # at which a latency is compared and shown


@dataclass(frozen=True, slots=True)
class Metric:
    name: str  # its path in a summary
    label: str  # as in a sentence
    unit: Literal["ms", "tok/s"]  # as shown. A summary has seconds
    better: Literal["lower", "higher"]

    @property
    def key(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def scale(self) -> float:
        return 1e3 if self.unit == "ms" else 1

    def of(self, figures: Figures) -> float | None:
        value: float | None = attrgetter(self.name)(figures)
        return value


@dataclass(frozen=True, slots=True)
class Latency(Metric):
    seconds: Callable[[Columns], Floats]  # of each request. In tok/s, a percentile is that of these, inverted
    compared: bool = True  # else it is only in summaries and CSV
    with_cut: bool = False  # whether cut requests count too, with what had been seen of them

    def at(self, percent: int) -> Metric:
        return Metric(f"{self.name}.p{percent}", self.label, self.unit, self.better)


@dataclass(frozen=True, slots=True)
class Rate(Metric):
    tokens: Literal["output", "total"]
    per_gpu: bool = False


LATENCIES = (
    TTFT := Latency("ttft_s", "TTFT", "ms", "lower", lambda r: r.ttft_s),
    TPOT := Latency("tpot_s", "TPOT", "ms", "lower", lambda r: r.tpot_s),
    Latency("e2e_s", "E2E", "ms", "lower", lambda r: r.e2e_s, compared=False),
    STALL := Latency("stall_s", "stall", "ms", "lower", lambda r: r.stall_s, compared=False, with_cut=True),
    INTERACTIVITY := Latency("interactivity_tps", "interactivity", "tok/s", "higher", lambda r: r.token_s),
)
RATES = OUTPUT, TOTAL, PER_GPU = (
    Rate("throughput.output_tps", "throughput", "tok/s", "higher", "output"),
    Rate("throughput.total_tps", "throughput", "tok/s", "higher", "total"),
    Rate("throughput.total_tps_per_gpu", "throughput per GPU", "tok/s", "higher", "total", per_gpu=True),
)

DURATIONS = [latency for latency in LATENCIES if latency.unit == "ms"]  # a summary has their whole spread
PERCENTILES = [latency.at(percent) for latency in LATENCIES if latency.compared for percent in PERCENTS]
TIMES = [metric for metric in PERCENTILES if metric.unit == "ms"]
COMPARED = [*PERCENTILES, *RATES]
