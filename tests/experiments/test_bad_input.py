import os
import re
import tomllib

import pytest
from ray.rllib.algorithms.ppo import PPOConfig
from support import ROOT, SCENARIO, command

from rllib_envs import InputError
from rllib_envs.experiments import cli, evaluate, ppo_config
from rllib_envs.experiments.loading import load_experiment
from rllib_envs.registry import presets
from rllib_envs.rllib.compat import cluster

NO_DEAL = (
    "env_config.task={"
    + ", ".join(f"{k} = {v}" for k, v in (SCENARIO | {"budget": 940}).items() if k not in ("name", "hours"))
    + "}"
)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["train", "negotiation-singel"], "did you mean 'negotiation-single'"),
        (["train", "negotiation-single", "--out", "s3://me:secret@bucket/run"], "cannot hold a key"),
        (["train", "absent.toml"], "cannot read absent.toml"),
        (
            ["train", "negotiation-single", "--set", "env_config.task=adversaral"],
            "did you mean 'adversarial'",
        ),
        (["train", "negotiation-single", "--set", "env_config.tsak=x"], "did you mean 'task'"),
        (["train", "negotiation-single", "--set", "trainig.lr=1"], "did you mean 'training'"),
        (["train", "negotiation-single", "--set", "training.gama=1"], "did you mean 'gamma'"),
        (["train", "negotiation-single", "--set", "training.gamma=high"], "must be a number"),
        (["train", "negotiation-single", "--set", "training.lr={start = 1}"], "write a schedule"),
        (["train", "negotiation-single", "--set", "training.minibatch_size=999999"], "minibatch_size"),
        (["train", "negotiation-single", "--set", "model.hiddens=[8]"], "did you mean 'fcnet_hiddens'"),
        (["train", "negotiation-single", "--set", NO_DEAL], "no deal is possible"),
        (["train", "negotiation-single", "--set", "env_runners.num_env_runners=999"], "needs 1000 CPU"),
        (["train", "negotiation-single", "--set", "steps"], "KEY=VALUE"),
        (["train", "negotiation-single", "--steps", "0"], "steps"),
        (["train", "negotiation-single", "--seeds", "0"], "between 1 and"),
        (["train", "negotiation-single", "--out", "photos/cat.txt/run"], "cannot create a run"),
        (["train", "compression", "--set", "env_config.corpus=absent"], "absent does not exist"),
        (["train", "compression", "--set", "env_config.corpus=empty"], "has no text"),
        (["train", "compression", "--set", "env_config.corpus=photos"], "cat.txt is not UTF-8 text"),
        (["eval", "negotiation-single"], "add --policy"),
        (["eval", "empty"], "not a run folder"),
        (["eval", "negotiation-single", "--policy", "orcale"], "did you mean 'oracle'"),
        (["eval", "negotiation-single", "--policy", "accept", "--episodes", "0"], "episodes must be"),
        (["list", "NegotiationText-v0"], "is an env that has no preset"),
        (["train", "Unregistered-5x5-v0"], "write module:Unregistered-5x5-v0"),
        (
            ["eval", "NegotiationText-v0", "--policy", "gpt-4o"],
            "module:function, hf:MODEL or openai:MODEL@URL",
        ),
        (["play", "WebShopText-v0", "--as", "supplier"], "--as have no effect"),
        (["report", "empty", "--port", "80"], "without --watch"),
        (["list", "\x1b[2J"], r"\x1b[2J"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_names_its_cause_before_ray_starts(arguments, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    os.mkdir("empty"), os.mkdir("photos")
    (tmp_path / "photos/cat.txt").write_bytes(b"\xff\xd8\xff")
    monkeypatch.setattr("sys.argv", ["rllib-envs", *arguments])
    monkeypatch.setattr(cluster, "local_ray", lambda: pytest.fail("Ray was started"))
    with pytest.raises(SystemExit) as stopped:
        cli.main()
    assert stopped.value.code == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "runs").exists()


def test_list_prints_an_envs_default_preset(capsys):
    cli.envs.list_("Negotiation-v0")
    assert capsys.readouterr().out == presets()["negotiation-single"].read_text()


def test_shared_spaces_is_advised_only_where_it_fits(stored_run):
    for task, advice in (
        ("adversarial", "train with shared_spaces"),
        (SCENARIO, "on this scenario itself .*holds 36 prices"),
    ):
        with pytest.raises(InputError, match=advice):
            evaluate(stored_run, overrides={"env_config.task": task})


def test_a_person_is_never_told_about_json():
    typed = "help\nhello\n50000\nquit\n"
    output = command("play", "NegotiationText-v0", "--set", "task=multi_issue", input=typed).stdout
    assert output.count("Type: offer") == 4 and "'hello' is not a move" in output
    assert "needs the price and payment days, such as: offer" in output and "move_type" not in output


def test_paths_in_a_file_are_relative_to_the_file(corpus, tmp_path):
    (tmp_path / "texts").symlink_to(corpus)
    text = 'ENV = "Compression-v0"\r\nsteps = 10\r\n[env_config]\r\nCorpus = "texts"\r\n'
    (tmp_path / "mine.toml").write_text(text, "utf-8-sig")
    assert load_experiment(tmp_path / "mine.toml").env_config == {"corpus": str(corpus)}


@pytest.mark.parametrize(
    "name",
    [name for name in presets() if not re.search("replay|league|curriculum|-(lm|appo|dqn|lstm)", name)],
)
def test_ppo_config_gives_each_presets_settings(name):
    preset = load_experiment(name)
    config = ppo_config(preset.env, preset.env_config)
    assert type(config) is PPOConfig
    assert config.entropy_coeff == preset.schedule(preset.training["entropy_coeff"])


def test_the_version_is_that_of_the_project():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert command("--version").stdout == f"rllib-envs {version}\n"
