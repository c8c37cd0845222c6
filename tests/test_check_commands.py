"""agentbench check on launch commands, as they are logged."""

import json
import shlex
import subprocess

import pytest
from support import check, cli, refusal

from agentbench.shell.logs import MAX_BYTES

KIMI, DSV4 = "moonshotai/Kimi-K3", "deepseek-ai/DeepSeek-V4-Pro"
SGLANG = (
    f"python3 -m sglang.launch_server --model-path {DSV4} --speculative-algo EAGLE --speculative-num-steps 3"
)
SIMULATE = "SGLANG_SIMULATE_ACC_TOKEN_MODE=real-draft-token SGLANG_SIMULATE_ACC_LEN"
UNSETS = "f() {\n unset SGLANG_SIMULATE_ACC_LEN\n}"
FORCE = "TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS"
TRT = f"trtllm-serve {DSV4} --config /work/extra.yml"
TRT_YAML = "speculative_config:\n  decoding_type: MTP\n  max_draft_len: 3\n"
ATOM = f"python -m atom.entrypoints.openai_server --model {DSV4} --method mtp --num-speculative-tokens 3"


def drafts(length=2.49, **keys):
    usual = {"method": "mtp", "num_speculative_tokens": 3, "rejection_sample_method": "synthetic"}
    keys = usual | {"synthetic_acceptance_length": length} | keys
    return json.dumps({key: value for key, value in keys.items() if value is not None})


def vllm(length=2.49, model=DSV4, **keys):
    return shlex.join(["vllm", "serve", model, "--speculative-config", drafts(length, **keys)])


def bash(script):
    """What bash itself logs of a launch whose programs do nothing."""
    script = f"vllm() {{ :; }}; python3() {{ :; }}; exec 2>&1\n{script}"
    return subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True).stdout


def dotted(length, flag):
    return " ".join(f"{flag}.{key}={value}" for key, value in json.loads(drafts(length)).items())


def spread(length):
    config = json.dumps(json.loads(drafts(length)), indent=2)
    return f"vllm serve {DSV4} \\\n  --port $PORT \\ \n  --speculative-config '{config}' \\\n  > log 2>&1 &\n"


