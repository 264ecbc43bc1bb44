"""Runs that train a language model, and the commands that take them."""

import shutil
import subprocess
import sys

import pytest
import transformers
from rich.console import Console
from support import PROGRAM, ROOT, command, results_of, serving, wait_for

from rllib_envs import InputError
from rllib_envs.experiments import (
    TrainingFailed,
    baseline,
    evaluate,
    export,
    load_policy,
    record,
    resume,
    tournament,
    train,
)

pytestmark = pytest.mark.slow

SMALL = {
    "training.groups": 4,
    "training.group_size": 4,
    "training.max_tokens": 60,
    "model.whitened_directions": 4,
}
SMALL |= {
    "evaluation.episodes": 8,
    "evaluation.interval": 2,
    "evaluation.final_episodes": 12,
    "checkpoint_interval": 2,
}
BRIEF = {"env_config.prompt": "brief"}


@pytest.fixture(scope="module")
def run(ray_cluster, tiny_model, tmp_path_factory):
    changes = {
        "model.name": tiny_model,
        "training.constrain_evaluation": True,
        "prompt.system": "Be firm.",
        "transcripts": True,
    }
    return train(
        "negotiation-lm",
        tmp_path_factory.mktemp("lm") / "run",
        steps=600,
        overrides=SMALL | changes,
        quiet=True,
    )


def test_a_run_is_scored_beside_the_scripts_and_its_own_start(run):
    summary = evaluate(run)
    assert list(summary["baselines"]) == [
        "random",
        "accept",
        "plain",
        "time_based",
        "bayes",
        "oracle",
        "untrained_constrained",
    ]
    (trial,) = summary["trials"]
    assert trial["usage"]["invalid_reply_rate"] == 0 and trial["usage"]["replies"] >= 12
    assert "untrained_constrained" in (run / "report.html").read_text()
    assert "Rapport is" in (run / "seed-0/transcripts.jsonl").read_text()
    free = baseline(run, run, episodes=2, constrain=False, max_tokens=3)["trials"][0]["usage"]
    assert free["invalid_reply_rate"] == 1 and free["cut_off_replies"] > 0
    with pytest.raises(InputError, match="export it"):
        load_policy(run)
    with pytest.raises(InputError, match="is a language model"):
        baseline("Negotiation-v0", run)


def test_an_export_plays_as_its_run_does(run, tmp_path, stored_run, caplog):
    folder = export(run, tmp_path / "adapter")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    assert any(value.any() for name, value in model.state_dict().items() if "lora_B" in name)
    played = [
        baseline("NegotiationText-v0", policy, episodes=6, overrides=BRIEF)["trials"][0]
        for policy in (run, f"hf:{folder}")
    ]
    assert played[0]["usage"] == played[1]["usage"]  # which counts the system prompt's tokens
    assert played[0]["metrics"]["grade_mean"] == played[1]["metrics"]["grade_mean"]
    baseline("NegotiationText-v0", f"hf:{folder}", episodes=1)
    assert "--set env_config.prompt=brief" in caplog.text
    with pytest.raises(InputError):
        export(run, folder)


def test_a_person_takes_the_other_seat(run):
    done = command("play", "NegotiationText-v0", "--against", run, "--seed", 1, input="reject\n" * 12)
    assert done.returncode == 0, done.stderr
    assert (
        "You are the supplier" in done.stdout
        and "The buyer " in done.stdout
        and "no valid move" not in done.stdout
    )


def test_a_run_starts_from_anothers_adapter_and_meets_it_in_a_tournament(run, tiny_model, tmp_path):
    changes = {"model.name": tiny_model, "env": "NegotiationDuelText-v0", "start_from": run, "training.lr": 0}
    changes |= {
        "training.opponent": str(run),
        "training.role": "supplier",
        "training.constrain_evaluation": True,
    }
    duel = train("negotiation-lm", tmp_path / "duel", steps=50, overrides=SMALL | changes, quiet=True)
    summary = evaluate(duel)
    assert (summary["headline"], summary["bound"]) == ("supplier_utility_mean", None)
    assert (
        results_of(duel / "seed-0")[-1]["score"]
        == results_of(duel / "seed-0")[-1]["evaluation"]["env_runners"]["negotiation"][
            "supplier_utility_mean"
        ]
    )
    first, second = (
        (export(each, tmp_path / name) / "adapter_model.safetensors").read_bytes()
        for name, each in (("a", run), ("b", duel))
    )
    assert first == second
    seats = tournament(duel, [run, duel, "time_based"], episodes=12)["seats"]
    for name, row in ((str(duel), summary["trials"][0]), ("time_based", summary["baselines"]["time_based"])):
        met = seats["supplier"]["policies"][name]["against"][str(run)]["mean"]
        assert met == pytest.approx(row["metrics"]["supplier_utility_mean"])


