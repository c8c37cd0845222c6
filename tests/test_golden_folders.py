"""Folders of curves in each of InferenceX's forms, and the curve that it takes at submission."""

import json

import pytest
import yaml
from support import check, cli, refusal

from agentbench.core.errors import InputError
from agentbench.sweep.golden import (
    AmbiguousCurve,
    Drafting,
    NoCurve,
    UndecidedCurve,
    find_curve,
    golden_length,
    injected_curve,
)

OWL = {"model_prefixes": ["owl", "owl2"], "method": "dspark"}
SAMPLED = OWL | {"draft_sample": "probabilistic"}
EAGLE = {"model_prefixes": ["minimaxm3"], "method": "eagle3"}
# Each file's length at three draft tokens, and its select block.
LISTED = {
    "owl-9b__mtp__native__default-default": (2.0, OWL | {"method": "mtp"}),
    "owl-9b__dspark__head__default-default": (2.1, OWL | {"draft_sample": "greedy"}),
    "owl-9b__dspark__head__probabilistic-block": (2.2, SAMPLED),
    "owl-9b__dspark__head__probabilistic-default": (2.3, SAMPLED | {"verify": "standard"}),
    "elk__eagle3__head__default-default": (2.4, EAGLE | {"draft_family": "default"}),
    "elk__eagle3__head-gqa__default-default": (2.5, EAGLE | {"draft_family": "gqa"}),
    "elk__eagle3__head-gqa__default-block": (2.6, EAGLE | {"draft_family": "gqa", "verify": "block"}),
}
SHORT = {
    "owl_mtp": 2.0,
    "owl_dspark_probabilistic": 2.1,
    "dsv4-pro-0813-dspark": 2.2,
    "kimik3_dspark": 2.3,
    "kimik3_dspark_probabilistic_sample_method_block_rejection_sample_method": 2.4,
    "minimaxm3_eagle3": 2.5,
}


def write(folder, lengths, selects=None, **beside):
    for name, length in lengths.items():
        curve = {name.partition("_")[0]: {"thinking_on": {3: length}, "thinking_off": None}}
        collection = {"renderer": "chat_template", "modes": {"thinking_on": {"sampling": {"top_p": 0.9}}}}
        whole = {"source_run": "https://example.org/1", **curve, "collection": collection, **beside}
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(whole))
    if selects:
        listed = {name: {"select": select, "collection": {}} for name, select in selects.items()}
        (folder / "identities.yaml").write_text(yaml.safe_dump(listed))
    return folder


def listed(folder, **further):
    both = LISTED | further
    lengths = {name: length for name, (length, _) in both.items() if length}
    return write(folder, lengths, {name: select for name, (_, select) in both.items()})


def injected(folder, told, **extras):
    """`told`: the engine, prefix, method, sampler, verifier and draft model, with - for one not written."""
    engine, *values = (None if word == "-" else word for word in told.split())
    names = ("model_prefix", "method", "draft_sample_method", "verifier", "draft_model")
    asked = Drafting(golden=folder, extras=extras, **dict(zip(names, values, strict=False)))
    try:
        return golden_length(injected_curve(asked, engine), 3, thinking=True)
    except InputError as error:
        return type(error)