SPELLINGS = {
    "plain": vllm,
    "printf-q": lambda n: bash(f"printf '%q ' {vllm(n)}"),
    "printf-q of lines": lambda n: bash("printf '%q ' " + vllm(n).replace(", ", ",\n")),
    "set -x": lambda n: bash(
        f'set -x; A=({vllm(n)}); printf \'%q \' "${{A[@]}}" >/dev/null; X=1 "${{A[@]}}"'
    ),
    "echo": lambda n: bash(f'echo "It\'s starting:" {vllm(n)}'),
    "continued": spread,
    "windows": lambda n: "\ufeff\r\n" + spread(n).replace("\n", "\r\n"),
    "job log": lambda n: "".join(
        f"2026-08-01T10:00:00.1Z \x1b[36m{x}\x1b[0m\n" for x in spread(n).splitlines()
    ),
    "prompt": lambda n: f"me@node:~$ A=1 B='x y' nohup {vllm(n)} | tee log",
    "underscores": lambda n: vllm(n).replace("-config ", "_config="),
    "dots": lambda n: f"vllm serve {DSV4} {dotted(n, '--speculative_config')}",
    "dots replace the json": lambda n: f"vllm serve {DSV4} {dotted(n, '-sc')} -sc '{drafts(1.1)}'",
    "the last flag": lambda n: f"{vllm(1.1)} --speculative-conf '{drafts(n)}'",
    "shortcuts": lambda n: (
        vllm(n, method=None, num_speculative_tokens=None) + " --spec-method mtp --spec-tokens 3"
    ),
    "variables": lambda n: (
        f"L={n}\nvllm serve {DSV4} -sc {json.dumps(drafts(0.125)).replace('0.125', '${L}')}"
    ),
    "nested": lambda n: f"srun --mpi=pmix bash -c {shlex.quote('cd /x && ' + vllm(n))}",
    "written": lambda n: f"cat > job.sh <<'E'\n{vllm(n)}\nE",
    "placeholder": lambda n: vllm(n).replace(" --", " --port <port> --"),
    "docker": lambda n: vllm(n).replace("vllm serve", "docker run -it vllm/vllm-openai:v0.33.0 --model"),
    "comment": lambda n: f"# {vllm(1.1)}\n{vllm(n)}  # don't",
    "rates": lambda n: vllm(None, synthetic_acceptance_rates=[1, round(n - 2, 2), 0]),
    "vllm's log": lambda n: (
        f"INFO non-default args: { {'model': DSV4, 'speculative_config': json.loads(drafts(n))} }"
    ),
    "sglang": lambda n: f"{SIMULATE}={n} {SGLANG}",
    "sglang exported": lambda n: bash(f"set -x; export {SIMULATE}={n}; true; {SGLANG}"),
    "sglang traced": lambda n: bash(f"set -x; {SIMULATE}={n} {SGLANG}"),
    "sglang listed after": lambda n: f"{SGLANG}\n" + f"{SIMULATE}={n}".replace(" ", "\n"),
    "sglang by srun": lambda n: f"srun --export=ALL,{SIMULATE.replace(' ', ',')}={n} {SGLANG}",
    "sglang stamped": lambda n: f"[10:00:00] + a.sh:1: export {SIMULATE}={n}\n[10:00:01] + a.sh:2: {SGLANG}",
    "prose": lambda n: f"for more see docs\nT=DSv4's\nRestart vllm serve with --x\n{vllm(n)}\nU=K3's",
    "producer too": lambda n: (
        f"""{vllm(1.1)} --kv-transfer-config '{{"kv_role":"kv_producer"}}'\n{vllm(n)}"""
    ),
    "trt": lambda n: f"{TRT_YAML}export {FORCE}={n - 1:.2f}\nmpirun -n 1 {TRT}",
    "atom length": lambda n: f"{ATOM} --spec-decode-acceptance-length {n}",
    "atom rate": lambda n: f"{ATOM} --spec_decode_acceptance_rate={(n - 1) / 3:.4f}",
    "prefill too": lambda n: f"{vllm(1.1)} --disaggregation-mode prefill\n{vllm(n)}",
}


def check_each(folder, texts, *flags):
    """In one run: by name, the findings and the passes."""
    for number, text in enumerate(texts.values()):
        (folder / f"{number}.txt").write_bytes(text.encode())
    done = cli("check", *(f"{n}.txt" for n in range(len(texts))), "--json", *flags, cwd=folder)
    assert done.stdout, done.stderr
    said = {name: [] for name in texts}
    for found in json.loads(done.stdout):
        said[list(texts)[int(found["path"][:-4])]].append(
            f"{found['level']} {found['code']} {found['message']}"
        )
    for line in done.stderr.splitlines()[:-1]:
        said[list(texts)[int(line.split()[1].partition(".")[0])]].append(line)
    return said


@pytest.mark.parametrize(
    ("length", "flags", "begins", "words"),
    [
        (2.49, (), "ok", "dsv4_mtp.yaml"),
        (2.27, (), "error acceptance-not-golden", "belongs to 2 draft tokens"),
        (2.49, ("--eval",), "error acceptance-not-real", "accuracy run"),
        (2.49, ("--scenario", "fixed-seq-len"), "error acceptance-not-real", "fixed-length run"),
        (2.97, ("--thinking", "OFF"), "ok", "thinking off"),
    ],
)
def test_every_spelling_gets_the_same_verdict(tmp_path, length, flags, begins, words):
    said = check_each(tmp_path, {name: spell(length) for name, spell in SPELLINGS.items()}, *flags)
    others = {
        n: s for n, s in said.items() if not (len(s) == 1 and s[0].startswith(begins) and words in s[0])
    }
    assert others == {}


