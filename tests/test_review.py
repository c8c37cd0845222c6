"""agentbench check on a checkout of InferenceX."""

import contextlib
import json
import shutil
from functools import partial

import pytest
from checkouts import (
    KEY,
    LAUNCHER,
    LIBRARY,
    RECIPE,
    SCRIPT,
    VLLM,
    entry,
    grave,
    make_checkout,
    review,
    row,
    write,
)
from support import cli, offloading, refusal

from agentbench.engines import READERS
from agentbench.inferencex.outcome import READ_BY_RULES
from agentbench.offload import BACKENDS
from agentbench.shell.command import EngineCommand, Unreadable, parse_launch

ROWS = (
    row(),
    row(**offloading("vllm-simple"), **{"dcp-size": 8}),
    row(**offloading("lmcache", version="0.5.3")),
)
SGLANG = """length_for() { case "$1:$2" in dsv4:3) echo 2.49 ;; *) return 1 ;; esac; }
if [ "${EVAL_ONLY:-false}" != true ]; then
    export SGLANG_SIMULATE_ACC_LEN=$(length_for "$MODEL_PREFIX" 3)
    export SGLANG_SIMULATE_ACC_TOKEN_MODE=real-draft-token
fi
python3 -m sglang.launch_server --model-path "$MODEL" --speculative-algorithm EAGLE --speculative-num-steps 3
"""
TRT = """cat > extra.yaml <<EOF
max_batch_size: $CONC
speculative_config:
  decoding_type: MTP
  max_draft_len: 3
EOF
AL=2.49
[ "$EVAL_ONLY" = true ] || export TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS=$(echo "$AL - 1" | bc)
mpirun -n 1 trtllm-serve "$MODEL" --config extra.yaml
"""
ATOM = """RATE=$(awk -v al=2.49 -v k=3 'BEGIN { printf "%.4f", (al - 1) / k }')
ARGS="--method mtp --num-speculative-tokens 3"
if [ "$EVAL_ONLY" = false ]; then ARGS+=" --spec-decode-acceptance-rate $RATE"; fi
python -m atom.entrypoints.openai_server --model "$MODEL" $ARGS
"""
WHERE = """where() { python3 -c 'from sys import *; print(__import__(argv[1], fromlist="x").__file__)' $1; }
AT=$(where vllm.envs)
"""
APPEND = """python3 -c 'import sys; open(sys.argv[1], "a").write("FAST = True")'"""
NOT_REAL, UNFOLLOWED = {("error", "acceptance-not-real")}, {("unknown", "launch-unknown")}
PINNED = {"method": "mtp", "num_speculative_tokens": 3}


def test_a_compliant_checkout_passes_with_its_runner_s_script_or_without(tmp_path):
    root = make_checkout(tmp_path, {KEY: entry(*ROWS)})
    assert review(root)[:2] == (0, [])
    shutil.rmtree(root / "runners")
    status, findings, said = review(root)
    assert (status, findings, "1 pass, 0 fail, 0 unknown" in said) == (0, [], True)


