"""Every setting of an experiment file is honoured, or refused by name."""

import collections
import contextlib
import inspect
import sys

import numpy as np
import pytest
import torch
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from rich.console import Console
from rllib_support import config_of
from support import STORED, experiment_keys

from rllib_envs import InputError
from rllib_envs.experiments import baseline, evaluate, record
from rllib_envs.experiments.loading import load_experiment
from rllib_envs.experiments.plan import Plan
from rllib_envs.experiments.training.preflight import _checked_variants
from rllib_envs.rllib.modules.acting import Actor
from rllib_envs.rllib.modules.off_policy import SoftModule

ONLINE = ("PPO", "APPO", "IMPALA", "DQN", "SAC")
ALGORITHMS = (*ONLINE, "BC", "MARWIL")
DATASET = {"env_config.dataset_path": str(STORED / "dataset")}


def experiment_for(algorithm, overrides=(), env="negotiation-multi"):
    offline = algorithm in ("BC", "MARWIL")
    return load_experiment(
        "replay-bc" if offline else env,
        {"algorithm": algorithm, **(DATASET if offline else {}), **dict(overrides)},
    )


def checked(*arguments, **keywords):
    (variant, *_) = _checked_variants(
        experiment_for(*arguments, **keywords), Console(quiet=True), is_new=True
    )
    return variant


def other_than(default):
    if isinstance(default, bool):
        return not default
    return (
        2 * default + 3
        if isinstance(default, int | float)
        else {"a": 1}
        if isinstance(default, dict)
        else [7]
    )


def network(experiment):
    """All that a model's settings decide: its layers, its first weights and its outputs."""
    source = Plan(experiment).algorithm.first_map
    spaces = {"default_policy": (source.observation_space, source.action_space)}
    torch.manual_seed(0)
    module = config_of(experiment).get_multi_rl_module_spec(spaces=spaces).build()["default_policy"]
    actor, seen = Actor(module), np.ones((1, *source.observation_space.shape), np.float32)
    outputs = actor(seen, False, state=actor.states and actor.states.initial[None]).get(
        "action_dist_inputs", seen
    )
    if isinstance(module, SoftModule):  # whose critic has layers of its own
        outputs = module.compute_q_values(
            {"obs": torch.from_numpy(seen), "actions": torch.from_numpy(outputs[:, :1])}
        )
    weights = [parameter.sum().item() for parameter in module.parameters()]
    return (
        repr(module),
        weights,
        outputs.tolist(),
        module.is_stateful() and module.model_config["max_seq_len"],
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "env"),
    [
        *((name, "Pendulum-v1" if name == "SAC" else "negotiation-multi") for name in ALGORITHMS),
        ("PPO", "webshop"),
        ("PPO", "Pendulum-v1"),
    ],
)
def test_every_field_of_the_model_changes_the_network_or_is_refused(algorithm, env):
    values = {
        "activation": "silu",
        "initializer": "normal_",
        "kwargs": {"std": 3.0},
        "clip_param": 1e-4,
        "scales": [3, 3],
    }
    needs = {
        "_kwargs": lambda name: {name.removesuffix("_kwargs"): "normal_"},
        "head_": lambda _: {"head_fcnet_hiddens": [5]},
    }
    accepted = 0
    for name, default in (vars(DefaultModelConfig(vf_share_layers=False)) | {"ordinal_scales": []}).items():
        value = next(
            (value for ending, value in values.items() if name.endswith(ending)), other_than(default)
        )
        for first in ({}, *(need(name) for part, need in needs.items() if part in name)):
            before = {f"model.{key}": each for key, each in first.items()}
            try:
                changed = checked(algorithm, before | {f"model.{name}": value}, env)
            except InputError as refusal:
                assert any(key in str(refusal) for key in (name, *first))
            else:
                accepted += 1
                assert network(changed) != network(experiment_for(algorithm, before, env)), name
    assert accepted >= (1 if env == "webshop" else 10 if algorithm in ("DQN", "SAC") else 12)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_other_key_of_rllibs_is_refused_by_name(algorithm):
    experiment = experiment_for(algorithm)
    config = config_of(experiment)
    served = Plan(experiment).algorithm.supported_settings(config)
    for section in ("training", "env_runners", "learners"):
        methods = [getattr(owner, section) for owner in type(config).__mro__ if hasattr(owner, section)]
        keys = {key for method in methods for key in inspect.signature(method).parameters} - {
            "self",
            "kwargs",
        }
        assert {*served[section]} <= keys
        for key in sorted(keys - {*served[section]}):
            with pytest.raises(InputError, match=key):
                checked(algorithm, {f"{section}.{key}": other_than(vars(config).get(key))})