def test_a_wrong_length_reads_as_the_style_guide_asks():
    command = vllm(3.84, KIMI, method="dspark", num_speculative_tokens=8, draft_sample_method="probabilistic")
    done = cli("check", stdin=f"\n{command}")
    head, _, message = done.stdout.partition("\n")
    assert (done.returncode, head) == (1, "error  acceptance-not-golden  standard input:2")
    for words in (
        "8 draft tokens run with acceptance length 3.84; the golden value is 4.00",
        "(kimi-k3, thinking on, dspark probabilistic",
        "3.84 belongs to 7 draft tokens. Set the length to 4.00, or draft 7 tokens.",
    ):
        assert words in " ".join(message.split())


def test_each_error_names_its_cause(tmp_path):
    texts = {
        "3 draft tokens (deepseek-v4-pro, thinking off": vllm(2.97),
        "3 draft tokens (kimi-k3, thinking on, dspark prob": vllm(3.0, KIMI, method="dspark"),
        "the golden value is 2.78": vllm(2.83, "MiniMax-M3", method="eagle3").replace(
            "{", '{"model": "x/M3-EAGLE3-GQA", '
        ),
        f"Set {FORCE}=1.49": f"{TRT_YAML}{FORCE}=2.49 {TRT}",
        "with real verification": vllm(None, rejection_sample_method="block"),
        "_ACC_LEN=2.49": f"export {SIMULATE}=2.49\nunset SGLANG_SIMULATE_ACC_LEN\n{SGLANG}",
        'needs "rejection_sample_method"': vllm(rejection_sample_method=None),
        "exactly one of": vllm(synthetic_acceptance_rates=[1, 0.49, 0]),
        "2 rates for 3 draft tokens": vllm(None, synthetic_acceptance_rates=[1, 0.49]),
        "never rise": vllm(None, synthetic_acceptance_rates=[0.49, 1, 0]),
        "no step can yield": vllm(9, "unheard-of"),
        "not a JSON object": vllm().replace("}", ",}"),
        "both set method": vllm() + " --spec-method mtp",
        "no --speculative-algorithm": f"{SIMULATE}=2.49 sglang serve --model-path {DSV4}",
        "match-expected": f"SGLANG_SIMULATE_ACC_METHOD=multinomial {SIMULATE}=2.49 {SGLANG}",
        "each other": f"{ATOM} --spec-decode-acceptance-length 2.49 --spec-decode-acceptance-rate 0.5",
    }
    said = check_each(tmp_path, texts)
    assert {w: s for w, s in said.items() if not (s[0].startswith("error") and w in s[0])} == {}


def test_what_the_text_leaves_open_is_unknown_and_never_a_pass(tmp_path):
    texts = {
        "an array": f'vllm serve {DSV4} --port 1 "${{SPEC[@]}}"',
        "more flags": f"{vllm()} --enable-prefix-caching $EXTRA",
        "a value": f'vllm serve {DSV4} --speculative-config "$(cat spec.json)"',
        "a default": f"{SIMULATE}=${{LENGTH:-2.49}} {SGLANG}",
        "a condition": f"if [ -z $EVAL ]; then\n  export {SIMULATE}=2.49\nfi\n{SGLANG}",
        "a guard": f"[ -z $EVAL ] && export {SIMULATE}=2.49\n{SGLANG}",
        "not exported": f"#!/bin/bash\n{SIMULATE}=2.49\n{SGLANG}",
        "not passed in": f"export {SIMULATE}=2.49\ndocker run image {SGLANG}",
        "a function": f"export {SIMULATE}=2.49\n{UNSETS}\nis_eval && f\n{SGLANG}",
        "a command's status": f"export {SIMULATE}=2.49\nis_eval && unset SGLANG_SIMULATE_ACC_LEN\n{SGLANG}",
        "a workflow's variable": f"env:\n  SGLANG_SIMULATE_ACC_LEN: 2.49\n{SGLANG}",
        "misread": f"vllm serve {DSV4} --stop <|end|> (x) --speculative-config {drafts()}",
        "a last backslash": f"vllm serve {DSV4} --port 1 \\",
        "no model": "vllm serve $ARGS --port 1",
        "sourced": f"source env.sh\n{SGLANG}",
        "a lost backslash": f"vllm serve {DSV4} --port 1\n  --speculative-config '{drafts()}'",
        "cut off": vllm()[:-9],
        "built up": f"CMD=(\n  {vllm()}\n)\nCMD+=(--x)",
        "a config file": f"vllm serve {DSV4} --config serve.yaml",
        "no draft length": f"{FORCE}=1.49 {TRT}",
        "no curve": vllm(model="/models/current"),
        "no cell": vllm(num_speculative_tokens=9),
        "varying": vllm(enable_adaptive_verification=True),
        "only prefill": f"{vllm()} --disaggregation-mode prefill",
    }
    said = check_each(tmp_path, texts)
    assert {name: s for name, s in said.items() if [x.split()[0] for x in s] != ["unknown"]} == {}