@pytest.mark.parametrize(
    ("old", "new", "code", "words", "concs"),
    [
        ("# before", '[ "$CONC" -gt 4 ] && SPEC=()', "label-contradicted", "does not speculate", [8, 16]),
        ('[ "$EVAL_ONLY" = true ]', "false", "acceptance-not-real", "accuracy run", [1, 4, 8, 16]),
        (
            "LMCacheMPConnector",
            "SimpleCPUOffloadConnector",
            "label-contradicted",
            "has vllm-simple",
            [1, 4, 8, 16],
        ),
        ('"$DCP_SIZE"', "$((CONC > 8 ? 4 : DCP_SIZE))", "label-contradicted", "has DCP 4", [16]),
        ("K=2 LENGTH", "K=1 LENGTH", "acceptance-not-golden", "2.27; the golden value is 1.79", [8, 16]),
        ("LENGTH=2.49", "LENGTH=2.97", "acceptance-not-golden", "thinking off", [1, 4]),
        ("lmcache==0.5.3", "lmcache==0.4.5", "label-contradicted", "installs 0.4.5", [1, 4, 8, 16]),
        (" / TP))", "))", "dram-over-limit", "13,416 GB", [1, 4, 8, 16]),
        (" / TP))", " / 7))", "dram-off-budget", "1,917 GB", [1, 4, 8, 16]),
        (
            "--max-num-seqs",
            "--hf-overrides '{\"index_topk\": 4}' --max-num-seqs",
            "model-overridden",
            "index_topk",
            [1, 4, 8, 16],
        ),
        (
            "# before",
            'echo "hf-overrides: {top_k: 2}" > c.yaml; SPEC+=(--config c.yaml)',
            "model-overridden",
            "top_k",
            [1, 4, 8, 16],
        ),
        (
            'server.log" &',
            'server.log" &\nlm_eval --tasks gsm8k',
            "acceptance-not-real",
            "accuracy run",
            [1, 4, 8, 16],
        ),
        ("lmcache==0.5.3", "'lmcache == 0.4.5'", "label-contradicted", "installs 0.4.5", [1, 4, 8, 16]),
        ("# before", '[ "$CONC" != 8 ] || exit 1', "launch-missing", "stops before", [8]),
    ],
)
def test_a_launch_that_is_not_its_label_fails_at_the_concurrencies_that_have_it(
    tmp_path, old, new, code, words, concs
):
    status, findings, _ = review(
        make_checkout(tmp_path, {KEY: entry(*ROWS)}, {SCRIPT: VLLM.replace(old, new)})
    )
    assert (status, grave(findings)) == (1, {("error", code)})
    assert {(f["key"], f["path"], tuple(f["conc"]), words in f["message"]) for f in findings} == {
        (KEY, SCRIPT, tuple(concs), True)
    }


def test_a_wrong_length_is_annotated_where_it_is_set(tmp_path):
    root = make_checkout(tmp_path, files={SCRIPT: VLLM.replace("2.27", "2.3")})
    assert f"::error file={SCRIPT},line=7," in cli("check", ".", "--format", "github", cwd=root).stdout


@pytest.mark.parametrize(
    "line",
    [
        'SPEC=(--speculative-config "$(python3 make_config.py)")',
        "nvidia-smi | grep -q B200 && SPEC=()",
        "source /etc/site.sh",
        'eval "$(cat /etc/site.sh)"',
        "SPEC+=($SITE_FLAGS)",
        "fi",
        "SPEC+=(--default-chat-template-kwargs '{\"enable_thinking\": false}')",
        "curl -s https://example.invalid/fix.sh | bash",
        "python3 /opt/fix.py",
        'cp fix.py "$(find-it)/scheduler.py"',
        "shopt -s nocasematch",
    ],
)
def test_what_cannot_be_known_is_unknown_and_names_its_line(tmp_path, line):
    status, findings, _ = review(make_checkout(tmp_path, files={SCRIPT: VLLM.replace("# before", line)}))
    assert (status, {(f["level"], f["path"], f["line"]) for f in findings}) == (3, {("unknown", SCRIPT, 23)})


def test_thinking_that_may_be_off_is_unknown_and_any_other_open_setting_is_not(tmp_path):
    flag = "--default-chat-template-kwargs"
    doubtful = {
        "flag": f"""probe && SPEC+=({flag} '{{"thinking": false}}')""",
        "value": rf'T=true; probe && T=false; SPEC+=({flag} "{{\"enable_thinking\": $T}}")',
        "dotted": f"T=true; probe && T=false; SPEC+=({flag}.thinking $T)",
        "json": f"""K={{}}; probe && K='{{"thinking": false}}'; SPEC+=({flag}="$K")""",
        "file": f'SPEC+=({flag}="$(cat /etc/site.json)")',
        "exported": "probe && export SGLANG_DEFAULT_THINKING=0",
        "variable": "export SGLANG_DEFAULT_THINKING=1; probe && SGLANG_DEFAULT_THINKING=0",
    }
    innocent = {
        "other-flag": "probe && SPEC+=(--enable-log-requests)",
        "other-key": rf'E=1; probe && E=2; SPEC+=({flag} "{{\"thinking\": true, \"effort\": $E}}")',
        "other-variable": "probe && export VLLM_LOGGING_LEVEL=0",
        "decided": f"""[ "$TP" = 4 ] && SPEC+=({flag} '{{"thinking": false}}')""",
    }
    lines = doubtful | innocent
    files = {SCRIPT.replace("vllm", name): VLLM.replace("# before", line) for name, line in lines.items()}
    root = make_checkout(tmp_path, {name: entry(framework=name) for name in lines}, files)
    assert {(f["key"], f["level"]) for f in review(root)[1]} == {(name, "unknown") for name in doubtful}
    assert review(root, "--thinking", "on", "--key", "value")[:2] == (0, [])


