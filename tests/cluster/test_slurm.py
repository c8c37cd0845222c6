"""A real Slurm of two nodes, with simulated workers behind the real vllm-router."""

import json
import os
import shutil
import signal
import subprocess

import pytest
import yaml
from support import (
    Result,
    cli,
    command,
    evaluate,
    flag,
    levels,
    offloading,
    refusal,
    run,
    run_flags,
    wait_for,
    workers,
    write_config,
    write_task,
)

pytestmark = pytest.mark.cluster


def config(folder, *rows, settings=None, **entry):
    node = {"available-cpu-dram-mib": 100_000, "gpus-per-node": 2}
    slurm = {"partition": "p", "account": "team", "time-limit": "0:10:00"} | (settings or {})
    (folder / "runners.yaml").write_text(yaml.safe_dump({"hardware": {"r": node}, "slurm": {"r": slurm}}))
    return write_config(folder, *rows, **{"framework": "simulator", "runner": "r", **entry})


def submit(slurm, *arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    words = command("run", *arguments, "--slurm", "--json")
    # Tests that run under nohup would pass on an ignored SIGHUP, which the client respects.
    return subprocess.Popen(["env", "--default-signal=HUP", *words], env=os.environ | slurm[0], **pipes)


def measuring(out):
    return wait_for(lambda: [p for p in out.glob("*/requests.jsonl") if p.stat().st_size], 60)


def jobs(slurm):
    return slurm[1]("squeue", "--noheader", "--format=%i")


def test_a_sweep_with_one_prefill_and_two_decode_workers_on_two_nodes(tmp_path, slurm):
    secret, drafts = "hf_not_to_be_stored", {"speculative": {"draft-tokens": 3}, "model-prefix": "dsv4"}
    rows = [
        {**workers(1, decode), **offloading("vllm-simple"), "spec-decoding": "mtp", "conc-list": concs}
        for decode, concs in ((2, [2, 8]), (1, [8]))
    ]
    path = config(tmp_path, *rows, multinode=True, server={"env": {"HF_TOKEN": secret}}, **drafts)
    habits = {"SBATCH_PARTITION": "shut", "SBATCH_JOB_NAME": "mine", "SQUEUE_PARTITION": "shut"}
    result = run(tmp_path, path, "--slurm", env=slurm[0] | habits, duration_s=3, timeout_s=300)
    assert (result.status, [s["point"]["gpus"] for s in result.summaries]) == (0, [3, 3, 2]), result.stderr
    assert all(state in result.stderr for state in ("PENDING", "RUNNING n[1-2]", "COMPLETED"))
    manifests = [json.loads((result.folder(place) / "point.json").read_text()) for place in range(3)]
    assert [(m["reused_server"], m["position"]) for m in manifests] == [(False, 0), (True, 1), (False, 2)]
    assert manifests[0]["slurm_job"] == manifests[1]["slurm_job"] != manifests[2]["slurm_job"]
    *steps, router = manifests[1]["commands"]
    nodes = [next(word for word in step if word.startswith("--nodelist")) for step in steps]
    assert (nodes, router[0]) == (["--nodelist=n1", "--nodelist=n1", "--nodelist=n2"], "vllm-router")
    assert [flag(step, "--role") for step in steps] == ["prefill", "decode", "decode"]
    (script,) = (result.out / "slurm").glob(f"{manifests[0]['slurm_job']}_submission.sh")
    assert {"--partition=p", "--account=team", "--time=10", "--nodes=2"} <= set(script.read_text().split())

    summary, records = result.summaries[1], result.lines("requests", 1)
    tokens, transfer = summary["tokens"], summary["transfer"]
    assert (tokens["input"], tokens["output"]) == (tokens["server_input"], tokens["server_output"])
    assert transfer["computed_tokens"] == 0 < transfer["received_tokens"]
    assert transfer["cached_tokens"] + transfer["received_tokens"] == tokens["input"]
    assert (summary["cache"]["host_share"], summary["host_tier_proven"]) == (0, True)
    assert summary["cache"]["gpu_share"] == sum(r["cached_tokens"] for r in records) / tokens["input"]
    assert summary["acceptance"]["measured"] == pytest.approx(2.49, abs=0.02)
    assert summary["throughput"]["total_tps_per_gpu"] == summary["throughput"]["total_tps"] / 3
    assert (summary["simulated"], set(levels(summary).values())) == (True, {"warning"})
    assert not [p for p in result.out.rglob("*") if p.is_file() and secret.encode() in p.read_bytes()]
    assert cli("check", result.out).returncode == 0


def test_a_cancelled_job_is_an_unfinished_point_that_resume_runs_again(tmp_path, slurm):
    arguments = (
        config(tmp_path, {**workers(1, 2), "conc-list": [1, 2]}, multinode=True),
        *run_flags(tmp_path, False, duration_s=4),
    )
    with submit(slurm, *arguments) as client:
        measuring(tmp_path / "out")
        slurm[1]("scancel", *jobs(slurm))
        stdout, stderr = client.communicate(timeout=120)
    first = Result(client.returncode, json.loads(stdout), tmp_path / "out", stderr)
    assert (first.status, first.findings(0)["unfinished"], first.findings(1)) == (
        1,
        "error",
        {"unfinished": "error"},
    )
    assert "CANCELLED" in first.message("unfinished", 1)
    assert "--resume" in refusal("run", *arguments, "--slurm", env=slurm[0])
    again = cli("run", *arguments, "--slurm", "--resume", "--json", env=slurm[0])
    assert (again.returncode, [summary["valid"] for summary in json.loads(again.stdout)]) == (0, [True, True])
    assert len(list((first.out / "attempts").iterdir())) == 2
    done = cli("run", *arguments, "--slurm", "--resume", env=slurm[0])
    assert (done.returncode, "2 of 2 points are done" in done.stderr, "job " in done.stderr) == (
        0,
        True,
        False,
    )


def test_resume_picks_up_the_job_of_a_lost_terminal(tmp_path, slurm):
    arguments = (config(tmp_path, {}, runner=None), *run_flags(tmp_path, duration_s=15))
    with submit(slurm, *arguments) as client:
        measuring(tmp_path / "out")
        client.send_signal(signal.SIGHUP)
        assert client.wait(30) == 130
    (job,) = jobs(slurm)
    assert "still write" in refusal("run", *arguments, "--resume", env=slurm[0])
    assert "other settings" in refusal("run", *arguments, "--resume", "--slurm", "--seed", 1, env=slurm[0])
    done = cli("run", "--resume", "--out", tmp_path / "out", env=slurm[0])
    (manifest,) = (tmp_path / "out").glob("**/point.json")
    assert (done.returncode, json.loads(manifest.read_text())["slurm_job"]) == (0, job), done.stderr


def test_a_point_is_replaced_only_by_a_job_that_finishes(tmp_path, slurm):
    out, path = tmp_path / "out", config(tmp_path, {"conc-list": [1, 2]})
    arguments = path, *run_flags(tmp_path, duration_s=3)

    def seeds():
        return [json.loads(file.read_text())["seed"] for file in sorted(out.glob("*/point.json"))]

    assert cli("run", *arguments, "--slurm", "--seed", 1, env=slurm[0]).returncode == 0
    with submit(slurm, *arguments, "--resume") as client:
        measuring(out / "attempts")
        slurm[1]("scancel", *jobs(slurm))
        summaries = json.loads(client.communicate(timeout=120)[0])
    assert ([levels(summary)["unfinished"] for summary in summaries], seeds()) == (["error"] * 2, [1, 1])
    assert (cli("run", "--resume", "--out", out, env=slurm[0]).returncode, seeds()) == (0, [42, 42])
    back = cli("run", *arguments, "--slurm", "--seed", 1, "--resume", env=slurm[0])
    assert (back.returncode, "job " in back.stderr, seeds()) == (0, False, [1, 1])


def test_ctrl_c_cancels_our_jobs_and_no_other(tmp_path, slurm):
    (other,) = slurm[1]("sbatch", "--parsable", "--partition=shut", "--output=/dev/null", "--wrap=true")
    rows = [{"tp": 2, "dcp-size": dcp} for dcp in (1, 2)]
    with submit(slurm, config(tmp_path, *rows, {}), *run_flags(tmp_path, duration_s=300)) as client:
        measuring(tmp_path / "out")
        client.send_signal(signal.SIGINT)
        summaries = json.loads(client.communicate(timeout=120)[0])
    left = jobs(slurm)
    slurm[1]("scancel", other)
    assert (client.returncode, left) == (130, [other])
    assert [levels(summary)["unfinished"] for summary in summaries] == ["error"] * 3


def test_a_job_that_slurm_refuses_leaves_nothing_behind(tmp_path, slurm):
    arguments = (config(tmp_path, {}, settings={"partition": "nowhere"}), *run_flags(tmp_path), "--slurm")
    done = cli("run", *arguments, env=slurm[0])
    assert (done.returncode, "Slurm refused the job" in done.stderr) == (2, True)
    assert (jobs(slurm), list((tmp_path / "out").glob("**/*.json"))) == ([], [])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"time-limit": "4:00"}, "Write minutes"),
        ({"time-limit": 30}, "alone take 60"),
        ({"options": {"nodes": 3}}, "options cannot hold nodes"),
        ({"account": "a\ntouch x"}, "line break"),
        ({"partiton": "p"}, "partition"),
    ],
)
def test_bad_settings_are_refused_before_any_job(tmp_path, slurm, settings, words):
    path = config(tmp_path, {}, settings={"time-limit": "1-00:00:00"} | settings)
    assert words in refusal("run", path, *run_flags(tmp_path, duration_s=3600), "--slurm", env=slurm[0])
    assert not (tmp_path / "out" / "slurm").exists()


