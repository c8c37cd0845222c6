"""agentbench traces, and the files that it reads."""

import gzip
import json

import pytest
from support import call, cli, conversation, refusal, subagent, trace, write_scenario, write_traces

from agentbench.workload.public import PUBLIC

TRACES = [
    conversation("a", 3),
    trace("b", [call(0, [1]), subagent(1, "x", [call(0, [5, 6]), call(1, [5, 6, 7])], 2), call(4, [1, 2])]),
]


def describe(*arguments, **settings):
    done = cli("traces", *arguments, "--json", **settings)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) | {"source": None}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return describe(write_traces(tmp_path_factory.mktemp("clean") / "traces.jsonl", TRACES))


@pytest.fixture(scope="module")
def real(weka):
    return describe(weka)


def test_counts_include_subagents(clean):
    assert (clean["traces"], clean["subagents"], clean["requests"]) == (2, 1, 7)
    assert (clean["input_tokens"], clean["output_tokens"]) == (38 * 64 + 70, 56)
    assert clean["ideal_hit_rate"] == 21 / 38


@pytest.mark.slow
def test_the_public_traces_give_their_known_values(real):
    assert (real["traces"], real["traces_with_subagents"], real["requests"]) == (393, 12, 26_419)
    assert (real["input_tokens"], real["output_tokens"]) == (3_250_129_412, 11_593_508)
    assert (real["reused_blocks"], real["blocks"]) == (48_902_496, 50_770_150)
    assert real["request_input_tokens"]["max"] == 880_502
    for key, shown in PUBLIC.items():
        found = {name: real[key][name] for name in shown} if isinstance(shown, dict) else real[key]
        assert found == pytest.approx(shown, rel=1e-4)


@pytest.mark.slow
def test_generated_traces_resemble_the_public_ones(real):
    generated = describe()
    for key in ("request_input_tokens", "request_output_tokens", "pause_s", "trace_requests"):
        for statistic in ("p50", "p90"):
            assert generated[key][statistic] == pytest.approx(real[key][statistic], rel=0.2), (key, statistic)
    assert generated["ideal_hit_rate"] == pytest.approx(real["ideal_hit_rate"], abs=0.01)
    assert generated["traces_with_subagents"] == real["traces_with_subagents"]


@pytest.mark.slow
def test_the_seed_fixes_the_generated_traces():
    assert describe("--seed", 1) == describe("--seed", 1) != describe("--seed", 2)


def test_a_file_saved_on_windows_and_a_folder_read_alike(tmp_path, clean):
    windows = tmp_path / "TRACES.JSONL"
    windows.write_bytes(b"\xef\xbb\xbf" + "\r\n\r\n".join(map(json.dumps, TRACES)).encode())
    (folder := tmp_path / "folder").mkdir()
    for one in TRACES:
        (folder / f"{one['id']}.json").write_text(json.dumps(one, indent=2))
    assert describe(windows) == describe(folder) == clean


