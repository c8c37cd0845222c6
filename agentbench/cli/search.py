"""`run --conc auto`"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import uvloop

from agentbench.core.text import number, tell
from agentbench.results.summary import Summary
from agentbench.runner.prepare import Job
from agentbench.runner.target import Sweep
from agentbench.search.hunt import Limits, Searched, arms_of, found_points, search


def search_capacities(
    sweep: Sweep, job: Job, clear_way: Callable[[Job, Job], dict[str, Summary]], limits: dict[str, Any]
) -> Searched:
    job = replace(job, searching=True)
    stored = found_points(sweep, arms_of(job), job.out)
    known = replace(job, planned=[replace(one, position=0) for one in stored or job.planned[:1]])
    found = uvloop.run(search(sweep, job, stored, clear_way(known, known), Limits(**limits)))
    if points := found.job.planned:
        made_up = ", on pretend GPUs" * job.target.simulates(points[0].point)
        tell(f"The search has {len(points)} points, which took {number(found.gpu_hours)} GPU-hours{made_up}.")
    return found
