"""The report, in a real Chromium."""

import csv
import json
import shutil
import urllib.error
import urllib.request

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from scipy import stats
from support import PROGRAM, missing, results_of, serving

from rllib_envs import InputError
from rllib_envs.experiments import baseline, report, train

pytestmark = pytest.mark.slow

MARKUP = '<img src=x onerror="window.hacked=1"><\\script><a href="x">&amp;'
NAME = "=1+1 " + MARKUP
TRACES = "[...document.querySelectorAll('.js-plotly-plot')].map(plot => plot.data)"


@pytest.fixture(scope="module")
def run(ray_cluster, tmp_path_factory):
    overrides = {"transcripts": True, "evaluation.episodes": 300, "evaluation.final_episodes": 500}
    folder = tmp_path_factory.mktemp("runs") / NAME
    return train("negotiation-duel", folder, seeds=2, steps=20_000, overrides=overrides, quiet=True)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome") or missing("install Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser):
    page, problems, requests = browser.new_page(), [], []
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error.message))
    page.on("request", lambda request: requests.append(request.url))

    def show(address):
        page.goto(address if isinstance(address, str) else address.as_uri())
        page.wait_for_selector("table")
        return page

    yield show
    assert not page.evaluate("window.hacked") and not page.locator("main img, main a").count()
    assert problems == []
    assert [
        url for url in requests if not url.startswith(("file:", "blob:", "data:", "http://127.0.0.1"))
    ] == []
    assert sum(url.startswith("file:") for url in requests) <= 1
    page.close()


def downloaded(page, title, kind):
    with page.expect_download() as download:
        page.locator("section.card", has=page.locator("h3", has_text=title)).first.get_by_text(kind).click()
    return download.value.path()


def test_plotted_values_are_those_in_result_json(run, show):
    page = show(run / "report.html")
    results = [results_of(run / f"seed-{seed}") for seed in (0, 1)]
    count = min(map(len, results))
    scores = np.array([[result["score"] for result in trial[:count]] for trial in results])
    *levels, low, high, mean = page.evaluate(TRACES)[0]
    margin = stats.t.ppf(0.975, 1) * stats.sem(scores)
    for trace, expected in (
        (mean, scores.mean(0)),
        (low, scores.mean(0) - margin),
        (high, scores.mean(0) + margin),
    ):
        np.testing.assert_allclose(trace["y"][:count], expected, atol=1e-12)
    reference = json.loads((run / "reference.json").read_text())
    expected = {name: metrics["welfare_mean"] for name, metrics in reference["baselines"].items()}
    assert {trace["name"]: trace["y"][0] for trace in levels} == expected | {"bound": 1}

    page.get_by_label("each seed").check()
    page.get_by_label("Metric").select_option("training/deal_price_mean")
    for trace, trial in zip(page.evaluate(TRACES)[0], results, strict=False):
        assert trace["y"] == [result["env_runners"]["negotiation"]["deal_price_mean"] for result in trial]
        assert trace["x"] == [result["num_env_steps_sampled_lifetime"] for result in trial]
    titles = page.locator("h3, summary").all_inner_texts()
    for wanted in (
        "Deal prices",
        "Pareto",
        "round by round",
        "Cross-play",
        "best ep",
        "median ep",
        "worst ep",
        "kept",
    ):
        assert any(wanted in title for title in titles), wanted


def test_the_pictures_agree_with_the_metrics(run):
    details = json.loads((run / "episodes.json").read_text())
    (trial,) = (
        t
        for t in json.loads((run / "evaluation.json").read_text())["trials"]
        if t["trial"] == details["trial"]
    )
    prices, shares, _ = (chart["series"][-1] for chart in details["charts"])
    assert np.average(prices["x"], weights=prices["y"]) == pytest.approx(trial["metrics"]["deal_price_mean"])
    assert np.sum([shares["x"], shares["y"]]) / 500 == pytest.approx(trial["metrics"]["welfare_mean"])
    best, median, worst = (
        details["episodes"][rank]["outcome"]["welfare"] for rank in ("best", "median", "worst")
    )
    assert trial["metrics"]["welfare_max"] == best >= median >= worst == trial["metrics"]["welfare_min"]


