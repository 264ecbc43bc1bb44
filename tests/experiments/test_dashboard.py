"""The report, in a real Chromium."""

import contextlib
import csv
import datetime
import json
import re
import shutil
import signal
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from cluster_support import free_port
from scipy import stats
from support import PROGRAM, results_of, serving, stopped, wait_for

from rllib_envs import InputError
from rllib_envs.core.task import Metric
from rllib_envs.experiments import TrainingFailed, baseline, cross_play, report, train
from rllib_envs.experiments.evaluation.formats import number, percent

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


ONE_SEED = """
import time
from ray.rllib.callbacks.callbacks import RLlibCallback

class Gate(RLlibCallback):
    def on_train_result(self, *, algorithm, result, **_):
        if result["training_iteration"] == 3 and "seed-1" in str(algorithm.logdir):
            {}
"""
SMALL = ("callbacks=gates:Gate", "evaluation.episodes=200")


@pytest.fixture(scope="module")
def run(ray_cluster, tmp_path_factory):
    overrides = {"transcripts": True, "evaluation.episodes": 300, "evaluation.final_episodes": 500}
    folder = tmp_path_factory.mktemp("runs") / NAME
    return train("negotiation-duel", folder, seeds=2, steps=20_000, overrides=overrides, quiet=True)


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
    *others, low, high, mean = page.evaluate(TRACES)[0]
    levels = [trace for trace in others if "meta" in trace]
    margin = stats.t.ppf(0.975, 1) * stats.sem(scores)
    for trace, expected in (
        (mean, scores.mean(0)),
        (low, scores.mean(0) - margin),
        (high, scores.mean(0) + margin),
    ):
        np.testing.assert_allclose(trace["y"], expected, atol=1e-12)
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
    for episode, ending in zip(episodes, page.locator(".grid .ending").all_text_contents(), strict=True):
        outcome, last = episode["outcome"], episode["steps"][-1]
        if outcome["deal"]:
            terms = f"${outcome['deal_price']:,.0f}, payment in {outcome['payment_days']:.0f} days"
            assert ending == f"The {last['agent']} accepted {terms}."
        else:
            assert ending.startswith("No deal: ")
        assert sum("refused" in step for step in episode["steps"]) == outcome["invalid_actions"]
    assert page.locator(".grid .refused").count() == sum(
        each["outcome"]["invalid_actions"] for each in episodes
    )
    assert [*map(percent, (0.997, 0.9999, 1, 0.0001))] == ["99.7%", ">99.9%", "100.0%", "<0.1%"]

    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    page.wait_for_function(f"{background} != '{light}' && {PLOTS}[0].layout.paper_bgcolor != '#ffffff'")
    page.get_by_text("Switch to light").click()
    assert page.evaluate(background) == light

    cross_play(run, episodes=123)
    assert "for 123 episodes" in (run / "report.html").read_text()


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
            assert page.inner_text("#status").startswith("Following live")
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
            page.evaluate(f"{PLOTS}[0].isTheSame = true")
            assert before["zoom"] != dragged and before["hidden"] == 1 and before["focus"] == "SELECT"
            (tmp_path / "go").touch()
            page.wait_for_function(
                "document.getElementById('status').textContent.startsWith('Finished')",
                timeout=120_000,
            )
            after = page.evaluate(STATE)
            assert len(page.evaluate(TRACES)[0][-1]["y"]) > 2 and after.pop("top") == pytest.approx(
                before.pop("top"), abs=2
            )
            assert after == before and page.evaluate(f"{PLOTS}[0].isTheSame")
            seen.extend([page.locator("tbody td").first.inner_text(), page.inner_text(".verdict")])
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with pytest.raises(urllib.error.HTTPError, match="403"):
                opener.open(urllib.request.Request(url, headers={"Host": "elsewhere.test"}))
        page.wait_for_function("document.getElementById('status').textContent.startsWith('No answer')")
        with serving(PROGRAM, "report", run, "--watch", "--port", port):
            page.wait_for_function("document.getElementById('status').textContent.startsWith('Finished')")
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
    summary = json.loads((run / "evaluation.json").read_text())
    second, first = sorted(summary["variants"], key=lambda variant: variant["validation_score"])
    if summary["best_variant"] is not None:
        assert seen[0] == f"variant {first['variant']} gamma={(0.9995, 0.9999)[first['variant']]} (winner)"
    margin = first["metrics"]["grade_mean"] - second["metrics"]["grade_mean"]
    told = re.search(r"over the runner-up, variant \d, is ([^ ,]+)(.*), which is (\w+) the noise", seen[1])
    assert abs(float(told[1])) == pytest.approx(abs(margin), abs=6e-4)
    ends = [*map(float, re.findall(r"-?[\d.]*\d", told[2] or "0"))]
    low, high = ends if len(ends) == 2 else (float(told[1]) - ends[0], float(told[1]) + ends[0])
    assert told[3] == "within" or not low < -1e-3 < 1e-3 < high