def test_a_submission_takes_the_most_specific_identity(tmp_path):
    expected = {
        "vllm owl mtp": 2.0,
        "sglang owl2 eagle": 2.0,
        "sglang owl nextn": 2.0,
        "tilert owl mtp": 2.0,
        "vllm owl deepseek_mtp": NoCurve,
        "vllm OWL mtp": NoCurve,
        "vllm owl-9b mtp": NoCurve,
        "vllm owl -": NoCurve,
        "vllm owl dspark": NoCurve,
        "vllm owl dspark greedy block": 2.1,
        "vllm owl dspark probabilistic": 2.3,
        "vllm owl dspark probabilistic standard": 2.3,
        "vllm owl dspark probabilistic block": 2.2,
        "vllm owl dspark probabilistic synthetic": 2.2,
        "atom owl dspark": 2.2,
        "atom owl dspark greedy standard": 2.2,
        "sglang owl dspark probabilistic": NoCurve,
        "trtllm minimaxm3 eagle - - a/head": 2.4,
        "vllm minimaxm3 eagle3 - - a/Head-GQA": 2.5,
        "vllm minimaxm3 eagle3 - synthetic /m/headgqa/1": 2.6,
        "sglang minimaxm3 eagle3 - block a/head-gqa": 2.6,
        "trtllm minimaxm3 eagle3 - relaxed a/head-gqa": 2.5,
        "atom minimaxm3 eagle3 - block a/head-gqa": 2.5,
        "vllm unlisted mtp": NoCurve,
    }
    folder = write(listed(tmp_path), {"unlisted_mtp": 3.0})
    assert {told: injected(folder, told) for told in expected} == expected


def test_without_identities_a_submission_takes_the_file_of_one_name(tmp_path):
    expected = {
        "sglang owl eagle": 2.0,
        "vllm owl dspark probabilistic": NoCurve,
        "sglang dsv4dsparkprob dspark": 2.2,
        "vllm kimik3 dspark": NoCurve,
        "vllm kimik3 dspark greedy": 2.3,
        "vllm kimik3 dspark probabilistic standard": 2.4,
        "atom kimik3 dspark": 2.4,
        "sglang minimaxm3 eagle - - a/head": 2.5,
        "vllm minimaxm3 eagle3 - - a/head-gqa": NoCurve,
    }
    assert {told: injected(write(tmp_path, SHORT), told) for told in expected} == expected


@pytest.mark.parametrize(
    ("length", "select", "outcome"),
    [
        (3.0, OWL | {"verify": "standard", "draft_family": "default"}, AmbiguousCurve),
        (3.0, OWL | {"verify": "standard"}, 2.3),
        (None, SAMPLED | {"verify": "standard", "draft_family": "default"}, NoCurve),
        (None, SAMPLED | {"verify": "block"}, 2.3),
        (3.0, SAMPLED | {"topology": "tree"}, UndecidedCurve),
        (3.0, SAMPLED | {"draft_family": "mla"}, UndecidedCurve),
        (3.0, OWL | {"topology": "tree"}, 2.3),
        (3.0, SAMPLED | {"verify": "block", "topology": "tree"}, 2.3),
        (3.0, SAMPLED | {"topology": None}, 2.3),
        (3.0, SAMPLED | {"verify": "standard", "draft_kv_cache_dtype": "fp8"}, 3.0),
        (3.0, SAMPLED | {"verify": "standard", "draft_kv_cache_dtype": "bf16"}, 2.3),
    ],
)
def test_a_further_identity_matters_only_where_it_could_win(tmp_path, length, select, outcome):
    folder = listed(tmp_path, further=(length, select))
    assert injected(folder, "vllm owl dspark probabilistic", kv_cache_dtype="FP8_E4M3") == outcome
    assert injected(folder, "vllm owl mtp") == 2.0


def test_a_submission_without_a_curve_is_told_what_would_fit(tmp_path):
    with pytest.raises(NoCurve, match=r"draft_sample not stated.*Its curves need draft_sample greedy, or"):
        injected_curve(Drafting(golden=listed(tmp_path), model_prefix="owl", method="dspark"), "vllm")


@pytest.mark.parametrize(("length", "status"), [(2.0, 3), (3.0, 3), (2.5, 1)])
def test_a_launch_that_hangs_on_an_unknown_condition_is_no_pass(tmp_path, length, status):
    folder = listed(tmp_path, further=(3.0, OWL | {"method": "mtp", "topology": "tree"}))
    drafts = {"method": "mtp", "num_speculative_tokens": 3, "rejection_sample_method": "synthetic"}
    config = json.dumps(drafts | {"synthetic_acceptance_length": length})
    command = f"vllm serve x --speculative-config '{config}'"
    found, _, said = check("--golden", folder, "--model-prefix", "owl2", stdin=command)
    assert (found, "topology: tree" in said) == (status, True)
    flags = "--model", "x", "--model-prefix", "owl", "--draft-tokens", 3, "--conc", 1, "--golden", folder
    assert "cannot evaluate" in refusal("plan", *flags)