def levels(said):
    return {name: " ".join(line.split()[0] for line in lines) for name, lines in said.items()}


def test_a_function_counts_only_where_it_is_called(tmp_path):
    texts = {call: f"export {SIMULATE}=2.49\n{UNSETS}\n{call}\n{SGLANG}" for call in ("", "f")}
    assert levels(check_each(tmp_path, texts)) == {"": "ok", "f": "error"}


# What may stand between L=2.49 and a launch with $L.
SETS_ANOTHER = (
    "read L <<< 3",
    "IFS=, read -r x L <<< a,3",
    "builtin read L <<< 3",
    "! read L <<< 3",
    "C=read\n$C L <<< 3",
    "printf -v L %s 3",
    "N=L; printf -v$N 3",
    "eval export L=3",
    "for L in 3; do :; done",
    "mapfile -t X < f; let L=3",
    "((L = 3))",
    "echo $[L = 3]",
    "unset L; : ${L:=3}",
    "f() { L=3; }\nX=1 f",
    'case "a b" in *) L=3 ;; esac',
)
MAY_SET_ANOTHER = (
    "read L < file",
    "read $NAME <<< 3",
    "while read L; do :; done < file",
    "eval `probe`",
    "for L in $(probe); do :; done",
    "select L in 3; do break; done",
    "declare -n R=L; R=3",
    "declare -n R=L\nL=2.49\nR=3",
    "declare -i L\nL=2.49",
    "mapfile -t L < file",
    "getopts a L",
    "source env",
    "{ . ./site.sh; }",
    "export $(cat .env)",
    "unset $NAME",
    "trap L=3 ERR; L=2.49; false",
    "wait -n -p L",
    "exec {L}> file",
    "$PROGRAM L",
)
SETS_NOTHING = ("(L=3)", "echo 3 | read L", "read M <<< 3", "f() { L=3; }", "trap L=3 EXIT", "declare -i M=3")


@pytest.mark.parametrize("start", ["#!/bin/bash\nL=2.49\n", "L=2.49; ", "Job 1 (of 2) starts\nL=2.49\n"])
def test_a_variable_that_is_set_again_never_passes_on_its_old_value(tmp_path, start):
    launch = SPELLINGS["variables"](2.49).partition("\n")[2]
    expected = dict.fromkeys(SETS_ANOTHER, "error") | dict.fromkeys(MAY_SET_ANOTHER, "unknown")
    expected |= dict.fromkeys(SETS_NOTHING, "ok")
    said = check_each(tmp_path, {lines: f"{start}{lines}\n{launch}" for lines in expected})
    assert levels(said) == expected
    assert all("acceptance length 3.00" in said[lines][0] for lines in SETS_ANOTHER)