def test_nothing_that_a_reader_asks_of_a_launch_is_taken_for_harmless(monkeypatch):
    asked = {name for r in READERS.values() for name in (*r.dcp_flags, *r.settings_flags, *r.variables)}
    for method in ("given", "has", "variable", "transfer_values"):
        real = getattr(EngineCommand, method)
        monkeypatch.setattr(
            EngineCommand, method, lambda c, name, real=real: asked.add(name) or real(c, name)
        )
    for engine, reader in READERS.items():
        launch = parse_launch(engine, ["--method", "mtp", "--speculative-algorithm", "EAGLE"], {})
        reader.speculation(launch, None)
        reader.tiers(launch)
        for backend in BACKENDS.values():
            with contextlib.suppress(Unreadable):
                backend.read_budget(launch, 8)
    assert {name for name in asked if not READ_BY_RULES.search(name)} == set()


@pytest.mark.parametrize(("framework", "script"), [("sglang", SGLANG), ("trt", TRT), ("atom", ATOM)])
def test_each_engine_s_script_is_followed(tmp_path, framework, script):
    name = SCRIPT.replace("vllm", framework)
    root = make_checkout(tmp_path, {KEY: entry(framework=framework, image="lmsysorg/sglang:v1")})
    assert review(write(root, {name: "\ufeff" + script.replace("\n", "\r\n")}))[:2] == (0, [])
    assert grave(review(write(root, {name: script.replace("2.49", "2.54")}))[1]) == {
        ("error", "acceptance-not-golden")
    }


def multinode(*settings, **keys):
    worker = {"num-worker": 1, "tp": 8, "ep": 1, "dp-attn": False}
    workers = {"prefill": worker | {"additional-settings": list(settings)}, "decode": worker}
    return entry({"spec-decoding": "mtp", "conc-list": [1, 2], **workers}, multinode=True, **keys)


def vllm_recipe(**keys):
    roles = {"prefill": PINNED | {"num_speculative_tokens": 1}, "decode": PINNED | keys}
    return {
        "name": "r",
        "backend": {"vllm_config": {r: {"speculative-config": json.dumps(c)} for r, c in roles.items()}},
    }


def sglang_recipe(length):
    env = {"SGLANG_SIMULATE_ACC_LEN": length, "SGLANG_SIMULATE_ACC_TOKEN_MODE": "real-draft-token"}
    decode = {"speculative-algorithm": "EAGLE", "speculative-num-steps": 3}
    return {"backend": {"decode_environment": env if length else {}, "sglang_config": {"decode": decode}}}


def trt_recipe(forced):
    decode = {"speculative_config": {"decoding_type": "MTP", "max_draft_len": 3}}
    env = {"TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS": forced, "OTHER": 1}
    return {"backend": {"decode_environment": env, "trtllm_config": {"decode": decode}}}


def test_each_form_of_recipe_is_read_and_decode_decides(tmp_path):
    inject = ("SYNTHETIC_ACCEPTANCE=true", "SYNTHETIC_ACCEPTANCE_LENGTH=2.49")
    twin = "EVAL_CONFIG_FILE=recipes/mine/real.yaml"
    steps = {"backend": {"sglang_config": {"decode": {"speculative-num-steps": [3, 2]}}}}
    zipped = {"base": sglang_recipe(None), "zip_override_a": steps}
    cases = {  # the recipe, its selector, its settings, and the error
        "injected": (vllm_recipe(), "", inject, None),
        "injected-for-3": (vllm_recipe(num_speculative_tokens=2), "", inject, "acceptance-not-golden"),
        "not-injected": (vllm_recipe(), "", inject[1:], "acceptance-not-golden"),
        "with-a-twin": (sglang_recipe("2.49"), "", (twin,), None),
        "without-a-twin": (sglang_recipe("2.49"), "", (), "acceptance-not-real"),
        "edited-by-the-runner": (trt_recipe("1.49"), "", (), None),
        "not-minus-1": (trt_recipe("2.49"), "", (), "acceptance-not-golden"),
        "zipped-0": (zipped, ":zip_override_a[0]", inject, None),
        "zipped-1": (zipped, ":zip_override_a[1]", inject, "acceptance-not-golden"),
    }
    entries = {
        key: multinode(f"CONFIG_FILE=recipes/mine/{key}.yaml{case[1]}", *case[2])
        for key, case in cases.items()
    }
    files = {RECIPE.replace("r.yaml", f"{key}.yaml"): case[0] for key, case in cases.items()}
    entries["elsewhere"] = multinode("CONFIG_FILE=recipes/theirs/r.yaml")
    files[RECIPE.replace("r.yaml", "real.yaml")] = sglang_recipe(None)
    findings = review(make_checkout(tmp_path, entries, files))[1]
    expected = {(key, case[3]) for key, case in cases.items() if case[3]} | {("elsewhere", "launch-unknown")}
    assert {(found["key"], found["code"]) for found in findings} == expected


