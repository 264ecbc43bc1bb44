"""A real run through the command line, and what can be done with it afterwards."""

import csv
import json
import math
import shutil

import pytest
from ray import tune
from rllib_support import NamedPPO, TrialIdReporter, Witness, small_config
from support import command, python, results_of
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rllib_envs import InputError, make
from rllib_envs.experiments import add_metrics, best_checkpoint, evaluate, load_policy, train


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("work") / "my [bold] run"
    done = command("train", "negotiation-single", "--out", folder, "--steps", 150_000, "--seed", 3)
    assert (done.returncode, done.stderr) == (0, "")
    return folder, done.stdout


def test_it_learns_and_says_so_in_plain_lines(run):
    folder, output = run
    assert output.count("deal price $") >= 10
    assert all(word in output for word in (str(folder), "PPO, seed 3", "time_based", "oracle", "bound"))
    assert "\x1b" not in output and "INFO" not in output
    assert "Started a local Ray" in (folder / "ray.log").read_text()
    (trial,) = json.loads((folder / "evaluation.json").read_text())["trials"]
    assert trial["metrics"]["grade_mean"] > 0.35


def test_keys_reach_every_log_from_iteration_one(run):
    trial = run[0] / "seed-3"
    first = json.loads((trial / "result.json").read_text().splitlines()[0])
    with (trial / "progress.csv").open() as file:
        row = next(csv.DictReader(file))
    events = EventAccumulator(str(trial)).Reload()
    for prefix, results in (("", first), ("evaluation/", first["evaluation"])):
        for name in ("deal_price_mean", "deal_rate", "regret_max", "episodes"):
            key, value = (
                f"{prefix}env_runners/negotiation/{name}",
                results["env_runners"]["negotiation"][name],
            )
            assert float(row[key]) == value
            assert events.Scalars(f"ray/tune/{key}")[0].value == pytest.approx(value)
    assert float(row["score"]) == first["score"] > 0


@pytest.mark.slow
def test_eval_repeats_the_runs_own_metrics_as_strict_json(run):
    summary = json.loads(command("eval", run[0], "--json").stdout, parse_constant=pytest.fail)
    assert summary == json.loads((run[0] / "evaluation.json").read_text())
    (trial,) = summary["trials"]
    low, high = trial["intervals"]["grade_mean"]
    assert (trial["seed"], trial["metrics"]["episodes"]) == (3, 20_000)
    assert low < trial["metrics"]["grade_mean"] < high < summary["bound"]
    alone = json.loads(command("eval", "negotiation-single", "--policy", "accept", "--json").stdout)
    assert alone["trials"][0]["metrics"] == summary["baselines"]["accept"]["metrics"]


@pytest.mark.slow
def test_a_policy_loads_in_a_fresh_process_without_starting_ray(run):
    code = f"""
import ray, rllib_envs
from rllib_envs.experiments import load_policy
print(load_policy({str(run[0])!r})(rllib_envs.make("Negotiation-v0").reset(seed=0)[0]).tolist(), ray.is_initialized())"""
    observation = make("Negotiation-v0").reset(seed=0)[0]
    assert python(code) == f"{load_policy(run[0])(observation).tolist()} False\n"
    exploring = load_policy(run[0], checkpoint="checkpoint_000000", explore=True)
    assert len({tuple(action) for action in exploring([observation] * 50)}) > 1


def test_tune_opens_the_run(run, ray_cluster):
    (result,) = tune.Tuner.restore(str(run[0]), "PPO").get_results()
    assert result.metrics["num_env_steps_sampled_lifetime"] >= 150_000


def test_a_run_is_never_overwritten(run):
    before = sorted(run[0].rglob("*"))
    with pytest.raises(InputError, match="never overwrites"):
        train("negotiation-single", run[0])
    assert sorted(run[0].rglob("*")) == before


def test_another_tasks_spaces_are_refused(run):
    with pytest.raises(InputError, match="shared_spaces"):
        evaluate(run[0], overrides={"env_config.task": "adversarial"})


def test_a_newer_run_format_is_refused(run, tmp_path):
    (tmp_path / "run.json").write_text(
        json.dumps(json.loads((run[0] / "run.json").read_text()) | {"version": 99})
    )
    with pytest.raises(InputError, match="newer rllib-envs"):
        evaluate(tmp_path)