WITH_L = SPELLINGS["variables"](2.49).partition("\n")[2]
# What may stand between L=2.49 and a launch with $L, in a script that is followed whole.
BEFORE_A_LAUNCH = {
    "unknown": (
        "echo 2.49 > f; sed -i s/2.49/3/ f; L=$(cat f)",
        "echo 2.49 > f; python3 tune.py; L=$(cat f)",
        "echo 2.49 > f; cp g f; L=$(<f)",
        "echo 1 > f; rm f; [ -f f ] || L=3",
        "echo M=1 > env.sh; sed -i s/M/L/ env.sh; source env.sh",
        "echo 2.49 > f; exec 3> f; echo 3 >&3; L=$(cat f)",
        *(f"{fails} || L=3" for fails in ("cd /x", "mkdir x", "ulimit -l 9", "wait $!", "cat x", ": > /x")),
        "shift || L=3",
        "shift; L=${1:-2.49}",
        "cd /x && probe &&",
        "[ $PWD = /workspace ] || L=3",
        "n=FA; n+=ST; L=${!n:-2.49}",
        "L=$({ printf 1 >&2; echo 2.49; } 2>&1)",
    ),
    "error": (
        "printf 1 > f; read X < f || L=3",
        "set -- a; shift 2 || L=3",
        "set -- 3; shift 2; L=${1:-2.49}",
        "M=3; export M=2.49 L=$M",
        "L=3; f() { L=2.49; }; command f",
    ),
    "ok": (
        "cd /x || exit",
        "mkdir -p x && cd x &&",
        "echo 2.49 > f; L=$(cat f); rm f",
        "read X <<< 1 || L=3",
        "export M=3 N=$M; wait",
    ),
}


def test_files_failures_and_the_machine_are_not_taken_for_granted(tmp_path):
    expected = {lines: level for level, all_lines in BEFORE_A_LAUNCH.items() for lines in all_lines}
    texts = {lines: f"#!/bin/bash\nL=2.49\n{lines}\n{WITH_L}" for lines in expected}
    assert levels(check_each(tmp_path, texts)) == expected


def test_piece_by_piece_the_inside_of_a_block_or_a_text_does_not_count(tmp_path):
    expected = {
        'case "$A $B" in\nx)\nL=2.49\n;;\nesac': "unknown",
        "cd /x; if [ -f a ]; then\nL=2.49\nfi": "unknown",
        "ls | while true; do\nL=2.49\nbreak\ndone": "unknown",
        "cd /x; ( cd y\nL=2.49\n)": "error",
        'echo "it was:\nL=2.49\n"': "unknown",
        "L=2.49; echo $L > f\n./tune\nL=$(cat f)": "unknown",
        "cat > notes <<E\nL=2.49\nE": "error",
        "K=2 L=2.49\nK=3\n((K == 3)) && L=3": "error",
        "cd /x; if a; then\nb\nfi\nL=2.49": "ok",
    }
    texts = {lines: f"Job 1 (of 2) starts\nL=3\n{lines}\n{WITH_L}" for lines in expected}
    assert levels(check_each(tmp_path, texts)) == expected


def test_an_exported_variable_reaches_an_engine_only_where_that_is_sure(tmp_path):
    name = "SGLANG_SIMULATE_ACC_LEN"
    clearing = (
        "ssh n",
        "sudo",
        "nohup sudo -u me",
        "srun --export=NONE",
        "exec -c",
        "env -u $SOME",
    )
    expected = dict.fromkeys((*clearing, f"declare +x {name};"), "unknown")
    expected[f"export -n {name}; f() {{ local -x {name}=1; }}; f;"] = "unknown"
    expected |= dict.fromkeys((f"env --unset={name}", f"env -u {name}", f"env -u{name}"), "error")
    dropping = ("env -i", "env - A=b", "nice nice nice env -i", f"timeout 9 env -C /x -u A -u {name}")
    expected |= dict.fromkeys(dropping, "error")
    both = f"-e {name} --env=SGLANG_SIMULATE_ACC_TOKEN_MODE"
    keeping = (
        "env -u OTHER",
        "env stdbuf -i 0",
        f"env -i {SIMULATE}=2.49",
        f"docker run {both} i",
        "$UV run",
    )
    expected |= dict.fromkeys(keeping, "ok")
    expected |= dict.fromkeys(("sudo -E", "srun --export=ALL", "exec", f"ssh n env {SIMULATE}=2.49"), "ok")
    texts = {start: f"#!/bin/bash\nexport {SIMULATE}=2.49\n{start} {SGLANG}" for start in expected}
    assert levels(check_each(tmp_path, texts)) == expected


def test_many_variables_and_conditions_do_not_hide_a_launch():
    lines = "".join(f'V{n}=1\nif [ -n "$C{n}" ]; then W{n}=2; fi\n' for n in range(1000))
    assert check(stdin=f"#!/bin/bash\n{lines}L=2.49\n{WITH_L}")[:2] == (0, {})