def test_a_killed_run_stops_being_live_and_its_mean_ends_with_its_shortest_seed(show, tmp_path):
    (tmp_path / "gates.py").write_text(ONE_SEED.format("time.sleep(600)"))
    run, settings = tmp_path / "run", [f"--set={each}" for each in (f"module_folder={tmp_path}", *SMALL)]
    with contextlib.ExitStack() as stack:
        pages = []

        def is_seen_live():
            if len(results_of(run / "seed-1")) == 2 and any(
                each["done"] for each in results_of(run / "seed-0")
            ):
                pages.append(show(stack.enter_context(serving(PROGRAM, "report", run, "--watch"))))
                pages.append(pages[0].inner_text("#status"))
            return pages

        command = ["train", "negotiation-single", "--steps=50000", "--seeds=2", "--out", run, *settings]
        stopped(command, is_seen_live, signal.SIGKILL)
        page, said = pages
        assert said.startswith("Following live")
        page.get_by_text("Stopped before the end").wait_for()
        changed = max(file.stat().st_mtime for file in run.glob("*/result.json"))
        page.reload()
        page.evaluate("scrollTo(0, 900)")
        assert f"{datetime.datetime.fromtimestamp(changed):%Y-%m-%d %H:%M:%S}" in page.inner_text("#status")
        assert page.locator("#status").bounding_box()["y"] == 0
        *_, ahead, low, high, mean = page.evaluate(TRACES)[0]
        assert len(mean["y"]) == 2 and low["y"][-1] < high["y"][-1]
        assert ahead["name"].endswith("seed 0") and ahead["line"]["width"] < mean["line"]["width"]
        assert ahead["y"] == [result["score"] for result in results_of(run / "seed-0")][1:]
        assert page.locator("tr", has_text="seed-1").locator("td").nth(7).inner_text() == "yes"  # fast path
        page.goto("about:blank")


def test_a_failed_run_says_so_and_is_named_across_tasks(run, show, tmp_path):
    (tmp_path / "gates.py").write_text(ONE_SEED.format("raise ValueError('out of paper')"))
    overrides = {"module_folder": tmp_path, "callbacks": "gates:Gate", "evaluation.episodes": 200}
    with pytest.raises(TrainingFailed):
        train(
            "negotiation-single",
            tmp_path / "broken",
            seeds=[1],
            steps=50_000,
            overrides=overrides,
            quiet=True,
        )
    with serving(PROGRAM, "report", tmp_path / "broken", run, "--watch") as url:
        page = show(url)
        assert page.inner_text("#status").startswith("Failed: broken. Finished: ")
        assert "out of paper" in (text := page.inner_text("main")) and "no final evaluation: broken." in text
        page.goto("about:blank")


def test_zooming_by_keyboard_keeps_the_chart_the_focus_and_some_data(run, show):
    page = show(run / "report.html")
    card = page.locator("section.card", has=page.locator("h4", has_text="deals")).first
    plot, reset = card.locator(".js-plotly-plot"), card.get_by_label("Reset the zoom")
    in_view = """plot => {
        const [[a, b], [c, d]] = [plot.layout.xaxis.range, plot.layout.yaxis.range], {x, y} = plot.data.at(-1);
        return [b - a, x.filter((_, n) => a <= x[n] && x[n] <= b && c <= y[n] && y[n] <= d).length]; }"""
    whole, _ = plot.evaluate(in_view)
    plot.focus()
    for key, width in [("+", 2), ("+", 4), ("+", 8), *[("ArrowRight", 8)] * 20, ("-", 4), ("-", 2)]:
        page.keyboard.press(key)
        shown, points = plot.evaluate(in_view)
        assert shown == pytest.approx(whole / width) and points and reset.inner_text() == "Zoomed: reset"
    page.keyboard.press("-")
    assert plot.evaluate(in_view)[0] == whole and reset.inner_text() == "Reset"
    assert plot.evaluate("plot => plot === document.activeElement") and not page.evaluate("view.zooms.size")


