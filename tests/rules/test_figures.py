"""Each figure of a summary, on runs small enough to work out by hand."""

import pytest


def worker(count, **sizes):
    return {"count": count, "tp": 2, "pp": 1, "ep": 1, "dp_attn": False, "dcp": 1, "pcp": 1} | sizes


@pytest.mark.parametrize(
    ("point", "gpus"),
    [
        ({}, 8),
        ({"pcp": 2}, 16),
        ({"pp": 3, "pcp": 2}, 48),
        ({"dcp": 8, "ep": 8, "dp_attn": True}, 8),
        ({"pp": None, "pcp": None}, 8),
        ({"tp": None}, None),
        ({"workers": [worker(3, pcp=2), worker(1, pp=5)]}, 22),
        ({"workers": [worker(3, dcp=2), worker(0, tp=None)]}, 6),
        ({"workers": [worker(3), worker(1, tp=None)]}, None),
    ],
)
def test_pp_and_pcp_add_gpus_and_no_other_parallelism_does(summary, point, gpus):
    made = summary(point=point)
    per_gpu = gpus and pytest.approx(110.1 / gpus)
    assert (made["point"]["gpus"], made["throughput"]["total_tps_per_gpu"]) == (gpus, per_gpu)