def test_what_cannot_be_followed_does_not_hide_a_launch_that_is_spelt_out(tmp_path):
    others = (
        "declare -n A=B",
        "shopt -s expand_aliases",
        "case $X in a) echo a ;& b) echo b ;; esac",
        "if probe; then f() { a; }; else f() { b; }; fi",
        "exec {lock}> file",
        "local rank 0 is ready",
        "not (quite) shell",
    )
    texts = {
        (start, other, launch): f"{start}{other}\n{launch}\n{other}\n"
        for start in ("", "#!/bin/bash\n")
        for other in others
        for launch in (vllm(), f"export {SIMULATE}=2.49\n{SGLANG}")
    }
    assert levels(check_each(tmp_path, texts)) == dict.fromkeys(texts, "ok")


def test_a_second_launch_is_not_lost(tmp_path):
    expected = {
        f"exec {vllm()}\n{vllm(2.27)}": "error ok",
        f"{vllm()}\nexit code 1\n{vllm(2.27)}": "error ok",
        f"{vllm()}\nssh node <<E\n{vllm(2.27)}\nE": "error ok",
        f"{vllm()}\ncat > job <<E\n{vllm(2.27)}\nE\nsbatch job": "error ok",
        f"Job (1\n{vllm()}\ncat > job <<E\n{vllm(2.27)}\nE\nsbatch job": "error ok",
        f"{vllm()}\ncd /x || {vllm(2.27)}": "error ok",
        f"{vllm()}\ncat > j.sh <<E\n{vllm()}\nE\nsed -i s/49/27/ *.sh\nbash j.sh": "unknown ok",
        f"Job (1\n{vllm()}\ncat > j.sh <<E\n{vllm()}\nE\nsed -i s/49/27/ j.sh\nbash j.sh": "unknown ok",
        f"{vllm()}\nf() {{\n{vllm(2.27)}\n}}\ndeclare -n A=B\nf": "unknown ok",
    }
    assert levels(check_each(tmp_path, {text: text for text in expected})) == expected


@pytest.mark.parametrize(("length", "curve"), [(2.87, "kimik3_dspark.yaml"), (3.0, "dspark probabilistic")])
def test_where_two_curves_are_open_either_passes_and_is_named(length, curve):
    command = f"{ATOM.replace(DSV4, KIMI).replace('mtp', 'dspark')} --spec-decode-acceptance-length {length}"
    status, found, said = check(stdin=command)
    assert (status, found, curve in said) == (0, {"acceptance-curve-open": "warning"}, True)
    assert check("--draft-sample-method", "greedy", stdin=command)[0] == (length == 3.0)


def test_sglang_s_block_drafters_have_their_length_from_the_block_and_not_the_steps(tmp_path):
    block, window = "--speculative-dspark-block-size", "--speculative-num-draft-tokens"
    launch = f"sglang serve --model-path {DSV4}-0813 --speculative-num-steps 1 --speculative-algorithm DSPARK"
    expected = {
        (3.77, f"{block} 6 {window} 7"): "ok",
        (1.84, f"{block} 6 {window} 7"): "error",
        (3.77, f"{block} 6"): "ok",
        (3.77, f"{window} 7"): "ok",
        (3.77, f"{block} 6 {window} 6"): "error",
        (1.84, f"{block} 0"): "error",
        (1.84, ""): "unknown",
    }
    texts = {(length, flags): f"{SIMULATE}={length} {launch} {flags}" for length, flags in expected}
    assert levels(check_each(tmp_path, texts)) == expected


@pytest.mark.parametrize(
    ("flags", "tokens"),
    [
        ("DFLASH --speculative-num-steps 1 --speculative-num-draft-tokens 8", 7),
        ("DFLASH --speculative-dflash-block-size 8", 7),
        ("EAGLE --speculative-num-steps 3 --speculative-num-draft-tokens 8", 3),
    ],
)
def test_dflash_s_block_counts_the_verified_token(flags, tokens):
    command = f"sglang serve --model-path {DSV4} --speculative-algorithm {flags}"
    assert f"the command has {tokens}." in check("--draft-tokens", 5, stdin=command)[2]