def test_each_name_in_the_margin_is_tied_to_its_line_at_any_zoom(run, show):
    page = show(run / "report.html")
    plot = (
        page.locator("section.card", has=page.locator("h4", has_text="deal price"))
        .locator(".js-plotly-plot")
        .first
    )
    for zoom in (None, [50_000, 54_500]):
        if zoom:
            plot.evaluate("(plot, range) => Plotly.relayout(plot, {'yaxis.range': range})", zoom)
            page.wait_for_timeout(100)
        layout, traces = plot.evaluate("plot => [plot.layout, plot.data]")
        low, high = layout["yaxis"]["range"]
        lines = {
            each["name"]: each["y"][0] for each in traces if "meta" in each and low <= each["y"][0] <= high
        }
        assert len(lines) > 2 and {name["text"]: name["y"] for name in layout["annotations"]} == lines
        places = sorted(name["ay"] for name in layout["annotations"])
        assert low <= places[0] and places[-1] <= high and np.diff(places).min() > (high - low) / 25


def test_money_has_one_format(run, show):
    page = show(run / "report.html")
    page.get_by_text("Every metric").click()
    text = page.inner_text("main")
    assert not re.search(r"\$[\d.]+k|-0\.000\b|savings[ \t]-?\d", text) and re.search(
        r"savings\t-?\$[\d,]+ ", text
    )
    assert re.search(r"Round 1 of \d+\..* The buyer's budget is \$", page.text_content("main"))
    page.get_by_label("Metric").select_option("validation/savings_mean")
    ticks = page.locator(".js-plotly-plot").first.locator(".ytick").all_text_contents()
    assert ticks and all(re.fullmatch(r"\u2212?\$[\d,]+", tick) for tick in ticks), ticks
    assert (number(-1e-5), number(22.5, Metric("price", unit="€"))) == ("0.000", "€22.50")


def test_a_phone_scrolls_past_charts_and_keeps_each_rows_name(run, browser):
    phone = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
    with browser.new_page(**phone, color_scheme="dark") as page:
        page.goto((run / "report.html").as_uri())
        results = page.get_by_role("group", name="Results on")
        results.evaluate("table => table.scrollLeft = 2000")
        name = results.locator("td").first.bounding_box()
        assert results.evaluate("table => table.scrollLeft") and 0 < name["x"] < 40 and name["width"] < 200
        page.get_by_label("each seed").check()
        seeds = page.locator(".legend").first.locator("label")
        assert [text.strip()[-6:] for text in seeds.all_inner_texts()[:2]] == ["seed 0", "seed 1"]
        (plot := page.locator(".js-plotly-plot").first).scroll_into_view_if_needed()
        box, before = plot.bounding_box(), page.evaluate("scrollY")
        touch = page.context.new_cdp_session(page)
        for kind, up in [("touchStart", 0), *(("touchMove", 20 * n) for n in range(1, 8))]:
            at = {"x": box["x"] + 150, "y": box["y"] + 250 - up}
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [at]})
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        page.wait_for_function(f"scrollY > {before} + 50")
        assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_score_is_drawn_only_where_it_was_measured(show, tmp_path):
    (folder := tmp_path / "PPO_0").mkdir()
    results = ({"training_iteration": n, "scored_at": n // 3 * 3, "score": n // 3} for n in range(3, 11))
    (folder / "result.json").write_text("".join(json.dumps(result) + "\n" for result in results))
    (curve,) = show(report(tmp_path)).evaluate(TRACES)[0]
    assert (curve["x"], curve["y"]) == ([3, 6, 9], [1, 2, 3])


def test_fifty_long_trials_fit_in_ten_megabytes_with_every_score(run, show, tmp_path):
    """Also a Tune experiment that is not one of our runs."""
    row, generator = results_of(run / "seed-0")[-1], np.random.default_rng(0)
    slim = {"evaluation": row["evaluation"]}
    scores = generator.random((50, 1000)).tolist()
    for place, trial in enumerate(scores):
        (folder := tmp_path / f"PPO_{place:02}").mkdir()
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
