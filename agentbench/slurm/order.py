"""What a job is told to do. It travels in the job's environment, since a point may hold secrets."""

import base64
import os
import zlib

import msgspec

from agentbench.accuracy.task import Task
from agentbench.core.point import Point
from agentbench.core.scenario import Scenario
from agentbench.core.terms import NO_TERMS, Terms
from agentbench.runner.prepare import CheckOptions
from agentbench.sweep.planned import Planned, Stated

VARIABLE = "AGENTBENCH_JOB_SECRET"  # a name that is masked


class OrderedPoint(msgspec.Struct, frozen=True):
    point: Point
    scenario: Scenario
    stated: Stated
    position: int
    terms: Terms = NO_TERMS

    def planned(self) -> Planned:
        return Planned(
            point=self.point,
            scenario=self.scenario,
            stated=self.stated,
            position=self.position,
            terms=self.terms,
        )


class Order(msgspec.Struct, frozen=True, kw_only=True):
    """The points themselves, so that a config which is edited while the job waits changes nothing."""

    out: str
    host: str
    seed: int = 0
    proving: CheckOptions
    invocation: list[str]
    fail_fast: bool = False
    client_procs: int | None = None
    task: Task | None = None  # of an accuracy run
    items: list[OrderedPoint] = []
    container: tuple[str, ...] = ()
    tuning: list[str] = []  # the names of the engine's variables that the submitter had set


def pack(order: Order) -> str:
    return base64.b64encode(zlib.compress(msgspec.json.encode(order))).decode()


def unpack() -> Order:
    return msgspec.json.decode(zlib.decompress(base64.b64decode(os.environ.pop(VARIABLE))), type=Order)