def test_flags_settle_what_the_command_cannot(tmp_path):
    assert check(stdin=vllm(model="/models/current"))[0] == 3
    assert check("--model-prefix", "DSV4", stdin=vllm(model="/models/current"))[:2] == (0, {})
    assert check("--draft-tokens", 3, "--spec-method", "mtp", stdin=f"{FORCE}=1.49 {TRT}")[:2] == (0, {})
    (tmp_path / "extra.yml").write_text(TRT_YAML)
    assert check(stdin=f"{FORCE}=1.49 {TRT}", cwd=tmp_path)[:2] == (0, {})
    status, _, said = check("--draft-tokens", 3, stdin=f"vllm serve {DSV4}")
    assert (status, "has no speculation" in said) == (1, True)


def test_an_accuracy_run_passes_with_real_verification_only():
    assert check("--eval", stdin=vllm(None, rejection_sample_method="block"))[:2] == (0, {})
    assert check("--eval", stdin=vllm(None, rejection_sample_method="fly"))[0] == 1


def test_a_command_without_its_environment_passes_only_with_a_warning():
    assert check("--eval", stdin=SGLANG)[:2] == (0, {"acceptance-caution": "warning"})


def test_nothing_is_run_and_no_secret_is_repeated(tmp_path):
    done = cli("check", stdin=f"touch ran; X=$(touch ran) {vllm(2.2)} --api-key sk-hidden", cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "sk-hidden" not in done.stdout + done.stderr


def test_other_people_s_text_stays_text(tmp_path):
    (tmp_path / "a,b:c%.txt").write_text(vllm(model="<img>|@everyone\n::error::[x](y)"))
    markdown = cli("check", "a,b:c%.txt", "--format", "markdown", cwd=tmp_path).stdout
    assert "\\<img\\>\\|@\u200beveryone ::error::\\[x\\](y)" in markdown
    annotation, outcome = cli("check", "a,b:c%.txt", "--format", "github", cwd=tmp_path).stdout.splitlines()
    assert annotation.startswith("::warning file=a%2Cb%3Ac%25.txt,line=1,title=unknown acceptance-no-curve::")
    assert outcome.startswith("Undecided")


@pytest.mark.parametrize("count", [10, 12])
def test_what_github_would_not_annotate_is_counted_and_logged_with_its_place(tmp_path, count):
    names = [f"{number}.txt" for number in range(count)]
    for name in names:
        (tmp_path / name).write_text(vllm(2.2))
    (tmp_path / "unknown.txt").write_text(vllm(model="m"))
    lines = cli("check", *names, "unknown.txt", "--format", "github", cwd=tmp_path).stdout.splitlines()
    errors = [line for line in lines if line.startswith("::error ")]
    shown, logged = errors[:10], [line.split("::", 2)[2] for line in errors[10:]]
    assert sum(line.startswith("::warning file=unknown.txt,") for line in lines) == 1
    if count == 10:
        assert (all(" file=" in line for line in shown), logged) == (True, [])
    else:
        assert "3 more are in this step's log" in shown[-1]
        assert [line.split(": ")[:2] for line in logged] == [
            ["error acceptance-not-golden", f"{name}:1"] for name in names[9:]
        ]


@pytest.mark.parametrize(
    ("flags", "text", "words"),
    [
        ([], "waiting for vllm serve to start\nvllm bench serve --model m", "holds no launch command"),
        (["--model-prefix", "kimi3"], vllm(), "Did you mean kimik3?"),
        (["--dcp", 8], vllm(), "goes only with --url"),
        (["nowhere.txt"], "", "No config or file is called nowhere.txt"),
        ([], "A=xxxxxxxx\n" + "A=$A$A\n" * 40, "limit"),
    ],
)
def test_bad_input_gets_one_message(flags, text, words):
    assert words in refusal("check", *flags, stdin=text)


def test_a_file_past_the_limit_is_refused(tmp_path):
    with (tmp_path / "log").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    assert "larger than the limit" in refusal("check", tmp_path / "log")