def test_text_stays_text_and_tables_sort_and_download(stored_run, run, show, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reply = json.dumps({"move_type": "reject", "message": MARKUP + "</script>"})
    (tmp_path / "rude.py").write_text(f"def act(turns): return [{reply!r}] * len(turns)")
    baseline("NegotiationDuelText-v0", "rude:act", episodes=3, transcripts="talks.jsonl")
    page = show(report([run, stored_run, "talks.jsonl"], tmp_path / "all.html"))
    assert reply in page.inner_text("main") and NAME in page.title()
    assert page.locator(".legendtext").first.text_content().startswith(NAME[:40])
    with downloaded(page, "Trials", "CSV").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert rows[0]["trial"] == f"'{NAME} / seed-0"
    assert float(rows[0]["best validation"]) == max(result["score"] for result in results_of(run / "seed-0"))
    assert downloaded(page, "Deal prices", "PNG").read_bytes().startswith(b"\x89PNG")
    assert b"<img" not in downloaded(page, "NegotiationDuel-v0", "SVG").read_bytes()

    trials = page.locator("section.card", has_text="best validation")
    for descending in (True, False):
        trials.get_by_text("best validation").click()
        shown = list(map(float, trials.locator("td:nth-child(2)").all_inner_texts()))
        assert shown == sorted(shown, reverse=descending) and len(shown) == 3
    page.set_viewport_size({"width": 360, "height": 700})
    page.wait_for_function("document.documentElement.scrollWidth <= 360")


def test_watching_follows_a_run_from_its_start(run, show, tmp_path):
    (live := tmp_path / "live/seed-0").mkdir(parents=True)
    shutil.copy(run / "run.json", live.parent)
    lines = (run / "seed-0/result.json").read_text().splitlines(keepends=True)
    (live / "result.json").write_text(lines[0] + lines[1][:99])
    with serving(PROGRAM, "report", live.parent, "--watch") as url:
        page = show(url)
        assert len(page.evaluate(TRACES)[0][0]["y"]) == 1
        (live / "result.json").write_text("".join(lines[:4]))
        page.wait_for_function(f"{TRACES}[0][0].y.length == 4")
        page.goto("about:blank")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with pytest.raises(urllib.error.HTTPError, match="403"):
            opener.open(urllib.request.Request(url, headers={"Host": "elsewhere.test"}))


def test_fifty_long_trials_fit_in_ten_megabytes_with_every_score(run, show, tmp_path):
    """Also a Tune experiment that is not one of our runs."""
    row, generator = results_of(run / "seed-0")[-1], np.random.default_rng(0)
    slim = {"evaluation": row["evaluation"]}
    scores = generator.random((50, 1000)).tolist()
    for number, trial in enumerate(scores):
        (folder := tmp_path / f"PPO_{number:02}").mkdir()
        head = json.dumps(slim)[:-1]
        lines = (
            f'{head}, "training_iteration": {n + 1}, "score": {score}}}\n' for n, score in enumerate(trial)
        )
        (folder / "result.json").write_text("".join(lines))
    assert report(tmp_path).stat().st_size < 10_000_000
    assert sorted(trace["y"] for trace in show(tmp_path / "report.html").evaluate(TRACES)[0]) == sorted(
        scores
    )


def test_what_is_not_a_run_is_named(stored_run, tmp_path):
    (tmp_path / "notes.txt").write_text("hello\n")
    for source, cause in [
        ("", "holds no Tune results"),
        ("absent", "does not exist"),
        ("notes.txt", "not a transcript"),
    ]:
        with pytest.raises(InputError, match=cause):
            report(tmp_path / source, tmp_path / "out.html")
    with pytest.raises(InputError, match=r"should end in \.html"):
        report(stored_run, tmp_path / "notes.txt")