def test_the_rest_of_the_checklist(tmp_path):
    fixed = {
        "fixed-seq-len": [
            {"isl": 1024, "osl": 1024, "search-space": [{"tp": 8, "spec-decoding": "mtp", "conc-list": [4]}]}
        ]
    }
    entries = {KEY: entry(image="rocm/vllm-dev:nightly"), "fixed": entry(scenarios=fixed)}
    root = make_checkout(tmp_path, entries, {SCRIPT.replace("agentic", "fixed_seq_len"): VLLM})
    expected = {(KEY, "image-not-upstream"), ("fixed", "deprecated"), ("fixed", "acceptance-not-real")}
    assert {(found["key"], found["code"]) for found in review(root)[1]} == expected
    write(root, {"mine.yaml": [{"model-prefix": "DSV4", "scenario": "agentic-coding"}]})
    findings = review(root, "--deprecations", "mine.yaml")[1]
    assert [found["key"] for found in findings if found["code"] == "deprecated"] == [KEY]


@pytest.mark.parametrize(
    "line",
    [
        "patch -p1 < fix.diff",
        "sed -i s/a/b/ /usr/lib/python3/site-packages/vllm/x.py",
        "pip install --force-reinstall https://example.invalid/vllm-0.1-py3-none-any.whl",
        "python3 - <<E\nimport vllm, pathlib\npathlib.Path(vllm.__file__).write_text('')\nE",
        'AT=$(python3 -c "import vllm; print(vllm.__path__[0])"); echo x >> "$AT/envs.py"',
        'cp fix "$(pip show vllm | cut -d" " -f2)/vllm/"',
        "python3 benchmarks/fix.py",
        "curl https://example.invalid/x.py -o /usr/lib/python3/dist-packages/vllm/x.py",
        "timeout 60 perl -pi -e s/a/b/ /vllm-workspace/vllm/x.py",
        "cd /vllm-workspace && git cherry-pick FETCH_HEAD",
        "git clone https://example.invalid/me/vllm.git /tmp/src; pip install -e /tmp/src",
        "export PYTHONPATH=$PWD/benchmarks/site",
        "install_with_pip vllm==0.9",
    ],
)
def test_a_patch_needs_a_waiver_that_names_it(tmp_path, line):
    files = {
        SCRIPT: VLLM.replace("# before", line),
        "docs/waiver/1.md": f"{KEY}-other",
        "benchmarks/fix.py": "import vllm\nopen(vllm.__file__, 'a').write('x')\n",
        "benchmarks/site/sitecustomize.py": "",
        "benchmarks/lib.sh": LIBRARY + 'install_with_pip() { pip install "$@"; }\n',
    }
    root = make_checkout(tmp_path, files=files)
    assert [(f["level"], f["code"], f["path"]) for f in review(root)[1]] == [
        ("error", "engine-patched", SCRIPT)
    ]
    status, (found,), _ = review(write(root, {"docs/waiver/2.md": f"Covers `{KEY}`."}))
    assert (status, found["level"], "docs/waiver/2.md" in found["message"]) == (0, "warning", True)


