import json
import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from models import write_models
from support import marked_processes, wait_for

from agentbench.core.service import Site
from agentbench.engines.vllm.launch import environment
from agentbench.sweep.choices import Choices
from agentbench.sweep.config import expand_config

_LONGEST_FIRST = ("real_runs", "dry_launches", "dry_verdicts", "real_comparison", "real_eval", "real_faults")


def pytest_collection_modifyitems(items):
    """A worker takes a whole file, and a long one that starts last leaves the other worker idle."""
    places = {f"test_{name}": place for place, name in enumerate(_LONGEST_FIRST)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


@pytest.fixture(scope="session")
def engine(tmp_path_factory):
    """Variables under which `vllm`, `lmcache` and `python` are those of the CPU engine."""
    folder = os.environ.get("AGENTBENCH_ENGINE")
    if not folder:
        pytest.fail("AGENTBENCH_ENGINE is not set; run `make test-engine`")
    mark = tmp_path_factory.mktemp("engine")
    yield {
        "PATH": f"{Path(folder, 'bin')}:{os.environ['PATH']}",
        "AGENTBENCH_TEST_MARK": str(mark),
    }
    wait_for(lambda: not marked_processes(mark))  # a helper process ends a moment after its parent


@pytest.fixture(scope="session")
def dry(engine, test_data, tmp_path_factory):
    """The flags and variables of a dry run."""
    folder = tmp_path_factory.mktemp("dry-files")
    flags = "--dry", "--model-config", write_models(test_data, folder / "models")
    return SimpleNamespace(flags=flags, env=engine | {"TMPDIR": str(folder)})


@pytest.fixture(scope="session")
def inside(engine, tmp_path_factory):
    """Runs a job of inside.py on each item."""

    cpu_point = expand_config("cpu", Choices())[0][0].point

    def run(job, items):
        given, got = (tmp_path_factory.mktemp(job) / name for name in ("given.json", "got.json"))
        given.write_text(json.dumps(items))
        variables = os.environ | environment(cpu_point, Site()) | engine
        subprocess.run(
            ["python", Path(__file__).with_name("inside.py"), job, given, got], env=variables, check=True
        )
        return json.loads(got.read_text())

    return run
