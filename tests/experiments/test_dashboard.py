"""The report, in a real Chromium."""

import csv
import json
import re
import shutil
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from cluster_support import free_port
from playwright.sync_api import sync_playwright
from scipy import stats
from support import PROGRAM, missing, results_of, serving, wait_for

from rllib_envs import InputError
from rllib_envs.experiments import baseline, cross_play, report, train

pytestmark = pytest.mark.slow

MARKUP = '<img src=x onerror="window.hacked=1"><\\script><a href="x">&amp;'
NAME = "=1+1 " + MARKUP
PLOTS = "[...document.querySelectorAll('.js-plotly-plot')]"
TRACES = f"{PLOTS}.map(plot => plot.data)"
STATE = f"""({{
    zoom: [{PLOTS}[0].layout.xaxis.range, {PLOTS}[0].layout.yaxis.range], top: {PLOTS}[0].getBoundingClientRect().top,
    hidden: {PLOTS}[0].data.filter(trace => !trace.visible).length, focus: document.activeElement.tagName,
}})"""
GATE = """
import os, time
from ray.rllib.callbacks.callbacks import RLlibCallback

class Gate(RLlibCallback):
    def on_train_result(self, *, result, **_):
        while result["training_iteration"] == 3 and not os.path.exists({!r}):
            time.sleep(0.1)
"""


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
    assert [problem for problem in problems if "ERR_CONNECTION" not in problem] == []
    assert [
        url for url in requests if not url.startswith(("file:", "blob:", "data:", "http://127.0.0.1"))
    ] == []
    assert sum(url.startswith("file:") for url in requests) <= 1
    page.close()


def downloaded(page, title, kind):
    with page.expect_download() as download:
        page.locator("section.card", has=page.locator("h4", has_text=title)).first.get_by_role(
            "button", name=kind
        ).click()
    return Path(
        shutil.copy(download.value.path(), download.value.path().with_name(download.value.suggested_filename))
    )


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
    titles = page.locator("h4, summary").all_inner_texts()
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
    assert page.locator(".legend label").nth(1).text_content().strip().startswith(NAME[:40])
    with downloaded(page, "Trials", "CSV").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert rows[0]["trial"] == f"'{NAME} / seed-0"
    assert float(rows[0]["best validation"]) == max(result["score"] for result in results_of(run / "seed-0"))
    assert downloaded(page, "Deal prices", "PNG").read_bytes().startswith(b"\x89PNG")
    picture = downloaded(page, "deal price", "SVG")
    drawn = picture.read_text()
    assert (
        "<img" not in drawn
        and "legendtext" in drawn
        and "NegotiationDuel-v0: deal price" in drawn
        and re.search(r"\$\d\d,\d{3}", drawn)
    )
    assert picture.name == "negotiationduel-v0-deal-price-validation-deal-price.svg"
    crossed = downloaded(page, "Cross-play", "CSV").read_text("utf-8-sig").splitlines()
    assert crossed[0] == '"buyer","supplier","grade"' and crossed[-1].startswith('"time_based",')
    first, second, *_ = page.get_by_label("Metric").all()
    first.select_option("training/deal_price_mean")
    assert second.input_value() == "score"
    assert (
        page.locator("nav a.h2").all_inner_texts()[0] == "Across tasks"
        and page.locator("nav a.h2").count() == 4
    )

    trials = page.locator("section.card", has_text="best validation").first
    for descending in (True, False):
        trials.get_by_text("best validation").click()
        shown = list(map(float, trials.locator("td:nth-child(2)").all_inner_texts()))
        assert shown == sorted(shown, reverse=descending) and len(shown) == 2
    page.set_viewport_size({"width": 360, "height": 700})
    page.wait_for_function("document.documentElement.scrollWidth <= 360")


