"""Traces that other processes read, and primers that go out before the last of them."""

import json
import signal
import subprocess
import sys

import psutil
import pytest
from scripted import Scripted, plain
from support import (
    call,
    cli,
    conversation,
    read_lines,
    refusal,
    run,
    run_flags,
    subagent,
    trace,
    wait_for,
    write_traces,
)

from agentbench.core.scenario import Scenario
from agentbench.replay.scheduler import Scheduler
from agentbench.workload.corpus import first_selected, load_traces, select_traces

# Three processes read any corpus, and what the primers do not need waits until a file `go` appears.
SHARED = """
import os
from agentbench.cli.main import main
from agentbench.workload import reading, shares
os.sched_getaffinity = lambda _: {0, 1, 2}
reading._FEWEST_BYTES_TO_SHARE = reading._BYTES_A_PROCESS = shares._FEWEST_BYTES_BY_LINE = 1
take_ready = reading.Reading.take_ready
reading.Reading.take_ready = lambda self: os.path.exists("go") and take_ready(self)
main()
"""
TRACES = [conversation(f"t{i}", 4, first_blocks=8 if i % 3 else 100) | {"remark": 1} for i in range(11)]
STARTS = {"start_range": [0.3, 0.9], "warmup_requests": 6, "duration_s": 0.2}


def shared(*arguments):
    return [sys.executable, "-c", SHARED, *map(str, arguments)]


def run_shared(folder, *arguments):
    return subprocess.run(shared(*arguments), cwd=folder, capture_output=True, text=True, timeout=60)


def going_on_a_primer(folder):
    return Scripted(lambda chat: (folder / "go").touch() or plain(chat), limit=2000)


def sends(scheduler, rest=None):
    sent, now_s = [], 0
    while now_s < 200:
        if scheduler.warm and rest:
            scheduler.take_all(rest)
            rest = None
        elif scheduler.warm and scheduler.window_end_s is None:
            scheduler.open(now_s)
        sent += (due := scheduler.due(now_s))
        now_s += scheduler.phase == "measure"
        for send in due:
            scheduler.complete(send, now_s)
    return sent


@pytest.mark.parametrize("settings", [{"over_long": "stop"}, {"primers": False, "max_traces": 12}])
def test_a_start_on_the_first_traces_gives_the_calls_of_a_start_on_all(tmp_path, settings):
    path = write_traces(
        tmp_path / "t.jsonl", [conversation(f"t{i}", 5, first_blocks=i % 9 + 1) for i in range(30)]
    )
    scenario = Scenario(traces=str(path), **settings)
    loaded = load_traces(scenario, 0)
    first, (used, _) = first_selected(loaded[:8], scenario, 800), select_traces(loaded, scenario, 800)
    whole = sends(Scheduler(used, scenario, 4, 7))
    assert sends(Scheduler(first, scenario, 4, 7, is_whole=False), used) == whole
    assert {send.trace.id for send in whole} > {one.id for one in first}


def test_a_bad_hash_is_refused_with_its_place_though_the_list_repeats_the_last(tmp_path):
    calls = [call(1, [1, 2, 3]), call(2, [1, 2, 3, 4, 5.5])]
    path = write_traces(tmp_path / "t.json", [trace("t", [call(0, [1]), subagent(1, "a", calls, 2)])])
    assert "got `float` - at `$.requests[1].requests[1].hash_ids[4]`" in refusal("traces", path)


@pytest.mark.slow
def test_primers_go_out_first_and_a_bad_line_found_later_leaves_nothing_in_the_way(tmp_path):
    def before_the_window(out):
        (folder,) = out.glob("*_r1")
        keys = ("lane", "play", "trace", "turn", "phase", "blocks")
        calls = [[one[key] for key in keys] for one in read_lines(folder / "requests.jsonl")]
        traces = json.loads((folder / "point.json").read_text())["traces"]
        return sorted(one for one in calls if "measure" not in one), traces | {"source": None}

    flags = ("run", *run_flags(tmp_path, [*TRACES, TRACES[0]], **STARTS), "--conc", 3)
    with going_on_a_primer(tmp_path) as server:
        refused = run_shared(tmp_path, *flags, "--url", server.url)
        assert (refused.returncode, list((tmp_path / "out").iterdir())) == (2, []), refused.stderr
        assert refused.stderr.endswith(refusal("traces", tmp_path / "traces.jsonl"))
        assert 1 <= len(server.chats) <= 3

        write_traces(tmp_path / "traces.jsonl", TRACES)
        (tmp_path / "go").unlink()
        early = run_shared(tmp_path, *flags, "--url", server.url)
        (tmp_path / "whole").mkdir()
        whole = run(tmp_path / "whole", "--url", server.url, "--conc", 3, traces=TRACES, **STARTS)
    assert (early.returncode, early.stderr.count("passed over: remark")) == (0, 1), early.stderr
    assert before_the_window(tmp_path / "out") == before_the_window(whole.out)


@pytest.mark.slow
def test_several_processes_read_a_folder_as_one_does_and_name_its_first_fault(tmp_path):
    (folder := tmp_path / "traces").mkdir()
    for number, one in enumerate(TRACES):
        write_traces(folder / f"{number:02}.json", [one])
    ours, alone = run_shared(tmp_path, "traces", folder, "--json"), cli("traces", folder, "--json")
    assert (ours.returncode, ours.stdout, ours.stderr) == (0, alone.stdout, alone.stderr)
    write_traces(folder / "04.json", [TRACES[1], {}])
    (folder / "05.json").write_text("{")
    assert run_shared(tmp_path, "traces", folder).stderr == (said := refusal("traces", folder))
    assert "04.json:1: the id 't1' is also used by" in said


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_reader_outlives_the_command(tmp_path, number):
    # Their long ids fill the pipes, so that the readers cannot finish.
    traces = [*TRACES, *(conversation(f"{i}" + "x" * 2**20, 2) for i in range(9))]
    with Scripted() as server:
        words = shared("run", *run_flags(tmp_path, traces, **STARTS), "--url", server.url)
        with psutil.Popen(words, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
            wait_for(lambda: server.chats)
            readers = process.children()
            process.send_signal(number)
            said = process.communicate(timeout=30)[1]  # which ends only once the readers have closed it too
    assert (len(readers), "Traceback" in said) == (3, False), said
    assert process.returncode == (130 if number == signal.SIGINT else -signal.SIGKILL)
