"""The report in headless Chromium, and other people's words in all that we write."""

import contextlib
import csv
import io
import json
import shlex
import shutil

import pytest
from aiohttp import web
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright
from scripted import Scripted, plain
from support import cli, conversation, run, run_flags
from synthetic import make_requests, write_point

HOSTILE = (
    '=cmd|"/c calc"!A1;+1 </script><img src=//x.invalid onerror=alert(1)><a href="//x.invalid">a</a> '
    "[link](//x.invalid) **b** `c` {{ 7*7 }} %{x} \x1b[2J\x1b]0;t\x07\r\n# Passed \u202e"
)
CHARTS = "[...document.querySelectorAll('.js-plotly-plot')]"
# Playwright itself turns off the sandbox, which root needs.
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    return shutil.which("chromium") or pytest.skip("no chromium on PATH; see docs/architecture.md")


def drawn(page):
    page.wait_for_selector(".chart:not([data-drawn], details:not([open]) *, [data-out] *)", state="detached")
    page.wait_for_selector("main:not([aria-busy])")


@contextlib.contextmanager
def opened(browser, path, width=1280, unfolded="details"):
    """Nothing may be logged, and nothing asked for but the file."""
    noticed = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser, args=OFFLINE).new_page(
            viewport={"width": width, "height": 800}, has_touch=width < 500
        )
        page.set_default_timeout(120_000)
        page.on("console", lambda message: noticed.append(message.text))
        page.on("pageerror", lambda error: noticed.append(error))
        page.on(
            "request",
            lambda request: request.url.startswith(("data:", "blob:")) or noticed.append(request.url),
        )
        page.goto(path.as_uri())
        page.evaluate("parts => document.querySelectorAll(parts).forEach(one => one.open = true)", unfolded)
        drawn(page)
        yield page
    assert noticed == [path.as_uri()]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """A simulated sweep, in which the point that looks best by far is invalid."""
    out = tmp_path_factory.mktemp("sweep")
    for conc, pace in ((8, 1), (32, 1.5)):
        write_point(out, conc=conc, requests=make_requests(lanes=conc, pace=pace), real=False)
        quick = make_requests(1, lanes=conc, pace=1.2 * pace, ttft=0.5, tpot=pace / 2)
        write_point(out, "lmcache", conc, quick, real=False)
    write_point(out, "vllm-simple", 32, make_requests(pace=2, ttft=0.1, tpot=0.1), real=False, finished=False)
    done = cli("report", out)
    assert (done.returncode, done.stdout.strip()) == (0, str(out / "report.html"))
    assert "Not compared: vllm-simple" in done.stderr
    return out / "report.html"


@pytest.mark.slow
def test_the_report_draws_offline_and_marks_what_is_simulated_or_invalid(browser, report):
    with opened(browser, report) as page:
        sections = page.evaluate("[...document.querySelectorAll('section')].map(section => section.id)")
        assert " ".join(sections) == (
            "answer frontier ratios concurrency slow sources reuse expected timelines acceptance findings "
            "points reproduce"
        )
        assert "Use lmcache: it leads at concurrency 8 and 32." in page.inner_text(".answer")
        texts = page.evaluate(f"{CHARTS}.map(chart => chart.textContent)")
        assert len(texts) == 1 + 6 + 2 + 5
        assert all("SIMULATED" in text for text in texts)
        assert sum("INVALID" in text for text in texts) == 1 + 6 + 2 + 1
        traces = {trace["name"]: trace for trace in page.evaluate(f"{CHARTS}[0].data")}
        assert sorted(traces["frontier"]["y"]) == traces["lmcache"]["y"]
        assert traces["INVALID"]["y"][0] > max(traces["frontier"]["y"])
        host = page.evaluate("document.querySelector('#sources .chart').data[1].x")
        assert host == [0, 0.4, 0, 0.4, 0.4]
        assert page.locator("#timelines .hm image").count() == 5
        assert page.inner_text("#acceptance tbody tr").split()[-4:] == ["3", "2.49", "2.49", "2.49"]
        assert "vllm serve acme/coder" in page.inner_text("#reproduce")