def test_the_best_checkpoint_is_never_a_nan(run, tmp_path):
    trial = shutil.copytree(run[0] / "seed-3", tmp_path / "trial")
    scores = {10: 0.1, 15: 0.9}
    rows = [
        json.dumps(row | {"score": scores.get(row["training_iteration"], math.nan)})
        for row in results_of(trial)
    ]
    (trial / "result.json").write_text("\n".join([*rows, '{"training_it']))
    assert best_checkpoint(trial).name == "checkpoint_000002"


def test_a_users_tuner_sees_trial_ids_and_our_metrics_first(ray_cluster, tmp_path):
    config = add_metrics(small_config().env_runners(num_env_runners=1).callbacks([TrialIdReporter, Witness]))
    settings = tune.RunConfig(storage_path=str(tmp_path), stop={"training_iteration": 1}, verbose=0)
    tuning = tune.TuneConfig(metric="score", mode="max")
    best = (
        tune.Tuner(NamedPPO, param_space=config, run_config=settings, tune_config=tuning)
        .fit()
        .get_best_result()
    )
    assert best.metrics["runner_trial_ids"] == [f"named-{best.metrics['pid']}"] * 2
    assert best.metrics["grade_seen"] == best.metrics["score"]


def test_the_duel_learns_to_deal(ray_cluster, tmp_path):
    folder = train(
        "negotiation-duel", tmp_path / "duel", steps=60_000, overrides={"evaluation.episodes": 500}
    )
    metrics = json.loads((folder / "evaluation.json").read_text())["trials"][0]["metrics"]
    assert metrics["deal_rate"] > 0.9 and metrics["welfare_mean"] > 0.75
    with pytest.raises(InputError, match="agent= one of buyer, supplier"):
        load_policy(folder)


def test_compression_learns_on_a_users_folder_and_notices_changed_data(ray_cluster, corpus, tmp_path, caplog):
    texts = shutil.copytree(corpus, tmp_path / "texts")
    overrides = {"env_config.corpus": texts, "evaluation.episodes": 500}
    folder = train("compression", tmp_path / "run", steps=60_000, overrides=overrides, quiet=True)
    summary = json.loads((folder / "evaluation.json").read_text())
    assert summary["env_config"]["split"] == "test"
    assert summary["trials"][0]["differences"]["random"]["mean"] > 3
    (texts / "more.txt").write_text("More text.")
    evaluate(folder, episodes=10)
    assert "data has changed" in caplog.text


@pytest.mark.slow
def test_a_person_can_supply_a_trained_buyer(run):
    done = command(
        "play", "NegotiationDuelText-v0", "--as", "supplier", "--against", run[0], input="reject\n" * 9
    )
    assert "You are the supplier" in done.stdout and "The supplier's utility is" in done.stdout


def test_webshop_learns_on_the_fast_path(ray_cluster):
    from rllib_envs.experiments import ppo_config

    algorithm = (
        ppo_config("WebShop-v0", steps=20_000)
        .evaluation(evaluation_interval=None)
        .debugging(seed=0)
        .build_algo()
    )
    results = [algorithm.train() for _ in range(20)]
    assert algorithm.env_runner.fallback_reason is None
    assert results[-1]["env_runners"]["webshop"]["invalid_actions_max"] == 0
    assert results[-1]["score"] > 0.7 > results[1]["score"]


def test_the_webshop_preset_is_compared_with_its_baselines_and_reported(ray_cluster, tmp_path):
    overrides = {"evaluation.episodes": 50, "evaluation.final_episodes": 200, "transcripts": True}
    folder = train("webshop", tmp_path / "run", steps=8000, overrides=overrides, quiet=True)
    summary = json.loads((folder / "evaluation.json").read_text())
    scores = [row["metrics"]["task_score_mean"] for row in summary["baselines"].values()]
    assert scores == sorted(scores) and len(scores) == 4 and summary["bound"] == 1
    assert "attribute_score_mean" in (folder / "report.html").read_text()
    assert {each["kept_as"] for each in results_of(folder / "seed-0", "transcripts.jsonl")} == {
        "sample",
        "best",
    }