def test_an_unknown_key_gives_one_note_and_is_no_model(tmp_path):
    lengths = {name: length for name, (length, _) in LISTED.items()}
    write(listed(tmp_path), lengths, reviewed=True, errors={"thinking_on": {3: 0.01}})
    with (tmp_path / "identities.yaml").open("a") as file:
        file.write("  owner: us\nschema: 2\n")
    done = cli("golden", "--golden", tmp_path, "--json")
    assert sorted(row["lengths"]["3"] for row in json.loads(done.stdout)) == list(lengths.values())
    notes = sorted(line.split()[-1] for line in done.stderr.splitlines())
    assert notes == ["errors.", "owner.", "reviewed.", "schema."]


@pytest.mark.parametrize(
    ("name", "model", "prefix"),
    [
        ("owl-9b-fp8__dspark__head__probabilistic-block", "me/Owl-9B", "owl-9b"),
        ("owl-9b__draft_model__owl-1b__default-default", "me/Owl-9B", "owl-9b"),
        ("deepseek-v4.1-flash__dspark__native__probabilistic-block", "a/DeepSeek-V4.1-Flash", "dsv41flash"),
    ],
)
def test_a_lone_file_is_found_by_its_model(tmp_path, name, model, prefix):
    write(tmp_path, {name: 2.5})
    (row,) = json.loads(cli("golden", "--golden", tmp_path, "--model-prefix", prefix, "--json").stdout)
    assert (row["model_prefix"], row["source_run"]) == (prefix, "https://example.org/1")
    assert find_curve(Drafting(golden=tmp_path), model).method == name.split("__")[1]


@pytest.mark.parametrize(
    ("model", "asked", "length"),
    [
        ("owl-9b", {}, 2.0),
        ("owl-9b", {"method": "dspark", "verifier": "block"}, 2.1),
        ("owl-9b", {"method": "dspark", "draft_sample_method": "probabilistic", "verifier": "block"}, 2.2),
        ("owl-9b", {"method": "dspark", "draft_sample_method": "probabilistic", "verifier": "standard"}, 2.3),
        ("elk", {"draft_model": "a/other", "verifier": "block"}, 2.4),
        ("elk", {"draft_model": "a/head-GQA"}, 2.5),
        ("elk", {"draft_model": "a/head-GQA", "verifier": "block"}, 2.6),
    ],
)
@pytest.mark.parametrize("identities", [True, False])
def test_long_names_alone_choose_as_their_identities_do(tmp_path, identities, model, asked, length):
    listed(tmp_path)
    if not identities:
        (tmp_path / "identities.yaml").unlink()
    assert find_curve(Drafting(golden=tmp_path, **asked), model).cells(thinking=True) == {3: length}


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("identities", "owl_mtp: {select: {method: mtp}}", "yaml:1: the key model_prefixes is missing"),
        ("identities", "owl_mtp: {select: {model_prefixes: [], method: mtp}}", "yaml:1: model_prefixes"),
        ("identities", "owl_mtp: {selects: {}}", "the key select is missing"),
        ("identities", "[owl_mtp]", "identities.yaml:1: expected keys and values"),
        ("owl_mtp", "owl: {3: 2.5}", "no model has thinking_on or thinking_off"),
        ("owl_mtp", "owl:\n  thinking_on: {3: high}", "owl_mtp.yaml:2"),
        ("owl_mtp", "owl: {thinking_on: {3: 4.5}}", "from 1 to 4"),
    ],
)
def test_a_broken_file_is_refused_at_its_place(tmp_path, name, text, words):
    (write(tmp_path, {"owl_mtp": 2.0}) / f"{name}.yaml").write_text(text)
    assert words in refusal("golden", "--golden", tmp_path)
