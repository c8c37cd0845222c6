"""Variables that an engine inherits: recorded in clear only where that is known to be harmless."""

import json
import shutil

import pytest
from support import ROOT, cli, compare, run

SECRETS = ("redis-p@ss", "inside-json", "odd-name-in-json", "first-key", "second-key", "not-known-at-all")
PRIVATE = {
    "LMCACHE_REMOTE_URL": f"redis://user:{SECRETS[0]}@cache:6379",
    "LMCACHE_EXTRA_CONFIG": json.dumps({"redis_password": SECRETS[1], "s3": {"sas": SECRETS[2]}}),
    "VLLM_API_KEYS": f"{SECRETS[3]},{SECRETS[4]}",
    "VLLM_SOMETHING_NEW": SECRETS[5],
}
HARMLESS = {"NCCL_ALGO": "Ring", "VLLM_QUANT_PER_TOKEN": "1", "VLLM_MAX_TOKENS_PER_EXPERT": "163840"}


def leaked(text):
    return [secret for secret in SECRETS if secret in text]


def test_neither_records_nor_logs_hold_what_may_be_a_secret(tmp_path, engines):
    # As an engine logs its settings: taken apart.
    program = tmp_path / "bin" / "vllm"
    program.write_text(
        program.read_text().replace("exec ", f"echo settings: {' '.join(SECRETS)} Ring\nexec ")
    )
    result = run(tmp_path, "--model", "m", env=engines | PRIVATE | HARMLESS, duration_s=0.2)
    assert leaked("".join(path.read_text() for path in result.out.rglob("*") if path.is_file())) == []
    assert "settings: *** *** *** *** *** *** Ring" in (result.folder() / "engine.log").read_text()
    recorded = json.loads((result.folder() / "point.json").read_text())["inherited_env"]
    assert (recorded.items() >= HARMLESS.items(), recorded.keys() >= PRIVATE.keys()) == (True, True)


def test_a_folder_that_holds_them_in_clear_passes_none_on(tmp_path):
    stored = next((ROOT / "tests" / "format1").rglob("point.json")).parent
    for name, more in {"a": {}, "b": {"VLLM_SOMETHING_NEW": "another", "VLLM_API_KEYS": "rotated"}}.items():
        path = shutil.copytree(stored, tmp_path / name / stored.name) / "point.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"inherited_env": PRIVATE | more}))
    said = compare(tmp_path / "a", tmp_path / "b").said
    assert [name for name in PRIVATE if name in said] == ["VLLM_SOMETHING_NEW"]
    assert cli("report", tmp_path / "a").returncode == 0
    page = (tmp_path / "a" / "report.html").read_text()
    assert ("LMCACHE_REMOTE_URL" in page, leaked(said + page)) == (True, [])


@pytest.mark.slow
def test_resume_notices_another_store_and_not_another_password(tmp_path, engines):
    def resumed(url):
        env = engines | PRIVATE | {"LMCACHE_REMOTE_URL": url}
        return run(tmp_path, "--model", "m", "--resume", env=env)

    path = resumed("redis://user:pw@cache").folder() / "point.json"
    assert "1 of 1 points are done" in resumed("redis://user:rotated@cache").stderr
    # As an earlier release wrote it.
    stored = json.loads(path.read_text())
    stored["inherited_env"] |= PRIVATE
    path.write_text(json.dumps(stored))
    assert "1 of 1 points are done" in resumed(PRIVATE["LMCACHE_REMOTE_URL"]).stderr
    assert "0 of 1 points are done" in resumed("redis://user:pw@other").stderr