def test_a_model_trains_against_a_numeric_run_in_a_search(ray_cluster, tiny_model, tmp_path):
    numeric = {"evaluation.episodes": 10, "evaluation.final_episodes": 10}
    rival = train(
        "negotiation-duel",
        tmp_path / "rival",
        steps=1,
        overrides=numeric | {"env_config.task": "single_issue"},
        quiet=True,
    )
    changes = {"model.name": tiny_model, "env": "NegotiationDuelText-v0", "training.opponent": str(rival)}
    changes |= {
        "search.space": {"model.lora_rank": [2, 4]},
        "training.max_tokens": 60,
        "training.constrain_evaluation": True,
    }
    summary = evaluate(
        train("negotiation-lm", tmp_path / "run", steps=50, overrides=SMALL | changes, quiet=True)
    )
    assert (summary["headline"], len(summary["variants"])) == ("grade_mean", 2)


def test_a_killed_run_resumes_and_a_missing_model_loses_nothing(ray_cluster, tiny_model, tmp_path):
    model, run = shutil.copytree(tiny_model, tmp_path / "model"), tmp_path / "run"
    settings = SMALL | {"model.name": "model", "training.constrain_evaluation": "true"}
    flags = [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]
    arguments = [PROGRAM, "train", "negotiation-lm", "--out", run, "--steps", "2000", *flags]
    with subprocess.Popen(arguments, cwd=tmp_path, stdout=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: list(run.glob("seed-0/checkpoint_*/manifest.json")), 300)
        finally:
            process.kill()
    kept = {path: path.read_bytes() for path in run.glob("seed-0/checkpoint_000000/**/*.pkl")}
    model.rename(tmp_path / "moved")
    with pytest.raises(InputError, match="cannot load the model"):
        resume(run, quiet=True)
    (tmp_path / "moved").rename(model)
    resume(run, quiet=True)
    results = results_of(run / "seed-0")
    assert [result["training_iteration"] for result in results] == list(range(1, len(results) + 1))
    assert results[-1]["num_env_steps_sampled_lifetime"] >= 2000
    assert kept and all(path.read_bytes() == content for path, content in kept.items())


@pytest.mark.parametrize("preset", ["webshop-lm", "compression-lm"])
def test_the_other_presets_run_end_to_end(ray_cluster, tiny_model, tmp_path, corpus, preset):
    changes = {
        "model.name": tiny_model,
        "training.groups": 1,
        "training.group_size": 2,
        "evaluation.episodes": 2,
    }
    changes |= {"evaluation.final_episodes": 2} | ({"model.lora_layers": 2} if preset == "webshop-lm" else {})
    if preset == "compression-lm":
        from language_support import write_model

        changes |= {"learners.num_gpus_per_learner": 0, "training.max_tokens": 4, "env_config.corpus": corpus}
        changes["model.name"] = write_model(tmp_path / "model", max_position_embeddings=10_000)
    summary = evaluate(train(preset, tmp_path / "run", steps=4, overrides=changes, quiet=True))
    assert summary["env_config"]["split"] == "test" and summary["trials"][0]["usage"]["replies"] >= 2


def test_a_model_trains_on_an_openenv_server(ray_cluster, tiny_model, tmp_path):
    with serving(sys.executable, ROOT / "tests/openenv_support.py", 3) as url:
        (tmp_path / "a.toml").write_text(
            f'''env = "OpenEnv-v0"
            algorithm = "grpo"
            steps = 20
            env_config = {{ url = "{url}", action_space = "json", observation_space = "json", max_steps = 2 }}
            model = {{ name = "{tiny_model}" }}
            training = {{ groups = 2, group_size = 3, max_tokens = 3 }}
            evaluation = {{ interval = 1, episodes = 4, final_episodes = 4 }}'''
        )
        run = train(tmp_path / "a.toml", tmp_path / "run", quiet=True)
    outcomes = results_of(run / "seed-0")[-1]["env_runners"]["outcome"]
    assert (outcomes["episodes"], outcomes["invalid_actions_mean"]) == (6, 2)