def test_a_write_into_the_engine_counts_however_its_place_was_found(tmp_path):
    sure = {
        "argument": f'{WHERE}{APPEND} "$AT"',
        "variable": WHERE + """F=$AT python3 -c 'import os; open(os.environ["F"], "r+").write("x")'""",
        "as-root": WHERE + 'echo x | sudo tee -a "$AT"',
        "in-place": WHERE + 'awk -i inplace 1 "$AT"',
        "found": "AT=$(find / -path '*/vllm/envs.py' | head -1)\necho x >> $AT",
        "site": "AT=$(python3 -c 'import site; print(site.getsitepackages()[0])')\ncp fix $AT/vllm/",
        "at-once": "python3 -c \"import sys; open(__import__(sys.argv[1]).__file__, 'w')\" vllm",
    }
    doubtful = {
        "any-program": f'AT=$(whereabouts vllm.envs)\n{APPEND} "$AT"',
        "passed-on": 'AT=$(whereabouts vllm)\nTO=$(echo "$AT" | rev)\necho x > "$TO"',
        "any-code": f'AT=$(whereabouts)\n{APPEND} "$AT/envs.py"',
    }
    innocent = {
        "only-read": f'{WHERE}grep FAST "$AT" > results/fast; cp "$AT" results/\n{APPEND} results/notes',
        "version": 'V=$(vllm --version)\necho "$V" > "results/$V.txt"',
        "own-notes": """python3 -c 'import sysconfig as s; open("notes", "w").write(s.get_platform())'""",
        "another-place": f'AT=$(scratch-folder)\n{APPEND} "$AT/notes"',
    }
    lines = sure | doubtful | innocent
    files = {SCRIPT.replace("vllm", name): VLLM.replace("# before", line) for name, line in lines.items()}
    findings = review(make_checkout(tmp_path, {name: entry(framework=name) for name in lines}, files))[1]
    expected = dict.fromkeys(sure, "error") | dict.fromkeys(doubtful, "unknown")
    assert {f["key"]: f["level"] for f in findings if f["code"] == "engine-patched"} == expected
    assert len(findings) == len(expected)


def test_ordinary_set_up_is_no_patch(tmp_path):
    lines = """F=$(mktemp); echo "a: 1" > "$F"; sed -i s/1/2/ "$F" /etc/hosts
        python3 -c "import vllm; open('results/version', 'w').write(vllm.__version__)"
        curl -LsSf https://astral.sh/uv/install.sh | sh; ls /vllm-workspace; git checkout main"""
    assert review(make_checkout(tmp_path, files={SCRIPT: VLLM.replace("# before", lines)}))[:2] == (0, [])


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("srun ", "srun --container-image=ghcr.io#me/fork:1 ", {("error", "label-contradicted")}),
        ("srun ", "srun --container-image=docker.io#vllm/vllm-openai:v1 --container-mounts=/a:/b ", set()),
        ("srun ", "srun --container-mounts=/a:/b,/x.py:/vllm-workspace/x.py ", {("error", "engine-patched")}),
        ("srun ", "srun bash -c 'pip install vllm==0.9'; srun ", {("error", "engine-patched")}),
        ("    JOB=", "    git apply for-srt-slurm.diff; JOB=", set()),
        ("    JOB=", '    sed -i s/2.49/4/ "$CONFIG_FILE"; JOB=', {("unknown", "acceptance-unknown")}),
        ('.py" "${CONFIG_FILE%%:*}"', '.py" other.yaml', {("error", "acceptance-not-golden")}),
        ("s/^name:.*/name: $RUNNER_NAME/", "s|v1|v2|", {("error", "label-contradicted")}),
    ],
)
def test_what_a_runner_does_to_a_job_counts(tmp_path, old, new, expected):
    inject = ("SYNTHETIC_ACCEPTANCE=true", "SYNTHETIC_ACCEPTANCE_LENGTH=2.49")
    entries = {KEY: entry(), "multinode": multinode("CONFIG_FILE=recipes/mine/r.yaml", *inject)}
    recipe = vllm_recipe() | {"model": {"container": "vllm/vllm-openai:v1"}}
    files = {RECIPE: recipe, "runners/launch_b200-x.sh": LAUNCHER.replace(old, new)}
    assert grave(review(make_checkout(tmp_path, entries, files))[1]) == expected


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("vllm serve", "probe && my-server || vllm serve"),
        ("vllm serve", "vllm serve --config /etc/site.yaml"),
        ("$K$SYNTHETIC", r"$K$SYNTHETIC, \"disable_by_batch_size\": 4"),
        ("lmcache==0.5.3", "git+https://example.invalid/LMCache@dev"),
    ],
)
def test_a_launch_that_may_be_another_does_not_pass(tmp_path, old, new):
    script = VLLM.replace(old, new).replace(" &\n", "\n") + "run_client\n"
    assert review(make_checkout(tmp_path, {KEY: entry(*ROWS)}, {SCRIPT: script}))[0] == 3