def test_a_gzipped_file_with_further_keys_and_no_scope_reads_alike_with_one_note(tmp_path, clean):
    more = json.loads(json.dumps(TRACES).replace('"api_time"', '"region": 1, "api_time"'))
    del more[0]["hash_id_scope"]
    more[1] |= {"hash_id_scope": "global", "team": "x"}
    (path := tmp_path / "t.jsonl.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, more)).encode()))
    done = cli("traces", path, "--json")
    assert json.loads(done.stdout)["fingerprint"] == clean["fingerprint"]
    assert done.stderr.count("Unknown keys were passed over: region, team.") == 1
    assert "Skipped: 1 traces' sharing with other traces" in done.stderr
    path.write_bytes(path.read_bytes()[:-20])
    assert "t.jsonl.gz: cannot be read" in refusal("traces", path)


def test_a_conversion_keeps_the_workload_and_no_name_and_writes_over_nothing(tmp_path, clean):
    named = json.dumps(TRACES).replace('"m"', '"MARK"').replace('"x"', '"MARK"').replace('"b"', '"MARK"')
    path, out = write_traces(tmp_path / "t.jsonl", json.loads(named)), tmp_path / "out"
    describe(path, "--out", out)
    assert describe(out) == clean | {"fingerprint": describe(out)["fingerprint"]}
    assert ([file.name for file in out.iterdir()], "MARK" in (out / "traces.jsonl").read_text()) == (
        ["traces.jsonl"],
        False,
    )
    assert "nothing is written over" in refusal("traces", path, "--out", out)
    path.write_text(path.read_text() + "{\n")
    assert "t.jsonl:3" in refusal("traces", path, "--out", tmp_path / "other")
    assert not any((tmp_path / "other").iterdir())


def test_it_tells_the_cache_that_so_many_agents_need_and_what_few_sessions_mean(tmp_path):
    """Each agent comes back to its 6,400 tokens after all the others have been served."""
    path = write_traces(tmp_path / "t.jsonl", [trace("a", [call(10 * n, range(100)) for n in range(2000)])])
    done = cli("traces", path, "--conc", 50, "--json")
    assert json.loads(done.stdout)["needed_tokens"] == [pytest.approx(50 * 6400, rel=0.06)]
    assert "50 agents replay only 1 session." in done.stderr
    assert "public p50" in cli("traces", path, "--conc", 400).stdout


def test_a_hub_data_set_is_read_from_the_hub_s_cache(tmp_path, clean):
    repository, commit = tmp_path / "datasets--owner--name", "a" * 40
    (repository / "snapshots" / commit).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    write_traces(repository / "snapshots" / commit / "traces.jsonl", TRACES)
    offline = {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    assert describe("hf://owner/name", env=offline) == clean
    assert "hf://owner/other: cannot be fetched" in refusal("traces", "hf://owner/other", env=offline)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"max_turns": 2}, {"traces": 2, "requests": 4}),
        ({"max_context_tokens": 700}, {"traces": 1, "traces_left_out": 1}),
        ({"max_context_tokens": 700, "over_long": "stop"}, {"traces_stopped": 1, "requests": 6}),
        ({"max_traces": 1, "output_tokens": 100}, {"traces": 1, "output_tokens": 300}),
    ],
)
def test_a_scenario_selects_and_cuts(tmp_path, settings, expected):
    path = write_traces(tmp_path / "traces.jsonl", TRACES)
    assert describe(path, "--scenario", write_scenario(tmp_path, **settings)).items() >= expected.items()


@pytest.mark.parametrize(
    ("second_line", "words"),
    [
        ('{"id": "b", "requests": [', "not a usable WEKA trace"),
        (json.dumps(TRACES[0]), "also used by"),
        (json.dumps(trace("b", [call(0, [1], hashIds=[2])])), "unknown field `hashIds`"),
        (json.dumps(trace("b", [call(0, [1], out=-1)])), "requests[0].out"),
        (json.dumps(trace("b", [call(0, [1])], hash_id_scope="mine")), "not 'local' or 'global'"),
        (json.dumps(trace("b", [call(n, [1], api_time=6000) for n in range(3)])), "not in seconds"),
        (json.dumps(trace("b", [])), "no top-level call"),
    ],
)
def test_a_broken_trace_is_refused_with_its_line(tmp_path, second_line, words):
    path = tmp_path / "traces.jsonl"
    path.write_text(f"{json.dumps(TRACES[0])}\n{second_line}\n")
    message = refusal("traces", path)
    assert f"{path}:2" in message
    assert words in message


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("grace-s: 1\nduraton-s: 5\n", ":2: unknown key duraton-s. Did you mean duration-s?"),
        ("grace-s: 1\ngrace-s: 2\n", ":2: not valid YAML: grace-s is given twice"),
        ("\nduration-s: -1\n", ":2: duration-s: expected a number > 0"),
        ("start-range:\n\t- 0\n", "There is a tab here"),
        ("duration-s: 1h\n", ":1: duration-s: expected a number, got text"),
        ("name: " + "[" * 50 + "]" * 50, "40 levels"),
        ("name: &a [*a]", "1,000,000 values"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_scenario_is_refused_with_its_line(tmp_path, text, words):
    (path := tmp_path / "mine.yaml").write_text(text)
    assert words in refusal("traces", "--scenario", path)
