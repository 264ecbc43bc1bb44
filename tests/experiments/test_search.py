import json
import shutil

import pytest
from support import SCENARIO, results_of

from rllib_envs import InputError
from rllib_envs.experiments import TrainingFailed, resume, train
from rllib_envs.experiments.loading import load_experiment
from rllib_envs.experiments.runs.store import open_run
from rllib_envs.experiments.training.search import Variants, drawn_variants

SMALL = """
env = "Negotiation-v0"
steps = 16_000
training = { train_batch_size = 1024, minibatch_size = 512 }
evaluation = { episodes = 300, final_episodes = 500 }
"""


def written(folder, text):
    (path := folder / "mine.toml").write_text(text)
    return path


def test_a_grid_repeats_a_seed_exactly_and_outlives_a_failed_trial(ray_cluster, tmp_path, capsys):
    path = written(tmp_path, SMALL + '[search.space]\nmodel.fcnet_activation = ["tanh", "wiggle", "tanh"]')
    with pytest.raises(TrainingFailed, match=r"1 of 3 trials failed. variant-1-seed-0: .*wiggle"):
        train(path, tmp_path / "run")
    first, second = (results_of(tmp_path / f"run/variant-{number}-seed-0") for number in (0, 2))
    for part in ("score", "num_env_steps_sampled_lifetime"):
        assert [result[part] for result in first] == [result[part] for result in second]
    assert len({result["score"] for result in first}) > 5
    summary = json.loads((tmp_path / "run/evaluation.json").read_text())
    assert [(v["variant"], v["minus_best"]["mean"]) for v in summary["variants"]] == [(0, 0), (2, 0)]
    assert "variant 2: model.fcnet_activation=tanh" in capsys.readouterr().out
    assert '"text":"failed"' in (tmp_path / "run/report.html").read_text()


def test_optuna_and_asha_go_on_after_a_resume_and_trackers_get_the_metrics(
    ray_cluster, tmp_path, monkeypatch
):
    import mlflow

    monkeypatch.chdir(tmp_path)
    search = """[search]
    searcher = "Optuna"
    scheduler = "asha"
    samples = 2
    space."training.lr" = { loguniform = [1e-3, 1e-2] }"""
    run = train(written(tmp_path, f'mlflow = "store.db"\n{SMALL}{search}'), tmp_path / "run", quiet=True)
    results = results_of(run / "variant-0-seed-0")
    client = mlflow.MlflowClient(f"sqlite:///{tmp_path}/store.db")
    (logged,) = client.search_runs(
        client.get_experiment_by_name("run").experiment_id, "run_name = 'variant-0-seed-0'"
    )
    history = client.get_metric_history(logged.info.run_id, "validation/deal_rate")
    rates = [result["evaluation"]["env_runners"]["negotiation"]["deal_rate"] for result in results]
    assert [point.value for point in sorted(history, key=lambda point: point.step)] == rates
    assert float(logged.data.params["training.lr"]) == open_run(run).variants()[0]["training.lr"]

    # As if it had been killed before the second variant began, and that one could not learn.
    shutil.rmtree(run / "variant-1-seed-0")
    for name, old, new in [
        ("variants.json", repr(open_run(run).variants()[1]["training.lr"]), "0.001"),
        ("run.json", '"wandb": null', '"wandb": "tests"'),
    ]:
        (run / name).write_text((run / name).read_text().replace(old, new))
    lines = [json.dumps(result | {"score": 9.0}) + "\n" for result in results]
    (run / "variant-0-seed-0/result.json").write_text("".join(lines))
    resume(run, quiet=True, trust=True)  # since it was edited by hand
    assert results_of(run / "variant-1-seed-0")[-1]["num_env_steps_sampled_lifetime"] < 5000
    assert [path.stat().st_size > 0 for path in run.glob("wandb/offline-run-*/*.wandb")] == [True]
    variants = Variants(open_run(run))
    variants.note_end_of(open_run(run).trials()[0])
    assert variants._optuna._ot_study.best_value == 9.0


@pytest.mark.slow
def test_a_space_is_drawn_within_its_bounds_and_repeatably(tmp_path):
    space = """[search]
    samples = 30
    [search.space]
    training.lr.start = { uniform = [0.1, 0.2] }
    "training.num_epochs" = { INTEGER = [1, 3] }
    model.fcnet_hiddens = { choice = [[8], [8, 8]] }
    env_config.task = ["own.toml", "adversarial"]"""
    experiment = load_experiment(written(tmp_path, SMALL + space))
    variants = list(drawn_variants(experiment.search))
    assert variants == list(drawn_variants(experiment.search)) and len(variants) == 60
    assert {v["training.num_epochs"] for v in variants} == {1, 2, 3}
    assert {v["env_config.task"] for v in variants} == {str(tmp_path / "own.toml"), "adversarial"}
    assert len({v["training.lr.start"] for v in variants if 0.1 <= v["training.lr.start"] <= 0.2}) == 30
    chosen = experiment.overridden(next(v for v in variants if v["env_config.task"] == "adversarial"))
    assert chosen.training["lr"]["start"] >= 0.1 > chosen.training["lr"]["end"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("search.space.training.lr = 3", "a list of values"),
        ("search.space.trainig.lr = [3]", "did you mean 'training'"),
        ("search.space.training.lr = { loguniform = [0, 1] }", "above 0"),
        ("search.space.training.gama = [1]", "did you mean 'gamma'"),
        ("search = { samples = 5 }", "use seeds"),
        ('search = { searcher = "optuna", space = { training.lr = [1] } }', "choice"),
        (f"seeds = 1000\nsearch.space.training.lr = {list(range(11))}", "limit of 10,000 trials"),
        ("league = {}", "NegotiationDuel-v0"),
        ("curriculum.grades = [0.3]", "need 2 grades"),
        ("version = 2", "version"),
    ],
)
def test_a_mistaken_file_is_refused_before_anything_is_made(text, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        train(written(tmp_path, f'env = "Negotiation-v0"\n{text}'), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_file_takes_what_it_leaves_out_from_the_nearest_preset(tmp_path):
    path = written(tmp_path, 'env = "Negotiation-v0"\nseeds = [4, 2]\ntraining.num_epochs = 9')
    experiment, preset = (
        load_experiment(path, {"env_config.task": SCENARIO}),
        load_experiment("negotiation-purchase"),
    )
    assert (experiment.steps, experiment.model, experiment.seeds) == (preset.steps, preset.model, [4, 2])
    assert experiment.training == preset.training | {"num_epochs": 9}
    assert "clip_param" not in load_experiment("negotiation-multi", {"algorithm": "impala"}).training