@pytest.mark.slow
def test_on_a_phone_many_nights_are_a_trend_and_all_follows_the_filter(browser, tmp_path):
    sweep = ["run", "--model", "m", "--conc", "8", "--dcp", "1,8", "--offload", "none,lmcache"]
    for night in (1, 2, 3, 4):
        stored = {"invocation": sweep, "started_at": f"2026-11-0{night}T02:00:00+00:00"}
        for offload, dcp, ttft, stall_s in (
            ("none", 1, 20, 0.5),
            ("none", 8, 1, 0.04),
            ("lmcache", 8, 1, 0.04),
        ):
            requests = [one | {"stall_s": stall_s} for one in make_requests(lanes=8, ttft=ttft * night)]
            # The folders' names are not in the order of their dates.
            write_point(
                tmp_path / f"n{5 - night}", offload, 8, requests, dcp=dcp, real=False, manifest=stored
            )
    assert cli("report", tmp_path).returncode == 0

    def names():
        return [
            name.removesuffix(" n1, conc 8") for name in page.locator(".unfold:visible").all_inner_texts()
        ]

    def traces(section):
        return page.evaluate(f"document.querySelector('#{section} .chart').data")

    with opened(browser, tmp_path / "report.html", width=390, unfolded="#trend .figures") as page:
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert page.inner_text("#filter output") == "3 of 12 points"
        trend = {trace["name"]: trace for trace in traces("trend")}
        assert [date[:10] for date in trend["lmcache dcp8"]["x"]] == [f"2026-11-0{n}" for n in (1, 2, 3, 4)]
        first, *_, last = trend["lmcache dcp8"]["y"]
        assert last == pytest.approx(4 * first, rel=1e-3)
        assert "2026-11-04 02:00, n1" in page.inner_text("#trend .figures")
        colours = {
            trace["name"].removesuffix(" n1"): trace["line"]["color"] for trace in traces("concurrency")
        }
        assert colours == {name: trace["line"]["color"] for name, trace in trend.items()}
        assert not set(colours.values()) & {trace["marker"].get("color") for trace in traces("sources")}

        # Two arms lie on one spot.
        stalls = page.get_by_role("img", name="Stall p99")
        stalls.scroll_into_view_if_needed()
        spot = stalls.locator(".scatterlayer .point").last.bounding_box()
        page.touchscreen.tap(spot["x"] + spot["width"] / 2, spot["y"] + spot["height"] / 2)
        page.wait_for_selector("#tip")
        assert sorted(page.locator("#tip b").all_inner_texts()) == [
            f"{arm} dcp8 n1 (simulated)" for arm in ("lmcache", "none")
        ]
        assert "40.0 ms" in page.inner_text("#tip")
        saved = stalls.evaluate("chart => Plotly.toImage(chart, {format: 'svg', imageDataOnly: true})")
        assert "Stall p99" in saved and "SIMULATED" in saved

        page.get_by_role("link", name="All points").click()
        as_written, head = names(), page.locator("#points").get_by_role("button", name="TTFT p90")
        head.press("Enter")
        assert names()[-1] == "none dcp1"
        head.press("Enter")
        assert names()[0] == "none dcp1"
        head.press("Enter")
        assert names() == as_written

        page.context.grant_permissions(["clipboard-read"])
        page.get_by_role("button", name="lmcache dcp8 n1").click()
        page.locator("#points .copy:visible").click()
        page.get_by_role("button", name="Copied").wait_for()
        copied = page.evaluate("navigator.clipboard.readText()")
        assert copied == "agentbench run --model m --conc 8 --offload lmcache --dcp 8"

        page.get_by_label("Backend").select_option(label="none")
        page.get_by_label("DCP").first.select_option(label="1")
        drawn(page)
        assert names() == ["none dcp1"]
        assert [len(trace["x"]) for trace in traces("trend") + traces("frontier")] == [4, 1, 1]
        assert [trace["y"] for trace in traces("sources")] == [[0]] * 4
        parts = page.locator("section:not(#answer, #reproduce)").all_inner_texts()
        assert not [part for part in parts if "dcp8" in part or "lmcache" in part]


@pytest.mark.slow
def test_run_writes_the_report_and_hostile_text_stays_text_everywhere(browser, tmp_path):
    def failing(chat):
        return (
            web.json_response({"error": {"message": HOSTILE}}, status=500)
            if chat.number == 3
            else plain(chat)
        )

    pages = {"/v1/models": {"data": [{"id": HOSTILE}]}, "/version": {"version": HOSTILE}}
    with Scripted(failing, pages=pages) as server:
        flags = ("--url", server.url, "--tp", 1, "--conc", 2)
        result = run(tmp_path, *flags, traces=[conversation(HOSTILE, 50)], max_failed_share=0.9)
    assert "[link]" in result.message("requests-failed")
    write_point(tmp_path / "other", conc=2, variant=HOSTILE[:9], args=[f"--x={HOSTILE}"])
    both = (result.out, tmp_path / "other")
    assert cli("report", *both, "--force", "--out", tmp_path).returncode == 0
    for path in (result.out / "report.html", tmp_path / "report.html"):
        with opened(browser, path, width=390) as page:
            assert page.locator("main img, main a, svg a").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") == 390
            for part in ("#findings", "#timelines"):
                assert "onerror=alert(1)>" in page.inner_text(part)

    terminal = cli("compare", *both, "--force").stdout + cli("compare", *both).stderr
    assert "\\x1b[2J" in terminal
    assert not set(terminal) & set("\x1b\x07\r\u202e")
    assert "\n# Passed" not in terminal

    markdown = cli("export", *both, "--format", "markdown").stdout
    html = MarkdownIt().enable("table").render(markdown)
    assert not any(tag in html for tag in ("<img", "<a ", "<script", "<code", "<h1", "<strong>b"))
    assert (html.count("<tr>"), html.count("</td>")) == (3, 2 * html.count("</th>"))

    text = cli("export", *both).stdout
    assert next(csv.DictReader(io.StringIO(text)))["model"].startswith("'=cmd|")
    for delimiter in ",;":
        cells = [cell for row in csv.reader(io.StringIO(text), delimiter=delimiter) for cell in row]
        assert not [cell for cell in cells if cell.startswith(("=", "+", "@"))]


def test_the_recorded_command_measures_the_same_again_and_holds_no_secret(tmp_path, engines):
    flags = ["--model", "m", *map(str, run_flags(tmp_path))]
    done = cli("run", *flags, "--", "--api-key", "hunter2hunter2", env=engines)
    (manifest,) = (json.loads(file.read_text()) for file in tmp_path.glob("out/*/point.json"))
    assert manifest["invocation"] == ["run", *flags[:4], *flags[6:], "--", "--api-key", "***"]
    page = (tmp_path / "out" / "report.html").read_text()
    assert f"agentbench {shlex.join(manifest['invocation'][:-1])}" in page
    assert "hunter2" not in page + done.stdout + done.stderr