@contextlib.contextmanager
def watching_reads(monkeypatch):
    """The settings that anything reads, other than a config that copies or checks itself."""
    read = collections.Counter()

    def watched(config, name):
        frame = sys._getframe(1)
        while (
            frame
            and isinstance(frame.f_locals.get("self"), AlgorithmConfig)
            and "valid" not in frame.f_code.co_name
        ):
            frame = frame.f_back
        if frame and "valid" not in frame.f_code.co_name.replace("_validate_env_runners", ""):
            read[name] += 1
        return object.__getattribute__(config, name)

    with monkeypatch.context() as patch:
        patch.setattr(AlgorithmConfig, "__getattribute__", watched)
        yield read


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_key_that_is_accepted_is_read_by_training(ray_cluster, algorithm, monkeypatch):
    small = {
        "training.train_batch_size": 64,
        "training.grad_clip": 1.0,
        "steps": 3200,
        "evaluation.episodes": 2,
    }
    online = {
        "env_runners.num_envs_per_env_runner": 2,
        "training.minibatch_size": 64,
        "learners.num_learners": 0,
    }
    kl, remote = (
        {"training.use_kl_loss": True},
        {"env_runners.num_env_runners": 1, "learners.num_learners": 1},
    )
    variants = {
        "PPO": [online | kl | {"fast": False}, online | remote],
        "APPO": [online | kl, online | {"training.use_circular_buffer": False}],
        "IMPALA": [online],
        **{
            key: [{"training.num_steps_sampled_before_learning_starts": 10, "fast": False}]
            for key in ("DQN", "SAC")
        },
    }.get(algorithm, [{}])
    with watching_reads(monkeypatch) as read:
        for variant in variants:
            experiment = experiment_for(algorithm, small | variant)
            built = (config := config_of(experiment)).build_algo()
            while not any("total_loss" in each for each in built.train().get("learners", {}).values()):
                assert built.iteration < 50
            while (
                algorithm in ("APPO", "DQN") and not read["tau"] and built.iteration < 50
            ):  # at a target's first update
                built.train()
            built.stop()
    served = Plan(experiment).algorithm.supported_settings(config)
    # RLlib reads these only with a GPU, or for remote actors, which are the same code in every algorithm.
    elsewhere = (
        "gpu",
        "_per_env_runner",
        "_per_learner",
        "aggregator",
        "_on_local_worker",
        "_construction",
        "timeout",
    )
    unread = [
        key for part in ("training", "env_runners", "learners") for key in served[part] if not read[key]
    ]
    assert [
        key
        for key in unread
        if "gpu" not in key and (algorithm == "PPO" or not any(map(key.__contains__, elsewhere)))
    ] == []


# What each of our own keys needs. The others are honoured everywhere, and have tests where they are used.
OURS = {
    "fast": (False, ("PPO", "DQN", "SAC")),
    "frames": (2, ONLINE),
    "actions": ("flat", ONLINE),
    "flatten": (True, ("BC", "MARWIL")),
    "max_episode_steps": (5, ()),
    "policies": ("shared", ()),
    "critic": ("shared", ()),
    "normalize": (True, ONLINE),
    "connectors": ("MeanStdFilter", ONLINE),
    "agents": (["a", "b"], ()),
    "by_algorithm.PPO.steps": (5, ()),
    "search.generations": (3, ()),
    "live_env": ("Negotiation-v0", ("BC", "MARWIL")),
    "live_env_config": ({"task": "adversarial"}, ()),
    "module_folder": ("/", ("BC", "MARWIL")),
    "headline": ("deal", ()),
    "league": ({}, ()),
    "prompt.system": ("Be firm.", ()),
    "transcripts": (True, ONLINE),
    "curriculum": ({}, ("PPO", "APPO", "IMPALA")),
    "callbacks": ("rllib_support:Witness", ALGORITHMS),
    "wrappers": ("gymnasium.wrappers:FlattenObservation", ONLINE),
    "search.scheduler": ("asha", ()),
    "search.seed": (1, ()),
    "env_paths": ("task", ()),
    "evaluation.final_episodes": (5, ONLINE),
}
EVERYWHERE = {
    "version",
    "description",
    "env",
    "env_config",
    "algorithm",
    "seeds",
    "steps",
    "stop",
    "checkpoint_interval",
}
EVERYWHERE |= {
    "training",
    "env_runners",
    "learners",
    "model",
    "start_from",
    "mlflow",
    "wandb",
    "module",
    "learner",
}


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_our_own_keys_are_refused_where_they_have_no_effect(algorithm):
    assert {key.partition(".")[0] for key in OURS} | EVERYWHERE == set(experiment_keys())
    for key, (value, algorithms) in OURS.items():
        if algorithm in algorithms:
            assert checked(algorithm, {key: value}) != experiment_for(algorithm)
        else:
            with pytest.raises(
                InputError, match=key.removesuffix(".steps").removesuffix(".system").removesuffix("s")
            ):
                checked(algorithm, {key: value})