def launched_by(root, launchers, files, make_entry):
    """The grave findings under each of these runner's scripts."""
    cases = "".join(f"k{n})\n{text}\n;;\n" for n, text in enumerate(launchers))
    entries = {f"k{n}": make_entry(framework=f"k{n}") for n in range(len(launchers))}
    files = files | {"runners/launch_b200-x.sh": f"case $FRAMEWORK in\n{cases}esac\n"}
    findings = review(make_checkout(root, entries, files))[1]
    return {text: grave(f for f in findings if f["key"] == f"k{n}") for n, text in enumerate(launchers)}


def test_a_wrapper_does_not_end_the_trail(tmp_path):
    wrappers = (
        "env -u X",
        "env -i A=b",
        "timeout -s KILL $T",
        "nohup nice -n 5",
        "exec env",
        "command time -p",
    )
    expected = {f"{wrapper} srtctl apply -f $CONFIG_FILE": NOT_REAL for wrapper in wrappers}
    expected["[ $EVAL_ONLY = true ] && env sed -i /ACC_LEN/d $CONFIG_FILE; srtctl apply -f $CONFIG_FILE"] = (
        set()
    )
    for other in ("command -v", "timeout 5 pgrep -f", "env -C elsewhere"):
        expected[f"{other} srtctl apply -f $CONFIG_FILE"] = UNFOLLOWED
    make_entry = partial(multinode, "CONFIG_FILE=recipes/mine/r.yaml")
    assert launched_by(tmp_path, expected, {RECIPE: sglang_recipe("2.49")}, make_entry) == expected


def test_a_length_counts_only_if_it_reaches_the_job_and_its_container(tmp_path):
    name, inner = "SGLANG_SIMULATE_ACC_LEN", "benchmarks/inner.sh"
    files = {
        inner: f'[ "$MODEL_PREFIX" = other ] && export {name}=3\n{SGLANG.splitlines()[-1]}\n',
        "benchmarks/job": f'#!/bin/bash\n#SBATCH -N 2\nsrun "$@" bash {inner}\n#SBATCH --export=NONE\n',
        "benchmarks/bare": f"#!/bin/bash\n#SBATCH --export=NONE\nbash {inner}\n",
        "benchmarks/boxed.slurm": f"""PASS=(-e MODEL -e MODEL_PREFIX=\\$MODEL_PREFIX "$@")
            srun bash -c "exec docker run --name \\$SLURM_JOB_ID ${{PASS[*]}} $IMAGE bash -lc /w/{inner}" """,
        "benchmarks/prefill": "sglang serve --model-path m --disaggregation-mode prefill",
    }
    reaching = (
        'JOB=$(sbatch --parsable -N 2 --output x.sh benchmarks/job); [ -n "$JOB" ]',
        "env -u OTHER timeout 60 sbatch --export=ALL,A=b benchmarks/job",
        f"sbatch --export MODEL_PREFIX,{name} benchmarks/job",
        "sbatch --export=ALL benchmarks/bare",
        "sbatch -D benchmarks --wrap 'bash inner.sh'",
        f"sbatch <<E\n#!/bin/bash\nbash {inner}\nE",
        f"sbatch benchmarks/boxed.slurm -e {name}",
        "sbatch benchmarks/prefill; sbatch benchmarks/job",
        f"env -u {name} bash -c '[ $EVAL_ONLY = true ] || export {name}=${{{name}-2.49}}; bash {inner}'",
    )
    lost = (
        f"env -u {name} bash {inner}",
        f"env -i bash {inner}",
        f"env -u {name} sbatch benchmarks/job",
        f"sbatch benchmarks/job env -u {name}",
        "sbatch --export=MODEL_PREFIX benchmarks/job",
        "sbatch benchmarks/bare",
        "SBATCH_EXPORT=NONE sbatch benchmarks/job",
        "sbatch benchmarks/boxed.slurm",
        "bash benchmarks/boxed.slurm",
        f"srun -N 1 -n 1 docker run -e MODEL_PREFIX i bash {inner}",
        f"probe && D=docker || D='sudo docker'; $D run --entrypoint bash -e MODEL_PREFIX i -c {inner}",
    )
    unfollowed = (
        "sbatch /opt/site/job",
        "sbatch --test-only benchmarks/job",
        "sbatch $(site-options) benchmarks/job",
        "O=(); probe && O=(--export=NONE); sbatch ${O[@]} benchmarks/job",
        "sbatch benchmarks/boxed.slurm --env-file /etc/site",
        "sbatch benchmarks/boxed.slurm --privileged $(site-options)",
        f"O=(); probe && O=(-e LENGTH); docker run ${{O[@]}} i bash {inner}",
        f"docker exec server bash {inner}",
    )
    expected = {line: set() for line in reaching} | dict.fromkeys(unfollowed, UNFOLLOWED)
    expected |= {line: {("error", "acceptance-not-golden")} for line in lost}
    # The job's own steps have its --export too.
    expected[f"sbatch --export=NONE --wrap 'export {name}=2.49; srun bash {inner}'"] = {
        ("unknown", "acceptance-unknown")
    }
    exports = f'[ "$EVAL_ONLY" = true ] || export {name}=2.49\n'
    expected = {exports + line: found for line, found in expected.items()}
    assert launched_by(tmp_path, expected, files, entry) == expected


