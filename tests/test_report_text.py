"""What the report says in words: shared findings, causes, each point's command, and nights."""

import html
import json
import re
import shlex

import pytest
from aiohttp import web
from scripted import Scripted, plain
from support import cli, read_lines, run_flags
from synthetic import make_requests, write_point


def reported(folder, *flags):
    """Each section's HTML, and what the terminal was told."""
    done = cli("report", folder, *flags)
    assert done.returncode == 0, done.stderr
    sections = re.findall(r'<section id="(\w+)">(.*?)</section>', (folder / "report.html").read_text(), re.S)
    return {name: html.unescape(text) for name, text in sections}, done.stderr


def few(conc=4):
    return make_requests(lanes=conc, turns=100 // conc)


def failing(count, error="HTTP 500"):
    return [one | {"status": "failed", "error": error} if n < count else one for n, one in enumerate(few())]


def test_points_that_share_an_error_get_one_line_that_keeps_their_figures(tmp_path):
    for offload, first in (("vllm-simple", 20), ("lmcache", 30)):
        for conc in (4, 5, 6):
            write_point(tmp_path, offload, conc, failing(first + conc, f"HTTP {500 + 3 * (conc == 5)}"))
    for conc, count in ((10, 40), (4, 50)):
        write_point(tmp_path, "none", conc, failing(count, "no room"))
    write_point(tmp_path, "none", 5, few())
    page, said = reported(tmp_path)
    assert said.splitlines() == [
        "Not compared: none at 4 and 10; lmcache and vllm-simple at 4, 5 and 6 are invalid (requests-failed)."
    ]
    for text in (page["findings"], cli("export", tmp_path, "--format", "markdown").stdout.replace("\\", "")):
        assert text.count("requests-failed") == 2
        assert re.search(r"at 4, 5 and 6.*\[24 to 36\] of 100 requests failed.*HTTP \[500 or 503\]", text)
        assert re.search(r"none at 4 and 10.*\[50 / 40\] of 100 requests failed.*no room", text)
    assert "lmcache, conc 5: 35 of 100 requests failed" in page["findings"]


def test_the_table_that_ends_a_run_names_a_shared_finding_once_by_its_arm(tmp_path):
    def every_other(chat):
        return web.json_response({"error": {"message": "no"}}, status=500) if chat.number % 2 else plain(chat)

    with Scripted(every_other) as server:
        flags = run_flags(tmp_path, max_failed_share=0.99, warmup_requests=0)
        done = cli("run", *flags, "--url", server.url, "--conc", "1,4", "--offload", "none")
    assert (
        len(re.findall(r"\(none at 1 and 4\)\n  \[\d+ / \d+\] of \[\d+ / \d+\] requests", done.stdout)) == 1
    )


def test_a_cause_is_named_only_where_the_records_show_it(tmp_path):
    calm = {"kv_cache_usage_perc": 0.89, "num_requests_waiting": 0.9, "num_preemptions_total": 0}
    cases = {
        "calm": ({}, 0.41, None),
        "full": ({"kv_cache_usage_perc": 0.9}, 0.41, "The GPU cache was full (90% or more in use) for 100%"),
        "again": ({}, 0.39, "21% of prompt tokens were computed where 10% were new."),
        "queue": ({"num_requests_waiting": 1}, 0.41, "On average 1.00 requests queued while 5.00 ran."),
        "busy": ({"num_requests_waiting": 2, "num_requests_running": 19}, 0.41, None),
        "preempted": ({"num_preemptions_total": 2}, 0.41, "The server preempted 8 requests."),
        "silent": (None, 0, None),
    }
    for conc, (name, (changes, host_share, _)) in enumerate(cases.items(), 4):
        file = (
            write_point(tmp_path, "lmcache", conc, few(), host_share=host_share, variant=name)
            / "server.jsonl"
        )
        samples = [] if changes is None else read_lines(file)
        for step, sample in enumerate(samples):
            for key, value in (calm | changes).items():
                sample["values"][f"vllm:{key}"] = value * step if key.endswith("_total") else value
        file.write_text("".join(f"{json.dumps(sample)}\n" for sample in samples))
    found = dict(re.findall(r'data-arm="(\w+)".*class="words">(.*)</td>', reported(tmp_path)[0]["slow"]))
    expected = {name: why for name, (*_, why) in cases.items() if why}
    assert {name: why[: len(expected.get(name, ""))] for name, why in found.items()} == expected


@pytest.mark.parametrize(
    "sweep",
    [
        "--model deepseek-ai/DeepSeek-R1 --tp 8 --dcp=1,8 --conc 4,8 --offload none,vllm-simple,lmcache "
        "--lazy-offload --dram-gb 300 --chunk-size 2048 --repeats 2 -- --max-num-seqs 64",
        "kimik3-mi355x",
    ],
)
def test_a_rows_command_plans_that_point_alone(tmp_path, sweep):
    def planned(words):
        done = cli("plan", "--json", *words)
        assert done.returncode == 0, done.stderr
        return [item["point"] for item in json.loads(done.stdout)]

    last_of_each = {one["offload"]: one for one in planned(sweep.split()) if one["repeat"] == 1}
    for point in last_of_each.values():
        labels = {name: point[name] for name in ("key", "tp", "dcp", "lazy_offload")}
        stored = {"invocation": ["run", *sweep.split()]}
        write_point(tmp_path, point["offload"], point["conc"], few(), manifest=stored, **labels)
    commands = re.findall(r"<pre>agentbench run (.*)</pre>", reported(tmp_path)[0]["points"])
    again = [point for command in commands for point in planned(shlex.split(command))]
    assert len(again) == len(last_of_each) > 1
    assert {point["offload"]: point for point in again} == last_of_each


def test_past_three_nights_the_answer_is_of_the_latest_and_a_changed_workload_is_named(tmp_path):
    def write_night(day, seed=42):
        stored = {"started_at": f"2026-11-0{day}T02:00:00+00:00", "seed": seed}
        for offload in ("none", "lmcache"):
            write_point(tmp_path / f"n{day}", offload, 4, few(), manifest=stored)

    def compared(page):
        return set(re.findall(r" (n\d)\b", page["ratios"]))

    for day in (1, 2, 3):
        write_night(day)
    assert "trend" not in reported(tmp_path / "n1")[0]
    page, _ = reported(tmp_path)
    assert (compared(page), "workload differs" in page["trend"]) == ({"n1", "n2", "n3"}, False)
    write_night(4)
    assert compared(reported(tmp_path, "--baseline", "n2")[0]) == {"n2", "n4"}
    write_night(5, seed=7)
    page, _ = reported(tmp_path)
    assert compared(page) == {"n5"}
    assert "The workload differs between the RUNs in seed" in page["trend"]