def with_containers(folder, slurm, step="exit 7"):
    """There are no GPUs and no pyxis, so stand-ins keep the request, the step and the containers."""
    (programs := folder / "bin").mkdir()
    stand_ins = {
        "sbatch": f'[ -f "$1" ] && cp "$1" {folder}/asked && sed -i /--gpus/d "$1"\n'
        f'exec {shutil.which("sbatch")} "$@"',
        "srun": f'case "$*" in *--container-name=*) ;; *) exec {shutil.which("srun")} "$@";; esac\n'
        f'echo "$@" > {folder}/step\n'
        "for word; do case $word in\n"
        "  --nodelist=*) node=${word#*=};;\n"
        f"  --container-name=*) touch {folder}/$node/pyxis_${{word#*=}};;\n"
        f"esac; done\n{step}",
        "enroot": f'cd {folder}/$SLURMD_NODENAME; case $1 in list) ls;; remove) rm "$3";; esac',
    }
    for name, script in stand_ins.items():
        (programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (programs / name).chmod(0o755)
    for node in ("n1", "n2"):
        (folder / node).mkdir()
        (folder / node / "pyxis_other").touch()
    return slurm[0] | {"PATH": f"{programs}:{os.environ['PATH']}", "HF_HUB_OFFLINE": "1"}


def containers(folder):
    return [path.name for path in folder.glob("n[12]/*")]


def test_a_job_removes_its_containers_from_every_node_and_no_other(tmp_path, slurm):
    settings, entry = {"container-image": "i"}, {"framework": "sglang", "multinode": True}
    path = config(tmp_path, workers(1, 1, tp=2), settings=settings, **entry)
    # Each worker fails once both nodes have their container.
    both = f"until [ $(ls {tmp_path}/n?/pyxis_agentbench-* | wc -l) = 2 ]; do sleep 0.1; done"
    env = with_containers(tmp_path, slurm, f'case "$*" in *launch_server*) {both};; esac; exit 7')
    result = run(tmp_path, path, "--slurm", env=env)
    assert (result.findings(), containers(tmp_path)) == ({"launch-failed": "error"}, ["pyxis_other"] * 2)


def test_a_cancelled_job_removes_the_container_of_its_first_node(tmp_path, slurm):
    path = config(tmp_path, {}, settings={"container-image": "i"}, framework="vllm")
    loads = f'case "$*" in *"vllm serve"*) touch {tmp_path}/loading; exec sleep 600;; esac; exit 7'
    with submit((with_containers(tmp_path, slurm, loads),), path, *run_flags(tmp_path)) as client:
        wait_for((tmp_path / "loading").exists, 60)
        client.send_signal(signal.SIGINT)
        client.communicate(timeout=120)
    assert containers(tmp_path) == ["pyxis_other"] * 2


def test_gpus_and_the_container_come_from_the_runner(tmp_path, slurm):
    settings = {"gpu-type": "b200", "container-image": "{{ image }}", "container-mounts": ["/m:/m"]}
    path = config(tmp_path, {"tp": 2}, settings=settings, framework="vllm", image="vllm/vllm-openai:v1")
    result = run(tmp_path, path, "--slurm", env=with_containers(tmp_path, slurm))
    assert (result.status, result.findings()) == (1, {"launch-failed": "error"})
    assert "exited with status 7" in result.stderr
    assert "--gpus-per-node=b200:2" in (tmp_path / "asked").read_text()
    step = (tmp_path / "step").read_text().split()
    assert {
        "--container-image=vllm/vllm-openai:v1",
        f"--container-mounts={result.out}:{result.out},/m:/m",
    } < set(step)
    assert step[step.index("vllm") :][:3] == ["vllm", "serve", "m"]


def test_a_job_that_fails_before_its_first_point_says_why(tmp_path, slurm):
    path = config(tmp_path, {}, server={"command-prefix": "no-such-program"})
    result = run(tmp_path, path, "--slurm", env=slurm[0])
    assert (result.status, "`no-such-program` is not on PATH" in result.message("unfinished")) == (1, True)


def test_eval_runs_in_a_job_too(tmp_path, slurm):
    path, task = config(tmp_path, workers(1, 2), multinode=True), write_task(tmp_path, {"Say it.": "token"})
    flags = ("--task", task, "--max-tokens", 4, "--out", tmp_path / "out", "--slurm")
    status, result = evaluate(path, *flags, env=slurm[0], timeout_s=300)
    assert (status, result["score"], result["simulated"], result["commands"][0][0]) == (0, 1, True, "srun")