def test_a_length_that_is_left_outside_a_container_is_named_where_the_rest_is_unknown(tmp_path):
    name = "SGLANG_SIMULATE_ACC_LEN"
    for passed in ("OTHER", name):
        script = f"export {name}=2.49\ndocker run -e {passed} i bash -c 'eval $(python3 flags.py)'"
        findings = review(make_checkout(tmp_path / passed, files={SCRIPT: script}))[1]
        assert [(f["level"], name in f["message"]) for f in findings] == [("unknown", passed != name)]


def test_a_waived_finding_stays_visible(tmp_path):
    waivers = [{"code": "image-not-upstream", "key": "dsv4-*", "reason": "New hardware"}]
    root = make_checkout(
        tmp_path, {KEY: entry(image="me/fork"), "other": entry(image="me/fork")}, {"w.yaml": waivers}
    )
    status, findings, _ = review(root, "--waivers", "w.yaml")
    assert (status, [(f["key"], f["level"]) for f in findings]) == (1, [("other", "error"), (KEY, "warning")])
    assert findings[1]["message"].startswith("Waived error (New hardware)")
    assert review(root, "--waivers", "w.yaml", "--key", KEY)[0] == 0
    write(root, {"w.yaml": [{"code": "image-not-upstream", "key": KEY}]})
    assert "w.yaml:1: the key reason is missing" in refusal("check", ".", "--waivers", "w.yaml", cwd=root)


def test_a_harmful_script_is_checked_harmlessly(tmp_path):
    (victim := tmp_path / "victim").write_text("2.49")
    scripts = {
        "deletes": f"rm -rf {victim} *; echo gone > {victim}; $(rm {victim})\n{VLLM}",
        "loops": f"while true; do :; done\n{VLLM}",
        "recurses": f"f() {{ f | f; }}; f\n{VLLM}",
        "sources-itself": 'source "$0"',
        "nests": "if true; then " * 5000 + "vllm serve m" + "; fi" * 5000,
        "substitutes": "X=" + "$(echo " * 5000 + ")" * 5000,
        "doubles": "X=x; for i in {1..99}; do X=$X$X; A=(x ${A[@]} ${A[@]}); done",
        "calculates": f"X=$((9 ** 9 ** 9 ** 9)); Y=$(({'(' * 5000}1{')' * 5000})); Z=$(seq 999999999)",
        "matches": f"[[ {'a' * 50}b =~ ^(a+)+$ ]]; [[ {'a' * 500} == {'*a' * 30}b ]]",
        "reads-outside": VLLM.replace("=2.49", f"=$(cat {victim})"),
        "follows-a-link": VLLM.replace("=2.49", "=$(cat benchmarks/link)"),
    }
    entries = {name: entry(framework=name) for name in scripts}
    root = make_checkout(
        tmp_path / "checkout", entries, {SCRIPT.replace("vllm", name): s for name, s in scripts.items()}
    )
    (root / "benchmarks" / "link").symlink_to(victim)
    findings = review(root)[1]
    assert {(f["key"], f["level"]) for f in findings} == {
        (name, "unknown") for name in scripts if name != "deletes"
    }
    assert victim.read_text() == "2.49"