def test_a_trial_that_cannot_play_says_why(ray_cluster, tmp_path):
    from language_support import write_model

    changes = {"model.name": write_model(tmp_path / "model", max_position_embeddings=100)}
    with pytest.raises(TrainingFailed, match="do not fit the model's 100 tokens"):
        train("negotiation-lm", tmp_path / "run", steps=10, overrides=SMALL | changes, quiet=True)


@pytest.mark.parametrize(
    ("preset", "changes", "cause"),
    [
        ("negotiation-lm", {"model.name": "/no/such/model"}, "cannot load the model"),
        ("negotiation-lm", {"model.fcnet_hiddens": [8]}, "fcnet_hiddens"),
        ("negotiation-lm", {"training.train_batch_size": 8}, "train_batch_size"),
        ("negotiation-lm", {"env_runners.rollout_fragment_length": 8}, "has no effect on GRPO"),
        ("negotiation-lm", {"training.advantage": "group", "training.gamma": 0.9}, "gamma has no effect"),
        ("negotiation-lm", {"training.warm_start_epochs": 2}, "needs training.warm_start"),
        ("negotiation-lm", {"training.warm_start": "time_basd"}, "did you mean 'time_based'"),
        ("negotiation-lm", {"training.opponent": "accept"}, "several agents"),
        ("negotiation-lm", {"fast": False}, "fast has no effect"),
        ("negotiation-lm", {"wrappers": "gymnasium.wrappers:TimeLimit"}, "wrappers has no effect"),
        ("compression-lm", {}, "GPU"),
        ("compression-lm", {"learners.num_gpus_per_learner": 0, "training.constrain": True}, "valid_replies"),
        ("Negotiation-v0", {"algorithm": "GRPO"}, "trains on a text env"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(
    ray_cluster, tiny_model, tmp_path, preset, changes, cause
):
    with pytest.raises(InputError, match=cause):
        train(preset, tmp_path / "run", overrides={"model.name": tiny_model} | changes, quiet=True)
    assert not (tmp_path / "run").exists()


def test_trl_fine_tunes_on_a_recording(tiny_model, tmp_path):
    import datasets
    import trl

    record("negotiation-lm", tmp_path / "talks", policy="time_based", episodes=8)
    talks = datasets.Dataset.from_json(
        str(tmp_path / "talks/messages.jsonl"), cache_dir=str(tmp_path / "cache")
    )
    settings = {"max_steps": 10, "learning_rate": 0.01, "logging_steps": 1, "use_cpu": True, "bf16": False}
    trainer = trl.SFTTrainer(
        tiny_model, trl.SFTConfig(tmp_path / "out", report_to="none", **settings), train_dataset=talks
    )
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    assert losses[-1] < 0.9 * losses[0]


def test_the_trl_example_teaches_the_tool_and_then_trains_an_adapter(tiny_model, tmp_path):
    done = subprocess.run(
        [sys.executable, ROOT / "examples/trl_grpo.py", tiny_model, "1", "2"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert "outcome/finished" in done.stdout and (tmp_path / "trl-negotiation/adapter_config.json").is_file()


def test_the_benchmark_compares_every_side(tmp_path, monkeypatch):
    from language_support import write_model

    from rllib_envs.experiments.bench import language

    monkeypatch.setattr(language, "alone", lambda measure, *arguments: measure(*arguments))
    monkeypatch.setattr(language, "_TRL_GROUPS", 1)
    monkeypatch.setattr(language, "_LONG_PROMPT", 300)
    settings = {"model.name": write_model(tmp_path, max_position_embeddings=10_000)}
    settings |= {"training.groups": 1, "training.group_size": 2, "training.max_tokens": 4}
    console = Console(record=True, width=200)
    language.run_benchmark(console, 1, None, settings)
    *rows, memory = console.export_text().splitlines()[2:]
    rates = [float(row.split("|")[5]) for row in rows]
    assert len(rates) == 4 and min(rates) > 0 and "peaked at" in memory