def test_a_newcomer_is_told_who_won_and_how_each_episode_ended(run, show):
    page = show(run / "report.html")
    summary = json.loads((run / "evaluation.json").read_text())
    verdict = page.inner_text(".verdict")
    assert (
        f"is {summary['over_seeds']['metrics']['welfare_mean']:.3f}" in verdict
        and "where the bound is 1.000" in verdict
    )
    assert "Cheaper, better and earlier deals score more" in page.inner_text("main")
    assert re.search(r"\$\d\d,\d{3}", page.locator("table").first.inner_text())
    episodes = json.loads((run / "episodes.json").read_text())["episodes"].values()
    for episode, ending in zip(episodes, page.locator(".episodes .ending").all_text_contents(), strict=True):
        outcome, last = episode["outcome"], episode["steps"][-1]
        if outcome["deal"]:
            terms = f"${outcome['deal_price']:,.0f}, payment in {outcome['payment_days']:.0f} days"
            assert ending == f"The {last['agent']} accepted {terms}."
        else:
            assert ending.startswith("No deal: ")
        assert sum("refused" in step for step in episode["steps"]) == outcome["invalid_actions"]
    assert page.locator(".episodes .refused").count() == sum(
        each["outcome"]["invalid_actions"] for each in episodes
    )
    assert page.evaluate("[0.997, 0.9999, 1, 0.0001].map(percent)") == ["99.7%", ">99.9%", "100.0%", "<0.1%"]

    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    page.wait_for_function(f"{background} != '{light}' && {PLOTS}[0].layout.paper_bgcolor != '#ffffff'")
    page.get_by_text("Switch to light").click()
    assert page.evaluate(background) == light

    cross_play(run, episodes=123)
    assert '"episodes":123' in (run / "report.html").read_text()


def test_watching_real_training_changes_the_data_and_nothing_else(ray_cluster, show, tmp_path):
    (tmp_path / "gates.py").write_text(GATE.format(str(tmp_path / "go")))
    overrides = {"module_folder": tmp_path, "callbacks": "gates:Gate", "evaluation.final_episodes": 300}
    overrides |= {"search.space": {"training.gamma": [0.9995, 0.9999]}, "evaluation.episodes": 200}
    run, port = tmp_path / "live", free_port()
    seen = []

    def watch():
        wait_for(lambda: all(len(results_of(run / f"variant-{n}-seed-0")) == 2 for n in (0, 1)))
        with serving(PROGRAM, "report", run, "--watch", "--port", port) as url:
            page = show(url)
            assert page.inner_text("#live").startswith("Following live")
            page.get_by_label("variant 0 gamma=0.9995").first.press("Space")
            (plot := page.locator(".js-plotly-plot").first).scroll_into_view_if_needed()
            box = plot.bounding_box()
            page.mouse.move(box["x"] + 300, box["y"] + 100)
            page.mouse.down()
            page.mouse.move(box["x"] + 600, box["y"] + 250, steps=5)
            page.mouse.up()
            page.wait_for_function("view.zooms.size == 1")
            dragged = page.evaluate(STATE)["zoom"]
            plot.press("+")
            page.get_by_label("Metric").focus()
            page.evaluate("scrollTo(0, 200)")
            before = page.evaluate(STATE)
            assert before["zoom"] != dragged and before["hidden"] == 1 and before["focus"] == "SELECT"
            (tmp_path / "go").touch()
            page.wait_for_function(
                "document.getElementById('live').textContent.startsWith('Training has ended')",
                timeout=120_000,
            )
            after = page.evaluate(STATE)
            assert len(page.evaluate(TRACES)[0][-1]["y"]) > 2 and after.pop("top") == pytest.approx(
                before.pop("top"), abs=2
            )
            assert after == before
            seen.append(page.locator("tbody td").first.inner_text())
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with pytest.raises(urllib.error.HTTPError, match="403"):
                opener.open(urllib.request.Request(url, headers={"Host": "elsewhere.test"}))
        page.wait_for_function("document.getElementById('live').textContent.startsWith('No answer')")
        with serving(PROGRAM, "report", run, "--watch", "--port", port):
            page.wait_for_function(
                "document.getElementById('live').textContent.startsWith('Training has ended')"
            )
            page.goto("about:blank")

    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(
            train, "negotiation-single", run, steps=40_000, overrides=overrides, quiet=True
        )
        try:
            watch()
        finally:
            (tmp_path / "go").touch()
        training.result()
    best = json.loads((run / "evaluation.json").read_text())["best_variant"]
    assert seen == [f"variant {best} gamma={(0.9995, 0.9999)[best]} (winner)"]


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