@pytest.mark.parametrize(
    ("algorithm", "env", "overrides", "cause"),
    [
        ("PPO", "webshop", {"model.fcnet_hiddens": [32, 256, 256]}, "takes one width"),
        (
            "PPO",
            "webshop",
            {"env_runners.observation_filter": "MeanStdFilter"},
            "set normalize",
        ),
        ("PPO", "webshop", {"search.space": {"training.kl_coeff": [0.1, 0.2]}}, "needs training.use_kl_loss"),
        ("PPO", "webshop", {"training.gamma": {"start": 0.9, "end": 1}}, "gamma"),
        (
            "PPO",
            "webshop",
            {"training.train_batch_size": 512, "training.train_batch_size_per_learner": 256},
            "not both",
        ),
        ("APPO", "webshop", {"search.space": {"fast": [True, False]}}, "fast has no effect"),
        ("BC", "", {"env_config.split": "all"}, "env_config.split has no effect"),
    ],
)
def test_a_setting_without_effect_is_named(algorithm, env, overrides, cause):
    with pytest.raises(InputError, match=cause):
        checked(algorithm, overrides, env)


def test_settings_that_were_ignored_are_honoured(stored_run):
    assert config_of(checked("APPO", {"training.train_batch_size": 1024})).total_train_batch_size == 1024
    assert config_of(checked("PPO", {"fast": False})).evaluation_duration == 100
    assert config_of(checked("PPO", {"fast": False, "evaluation.episodes": 300})).evaluation_duration == 300
    assert checked("PPO", {"search.space": {"training.use_kl_loss": [False, True]}, "training.kl_coeff": 0.5})
    with pytest.raises(InputError, match=r"model\.fcnet_hiddens is \[9\], but the weights"):
        experiment_for("PPO", {"start_from": stored_run, "model.fcnet_hiddens": [9]})


def test_a_scenario_of_ones_own_is_described_by_its_name():
    own = load_experiment("negotiation-single", {"env_config.task": STORED / "laptops.toml"})
    assert own.description.endswith("with task laptops")
    assert load_experiment("negotiation-single", {"steps": 5}).description == "A buyer, on price alone"


def test_other_commands_refuse_what_they_would_ignore(stored_run, tmp_path):
    for call, cause in [
        (lambda: evaluate(stored_run, overrides={"training.lr": 1}), "training.lr has no effect"),
        (lambda: baseline("NegotiationText-v0", "accept", temperature=1), "temperature has no effect"),
        (lambda: baseline("NegotiationText-v0", "hf:any", retries=1), "needs openai:MODEL"),
        (lambda: baseline("Negotiation-v0", "accept", batch=2), "batch has no effect"),
        (
            lambda: baseline(
                "CompressionCode-v1",
                "zlib",
                overrides={"env_config": {"scoring": "reference", "holdout_dir": "."}},
            ),
            "holdout_dir has no",
        ),
        (
            lambda: baseline(
                "OpenEnv-v0",
                "random",
                overrides={"env_config": {"url": "127.0.0.1:1", "env_kwargs": {"a": 1}}},
            ),
            "env_kwargs has no",
        ),
        (lambda: record(STORED / "dataset", tmp_path, seed=1), "seed has no effect"),
    ]:
        with pytest.raises(InputError, match=cause):
            call()
